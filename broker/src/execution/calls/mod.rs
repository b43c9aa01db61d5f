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
mod lookup_outcome;
mod near_duplicate;
mod parallel;
mod plan;
mod preflight;
mod repeat;
mod request;
mod step;
mod storage;
mod tool_list;
mod waiting;

use std::sync::Arc;

use surety_credentials::{PeerCertificate, Providers};
use surety_protocol::runtime::call::{CallRequest, Next};
use surety_store::{Committed, KeyedLock, Reader, RunChange, Source, Store};

use crate::execution::alerts::Alerts;
use crate::execution::calls::plan::{Plan, Progress};
use crate::execution::items::Items;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::outcomes::Outcomes;
use crate::execution::runs::Runs;
use crate::failure::{Failure, MAX_ATTEMPTS, Result, pause_after_conflict, source_for};
use crate::settings::Settings;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;
use crate::state::workloads::Workloads;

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
    pub(super) outcomes: Arc<Outcomes>,
    pub(super) items: Arc<Items>,
    pub(super) workloads: Arc<Workloads>,
    /// The calls of one run that must be decided again go one at a time. Each commit to a run fails every decision that
    /// rests on the run as it was, so retrying all together would take time as the square of their number.
    pub(super) retrying_runs: KeyedLock,
}

enum Round {
    Reply(Next),
    /// Another server has answered, or the cache was not enough, so the call must be loaded and decided again.
    Again,
}

impl CallPath {
    pub(crate) async fn call(
        &self,
        certificate: &PeerCertificate,
        request: &CallRequest,
    ) -> Result<Next> {
        let mut progress = Progress::default();
        let next = self.run_rounds(certificate, request, &mut progress).await;
        self.discard(progress.credential).await;
        next
    }

    async fn run_rounds(
        &self,
        certificate: &PeerCertificate,
        request: &CallRequest,
        progress: &mut Progress,
    ) -> Result<Next> {
        for round in 0..MAX_ATTEMPTS {
            let source = source_for(round);
            match self
                .round(certificate, request, source, progress)
                .await
                .map_err(|it| it.given(source))
            {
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
        certificate: &PeerCertificate,
        request: &CallRequest,
        source: Source,
        progress: &mut Progress,
    ) -> Result<Round> {
        let turn = match source {
            Source::Cache => None,
            Source::Database => Some(self.retrying_runs.lock(&[&request.claim.run]).await),
        };
        let reader = &self.store.reader(&certificate.tenant, source);
        let (workload, bundle) = self.workloads.authenticate(certificate, reader).await?;
        let run = reader.run(&request.claim.run).await?;
        let step =
            self.load_step(reader, &workload, bundle, run, request, progress.clone()).await?;
        match step.decide(request).await? {
            // Only a commit shows that the cache was right.
            Plan::Ask(_) | Plan::Reply(_) if source == Source::Cache => Ok(Round::Again),
            Plan::Ask(consultation) => {
                // A wait for another server must delay only the calls that need it.
                reader.end_turn();
                drop(turn);
                progress.decisions.push(Box::pin(step.ask(*consultation)).await?);
                Ok(Round::Again)
            }
            Plan::FetchCredential(lease, fetch) => {
                drop(turn);
                self.discard(progress.credential.take()).await;
                let committed = self.commit(*lease, reader).await?;
                progress.credential = Some(Box::pin(self.fetch(*fetch, &committed)).await);
                Ok(Round::Again)
            }
            Plan::Commit(change, reply) => {
                let committed = self.commit(*change, reader).await?;
                reply.release(&committed, progress).map(Round::Reply)
            }
            Plan::Reply(next) => Ok(Round::Reply(next)),
        }
    }

    async fn commit(&self, mut change: RunChange, reader: &Reader<'_>) -> Result<Committed> {
        change.change.require_all_read_by(reader);
        self.commits.commit(change).await
    }
}
