//! The certificate authority behind the broker's TLS and every workload identity.
//!
//! During a rotation the CA in use certifies the next, under which the broker serves, so a peer may pin
//! either. Never the other way round: that would keep a leaked key good for those who have moved on.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use surety_attestation::Appraised;
use surety_base::key::PublicKey;
use surety_base::{AgentName, Bytes, Carried, Digest, Secret, TenantId, Timestamp, random};
use surety_net::tls::AUTHORITY_NAME;
use surety_store::{Change, IdentityRecord, KeyRecord, Store};
use time::OffsetDateTime;
use zeroize::Zeroizing;

use crate::server_certificates::ServerCertificates;
use crate::{CredentialError, Unrecorded};

const KEY: &str = "authorities";
const FORMAT: u32 = 1;
const UNUSABLE: CredentialError = CredentialError::Encoding("a certificate authority");
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// For other replicas and tool servers whose clocks run a little behind.
const BACKDATING: Duration = Duration::from_secs(60);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    stored: StoredAuthorities,
    /// Of the record that it was read from.
    version: Digest,
}

#[derive(Serialize, Deserialize)]
struct StoredAuthorities {
    format: u32,
    current: StoredAuthority,
    next: Option<StoredAuthority>,
    /// The CA that was retired last. Its identities stay valid until they expire, since each is also checked against the
    /// store.
    previous: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredAuthority {
    name: String,
    /// PKCS #8, in PEM.
    key: Carried,
    certificate: String,
}

/// A step of a rotation that is not stored yet.
pub struct Succession {
    read: KeyRecord,
    stored: StoredAuthorities,
    /// The new CA's, in PEM.
    pub certificate: String,
    /// Of the certificate that the step adds or retires.
    pub fingerprint: Digest,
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
        let stored = StoredAuthorities {
            format: FORMAT,
            current: StoredAuthority::generate()?,
            next: None,
            previous: None,
        };
        Ok(store.put_key_once(KEY, &stored.encode()?).await?)
    }

    pub async fn load(store: &Store) -> Result<Self, CredentialError> {
        let record = store.key(KEY).await?;
        let stored = StoredAuthorities::decode(&record)?;
        Ok(Self { issuer: stored.current.issuer()?, stored, version: Digest::of(&record.material) })
    }

    pub async fn is_current(&self, store: &Store) -> Result<bool, CredentialError> {
        Ok(Digest::of(&store.key(KEY).await?.material) == self.version)
    }

    pub fn certificate_pem(&self) -> &str {
        &self.stored.current.certificate
    }

    pub fn next_certificate_pem(&self) -> Option<&str> {
        Some(&self.stored.next.as_ref()?.certificate)
    }

