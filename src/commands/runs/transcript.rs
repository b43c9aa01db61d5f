//! `surety runs show --transcript`.

use serde::Serialize;
use surety_base::RunId;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_client::Client;
use surety_protocol::{Run, TranscriptStep};

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    run: Run,
    transcript: Vec<TranscriptStep>,
}

pub(super) async fn show(client: &Client, id: &RunId, output: Output) -> Result<Exit> {
    let run = super::with_all_calls(client, client.run(id).await?).await?;
    let (mut shown, mut after) = (Shown { run, transcript: Vec::new() }, Some(0));
    while after.is_some() {
        let page = client.transcript(id, after).await?;
        shown.transcript.extend(page.steps);
        after = page.next;
    }
    output.result(&shown, || {
        super::describe(&shown.run) + &shown.transcript.iter().map(describe).collect::<String>()
    });
    Ok(super::exit_for(&shown.run))
}

/// Each line of a model's or a service's text is marked, so that none can pose as a step.
fn describe(step: &TranscriptStep) -> String {
    let (what, text) = match (&step.said, &step.reply, &step.failure) {
        (_, _, Some(why)) => ("failed:", why.to_string()),
        _ if step.withheld => ("returned text that the output rules withhold.", String::new()),
        (Some(said), ..) if said.is_empty() => ("gave no text.", String::new()),
        (Some(said), ..) => ("said:", said.clone()),
        (_, reply, _) => ("returned:", reply.clone().unwrap_or_default()),
    };
    let arguments = step.arguments.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
    let quoted: String = text.lines().map(|line| format!("  | {line}\n")).collect();
    format!("\nStep {}, {}{arguments} {what}\n{quoted}", step.step, step.capability.escape_debug())
}
