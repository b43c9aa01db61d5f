//! `surety dev`.

mod issuer;
mod payments;
mod process_machine;
mod reload;
mod script;
mod scripted_model;
mod sign_in;
mod stack;
mod state;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;

use futures_util::{FutureExt, TryFutureExt};
use reload::Watch;
use surety_base::Name;
use surety_cli::failure::{Exit, Result};
use surety_cli::hardware::Hardware;
use surety_cli::output::Output;
use surety_cli::serving::serve_gracefully;
use surety_hw_sim::Fault;
use surety_project::overrides::Override;

pub(crate) use stack::Stack;
pub(crate) use state::{Ready, STATE_FOLDER};

const TENANT: &str = "dev";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds `surety.toml`
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The simulated hardware that the runtime attests with
    #[arg(long, default_value = "sim-snp", ignore_case = true, value_parser = Hardware::simulated_parser())]
    platform: Hardware,
    /// Put a fault in its evidence, to see the broker refuse it
    #[arg(long, value_name = "NAME", long_help = surety_verify::machine::FAULT_HELP)]
    fault: Option<Fault>,
    /// Where keys, the database and the simulated machine are kept
    #[arg(long, default_value = STATE_FOLDER, env = "SURETY_STATE", value_name = "DIR")]
    state: PathBuf,
    /// A `postgres://` URL [default: surety.db in the state folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where the broker listens [default: a free loopback port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Change a setting of `surety.toml`, or with `broker.` or `runtime.` one of theirs
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<Override>,
    /// Do not install the project again when its files change
    #[arg(long)]
    no_reload: bool,
}

impl Args {
    pub(crate) fn new(dir: PathBuf, state: PathBuf) -> Self {
        Self {
            dir,
            state,
            platform: Hardware::SimSnp,
            fault: None,
            database: None,
            listen: None,
            overrides: Vec::new(),
            no_reload: true,
        }
    }
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    // Before the project is read, so that no change falls between the two.
    let watch = Watch::of(&args.dir);
    let (stack, runtime) = Stack::start(&args).await?;
    let serve = async |stop: Pin<Box<dyn Future<Output = ()>>>| {
        let stop = stop.shared();
        let ordinary = runtime.serve(stop.clone()).err_into();
        tokio::try_join!(ordinary, stack.installer.process_machine.serve(stop)).map(drop)
    };
    tokio::select! {
        ended = serve_gracefully(serve, || output.result(&stack.ready, || describe(&stack.ready))) => ended,
        never = watch.reload(&stack.installer), if !args.no_reload => match never {},
    }
}

fn describe(ready: &Ready) -> String {
    let users: Vec<&str> = ready.tokens.keys().map(Name::as_str).collect();
    let samples = ready.samples.iter().map(|(name, url)| format!("  sample   {name} at {url}\n"));
    let gateways = ready
        .gateways
        .iter()
        .map(|(name, url)| format!("  gateway  {name} at {url}/mcp, and its models at {url}/v1\n"));
    format!(
        "Ready, on simulated hardware. Stop with Ctrl-C.\n  \
         console  {}\n  broker   {}\n  ca       {}\n  jwks     {}\n{}  users    {} (`--as USER`; the default is {})\n\
         In another terminal: surety run AGENT --purpose PURPOSE --resource RESOURCE --input JSON",
        ready.console_link,
        ready.url,
        ready.ca.display(),
        ready.jwks,
        samples.chain(gateways).collect::<String>(),
        users.join(", "),
        ready.default_user,
    )
}
