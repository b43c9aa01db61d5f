//! A call that waits, in words that its approver knows.

use maud::{Markup, html};
use surety_base::{Timestamp, WaitId};
use surety_ledger::CallOutcome;
use surety_protocol::{CallState, Risk, Wait, WaitKind, WaitStatus};

use crate::pieces::{badge, facts, lines};
use crate::{Viewer, paths};

pub struct Briefing {
    /// The project's descriptions.
    pub capability: Option<String>,
    pub purpose: Option<String>,
    /// As money, such as `68.00 USD`.
    pub amounts: Vec<String>,
    pub resources: Vec<String>,
}

/// What only approvers and auditors see.
pub struct Grounds {
    /// When the facts and totals were read.
    pub at: Timestamp,
    pub facts: Vec<String>,
    pub totals: Vec<TotalSoFar>,
    pub calls: Vec<EarlierCall>,
    pub has_more_calls: bool,
}

pub struct TotalSoFar {
    pub name: String,
    pub scope: String,
    pub before: String,
    pub after: String,
}

/// Another call of the same capability on the same resource.
pub struct EarlierCall {
    pub at: Timestamp,
    pub amounts: Vec<String>,
    pub is_a_duplicate: bool,
    pub outcome: CallOutcome,
    pub wait: Option<WaitId>,
}

impl Briefing {
    pub(crate) fn title<'a>(&'a self, wait: &'a Wait) -> &'a str {
        self.capability.as_deref().unwrap_or(wait.capability.as_str())
    }

    pub(crate) fn sentence(&self, wait: &Wait) -> Markup {
        let wish = match wait.kind {
            WaitKind::Approval => "asks for approval",
            WaitKind::Review => "asks for a review",
            WaitKind::Takeover => "asks a person to take over",
            WaitKind::Input => "has a question",
            _ => "waits for its user to sign in",
        };
        html! {
            "The agent " code { (wait.agents.last().map_or("", |it| it.as_str())) } ", acting for " bdi { b { (wait.user) } } ", " (wish)
            (self.object()) "."
        }
    }

    /// How much, and on what.
    pub(crate) fn object(&self) -> Markup {
        html! {
            @if !self.amounts.is_empty() { " of " b.money { (self.amounts.join(" and ")) } }
            @if !self.resources.is_empty() { " on " bdi { b { (surety_base::excerpt(&self.resources.join(", "), 200)) } } }
        }
    }
}

pub(crate) fn marks(wait: &Wait) -> Markup {
    let risk = match wait.risk {
        Risk::R0 => "no risk",
        Risk::R1 => "low risk",
        Risk::R2 => "medium risk",
        _ => "high risk",
    };
    html! {
        span class={ "badge " (wait.risk) } title=(wait.risk) { (risk) }
        @if let Some(score) = &wait.score { " " span.badge { "score " (score.value) } }
        @if wait.attestation.simulated { " " (badge("simulated")) }
    }
}

impl Grounds {
    pub(crate) fn warning(&self) -> Markup {
        let counts = |it: &&EarlierCall| {
            (it.outcome.is_open() && it.outcome != CallOutcome::Wait(WaitStatus::Withdrawn))
                || matches!(it.outcome, CallOutcome::Call(CallState::Done) | CallOutcome::Failed)
        };
        let twins = self.calls.iter().filter(|it| it.is_a_duplicate).filter(counts).count();
        html! {
            @if twins > 0 {
                p.alert role="note" {
                    b { "This may be a duplicate. " } (twins) (if twins == 1 { " other call" } else { " other calls" })
                    " with these arguments, or this amount, went out or still may."
                }
            }
        }
    }

    pub(crate) fn sections(&self, viewer: &Viewer, has_resources: bool) -> Markup {
        let totals: Vec<_> = self.totals.iter().map(|it| {
            (it.name.as_str(), html! { b { (it.after) } " with this call" small { (it.before) " before it " bdi { (it.scope) } } })
        }).collect();
        html! {
            @if !totals.is_empty() { h2 { "Totals that the rules judged" } (facts(&totals)) small { "As of " (viewer.time(self.at)) ". They are judged again before the call is made." } }
            @if !self.facts.is_empty() { h2 { "Looked up at the service" } (lines(&self.facts)) small { "The runtime read these when the call was made. The agent did not supply them." } }
            @if has_resources {
                h2 { "Other such calls on this resource" }
                @if self.calls.is_empty() && !self.has_more_calls { small { "None." } }
                ul.calls {
                    @for call in &self.calls {
                        li {
                            b { (call.amounts.join(" and ")) } " " (badge(call.outcome)) @if call.is_a_duplicate { " " (badge("duplicate")) }
                            small { (viewer.time(call.at)) @if let Some(wait) = &call.wait { " · " a href=(paths::with(paths::APPROVAL, wait)) { "its approval" } } }
                        }
                    }
                }
                @if self.has_more_calls { small { "There may be earlier ones, which an auditor can list." } }
            }
        }
    }
}
