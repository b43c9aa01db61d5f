//! Purposes, and the delegations that users make under them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::canonical::MAX_SAFE_INTEGER;
use crate::settings::Bounded;
use crate::template::Template;
use crate::{AgentName, CapabilityName, InvalidValueError, Name, PurposeName, Refusal, Timestamp};

/// The limit that counts a run's calls. Every other limit sums an amount.
pub const CALLS_LIMIT: &str = "calls";
const MAX_RESOURCE_BYTES: usize = 512;

/// The most that any run with this purpose can be given.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Purpose {
    pub description: Option<String>,
    /// A user needs one of these to start a run.
    pub roles: BTreeSet<Name>,
    /// Who, besides admins, may see its runs and settle their unknown outcomes.
    #[serde(default)]
    pub resolver_roles: BTreeSet<Name>,
    pub agents: BTreeSet<AgentName>,
    pub capabilities: BTreeSet<CapabilityName>,
    #[serde(default)]
    pub resources: Vec<ResourcePattern>,
    /// Delegated when the user names no resource.
    #[serde(default)]
    pub default_resources: Vec<ResourcePattern>,
    #[serde(default)]
    pub limits: BTreeMap<Name, Bounded<0, MAX_SAFE_INTEGER>>,
    #[serde(default = "Bounded::of::<86_400>")]
    pub delegation_seconds: Bounded<1, 31_536_000>,
}

/// The authority that a user handed to one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation {
    pub purpose: PurposeName,
    pub capabilities: BTreeSet<CapabilityName>,
    pub resources: Vec<ResourcePattern>,
    /// Caps on the run's totals.
    pub limits: BTreeMap<Name, u64>,
    pub expires: Timestamp,
}

/// The canonical name of one thing that a call touches, such as `payment/pay_1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceId(String);

impl ResourceId {
    pub fn from_template(template: &Template, arguments: &Value) -> Result<Self, Refusal> {
        let id = template.fill(arguments, |text| {
            // Otherwise a value could pose as a resource under another parent.
            let unsafe_char = |c: char| c.is_control() || matches!(c, '/' | '\\' | '*');
            if matches!(text, "" | "." | "..") || text.contains(unsafe_char) {
                Err("names a resource, so it cannot be empty, `.` or `..`, \
                     or hold `/`, `\\`, `*` or a control character")
            } else if text.len() > MAX_RESOURCE_BYTES {
                Err("names a resource, so it cannot be longer than 512 bytes")
            } else {
                Ok(text.to_owned())
            }
        })?;
        Ok(Self(id))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One resource, or with a final `*` every resource that starts the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourcePattern(String);

impl ResourcePattern {
    pub fn matches(&self, resource: &ResourceId) -> bool {
        self.covers_text(&resource.0)
    }

    /// Whether everything that `narrower` matches, this matches too.
    pub fn covers(&self, narrower: &Self) -> bool {
        self.covers_text(&narrower.0)
    }

    fn covers_text(&self, text: &str) -> bool {
        match self.0.strip_suffix('*') {
            Some(prefix) => text.starts_with(prefix),
            None => text == self.0,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ResourcePattern {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let stem = text.strip_suffix('*').unwrap_or(&text);
        if text.is_empty()
            || text.len() > 2 * MAX_RESOURCE_BYTES
            || stem.contains(|c: char| c == '*' || c.is_control())
        {
            let mend = "write `payment/pay_1` for one, or `payment/*` with the `*` last";
            return Err(InvalidValueError::new(&text, "a resource", mend));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for ResourcePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
