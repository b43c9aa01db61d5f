//! `surety runtime`.

#[cfg(target_os = "linux")]
mod boot;
mod gateways;
mod host;
mod settings;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
pub(crate) use settings::{Machine, new_settings};
use surety_protocol::TenantId;
use surety_protocol::handshake::IssuedIdentity;
use surety_runtime::{Runtime, configuration_digest};

use super::runs::Timeout;
use super::verify::Trust;
use crate::connection::broker_address;
use crate::failure::{Exit, Result};
use crate::files::{as_seen_from, folder_of, read_source, write_public, wrong};
use crate::hardware::Hardware;
use crate::output::Output;
use crate::project::load_definition;
use crate::serving::{listen, serve_gracefully};

#[derive(clap::Subcommand)]
#[command(defer = true)]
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
    /// Print the configuration digest of a runtime that pins this CA, for a profile's `configurations`
    Digest {
        #[arg(long, env = "SURETY_CA", value_name = "FILE")]
        ca: PathBuf,
    },
    /// Start a machine from its image, as its first process
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Boot(SettingsFile),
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
            let profile = file.machine().await?.profile(&trust).await?;
            out.iter().try_for_each(|path| write_public(path, &profile))?;
            output.result(&json!({"profile": profile}), || match &out {
                Some(path) => format!(
                    "Wrote {0}. Install it with `surety broker apply DIR --profile {0}`.",
                    path.display()
                ),
                None => profile.clone(),
            });
        }
        Command::Check(args) => announce(
            &attest(&args.agents, &args.file.machine().await?, Duration::ZERO).await?.1,
            output,
        ),
        Command::Serve(args) => {
            let machine = args.attest.file.machine().await?;
            return serve(machine, &args.attest.agents, args.timeout.timeout, output).await;
        }
        Command::Digest { ca } => {
            // The address is no part of it.
            let digest = configuration_digest(&broker_address("https://broker.invalid", &ca)?);
            output.result(&json!({"configuration": digest}), || digest.to_string());
        }
        #[cfg(target_os = "linux")]
        Command::Boot(file) => {
            let ended = start_machine(&file, output).await;
            ended.as_ref().err().into_iter().for_each(|why| output.failure(why));
            boot::power_off();
            return Ok(ended.unwrap_or_else(|why| why.exit));
        }
    }
    Ok(Exit::Done)
}

async fn serve(
    machine: Machine,
    agents: &[PathBuf],
    patience: Duration,
    output: Output,
) -> Result<Exit> {
    let (runtime, identities) = attest(agents, &machine, patience).await?;
    for (address, gateway) in machine.gateways {
        tokio::spawn(runtime.gateway(gateway).serve(listen(address).await?));
    }
    if let Some(address) = machine.health {
        tokio::spawn(runtime.serve_health(listen(address).await?));
    }
    serve_gracefully(|stop| runtime.serve(stop), || announce(&identities, output)).await
}

#[cfg(target_os = "linux")]
async fn start_machine(file: &SettingsFile, output: Output) -> Result<Exit> {
    boot::prepare_machine()?;
    let source = read_source(&file.config)?;
    let host = patiently(Duration::from_secs(120), || settings::ask_host(&source)).await?;
    if host.print_evidence {
        let lines = hex::encode(settings::evidence_of(&source)?).into_bytes();
        let lines =
            lines.chunks(64).map(|line| format!("evidence: {}\n", String::from_utf8_lossy(line)));
        output.result(&(), || lines.collect());
        return Ok(Exit::Done);
    }
    serve(Machine::told(&source, folder_of(&file.config), host)?, &[], Duration::MAX, output).await
}

impl SettingsFile {
    async fn machine(&self) -> Result<Machine> {
        Machine::open(&read_source(&self.config)?, folder_of(&self.config)).await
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

/// Waits up to `patience` for something that is not up yet. A refusal is final.
async fn patiently<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(failure) if failure.exit == Exit::Unavailable && started.elapsed() < patience => {
                tracing::warn!("waiting to attest: {failure}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            done => return done,
        }
    }
}

async fn attest(
    agents: &[PathBuf],
    machine: &Machine,
    patience: Duration,
) -> Result<(Runtime, Vec<IssuedIdentity>)> {
    let definitions =
        agents.iter().map(|folder| load_definition(folder)).collect::<Result<Vec<_>>>()?;
    let mut runtime = patiently(patience, || machine.attest()).await?;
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
