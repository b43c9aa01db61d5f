//! `surety run`.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use surety_base::Name;
use surety_base::settings::file::read_text;
use surety_base::{AgentName, PurposeName, RunId};
use surety_cli::duration::Timeout;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::Output;
use surety_client::Client;
use surety_protocol::canonical::StrictJson;
use surety_protocol::{Run, RunRequest, Until};

use super::runs::{follow, progress, report};
use crate::connection::Connection;
use crate::delegation::Delegation;

/// Enough for a broker to restart, and short enough to report one that is down.
const START_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent, whose latest release runs
    agent: AgentName,
    /// Why it runs
    #[arg(long)]
    purpose: PurposeName,
    /// The agent's input, or `@FILE`
    #[arg(long, value_name = "JSON")]
    input: String,
    /// An id of your own: repeating the command with it starts nothing new
    #[arg(long)]
    id: Option<RunId>,
    /// An id of your own that groups runs, for `audit search` and `audit receipt`
    #[arg(long, value_name = "ID")]
    conversation: Option<Name>,
    /// Go on from this completed run of yours: the agent also gets what was said up to there
    #[arg(long, value_name = "RUN")]
    continues: Option<RunId>,
    /// Show a model's text as it comes, with the run's progress, on standard error
    #[arg(long)]
    stream: bool,
    /// Return as soon as the broker has accepted the run
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    delegation: Delegation,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let mut request =
        RunRequest::new(args.agent, args.purpose, parse_json("--input", &args.input)?);
    request.id = args.id.unwrap_or(request.id);
    request.conversation = args.conversation;
    (request.continues, request.stream) = (args.continues, args.stream);
    request.delegation = args.delegation.into();
    let client = args.connection.client().await?;
    let run = start(&client, &request, args.timeout.timeout.min(START_TIMEOUT)).await?;
    if args.detach {
        return Ok(report(&run, output));
    }
    let (mut left, started) = (args.timeout, Instant::now());
    if args.stream || (output == Output::Text && std::io::stderr().is_terminal()) {
        let _ = tokio::time::timeout(left.timeout, progress::show(&client, &run.run)).await;
        left.timeout = left.timeout.saturating_sub(started.elapsed());
    }
    follow(&client, &run.run, Until::Settled, left, output).await
}

async fn start(client: &Client, request: &RunRequest, timeout: Duration) -> Result<Run> {
    let started = Instant::now();
    let trace = std::env::var("TRACEPARENT").unwrap_or_default();
    loop {
        match client.start_run_in_trace(request, &trace).await {
            Err(error) if error.is_temporary() && started.elapsed() < timeout => {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Err(error) if error.is_temporary() => {
                let mut failure = Failure::from(error);
                failure.reason.message +=
                    &format!(" (add `--id {}` to repeat this safely)", request.id);
                return Err(failure);
            }
            answer => return Ok(answer?),
        }
    }
}

/// A flag's JSON, or with `@` a file's.
pub(super) fn parse_json(flag: &str, argument: &str) -> Result<Value> {
    let text = match argument.strip_prefix('@') {
        Some(path) => read_text(Path::new(path))?,
        None => argument.to_owned(),
    };
    let json = StrictJson::canonical(&text).map_err(|error| {
        Failure::usage(format!(
            "`{flag}` is not usable JSON: {error}; quote it like '{{\"name\": \"value\"}}'"
        ))
    })?;
    Ok(json.value().clone())
}

pub(super) fn parse_object(flag: &str, argument: &str) -> Result<Map<String, Value>> {
    match parse_json(flag, argument)? {
        Value::Object(members) => Ok(members),
        _ => Err(Failure::usage(format!("`{flag}` is not a JSON object: write it in braces"))),
    }
}
