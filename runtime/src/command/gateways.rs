//! The `[gateways.NAME]` tables of `runtime.toml`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WantsServerCert;
use rustls::{ConfigBuilder, ServerConfig};
use serde::Deserialize;
use surety_base::AgentName;
use surety_base::settings::SecretSource;
use surety_base::settings::file::{read_secret, read_text};
use surety_cli::failure::Failure;
use url::Url;

use crate::{GatewayConfig, Runtime};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GatewaySettings {
    url: Url,
    listen: SocketAddr,
    certificate: Option<PathBuf>,
    key: Option<SecretSource>,
    #[serde(default)]
    attested_tls: bool,
    #[serde(default)]
    allow_plaintext: bool,
}

/// A gateway that is ready to serve once its runtime has attested.
pub(super) struct Listener {
    pub(super) address: SocketAddr,
    config: GatewayConfig,
    attested_tls: bool,
}

/// The wrong key, and why.
type Mistake = (&'static str, String);

impl GatewaySettings {
    pub(super) fn open(self, name: &AgentName, folder: &Path) -> Result<Listener, Mistake> {
        if !matches!(self.url.scheme(), "http" | "https") || self.url.path() != "/" {
            return Err((
                "url",
                "write the address that callers use, like `https://gateway.example.com`".to_owned(),
            ));
        }
        let tls = match (&self.certificate, &self.key) {
            (None, None) if self.attested_tls && self.url.scheme() == "https" => None,
            _ if self.attested_tls => return Err(("attested_tls", "it takes an `https` address, and no `certificate` or `key`".to_owned())),
            (Some(certificate), Some(key)) => Some(Arc::new(tls(&folder.join(certificate), key, folder)?)),
            (None, None) if self.listen.ip().is_loopback() || self.allow_plaintext => None,
            _ => return Err(("listen", "users' tokens would cross the network unencrypted: set `certificate` and `key`, `attested_tls = true`, or `allow_plaintext = true`".to_owned())),
        };
        let config = GatewayConfig { name: name.clone(), url: self.url, tls };
        Ok(Listener { address: self.listen, config, attested_tls: self.attested_tls })
    }
}

impl Listener {
    pub(super) fn config(self, runtime: &Runtime) -> Result<GatewayConfig, Failure> {
        let mut config = self.config;
        if self.attested_tls {
            let certificate = runtime.attested_certificate(&config.url).ok_or_else(|| {
                let host = config.url.host_str().unwrap_or_default();
                Failure::usage(format!(
                    "the broker has not certified this runtime for `{host}`: list that in `gateway_names.TENANT.PROFILE` of broker.toml"
                ))
            })?;
            let builder = tls_builder().map_err(Failure::unavailable)?;
            config.tls = Some(Arc::new(builder.with_cert_resolver(certificate)));
        }
        Ok(config)
    }
}

fn tls_builder() -> Result<ConfigBuilder<ServerConfig, WantsServerCert>, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth())
}

fn tls(certificate: &Path, key: &SecretSource, folder: &Path) -> Result<ServerConfig, Mistake> {
    let pem = read_text(certificate).map_err(|why| ("certificate", why.to_string()))?;
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|why| ("certificate", why.to_string()))?;
    let pem = read_secret(key, folder).map_err(|why| ("key", why.to_string()))?;
    let key = PrivateKeyDer::from_pem_slice(pem.expose().as_bytes())
        .map_err(|_| ("key", format!("`{key}` does not hold a private key in PEM")))?;
    let config = tls_builder().and_then(|builder| builder.with_single_cert(chain, key));
    config.map_err(|why| ("certificate", format!("it cannot be used with the key: {why}")))
}
