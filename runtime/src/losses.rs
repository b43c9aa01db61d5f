//! Learning that a run has been cancelled or revoked while it waits for a read or a model.
//!
//! One request asks about all such runs, so a thousand of them cost the broker little.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use surety_base::Code;
use surety_protocol::runtime::claim::ClaimId;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Services;

const INTERVAL: Duration = Duration::from_millis(200);

/// For each claim, what to set when it is lost.
#[derive(Default)]
pub(crate) struct Losses(Mutex<HashMap<ClaimId, watch::Sender<bool>>>);

impl Losses {
    /// Returns once `lost` is set, here or by anybody else.
    pub(crate) async fn wait(&self, claim: &ClaimId, lost: &watch::Sender<bool>) {
        let mut receiver = lost.subscribe();
        // Most calls end before it is worth asking.
        if tokio::time::timeout(INTERVAL, receiver.wait_for(|it| *it)).await.is_err() {
            self.lock().insert(claim.clone(), lost.clone());
            let _ = receiver.wait_for(|it| *it).await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ClaimId, watch::Sender<bool>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Services {
    pub(crate) async fn watch_for_losses(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            self.losses.lock().retain(|_, lost| lost.receiver_count() > 0);
            let claims: &Vec<_> = &self.losses.lock().keys().cloned().collect();
            if claims.is_empty() {
                continue;
            }
            let lost = match self
                .identities
                .ask(&self.own, |it| async move { it.losses(claims).await })
                .await
            {
                Ok(lost) => lost,
                Err(error) if error.is(&Code::Revoked) => claims.clone(),
                Err(_) => continue,
            };
            let mut watched = self.losses.lock();
            lost.iter()
                .filter_map(|claim| watched.remove(claim))
                .for_each(|it| _ = it.send_replace(true));
        }
    }
}
