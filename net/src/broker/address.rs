use std::path::Path;
use std::sync::Arc;

use rustls::client::{Resumption, WantsClientCert};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use surety_base::settings::file::{FileError, read_text};
use surety_base::{Digest, Refusal};
use url::Url;

use crate::ClientError;
use crate::tls::{Server, certificates, checking};

/// Where a broker is, and the only certificates that may vouch for it.
#[derive(Clone, Debug)]
pub struct BrokerAddress {
    url: Url,
    roots: Vec<CertificateDer<'static>>,
}

impl BrokerAddress {
    /// `ca_pem` is the text of the `ca.pem` that the broker's operator hands out.
    pub fn new(url: &str, ca_pem: &str) -> Result<Self, ClientError> {
        let plain = |url: &Url| url.scheme() == "https" && url.path() == "/";
        let url = Url::parse(url).ok().filter(plain).ok_or_else(|| {
            let fix = "write it like `https://broker.example.com:8443`";
            ClientError::Unusable(format!("{url:?} is not a broker's address: {fix}"))
        })?;
        Ok(Self { url, roots: certificates(ca_pem)? })
    }

    /// The same, with the certificates in a file.
    #[doc(hidden)]
    pub fn load(url: &str, ca: &Path) -> Result<Self, Refusal> {
        let pem = read_text(ca)?;
        certificates(&pem).map_err(FileError::at(ca))?;
        Ok(Self::new(url, &pem)?)
    }

    /// The address, as `https://host:port`.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    #[doc(hidden)]
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Names the pinned certificates, however their file was saved or ordered.
    #[doc(hidden)]
    pub fn roots_digest(&self) -> Digest {
        let mut roots: Vec<&[u8]> = self.roots.iter().map(AsRef::as_ref).collect();
        roots.sort_unstable();
        roots.dedup();
        Digest::of_fields(&roots)
    }

    #[doc(hidden)]
    pub fn tls(&self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
        self.tls_to(Server::Broker)
    }

    /// Only for asking the time. It takes the broker's certificate whatever this machine's clock says.
    #[doc(hidden)]
    pub fn undated_tls(&self) -> Result<ClientConfig, ClientError> {
        Ok(self.tls_to(Server::UndatedBroker)?.with_no_client_auth())
    }

    fn tls_to(
        &self,
        server: Server,
    ) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ClientError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(ClientError::unusable)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        checking(server, roots, builder)
    }

    #[doc(hidden)]
    pub fn anonymous_tls(&self) -> Result<ClientConfig, ClientError> {
        let mut config = self.tls()?.with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}
