//! Changes that wait for a second person, and what that person is shown.

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, Digest, RunId, Timestamp};

use crate::Revocation;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProposedChange {
    /// It names both what is in force and what would replace it.
    pub id: Digest,
    /// The proposer's subject, unless that was erased.
    pub by: Option<String>,
    pub at: Timestamp,
    pub expires: Timestamp,
    /// Why it needs a second person.
    pub widens: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeUnderReview {
    #[serde(flatten)]
    pub change: ProposedChange,
    #[serde(flatten)]
    pub effect: Effect,
    pub warnings: Vec<String>,
    pub lifts: Option<Revocation>,
}

/// What a change would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effect {
    pub diffs: Vec<FileDiff>,
    /// Null if the project's files stay as they are, or the caller may not see decisions.
    pub decisions: Option<RecentDecisions>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDiff {
    pub file: String,
    /// A unified diff, or for a file that is not text, its digests.
    pub diff: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecentDecisions {
    pub compared: u32,
    pub differing: u32,
    /// The newest of those that differ.
    pub examples: Vec<ChangedDecision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedDecision {
    pub at: Timestamp,
    pub run: Option<RunId>,
    pub capability: CapabilityName,
    pub in_force: String,
    pub proposed: String,
}
