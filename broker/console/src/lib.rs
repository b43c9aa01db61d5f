//! The console's pages: from what the broker has read to HTML, with no I/O and no script.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod approvals;
mod authority;
mod frame;
mod graph;
mod ledger;
pub mod paths;
mod pieces;
mod runs;
mod workloads;

pub use approvals::{WaitContext, approval, inbox};
pub use authority::authority;
pub use frame::{Viewer, problem, sign_in};
pub use ledger::{Found, ledger};
pub use runs::{run, runs};
pub use workloads::{Workload, workloads};

pub const STYLE: &str = include_str!("style.css");
pub const ICON: &str = include_str!("icon.svg");
