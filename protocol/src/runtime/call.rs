//! The messages between runtime and broker for one step of a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{Name, Refusal, Timestamp};
use url::Url;

use crate::Target;
use crate::agent::tool::{Effect, McpOperation};
use crate::canonical::StrictJson;
use crate::runtime::claim::ClaimId;
use crate::runtime::credential::Credential;
use crate::runtime::head::{HeaderRules, Headers};
use crate::runtime::http::HttpOperation;
use crate::runtime::journal::JournalEntry;
use crate::runtime::reply::{ErrorWhen, ReplyLimits};
use crate::runtime::sql::SqlOperation;

/// The agent's call as it spelled it. Only the broker parses it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRequest {
    pub claim: ClaimId,
    pub step: u32,
    pub capability: String,
    pub arguments: String,
    /// See [`ParallelStep::twins`](super::process::ParallelStep::twins).
    pub twins: u32,
}

/// What the runtime must do next for a step.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Send this request, and report its outcome.
    Send(Box<Grant>),
    /// Ask for the call again.
    AskAgain,
    /// Another step of this process must go first. Pause, and ask again.
    Later,
    /// The step is over: give the agent this.
    Continue(JournalEntry),
    /// Suspend the run until a person acts, or a sub-agent ends.
    Wait,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Grant {
    /// Set when the request looks up a fact for the call, and is not the call itself.
    pub fact: Option<Name>,
    pub request: ServiceRequest,
    pub credential: Credential,
    /// The broker's clock, for signatures. A guest's own can be far off.
    pub issued: Timestamp,
    /// How long the credential lasts. Nothing is sent after that.
    pub lifetime_ms: u64,
    /// The runtime drops the call if one of these is revoked. Empty for an action, which is never dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Target>,
}

impl ServiceRequest {
    /// Whether it may be given up half way. An action is always seen through, so that its outcome is known.
    pub fn can_be_dropped(&self) -> bool {
        self.is_model || self.effect == Effect::Read
    }

    /// Whether it asks a model for a stream of events, even one that `stream` keeps from the agent until it has ended.
    pub fn is_an_event_stream(&self) -> bool {
        self.idle_timeout_ms.is_some()
    }
}

/// Where and how to send a call. The runtime's own settings have no say in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceRequest {
    pub url: Url,
    /// PEM certificates that replace the system's roots.
    pub ca: Option<String>,
    #[serde(default)]
    pub proxy: Option<Url>,
    pub operation: Operation,
    pub arguments: StrictJson,
    pub effect: Effect,
    /// The statuses with which the service says that it did nothing, besides the usual ones.
    #[serde(default)]
    pub not_done: BTreeSet<u16>,
    #[serde(default)]
    pub error_when: Option<ErrorWhen>,
    pub idempotency_key: String,
    pub traceparent: String,
    /// For the whole request and reply.
    pub timeout_ms: u64,
    /// Set for a stream: how long the service may send nothing.
    #[serde(default)]
    pub idle_timeout_ms: Option<u64>,
    pub max_reply_bytes: usize,
    pub reply: ReplyLimits,
    /// A model bills each try, so it is not asked again after a timeout.
    #[serde(default)]
    pub is_model: bool,
    /// Whether the reply may be passed on as it comes, to a process, a gateway's caller or a run's followers.
    pub stream: bool,
    #[serde(default)]
    pub headers: HeaderRules,
    /// The one that the run has open at this MCP server.
    #[serde(default)]
    pub session: Option<McpSession>,
}

/// All that a client must remember of an MCP server. The broker keeps it with the run, so it outlasts a wait or a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpSession {
    /// The protocol's revision.
    pub version: String,
    /// `None` from a server that keeps no sessions.
    pub id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Http(HttpOperation),
    Sql { sql: SqlOperation, tls: bool },
    Mcp(McpOperation),
}

/// What came of sending a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The service answered. The body has been scrubbed of the credential.
    Replied {
        status: u16,
        body: String,
        #[serde(default, skip_serializing_if = "Headers::is_empty")]
        headers: Headers,
    },
    /// The service answered with a status of success, and a body that the capability's `error_when` matches.
    ErrorReply { status: u16, body: String, headers: Headers },
    /// The service answered with more than its limit.
    Oversized { status: u16 },
    /// An MCP tool ran, and reported an error of its own.
    ToolError { body: String },
    /// The service answered, and its reply was unreadable or could not be brought within the delegated limits.
    Withheld { status: u16, reason: Refusal },
    /// The service was reached and surely did nothing, as when a statement is rolled back.
    Declined { reason: Refusal },
    /// No byte of the request left.
    Unsent { reason: String },
    /// The request may have reached the service.
    Unknown { reason: String },
    /// The same, and the runtime stopped waiting: the time ran out, or a gateway's caller left.
    TimedOut { reason: String },
}

impl Outcome {
    /// The service's, if it answered over HTTP.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Replied { status, .. }
            | Self::ErrorReply { status, .. }
            | Self::Oversized { status }
            | Self::Withheld { status, .. } => Some(*status),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutcomeReport {
    pub claim: ClaimId,
    pub step: u32,
    pub fact: Option<Name>,
    pub outcome: Outcome,
    /// Set after a call to an MCP server.
    pub session: Option<McpSession>,
    /// As in [`CallRequest`]. More may have joined while the request was at its service.
    pub twins: u32,
    /// After a lookup, the call that needed it. The broker may decide it at once, instead of answering [`Next::AskAgain`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<CallRequest>,
}

/// Whether the status says that the service did nothing. A timeout or a conflict may mean that the
/// same request is under way, and 499 is a proxy's timeout.
pub fn is_refusal(status: u16) -> bool {
    (400..500).contains(&status) && !matches!(status, 408 | 409 | 499)
}
