//! What came of each call, put together from its entries.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use surety_base::{AgentName, EntryId, PersonId, RunId, Timestamp, WaitId, excerpt};
use surety_policy::Action;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::call::{Outcome, is_refusal};
use surety_protocol::{CallState, Response, WaitStatus};

use crate::{Event, Opened, Private};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Denied,
    Waiting,
    /// The service answered that it did nothing.
    Refused,
    /// The service answered with another error.
    Failed,
    /// It started a sub-agent, whose calls are its own.
    Delegated,
    #[serde(untagged)]
    Call(CallState),
    /// Its wait ended, and no call followed.
    #[serde(untagged)]
    Wait(WaitStatus),
}

impl CallOutcome {
    /// The outcome and any error status that a report or a person's settlement leaves. A late report changes no final outcome.
    pub fn after(self, event: &Event, private: Option<&Private>) -> Option<(Self, Option<u16>)> {
        match event {
            Event::Outcome { state, error, .. } if !self.is_final() => {
                Some(Self::of(*state, error.is_some(), private))
            }
            Event::Resolution { state, .. } => Some(Self::of(*state, false, None)),
            _ => None,
        }
    }

    /// `done` in the ledger means only that the service answered. Also returns the status of an answer that was an error.
    pub fn of(state: CallState, has_error: bool, private: Option<&Private>) -> (Self, Option<u16>) {
        let outcome =
            if let Some(Private::Outcome(outcome)) = private { Some(outcome) } else { None };
        // Entries of format 1 have no `error`, so the status counts too.
        let status = outcome.and_then(Outcome::status).filter(|it| *it >= 300);
        let is_declined = matches!(outcome, Some(Outcome::Declined { .. }));
        let outcome = match state {
            CallState::Done if is_declined || status.is_some_and(is_refusal) => Self::Refused,
            CallState::Done if has_error || status.is_some() => Self::Failed,
            other => Self::Call(other),
        };
        (outcome, status)
    }

    /// A late report does not undo a success.
    pub fn is_final(self) -> bool {
        self == Self::Call(CallState::Done)
    }

    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Call(CallState::Unknown | CallState::Granted))
    }

    /// Whether a later entry may still change it.
    pub fn is_open(self) -> bool {
        self.is_unknown()
            || matches!(
                self,
                Self::Waiting
                    | Self::Wait(
                        WaitStatus::Approved | WaitStatus::Amended | WaitStatus::Withdrawn
                    )
            )
    }
}

impl fmt::Display for CallOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied => f.write_str("denied"),
            Self::Waiting => f.write_str("waiting"),
            Self::Refused => f.write_str("refused"),
            Self::Failed => f.write_str("failed"),
            Self::Delegated => f.write_str("delegated"),
            Self::Call(state) => state.fmt(f),
            Self::Wait(status) => status.fmt(f),
        }
    }
}

/// One step of a run. The lookups that a policy needed for it are no calls here.
#[derive(Clone, Debug)]
pub struct CallRecord {
    pub run: RunId,
    pub step: u32,
    /// Of its last decision.
    pub at: Timestamp,
    /// Without its arguments. `None` if it was erased, or was refused before it became one.
    pub action: Option<Action>,
    /// As the agent spelled it. `None` if it was erased.
    pub capability: Option<String>,
    /// In order. An amendment, or a change of policy, makes a further one.
    pub waits: Vec<WaitId>,
    /// Who approved or rejected it in its last wait.
    pub approvers: BTreeSet<PersonId>,
    pub amenders: BTreeSet<PersonId>,
    /// Of an erased run, whose entries no longer tell an earlier vote from a question.
    pub unexplained: BTreeSet<PersonId>,
    pub grant: Option<EntryId>,
    pub outcome: CallOutcome,
    pub status: Option<u16>,
}

#[derive(Default)]
pub struct Calls {
    pub records: BTreeMap<(RunId, u32), CallRecord>,
    /// The user and agent of each run whose start has been seen.
    pub runs: BTreeMap<RunId, (PersonId, AgentName)>,
}

