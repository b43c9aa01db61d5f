use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, EntryId, Refusal};
use surety_policy::{Comparison, DecisionInput, User, Vote};
use surety_protocol::authority::delegation::Delegation;
use surety_protocol::authority::resource::{ResourceId, ResourcePattern};
use surety_protocol::runtime::call::Outcome;
use surety_protocol::runtime::claim::SignedHandback;
use surety_protocol::{Answer, Resolution, Response, RunRequest};

/// The part of an entry that holds a run's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Private {
    Delegation {
        user: User,
        request: Box<RunRequest>,
        delegation: Option<Box<Delegation>>,
        reason: Option<Refusal>,
    },
    /// The whole input of a decision.
    Decision {
        input: Box<DecisionInput>,
        reason: Option<Refusal>,
        /// What the candidate policies would have decided.
        shadow: Option<Box<Comparison>>,
    },
    Response {
        response: Response,
        vote: Vote,
    },
    Answer(Answer),
    /// A call that was refused before it became an action, as the agent spelled it.
    Unreadable {
        capability: String,
        arguments: String,
        reason: Refusal,
    },
    Outcome(Outcome),
    Resolution(Resolution),
    Handback(SignedHandback),
    /// Why somebody revoked or cancelled, or placed or lifted a legal hold.
    Reason(String),
    /// The calls whose decisions were erased with a forgotten item.
    Forgotten(Vec<ForgottenCall>),
}

impl Private {
    /// Those of a decision's call, or those that a delegation asked for by name.
    pub fn resources(&self) -> Vec<ResourceId> {
        match self {
            Self::Decision { input, .. } => input.action.resources.iter().cloned().collect(),
            Self::Delegation { request, .. } => (request.delegation.resources.iter())
                .filter_map(|it| ResourcePattern::try_from(it.clone()).ok()?.exact())
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// What stays of a decision, so that a user cannot hide what their run read or tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgottenCall {
    pub entry: EntryId,
    pub step: u32,
    pub capability: CapabilityName,
    pub resources: BTreeSet<ResourceId>,
}
