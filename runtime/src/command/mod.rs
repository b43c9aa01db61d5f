//! The commands that run a runtime, for `surety-runtime` and `surety runtime`.

#[cfg(target_os = "linux")]
mod boot;
mod gateways;
mod host;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use surety_attestation::Attester;
use surety_attestation::device::Device;
use surety_base::settings::file::{folder_of, read_source};
use surety_cli::duration::Timeout;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::Output;
use surety_cli::program::Program;
use surety_cli::serving::{listen, serve_gracefully};
use surety_net::BrokerAddress;
use surety_project::archive::local::LocalPieces;
use surety_project::folder::load_with_pieces;
use surety_protocol::runtime::handshake::IssuedIdentity;

use crate::{Runtime, configuration_digest};

pub use settings::{DeviceSettings, Settings, SimulatorSettings};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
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
    /// Stop such a machine
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    PowerButton,
    #[command(flatten)]
    Internal(Internal),
}

// What a runtime starts its own program for. A doc comment here would replace that program's help.
#[derive(clap::Subcommand)]
pub enum Internal {
    /// Hold process agents' files and start their sandboxes
    #[command(hide = true)]
    Launcher,
}

impl Internal {
    pub fn execute(self) -> Result<Exit> {
        #[cfg(target_os = "linux")]
        crate::launcher::inside::serve().map_err(Failure::unavailable)?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub struct SettingsFile {
    /// The runtime's settings. Paths in them are relative to this file
    #[arg(long, default_value = "runtime.toml", value_name = "FILE")]
    pub config: PathBuf,
}

#[derive(clap::Args)]
pub struct AttestArgs {
    /// Also attest this local definition. Others are fetched from the broker when a run needs them
    #[arg(long = "agent", value_name = "DIR")]
    agents: Vec<PathBuf>,
    #[command(flatten)]
    file: SettingsFile,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    attest: AttestArgs,
    #[command(flatten)]
    timeout: Timeout,
}

/// Opens what the settings say to attest with. Only `surety` passes one that knows the simulators.
pub type OpenDevice = fn(&DeviceSettings) -> Result<Arc<dyn Attester>>;

impl Program for Command {
    async fn execute(self, output: Output) -> Result<Exit> {
        self.execute_with(open_hardware, output).await
    }

    fn logs_activity(&self) -> bool {
        match self {
            #[cfg(target_os = "linux")]
            Self::Boot(_) => true,
            other => matches!(other, Self::Serve(_)),
        }
    }

    fn needs_threads(&self) -> bool {
        !matches!(self, Self::Internal(_))
    }
}

impl Command {
    pub async fn execute_with(self, open: OpenDevice, output: Output) -> Result<Exit> {
        match self {
            Self::Check(args) => {
                let start = Start {
                    settings: args.file.load().await?,
                    open,
                    agents: args.agents,
                    timeout: Duration::ZERO,
                };
                let Attested { settings, runtime, identities } = start.attest().await?;
                settings.gateways.into_iter().try_for_each(|it| it.config(&runtime).map(drop))?;
                announce(&identities, output);
            }
            Self::Serve(ServeArgs { attest, timeout }) => {
                let start = Start {
                    settings: attest.file.load().await?,
                    open,
                    agents: attest.agents,
                    timeout: timeout.timeout,
                };
                return start.attest().await?.serve(output).await;
            }
            Self::Internal(command) => return command.execute(),
            Self::Digest { ca } => {
                // The address is no part of the digest.
                let digest =
                    configuration_digest(&BrokerAddress::load("https://broker.invalid", &ca)?);
                output.result(&json!({"configuration": digest}), || digest.to_string());
            }
            #[cfg(target_os = "linux")]
            Self::PowerButton => boot::power::press_the_button()?,
            #[cfg(target_os = "linux")]
            Self::Boot(file) => {
                let ended = boot::run(&file, open, output).await;
                ended.as_ref().err().into_iter().for_each(|why| output.failure(why));
                boot::power::power_off();
                return Ok(ended.unwrap_or_else(|why| why.exit));
            }
        }
        Ok(Exit::Done)
    }
}

impl SettingsFile {
    async fn load(&self) -> Result<Settings> {
        Settings::load(&read_source(&self.config)?, folder_of(&self.config)).await
    }
}

fn open_hardware(device: &DeviceSettings) -> Result<Arc<dyn Attester>> {
    if device.platform.is_simulated() {
        let why = format!(
            "`surety-runtime` has no simulators: run `surety runtime` for `{}`, or name real hardware",
            device.platform
        );
        return Err(device.source.error(&["platform"], why).into());
    }
    let opened = Device::open(device.platform.platform(), device.tcti.as_deref())?;
    Ok(Arc::new(
        device.metadata_url.as_deref().into_iter().fold(opened, Device::with_metadata_service),
    ))
}

/// All that a runtime needs to attest.
struct Start {
    settings: Settings,
    open: OpenDevice,
    /// Local definitions, which are attested ahead of their first runs.
    agents: Vec<PathBuf>,
    /// How long to wait for a broker that is not up yet.
    timeout: Duration,
}

struct Attested {
    settings: Settings,
    runtime: Runtime,
    identities: Vec<IssuedIdentity>,
}

impl Start {
    async fn attest(self) -> Result<Attested> {
        let attester = (self.open)(&self.settings.device)?;
        let mut pieces = LocalPieces::default();
        let definitions = self.agents.iter().map(|folder| load_with_pieces(folder, &mut pieces));
        let definitions = definitions.collect::<std::result::Result<Vec<_>, _>>()?;
        let attempt =
            || async { Ok(Runtime::attest(&self.settings.config, attester.clone()).await?) };
        let mut runtime = retry(self.timeout, attempt).await?;
        let mut identities = vec![runtime.identity().clone()];
        for definition in definitions {
            identities.push(runtime.preload(definition, &pieces).await?);
        }
        Ok(Attested { settings: self.settings, runtime, identities })
    }
}

impl Attested {
    async fn serve(self, output: Output) -> Result<Exit> {
        let Self { settings, mut runtime, identities } = self;
        for gateway in settings.gateways {
            let (address, config) = (gateway.address, gateway.config(&runtime)?);
            tokio::spawn(runtime.gateway(config).serve(listen(address).await?));
        }
        if let Some(address) = settings.health {
            tokio::spawn(runtime.serve_health(listen(address).await?));
        }
        serve_gracefully(
            async |stop| Ok(runtime.serve(stop).await?),
            || announce(&identities, output),
        )
        .await
    }
}

/// Waits up to `timeout` for something that is not up yet. A refusal is final.
async fn retry<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(failure) if failure.exit == Exit::Unavailable && started.elapsed() < timeout => {
                tracing::warn!("waiting to attest: {failure}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            done => return done,
        }
    }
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
