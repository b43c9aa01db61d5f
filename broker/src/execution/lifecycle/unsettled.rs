//! A sub-agent can end with a call whose outcome is unknown. The run above it then waits until that
//! is settled, because a parent that was told of a plain failure would try the action again.

use surety_base::{Code, Refusal};
use surety_protocol::{CallState, RunStatus};
use surety_store::{Blocker, RunChange, StoredCall, StoredRun};

use crate::execution::lifecycle::Lifecycle;
use crate::failure::Result;

impl Lifecycle {
    /// What would be left unknown if `run` and its sub-agents ended now.
    pub(super) async fn unsettled_from(&self, run: &StoredRun) -> Result<Option<Blocker>> {
        let deepest = self.deepest(run.clone()).await?;
        if let Some(blocker @ Blocker::Unsettled { .. }) = deepest.state.blocker {
            return Ok(Some(blocker));
        }
        Ok(self.current_calls(&deepest).await?.into_iter().find(may_have_acted).map(|call| {
            let (capability, run) = (call.capability, deepest.id);
            let message = format!("the sub-agent's run {run} has ended, and its `{capability}` may or may not have taken effect");
            Blocker::Unsettled { run, reason: Refusal::new(Code::OutcomeUnknown, message) }
        }))
    }

    /// The outcome at `step` is now known. If no other is unknown, the run goes on, and so does one above it that waits for that.
    pub(crate) async fn go_on_after(&self, change: &mut RunChange, step: u32) -> Result<()> {
        let mut others = self.current_calls(&change.run).await?;
        others.retain(|call| call.step != step);
        if others.iter().any(StoredCall::needs_a_person) {
            return Ok(());
        }
        change.run.state.resume_after_outcome();
        if others.iter().any(may_have_acted) {
            return Ok(());
        }
        let Some(delegation) = change.run.spec.delegation.clone() else { return Ok(()) };
        for (id, ..) in delegation.runs().rev().skip(1) {
            let Some(mut above) = self.live_run(&change.run, id).await? else { continue };
            if matches!(&above.state.blocker, Some(Blocker::Unsettled { run, .. }) if *run == change.run.id)
            {
                above.state.resume();
                change.relatives.push(RunChange::new(above));
            }
            break;
        }
        Ok(())
    }
}

/// Makes a run that has just been told of its sub-agent's failure wait until the unknown outcome below it is settled.
pub(super) fn hold_back(run: &mut StoredRun, unsettled: Option<Blocker>) {
    if let Some(Blocker::Unsettled { reason, .. }) = &unsettled {
        if run.state.status() == RunStatus::Queued {
            run.state.suspend(Some(reason.clone()));
        }
        run.state.blocker = unsettled;
    }
}

fn may_have_acted(call: &StoredCall) -> bool {
    matches!(call.state, CallState::Granted | CallState::Unknown) && call.is_granted_action()
}
