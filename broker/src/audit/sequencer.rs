//! Giving committed entries their places in the Merkle log, and signing its head.

use std::sync::Arc;

use futures_util::future::join_all;
use surety_base::TenantId;
use surety_ledger::LogSigner;
use surety_store::{Head, SEQUENCED_AT_ONCE, Store, StoreError};
use tokio::sync::{Mutex, watch};

use crate::failure::{Result, internal, until_committed};
use crate::metrics::Metrics;
use crate::state::wakeups::Wakeups;

pub(crate) const LOG_KEY: &str = "ledger";
pub(crate) const DAMAGED_LOG_KEY: StoreError = StoreError::Corrupt("the log's key");

pub(crate) async fn log_signer(store: &Store) -> std::result::Result<LogSigner, StoreError> {
    LogSigner::from_stored(&store.key(LOG_KEY).await?.material).map_err(|_| DAMAGED_LOG_KEY)
}

pub(crate) struct Sequencer {
    pub(super) store: Store,
    pub(super) metrics: Arc<Metrics>,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) log_signer: watch::Sender<Arc<LogSigner>>,
    /// Only saves work: the store decides between sequencers.
    pub(super) sequencing: Mutex<()>,
}

impl Sequencer {
    pub(crate) async fn sequence_all(&self) -> Result<()> {
        let tenants = self.store.tenants_to_sequence().await?;
        join_all(tenants.iter().map(|tenant| self.sequence(tenant))).await.into_iter().collect()
    }

    /// Afterwards, all that had committed is in the log.
    pub(crate) async fn sequence(&self, tenant: &TenantId) -> Result<()> {
        loop {
            let _turn = self.sequencing.lock().await;
            let entries =
                until_committed(|| async { Ok(self.store.sequence(tenant).await?) }).await?;
            entries.iter().flatten().for_each(|entry| self.metrics.count(&entry.event));
            if !entries.is_empty() {
                self.wakeups.log_grew.wake(tenant);
            }
            if entries.len() < SEQUENCED_AT_ONCE as usize {
                return Ok(());
            }
        }
    }

    pub(crate) async fn fresh_head(&self, tenant: &TenantId) -> Result<Head> {
        self.sequence(tenant).await?;
        Ok(self.store.head(tenant).await?)
    }

    /// Only a head that has committed is ever signed.
    pub(crate) fn checkpoint(&self, tenant: &TenantId, head: &Head) -> Result<String> {
        self.signer().checkpoint(tenant, head.epoch, &head.tree).map_err(internal)
    }

    pub(crate) fn signer(&self) -> Arc<LogSigner> {
        self.log_signer.borrow().clone()
    }

    /// Takes up a rotation.
    pub(crate) async fn reload_key(&self) -> Result<()> {
        self.log_signer.send_replace(log_signer(&self.store).await?.into());
        Ok(())
    }
}
