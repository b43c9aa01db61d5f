//! `runtime.toml`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use surety_base::settings::file::{read_secret, read_text};
use surety_base::settings::{Bounded, Format, SecretSource, Source};
use surety_base::{AgentName, TenantId};
use surety_cli::failure::Result;
use surety_cli::hardware::Hardware;
use surety_net::BrokerAddress;
use url::Url;

use super::gateways::{GatewaySettings, Listener};
use super::host::{Host, HostSettings};
use crate::Config;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSettings {
    #[serde(default, rename = "format")]
    _format: Format,
    broker: Option<String>,
    ca: PathBuf,
    tenant: Option<TenantId>,
    host: Option<Host>,
    metadata_url: Option<Url>,
    health_listen: Option<SocketAddr>,
    platform: Hardware,
    tcti: Option<String>,
    enrolment_secret: Option<SecretSource>,
    #[serde(default = "Bounded::of::<32>")]
    workers: Bounded<1, 4096>,
    #[serde(default = "Bounded::of::<2048>")]
    runs: Bounded<1, 8192>,
    #[serde(default = "Bounded::of::<4096>")]
    waiting_memory_mib: Bounded<0, 1_048_576>,
    #[serde(default)]
    processes: bool,
    #[serde(default)]
    simulator: SimulatorSettings,
    #[serde(default)]
    gateways: BTreeMap<AgentName, GatewaySettings>,
}

pub struct Settings {
    pub config: Config,
    pub device: DeviceSettings,
    pub(super) health: Option<SocketAddr>,
    pub(super) gateways: Vec<Listener>,
}

/// What the runtime attests with.
pub struct DeviceSettings {
    pub platform: Hardware,
    pub tcti: Option<String>,
    pub metadata_url: Option<String>,
    pub simulator: SimulatorSettings,
    /// The file that they are from, so that an error can name a line.
    pub source: Source,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SimulatorSettings {
    pub state: PathBuf,
    pub fault: Option<String>,
    pub without_certificates: bool,
}

impl Default for SimulatorSettings {
    fn default() -> Self {
        Self { state: "simulator".into(), fault: None, without_certificates: false }
    }
}

impl DeviceSettings {
    pub(super) fn read(source: &Source, folder: &Path) -> Result<Self> {
        let RawSettings { platform, tcti, metadata_url, mut simulator, .. } = source.parse()?;
        if simulator.fault.is_some() && !platform.is_simulated() {
            let why = format!(
                "`{platform}` is not a simulator, so it would attest with no fault: remove this, or name a simulator"
            );
            return Err(source.error(&["simulator", "fault"], why).into());
        }
        simulator.state = folder.join(&simulator.state);
        let metadata_url = metadata_url.map(String::from);
        Ok(Self { platform, tcti, metadata_url, simulator, source: source.clone() })
    }
}

pub(super) async fn ask_host(source: &Source) -> Result<HostSettings> {
    let RawSettings { host, metadata_url, .. } = source.parse()?;
    match host {
        Some(host) => {
            let settings = host.settings(metadata_url.as_ref()).await?;
            Ok(HostSettings { is_a_cloud: !matches!(host, Host::Qemu), ..settings })
        }
        None => Ok(HostSettings::default()),
    }
}

impl Settings {
    /// Paths are relative to `folder`.
    pub async fn load(source: &Source, folder: &Path) -> Result<Self> {
        Self::with_host(source, folder, ask_host(source).await?)
    }

    /// The file's own settings override the host's.
    pub(super) fn with_host(source: &Source, folder: &Path, host: HostSettings) -> Result<Self> {
        let settings: RawSettings = source.parse()?;
        let missing = |key| {
            source.error(
                &[],
                format!("`{key}` is missing: set it here, or in the settings that a `host` gives"),
            )
        };
        let broker = settings.broker.or(host.broker).ok_or_else(|| missing("broker"))?;
        let ca = folder.join(&settings.ca);
        let pem = read_text(&ca).map_err(|why| source.error(&["ca"], why))?;
        surety_net::tls::certificates(&pem).map_err(|why| source.error(&["ca"], why))?;
        let secret = settings.enrolment_secret.map(|place| read_secret(&place, folder)).transpose();
        let config = Config {
            broker: BrokerAddress::new(&broker, &pem)
                .map_err(|why| source.error(&["broker"], why))?,
            tenant: settings.tenant.or(host.tenant).ok_or_else(|| missing("tenant"))?,
            enrolment_secret: secret
                .map_err(|why| source.error(&["enrolment_secret"], why))?
                .or(host.enrolment_secret.map(|it| it.0)),
            workers: settings.workers.get() as usize,
            runs: settings.runs.get().max(settings.workers.get()) as usize,
            waiting_bytes: (settings.waiting_memory_mib.get() << 20) as usize,
            processes: settings.processes,
        };
        let gateways = settings.gateways.into_iter().map(|(name, gateway)| {
            gateway
                .open(&name, folder)
                .map_err(|(key, why)| source.error(&["gateways", name.as_str(), key], why))
        });
        Ok(Self {
            config,
            device: DeviceSettings::read(source, folder)?,
            health: settings.health_listen,
            gateways: gateways.collect::<std::result::Result<_, _>>()?,
        })
    }
}
