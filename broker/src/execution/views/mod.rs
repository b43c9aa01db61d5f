//! Runs as their users see them, and who may see which.

pub(crate) mod events;
pub(crate) mod money;
mod summary;
mod transcript;
pub(crate) mod waits;

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, PurposeName, RunId};
use surety_protocol::canonical::parse_exact;
use surety_protocol::{CallPage, CallQuery, CallSummary, Run, RunStatus, Until, WaitKind};
use surety_store::{Blocker, CallOutline, Store, StoredCall, StoredRun, Viewer};

use crate::execution::lifecycle::Lifecycle;
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, SignedIn};
use crate::state::bundles::Bundles;
use crate::state::wakeups::Wakeups;

const STEPS_IN_A_PAGE: u32 = 200;

pub(crate) struct Views {
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) lifecycle: Arc<Lifecycle>,
}

impl Views {
    pub(crate) async fn show_run(
        &self,
        user: &SignedIn,
        id: &RunId,
        until: Until,
        timeout: Duration,
    ) -> Result<Run> {
        let read = || async {
            let run = self.visible_run(user, id).await?;
            Ok((self.outline(&run).await?.0.status, run))
        };
        let (_, run) = self
            .wakeups
            .run_changed
            .wait(id, timeout, read, |(status, _)| until.reached(*status))
            .await?;
        self.describe(&run).await
    }

    /// Whose runs the user may see.
    pub(crate) async fn viewer(&self, user: &SignedIn) -> Result<Viewer> {
        if user.sees_all() {
            return Ok(Viewer::Everyone);
        }
        Ok(Viewer::Person(user.person.clone(), self.purposes_resolved_by(user).await?))
    }

    /// Saying "unsent" frees a budget, so only admins settle their own runs.
    pub(crate) async fn may_settle(&self, user: &SignedIn, run: &StoredRun) -> Result<bool> {
        Ok(user.has_role(ADMIN_ROLE)
            || (!user.is(&run.spec.user.person)
                && self.purposes_resolved_by(user).await?.contains(&run.spec.purpose)))
    }

    pub(crate) async fn visible_run(&self, user: &SignedIn, id: &RunId) -> Result<StoredRun> {
        let Some(run) = self.store.run(&user.account.tenant, id).await? else {
            return unknown_run(id);
        };
        let visible = run.spec.user.person == user.person
            || user.sees_all()
            || self.purposes_resolved_by(user).await?.contains(&run.spec.purpose);
        if visible { Ok(run) } else { unknown_run(id) }
    }

    pub(crate) async fn purposes_resolved_by(&self, user: &SignedIn) -> Result<Vec<PurposeName>> {
        let bundle = self.bundles.in_force(&user.account.tenant).await?;
        let purposes = bundle.iter().flat_map(|bundle| &bundle.rules.project().purposes);
        let resolved = purposes.filter(|(_, purpose)| user.has_any_of(&purpose.resolver_roles));
        Ok(resolved.map(|(name, _)| name.clone()).collect())
    }

    /// The run with its output and its latest calls.
    pub(crate) async fn describe(&self, stored: &StoredRun) -> Result<Run> {
        let (mut run, waiting) = self.outline(stored).await?;
        if let Some(Blocker::Person { wait, .. }) =
            waiting.state.blocker.as_ref().filter(|_| run.status == RunStatus::Waiting)
        {
            run.wait =
                Some(self.describe_wait(&waiting, self.store.wait(&waiting, wait).await?).await?);
        }
        run.output = stored
            .state
            .output
            .as_deref()
            .map(|text| parse_exact(text).unwrap_or_else(|| text.into()));
        run.interruption = self.interruption(stored).await?;
        let page = self.calls_before(stored, u32::MAX).await?;
        (run.calls, run.earlier_calls) = (page.calls, page.next);
        Ok(run)
    }

    pub(crate) async fn list_calls(
        &self,
        user: &SignedIn,
        id: &RunId,
        query: &CallQuery,
    ) -> Result<CallPage> {
        let run = self.visible_run(user, id).await?;
        let Some(step) = query.step else {
            return self.calls_before(&run, query.before.unwrap_or(u32::MAX)).await;
        };
        let mut page = CallPage::default();
        page.calls.extend(
            self.store.calls(&run, step).await?.into_iter().map(|it| summary(&run, it, false)),
        );
        if page.calls.is_empty() {
            refuse(Code::NotFound, format!("the run has no step {step}"))
        } else {
            Ok(page)
        }
    }

