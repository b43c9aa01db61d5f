//! The certificate authority behind the broker's TLS and every workload identity.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use surety_attestation::Appraised;
use surety_protocol::key::PublicKey;
use surety_protocol::{AgentName, Bytes, Digest, TenantId, Timestamp, random};
use surety_store::{IdentityRecord, Store};
use time::OffsetDateTime;
use zeroize::Zeroizing;

use crate::{CredentialError, Unrecorded};

const KEY: &str = "authority key";
const CERTIFICATE: &str = "authority certificate";
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// For other replicas and tool servers whose clocks run a little behind.
const BACKDATING: Duration = Duration::from_secs(60);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

/// The SPIFFE ID of a runtime, or of one agent digest inside it.
pub fn spiffe_id(domain: &str, tenant: &TenantId, agent: Option<(&AgentName, Digest)>) -> String {
    let tenant = format!("spiffe://{domain}/tenant/{tenant}");
    match agent {
        // A SPIFFE path cannot hold the `:` of `sha256:`.
        Some((name, digest)) => format!("{tenant}/agent/{name}/{}", digest.to_hex()),
        None => format!("{tenant}/runtime"),
    }
}

impl Authority {
    /// Makes the authority, unless the store has one.
    pub async fn create(store: &Store) -> Result<(), CredentialError> {
        store.put_key_once(KEY, &Zeroizing::new(KeyPair::generate()?.serialize_der())).await?;
        let key = KeyPair::try_from(store.key(KEY).await?.material.as_slice())?;
        let certificate = root_parameters()?.self_signed(&key)?;
        Ok(store.put_key_once(CERTIFICATE, certificate.pem().as_bytes()).await?)
    }

    pub async fn load(store: &Store) -> Result<Self, CredentialError> {
        let key = KeyPair::try_from(store.key(KEY).await?.material.as_slice())?;
        let pem = String::from_utf8(store.key(CERTIFICATE).await?.material.to_vec())
            .map_err(|_| CredentialError::Encoding("the authority's certificate"))?;
        Ok(Self { issuer: Issuer::new(root_parameters()?, key), pem })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    /// TLS 1.3 for `names`, with a key that lives only in this process.
    /// A client certificate is optional, since users and unattested runtimes have none.
    pub fn server_config(&self, names: Vec<String>) -> Result<ServerConfig, CredentialError> {
        let unusable = || CredentialError::Encoding("the authority's certificate");
        let mut parameters = leaf_parameters("Surety broker", CertificateParams::new(names)?);
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        set_long_validity(&mut parameters)?;
        let key = KeyPair::generate()?;
        let chain = vec![parameters.signed_by(&key, &self.issuer)?.der().clone()];

        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.pem.as_bytes()).map_err(|_| unusable())?)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(
                clients.allow_unauthenticated().build().map_err(|_| unusable())?,
            )
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        // With no resumption, every connection proves its key afresh.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// An X.509-SVID for the identity's key.
    pub fn issue(
        &self,
        appraised: &Appraised,
        identity: &IdentityRecord,
    ) -> Result<Unrecorded<Bytes>, CredentialError> {
        let name = if appraised.trust().simulated {
            "Surety workload (simulated)"
        } else {
            "Surety workload"
        };
        let mut parameters = leaf_parameters(name, CertificateParams::default());
        parameters.subject_alt_names = vec![SanType::URI(identity.spiffe_id.as_str().try_into()?)];
        // The X509-SVID standard asks for both. With no DNS name it cannot pose as the broker.
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.not_before = date(identity.attested)? - BACKDATING;
        parameters.not_after = date(identity.expires)?;
        let der = parameters.signed_by(&P256(&identity.key), &self.issuer)?.der().to_vec();
        let fingerprint = Digest::of(&der);
        Ok(Unrecorded::new(Bytes(der), fingerprint))
    }
}

fn root_parameters() -> Result<CertificateParams, CredentialError> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = organisation("Surety authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    set_long_validity(&mut parameters)?;
    Ok(parameters)
}

fn leaf_parameters(name: &str, mut parameters: CertificateParams) -> CertificateParams {
    parameters.distinguished_name = organisation(name);
    parameters.serial_number = Some(SerialNumber::from_slice(&random::bytes::<16>()));
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

/// A confidential VM's clock can be far off, and it must still reach its broker.
fn set_long_validity(parameters: &mut CertificateParams) -> Result<(), CredentialError> {
    parameters.not_before = OffsetDateTime::UNIX_EPOCH;
    parameters.not_after = date(Timestamp::now() + LIFETIME)?;
    Ok(())
}

fn organisation(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::OrganizationName, name);
    distinguished
}

fn date(time: Timestamp) -> Result<OffsetDateTime, CredentialError> {
    OffsetDateTime::from_unix_timestamp(time.unix_seconds())
        .map_err(|_| CredentialError::Encoding("a date"))
}

struct P256<'a>(&'a PublicKey);

impl PublicKeyData for P256<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}
