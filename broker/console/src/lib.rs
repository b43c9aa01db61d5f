//! The console's pages: from what the broker has read to HTML, with no I/O and no script.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod agents;
mod approvals;
mod authority;
mod briefing;
mod frame;
mod graph;
mod inbox;
mod items;
mod ledger;
pub mod paths;
mod pieces;
mod report;
mod runs;
mod workloads;

pub use agents::agents;
pub use approvals::{Asked, Attempt, WaitContext, approval};
pub use authority::authority;
pub use briefing::{Briefing, EarlierCall, Grounds, TotalSoFar};
pub use frame::{Viewer, problem, sign_in};
pub use inbox::{Listed, Part, inbox};
pub use items::items;
pub use ledger::{Found, ledger};
pub use report::report;
pub use runs::{run, runs};
pub use workloads::{Workload, workloads};

pub const STYLE: &str = include_str!("style.css");
pub const ICON: &str = include_str!("icon.svg");
