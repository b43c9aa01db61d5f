//! Recording that a call is refused.

use surety_base::{Code, EntryId, Environment, Refusal, excerpt};
use surety_ledger::{Event, Private};
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::fetch::Fetch;
use surety_protocol::runtime::call::CallRequest;
use surety_protocol::{CallState, WaitStatus};
use surety_store::StoredCall;

use crate::execution::calls::context::{CallKind, DecisionContext};
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::{Result, internal};

impl Step<'_> {
    pub(super) fn deny(&self, context: DecisionContext, reason: Refusal) -> Result<Plan<'_>> {
        let call = self.new_call(&context, CallState::Denied);
        let private = self.decision_record(&context, Some(reason.clone()));
        self.record_denial(&context.kind, call, reason, private)
    }

    /// For a call that names no capability, or whose arguments do not fit it.
    pub(super) fn deny_unreadable(
        &self,
        request: &CallRequest,
        kind: &CallKind,
        reason: Refusal,
    ) -> Result<Plan<'_>> {
        let (capability, mut arguments) = (request.capability.clone(), request.arguments.clone());
        if self.asked.built_in == Some(BuiltIn::Fetch)
            && let Ok(mut fetch) = serde_json::from_str::<Fetch>(&arguments)
        {
            self.advise_developer(&fetch, &reason);
            // A program may have put a key of its own in any of them.
            let others = fetch.headers.iter_mut().filter(|(name, _)| *name != "content-type");
            others.for_each(|(_, value)| value.clear());
            arguments = serde_json::to_string(&fetch).map_err(internal)?;
        }
        let call = self.bare_call(excerpt(&capability, 100), CallState::Denied);
        let private = Private::Unreadable { capability, arguments, reason: reason.clone() };
        self.record_denial(kind, call, reason, private)
    }

    /// Logs the reason under `dev`, because many programs hide the body of an error.
    fn advise_developer(&self, fetch: &Fetch, reason: &Refusal) {
        if self.path.settings.environment == Environment::Development {
            let advice = self.bundle.rules.how_to_declare(&self.run.spec.agent, fetch);
            let address = fetch.url.split('?').next().unwrap_or_default();
            let what = excerpt(&format!("{} {address}", fetch.method), 200);
            let why = excerpt(&reason.message, 400);
            tracing::warn!(name: "advice", "{what:?} was refused: {why:?}. {}", advice.unwrap_or_default());
        }
    }

    fn record_denial(
        &self,
        kind: &CallKind,
        mut call: StoredCall,
        mut reason: Refusal,
        private: Private,
    ) -> Result<Plan<'_>> {
        // The score's factors come from other users' calls too, so the agent is not told them. The ledger keeps them.
        if reason.code == Code::RiskTooHigh {
            reason.message = "the risk score of this call is too high".to_owned();
        }
        if *kind == CallKind::Preflight {
            return self.preflight_denial(reason, private);
        }
        let event = Event::Denial {
            call: call.reference(),
            actor: self.actor(),
            delegation: self.run.spec.delegation_entry.clone(),
            bundle: self.bundle.version(),
            reason: reason.code.clone(),
        };
        let mut change = self.change();
        change.record(EntryId::generate(), event, Some(private))?;
        self.path.alerts.alert_if_out_of_bounds(&mut change, Some(call.step), &reason)?;
        if *kind == CallKind::Tool {
            let has_expired =
                self.approval.as_ref().is_some_and(|wait| self.run.now >= wait.approval.expires);
            self.close_approval(
                &mut change,
                if has_expired { WaitStatus::Expired } else { WaitStatus::Withdrawn },
            )?;
        }
        call.reason = Some(reason);
        self.conclude(change, call)
    }
}
