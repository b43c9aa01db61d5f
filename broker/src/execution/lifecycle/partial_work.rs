//! What a run did before it failed. Its caller is told of a failure, and would otherwise do all of it again.

use std::collections::BTreeSet;

use surety_base::{Code, Refusal, RunId, TenantId, excerpt};
use surety_policy::Action;
use surety_protocol::CallState;
use surety_store::{CallGrant, StoredCall, StoredRun};

use crate::execution::lifecycle::Lifecycle;
use crate::failure::Result;

impl Lifecycle {
    /// The granted actions of these runs and of all their sub-agents, each with its run.
    pub(crate) async fn actions_below(
        &self,
        tenant: &TenantId,
        runs: &[RunId],
    ) -> Result<Vec<(RunId, StoredCall)>> {
        let (mut pending, mut seen, mut actions) = (runs.to_vec(), BTreeSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            if seen.insert(id.clone())
                && let Some(run) = self.store.run(tenant, &id).await?
            {
                for call in self.store.calls_of_note(&run).await? {
                    pending.extend(call.waited.child.iter().map(|(child, _)| child.clone()));
                    actions.extend(call.is_granted_action().then(|| (id.clone(), call)));
                }
            }
        }
        Ok(actions)
    }

    /// The refusal for an action that a sub-agent of the run's tree did before it failed.
    pub(crate) async fn done_by_a_failed_subagent(
        &self,
        run: &StoredRun,
        action: &Action,
    ) -> Result<Option<Refusal>> {
        let earlier = self.actions_below(&run.tenant, &run.state.failed_subagents).await?;
        let is_same = |call: &StoredCall| {
            succeeded(call).is_some_and(|it| it.action().digest == action.digest)
        };
        Ok(earlier.iter().find(|(_, call)| is_same(call)).map(|(id, _)| {
            let why = format!("this action has been done already, by the sub-agent's run {id} before that failed: do not repeat it");
            Refusal::new(Code::WrongState, why)
        }))
    }

    /// A sentence to add to the run's failure, or nothing if it did nothing.
    pub(crate) async fn describe_partial_work(&self, run: &StoredRun) -> Result<String> {
        let actions = self.actions_below(&run.tenant, std::slice::from_ref(&run.id)).await?;
        let done: Vec<_> = actions
            .iter()
            .filter_map(|(_, call)| succeeded(call))
            .map(|it| format!("`{}`", it.action().capability))
            .collect();
        if done.is_empty() {
            return Ok(String::new());
        }
        Ok(format!(
            ". These actions were done before that, so do not repeat them: {}",
            excerpt(&done.join(", "), 500)
        ))
    }
}

fn succeeded(call: &StoredCall) -> Option<&CallGrant> {
    call.grant.as_ref().filter(|_| call.state == CallState::Done && call.reason.is_none())
}
