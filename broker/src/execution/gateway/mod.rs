//! Calls from agents that stay outside.
//!
//! Each is a run of one step, so that a call which waits for a person holds up no other, and takes the same path as any.
//! A caller's runs share their limits, label and rejections. Once such a run has waited, any runtime that serves the
//! gateway finishes it, and its caller collects the result by repeating the call.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, Fault, Refusal, RunId, WaitId};
use surety_credentials::VerifiedWorkload;
use surety_ledger::Event;
use surety_project::manifest::GatewaySettings;
use surety_protocol::agent::built_in::RESERVED_PREFIX;
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::gateway::{GatewayNext, GatewayRequest, GatewayUser, Offer, Told};
use surety_protocol::{Run, RunRequest, RunStatus, Target};
use surety_store::{Blocker, Change, Release, Store, StoredRun};

use crate::execution::claims::Claims;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::runs::Runs;
use crate::execution::runs::new_run::NewRun;
use crate::execution::views::{Views, unknown_run};
use crate::failure::{Failure, Result, internal, refuse, until_committed};
use crate::identity::users::{Endpoint, SignedIn, Users};
use crate::settings::Settings;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::health::Health;
use crate::state::quotas::Quotas;
use crate::state::recorder::Recorder;
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;

mod commands;
mod repeats;

/// How long a request waits for a sub-agent, or for an identical request. MCP clients give up after about 60 seconds.
const TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) struct Gateway {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) releases: Arc<Releases>,
    pub(super) commits: Arc<Commits>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) health: Arc<Health>,
    pub(super) quotas: Arc<Quotas>,
    pub(super) users: Arc<Users>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) views: Arc<Views>,
    pub(super) runs: Arc<Runs>,
    pub(super) claims: Arc<Claims>,
}

impl Gateway {
    pub(crate) async fn offer(
        &self,
        workload: &VerifiedWorkload,
        gateway_user: &GatewayUser,
    ) -> Result<Offer> {
        let (user, release, settings) = self.receive(workload, gateway_user).await?;
        let (bundle, now) =
            (self.bundles.installed(workload.tenant()).await?, self.store.now().await?);
        self.revocations
            .refuse_if_covered(workload.tenant(), &Target::behind(&user.person))
            .await?;
        let rules = &bundle.rules;
        let authority = rules.delegate(
            &user.as_of(now),
            &release.agent,
            &settings.purpose,
            &settings.delegation,
            now,
        )?;
        let tools = rules.tools(
            &authority,
            Fraction::of::<1000>(),
            &settings.purpose,
            &bundle.workload(workload),
        );
        let tools = self
            .revocations
            .unrevoked(tools, workload.tenant(), &user.person, rules.project())
            .await?;
        Ok(Offer { digest: release.agent.digest, tools })
    }

