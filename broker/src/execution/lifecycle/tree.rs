//! Parents and sub-agents. A parent waits for its sub-agent, so the live runs of a tree form one line.

use surety_base::{Code, Refusal, RunId, excerpt};
use surety_protocol::{CallState, RunStatus, WaitStatus};
use surety_store::{Blocker, RunChange, StoredCall, StoredRun};

use super::notes;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::lifecycle::unsettled::hold_back;
use crate::execution::lifecycle::wait::{end_call, set_status};
use crate::failure::Result;

impl Lifecycle {
    /// The live run furthest below this one, or this one.
    pub(crate) async fn deepest(&self, mut run: StoredRun) -> Result<StoredRun> {
        while let Some(Blocker::Child(id)) = &run.state.blocker {
            let Some(child) = self.live_run(&run, id).await? else { break };
            run = child;
        }
        Ok(run)
    }

    /// For a run that ends: all that waits below it ends too, and its parent is told.
    pub(crate) async fn leave_tree(&self, change: &mut RunChange, reason: &Refusal) -> Result<()> {
        let unsettled = match change.run.spec.delegation.as_ref().and_then(|it| it.parent()) {
            Some(_) => self.unsettled_from(&change.run).await?,
            None => None,
        };
        self.end_waiting_call(change, reason).await?;
        let parent = change.run.spec.delegation.as_ref().and_then(|it| it.parent());
        let Some(parent) = parent else { return Ok(()) };
        let Some(parent) = self.live_run(&change.run, parent).await? else { return Ok(()) };
        let Some(mut call) = self.waiting_call(&parent).await? else { return Ok(()) };
        let Some((_, limits)) = call.waited.child.as_ref().filter(|(id, _)| *id == change.run.id)
        else {
            return Ok(());
        };

        let child = &change.run.state;
        let result = match (&child.output, &child.reason) {
            (Some(output), _) if child.status() == RunStatus::Completed => {
                let output = limits.apply(output.clone()).and_then(|output| {
                    let too_large = || {
                        Refusal::new(
                            Code::ReplyTooLarge,
                            "the sub-agent's output is over this agent's `limits.message_kib`",
                        )
                    };
                    Some(output)
                        .filter(|output| output.len() <= parent.reply_room())
                        .ok_or_else(too_large)
                });
                Ok(output.unwrap_or_else(|why| notes::withheld(&why)))
            }
            (_, why) => {
                let done = self.describe_partial_work(&change.run).await?;
                let said = why.iter().map(|why| {
                    if limits.hide_errors() {
                        why.code.to_string()
                    } else {
                        excerpt(&why.to_string(), 1000)
                    }
                });
                Err(Refusal::new(
                    Code::SubagentFailed,
                    format!("the sub-agent failed: {}{done}", said.collect::<String>()),
                ))
            }
        };
        (call.state, call.reply, call.reason) =
            (CallState::Done, result.clone().ok(), result.err());
        let mut parent = RunChange::new(parent);
        parent.run.state.label = parent.run.state.label.max(child.label);
        if !child.lineage.targets.is_empty() {
            parent.run.state.lineage.absorb(&child.lineage);
            parent.run.state.lineage.note(&change.run.targets(), []);
        }
        parent.run.state.note_items_kept(child.items_kept.iter().cloned());
        parent.run.state.rejections = child.rejections.clone();
        parent.run.state.failed_subagents.clone_from(&child.failed_subagents);
        parent.run.state.simulated |= child.simulated;
        parent.put_call(&call)?;
        parent.run.state.resume();
        hold_back(&mut parent.run, unsettled);
        change.relatives.push(parent);
        Ok(())
    }

    /// If the current step waits, the agent gets `reason`, and its approvals and sub-agents end.
    pub(crate) async fn refuse_waiting_call(
        &self,
        change: &mut RunChange,
        reason: &Refusal,
    ) -> Result<()> {
        let unsettled = self.unsettled_from(&change.run).await?;
        self.end_waiting_call(change, reason).await?;
        hold_back(&mut change.run, unsettled);
        Ok(())
    }

    async fn end_waiting_call(&self, change: &mut RunChange, reason: &Refusal) -> Result<()> {
        let mut below = self.refuse_own_call(change, reason).await?;
        while let Some(run) = below {
            let mut child = RunChange::new(run);
            below = self.refuse_own_call(&mut child, reason).await?;
            self.mark_stopped(&mut child, change.run.state.stopped.clone(), reason).await?;
            change.run.state.rejections = child.run.state.rejections.clone();
            change.relatives.push(child);
        }
        Ok(())
    }

    /// Returns the sub-agent's run that the call waited for.
    async fn refuse_own_call(
        &self,
        change: &mut RunChange,
        reason: &Refusal,
    ) -> Result<Option<StoredRun>> {
        let Some(mut call) = self.waiting_call(&change.run).await? else { return Ok(None) };
        for mut wait in self.open_waits(&change.run, &call).await? {
            set_status(change, &mut wait, WaitStatus::Withdrawn, None)?;
        }
        end_call(change, &mut call, Err(reason.clone()))?;
        match &call.waited.child {
            Some((id, _)) => self.live_run(&change.run, id).await,
            None => Ok(None),
        }
    }

    pub(crate) async fn waiting_call(&self, run: &StoredRun) -> Result<Option<StoredCall>> {
        Ok(self.current_calls(run).await?.into_iter().find(|call| call.state == CallState::Waiting))
    }

    pub(super) async fn live_run(
        &self,
        relative: &StoredRun,
        id: &RunId,
    ) -> Result<Option<StoredRun>> {
        Ok(self
            .store
            .run(&relative.tenant, id)
            .await?
            .filter(|run| !run.state.status().has_ended()))
    }
}
