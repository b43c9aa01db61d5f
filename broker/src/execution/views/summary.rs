//! What a run did and how it ended, in brief.

use surety_base::{Code, RunId};
use surety_policy::{Action, Rules};
use surety_project::model::TOKENS;
use surety_protocol::authority::resource::ResourcePattern;
use surety_protocol::{
    CallBrief, CallBriefParts, CallState, Interruption, InterruptionParts, Run, RunFilter,
    RunStatus,
};
use surety_store::{Blocker, NoteAct, StoredCall, StoredRun, StoredWait, is_a_payment};

use crate::execution::views::Views;
use crate::execution::views::money::money;
use crate::failure::Result;

const PAYMENTS_SHOWN: usize = 3;
/// Of a run's tree, for one row of a listing.
const MOST_RUNS_READ: usize = 8;

impl Views {
    /// The run as a row of a listing. With `resource`, it has only the payments on that.
    pub(crate) async fn summarise(
        &self,
        stored: &StoredRun,
        resource: Option<&ResourcePattern>,
    ) -> Result<Run> {
        let (mut run, bundle) =
            (self.outline(stored).await?.0, self.bundles.installed(&stored.tenant).await?);
        run.interruption = self.interruption(stored).await?;
        let (mut tree, mut payments) = (vec![stored.clone()], Vec::new());
        for _ in 0..MOST_RUNS_READ {
            let Some(member) = tree.pop() else { break };
            let activity = self.store.activity(&member).await?;
            if member.id == stored.id {
                run.resources = activity.resources.iter().map(ToString::to_string).collect();
            }
            run.has_more_payments |= activity.has_more_payments;
            for (step, _) in activity.payment_steps {
                let Some(call) = self.own_call(&member, step).await? else { continue };
                if let Some((child, _)) = &call.waited.child {
                    tree.extend(self.store.run(&stored.tenant, child).await?);
                } else if let Some(action) = action_of(&bundle.rules, &call).filter(is_a_payment)
                    && resource.is_none_or(|pattern| {
                        action.resources.iter().any(|id| pattern.matches_folded(id))
                    })
                {
                    payments.push((
                        has_lasted(&call),
                        brief(&bundle.rules, &member.id, &action, &call),
                    ));
                }
            }
        }
        payments.reverse();
        payments.sort_by_key(|(has_lasted, _)| !has_lasted);
        run.has_more_payments |= payments.len() > PAYMENTS_SHOWN || !tree.is_empty();
        run.payments = payments.into_iter().take(PAYMENTS_SHOWN).map(|(_, it)| it).collect();
        Ok(run)
    }

    /// What came of the call that used the approval.
    pub(crate) async fn outcome_after(
        &self,
        run: &StoredRun,
        wait: &StoredWait,
    ) -> Result<Option<String>> {
        Ok(self.own_call(run, wait.step).await?.as_ref().map(outcome))
    }

    /// The step's call, in outline, and none of its lookups.
    pub(super) async fn own_call(&self, run: &StoredRun, step: u32) -> Result<Option<StoredCall>> {
        Ok(self
            .store
            .call_outlines(run, step..=step)
            .await?
            .pop()
            .map(|it| it.call)
            .filter(|it| it.fact.is_none()))
    }

    /// The run of its tree that holds any unknown outcome which it waits for.
    pub(crate) async fn unsettled_below(&self, run: &StoredRun) -> Result<StoredRun> {
        let deepest = self.lifecycle.deepest(run.clone()).await?;
        let Some(Blocker::Unsettled { run: below, .. }) = &deepest.state.blocker else {
            return Ok(deepest);
        };
        Ok(self.store.run(&run.tenant, below).await?.unwrap_or(deepest))
    }

    /// The actions of the run and its sub-agents that took effect, or may have.
    pub(crate) async fn lasting_actions(&self, run: &StoredRun) -> Result<Vec<CallBrief>> {
        let mut actions =
            self.lifecycle.actions_below(&run.tenant, std::slice::from_ref(&run.id)).await?;
        actions.retain(|(_, call)| has_lasted(call));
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
            Some(brief(&bundle.rules, run, call.grant.as_ref()?.action(), call))
        });
        Ok(each.collect())
    }

    pub(crate) async fn interruption(&self, run: &StoredRun) -> Result<Option<Interruption>> {
        let (mut by, mut comment) =
            run.state.stopped.clone().map_or((None, None), |it| (Some(it.by), it.comment));
        let (code, mut approval) = (run.state.reason.as_ref().map(|it| &it.code), None);
        let kind = match (run.state.status(), code, run.state.rejections.last()) {
            (RunStatus::Failed, Some(Code::Cancelled), _) => RunFilter::Cancelled,
            (RunStatus::Failed, Some(Code::Revoked), _) => RunFilter::Revoked,
            (
                RunStatus::Failed,
                Some(Code::AgentFailed | Code::ApprovalRejected),
                Some(rejection),
            )
            | (RunStatus::Completed, _, Some(rejection)) => {
                // Rejections travel through a tree, and to a gateway's later calls.
                let found = self.store.find_wait(&run.tenant, rejection.approval()).await?;
                let is_below = |(_, wait): &(_, StoredWait)| {
                    wait.input.delegation.runs().any(|(id, ..)| *id == run.id)
                };
                if code.is_none() && !found.as_ref().is_some_and(is_below) {
                    return Ok(None);
                }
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

/// Only a call that the service refused or never got has its charge released.
fn has_lasted(call: &StoredCall) -> bool {
    call.grant.as_ref().is_some_and(|grant| grant.charged)
}

/// A call that was not granted keeps only its arguments, which are read as the project now reads them.
fn action_of(rules: &Rules, call: &StoredCall) -> Option<Action> {
    match &call.grant {
        Some(grant) => Some(grant.action().clone()),
        None => rules.action(&call.capability, call.arguments.as_ref()?.text()).ok(),
    }
}

fn brief(rules: &Rules, run: &RunId, action: &Action, call: &StoredCall) -> CallBrief {
    let capability = rules.project().capabilities.get(&action.capability);
    let amounts = action.amounts.iter().filter(|(name, _)| name.as_str() != TOKENS);
    CallBriefParts {
        run: run.clone(),
        step: call.step,
        capability: action.capability.to_string(),
        resources: action.resources.iter().map(ToString::to_string).collect(),
        amounts: amounts
            .map(|(name, units)| money(capability, name, *units, action.currencies.get(name)))
            .collect(),
        outcome: outcome(call),
    }
    .into()
}

fn outcome(call: &StoredCall) -> String {
    match (call.state, call.reason.as_ref().map(|it| &it.code)) {
        (_, Some(Code::ApprovalRejected)) => "rejected".to_owned(),
        (CallState::Denied, Some(Code::Cancelled | Code::Revoked))
            if call.waited.wait.is_some() =>
        {
            "withdrawn".to_owned()
        }
        (CallState::Done, Some(_)) if call.grant.is_some() && !has_lasted(call) => {
            "refused".to_owned()
        }
        (CallState::Done, Some(_)) => "failed".to_owned(),
        (state, _) => state.to_string(),
    }
}
