//! TLS to servers that are not Surety's, and TLS with checks other than the usual ones.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, DistinguishedName, Error,
    OtherError, RootCertStore, SignatureScheme, WantsVerifier,
};
use rustls_platform_verifier::BuilderVerifierExt;
use surety_base::settings::normalise;

use crate::ClientError;
use crate::clock::Clock;

/// How the name of each of a broker's own CAs starts.
pub const AUTHORITY_NAME: &str = "Surety authority ";

/// For a server that is not Surety's. With `ca` it trusts those certificates alone; without, the system's.
pub fn outside_tls(
    ca: Option<&str>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
    let builder = usual_versions()?;
    let Some(pem) = ca else {
        return builder.with_platform_verifier().map_err(ClientError::unusable);
    };
    Ok(builder.with_root_certificates(roots_in(pem)?))
}

/// As libpq's `verify-ca`: the server's certificate must come from `ca`, and may have any name.
pub fn tls_with_any_name(
    ca: &str,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
    checking(Server::WithAnyName, roots_in(ca)?, usual_versions()?)
}

pub(crate) fn checking(
    server: Server,
    roots: RootCertStore,
    builder: ConfigBuilder<ClientConfig, WantsVerifier>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
    let mut pinned = roots.subjects();
    pinned.retain(|it| String::from_utf8_lossy(it.as_ref()).contains(AUTHORITY_NAME));
    let chain = WebPkiServerVerifier::builder_with_provider(
        roots.into(),
        builder.crypto_provider().clone(),
    );
    let verifier = Verifier(chain.build().map_err(ClientError::unusable)?, server, pinned);
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

fn usual_versions() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, ClientError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ClientConfig::builder_with_details(provider, Arc::new(Clock))
        .with_safe_default_protocol_versions()
        .map_err(ClientError::unusable)
}

fn roots_in(pem: &str) -> Result<RootCertStore, ClientError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem)?);
    Ok(roots)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Server {
    WithAnyName,
    Broker,
    /// Its certificate is taken whatever this machine's clock says.
    UndatedBroker,
}

#[derive(Debug, thiserror::Error)]
#[error("it is a workload's, and not the broker's")]
struct IsAWorkloads;

#[derive(Debug)]
struct Verifier(Arc<WebPkiServerVerifier>, Server, Vec<DistinguishedName>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{
            ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYetContext,
        };
        // The broker's CA also certifies gateways by name, and a host can give a runtime any address for its broker.
        let has_a_spiffe_id = webpki::EndEntityCert::try_from(leaf)
            .is_ok_and(|it| it.valid_uri_names().any(|uri| uri.starts_with("spiffe:")));
        if has_a_spiffe_id && !matches!(self.1, Server::WithAnyName) {
            return Err(CertificateError::Other(OtherError(Arc::new(IsAWorkloads))).into());
        }
        let verify = |time| self.0.verify_server_cert(leaf, intermediates, name, ocsp, time);
        match (verify(now), self.1) {
            // The name is checked last, after the chain has passed.
            (
                Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })),
                Server::WithAnyName,
            ) => Ok(ServerCertVerified::assertion()),
            (
                Err(Error::InvalidCertificate(
                    NotValidYetContext { not_before: edge, .. }
                    | ExpiredContext { not_after: edge, .. },
                )),
                Server::UndatedBroker,
            ) => {
                // A certificate above it may begin or end a little apart from it.
                let (edge, day) = (edge.as_secs(), 86_400);
                let inside =
                    if edge > now.as_secs() { edge + day } else { edge.saturating_sub(day) };
                verify(UnixTime::since_unix_epoch(Duration::from_secs(inside)))
            }
            (other, _) => other,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, leaf, signed)
    }

    /// A broker that also has a certificate from its operator's PKI chooses by these.
    fn root_hint_subjects(&self) -> Option<&[DistinguishedName]> {
        Some(self.2.as_slice()).filter(|roots| !roots.is_empty())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// Every certificate in `pem`. It is an error if there is none, or one is damaged.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, ClientError> {
    let pem = normalise(pem);
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let usable = |all: &Vec<CertificateDer>| {
        let (added, ignored) = RootCertStore::empty().add_parsable_certificates(all.clone());
        added > 0 && ignored == 0
    };
    found.ok().filter(usable).ok_or_else(|| {
        let fix = "use the PEM file that starts with `-----BEGIN CERTIFICATE-----`";
        ClientError::Unusable(format!("this is not a CA's certificate: {fix}"))
    })
}
