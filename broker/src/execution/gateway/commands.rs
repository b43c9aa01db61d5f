//! A caller asks how one of its calls stands, or withdraws it.

use surety_base::{Code, Refusal};
use surety_credentials::VerifiedWorkload;
use surety_protocol::runtime::gateway::{CallCommand, CallStatus, CommandRequest};
use surety_protocol::{CallState, RunStatus};
use surety_store::{RunChange, StoredRun};

use crate::execution::gateway::Gateway;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::SignedIn;

impl Gateway {
    pub(crate) async fn command(
        &self,
        workload: &VerifiedWorkload,
        CommandRequest { command, call }: &CommandRequest,
    ) -> Result<CallStatus> {
        let (user, release, settings) = self.receive(workload, &call.gateway_user).await?;
        let (tenant, bundle) =
            (workload.tenant(), self.bundles.installed(workload.tenant()).await?);
        let asked = self.identify(&user, &release, &settings, &bundle.rules, call).gateway_call;
        let find = async || {
            let mut id = call.run.clone();
            if id.is_none()
                && let Some(&likeness) = asked.likenesses.first()
            {
                id = self.store.latest_alike(tenant, likeness).await?;
            }
            let identical =
                self.store.latest_identical_call(tenant, &asked).await?.map(|(run, _)| run);
            let mut found = Vec::from_iter(identical.filter(|_| call.run.is_none()));
            if let Some(id) = id {
                found.extend(self.store.run(tenant, &id).await?);
            }
            let is_own = |run: &StoredRun| {
                run.spec.gateway_call.as_ref().is_some_and(|it| it.caller == asked.caller)
            };
            let is_a_near_duplicate = |run: &StoredRun| {
                run.state.reason.as_ref().is_some_and(|it| it.code == Code::NearDuplicate)
            };
            let best = found
                .into_iter()
                .filter(is_own)
                .max_by_key(|it| (!is_a_near_duplicate(it), it.spec.created));
            best.map_or_else(
                || refuse(Code::UnknownRun, "you have made no such call at this gateway"),
                Ok,
            )
        };
        if *command == CallCommand::Withdraw {
            until_committed(|| async { self.withdraw(&user, find().await?).await }).await?;
        }
        let (view, deepest) = self.views.outline(&find().await?).await?;
        let (approval, link) = self.wait_of(&view, deepest).unzip();
        Ok(CallStatus {
            run: view.run,
            status: view.status,
            code: view.reason.map(|it| it.code),
            approval,
            link,
        })
    }

    /// Only while the call itself waits: nothing of it has been granted then. Repeating it changes nothing.
    async fn withdraw(&self, user: &SignedIn, run: StoredRun) -> Result<()> {
        if run.state.reason.as_ref().is_some_and(|it| it.code == Code::Cancelled) {
            return Ok(());
        }
        let calls =
            self.lifecycle.current_calls(&self.lifecycle.deepest(run.clone()).await?).await?;
        if !calls.iter().any(|it| it.state == CallState::Waiting) {
            let has = if run.state.status() == RunStatus::Completed {
                "has been done"
            } else {
                "no longer waits"
            };
            return refuse(
                Code::WrongState,
                format!("the call {has}, so it cannot be withdrawn: make it again for its result"),
            );
        }
        let mut change = RunChange::new(run);
        change.run.state.received = Some(change.run.now);
        self.lifecycle
            .stop(
                change,
                Some(surety_store::Stopped { by: user.person.clone(), comment: None }),
                Refusal::new(Code::Cancelled, "its caller withdrew the call"),
            )
            .await
    }
}
