//! Searching runs and approvals.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use surety_base::{AgentName, Digest, InvalidValueError, Name, RunId, Timestamp, WaitId, words};

use crate::Zone;

/// Each one that is given must be met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Conditions {
    /// On this resource in any spelling, or on any that a pattern such as `payment/*` matches.
    pub resource: Option<String>,
    /// Of this agent.
    pub agent: Option<AgentName>,
    /// Of this definition.
    pub digest: Option<DigestPrefix>,
    /// For the user with this subject.
    pub user: Option<String>,
    /// That user's issuer. Without it, the caller's own.
    pub issuer: Option<Name>,
    /// From this time on, or from the start of this date in UTC.
    #[serde(deserialize_with = "start")]
    pub since: Option<Timestamp>,
    /// Before this time, or up to the end of this date in UTC.
    #[serde(deserialize_with = "end")]
    pub until: Option<Timestamp>,
}

/// Which runs to list, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct RunQuery {
    /// What they concern.
    #[serde(flatten)]
    pub conditions: Conditions,
    /// Where they stand.
    pub status: Option<RunFilter>,
    /// A page's `next`.
    pub before: Option<RunId>,
    /// A page's `previous`.
    pub after: Option<RunId>,
}

words! {
    /// A run's status, or the way in which it ended.
    RunFilter {
        /// No runtime has claimed it yet.
        Queued = "queued",
        /// A runtime has claimed it.
        Running = "running",
        /// It needs a person.
        Waiting = "waiting",
        /// The agent returned its output.
        Completed = "completed",
        /// It failed for any reason, a rejection, cancellation or revocation included.
        Failed = "failed",
        /// It failed or completed after an approver rejected its call.
        Rejected = "rejected",
        /// A person cancelled it.
        Cancelled = "cancelled",
        /// A revocation ended it.
        Revoked = "revoked",
        /// The delegation was refused.
        Denied = "denied",
    }
}

/// Which approvals or other waits to list. Pending ones come riskiest first, and any other listing newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct WaitQuery {
    /// What they concern.
    #[serde(flatten)]
    pub conditions: Conditions,
    /// Where they stand. Without it, `pending`.
    pub status: Option<WaitFilter>,
    /// A page's `next`.
    pub after: Option<WaitId>,
    /// A page's `previous`.
    pub before: Option<WaitId>,
}

words! {
    /// A wait's status, to search by.
    WaitFilter {
        /// It needs a person.
        Pending = "pending",
        /// It got all its approvers, and is `approved` or `used`.
        Approved = "approved",
        /// An approver said no.
        Rejected = "rejected",
        /// An approver changed the arguments.
        Amended = "amended",
        /// It got its answer.
        Answered = "answered",
        /// Its time ran out.
        Expired = "expired",
        /// Its run ended, or what it rested on changed.
        Withdrawn = "withdrawn",
        /// Every status.
        Any = "any",
    }
}

/// How many rows a search has, on all its pages.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Count {
    /// As far as they were counted.
    pub rows: u64,
    /// Set when counting stopped at its limit, so that there may be more.
    pub is_partial: bool,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.rows, if self.is_partial { " or more" } else { "" })
    }
}

/// A digest, or its first 8 or more hex digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub struct DigestPrefix(String);

impl DigestPrefix {
    /// The digest, if all of it was given.
    pub fn whole(&self) -> Option<Digest> {
        self.0.parse().ok()
    }

    /// Whether `digest` starts with it.
    pub fn matches(&self, digest: Digest) -> bool {
        digest.to_string().starts_with(&self.0)
    }
}

impl FromStr for DigestPrefix {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_ascii_lowercase();
        // Pages end a shortened digest with an ellipsis.
        let digits = lower.strip_prefix("sha256:").unwrap_or(&lower).trim_end_matches(['…', '.']);
        if (8..=64).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Ok(Self(format!("sha256:{digits}")));
        }
        Err(InvalidValueError::new(
            text,
            "a digest",
            "write its 64 hex digits, or at least the first 8",
        ))
    }
}

impl TryFrom<String> for DigestPrefix {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for DigestPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn start<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.map(|it| Zone::UTC.start_of(&it)).transpose().map_err(serde::de::Error::custom)
}

pub(super) fn end<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.map(|it| Zone::UTC.end_of(&it)).transpose().map_err(serde::de::Error::custom)
}