    /// TLS 1.3 for `names`, with a key that lives only in this process.
    /// A client certificate is optional, since users and unattested runtimes have none.
    pub fn server_config(
        &self,
        names: Vec<String>,
        operators: Option<Arc<CertifiedKey>>,
    ) -> Result<ServerConfig, CredentialError> {
        let addresses = names.iter().filter(|it| it.parse::<IpAddr>().is_ok()).cloned().collect();
        let StoredAuthorities { current, next, previous, .. } = &self.stored;
        let mut parameters = leaf_parameters("Surety broker", CertificateParams::new(names)?);
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        set_long_validity(&mut parameters)?;
        let key = KeyPair::generate()?;
        let newest = next.as_ref().unwrap_or(current).issuer()?;
        let mut chain = vec![parameters.signed_by(&key, &newest)?.der().clone()];
        if let Some(next) = next {
            let mut bridge = root_parameters(&next.name)?;
            bridge.serial_number = Some(SerialNumber::from_slice(&random::bytes::<16>()));
            bridge.use_authority_key_identifier_extension = true;
            chain.push(bridge.signed_by(newest.key(), &self.issuer)?.der().clone());
        }

        let mut roots = RootCertStore::empty();
        // Also trust the next CA, since another replica may have switched to it a moment sooner.
        for pem in [current].into_iter().chain(next).map(|it| &it.certificate).chain(previous) {
            roots.add(der_of(pem)?)?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let own = CertifiedKey::from_der(chain, key, &provider)?.into();
        let certificates =
            ServerCertificates { own, authorities: roots.subjects(), operators, addresses };
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(
                clients.allow_unauthenticated().build().map_err(|_| UNUSABLE)?,
            )
            .with_cert_resolver(Arc::new(certificates));
        // With no resumption, every connection proves its key afresh.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// An X.509-SVID for the identity's key, with which it can also serve TLS under `names`.
    pub fn issue(
        &self,
        appraised: &Appraised,
        identity: &IdentityRecord,
        names: &[String],
    ) -> Result<Unrecorded<Bytes>, CredentialError> {
        let name = if appraised.trust().simulated {
            "Surety workload (simulated)"
        } else {
            "Surety workload"
        };
        let mut parameters = leaf_parameters(name, CertificateParams::new(names)?);
        parameters.subject_alt_names.push(SanType::URI(identity.spiffe_id.as_str().try_into()?));
        // The X509-SVID standard asks for both. Clients take no certificate with a SPIFFE ID as the broker's.
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.not_before = date(identity.attested)? - BACKDATING;
        parameters.not_after = date(identity.expires)?;
        let der = parameters.signed_by(&P256(&identity.key), &self.issuer)?.der().to_vec();
        let fingerprint = Digest::of(&der);
        Ok(Unrecorded::new(Bytes(der), fingerprint))
    }
}

impl Succession {
    /// `None` if there is a next CA already.
    pub async fn add(store: &Store) -> Result<Option<Self>, CredentialError> {
        let (read, next) = (store.key(KEY).await?, StoredAuthority::generate()?);
        let (mut stored, certificate) =
            (StoredAuthorities::decode(&read)?, next.certificate.clone());
        let fingerprint = Digest::of(der_of(&certificate)?);
        Ok(stored.next.replace(next).is_none().then_some(Self {
            read,
            stored,
            certificate,
            fingerprint,
        }))
    }

    /// `None` if there is no next CA.
    pub async fn retire(store: &Store) -> Result<Option<Self>, CredentialError> {
        let read = store.key(KEY).await?;
        let mut stored = StoredAuthorities::decode(&read)?;
        let Some(next) = stored.next.take() else { return Ok(None) };
        let retired = std::mem::replace(&mut stored.current, next).certificate;
        let (certificate, fingerprint) =
            (stored.current.certificate.clone(), Digest::of(der_of(&retired)?));
        stored.previous = Some(retired);
        Ok(Some(Self { read, stored, certificate, fingerprint }))
    }

    pub async fn commit(
        self,
        store: &Store,
        entries: Vec<Change>,
    ) -> Result<String, CredentialError> {
        store.replace_key(self.read, &self.stored.encode()?, entries).await?;
        Ok(self.certificate)
    }
}

impl StoredAuthorities {
    fn encode(&self) -> Result<Zeroizing<Vec<u8>>, CredentialError> {
        serde_json::to_vec(self).map(Zeroizing::new).map_err(|_| UNUSABLE)
    }

    fn decode(record: &KeyRecord) -> Result<Self, CredentialError> {
        serde_json::from_slice(&record.material)
            .ok()
            .filter(|it: &Self| it.format == FORMAT)
            .ok_or(UNUSABLE)
    }
}

impl StoredAuthority {
    fn generate() -> Result<Self, CredentialError> {
        let key = KeyPair::generate()?;
        // Verifiers find an issuer by its name, so each has its own.
        let name = format!("{AUTHORITY_NAME}{:.8}", Digest::of(key.der_bytes()).to_hex());
        let certificate = root_parameters(&name)?.self_signed(&key)?.pem();
        Ok(Self { name, key: Carried(Secret::new(key.serialize_pem())), certificate })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, CredentialError> {
        Ok(Issuer::new(root_parameters(&self.name)?, KeyPair::from_pem(self.key.0.expose())?))
    }
}

fn der_of(pem: &str) -> Result<CertificateDer<'static>, CredentialError> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| UNUSABLE)
}

fn root_parameters(name: &str) -> Result<CertificateParams, CredentialError> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = organisation(name);
    // Allow one CA below this one, so that it can certify its successor.
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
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
