//! A certificate authority that one process trusts, and nothing else does. Its key never leaves the runtime.

use std::net::IpAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Its certificates keep rcgen's dates, 1975 to 4096, since a confidential VM's clock may be far off.
pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    server_key: KeyPair,
}

impl Authority {
    pub(super) fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Surety, for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            server_key: KeyPair::generate()?,
        })
    }

    pub(super) fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// It shows a certificate for whatever name the client asks for, or else for `local`, the address that it connected to.
    pub(super) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        local: IpAddr,
    ) -> Result<TlsStream<S>, Failure> {
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let name = handshake.client_hello().server_name().map_or(local.to_string(), str::to_owned);
        Ok(handshake.into_stream(self.config_for(name)?).await?)
    }

    fn config_for(&self, name: String) -> Result<Arc<ServerConfig>, Failure> {
        let mut params = CertificateParams::new([name])?;
        params.distinguished_name.push(DnType::CommonName, "Surety's runtime");
        // Python 3.13 refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&self.server_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.server_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        // No later connection has this configuration, so a ticket could never be used.
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}
