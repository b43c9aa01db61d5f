//! A user delegates part of their authority to a new run, or cancels one.

mod chat;
pub(super) mod new_run;

use std::sync::Arc;

use surety_base::{Code, Digest, Fault, Refusal, RunId};
use surety_protocol::canonical::{self, StrictJson};
use surety_protocol::{Run, RunRequest, Scope, Target};
use surety_store::{RunChange, Stopped, Store};

use crate::execution::alerts::Alerts;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::runs::new_run::NewRun;
use crate::execution::views::{Views, alone};
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn};
use crate::state::commits::Commits;
use crate::state::quotas::Quotas;
use crate::state::recorder::check_reason;
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;

pub(crate) struct Runs {
    pub(super) store: Store,
    pub(super) releases: Arc<Releases>,
    pub(super) commits: Arc<Commits>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) quotas: Arc<Quotas>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) views: Arc<Views>,
}

impl Runs {
    pub(crate) async fn start_run(&self, user: &SignedIn, request: &RunRequest) -> Result<Run> {
        self.quotas.count_new_run(&user.account.tenant, &user.person)?;
        until_committed(|| self.try_start(user, request)).await
    }

    async fn try_start(&self, signed_in: &SignedIn, request: &RunRequest) -> Result<Run> {
        let tenant = &signed_in.account.tenant;
        let input = StrictJson::from_serializable(&request.input).map_err(unreadable)?;
        if let Some(run) = self.store.run(tenant, &request.id).await? {
            if run.spec.user.person != signed_in.person
                || run.spec.request != request_digest(request)?
            {
                return refuse(
                    Code::WrongState,
                    format!("the id `{}` is taken: use a new one", request.id),
                );
            }
            return self.views.describe(&run).await;
        }
        // While the tenant is revoked, as after a restore, refuse without storing a denial. That would use up the id, and a
        // new id gives new idempotency keys.
        if request.id.is_chosen()
            && let Some(hold) =
                self.revocations.covering(tenant, &[Target::new(Scope::Tenant, "")]).await?
        {
            return Err(hold.refusal().into());
        }
        let (bundle, release) = self.releases.released(tenant, &request.agent).await?;
        let now = self.store.now().await?;
        let user = signed_in.as_of(now);
        let authority = match bundle.rules.delegate(
            &user,
            &release.agent,
            &request.purpose,
            &request.delegation,
            now,
        ) {
            Err(mistake) if mistake.code.fault() == Fault::Invalid => return Err(mistake.into()),
            decided => decided,
        };
        let mut new_run =
            NewRun::new(user, &signed_in.account.subject, request, input, release, authority, now);
        new_run.trace = signed_in.trace;
        if let Some(earlier) = &request.continues {
            new_run.continuation = Some(self.continuation(signed_in, request, earlier).await?);
        }
        let change = self.prepare(tenant, &bundle, new_run).await?;
        let run = alone(&change.run);
        self.commits.commit(change).await?;
        Ok(run)
    }

    pub(crate) async fn cancel(
        &self,
        user: &SignedIn,
        id: &RunId,
        comment: Option<&str>,
    ) -> Result<Run> {
        check_reason(comment)?;
        until_committed(|| self.try_cancel(user, id, comment)).await?;
        let stored = self.views.visible_run(user, id).await?;
        let mut run = self.views.describe(&stored).await?;
        run.actions = self.views.lasting_actions(&stored).await?;
        Ok(run)
    }

    async fn try_cancel(&self, user: &SignedIn, id: &RunId, comment: Option<&str>) -> Result<()> {
        let run = self.views.visible_run(user, id).await?;
        if run.spec.user.person != user.person {
            user.require_role(&[ADMIN_ROLE], "cancelling another user's run")?;
        }
        if run.state.reason.as_ref().is_some_and(|reason| reason.code == Code::Cancelled) {
            return Ok(());
        }
        if run.state.status().has_ended() {
            return refuse(
                Code::WrongState,
                format!("the run has already ended as `{}`", run.state.status()),
            );
        }
        let mut change = RunChange::new(run);
        self.store.remember(&mut change.change, &user.person, &user.account.subject)?;
        let reason = Refusal::new(Code::Cancelled, "a person cancelled the run");
        let by = Stopped { by: user.person.clone(), comment: comment.map(str::to_owned) };
        self.lifecycle.stop(change, Some(by), reason).await
    }
}

pub(crate) fn request_digest(request: &RunRequest) -> Result<Digest> {
    Ok(Digest::of(canonical::to_string(request).map_err(unreadable)?))
}

pub(crate) fn unreadable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, format!("the input cannot be used: {why}"))
}
