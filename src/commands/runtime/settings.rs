//! `runtime.toml`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use surety_attestation::{Expected, Profile, Timestamp};
use surety_hw_sim::{Builder, Fault};
use surety_protocol::settings::{Bounded, Format, SecretSource, Source};
use surety_protocol::{AgentName, TenantId};
use surety_runtime::{Config, GatewayConfig, Runtime, configuration_digest};
use url::Url;

use super::gateways::GatewaySettings;
use super::host::{Host, HostSettings};
use crate::commands::verify::Trust;
use crate::connection::broker_address;
use crate::failure::{Failure, Result};
use crate::files::{read_secret, read_text};
use crate::hardware::{Hardware, Opened};
use crate::overrides::quoted;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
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
    #[serde(default)]
    simulator: Simulator,
    #[serde(default)]
    gateways: BTreeMap<AgentName, GatewaySettings>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Simulator {
    state: Option<PathBuf>,
    fault: Option<String>,
    #[serde(default)]
    without_certificates: bool,
}

/// A runtime's configuration, and the machine that it attests with.
pub(crate) struct Machine {
    config: Config,
    hardware: Opened,
    pub(super) health: Option<SocketAddr>,
    pub(super) gateways: Vec<(SocketAddr, GatewayConfig)>,
}

pub(crate) fn new_settings(
    broker: &str,
    ca: &Path,
    tenant: &TenantId,
    platform: Hardware,
) -> String {
    let (broker, ca, tenant) = (quoted(broker), quoted(ca.display()), quoted(tenant));
    format!(
        "format = 1\nbroker = {broker}\nca = {ca}\ntenant = {tenant}\nplatform = \"{platform}\"\n"
    )
}

pub(super) async fn ask_host(source: &Source) -> Result<HostSettings> {
    let Settings { host, metadata_url, .. } = source.parse()?;
    match host {
        Some(host) => host.settings(metadata_url.as_ref()).await,
        None => Ok(HostSettings::default()),
    }
}

/// For a verifier with the nonce `00`, in CBOR.
pub(super) fn evidence_of(source: &Source) -> Result<Vec<u8>> {
    let Settings { platform, tcti, .. } = source.parse()?;
    let evidence = platform
        .open(tcti.as_deref(), |simulator| simulator)?
        .attester()
        .attest(&surety_attestation::nonce_binding(&[0]));
    Ok(evidence.map_err(Failure::unavailable)?.to_cbor()?)
}

impl Machine {
    pub(crate) async fn open(source: &Source, folder: &Path) -> Result<Self> {
        Self::told(source, folder, ask_host(source).await?)
    }

    /// The file's own settings go before the host's.
    pub(super) fn told(source: &Source, folder: &Path, host: HostSettings) -> Result<Self> {
        let settings: Settings = source.parse()?;
        let missing = |key| {
            source.error(
                &[],
                format!("`{key}` is missing: set it here, or in the settings that a `host` gives"),
            )
        };
        let broker = settings.broker.or(host.broker).ok_or_else(|| missing("broker"))?;
        let ca = folder.join(&settings.ca);
        let pem = read_text(&ca).map_err(|why| source.error(&["ca"], why))?;
        surety_client::certificates(&pem).map_err(|why| source.error(&["ca"], why))?;
        let secret = settings.enrolment_secret.map(|place| read_secret(&place, folder)).transpose();
        let config = Config {
            broker: broker_address(&broker, &ca).map_err(|why| source.error(&["broker"], why))?,
            tenant: settings.tenant.or(host.tenant).ok_or_else(|| missing("tenant"))?,
            enrolment_secret: secret
                .map_err(|why| source.error(&["enrolment_secret"], why))?
                .or(host.enrolment_secret.map(|it| it.0)),
            workers: settings.workers.get() as usize,
        };
        let fault = settings.simulator.fault.map(|name| name.parse::<Fault>()).transpose();
        let fault = fault.map_err(|why| source.error(&["simulator", "fault"], why))?;
        let Simulator { state, without_certificates, .. } = settings.simulator;
        let hardware = settings.platform.open(settings.tcti.as_deref(), |simulator| {
            let simulator = simulator.state(folder.join(state.unwrap_or("simulator".into())));
            let simulator = fault.into_iter().fold(simulator, Builder::fault);
            if without_certificates { simulator.without_certificates() } else { simulator }
        })?;
        let gateways = settings.gateways.into_iter().map(|(name, gateway)| {
            gateway
                .open(&name, folder)
                .map_err(|(key, why)| source.error(&["gateways", name.as_str(), key], why))
        });
        Ok(Self {
            config,
            hardware,
            health: settings.health_listen,
            gateways: gateways.collect::<std::result::Result<_, _>>()?,
        })
    }

    /// The platform profile that accepts this simulator, with this binary and this configuration.
    pub(crate) fn simulators_profile(&self) -> Option<String> {
        let Opened::Simulated(simulator) = &self.hardware else { return None };
        Some(
            simulator
                .broker_profile(&self.config.tenant, configuration_digest(&self.config.broker)),
        )
    }

    /// For a real machine, a draft from its evidence as it is now.
    pub(crate) async fn profile(&self, trust: &Trust) -> Result<String> {
        if let Some(profile) = self.simulators_profile() {
            return Ok(profile);
        }
        let binding = surety_attestation::nonce_binding(b"a draft profile");
        let evidence = self.hardware.attester().attest(&binding).map_err(Failure::unavailable)?;
        let verdict =
            trust.judge()?.judge(evidence, &Expected::binding(&binding), Timestamp::now()).await;
        let genuine = verdict
            .reason
            .map_or(Ok(verdict.genuine), Err)?
            .ok_or_else(|| Failure::unavailable("no evidence"))?;
        let (tenant, configuration) =
            (&self.config.tenant, configuration_digest(&self.config.broker));
        Ok(format!(
            "tenants = [\"{tenant}\"]\nconfigurations = [\"{configuration}\"]\n\n{}",
            Profile::draft(&genuine)?
        ))
    }

    pub(crate) async fn attest(&self) -> Result<Runtime> {
        Ok(Runtime::attest(&self.config, self.hardware.attester()).await?)
    }
}
