//! Telling an agent what a call would get. It is decided as the call would be, and nothing is granted, charged or queued.

use serde_json::{Value, json};
use surety_ledger::{Event, Private};
use surety_policy::{Action, Terms};
use surety_protocol::call::Next;
use surety_protocol::tool::{PREFLIGHT_CALL, Preflight};
use surety_protocol::{CallState, Code, EntryId, Refusal};

use super::{Inquiry, Step, reference};
use crate::failure::Result;

impl Step<'_> {
    pub(super) fn is_preflight(&self) -> bool {
        self.request.capability == PREFLIGHT_CALL
    }

    pub(super) fn action_asked_about(&self) -> std::result::Result<Action, Refusal> {
        let Preflight { capability, arguments } = serde_json::from_str(&self.request.arguments)
            .map_err(|_| {
                Refusal::new(
                    Code::InvalidArguments,
                    format!("`{PREFLIGHT_CALL}` takes a `capability` and its `arguments`"),
                )
            })?;
        self.governance.rules.action(&capability, arguments.get())
    }

    /// The score stays out of it, or an agent could feel its way under the threshold.
    pub(super) async fn foretell(&self, terms: &Terms, inquiry: &Inquiry) -> Result<Next> {
        let Terms { risk, obligations, reply, authority, .. } = terms;
        let conditions = json!({
            "needs": obligations.needs, "fields": reply.fields, "max_result_bytes": reply.max_bytes,
            "limits": authority.limits, "until": authority.expires,
        });
        let answer = if obligations.needs.is_empty() { "approved" } else { "needs_review" };
        self.answer(
            answer,
            json!({"decision": answer, "risk": risk, "conditions": conditions}),
            self.decision_record(inquiry, None),
        )
        .await
    }

    pub(super) async fn foretell_denial(
        &self,
        mut reason: Refusal,
        private: Private,
    ) -> Result<Next> {
        if reason.code == Code::RiskTooHigh {
            reason.message = "the risk score of this call is too high".to_owned();
        }
        self.answer("denied", json!({"decision": "denied", "reason": reason}), private).await
    }

    async fn answer(&self, answer: &str, reply: Value, private: Private) -> Result<Next> {
        let (mut call, mut change) =
            (self.bare_call(PREFLIGHT_CALL.to_owned(), CallState::Done), self.change());
        call.reply = Some(reply.to_string());
        let event = Event::Preflight {
            call: reference(&call),
            actor: self.actor(),
            delegation: self.run.charter.delegation_entry.clone(),
            bundle: self.governance.version(),
            answer: answer.to_owned(),
        };
        change.record(EntryId::generate(), event, Some(private))?;
        self.conclude(change, call).await
    }
}
