//! Pure decisions: what a user may delegate, and whether a call may go ahead.
//! Nothing here reads a clock, a file or a database, so any decision can be
//! made again from its recorded input.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod action;
mod approval;
mod budget;
mod cedar;
mod currency;
mod decision;
mod delegation;
mod discovery;
mod external_decision;
mod fetch;
mod gather;
mod guardrails;
mod input;
mod layers;
mod obligations;
mod process;
#[cfg(test)]
mod properties;
mod rejection;
mod resets;
mod risk;
mod rules;
mod schema;
mod score;
mod validators;
mod verdict;

pub use action::Action;
pub use approval::{Approval, Escalation, Vote};
pub use budget::{Charge, Counter};
pub use decision::{Allowed, Decision, Terms, unavailable};
pub use delegation::Child;
pub use external_decision::{ExternalDecisions, OutsideScore, OwnerAnswer, Question};
pub use gather::{CallingRun, Readings, Reads};
pub use input::{Agent, DecisionInput, Spent, User, Workload};
pub use obligations::Obligations;
pub use rejection::Rejection;
pub use rules::Rules;
pub use score::{CORE_RULE, Experience, SCORE_RULE};
pub use validators::check_schema;
pub use verdict::{Comparison, Verdict};
