//! Learning that a run has been cancelled, or something revoked, while a read or a model call is in flight.
//!
//! One request asks about all such calls, so a thousand of them cost the broker little.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use surety_base::Code;
use surety_base::sync::IgnorePoison;
use surety_protocol::Target;
use surety_protocol::runtime::claim::{ClaimId, Prerequisite};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Services;

const INTERVAL: Duration = Duration::from_millis(200);

/// For each prerequisite, what to set when it is lost.
#[derive(Default)]
pub(crate) struct Losses(Mutex<HashMap<Prerequisite, watch::Sender<bool>>>);

impl Losses {
    /// Returns once one of `targets` is revoked, or `lost` is set, here or by anybody else.
    pub(crate) async fn wait(
        &self,
        claim: &ClaimId,
        lost: &watch::Sender<bool>,
        targets: &[Target],
    ) {
        let mut receiver = lost.subscribe();
        // Most calls end before it is worth asking.
        if tokio::time::timeout(INTERVAL, receiver.wait_for(|it| *it)).await.is_ok() {
            return;
        }
        self.lock().insert(Prerequisite::Claim(claim.clone()), lost.clone());
        let watch = |it: &Target| {
            self.lock().entry(Prerequisite::Target(it.clone())).or_default().subscribe()
        };
        let mut all: Vec<_> = targets.iter().map(watch).chain([receiver]).collect();
        select_all(all.iter_mut().map(|it| it.wait_for(|is_lost| *is_lost).map(drop).boxed()))
            .await;
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Prerequisite, watch::Sender<bool>>> {
        self.0.locked()
    }
}

impl Services {
    pub(crate) async fn watch_for_losses(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            self.losses.lock().retain(|_, lost| lost.receiver_count() > 0);
            let all: &Vec<_> = &self.losses.lock().keys().cloned().collect();
            if all.is_empty() {
                continue;
            }
            let lost = match self
                .identities
                .ask(&self.own, |it| async move { it.losses(all).await })
                .await
            {
                Ok(lost) => lost,
                Err(error) if error.is(&Code::Revoked) => all.clone(),
                Err(_) => continue,
            };
            let mut watched = self.losses.lock();
            lost.iter()
                .filter_map(|it| watched.remove(it))
                .for_each(|it| _ = it.send_replace(true));
        }
    }
}
