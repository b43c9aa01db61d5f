//! The CA in use and the TLS under it, which a rotation replaces while the broker serves.

use std::sync::{Arc, PoisonError};

use surety_credentials::{Authority, CredentialError};
use surety_store::Store;
use tokio_rustls::TlsAcceptor;

use crate::failure::Result;
use crate::{Broker, Settings};

pub(crate) struct Certifier {
    pub(crate) authority: Authority,
    pub(crate) tls: TlsAcceptor,
}

impl Certifier {
    pub(crate) async fn load(
        store: &Store,
        settings: &Settings,
    ) -> std::result::Result<Arc<Self>, CredentialError> {
        let authority = Authority::load(store).await?;
        let tls = Arc::new(authority.server_config(settings.server_names())?).into();
        Ok(Arc::new(Self { authority, tls }))
    }
}

impl Broker {
    pub(crate) fn certifier(&self) -> Arc<Certifier> {
        self.certifier.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) async fn reload_keys(&self) -> Result<()> {
        self.providers.signer.reload(&self.store).await?;
        if !self.certifier().authority.is_current(&self.store).await? {
            let certifier = Certifier::load(&self.store, &self.settings).await?;
            *self.certifier.write().unwrap_or_else(PoisonError::into_inner) = certifier;
        }
        Ok(())
    }
}
