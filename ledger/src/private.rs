use serde::{Deserialize, Serialize};
use surety_policy::{DecisionInput, User};
use surety_protocol::authority::Delegation;
use surety_protocol::call::Outcome;
use surety_protocol::claim::SignedHandback;
use surety_protocol::{Refusal, Resolution, RunRequest};

/// The part of an entry that holds a run's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Private {
    Delegation {
        user: User,
        request: Box<RunRequest>,
        delegation: Option<Delegation>,
        reason: Option<Refusal>,
    },
    /// The whole input of a decision.
    Decision {
        input: Box<DecisionInput>,
        reason: Option<Refusal>,
    },
    /// A call that was refused before it became an action, as the agent spelled it.
    Unreadable {
        capability: String,
        arguments: String,
        reason: Refusal,
    },
    Outcome(Outcome),
    Resolution(Resolution),
    Handback(SignedHandback),
}
