//! What a run's agent was told, step by step.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use surety_base::Refusal;

/// Some of a run's steps, in the order in which they ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Transcript {
    /// The steps.
    pub steps: Vec<TranscriptStep>,
    /// Pass this as `after` for the next page.
    pub next: Option<u32>,
}

/// One step that has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TranscriptStep {
    /// Counted from 0.
    pub step: u32,
    /// The capability that was asked for.
    pub capability: String,
    /// Left out if they are long, or are a request to a model.
    pub arguments: Option<Value>,
    /// The text of a model's reply. It is empty if the model only asked for calls.
    pub said: Option<String>,
    /// What any other call returned to the agent.
    pub reply: Option<String>,
    /// Why the call failed.
    pub failure: Option<Refusal>,
    /// Set when the output rules keep its text from the run's user.
    pub withheld: bool,
}
