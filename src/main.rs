//! The `surety` command. Each subcommand is a module of `commands`.

mod commands;
mod connection;
mod delegation;
mod gateway_address;
mod loopback_redirect;
mod saved_login;
mod search;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    agent, alerts, approvals, audit, broker, changes, connections, demo, dev, entitlements, items,
    label, leases, login, mcp, policy, revoke, run, runs, runtime, secrets, standing, tools,
};
use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_cli::program::{Invocation, Program, parse};

/// With the system's allocator, a sixth of a broker's work is allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs AI agents in an attested sandbox, and releases credentials only on proof.
///
/// Exit codes: 0 done, 1 refused, failed or unsupported, 2 wrong usage or
/// unreadable input, 3 waiting for a person, 4 something needed is unavailable.
#[derive(Parser)]
#[command(name = "surety", version)]
struct Cli {
    #[command(flatten)]
    invocation: Invocation<Command>,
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
    Run(Box<run::Args>),
    /// List, follow, answer, cancel and settle runs
    Runs(runs::Args),
    /// Decide on the calls that wait for approval
    Approvals(approvals::Args),
    /// Review the changes that wait for a second person
    Changes(changes::Args),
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
    #[command(flatten)]
    Evidence(surety_verify::Command),
    #[command(flatten)]
    Internal(surety_runtime::command::Internal),
    /// Print a script that completes these commands in your shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Program for Command {
    async fn execute(self, output: Output) -> Result<Exit> {
        match self {
            Self::Demo => demo::execute(output).await,
            Self::Dev(args) => dev::execute(args, output).await,
            Self::Run(args) => run::execute(*args, output).await,
            Self::Runs(args) => runs::execute(args, output).await,
            Self::Approvals(args) => approvals::execute(args, output).await,
            Self::Standing(args) => standing::execute(args, output).await,
            Self::Revoke(args) => revoke::execute(args, output).await,
            Self::Revocations(args) => revoke::revocations(args, output).await,
            Self::Changes(args) => changes::execute(args, output).await,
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
            Self::Evidence(command) => command.execute(output).await,
            Self::Internal(command) => command.execute(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "surety", &mut script);
                let script = String::from_utf8_lossy(&script);
                output.result(&serde_json::json!({"script": script}), || script.to_string());
                Ok(Exit::Done)
            }
        }
    }

    fn logs_activity(&self) -> bool {
        match self {
            Self::Runtime(runtime::Command::Operate(command)) => command.logs_activity(),
            other => matches!(other, Self::Dev(_) | Self::Broker(broker::Command::Serve(_))),
        }
    }

    fn needs_threads(&self) -> bool {
        match self {
            Self::Evidence(command) => command.needs_threads(),
            other => !matches!(other, Self::Internal(_)),
        }
    }
}

fn main() -> ExitCode {
    parse::<Cli>().invocation.run(env!("CARGO_BIN_NAME"))
}
