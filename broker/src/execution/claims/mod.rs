//! Runtimes find runs and hold them under claims that lapse and are fenced.

mod handback;
mod live_text;
mod process;

use std::sync::Arc;
use std::time::Duration;

use surety_base::{AgentName, Code, PersonId, Refusal, RunId};
use surety_credentials::VerifiedWorkload;
use surety_protocol::RunStatus;
use surety_protocol::runtime::claim::{
    Claim, ClaimId, ClaimRequest, Prerequisite, Work, WorkQuery,
};
use surety_store::{Claimable, RunChange, Store, StoreError, StoredRun};

use crate::execution::alerts::Alerts;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::views::unknown_run;
use crate::failure::{Result, refuse, until_committed};
use crate::settings::Settings;
use crate::state::bundles::{Bundles, CompiledBundle};
use crate::state::commits::Commits;
use crate::state::health::Health;
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;

const WORK_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CRASHES: u32 = 3;

/// Whether `claim` is the run's latest, and `workload` took it.
pub(crate) fn has_claim(workload: &VerifiedWorkload, claim: &ClaimId, run: &StoredRun) -> bool {
    let state = &run.state;
    state.status() == RunStatus::Running
        && state.claim == claim.number
        && state.holder == Some(workload.id())
}

/// The claim's run, if `workload` was attested for its tenant and digest.
pub(crate) fn spoken_for(
    workload: &VerifiedWorkload,
    claim: &ClaimId,
    run: Option<StoredRun>,
) -> Result<StoredRun> {
    match run {
        Some(run) if workload.speaks_for(&run) => Ok(run),
        Some(_) => refuse(Code::WrongIdentity, "this identity is not for the run's agent digest"),
        None => unknown_run(&claim.run),
    }
}

/// The same, if `workload` also holds it under that claim.
pub(crate) fn held(
    workload: &VerifiedWorkload,
    claim: &ClaimId,
    run: Option<StoredRun>,
) -> Result<StoredRun> {
    let run = spoken_for(workload, claim, run)?;
    if has_claim(workload, claim, &run) { Ok(run) } else { claim_lost() }
}

pub(crate) struct Claims {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) commits: Arc<Commits>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) health: Arc<Health>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) lifecycle: Arc<Lifecycle>,
}

impl Claims {
    pub(crate) async fn find_work(
        &self,
        workload: &VerifiedWorkload,
        query: &WorkQuery,
    ) -> Result<Work> {
        let tenant = workload.tenant();
        let bundle = self.bundles.for_workload(workload).await?;
        let read = || async {
            let mut digests = self
                .store
                .digests_with_work(
                    tenant,
                    self.claimable(
                        query.replay_version,
                        (&query.holding, &query.gateways, &query.users_at_limit),
                        &bundle,
                        workload,
                    ),
                )
                .await?;
            digests.retain(|digest| !query.ignoring.contains(digest));
            Ok(Work { digests })
        };
        self.wakeups
            .work_arrived
            .wait(tenant, WORK_TIMEOUT, read, |work| !work.digests.is_empty())
            .await
    }

    pub(crate) async fn claim(
        &self,
        workload: &VerifiedWorkload,
        request: &ClaimRequest,
    ) -> Result<Option<Claim>> {
        until_committed(|| self.try_claim(workload, request)).await
    }

    async fn try_claim(
        &self,
        workload: &VerifiedWorkload,
        request: &ClaimRequest,
    ) -> Result<Option<Claim>> {
        let Some(digest) = workload.identity().digest else {
            return refuse(
                Code::WrongIdentity,
                "a runtime's own identity claims no run: attest the agent's digest",
            );
        };
        let bundle = self.bundles.for_workload(workload).await?;
        let found = self.store.claimable_run(
            workload.tenant(),
            digest,
            self.claimable(
                request.replay_version,
                (&request.holding, &request.gateways, &request.users_at_limit),
                &bundle,
                workload,
            ),
        );
        match found.await? {
            Some(run) => self.give_claim(workload, run).await,
            None => Ok(None),
        }
    }

    /// `None` if the run had to be ended instead.
    pub(crate) async fn give_claim(
        &self,
        workload: &VerifiedWorkload,
        run: StoredRun,
    ) -> Result<Option<Claim>> {
        let mut change = RunChange::new(run);
        if change.run.state.status() == RunStatus::Running {
            change.run.state.crashes += 1;
        }
        if change.run.state.crashes >= MAX_CRASHES {
            change.require_lapsed_claim();
            let message = format!("runtimes lost the run {MAX_CRASHES} times at the same step");
            self.lifecycle.stop(change, None, Refusal::new(Code::Crashed, message)).await?;
            return Ok(None);
        }
        // Check this before the claim: it would replace the holder, whose revocation must end the run, and it would start a
        // revoked agent.
        if let Some(revocation) =
            self.revocations.covering(workload.tenant(), &change.run.targets()).await?
        {
            self.lifecycle.stop(change, None, revocation.refusal()).await?;
            return Ok(None);
        }
        let start = self.store.run_start(&change.run).await?;
        let journal = self.store.journal(&change.run, 0).await?;
        let bundle = self.bundles.for_workload(workload).await?;
        let process = self.take_over_steps(&mut change, &bundle).await?;
        change.run.state.contained |= bundle.runs_processes(workload.identity());
        change.run.state.simulated |= workload.identity().trust.simulated;
        change.change.require_before(workload.identity().expires);
        let own = workload.targets();
        self.revocations.refuse_if_covered(workload.tenant(), &own).await?;
        change.change.require_unrevoked(&own);
        let lifetime = self.settings.claim_lifetime();
        change.run.state.runtime = workload.identity().runtime;
        let id = change.claim(workload.id(), lifetime);
        let user = Some(change.run.spec.user.person.clone());
        self.commits.commit(change).await?;
        Ok(Some(Claim {
            id,
            user,
            lifetime_ms: lifetime.as_millis() as u64,
            start,
            journal,
            process,
        }))
    }

    pub(crate) async fn lost(
        &self,
        workload: &VerifiedWorkload,
        all: Vec<Prerequisite>,
    ) -> Result<Vec<Prerequisite>> {
        Ok(self.store.lost(workload.tenant(), all).await?)
    }

    /// A claim that has lapsed can still be renewed, until another runtime takes the run.
    pub(crate) async fn renew(&self, workload: &VerifiedWorkload, claim: &ClaimId) -> Result<()> {
        match self
            .store
            .renew_claim(workload.tenant(), claim, workload.id(), self.settings.claim_lifetime())
            .await
        {
            Err(StoreError::Conflict) => claim_lost(),
            other => Ok(other?),
        }
    }

    pub(crate) async fn run_of(
        &self,
        workload: &VerifiedWorkload,
        claim: &ClaimId,
    ) -> Result<StoredRun> {
        spoken_for(workload, claim, self.store.run(workload.tenant(), &claim.run).await?)
    }

    fn claimable<'a>(
        &self,
        replay_version: u32,
        (held, gateways, users_at_limit): (&'a [RunId], &'a [AgentName], &'a [PersonId]),
        bundle: &CompiledBundle,
        workload: &VerifiedWorkload,
    ) -> Claimable<'a> {
        Claimable {
            replay_version,
            held,
            gateways,
            users_at_limit,
            clearance: bundle.workload(workload).clearance,
            agents: bundle.agents_for(workload),
            takeovers: self.health.allows_takeovers(),
        }
    }
}

fn claim_lost<T>() -> Result<T> {
    refuse(Code::ClaimLost, "the run has ended, waits, or is held under a later claim")
}
