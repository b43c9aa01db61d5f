//! How a wait for a person ends.

use surety_base::{Code, EntryId, Layer, PersonId, Refusal};
use surety_ledger::{Event, Private};
use surety_protocol::{CallState, WaitKind, WaitStatus};
use surety_store::{Blocker, RunChange, StoredCall, StoredRun, StoredWait};

use crate::execution::lifecycle::Lifecycle;
use crate::failure::Result;

/// What a person did on a wait, for its ledger entry.
pub(crate) struct Act {
    pub(crate) by: PersonId,
    pub(crate) entry: EntryId,
    pub(crate) private: Private,
}

impl Lifecycle {
    /// The call's own wait, and the one for the user's roles, as far as they are open.
    pub(crate) async fn open_waits(
        &self,
        run: &StoredRun,
        call: &StoredCall,
    ) -> Result<Vec<StoredWait>> {
        let mut ids: Vec<_> = call.waited.wait.iter().collect();
        if let Some(Blocker::Person { wait, .. }) = &run.state.blocker {
            ids.push(wait);
        }
        ids.dedup();
        let mut waits = Vec::new();
        for id in ids {
            waits.extend(Some(self.store.wait(run, id).await?).filter(StoredWait::is_open));
        }
        Ok(waits)
    }
}

/// Stores the wait at `status`, and records that with what a person did, if one did.
pub(crate) fn set_status(
    change: &mut RunChange,
    wait: &mut StoredWait,
    status: WaitStatus,
    act: Option<Act>,
) -> Result<()> {
    wait.status = status;
    change.put_wait(wait)?;
    let (by, entry, private) = act
        .map_or((None, EntryId::generate(), None), |it| (Some(it.by), it.entry, Some(it.private)));
    let event = Event::WaitChange {
        wait: wait.id().clone(),
        by,
        status,
        bundle: wait.approval.policy_version,
    };
    Ok(change.record_about(&wait.input.action.resources, entry, event, private)?)
}

/// Ends a waiting call. The agent gets `result` when its run resumes.
pub(crate) fn end_call(
    change: &mut RunChange,
    call: &mut StoredCall,
    result: std::result::Result<String, Refusal>,
) -> Result<()> {
    (call.state, call.reply, call.reason) = match result {
        Ok(reply) => (CallState::Done, Some(reply), None),
        Err(reason) => (CallState::Denied, None, Some(reason)),
    };
    change.put_call(call)?;
    change.run.state.due = None;
    change.run.state.resume();
    Ok(())
}

pub(crate) fn expiry(wait: &StoredWait) -> Refusal {
    let (id, end) = (wait.id(), wait.approval.expires);
    match wait.kind {
        WaitKind::Approval => {
            Refusal::new(Code::ApprovalExpired, format!("the approval expired at {end}"))
                .by(Layer::Approval, id)
        }
        WaitKind::Entitlements => {
            Refusal::new(Code::DelegationExpired, format!("the delegation ended at {end}"))
                .by(Layer::Delegation, "seconds")
        }
        _ => Refusal::new(Code::Unanswered, format!("nobody answered by {end}")),
    }
}
