//! A process agent's whole file system, in content-addressed pieces.
//!
//! It is two trees: the system, which `surety agent build` makes, and the agent's own folder. A tree's listing is a
//! piece that names its files and the pieces with their content. The definition names both listings, so the agent's
//! digest covers every byte.

mod listing;
pub mod local;
pub mod piece;
pub mod tree;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surety_base::Digest;
use surety_base::settings::Format;

pub use listing::{Entry, Listing};

/// The name under which a definition holds its [`Archive`].
pub const ARCHIVE_FILE: &str = "archive.json";
/// Where the sandbox has the agent's own folder.
pub const AGENT_FOLDER: &str = "/agent";
/// Where the sandbox has the run's CA certificate. Each of the system's lists of roots is a link to it.
pub const CA_FILE: &str = "/run/surety/ca.pem";
/// The system has these as empty folders.
pub const MOUNT_POINTS: [&str; 5] = ["agent", "dev", "proc", "run", "tmp"];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ArchiveError(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub format: Format,
    pub system: System,
    /// The listing of the agent's own folder.
    pub agent: Digest,
}

/// An interpreter with its libraries and packages, or an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    pub listing: Digest,
    /// The version of each, for people to read.
    pub packages: BTreeMap<String, String>,
    pub defaults: Defaults,
}

/// How the system's programs expect to be started. The manifest overrides these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defaults {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub working_folder: Option<String>,
}

impl Archive {
    pub fn listings(&self) -> [Digest; 2] {
        [self.system.listing, self.agent]
    }
}
