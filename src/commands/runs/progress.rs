//! Showing a run's progress on standard error.

use std::io::Write;
use std::time::Duration;

use surety_base::{RunId, visible};
use surety_cli::output::{notice, one_line};
use surety_client::Client;
use surety_protocol::{RunEvent, RunStatus};

/// A runtime that has the definition ready takes a run sooner than this.
const USUAL_QUEUE_TIME: Duration = Duration::from_secs(1);
const STILL_QUEUED: &str = "Waiting for a runtime. Before a definition's first run, a runtime fetches, compiles and attests it, which can take a minute.";

/// Returns once the run has ended or needs a person, or its events cannot be read.
pub(crate) async fn show(client: &Client, id: &RunId) {
    let (mut follower, mut is_queued, mut is_in_text) = (client.follow(id, None), false, false);
    loop {
        let mut next = std::pin::pin!(follower.next());
        let event = match tokio::time::timeout(USUAL_QUEUE_TIME, &mut next).await {
            Ok(event) => event,
            Err(_) => {
                if is_queued {
                    notice(STILL_QUEUED);
                }
                next.await
            }
        };
        is_queued = false;
        let Ok(Some(event)) = event else { return };
        // Each line of a model's text is marked, so that none can pose as ours.
        let piece = match &event {
            RunEvent::Text { text, .. } => format!(
                "{}{}",
                if is_in_text { "" } else { "  | " },
                visible(text).replace('\n', "\n  | ")
            ),
            RunEvent::Status { status: RunStatus::Running, .. } => continue,
            _ => if is_in_text { "\n" } else { "" }.to_owned(),
        };
        is_in_text = matches!(event, RunEvent::Text { .. });
        let _ = std::io::stderr().write_all(piece.as_bytes());
        match event {
            RunEvent::Step(step) => {
                let outcome = step.failure.map_or("done".to_owned(), |why| why.code.to_string());
                notice(&one_line(&format!("Step {}, {}: {outcome}", step.step, step.capability)));
            }
            RunEvent::Status { status: RunStatus::Waiting, .. } | RunEvent::End { .. } => return,
            RunEvent::Status { status, .. } => is_queued = status == RunStatus::Queued,
            _ => {}
        }
    }
}
