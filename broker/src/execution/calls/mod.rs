//! The path of a call: the one place where a credential can be asked for.
//!
//! Read `CallPath::round` first, and then `Step::decide` in `decide.rs`. The other files each make one kind of plan.

mod context;
mod credential;
mod decide;
mod denial;
mod external;
mod grant;
mod handoff;
mod near_duplicate;
mod parallel;
mod plan;
mod preflight;
mod repeat;
mod request;
mod step;
mod storage;
pub(super) mod striped_lock;
mod tool_list;
mod waiting;

use std::sync::Arc;

use surety_credentials::{Providers, VerifiedWorkload};
use surety_protocol::runtime::call::{CallRequest, Next};
use surety_store::Store;

use crate::execution::alerts::Alerts;
use crate::execution::calls::plan::{Act, Plan, Progress};
use crate::execution::calls::striped_lock::StripedLock;
use crate::execution::claims::Claims;
use crate::execution::items::Items;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::outcomes::Outcomes;
use crate::execution::runs::Runs;
use crate::failure::{Failure, MAX_ATTEMPTS, Result, pause_after_conflict};
use crate::settings::Settings;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;

/// The only part that asks a provider for a call's credential.
pub(crate) struct CallPath {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) providers: Arc<Providers>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) commits: Arc<Commits>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) runs: Arc<Runs>,
    pub(super) claims: Arc<Claims>,
    pub(super) outcomes: Arc<Outcomes>,
    pub(super) items: Arc<Items>,
    pub(super) total_locks: StripedLock,
}

enum Round {
    Reply(Next),
    /// Another server has answered, so the call must be loaded and decided again.
    Again,
}

impl CallPath {
    pub(crate) async fn call(
        &self,
        workload: &VerifiedWorkload,
        request: &CallRequest,
    ) -> Result<Next> {
        let mut progress = Progress::default();
        let next = self.run_rounds(workload, request, &mut progress).await;
        self.discard(progress.credential).await;
        next
    }

    async fn run_rounds(
        &self,
        workload: &VerifiedWorkload,
        request: &CallRequest,
        progress: &mut Progress,
    ) -> Result<Next> {
        for round in 0..MAX_ATTEMPTS {
            match self.round(workload, request, progress).await {
                Ok(Round::Reply(next)) => return Ok(next),
                Ok(Round::Again) => {}
                // Something that the round read has changed, and nothing was stored.
                Err(Failure::Conflict) => pause_after_conflict(round).await,
                Err(refused) => return Err(refused),
            }
        }
        Err(Failure::Conflict)
    }

    /// Each round reads everything again, so nothing that was read before a wait for another server
    /// is relied on after it.
    async fn round(
        &self,
        workload: &VerifiedWorkload,
        request: &CallRequest,
        progress: &mut Progress,
    ) -> Result<Round> {
        // Released before any wait for another server, which must delay only the calls that need it.
        let lock = self.total_locks.lock(&std::mem::take(&mut progress.totals)).await;
        let step = self.load_step(workload, request, progress.clone()).await?;
        let Plan { act, totals } = step.decide(request).await?;
        progress.totals = totals;
        match act {
            Act::Ask(consultation) => {
                drop(lock);
                progress.decisions.push(step.ask(*consultation).await?);
                Ok(Round::Again)
            }
            Act::FetchCredential(lease, fetch) => {
                self.discard(progress.credential.take()).await;
                let committed = self.commits.commit(*lease).await?;
                drop(lock);
                progress.credential = Some(self.fetch(*fetch, &committed).await);
                Ok(Round::Again)
            }
            Act::Commit(change, reply) => {
                let committed = self.commits.commit(*change).await?;
                reply.release(&committed, progress).map(Round::Reply)
            }
            Act::Reply(next) => Ok(Round::Reply(next)),
        }
    }
}
