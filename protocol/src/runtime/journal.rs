//! The record of what a run's agent was told, from which any runtime can resume it.

use serde::{Deserialize, Serialize};
use surety_base::{Digest, Refusal, Timestamp};

use crate::runtime::head::ReplyHead;
use crate::runtime::process::ParallelStep;

/// The journal is sent whole with each claim, so it has a bound of its own.
pub const MAX_JOURNAL_BYTES: usize = 64 << 20;

/// What the agent got from one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallResult {
    Reply(String),
    Failure(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// See [`request_digest`]. For a process agent it is the digest in the call's key.
    pub request: Digest,
    pub result: CallResult,
    #[serde(default, skip_serializing_if = "ReplyHead::is_empty")]
    pub head: ReplyHead,
    /// What the agent's clock shows after this call.
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallel: Option<ParallelStep>,
}

impl JournalEntry {
    pub fn size(&self) -> usize {
        let text = match &self.result {
            CallResult::Reply(text) => text,
            CallResult::Failure(refusal) => &refusal.message,
        };
        text.len() + self.head.size()
    }
}

/// Names a call exactly as the agent spelled it, even when it cannot be parsed.
pub fn request_digest(capability: &str, arguments: &str) -> Digest {
    Digest::of_fields(&[b"surety request v1", capability.as_bytes(), arguments.as_bytes()])
}

/// A journal's length and the hash of all its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalHead {
    pub steps: u32,
    pub hash: Digest,
}

impl JournalHead {
    /// Starts from the run's secret seed and input, which replay depends on too.
    pub fn start(seed: &[u8], input: &str) -> Self {
        Self { steps: 0, hash: Digest::of_fields(&[b"surety journal v1", seed, input.as_bytes()]) }
    }

    #[must_use]
    pub fn after(self, entry: &JournalEntry) -> Self {
        let (code, text) = match &entry.result {
            CallResult::Reply(text) => ("", text),
            CallResult::Failure(refusal) => (refusal.code.as_str(), &refusal.message),
        };
        let (at, status) =
            (entry.at.unix_millis().to_be_bytes(), entry.head.status.unwrap_or(0).to_be_bytes());
        let mut fields: Vec<&[u8]> = vec![
            self.hash.as_bytes(),
            entry.request.as_bytes(),
            code.as_bytes(),
            text.as_bytes(),
            &at,
        ];
        // An entry with no head has the hash that it had in format 1.
        if !entry.head.is_empty() {
            fields.push(&status);
            fields.extend(
                entry
                    .head
                    .headers
                    .iter()
                    .flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]),
            );
        }
        let hash = entry
            .parallel
            .iter()
            .fold(Digest::of_fields(&fields), |hash, it| it.hashed_after(hash));
        Self { steps: self.steps.saturating_add(1), hash }
    }
}
