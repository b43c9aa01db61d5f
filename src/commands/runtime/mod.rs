//! `surety runtime`.

mod gateways;
mod settings;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
pub(crate) use settings::{Machine, new_settings};
use surety_protocol::TenantId;
use surety_protocol::handshake::IssuedIdentity;
use surety_runtime::Runtime;

use super::runs::Timeout;
use super::verify::Trust;
use crate::connection::broker_address;
use crate::failure::{Exit, Result};
use crate::files::{as_seen_from, folder_of, read_source, write_public, wrong};
use crate::hardware::Hardware;
use crate::output::Output;
use crate::project::load_definition;
use crate::serving::{listen, serve_runs};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a runtime's settings
    Init(InitArgs),
    /// Print a platform profile that accepts this machine as it is now
    Profile {
        /// Write it to this file instead
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        trust: Trust,
        #[command(flatten)]
        file: SettingsFile,
    },
    /// Attest once, and print the identities or the reason for refusal
    Check(AttestArgs),
    /// Attest, then execute runs until stopped
    Serve(ServeArgs),
}

#[derive(clap::Args)]
pub(crate) struct SettingsFile {
    /// The runtime's settings. Paths in them are relative to this file
    #[arg(long, default_value = "runtime.toml", value_name = "FILE")]
    config: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct InitArgs {
    /// The broker's address
    #[arg(long, env = "SURETY_URL")]
    url: String,
    /// The broker's CA certificate
    #[arg(long, env = "SURETY_CA", value_name = "FILE")]
    ca: PathBuf,
    /// The tenant whose runs it executes
    #[arg(long, default_value = "default")]
    tenant: TenantId,
    /// What it attests with
    #[arg(long, default_value = "auto", ignore_case = true)]
    platform: Hardware,
    #[command(flatten)]
    file: SettingsFile,
}

#[derive(clap::Args)]
pub(crate) struct AttestArgs {
    /// Also attest this local definition. Others are fetched from the broker when a run needs them
    #[arg(long = "agent", value_name = "DIR")]
    agents: Vec<PathBuf>,
    #[command(flatten)]
    file: SettingsFile,
}

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    attest: AttestArgs,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Init(args) => init(&args, output)?,
        Command::Profile { out, trust, file } => {
            let profile = file.machine()?.profile(&trust).await?;
            out.iter().try_for_each(|path| write_public(path, &profile))?;
            output.result(&json!({"profile": profile}), || match &out {
                Some(path) => format!(
                    "Wrote {0}. Install it with `surety broker apply DIR --profile {0}`.",
                    path.display()
                ),
                None => profile.clone(),
            });
        }
        Command::Check(args) => {
            announce(&attest(&args, &args.file.machine()?, Duration::ZERO).await?.1, output)
        }
        Command::Serve(args) => {
            let machine = args.attest.file.machine()?;
            let (runtime, identities) =
                attest(&args.attest, &machine, args.timeout.timeout).await?;
            for (address, gateway) in machine.gateways {
                tokio::spawn(runtime.gateway(gateway).serve(listen(address).await?));
            }
            return serve_runs(runtime, || announce(&identities, output)).await;
        }
    }
    Ok(Exit::Done)
}

impl SettingsFile {
    fn machine(&self) -> Result<Machine> {
        Machine::open(&read_source(&self.config)?, folder_of(&self.config))
    }
}

fn init(args: &InitArgs, output: Output) -> Result<()> {
    let config = &args.file.config;

    if config.exists() {
        return Err(wrong(config)("this runtime is set up already: edit the file, or delete it"));
    }
    let broker = broker_address(&args.url, &args.ca)?;
    write_public(
        config,
        new_settings(
            &broker.origin(),
            &as_seen_from(folder_of(config), &args.ca)?,
            &args.tenant,
            args.platform,
        ),
    )?;
    output.result(&json!({"config": config.to_string_lossy()}), || {
        format!(
            "Wrote {0}.\nNext: `surety runtime profile --config {0} --out FILE`.",
            config.display()
        )
    });
    Ok(())
}

/// Waits up to `patience` for a broker that is not up yet. A refusal is final.
async fn attest(
    args: &AttestArgs,
    machine: &Machine,
    patience: Duration,
) -> Result<(Runtime, Vec<IssuedIdentity>)> {
    let definitions =
        args.agents.iter().map(|folder| load_definition(folder)).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let mut runtime = loop {
        match machine.attest().await {
            Err(failure) if failure.exit == Exit::Unavailable && started.elapsed() < patience => {
                tracing::warn!("waiting to attest: {failure}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            attested => break attested?,
        }
    };
    let mut identities = vec![runtime.identity().clone()];
    for definition in definitions {
        identities.push(runtime.preload(definition).await?);
    }
    Ok((runtime, identities))
}

fn announce(identities: &[IssuedIdentity], output: Output) {
    output.result(&json!({"identities": identities}), || identities.iter().map(describe).collect());
}

fn describe(identity: &IssuedIdentity) -> String {
    let IssuedIdentity { spiffe_id, trust, .. } = identity;
    format!(
        "Attested on {}{}: {spiffe_id}\n",
        if trust.simulated { "simulated " } else { "" },
        trust.platform
    )
}
