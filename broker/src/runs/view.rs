//! Runs as their users see them.

use std::time::Duration;

use surety_protocol::canonical::parse_reply;
use surety_protocol::{CallSummary, PurposeName, Run, RunId, RunPage, Until};
use surety_store::{StoredCall, StoredRun, Viewer};

use super::unknown_run;
use crate::Broker;
use crate::failure::Result;
use crate::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};

const PAGE: u32 = 100;

impl Broker {
    pub(crate) async fn show_run(
        &self,
        user: &SignedIn,
        id: &RunId,
        until: Until,
        patience: Duration,
    ) -> Result<Run> {
        let reached = |run: &StoredRun| until.reached(run.state.status);
        let run =
            self.run_changed.wait(id, patience, || self.visible_run(user, id), reached).await?;
        self.describe(&run).await
    }

    pub(crate) async fn list_runs(
        &self,
        user: &SignedIn,
        before: Option<&RunId>,
    ) -> Result<RunPage> {
        let before = match before {
            Some(id) => Some(self.visible_run(user, id).await?),
            None => None,
        };
        let purposes = self.purposes_resolved_by(user).await?;
        let viewer = if sees_all(user) {
            Viewer::Everyone
        } else {
            Viewer::Person(&user.person, purposes.iter().collect())
        };
        let runs = self.store.runs(&user.account.tenant, viewer, before.as_ref(), PAGE).await?;
        let mut page = RunPage::default();
        page.next = runs.get(PAGE as usize - 1).map(|last| last.id.clone());
        page.runs = runs.iter().map(outline).collect();
        Ok(page)
    }

    pub(super) async fn visible_run(&self, user: &SignedIn, id: &RunId) -> Result<StoredRun> {
        let Some(run) = self.store.run(&user.account.tenant, id).await? else {
            return unknown_run(id);
        };
        let visible = run.charter.user.person == user.person
            || sees_all(user)
            || self.purposes_resolved_by(user).await?.contains(&run.charter.purpose);
        if visible { Ok(run) } else { unknown_run(id) }
    }

    pub(super) async fn purposes_resolved_by(&self, user: &SignedIn) -> Result<Vec<PurposeName>> {
        let governance = self.governance(&user.account.tenant).await?;
        let purposes =
            governance.iter().flat_map(|governance| &governance.rules.project().purposes);
        let resolved = purposes.filter(|(_, purpose)| user.has_any_of(&purpose.resolver_roles));
        Ok(resolved.map(|(name, _)| name.clone()).collect())
    }

    /// The run with its output and calls.
    pub(super) async fn describe(&self, stored: &StoredRun) -> Result<Run> {
        let mut run = outline(stored);
        run.output = stored
            .state
            .output
            .as_deref()
            .map(|text| parse_reply(text).unwrap_or_else(|_| text.into()));
        run.calls = self.store.calls(stored, 0, u32::MAX).await?.into_iter().map(summary).collect();
        Ok(run)
    }
}

fn sees_all(user: &SignedIn) -> bool {
    user.has_role(ADMIN_ROLE) || user.has_role(AUDITOR_ROLE)
}

pub(super) fn outline(stored: &StoredRun) -> Run {
    let StoredRun { id, charter, state, subject, .. } = stored;
    let agent = (charter.agent.name.clone(), charter.agent.digest);
    let mut run = Run::new(
        (id.clone(), state.status),
        agent,
        charter.purpose.clone(),
        subject.clone(),
        charter.created,
    );
    run.reason = state.reason.clone();
    run
}

fn summary(call: StoredCall) -> CallSummary {
    let mut summary = CallSummary::new(call.step, call.capability, call.state);
    summary.fact = call.fact.map(|fact| fact.name);
    summary.arguments = call.arguments.map(|arguments| arguments.value().clone());
    summary.reason = call.reason;
    summary.idempotency_key = call.grant.map(|grant| grant.request.idempotency_key);
    summary
}
