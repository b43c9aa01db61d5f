//! A person settles a call whose outcome nobody knows.

use surety_base::{Code, EntryId, Refusal, RunId};
use surety_ledger::{Event, Private};
use surety_protocol::{CallState, Resolution, Run};
use surety_store::{RunChange, StoredCall, StoredRun};

use crate::execution::outcomes::{Cost, Outcomes};
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::SignedIn;

impl Outcomes {
    pub(crate) async fn resolve(
        &self,
        user: &SignedIn,
        id: &RunId,
        step: Option<u32>,
        resolution: &Resolution,
    ) -> Result<Run> {
        until_committed(|| self.try_resolve(user, id, step, resolution)).await?;
        self.views.describe(&self.views.visible_run(user, id).await?).await
    }

    pub(crate) async fn drop_settled_runs(&self) -> Result<()> {
        Ok(self.store.drop_settled_runs().await?)
    }

    async fn try_resolve(
        &self,
        user: &SignedIn,
        id: &RunId,
        step: Option<u32>,
        resolution: &Resolution,
    ) -> Result<()> {
        let run = self.views.visible_run(user, id).await?;
        if !self.views.may_settle(user, &run).await? {
            let message = "an outcome is settled by an admin, or by someone else \
                           with one of the purpose's `resolver_roles`";
            return refuse(Code::MissingRole, message);
        }
        // A parent shows its sub-agent's unknown outcome, so it may be named in that run's place.
        let run = if step.is_none() { self.views.unsettled_below(&run).await? } else { run };
        let mut call = self.call_to_settle(&run, step, resolution).await?;
        let run_waits_for_it = call.needs_a_person();
        let Some(grant) = &mut call.grant else {
            return refuse(Code::WrongState, "the call was never granted");
        };
        match resolution {
            Resolution::Done { reply, .. } => {
                let reply = grant.request.reply.apply(reply.to_string())?;
                if reply.len() > grant.request.max_reply_bytes {
                    return refuse(
                        Code::TooLarge,
                        "the reply is larger than the service's could have been",
                    );
                }
                (call.state, call.reply, call.reason) = (CallState::Done, Some(reply), None);
            }
            Resolution::Unsent => {
                if let Some(until) = grant.in_flight_until.filter(|until| run.now < *until) {
                    let message = format!(
                        "a runtime could still send the call until {until}: look again after that"
                    );
                    return refuse(Code::CredentialStillValid, message);
                }
                let reason =
                    Refusal::new(Code::Unsent, "a person found that the call took no effect");
                (call.state, call.reason) = (CallState::Unsent, Some(reason));
            }
            _ => return refuse(Code::InvalidRequest, "this broker does not know that outcome"),
        }
        let mut change = RunChange::new(run);
        let cost = if call.state == CallState::Done { Cost::Everything } else { Cost::Nothing };
        super::set_cost(&mut change, grant, cost);
        let resources = grant.action().resources.clone();
        let (by, grant) = (user.person.clone(), grant.entry.clone());
        let event = Event::Resolution { call: call.reference(), by, grant, state: call.state };
        self.store.remember(&mut change.change, &user.person, &user.account.subject)?;
        change.record_about(
            &resources,
            EntryId::generate(),
            event,
            Some(Private::Resolution(resolution.clone())),
        )?;
        change.put_call(&call)?;
        change.run.state.resolved = true;
        if run_waits_for_it {
            self.lifecycle.go_on_after(&mut change, call.step).await?;
        }
        self.commits.commit(change).await.map(drop)
    }

    async fn call_to_settle(
        &self,
        run: &StoredRun,
        step: Option<u32>,
        resolution: &Resolution,
    ) -> Result<StoredCall> {
        // A service that answered with an error may have acted, so only a person frees that charge.
        let is_charged_failure = |call: &StoredCall| {
            call.reason.is_some()
                && call.fact.is_none()
                && call.grant.as_ref().is_some_and(|grant| grant.charged)
        };
        let frees_a_charge = step.is_some() && matches!(resolution, Resolution::Unsent);
        let calls = match step {
            Some(step) => self.store.calls(run, step).await?,
            None => self.lifecycle.current_calls(run).await?,
        };
        let is_one_of_several = calls.iter().filter(|call| call.needs_a_person()).count() > 1;
        match calls
            .into_iter()
            .find(|call| call.needs_a_person() || (frees_a_charge && is_charged_failure(call)))
        {
            None => {
                refuse(Code::WrongState, "there is no such call to settle: see `surety runs show`")
            }
            // Otherwise a repeated command could settle a later call than the one that was checked.
            Some(call) if step.is_none() && run.state.resolved => refuse(
                Code::WrongState,
                format!(
                    "another call was settled before: name this one with `--step {}`",
                    call.step
                ),
            ),
            Some(_) if is_one_of_several => refuse(
                Code::WrongState,
                "several calls have an unknown outcome: find them with `surety runs show`, and name each with `--step`",
            ),
            Some(call) => Ok(call),
        }
    }
}
