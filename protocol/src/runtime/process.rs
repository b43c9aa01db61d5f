//! What a process agent's run needs beyond any other. Its calls come in parallel and in no fixed order, so they are
//! matched with its journal by what they ask for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, Digest, excerpt};
use url::Url;

use crate::agent::fetch::Fetch;
use crate::runtime::claim::{Claim, ClaimId};

/// Limit on the steps of one run that are in flight at once.
pub const MAX_PARALLEL_STEPS: usize = 64;

/// A call as the agent spelled it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpelledCall {
    pub capability: String,
    pub arguments: String,
}

/// What a call asks for, however it was spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallKey {
    pub digest: Digest,
    pub class: CallClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallClass {
    /// It has no effect: a read, or a call that can only be refused.
    Read,
    /// One reply of a class could stand in for another.
    Model {
        /// The digest of its capability and its endpoint.
        api: Digest,
        is_streamed: bool,
    },
    Action,
}

/// What a journal entry of a process agent has besides its result. Entries stand in the order in which their steps ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParallelStep {
    pub step: u32,
    /// In the journal.
    pub position: u32,
    pub class: CallClass,
    /// Whether it is an action that was not refused.
    pub may_have_acted: bool,
    /// Whether it is a model call that was in flight together with another of its class.
    pub overlapped: bool,
    /// How many identical requests were open together with its own, and shared its result.
    pub twins: u32,
}

/// A step that an earlier claim began, and that goes on when the program asks for it again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnfinishedStep {
    pub step: u32,
    pub key: CallKey,
    /// Whether it is an action that was granted or may yet be.
    pub may_act: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessClaim {
    pub addresses: Addresses,
    pub unfinished: Vec<UnfinishedStep>,
    pub next_step: u32,
}

/// Where the runtime must answer inside the sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Addresses {
    /// Those of the declared services, and the usual ones of their models' APIs.
    pub services: Vec<Url>,
    /// The declared capabilities of each MCP server, by the names that the server gives its tools.
    pub mcp_servers: BTreeMap<Url, BTreeMap<String, CapabilityName>>,
}

/// Asks what has become of a claim. The broker waits up to `wait_ms` for a change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    pub claim: ClaimId,
    /// Whether the runtime has handed the run back to wait, and has kept its process.
    pub is_suspended: bool,
    pub wait_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watched {
    Unchanged,
    /// The run has ended, or another runtime has it.
    Lost,
    /// The wait is over, and this is the run's next claim.
    Resumed(Box<Claim>),
}

impl SpelledCall {
    /// In short, and without a request's headers.
    pub fn describe(&self) -> String {
        let text = match serde_json::from_str(&self.arguments) {
            Ok(Fetch { method, url, body, .. }) => format!("{method} {url} {body}"),
            Err(_) => format!("{} {}", self.capability, self.arguments),
        };
        excerpt(text.trim(), 200)
    }
}

impl ParallelStep {
    pub(super) fn hashed_after(&self, entry: Digest) -> Digest {
        let (class, is_streamed): (&[u8], _) = match &self.class {
            CallClass::Read => (b"read", false),
            CallClass::Model { api, is_streamed } => (api.as_bytes(), *is_streamed),
            CallClass::Action => (b"action", false),
        };
        let flags = [is_streamed, self.may_have_acted, self.overlapped].map(u8::from);
        let (step, twins) = (self.step.to_be_bytes(), self.twins.to_be_bytes());
        Digest::of_fields(&[entry.as_bytes(), &step, class, &flags, &twins])
    }
}
