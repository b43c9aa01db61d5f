//! Running an agent against its journal alone. It has no broker and no executor, so it can have no effect.

mod process;

use std::sync::Arc;

use surety_base::{Code, Refusal, RunId};
use surety_project::definition::Definition;
use surety_protocol::api::audit::Recording;
use surety_protocol::runtime::claim::{Claim, ClaimId, REPLAY_VERSION};
use surety_protocol::runtime::process::SpelledCall;

use crate::RuntimeError;
use crate::program::{Event, Program};
use crate::sandbox::Sandbox;

pub use process::ProcessReplay;

#[derive(Default)]
pub struct Replayed {
    pub calls: Vec<SpelledCall>,
    pub ending: Option<Result<String, Refusal>>,
    /// Where a process did otherwise than in its run, short of asking for another action.
    pub differences: Vec<String>,
}

/// Fails at the first call that is not the journal's. It goes beyond the last one only if asked `to_the_end`.
pub async fn replay(
    definition: Definition,
    run: RunId,
    Recording { start, journal }: Recording,
    to_the_end: bool,
) -> Result<Replayed, RuntimeError> {
    let refuse = |code, message: String| Err(RuntimeError::Refused(Refusal::new(code, message)));
    if definition.manifest().gateway.is_some() {
        return refuse(
            Code::WrongState,
            "an outside agent made this call, so there is nothing to replay".to_owned(),
        );
    } else if start.replay_version > REPLAY_VERSION {
        return refuse(
            Code::WrongState,
            format!(
                "the run has replay version {}: use a release of Surety that has it",
                start.replay_version
            ),
        );
    }
    let sandbox = Sandbox::new(false)?;
    let program =
        Program::of(Arc::new(definition), &sandbox).await.map_err(RuntimeError::Refused)?;
    let claim = Claim {
        id: ClaimId { run, number: 0 },
        user: None,
        lifetime_ms: 0,
        start,
        journal,
        process: None,
    };
    let (mut guest, mut calls) = (program.start(&sandbox, &claim), Vec::new());
    for (step, entry) in claim.journal.into_iter().enumerate() {
        match guest.next().await {
            Event::Call(call) if entry.request == call.digest() => {
                calls.push(call.spelled.clone());
                call.answer(entry);
            }
            _ => {
                return refuse(
                    Code::ReplayDiverged,
                    format!(
                        "at step {step} the agent did not make the call that its journal holds"
                    ),
                );
            }
        }
    }
    if !to_the_end {
        return Ok(Replayed { calls, ..Replayed::default() });
    }
    match guest.next().await {
        Event::Ended(ending) => Ok(Replayed { calls, ending: Some(ending), ..Replayed::default() }),
        Event::Call(_) => {
            refuse(Code::ReplayDiverged, "the agent made a call beyond its journal".to_owned())
        }
    }
}
