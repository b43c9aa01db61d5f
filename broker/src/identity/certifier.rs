//! The CA in use, and the TLS that the broker serves with it.

use std::sync::Arc;

use surety_base::settings::file::read_text;
use surety_base::{Digest, Secret, Timestamp};
use surety_credentials::{Authority, OperatorsCertificate};
use surety_store::Store;
use tokio_rustls::TlsAcceptor;

use crate::error::StartError;
use crate::settings::Settings;

pub(crate) struct Certifier {
    pub(crate) authority: Authority,
    pub(crate) tls: TlsAcceptor,
    pub(super) operators: Option<Arc<LoadedCertificate>>,
}

pub(super) struct LoadedCertificate {
    pub(super) certificate: OperatorsCertificate,
    /// Of the files that it was read from.
    pub(super) files: Digest,
}

impl LoadedCertificate {
    /// The certificate that `tls` names now. That is `known` itself if its files have not changed.
    pub(super) fn read(
        settings: &Settings,
        known: Option<&Arc<Self>>,
    ) -> Result<Option<Arc<Self>>, StartError> {
        let Some(tls) = &settings.tls else { return Ok(None) };
        let read = |path| read_text(path).map_err(|why| StartError::Certificate(why.to_string()));
        let (chain, key) = (read(&tls.certificate)?, Secret::new(read(&tls.key)?));
        let files = Digest::of_fields(&[chain.as_bytes(), key.expose().as_bytes()]);
        if let Some(known) = known.filter(|it| it.files == files) {
            return Ok(Some(known.clone()));
        }
        let certificate = OperatorsCertificate::parse(&chain, &key, &settings.public_names());
        let certificate = certificate.map_err(|why| StartError::Certificate(why.to_string()))?;
        let valid = &certificate.valid;
        if !valid.contains(&Timestamp::now()) {
            let why =
                format!("the certificate is valid only from {} until {}", valid.start, valid.end);
            if known.is_some() {
                return Err(StartError::Certificate(why));
            }
            // Runtimes do not depend on it, so it keeps no broker from starting.
            tracing::warn!("browsers will refuse `tls.certificate`, since {why}");
        }
        Ok(Some(Self { certificate, files }.into()))
    }
}

impl Certifier {
    pub(super) async fn load(
        store: &Store,
        settings: &Settings,
        operators: Option<Arc<LoadedCertificate>>,
    ) -> Result<Arc<Self>, StartError> {
        let authority = Authority::load(store).await?;
        let certified = operators.as_ref().map(|it| it.certificate.certified.clone());
        let tls = Arc::new(authority.server_config(settings.server_names(), certified)?).into();
        Ok(Arc::new(Self { authority, tls, operators }))
    }
}
