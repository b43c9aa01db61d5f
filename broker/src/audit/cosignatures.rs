//! The log's head as verifiers get it, with what witnesses have signed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surety_base::TenantId;
use surety_ledger::tree::Proof;
use surety_protocol::api::audit::{Cosigned, LogHead, LogHeadQuery, Witnessing};
use surety_store::{Head, Store, StoredCosignature};

use crate::audit::sequencer::Sequencer;
use crate::audit::witness::WitnessName;
use crate::failure::Result;
use crate::identity::users::SignedIn;

/// Long enough for the next round to reach a witness.
const WAIT_FOR_COSIGNATURES: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Cosignatures {
    pub(super) store: Store,
    pub(super) sequencer: Arc<Sequencer>,
    /// The remote ones.
    pub(super) witnesses: Vec<WitnessName>,
}

impl Cosignatures {
    /// What each remote witness has signed of the log's first `size` entries, tied to `head`. It waits a little for one that is behind.
    pub(crate) async fn covering(
        &self,
        tenant: &TenantId,
        head: &Head,
        size: u64,
    ) -> Result<Witnessing> {
        let (started, mut found) = (Instant::now(), Vec::<StoredCosignature>::new());
        let mut lacking: Vec<_> = self.witnesses.iter().filter(|_| size > 0).collect();
        while !lacking.is_empty() && started.elapsed() < WAIT_FOR_COSIGNATURES {
            found = self.store.cosignatures(tenant, head.epoch, size).await?;
            lacking.retain(|witness| found.iter().all(|it| it.witness != witness.id));
            if !lacking.is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        let (own, mut cosigned) = (head.tree.size(), Vec::new());
        for StoredCosignature { size, note, .. } in found {
            let proof = self
                .store
                .prove(tenant, size.max(own), &[Proof::Consistency(size.min(own))])
                .await?;
            cosigned.push(Cosigned {
                note,
                proof: proof.concat().iter().map(ToString::to_string).collect(),
            });
        }
        Ok(Witnessing { cosigned, lacking: lacking.iter().map(|it| it.origin.clone()).collect() })
    }

    pub(crate) async fn log_head(&self, user: &SignedIn, query: &LogHeadQuery) -> Result<LogHead> {
        let (tenant, signer) = (&user.account.tenant, self.sequencer.signer());
        let head = self.sequencer.fresh_head(tenant).await?;
        let size = head.tree.size();
        Ok(LogHead {
            key: signer.key(tenant, head.epoch),
            current_key: signer.current_key(tenant, head.epoch),
            size,
            checkpoint: self.sequencer.checkpoint(tenant, &head)?,
            witnessing: match query.cosigned {
                true => self.covering(tenant, &head, size).await?,
                false => Witnessing::default(),
            },
        })
    }
}