    pub(crate) async fn relay(
        &self,
        workload: &VerifiedWorkload,
        call: &GatewayRequest,
    ) -> Result<GatewayNext> {
        let (user, release, settings) = self.receive(workload, &call.gateway_user).await?;
        let (id, repeated) = match &call.run {
            Some(id) => (id.clone(), false),
            None if workload.identity().digest != Some(release.agent.digest) => {
                return Ok(GatewayNext::Attest(release.agent.digest));
            }
            None => until_committed(|| self.find_or_open(&user, &release, &settings, call)).await?,
        };
        let read = || async {
            match self.store.run(workload.tenant(), &id).await? {
                Some(run)
                    if run.spec.gateway_call.is_some() && run.spec.user.person == user.person =>
                {
                    Ok((self.views.outline(&run).await?, run))
                }
                _ => unknown_run(&id),
            }
        };
        let is_free = |run: &StoredRun| match run.state.status() {
            RunStatus::Running => run.claim_expires <= run.now && self.health.allows_takeovers(),
            status => status == RunStatus::Queued,
        };
        until_committed(|| async {
            let settled = |((view, _), run): &((Run, StoredRun), StoredRun)| {
                is_free(run) || !matches!(view.status, RunStatus::Queued | RunStatus::Running)
            };
            let ((view, deepest), run) =
                self.wakeups.run_changed.wait(&id, TIMEOUT, read, settled).await?;
            if is_free(&run) && !workload.speaks_for(&run) {
                return Ok(GatewayNext::Resume(run.id, run.spec.agent.digest));
            } else if is_free(&run) {
                let claim = self.claims.give_claim(workload, run).await?;
                return claim.map(Box::new).map(GatewayNext::Execute).ok_or(Failure::Conflict);
            }
            if let Some(first) = self.waiting_original_of(&run).await? {
                return Ok(GatewayNext::Tell(first.into()));
            }
            let wait = self.wait_of(&view, deepest);
            let in_progress = || {
                Refusal::new(
                    Code::InProgress,
                    "the call is under way: make the same call again for its result",
                )
            };
            if !call.is_abandoned {
                self.note_receipt(&run).await?;
            }
            let result = match (run.state.output.clone(), view.reason) {
                (Some(output), _) => Ok(output),
                (None, Some(mut reason)) if run.state.status().has_ended() => {
                    if call.run.is_none() && run.has_an_uncollected_result() {
                        reason.message += " (that is how the call ended after its wait)";
                    }
                    Err(self.failure_of(&run, reason).await?)
                }
                (None, reason) => Err(reason.unwrap_or_else(in_progress)),
            };
            // Do not mark an unknown outcome as repeated: that note tells the caller how to act again.
            let repeated =
                repeated && !result.as_ref().is_err_and(|why| why.code == Code::OutcomeUnknown);
            Ok(GatewayNext::Tell(Box::new(Told { run: run.id, result, repeated, wait })))
        })
        .await
    }

    /// What the call waits for, and where people see that.
    fn wait_of(&self, view: &Run, deepest: StoredRun) -> Option<(WaitId, String)> {
        let Some(Blocker::Person { wait, .. }) =
            deepest.state.blocker.filter(|_| view.status == RunStatus::Waiting)
        else {
            return None;
        };
        let link = self.settings.link_to(&wait);
        Some((wait, link))
    }

    /// A near-duplicate of a call that waits for a person is told of that call's approval.
    async fn waiting_original_of(&self, run: &StoredRun) -> Result<Option<Told>> {
        let refusal = run.state.reason.as_ref().filter(|it| it.code == Code::NearDuplicate);
        let Some((refusal, likeness)) = refusal
            .zip(run.spec.gateway_call.as_ref().and_then(|it| it.likenesses.first().copied()))
        else {
            return Ok(None);
        };
        let Some(id) = self.store.latest_alike(&run.tenant, likeness).await? else {
            return Ok(None);
        };
        let Some(first) = self.store.run(&run.tenant, &id).await? else { return Ok(None) };
        let (view, deepest) = self.views.outline(&first).await?;
        Ok(self.wait_of(&view, deepest).zip(view.reason).map(|(wait, mut reason)| {
            reason.message = format!("{}: {}", reason.message, refusal.message);
            Told { run: id, result: Err(reason), repeated: false, wait: Some(wait) }
        }))
    }

    async fn receive(
        &self,
        workload: &VerifiedWorkload,
        gateway_user: &GatewayUser,
    ) -> Result<(SignedIn, Release, GatewaySettings)> {
        let user = self
            .users
            .sign_in(&gateway_user.token.0, Endpoint::Gateway(&gateway_user.gateway))
            .await?;
        if user.account.tenant != *workload.tenant() {
            return refuse(
                Code::InvalidToken,
                "the token is refused: this gateway serves another tenant",
            );
        }
        let (_, release) = self.releases.released(workload.tenant(), &gateway_user.gateway).await?;
        match release.gateway.clone() {
            Some(settings) => Ok((user, release, settings)),
            None => refuse(
                Code::NotReleased,
                format!("the latest release of `{}` has no `[gateway]`", gateway_user.gateway),
            ),
        }
    }

