//! The `surety` command. Each subcommand is a module of `commands`.

mod commands;
mod connection;
mod delegation;
mod failure;
mod files;
mod hardware;
mod output;
mod overrides;
mod project;
mod saved_login;
mod serving;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    agent, alerts, approvals, attest, audit, broker, connections, demo, dev, doctor, entitlements,
    items, label, leases, login, mcp, policy, revoke, run, runs, runtime, secrets, sim, standing,
    tools, verify,
};
use failure::{Exit, Failure, Result};
use output::Output;
use tokio::runtime::Builder;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// With the system's allocator, a sixth of a broker's work is allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as a main thread has. Unoptimised, the path of a call comes close to the default.
const STACK_BYTES: usize = 8 << 20;
/// A thread that reads stdin may never end.
const THREADS_PATIENCE: Duration = Duration::from_secs(1);

/// Runs AI agents as attested WebAssembly, and releases credentials only on proof.
///
/// Exit codes: 0 done, 1 refused, failed or unsupported, 2 wrong usage or
/// unreadable input, 3 waiting for a person, 4 something needed is unavailable.
#[derive(Parser)]
#[command(name = "surety", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
// Building every command's flags would take longer than checking a report does.
#[command(defer = true)]
enum Command {
    /// Watch an agent be attested, act and be refused
    Demo,
    /// Serve a project on this machine, with simulated hardware
    Dev(dev::Args),
    /// Delegate to an agent, and wait for its output
    Run(run::Args),
    /// List, follow, answer, cancel and settle runs
    Runs(runs::Args),
    /// Decide on the calls that wait for approval
    Approvals(approvals::Args),
    /// Delegate work that starts by a schedule or an event
    Standing(standing::Args),
    /// End authority at once
    Revoke(revoke::Args),
    /// List and lift revocations, and read their feed
    Revocations(revoke::RevocationsArgs),
    /// The attempts at what was never delegated, newest first
    Alerts(alerts::Args),
    /// Confirm the roles of a user who has not signed in lately
    #[command(subcommand)]
    Entitlements(entitlements::Command),
    /// Store and rotate the secrets that services take
    Secrets(secrets::Args),
    /// Connect your own account at a service
    Connections(connections::Args),
    /// The credentials that are out, and those still to be revoked
    Leases(leases::Args),
    /// What agents have kept for you: memories and artifacts
    Items(items::Args),
    /// The class of data that your outside agents have read at the gateways
    Label(label::Args),
    /// Check, test and explain a project's policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Sign in to a broker through your identity provider
    Login(login::Args),
    /// Bring in the tools of an MCP server or an OpenAPI file
    #[command(subcommand)]
    Tools(tools::Command),
    /// Speak MCP on stdin and stdout, and pass it to a gateway
    Mcp(mcp::Args),
    /// Start, build, compare, sign and release an agent
    #[command(subcommand)]
    Agent(agent::Command),
    /// Set up and serve a broker, and install a project at it
    #[command(subcommand)]
    Broker(broker::Command),
    /// Set up and serve a runtime
    #[command(subcommand)]
    Runtime(runtime::Command),
    /// Get and check receipts; search, export and erase the ledger
    Audit(Box<audit::Args>),
    /// Check attestation evidence: SEV-SNP, TPM or Azure
    Verify(Box<verify::Args>),
    /// Write this machine's evidence for a verifier's nonce
    Attest(attest::Args),
    /// Run a command with a simulated TPM, SEV-SNP processor or Azure VM
    Sim(sim::Args),
    /// Say what this machine can attest with, and what is missing
    Doctor(doctor::Args),
    /// Print a script that completes these commands in your shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn execute(self, output: Output) -> Result<Exit> {
        match self {
            Self::Demo => demo::execute(output).await,
            Self::Dev(args) => dev::execute(args, output).await,
            Self::Run(args) => run::execute(args, output).await,
            Self::Runs(args) => runs::execute(args, output).await,
            Self::Approvals(args) => approvals::execute(args, output).await,
            Self::Standing(args) => standing::execute(args, output).await,
            Self::Revoke(args) => revoke::execute(args, output).await,
            Self::Revocations(args) => revoke::revocations(args, output).await,
            Self::Alerts(args) => alerts::execute(args, output).await,
            Self::Entitlements(command) => entitlements::execute(command, output).await,
            Self::Secrets(args) => secrets::execute(args, output).await,
            Self::Connections(args) => connections::execute(args, output).await,
            Self::Leases(args) => leases::execute(args, output).await,
            Self::Items(args) => items::execute(args, output).await,
            Self::Label(args) => label::execute(args, output).await,
            Self::Policy(command) => policy::execute(command, output).await,
            Self::Login(args) => login::execute(args, output).await,
            Self::Tools(command) => tools::execute(command, output).await,
            Self::Mcp(args) => mcp::execute(args).await,
            Self::Agent(command) => agent::execute(command, output).await,
            Self::Broker(command) => broker::execute(command, output).await,
            Self::Runtime(command) => runtime::execute(command, output).await,
            Self::Audit(args) => audit::execute(*args, output).await,
            Self::Verify(args) => verify::execute(*args, output).await,
            Self::Attest(args) => attest::execute(&args, output),
            Self::Sim(args) => sim::execute(args, output).await,
            Self::Doctor(args) => Ok(doctor::execute(&args, output)),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "surety", &mut script);
                let script = String::from_utf8_lossy(&script);
                output.result(&serde_json::json!({"script": script}), || script.to_string());
                Ok(Exit::Done)
            }
        }
    }

    fn log_level(&self) -> Level {
        let serves = matches!(
            self,
            Self::Dev(_)
                | Self::Broker(broker::Command::Serve(_))
                | Self::Runtime(runtime::Command::Serve(_))
        );
        let asked = std::env::var("SURETY_LOG").ok().and_then(|level| level.parse().ok());
        asked.unwrap_or(if serves { Level::INFO } else { Level::ERROR })
    }
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
            Output::Json.failure_document(&Failure::usage(error.to_string().trim()));
        }
        error.exit()
    });
    // Libraries' own detail, such as a database driver's, holds what agents and services send.
    let level = cli.command.log_level();
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("surety", level);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    let log = log.with_max_level(level).log_internal_errors(false);
    match std::env::var("SURETY_LOG_FORMAT")
        .is_ok_and(|format| format.trim().eq_ignore_ascii_case("json"))
    {
        true => log.json().flatten_event(true).finish().with(filter).init(),
        false => log.finish().with(filter).init(),
    }

    let output = if cli.json { Output::Json } else { Output::Text };
    let mut threads = match &cli.command {
        Command::Verify(args) if !args.serves() => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let threads = threads.thread_stack_size(STACK_BYTES).enable_all().build();
    let result = threads.map_err(Failure::unavailable).and_then(|threads| {
        let result = threads.block_on(cli.command.execute(output));
        // A thread that has used the TSS crashes if it ends while `exit` tears OpenSSL down.
        threads.shutdown_timeout(THREADS_PATIENCE);
        result
    });
    let exit = result.unwrap_or_else(|failure| {
        output.failure(&failure);
        failure.exit
    });
    ExitCode::from(exit.code())
}
