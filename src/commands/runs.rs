//! `surety runs`, and how any command shows a run.

use std::time::Duration;

use surety_client::Client;
use surety_protocol::{
    CallState, CallSummary, Resolution, Run, RunId, RunPage, RunStatus, Until, excerpt,
};

use super::run::parse_json;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, notice, one_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// The runs that you may see, newest first
    List {
        /// Start after this run, for the next page
        #[arg(long, value_name = "RUN")]
        before: Option<RunId>,
    },
    /// A run as it stands, with its calls
    Show { run: RunId },
    /// Wait until a run has ended
    Wait {
        run: RunId,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// End a run, so that it gets no further credential
    Cancel { run: RunId },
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
enum Finding {
    /// It took effect, and stays charged
    Done,
    /// It took no effect: its charge is released, and the agent is told
    Unsent,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Timeout {
    /// How long to wait: seconds, or a time such as `90s` or `5m`
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) timeout: Duration,
}

pub(crate) fn parse_duration(text: &str) -> std::result::Result<Duration, &'static str> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .trim()
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    duration.ok_or("write seconds, or a time such as `90s`, `5m` or `2h`")
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client()?;
    match args.command {
        Command::List { before } => {
            let page = client.runs(before.as_ref()).await?;
            output.result(&page, || table(&page));
        }
        Command::Show { run } => return Ok(report(&client.run(&run).await?, output)),
        Command::Wait { run, timeout } => {
            return follow(&client, &run, Until::Ended, timeout, output).await;
        }
        Command::Cancel { run } => drop(report(&client.cancel(&run).await?, output)),
        Command::Resolve { run, step, outcome, reply } => {
            let resolution = match (outcome, reply) {
                (Finding::Done, reply) => Resolution::Done {
                    reply: parse_json("--reply", reply.as_deref().unwrap_or("{}"))?,
                },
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
    match report(&run, output) {
        Exit::Done if !run.status.has_ended() => {
            let doubt = if run.status == RunStatus::Queued {
                "no runtime has taken it: is one attested? "
            } else {
                ""
            };
            notice(&format!(
                "the wait is over, but the run goes on: {doubt}see `surety runs wait {id}`"
            ));
            Ok(Exit::Unavailable)
        }
        exit => Ok(exit),
    }
}

pub(super) fn report(run: &Run, output: Output) -> Exit {
    output.result(run, || describe(run));
    match run.status {
        RunStatus::Failed | RunStatus::Denied => Exit::Refused,
        RunStatus::Waiting => Exit::Waiting,
        _ => Exit::Done,
    }
}

fn describe(run: &Run) -> String {
    let mut lines = vec![
        format!("run      {}", run.run),
        format!("status   {}", run.status),
        format!("agent    {} {}", run.agent, run.digest),
        format!("for      {}, purpose {}", run.user, run.purpose),
    ];
    lines.extend(
        run.calls.iter().map(|call| format!("step {:<3} {}", call.step, describe_call(call))),
    );
    lines.extend(run.reason.iter().map(|reason| format!("reason   {reason}")));
    lines.extend(run.output.iter().map(|output| format!("output   {output}")));
    let unknown =
        run.calls.last().filter(|call| call.state == CallState::Unknown && call.fact.is_none());
    if let Some(CallSummary { idempotency_key: Some(key), step, .. }) = unknown {
        lines.push(format!("next     look for the Idempotency-Key {key} at the service, then run"));
        lines.push(format!(
            "         surety runs resolve {} --step {step} --outcome done|unsent",
            run.run
        ));
    }
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

pub(super) fn describe_call(call: &CallSummary) -> String {
    let fact = call.fact.as_ref().map(|fact| format!(" (to look up `{fact}`)")).unwrap_or_default();
    let arguments =
        call.arguments.as_ref().map(|json| format!(" {}", excerpt(&json.to_string(), 200)));
    let reason =
        call.reason.as_ref().map(|reason| format!(", {}", reason.code)).unwrap_or_default();
    format!("{}{}{fact}: {}{reason}", call.capability, arguments.unwrap_or_default(), call.state)
}

fn table(page: &RunPage) -> String {
    let row = |[run, status, created, agent, purpose, user]: [&str; 6]| {
        one_line(&format!("{run:<29} {status:<10} {created:<25} {agent:<14} {purpose:<18} {user}"))
            + "\n"
    };
    let mut text = row(["RUN", "STATUS", "CREATED", "AGENT", "PURPOSE", "USER"]);
    for run in &page.runs {
        let created = run.created.to_string();
        text += &row([
            run.run.as_str(),
            run.status.as_str(),
            &created,
            run.agent.as_str(),
            run.purpose.as_str(),
            &run.user,
        ]);
    }
    text.extend(page.next.iter().map(|next| format!("more: surety runs list --before {next}")));
    text
}
