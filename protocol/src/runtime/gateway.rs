//! The messages between a gateway and the broker.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{AgentName, Carried, Code, Digest, Name, Refusal, RunId, WaitId, words};

use crate::RunStatus;
use crate::agent::tool::Tool;
use crate::runtime::claim::Claim;

/// The replay version of a gateway's run. No runtime has it, so only those that serve the gateway are offered the run.
pub const NO_REPLAY: u32 = 0;
/// The gateway adds this argument to each tool that acts, and takes it out of each call.
pub const REPEAT_ARGUMENT: &str = "surety_repeat";
/// The same for the argument that holds a [`CallCommand`].
pub const COMMAND_ARGUMENT: &str = "surety_call";

words! {
    /// What a caller wants of a call that it has made, in place of making it again.
    CallCommand {
        /// How it stands.
        Status = "status",
        /// To end it, while it still waits.
        Withdraw = "withdraw",
    }
}

/// A user at a gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayUser {
    pub gateway: AgentName,
    pub token: Carried,
    pub trace: Option<crate::runtime::trace::Trace>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayRequest {
    pub gateway_user: GatewayUser,
    pub capability: String,
    pub arguments: String,
    /// An identical action with a new key is made again.
    pub idempotency_key: Option<String>,
    /// The same for a model, which can set only arguments: see [`REPEAT_ARGUMENT`].
    pub repeat: Option<String>,
    pub conversation: Option<Name>,
    /// The caller has hung up, so it will not receive the answer.
    pub is_abandoned: bool,
    /// Set once the call's run is known.
    pub run: Option<RunId>,
}

/// A [`CallCommand`] for the run that `call` names, or else for the latest call that is identical to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRequest {
    pub command: CallCommand,
    pub call: GatewayRequest,
}

/// How a call stands. Its result is given only to a repeat of the call.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallStatus {
    pub run: RunId,
    pub status: RunStatus,
    /// Why it waits or has failed.
    pub code: Option<Code>,
    pub approval: Option<WaitId>,
    pub link: Option<String>,
}

/// The input of a gateway's run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Relayed {
    pub capability: String,
    pub arguments: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GatewayNext {
    /// Ask again, attested for this definition.
    Attest(Digest),
    /// The same, for a run that began under an earlier release.
    Resume(RunId, Digest),
    Execute(Box<Claim>),
    Tell(Box<Told>),
}

/// What the outside agent is told.
#[derive(Debug, Serialize, Deserialize)]
pub struct Told {
    pub run: RunId,
    pub result: Result<String, Refusal>,
    /// Whether an earlier, identical request had already brought it to its end.
    pub repeated: bool,
    /// What it waits for, and where people see that.
    pub wait: Option<(WaitId, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub digest: Digest,
    pub tools: Vec<Tool>,
}

/// The issuers whose tokens a gateway takes, and the scopes that a client asks them for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GatewayIssuers {
    pub urls: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
}
