//! `surety.toml` and `agent.toml`: loading them, checking them, and importing tools into them.
//!
//! This crate is internal to Surety. Its API may change in any release.

pub mod archive;
pub mod capability;
pub mod definition;
#[cfg(feature = "diff")]
pub mod diff;
mod error;
pub mod folder;
pub mod guardrail;
#[cfg(feature = "import")]
pub mod import;
pub mod manifest;
mod mistake;
pub mod model;
pub mod money;
pub mod overrides;
pub mod oversight;
pub mod project;
pub mod provider;
pub mod publisher;
pub mod purpose;
pub mod schema;
pub mod service;

pub use error::ProjectError;
pub use project::Project;
