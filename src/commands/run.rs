//! `surety run`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;
use surety_client::Client;
use surety_protocol::canonical::CanonicalJson;
use surety_protocol::{AgentName, Name, PurposeName, Run, RunId, RunRequest, Until};

use super::runs::{Timeout, follow, report};
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::files::read_text;
use crate::output::Output;

/// Enough for a broker to restart, and short enough to report one that is down.
const START_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent, whose latest release runs
    agent: AgentName,
    /// Why it runs
    #[arg(long)]
    purpose: PurposeName,
    /// What it may touch, such as `payment/pay_1` or `payment/*`
    #[arg(long = "resource", value_name = "RESOURCE")]
    resources: Vec<String>,
    /// A cap on one of the run's totals, such as `amount=500` or `calls=3`
    #[arg(long = "limit", value_name = "NAME=N", value_parser = parse_limit)]
    limits: Vec<(Name, u64)>,
    /// The agent's input, or `@FILE`
    #[arg(long, value_name = "JSON")]
    input: String,
    /// An id of your own: repeating the command with it starts nothing new
    #[arg(long)]
    id: Option<RunId>,
    /// Return as soon as the broker has accepted the run
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let mut request =
        RunRequest::new(args.agent, args.purpose, parse_json("--input", &args.input)?);
    request.id = args.id.unwrap_or(request.id);
    request.resources = args.resources;
    request.limits = strictest(args.limits);
    let client = args.connection.client()?;
    let run = start(&client, &request, args.timeout.timeout.min(START_PATIENCE)).await?;
    if args.detach {
        return Ok(report(&run, output));
    }
    follow(&client, &run.run, Until::Settled, args.timeout, output).await
}

async fn start(client: &Client, request: &RunRequest, patience: Duration) -> Result<Run> {
    let started = Instant::now();
    loop {
        match client.start_run(request).await {
            Err(error) if error.is_temporary() && started.elapsed() < patience => {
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
    let json = CanonicalJson::parse(&text).map_err(|error| {
        Failure::usage(format!(
            "`{flag}` is not usable JSON: {error}; quote it like '{{\"name\": \"value\"}}'"
        ))
    })?;
    Ok(json.value().clone())
}

fn parse_limit(text: &str) -> std::result::Result<(Name, u64), &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(name, most)| name.trim().parse().ok().zip(most.trim().parse().ok()));
    parsed.ok_or("write a name and a whole number, like `amount=500`")
}

/// A limit that is given twice holds both times.
fn strictest(limits: Vec<(Name, u64)>) -> BTreeMap<Name, u64> {
    let mut lowest = BTreeMap::new();
    for (name, most) in limits {
        let known = lowest.entry(name).or_insert(most);
        *known = most.min(*known);
    }
    lowest
}
