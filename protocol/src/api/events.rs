//! Following a run.

use serde::{Deserialize, Serialize};
use surety_base::Refusal;

use crate::{Run, RunStatus, TranscriptStep, Wait};

/// Something that has happened in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunEvent {
    /// It has a new status, and has not ended. Each connection starts by saying where it stands.
    Status {
        /// Where it stands.
        status: RunStatus,
        /// Why it waits.
        reason: Option<Refusal>,
    },
    /// More of a model's reply.
    Text {
        /// The step that asked the model.
        step: u32,
        /// What follows that step's earlier text.
        text: String,
    },
    /// A step has ended.
    Step(Box<TranscriptStep>),
    /// It, or its sub-agent, waits for a person. This comes again when somebody acts on the wait, and on each connection.
    Wait {
        /// The approval or the question.
        wait: Box<Wait>,
    },
    /// It has ended. No event follows.
    End {
        /// The run, with its output.
        run: Box<Run>,
    },
    /// Of a kind that a later release has added.
    #[serde(other)]
    Other,
}
