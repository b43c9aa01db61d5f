//! Pure decisions: what a user may delegate, and whether a call may go ahead.
//! Nothing here reads a clock, a file or a database, so any decision can be
//! made again from its recorded input.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod action;
mod cedar;
mod decision;
mod delegation;
mod input;
mod rules;

pub use action::{Action, Charge, Counter};
pub use decision::{Allowed, Decision};
pub use input::{Agent, DecisionInput, Spent, User, Workload};
pub use rules::Rules;