impl Calls {
    /// It takes entries in the log's order.
    pub fn note(&mut self, opened: &Opened) {
        let (Opened { entry, private, .. }, Some(run)) = (opened, &opened.entry.run) else {
            return;
        };
        let step =
            entry.event.call().filter(|it| it.fact.is_none()).map(|it| (run.clone(), it.step));
        let decided = match &entry.event {
            Event::Grant { .. } => CallOutcome::Call(CallState::Granted),
            Event::Access { .. } => CallOutcome::Call(CallState::Done),
            Event::Handoff { .. } => CallOutcome::Delegated,
            Event::Wait { .. } => CallOutcome::Waiting,
            Event::Denial { .. } => CallOutcome::Denied,
            Event::NoCredential { .. } => CallOutcome::Call(CallState::Unsent),
            Event::Delegation { by, agent, .. } => {
                return drop(self.runs.insert(run.clone(), (by.clone(), agent.clone())));
            }
            Event::WaitChange { wait, .. } => {
                let mut own = self.records.range_mut((run.clone(), 0)..=(run.clone(), u32::MAX));
                return own
                    .rfind(|(_, it)| it.waits.last() == Some(wait))
                    .into_iter()
                    .for_each(|(_, it)| it.note_wait(opened));
            }
            event => {
                return step
                    .and_then(|it| self.records.get_mut(&it))
                    .into_iter()
                    .for_each(|it| it.settle(event, private.as_ref()));
            }
        };
        let Some(key) = step else { return };
        let earlier = self.records.remove(&key);
        // That a further credential was refused says nothing of what the first one did.
        let record = match earlier {
            Some(granted) if granted.grant.is_some() && !entry.event.grants() => granted,
            earlier => CallRecord::after(earlier, key.clone(), opened, decided),
        };
        self.records.insert(key, record);
    }
}

impl CallRecord {
    fn after(
        earlier: Option<Self>,
        (run, step): (RunId, u32),
        opened: &Opened,
        outcome: CallOutcome,
    ) -> Self {
        let (entry, input) = (&opened.entry, opened.decision());
        let mut call = earlier.unwrap_or_else(|| Self {
            run,
            step,
            at: entry.at,
            action: None,
            capability: None,
            waits: Vec::new(),
            approvers: BTreeSet::new(),
            amenders: BTreeSet::new(),
            unexplained: BTreeSet::new(),
            grant: None,
            outcome,
            status: None,
        });
        (call.at, call.outcome, call.status) = (entry.at, outcome, None);
        call.grant = matches!(entry.event, Event::Grant { .. }).then(|| entry.id.clone());
        if let Event::Wait { wait, .. } = &entry.event {
            call.waits.push(wait.clone());
            call.forget_votes();
        }
        match (&opened.private, input) {
            (Some(Private::Unreadable { capability, .. }), _) => {
                call.capability = Some(excerpt(capability, 200))
            }
            (_, Some(input)) => {
                call.capability = Some(input.action.capability.to_string());
                call.action =
                    Some(Action { arguments: StrictJson::null(), ..input.action.clone() });
                if entry.event.grants() {
                    let votes = input.approval.iter().flat_map(|it| &it.votes);
                    call.approvers = votes.map(|it| it.person.clone()).collect();
                }
            }
            _ => {}
        }
        call
    }

    fn forget_votes(&mut self) {
        self.approvers.clear();
        self.unexplained.clear();
    }

    fn note_wait(&mut self, opened: &Opened) {
        let Event::WaitChange { by, status, .. } = &opened.entry.event else { return };
        let is_a_vote = matches!(
            &opened.private,
            Some(Private::Response { response: Response::Approve { .. }, .. })
        );
        match (by, status) {
            (Some(by), WaitStatus::Rejected) => self.approvers = [by.clone()].into(),
            (Some(by), _) if is_a_vote || *status == WaitStatus::Approved => {
                self.approvers.insert(by.clone());
            }
            (Some(by), WaitStatus::Amended) => self.amenders.extend([by.clone()]),
            (Some(by), WaitStatus::Pending) if opened.private.is_none() => {
                self.unexplained.extend([by.clone()])
            }
            // A change of policy has voided them.
            (None, WaitStatus::Pending) => self.forget_votes(),
            _ => {}
        }
        let is_undecided = matches!(self.outcome, CallOutcome::Waiting | CallOutcome::Wait(_));
        if is_undecided && !matches!(status, WaitStatus::Pending | WaitStatus::Used) {
            self.outcome = CallOutcome::Wait(*status);
        }
    }

    fn settle(&mut self, event: &Event, private: Option<&Private>) {
        if let Some(settled) = self.outcome.after(event, private) {
            (self.outcome, self.status) = settled;
        }
    }
}
