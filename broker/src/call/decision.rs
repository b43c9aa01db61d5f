//! Gathering what a decision reads, and recording one that refuses.

use std::collections::BTreeSet;

use surety_ledger::{Event, Private};
use surety_policy::{Action, Decision, DecisionInput, Spent, Workload};
use surety_protocol::call::Next;
use surety_protocol::{CallState, Code, EntryId, Refusal, excerpt};
use surety_store::{FactSlot, StoredCall, Total};

use super::{Step, reference};
use crate::failure::{Result, internal};

/// A decision's input, and the totals as they were read for it.
pub(super) struct Inquiry {
    pub(super) input: DecisionInput,
    pub(super) totals: Vec<Total>,
    /// Set when the action is a lookup.
    pub(super) fact: Option<FactSlot>,
}

impl Step<'_> {
    pub(super) async fn inquire(&self, action: Action, fact: Option<FactSlot>) -> Result<Inquiry> {
        let (charter, identity) = (&self.run.charter, self.workload.identity());
        let totals = self.broker.store.totals(&self.run, &action.charges).await?;
        let facts = self.calls.iter().filter(|_| fact.is_none()).filter_map(|call| {
            let slot = call.fact.as_ref().filter(|slot| slot.claim == self.request.claim.number)?;
            Some((slot.name.clone(), call.reply.clone()?))
        });
        let spent = totals
            .iter()
            .map(|total| Spent { counter: total.charge.counter.clone(), amount: total.spent });
        let input = DecisionInput {
            now: self.run.now,
            environment: self.broker.settings.environment,
            user: charter.user.clone(),
            agent: charter.agent.clone(),
            workload: Workload {
                id: self.workload.id(),
                profile: identity.profile.clone(),
                trust: identity.trust.clone(),
            },
            delegation: charter
                .delegation
                .clone()
                .ok_or_else(|| internal("a denied run was claimed"))?,
            action,
            facts: facts.collect(),
            spent: spent.collect(),
        };
        Ok(Inquiry { input, totals, fact })
    }

    pub(super) fn decide(&self, inquiry: &Inquiry) -> Decision {
        self.governance.rules.decide(&inquiry.input, &self.run.subject)
    }

    pub(super) async fn deny(&self, inquiry: Inquiry, reason: Refusal) -> Result<Next> {
        let call = self.new_call(&inquiry, CallState::Denied);
        let private =
            Private::Decision { input: Box::new(inquiry.input), reason: Some(reason.clone()) };
        self.record_denial(call, reason, private).await
    }

    /// For a call that names no capability, or whose arguments do not fit it.
    pub(super) async fn deny_unreadable(&self, reason: Refusal) -> Result<Next> {
        let (capability, arguments) =
            (self.request.capability.clone(), self.request.arguments.clone());
        let call = self.bare_call(excerpt(&capability, 100), CallState::Denied);
        let private = Private::Unreadable { capability, arguments, reason: reason.clone() };
        self.record_denial(call, reason, private).await
    }

    async fn record_denial(
        &self,
        mut call: StoredCall,
        reason: Refusal,
        private: Private,
    ) -> Result<Next> {
        let event = Event::Denial {
            call: reference(&call),
            actor: self.actor(),
            delegation: self.run.charter.delegation_entry.clone(),
            bundle: self.governance.version(),
            reason: reason.code.clone(),
        };
        let mut change = self.change();
        change.record(EntryId::generate(), event, Some(private))?;
        call.reason = Some(reason);
        self.conclude(change, call).await
    }

    pub(super) fn new_call(&self, inquiry: &Inquiry, state: CallState) -> StoredCall {
        let action = &inquiry.input.action;
        StoredCall {
            fact: inquiry.fact.clone(),
            arguments: Some(action.arguments.clone()),
            ..self.bare_call(action.capability.to_string(), state)
        }
    }

    fn bare_call(&self, capability: String, state: CallState) -> StoredCall {
        let (fact, arguments, reason, reply, grant) = Default::default();
        StoredCall {
            step: self.request.step,
            request: self.digest,
            capability,
            state,
            fact,
            arguments,
            reason,
            reply,
            grant,
        }
    }
}

pub(super) fn approval_required(roles: &BTreeSet<String>) -> Refusal {
    let roles = roles.iter().map(|role| format!("`{role}`")).collect::<Vec<_>>().join(" and ");
    let message = format!("the call needs approval by {roles}, and this release has no approvals");
    Refusal::new(Code::ApprovalRequired, message)
}
