//! A run's open steps: their stored calls, and how one ends.

use surety_base::{Code, EntryId, Refusal};
use surety_ledger::{Actor, Event, Private};
use surety_protocol::CallState;
use surety_protocol::runtime::call::{Next, Outcome};
use surety_protocol::runtime::journal::{CallResult, JournalEntry};
use surety_store::{RunChange, StoredCall, StoredRun};

use super::notes;
use crate::execution::lifecycle::Lifecycle;
use crate::failure::{Result, internal};

impl Lifecycle {
    pub(crate) async fn current_calls(&self, run: &StoredRun) -> Result<Vec<StoredCall>> {
        let mut calls = Vec::new();
        for step in run.state.open_steps() {
            calls.extend(self.store.calls(run, step).await?);
        }
        Ok(calls)
    }

    pub(crate) async fn unknown_call(&self, run: &StoredRun) -> Result<Option<StoredCall>> {
        Ok(self.store.unknown_calls(run).await?.into_iter().next())
    }

    /// Marks the open steps' chosen calls unknown, if they are granted and unreported. Returns all of their calls.
    pub(crate) async fn give_up_on(
        &self,
        change: &mut RunChange,
        chosen: impl Fn(&StoredCall) -> bool,
    ) -> Result<Vec<StoredCall>> {
        let mut calls = self.current_calls(&change.run).await?;
        for call in calls.iter_mut().filter(|call| call.state == CallState::Granted && chosen(call))
        {
            presume_unknown(change, call)?;
            change.put_call(call)?;
        }
        Ok(calls)
    }
}

/// Stores an open step's call or lookup. If that ends the step, its result joins the journal.
pub(crate) fn advance(change: &mut RunChange, call: &mut StoredCall) -> Result<Next> {
    let next = if call.fact.is_some() || call.state == CallState::Granted {
        Next::AskAgain
    } else if call.needs_a_person() {
        Next::Wait
    } else {
        let result = match &call.reason {
            Some(reason) => CallResult::Failure(reason.clone()),
            None => CallResult::Reply(call.reply.take().unwrap_or_default()),
        };
        if let Some(grant) =
            call.grant.as_ref().filter(|_| call.is_granted_action() && call.reason.is_none())
        {
            change.count_success(grant.action().digest);
        }
        if let Some((child, _)) = call.waited.child.as_ref().filter(|_| call.reason.is_some()) {
            change.run.state.failed_subagents.push(child.clone());
        }
        let result = call.waited.amendment.iter().fold(result, notes::amended);
        let head = std::mem::take(&mut call.head).or_for(call.reason.as_ref());
        let entry = JournalEntry {
            request: call.request,
            result,
            head,
            at: change.run.now,
            parallel: None,
        };
        let entry = change.append_journal(call.step, entry, call.was_refused())?;
        Next::Continue(entry)
    };
    change.put_call(call)?;
    Ok(next)
}

pub(crate) fn presume_unknown(change: &mut RunChange, call: &mut StoredCall) -> Result<()> {
    call.state = CallState::Unknown;
    call.reason = Some(unknown_outcome(call, "the runtime that had its credential has not said"));
    record_outcome(change, call, None, None, false)
}

pub(crate) fn record_outcome(
    change: &mut RunChange,
    call: &StoredCall,
    actor: Option<Actor>,
    outcome: Option<Outcome>,
    late: bool,
) -> Result<()> {
    let grant = call.grant.as_ref().ok_or_else(|| internal("an outcome has no grant"))?;
    let (resources, grant) = (&grant.action().resources, grant.entry.clone());
    let error = call.reason.as_ref().map(|reason| reason.code.clone());
    let event =
        Event::Outcome { call: call.reference(), actor, grant, state: call.state, late, error };
    Ok(change.record_about(resources, EntryId::generate(), event, outcome.map(Private::Outcome))?)
}

pub(crate) fn unknown_outcome(call: &StoredCall, why: &str) -> Refusal {
    let message = format!("`{}` may or may not have taken effect: {why}", call.capability);
    Refusal::new(Code::OutcomeUnknown, message)
}
