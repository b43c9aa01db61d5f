//! What a run did and how it ended, in brief.

use surety_base::{Code, RunId};
use surety_policy::Rules;
use surety_protocol::{
    CallBrief, CallBriefParts, CallState, Interruption, InterruptionParts, Run, RunFilter,
    RunStatus,
};
use surety_store::{NoteAct, Payment, StoredCall, StoredRun};

use crate::execution::views::Views;
use crate::execution::views::money::money;
use crate::failure::Result;

impl Views {
    /// The run as a row of a listing.
    pub(crate) async fn summarise(&self, stored: &StoredRun) -> Result<Run> {
        let (mut run, activity) =
            (self.outline(stored).await?.0, self.store.activity(stored).await?);
        run.interruption = self.interruption(stored).await?;
        run.resources = activity.resources.iter().map(ToString::to_string).collect();
        if let Some((payment, earlier)) = activity.payment {
            let calls = self.store.call_outlines(stored, payment.step..=payment.step).await?;
            let bundle = self.bundles.installed(&stored.tenant).await?;
            let call = calls.last().map(|it| &it.call);
            run.payment = call.map(|call| brief(&bundle.rules, &stored.id, &payment, call));
            run.earlier_payments = Some(earlier);
        }
        Ok(run)
    }

    /// The actions of the run and its sub-agents that took effect, or may have.
    pub(crate) async fn lasting_actions(&self, run: &StoredRun) -> Result<Vec<CallBrief>> {
        let mut actions =
            self.lifecycle.actions_below(&run.tenant, std::slice::from_ref(&run.id)).await?;
        // Only a call that the service refused or never got has its charge released.
        actions.retain(|(_, call)| call.grant.as_ref().is_some_and(|grant| grant.charged));
        self.briefs(run, actions).await
    }

    /// Each with the key by which to find it at the service.
    pub(crate) async fn unknown_outcomes(
        &self,
        run: &StoredRun,
    ) -> Result<Vec<(CallBrief, String)>> {
        let calls = self.store.unknown_calls(run).await?;
        let keys: Vec<_> = calls
            .iter()
            .flat_map(|it| &it.grant)
            .map(|it| it.request.idempotency_key.clone())
            .collect();
        let briefs =
            self.briefs(run, calls.into_iter().map(|it| (run.id.clone(), it)).collect()).await?;
        Ok(briefs.into_iter().zip(keys).collect())
    }

    async fn briefs(
        &self,
        run: &StoredRun,
        granted: Vec<(RunId, StoredCall)>,
    ) -> Result<Vec<CallBrief>> {
        let bundle = self.bundles.installed(&run.tenant).await?;
        let each = granted.iter().filter_map(|(run, call)| {
            Some(brief(
                &bundle.rules,
                run,
                &Payment::of(call.step, call.grant.as_ref()?.action()),
                call,
            ))
        });
        Ok(each.collect())
    }

    pub(crate) async fn interruption(&self, run: &StoredRun) -> Result<Option<Interruption>> {
        let Some(reason) =
            run.state.reason.as_ref().filter(|_| run.state.status() == RunStatus::Failed)
        else {
            return Ok(None);
        };
        let (mut by, mut comment) =
            run.state.stopped.clone().map_or((None, None), |it| (Some(it.by), it.comment));
        let mut approval = None;
        let kind = match (&reason.code, run.state.rejections.last()) {
            (Code::Cancelled, _) => RunFilter::Cancelled,
            (Code::Revoked, _) => RunFilter::Revoked,
            (Code::AgentFailed | Code::ApprovalRejected, Some(rejection)) => {
                // A gateway's later call is refused for a rejection in another run.
                let found = self.store.find_wait(&run.tenant, rejection.approval()).await?;
                let wait = found
                    .filter(|(other, _)| other.spec.user.person == run.spec.user.person)
                    .map(|(_, it)| it);
                approval = wait.as_ref().map(|it| it.id().clone());
                if let Some(note) =
                    wait.into_iter().flat_map(|it| it.notes).rfind(|it| it.act == NoteAct::Reject)
                {
                    (by, comment) = (Some(note.by), note.text);
                }
                RunFilter::Rejected
            }
            _ => return Ok(None),
        };
        let by = match by {
            Some(person) => self.store.subject(&run.tenant, &person).await?,
            None => None,
        };
        Ok(Some(InterruptionParts { kind, by, comment, approval }.into()))
    }
}

fn brief(rules: &Rules, run: &RunId, payment: &Payment, call: &StoredCall) -> CallBrief {
    let capability = rules.project().capabilities.get(&payment.capability);
    let amounts = payment
        .amounts
        .iter()
        .map(|(name, (units, currency))| money(capability, name, *units, currency.as_ref()));
    let outcome = match (call.state, call.reason.as_ref().map(|it| &it.code)) {
        _ if call.fact.is_some() => CallState::Waiting.to_string(),
        (_, Some(Code::ApprovalRejected)) => "rejected".to_owned(),
        (CallState::Done, Some(_)) if call.grant.as_ref().is_some_and(|it| !it.charged) => {
            "refused".to_owned()
        }
        (CallState::Done, Some(_)) => "failed".to_owned(),
        (state, _) => state.to_string(),
    };
    CallBriefParts {
        run: run.clone(),
        step: payment.step,
        capability: payment.capability.to_string(),
        resources: payment.resources.iter().map(ToString::to_string).collect(),
        amounts: amounts.collect(),
        outcome,
    }
    .into()
}
