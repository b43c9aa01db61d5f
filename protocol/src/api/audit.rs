//! Messages for reading the ledger, and for erasing what it holds.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surety_base::{AgentName, Bytes, Digest, Name, RunId, Timestamp};

use crate::DigestPrefix;
use crate::runtime::claim::RunStart;
use crate::runtime::journal::JournalEntry;

/// Entries must meet every condition that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LedgerQuery {
    /// Leaves out this many of the ledger's first entries.
    pub after: Option<u64>,
    /// Goes backwards from this position.
    pub before: Option<u64>,
    /// The most entries on the page: 100 by default, and up to 1,000.
    pub limit: Option<u32>,
    /// Of this run.
    pub run: Option<RunId>,
    /// Of the runs of this conversation.
    pub conversation: Option<Name>,
    /// For or by the user with this subject.
    pub user: Option<String>,
    /// That user's issuer. Without it, the caller's own.
    pub issuer: Option<Name>,
    /// Of this agent.
    pub agent: Option<AgentName>,
    /// Of this definition.
    pub digest: Option<DigestPrefix>,
    /// Of this attested key.
    pub workload: Option<DigestPrefix>,
    /// On this resource in any spelling, or on any that a pattern such as `payment/*` matches.
    pub resource: Option<String>,
    /// Of this kind.
    pub kind: Option<Name>,
    /// From this time on, or from the start of this date in UTC.
    #[serde(deserialize_with = "super::search::start")]
    pub since: Option<Timestamp>,
    /// Before this time, or up to the end of this date in UTC.
    #[serde(deserialize_with = "super::search::end")]
    pub until: Option<Timestamp>,
    /// Leaves out the private parts.
    pub public_only: bool,
    /// How long to wait for the ledger to grow beyond `after`, up to 30 s.
    pub wait_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LedgerPage {
    pub entries: Vec<LedgerRow>,
    /// Pass this as `after`, or going backwards as `before`. Null at the end. An empty page can have one.
    pub next: Option<u64>,
    /// The subject of each pseudonym, unless it was erased or `public_only` is set.
    pub names: std::collections::BTreeMap<surety_base::PersonId, String>,
    /// The user and agent of each entry's run, by the id in the entry, on the same terms.
    #[serde(default)]
    pub runs: std::collections::BTreeMap<RunId, Parties>,
    /// How many entries the ledger has.
    pub size: u64,
    /// Signed, for that size.
    pub checkpoint: String,
}

impl LedgerPage {
    /// Who acted in the run of this row's entry.
    pub fn parties(&self, row: &LedgerRow) -> Option<&Parties> {
        #[derive(Deserialize)]
        struct InRun {
            run: RunId,
        }
        self.runs.get(&serde_json::from_str::<InRun>(row.entry.get()).ok()?.run)
    }
}

/// Who acted in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Parties {
    /// The subject of the user whom it acts for.
    pub user: String,
    pub agent: AgentName,
}

/// An entry's exact stored bytes.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct LedgerRow {
    /// Its place in the log, from 0.
    pub position: u64,
    /// Its leaf's hash, in base64.
    pub hash: Bytes,
    pub entry: Box<RawValue>,
    /// The part that is stored encrypted, and that the entry holds by hash.
    pub private: Option<Box<RawValue>>,
    /// Where the entry names its run by an alias. It goes with the private parts, and is erased with them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<ChosenId>,
    /// In a receipt or a compact export, this stands in place of a long private part that resembles an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<Box<RawValue>>,
    /// On an export's last line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// With the checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cosigned: Vec<Cosigned>,
}

/// A checkpoint that a witness has signed. It may be of a shorter or longer log than the one that it goes with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Cosigned {
    /// The checkpoint's text, with the witness's signature lines.
    pub note: String,
    /// That the longer of the two logs extends the shorter, as hashes in base64.
    pub proof: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LogHeadQuery {
    /// Adds the witnesses' cosignatures, and waits a few seconds for any that is missing.
    pub cosigned: bool,
}

/// A run's id as its user chose it. Hashed with the salt, it gives the alias in the ledger's entries.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ChosenId {
    pub run: RunId,
    pub salt: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LogHead {
    /// The key that verifies checkpoints and receipts, as C2SP's signed notes write it.
    pub key: String,
    /// The key that signs now, which a witness needs. It differs from `key` after a rotation.
    pub current_key: String,
    pub size: u64,
    pub checkpoint: String,
    #[serde(default, skip_serializing_if = "Witnessing::is_empty")]
    pub witnessing: Witnessing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Witnessing {
    pub cosigned: Vec<Cosigned>,
    /// The broker's witnesses that had not signed in time.
    pub lacking: Vec<String>,
}

impl Witnessing {
    pub fn is_empty(&self) -> bool {
        self.cosigned.is_empty() && self.lacking.is_empty()
    }
}

/// All that decided how a run behaved.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub start: RunStart,
    pub journal: Vec<JournalEntry>,
}

/// One person, or with no subject everyone.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HoldRequest {
    pub subject: Option<String>,
    /// Without it, the caller's own.
    pub issuer: Option<Name>,
    /// Such as a case number.
    pub reason: Option<String>,
    /// Ends the hold.
    #[serde(default)]
    pub lift: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LegalHold {
    /// Null when it covers everyone.
    pub subject: Option<String>,
    pub reason: Option<String>,
    pub since: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LegalHolds {
    pub holds: Vec<LegalHold>,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ErasureRequest {
    /// A person's name, runs, standing delegations and connections.
    Person { subject: String, issuer: Option<Name> },
    /// Everyone's runs that ended before this time, but for those under a hold.
    EndedBefore(Timestamp),
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Erased {
    pub runs: u64,
    /// Old runs with an unknown outcome, or in which somebody under a hold took part. It is complete once `done`.
    pub kept: u64,
    /// If not, send the same request again.
    pub done: bool,
}
