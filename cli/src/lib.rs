//! What Surety's three programs share: exit codes, printing, logging and signals.
//!
//! This crate is internal to Surety. Its API may change in any release.

pub mod duration;
pub mod failure;
pub mod files;
pub mod hardware;
mod log;
pub mod output;
pub mod program;
pub mod serving;