    /// The run of an identical request, with whether its result is an old one; or else a new run.
    async fn find_or_open(
        &self,
        user: &SignedIn,
        release: &Release,
        settings: &GatewaySettings,
        call: &GatewayRequest,
    ) -> Result<(RunId, bool)> {
        let tenant = &user.account.tenant;
        let (bundle, now) = (self.bundles.installed(tenant).await?, self.store.now().await?);
        let rules = &bundle.rules;
        let request = self.identify(user, release, settings, rules, call);
        let earlier = self.store.latest_identical_call(tenant, &request.gateway_call).await?;
        if let Some((run, touched)) = &earlier
            && self.still_stands(run, *touched, &request).await?
        {
            let has_ended = run.state.status().has_ended();
            let calls = self.store.calls(run, 0).await?;
            let targets: Vec<_> =
                calls.into_iter().flat_map(|call| call.targets).chain(run.spec.targets()).collect();
            if let Some(revocation) =
                self.revocations.covering(tenant, &targets).await?.filter(|_| has_ended)
            {
                return Err(revocation.refusal().into());
            }
            return Ok((run.id.clone(), has_ended && !run.has_an_uncollected_result()));
        }
        let latest = match request.acts {
            true => self.store.latest_attempt(tenant, request.plain_action).await?,
            false => None,
        };
        if let Some(run) = &latest
            && self.unsettled_action(run).await?.is_some()
        {
            return Ok((run.id.clone(), false));
        }
        if request.relayed.capability.starts_with(RESERVED_PREFIX) {
            return refuse(Code::UnknownCapability, "a gateway has no built-in calls");
        }
        self.quotas.count_new_run(tenant, &user.person)?;

        let input = StrictJson::from_serializable(&request.relayed).map_err(internal)?;
        let mut asked = RunRequest::new(
            release.agent.name.clone(),
            settings.purpose.clone(),
            input.value().clone(),
        );
        (asked.delegation, asked.conversation) =
            (settings.delegation.clone(), call.conversation.clone());
        let earlier = earlier.map(|(run, _)| run);
        if request.acts {
            asked.id = self.next_run_id(tenant, &request.gateway_call, earlier.as_ref()).await?;
        }
        // Date it after the earlier run even if the clock has gone back, since the latest run is found by its time.
        let now = earlier
            .iter()
            .chain(&latest)
            .fold(now, |now, run| now.max(run.spec.created + Duration::from_millis(1)));
        let as_user = user.as_of(now);
        let authority = match rules.delegate(
            &as_user,
            &release.agent,
            &settings.purpose,
            &settings.delegation,
            now,
        ) {
            Err(mistake) if mistake.code.fault() == Fault::Invalid => return Err(mistake.into()),
            decided => decided,
        };
        let mut new_run = NewRun::new(
            as_user,
            &user.account.subject,
            &asked,
            input,
            release.clone(),
            authority,
            now,
        );
        new_run.trace = call.gateway_user.trace;
        new_run.seed = request.seed.or(repeats::seed_of_retry(earlier.as_ref(), latest.as_ref()));
        new_run.gateway_call =
            Some((request.gateway_call.clone(), self.store.window_at(&request.gateway_call, now)));
        let mut change = self.runs.prepare(tenant, &bundle, new_run).await?;
        if request.plain_action != request.gateway_call.action {
            change.note_repeat(request.plain_action);
        }
        self.commits.commit(change).await?;
        Ok((asked.id, false))
    }

    /// Only the API has this route, so an outside agent cannot reset its own label with a gateway's token.
    pub(crate) async fn reset_label(&self, user: &SignedIn) -> Result<()> {
        let (tenant, by) = (&user.account.tenant, user.person.clone());
        self.bundles.installed(tenant).await?;
        let mut change = Change::new(tenant);
        change.reset_labels(&by);
        self.recorder
            .record_for_tenant(&mut change, tenant, Some(user.author()), Event::LabelReset { by })
            .await?;
        Ok(self.store.commit(change).await.map(drop)?)
    }
}
