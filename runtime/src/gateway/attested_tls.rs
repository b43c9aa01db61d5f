//! Serving TLS with the runtime's own attested key, which never leaves its memory. The broker renews its certificate.

use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use url::{Host, Url};

use crate::Runtime;
use crate::identity::Workload;

struct LatestCertificate(Arc<Workload>);

impl Runtime {
    /// `None` unless its certificate is for the host of `url`.
    pub(crate) fn attested_certificate(&self, url: &Url) -> Option<Arc<dyn ResolvesServerCert>> {
        let name = match url.host()? {
            Host::Domain(name) => ServerName::try_from(name).ok()?,
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
        };
        let der = CertificateDer::from(&*self.identity.certificate.0);
        verify_server_name(&ParsedCertificate::try_from(&der).ok()?, &name).ok()?;
        Some(Arc::new(LatestCertificate(self.services.own.clone())))
    }
}

impl ResolvesServerCert for LatestCertificate {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.client()?.identity().resolve(hello)
    }
}

impl std::fmt::Debug for LatestCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the runtime's identity")
    }
}
