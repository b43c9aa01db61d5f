//! `surety runs`, and how any command shows a run.

mod list;
pub(super) mod progress;
mod transcript;

use surety_base::{RunId, WaitId, excerpt};
use surety_cli::duration::Timeout;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::{Output, labelled, notice};
use surety_client::Client;
use surety_protocol::{
    Answer, CallQuery, CallSummary, Cancellation, Interruption, Resolution, Run, RunStatus, Until,
};

use super::approvals;
use super::run::parse_json;
use crate::connection::Connected;

pub(crate) type Args = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The runs that you may see, newest first
    List(Box<list::Args>),
    /// A run as it stands, with its calls
    Show {
        run: RunId,
        /// Only this step's calls, with their arguments however long
        #[arg(long)]
        step: Option<u32>,
        /// What its model said, and what each call returned
        #[arg(long, conflicts_with = "step")]
        transcript: bool,
    },
    /// Wait until a run has ended
    Wait {
        run: RunId,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// The pending waits of every kind that are yours to see, oldest first
    Waits {
        /// Start after this wait, for the next page
        #[arg(long, value_name = "WAIT")]
        after: Option<WaitId>,
    },
    /// Give a run the input, review or takeover that it waits for, or answer an approver's question
    Answer {
        run: RunId,
        /// The input, as JSON or `@FILE`
        #[arg(long, value_name = "JSON")]
        value: Option<String>,
        /// The input, a review's comment or the answer to a question, as plain text
        #[arg(long, conflicts_with = "value")]
        text: Option<String>,
        /// The review passes, or the takeover is done
        #[arg(long)]
        accept: bool,
        /// The review fails, or you give no input and do not take over
        #[arg(long, conflicts_with = "accept")]
        decline: bool,
        /// Refuse if the run waits for anything but this
        #[arg(long, value_name = "WAIT")]
        wait: Option<WaitId>,
    },
    /// End a run, so that it gets no further credential
    Cancel {
        run: RunId,
        /// For whoever may see the run: the agent does not get it
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Say what came of a call whose outcome is unknown, after checking at the service
    Resolve {
        run: RunId,
        /// The call's step [default: the run's first unknown outcome]
        #[arg(long)]
        step: Option<u32>,
        #[arg(long, ignore_case = true)]
        outcome: Finding,
        /// With `done`: what the agent gets as the service's reply, or `@FILE` [default: {}]
        #[arg(long, value_name = "JSON")]
        reply: Option<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Finding {
    /// It took effect, and stays charged
    Done,
    /// It took no effect: its charge is released, and the agent is told
    Unsent,
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client().await?;
    match args.command {
        Command::List(args) => list::execute(&client, *args, output).await?,
        Command::Show { run, transcript: true, .. } => {
            return transcript::show(&client, &run, output).await;
        }
        Command::Show { run, step: None, .. } => {
            return Ok(report(&with_all_calls(&client, client.run(&run).await?).await?, output));
        }
        Command::Show { run, step, .. } => {
            let page = client.calls(&run, &CallQuery { step, before: None }).await?;
            let in_full = |call: &CallSummary| {
                let arguments = call.arguments.as_ref().map(|json| format!("\n{json:#}"));
                format!("{}: {}{}\n", call.capability, call.state, arguments.unwrap_or_default())
            };
            output.result(&page, || page.calls.iter().map(in_full).collect());
        }
        Command::Wait { run, timeout } => {
            return follow(&client, &run, Until::Ended, timeout, output).await;
        }
        Command::Waits { after } => {
            let page = client.waits(after.as_ref()).await?;
            output.result(&page, || approvals::table_of(&page, None));
        }
        Command::Answer { run, value, text, accept, decline, wait } => {
            let mut answer = Answer::default();
            answer.wait = wait;
            answer.value = value
                .map(|value| parse_json("--value", &value))
                .transpose()?
                .or(text.map(Into::into));
            answer.accept = (accept || decline).then_some(accept);
            approvals::report(&client.answer(&run, &answer).await?, output);
        }
        Command::Cancel { run, reason } => {
            let mut cancellation = Cancellation::default();
            cancellation.reason = reason;
            let run = client.cancel_with(&run, &cancellation).await?;
            report(&run, output);
            run.actions
                .iter()
                .for_each(|action| notice(&format!("warning: cancelling does not undo {action}")));
        }
        Command::Resolve { run, step, outcome, reply } => {
            let resolution = match (outcome, reply) {
                (Finding::Done, reply) => {
                    Resolution::done(parse_json("--reply", reply.as_deref().unwrap_or("{}"))?)
                }
                (Finding::Unsent, None) => Resolution::Unsent,
                (Finding::Unsent, Some(_)) => {
                    return Err(Failure::usage("an unsent call has no reply: drop `--reply`"));
                }
            };
            report(&client.resolve(&run, step, &resolution).await?, output);
        }
    }
    Ok(Exit::Done)
}

pub(super) async fn follow(
    client: &Client,
    id: &RunId,
    until: Until,
    timeout: Timeout,
    output: Output,
) -> Result<Exit> {
    let run = client
        .wait(id, until, timeout.timeout)
        .await
        .map_err(|error| Failure::from(error).within(id))?;
    let run = with_all_calls(client, run).await?;
    match report(&run, output) {
        Exit::Done if !run.status.has_ended() => {
            let hint = if run.status == RunStatus::Queued {
                "no runtime has taken it: is one attested? "
            } else {
                ""
            };
            notice(&format!(
                "the wait is over, but the run goes on: {hint}see `surety runs wait {id}`"
            ));
            Ok(Exit::Unavailable)
        }
        exit => Ok(exit),
    }
}

async fn with_all_calls(client: &Client, mut run: Run) -> Result<Run> {
    while let before @ Some(_) = run.earlier_calls {
        let page = client.calls(&run.run, &CallQuery { before, step: None }).await?;
        run.calls.splice(..0, page.calls);
        run.earlier_calls = page.next;
    }
    Ok(run)
}

pub(super) fn report(run: &Run, output: Output) -> Exit {
    output.result(run, || describe(run));
    exit_for(run)
}

fn exit_for(run: &Run) -> Exit {
    match run.status {
        RunStatus::Failed | RunStatus::Denied => Exit::Refused,
        RunStatus::Waiting => Exit::Waiting,
        _ => Exit::Done,
    }
}

fn describe(run: &Run) -> String {
    let mut text = labelled([
        ("run", run.run.to_string()),
        ("status", run.status_word().to_owned()),
        ("agent", format!("{} {}", run.agent, run.digest)),
        ("for", format!("{}, purpose {}", run.user, run.purpose)),
    ]);
    text += &labelled(run.interruption.iter().map(|it| ("ended", describe_interruption(it))));
    text += &labelled(run.parent.iter().map(|parent| ("parent", parent)));
    text += &labelled(run.standing.iter().map(|standing| ("standing", standing)));
    text += &labelled(
        run.calls.iter().map(|call| (format!("step {}", call.step), describe_call(call))),
    );
    text += &labelled(run.reason.iter().map(|reason| ("reason", reason)));
    text += &labelled(run.output.iter().map(|output| ("output", output)));
    text.extend(run.wait.iter().map(|wait| approvals::notes(wait) + &approvals::next_step(wait)));
    let unknown = run.calls.iter().find(|call| call.needs_resolving);
    if let Some(CallSummary { idempotency_key: Some(key), step, .. }) = unknown {
        text += &labelled([
            ("next", format!("look for the Idempotency-Key {key} at the service, then run")),
            ("", format!("surety runs resolve {} --step {step} --outcome done|unsent", run.run)),
        ]);
    }
    text
}

fn describe_interruption(it: &Interruption) -> String {
    let by = it.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    format!(
        "{}{by}{}",
        it.kind,
        it.comment.as_ref().map(|words| format!(": {words:?}")).unwrap_or_default()
    )
}

pub(super) fn describe_call(call: &CallSummary) -> String {
    let fact = call.fact.as_ref().map(|fact| format!(" (to look up `{fact}`)")).unwrap_or_default();
    let arguments =
        call.arguments.as_ref().map(|json| format!(" {}", excerpt(&json.to_string(), 200)));
    let arguments =
        arguments.or(call.has_long_arguments.then(|| format!(" (see `--step {}`)", call.step)));
    let reason = call
        .reason
        .as_ref()
        .map(|it| format!(", {}: {}", it.code, excerpt(&it.message, 300)))
        .unwrap_or_default();
    let child = call.child.as_ref().map(|child| format!(", as {child}")).unwrap_or_default();
    format!(
        "{}{}{fact}: {}{reason}{child}",
        call.capability,
        arguments.unwrap_or_default(),
        call.state
    )
}
