//! `agent.toml`.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gateway::GatewaySettings;
use crate::settings::{Bounded, Format};
use crate::{AgentName, CapabilityName, DataClass, InvalidValueError};

pub const MANIFEST_FILE: &str = "agent.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub format: Format,
    pub name: AgentName,
    pub description: Option<String>,
    pub component: Option<RelativePath>,
    /// The model capability that the built-in loop asks, in place of a component.
    pub model: Option<CapabilityName>,
    /// In place of either: the agent stays outside.
    pub gateway: Option<GatewaySettings>,
    pub prompt: Option<RelativePath>,
    #[serde(default)]
    pub files: BTreeSet<RelativePath>,
    #[serde(default)]
    pub capabilities: BTreeSet<CapabilityName>,
    #[serde(default = "DataClass::usual_clearance")]
    pub clearance: DataClass,
    #[serde(default)]
    pub limits: Limits,
}

impl Manifest {
    /// The wrong key, and why.
    pub(crate) fn mistake(&self) -> Option<(&'static str, &'static str)> {
        match (&self.component, &self.model, &self.gateway) {
            (None, Some(_), None) if self.prompt.is_none() => {
                Some(("model", "a model needs a `prompt`: name its file"))
            }
            (Some(_), None, None) | (None, Some(_), None) | (None, None, Some(_)) => None,
            (None, None, None) => Some((
                "name",
                "the setting `component` is missing: add it, or `model` for a prompt agent, or `[gateway]`",
            )),
            _ => Some((
                "component",
                "keep just one of `component`, `model` and `[gateway]`; a component lists its model in `capabilities`",
            )),
        }
    }

    /// All that it may call.
    pub fn declared(&self) -> BTreeSet<CapabilityName> {
        self.capabilities.iter().chain(&self.model).cloned().collect()
    }
}

/// What one run of the agent may use. A run keeps the limits it started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory_mib: Bounded<1, 4096>,
    /// About one unit for each WebAssembly instruction.
    pub fuel: Bounded<1, 1_000_000_000_000_000>,
    pub seconds: Bounded<1, 86_400>,
    pub steps: Bounded<1, 10_000>,
    pub message_kib: Bounded<1, 8192>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mib: Bounded::of::<128>(),
            fuel: Bounded::of::<10_000_000_000>(),
            seconds: Bounded::of::<300>(),
            steps: Bounded::of::<200>(),
            message_kib: Bounded::of::<1024>(),
        }
    }
}

impl Limits {
    pub fn memory_bytes(&self) -> usize {
        usize::try_from(self.memory_mib.get() << 20).unwrap_or(usize::MAX)
    }

    pub fn message_bytes(&self) -> usize {
        usize::try_from(self.message_kib.get() << 10).unwrap_or(usize::MAX)
    }

    pub fn wall_time(&self) -> Duration {
        Duration::from_secs(self.seconds.get())
    }
}

/// A path inside a folder, spelled the same on every operating system.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RelativePath(String);

impl RelativePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RelativePath {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = text.strip_prefix("./").unwrap_or(&text);
        let plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && !part.contains(|c: char| c.is_control() || matches!(c, '\\' | ':'))
        };
        if path.len() <= 255 && path.split('/').all(plain) {
            return Ok(Self(path.to_owned()));
        }
        let mend = "use `/` between folders, with no `..` and no leading `/`";
        Err(InvalidValueError::new(&text, "a path inside this folder", mend))
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