    async fn calls_before(&self, run: &StoredRun, before: u32) -> Result<CallPage> {
        let (mut page, end) = (CallPage::default(), before.min(run.state.last_step()));
        // The step at `end` may have a call that has not ended.
        let Some(last) = before.checked_sub(1).map(|last| last.min(end)) else { return Ok(page) };
        let first = end.saturating_sub(STEPS_IN_A_PAGE);
        for CallOutline { call, has_long_arguments } in
            self.store.call_outlines(run, first..=last).await?
        {
            // Format 1 has them inside its records.
            let is_long =
                call.arguments.iter().any(|it| it.text().len() > CallOutline::MOST_ARGUMENT_BYTES);
            page.calls.push(summary(run, call, has_long_arguments || is_long));
        }
        page.next = (first > 0).then_some(first);
        Ok(page)
    }

    /// The run's summary, and the run of its tree that is active. A parent shows as waiting only while its sub-agent needs
    /// a person.
    pub(crate) async fn outline(&self, stored: &StoredRun) -> Result<(Run, StoredRun)> {
        let (mut run, active) = (alone(stored), self.lifecycle.deepest(stored.clone()).await?);
        let waits_for = match (active.state.status(), &active.state.blocker) {
            (RunStatus::Waiting, _) => active.state.reason.clone(),
            // A process is handed back only once its other calls have ended, which may take long.
            (RunStatus::Running, Some(Blocker::Person { reason, .. }))
                if active.state.open_steps().len() > 1 =>
            {
                Some(reason.clone())
            }
            _ => None,
        };
        if run.status == RunStatus::Waiting || waits_for.is_some() {
            let needs_a_person = waits_for.is_some();
            run.status = if needs_a_person { RunStatus::Waiting } else { RunStatus::Running };
            run.reason = waits_for;
            if let (true, Some(Blocker::Person { wait, kind: WaitKind::Approval, .. })) =
                (needs_a_person, &active.state.blocker)
            {
                run.approval = Some(wait.clone());
            }
        }
        Ok((run, active))
    }
}

pub(crate) fn alone(stored: &StoredRun) -> Run {
    let StoredRun { id, spec, state, subject, .. } = stored;
    let mut run = Run::new(
        id.clone(),
        state.status(),
        spec.agent.name.clone(),
        spec.agent.digest,
        spec.purpose.clone(),
        subject.clone(),
        spec.created,
    );
    run.reason = state.reason.clone();
    run.label = state.label;
    run.conversation.clone_from(&spec.conversation);
    run.assurance = stored.assurance();
    run.parent = spec.delegation.as_ref().and_then(|it| it.parent().cloned());
    run.standing = spec.delegation.as_ref().and_then(|it| Some(it.standing()?.0.clone()));
    run
}

fn summary(run: &StoredRun, call: StoredCall, is_too_long: bool) -> CallSummary {
    let is_withheld = are_arguments_withheld(run, &call);
    let needs_resolving = call.needs_a_person();
    let mut summary = CallSummary::new(call.step, call.capability, call.state);
    summary.needs_resolving = needs_resolving;
    summary.fact = call.fact.map(|fact| fact.name);
    summary.arguments =
        call.arguments.filter(|_| !is_withheld && !is_too_long).map(|it| it.value().clone());
    summary.has_long_arguments = is_too_long && !is_withheld;
    summary.reason = call.reason;
    summary.grant = call.grant.as_ref().map(|grant| grant.entry.to_string());
    summary.child = call.waited.child.map(|(run, _)| run);
    summary.wait = call.waited.wait;
    summary.idempotency_key = call.grant.map(|grant| grant.request.idempotency_key);
    summary
}

/// The same answer whether the run does not exist or is somebody else's.
pub(crate) fn unknown_run<T>(id: &RunId) -> Result<T> {
    refuse(Code::UnknownRun, format!("there is no run `{id}` that you may see"))
}

/// Text that a guardrail refused may also be in what the run sent a model, or in a call that was refused. Actions stay visible.
pub(crate) fn are_arguments_withheld(run: &StoredRun, call: &StoredCall) -> bool {
    run.state.was_ended_by_a_guardrail() && !call.is_granted_action()
}

/// A guardrail or a revocation can refuse an output that the runtime has already signed.
pub(crate) fn is_output_withheld(run: &StoredRun) -> bool {
    run.state
        .reason
        .as_ref()
        .is_some_and(|reason| matches!(reason.code, Code::Guardrail | Code::Revoked))
}
