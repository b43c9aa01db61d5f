//! How a runtime finds, holds and gives back a run.

use serde::{Deserialize, Serialize};
use surety_base::{AgentName, Bytes, Digest, PersonId, Refusal, RunId, Timestamp, join_fields};

use crate::Target;
use crate::runtime::journal::{JournalEntry, JournalHead};
use crate::runtime::limits::Limits;
use crate::runtime::process::ProcessClaim;

/// Changes whenever the same agent and journal could behave differently: the clock, randomness, fuel costs,
/// NaN handling, the host interface or what the built-in loop sends. A runtime also has every earlier version.
///
/// In version 2, a `fetch` carries its headers and a binary body, and the loop keeps a model's reasoning.
pub const REPLAY_VERSION: u32 = 2;

/// Asks which digests have runs to claim. The broker waits a while for some.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkQuery {
    pub replay_version: u32,
    /// Runs that the runtime still holds, though their claims may have lapsed in an outage.
    pub holding: Vec<RunId>,
    /// Digests that the runtime is still preparing, or could not prepare.
    pub ignoring: Vec<Digest>,
    /// Those that it serves. It finishes their calls once these have been approved.
    pub gateways: Vec<AgentName>,
    /// The users who have their share of the runtime, and whose runs it does not want for now.
    pub users_at_limit: Vec<PersonId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Work {
    pub digests: Vec<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimRequest {
    pub replay_version: u32,
    pub holding: Vec<RunId>,
    pub gateways: Vec<AgentName>,
    /// As in [`WorkQuery`].
    pub users_at_limit: Vec<PersonId>,
}

/// One runtime's hold on one run. A later claim's higher number fences it off.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimId {
    pub run: RunId,
    pub number: u32,
}

/// What a read or a model call in flight rests on. The runtime drops the call once any of them is lost.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prerequisite {
    /// Lost when its run has ended, waits, or is held under a later claim.
    Claim(ClaimId),
    /// Lost when it is revoked.
    Target(Target),
}

/// Everything that decides how a run behaves, besides its definition and journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStart {
    pub input: String,
    /// Seeds the agent's random numbers.
    pub seed: Bytes,
    pub at: Timestamp,
    pub limits: Limits,
    pub replay_version: u32,
    #[serde(flatten)]
    pub mode: RunMode,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunMode {
    /// The input is a [`Chat`](crate::agent::chat::Chat).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
    /// The built-in loop asks for streams, and the runtime reports any stream's text as it comes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streams: bool,
}

/// More of the text of a model call that is in flight.
#[derive(Debug, Serialize, Deserialize)]
pub struct LiveText {
    pub claim: ClaimId,
    pub step: u32,
    /// How many bytes of it came before.
    pub offset: u32,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    /// Whom the run acts for, so that a runtime can be fair between users.
    pub user: Option<PersonId>,
    /// How long the claim lasts after each renewal.
    pub lifetime_ms: u64,
    pub start: RunStart,
    pub journal: Vec<JournalEntry>,
    /// Set for a process agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessClaim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed(String),
    Failed(Refusal),
    /// The run waits for a person, and holds no worker meanwhile.
    Suspended,
}

/// A runtime's statement of where it left a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handback {
    pub claim: ClaimId,
    pub ending: Ending,
    pub journal: JournalHead,
    /// The steps at which a resumed process asked its model something else than before, and got the recorded reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inexact_steps: Vec<u32>,
}

impl Handback {
    /// The bytes that the attested key signs.
    pub fn encode(&self) -> Vec<u8> {
        let (kind, code, text) = match &self.ending {
            Ending::Completed(output) => ("completed", "", output.as_str()),
            Ending::Failed(why) => ("failed", why.code.as_str(), why.message.as_str()),
            Ending::Suspended => ("suspended", "", ""),
        };
        let (number, steps) = (self.claim.number.to_be_bytes(), self.journal.steps.to_be_bytes());
        let inexact: Vec<_> = self.inexact_steps.iter().map(|it| it.to_be_bytes()).collect();
        let mut fields: Vec<&[u8]> = vec![
            b"surety handback v1",
            self.claim.run.as_str().as_bytes(),
            &number,
            &steps,
            self.journal.hash.as_bytes(),
            kind.as_bytes(),
            code.as_bytes(),
            text.as_bytes(),
        ];
        fields.extend(inexact.iter().map(|it| it.as_slice()));
        join_fields(&fields)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedHandback {
    pub handback: Handback,
    pub signature: Bytes,
}
