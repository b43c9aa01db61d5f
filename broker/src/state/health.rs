//! Whether the database answers, and for how long it has.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surety_base::Code;
use surety_store::{Store, StoreError};
use tokio::sync::watch;

use crate::failure::{Result, refuse};
use crate::settings::Settings;

const READY_WITHIN: Duration = Duration::from_secs(2);

pub(crate) struct Health {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    /// `None` while the database is closed or does not answer.
    pub(super) in_service_since: watch::Sender<Option<Instant>>,
}

impl Health {
    pub(crate) async fn watch_database(&self) -> Result<()> {
        let verdict = self.store.check_rollback().await.and(self.store.probe().await);
        self.in_service_since.send_if_modified(|since| {
            match (&verdict, &since) {
                (Err(why), Some(_)) => tracing::error!("no call can be granted: {why}"),
                (Ok(()), None) => tracing::info!("the database is back"),
                _ => return false,
            }
            *since = verdict.is_ok().then(Instant::now);
            true
        });
        Ok(())
    }

    /// Whether a lapsed claim may be taken over. No claim could be renewed during an outage, so holders first get one
    /// claim's lifetime to renew.
    pub(crate) fn allows_takeovers(&self) -> bool {
        self.in_service_since
            .borrow()
            .is_some_and(|since| since.elapsed() >= self.settings.claim_lifetime())
    }

    pub(crate) async fn check_ready(&self) -> Result<()> {
        match tokio::time::timeout(READY_WITHIN, self.store.probe()).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(closed @ StoreError::Closed(_))) => Err(closed.into()),
            Ok(Err(why @ StoreError::RootKeyMissing)) => {
                refuse(Code::Unavailable, format!("{why}: its log says why"))
            }
            _ => refuse(
                Code::Unavailable,
                "the broker's database does not answer, or cannot be written",
            ),
        }
    }
}
