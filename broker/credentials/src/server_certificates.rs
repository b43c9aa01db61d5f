//! Which certificate a client is shown: one from the broker's own CA, or one from the operator's PKI.

use std::ops::Range;
use std::sync::Arc;

use rustls::DistinguishedName;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use surety_base::{Secret, Timestamp};

#[derive(Debug)]
pub(crate) struct ServerCertificates {
    pub(crate) own: Arc<CertifiedKey>,
    /// The subjects of the broker's CAs.
    pub(crate) authorities: Vec<DistinguishedName>,
    pub(crate) operators: Option<Arc<CertifiedKey>>,
    /// The broker's IP addresses. A client that uses one of them names no server.
    pub(crate) addresses: Vec<String>,
}

impl ResolvesServerCert for ServerCertificates {
    /// Surety's clients list the CAs that they pin, in TLS's `certificate_authorities`. Browsers list none.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_ours = |name: &DistinguishedName| {
            self.authorities.iter().any(|own| own.as_ref() == name.as_ref())
        };
        let pins_ours = hello.certificate_authorities().unwrap_or_default().iter().any(is_ours);
        let fits = |it: &&Arc<CertifiedKey>| match hello.server_name() {
            Some(name) => is_for(it, name),
            None => self.addresses.iter().any(|address| is_for(it, address)),
        };
        let operators = self.operators.as_ref().filter(|_| !pins_ours).filter(fits);
        Some(operators.unwrap_or(&self.own).clone())
    }
}

fn is_for(certified: &CertifiedKey, name: &str) -> bool {
    let check = || {
        let leaf = ParsedCertificate::try_from(certified.end_entity_cert().ok()?).ok()?;
        verify_server_name(&leaf, &ServerName::try_from(name).ok()?).ok()
    };
    check().is_some()
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("the certificate is not in PEM: its file starts with `-----BEGIN CERTIFICATE-----`")]
    NoCertificate,
    #[error("a certificate is cut short, or two share a line: end each with a line break")]
    Damaged,
    #[error(
        "the key is not an RSA, P-256, P-384 or Ed25519 private key in PEM, without a password"
    )]
    NoKey,
    #[error(
        "the key is not that of the first certificate: put the server's own before any intermediates"
    )]
    Mismatch,
    #[error("the certificate is for none of the broker's names, which are {0}")]
    OtherNames(String),
}

pub struct OperatorsCertificate {
    pub certified: Arc<CertifiedKey>,
    pub valid: Range<Timestamp>,
}

impl OperatorsCertificate {
    /// It must be for one of `names`.
    pub fn parse(chain: &str, key: &Secret, names: &[String]) -> Result<Self, CertificateError> {
        let (begun, chain) = (
            chain.matches("-BEGIN CERTIFICATE-").count(),
            CertificateDer::pem_slice_iter(chain.as_bytes()),
        );
        let chain = chain.collect::<Result<Vec<_>, _>>().ok().filter(|it| it.len() == begun);
        let chain = chain.ok_or(CertificateError::Damaged)?;
        let leaf = chain.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
        let validity = leaf.ok_or(CertificateError::NoCertificate)?.1.validity().clone();
        let [from, until] = [validity.not_before, validity.not_after]
            .map(|it| Timestamp::from_unix_seconds(it.timestamp()));
        let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes()).ok();
        let key =
            key.and_then(|der| rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).ok());
        let certified = CertifiedKey::new(chain, key.ok_or(CertificateError::NoKey)?);
        certified.keys_match().map_err(|_| CertificateError::Mismatch)?;
        match names.iter().any(|name| is_for(&certified, name)) {
            true => Ok(Self { certified: certified.into(), valid: from..until }),
            false => Err(CertificateError::OtherNames(names.join(", "))),
        }
    }
}
