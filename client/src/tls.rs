use std::sync::Arc;

use rustls::client::{Resumption, WantsClientCert};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use surety_protocol::Digest;
use surety_protocol::settings::normalise;
use url::Url;

use crate::ClientError;

/// Where a broker is, and the only certificates that may vouch for it.
#[derive(Clone, Debug)]
pub struct BrokerAddress {
    pub(crate) url: Url,
    roots: Vec<CertificateDer<'static>>,
}

impl BrokerAddress {
    /// `ca_pem` is the text of the `ca.pem` that the broker's operator hands out.
    pub fn new(url: &str, ca_pem: &str) -> Result<Self, ClientError> {
        let plain = |url: &Url| url.scheme() == "https" && url.path() == "/";
        let url = Url::parse(url).ok().filter(plain).ok_or_else(|| {
            let mend = "write it like `https://broker.example.com:8443`";
            ClientError::Unusable(format!("{url:?} is not a broker's address: {mend}"))
        })?;
        Ok(Self { url, roots: certificates(ca_pem)? })
    }

    /// The address, as `https://host:port`.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Names the pinned certificates, however their file was saved or ordered.
    #[doc(hidden)]
    pub fn roots_digest(&self) -> Digest {
        let mut roots: Vec<&[u8]> = self.roots.iter().map(AsRef::as_ref).collect();
        roots.sort_unstable();
        roots.dedup();
        Digest::of_fields(&roots)
    }

    pub(crate) fn tls(&self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(ClientError::unusable)?;
        Ok(builder.with_root_certificates(roots))
    }

    pub(crate) fn anonymous_tls(&self) -> Result<ClientConfig, ClientError> {
        let mut config = self.tls()?.with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// For a server that is not Surety's. With `ca` it trusts those certificates alone; without, the system's.
pub(crate) fn outside_tls(
    ca: Option<&str>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(ClientError::unusable)?;
    let Some(pem) = ca else {
        return builder.with_platform_verifier().map_err(ClientError::unusable);
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem)?);
    Ok(builder.with_root_certificates(roots))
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
        let mend = "use the PEM file that starts with `-----BEGIN CERTIFICATE-----`";
        ClientError::Unusable(format!("this is not a CA's certificate: {mend}"))
    })
}
