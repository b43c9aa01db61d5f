//! The console's pages: from what the broker has read to HTML, with no I/O and no script.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod agents;
mod approvals;
mod authority;
mod briefing;
mod changes;
mod frame;
mod graph;
mod inbox;
mod incidents;
mod items;
mod ledger;
mod overview;
pub mod paths;
mod pieces;
mod report;
mod run;
mod runs;
mod search;
mod transcript;
mod waits;
mod workloads;

pub use agents::agents;
pub use approvals::{Asked, WaitContext, approval};
pub use authority::{Delegations, authority};
pub use briefing::{Briefing, EarlierCall, Grounds, TotalSoFar};
pub use changes::change;
pub use frame::{Viewer, problem, sign_in, time_zone};
pub use inbox::{Inbox, Section, Unknown, inbox};
pub use incidents::{Affected, AffectedRun, Aftermath, Preview, incidents, preview, revocation};
pub use items::items;
pub use ledger::{Found, LedgerResults, ledger};
pub use overview::{Day, Overview, overview};
pub use report::report;
pub use run::{RunContext, run};
pub use runs::runs;
pub use search::Fields;
pub use transcript::transcript;
pub use waits::{Listed, WaitResults, waits};
pub use workloads::{Workload, workload, workloads};

pub const STYLE: &str = include_str!("style.css");
pub const ICON: &str = include_str!("icon.svg");
