//! `runtime.toml`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use surety_hw_sim::{Fault, SimulatedSnp};
use surety_protocol::settings::{Bounded, Format, SecretSource, Source};
use surety_protocol::{Code, TenantId};
use surety_runtime::{Config, Runtime, configuration_digest};

use crate::connection::broker_address;
use crate::failure::{Failure, Result};
use crate::files::{read_secret, read_text};
use crate::overrides::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Platform {
    /// A simulated AMD SEV-SNP processor
    SimSnp,
    #[value(hide = true)]
    SimTpm,
    #[value(hide = true)]
    Swtpm,
}

impl Platform {
    pub(crate) fn require_supported(self) -> Result<()> {
        match self {
            Self::SimSnp => Ok(()),
            _ => Err(Failure::new(
                Code::UnsupportedEvidence,
                "this release has no TPM support: use `sim-snp`",
            )),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default, rename = "format")]
    _format: Format,
    broker: String,
    ca: PathBuf,
    tenant: TenantId,
    platform: Platform,
    enrolment_secret: Option<SecretSource>,
    #[serde(default = "Bounded::of::<32>")]
    workers: Bounded<1, 4096>,
    #[serde(default)]
    simulator: Simulator,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Simulator {
    state: Option<PathBuf>,
    fault: Option<String>,
}

/// A runtime's configuration, and the machine that it attests with.
pub(crate) struct Machine {
    config: Config,
    processor: Arc<SimulatedSnp>,
}

pub(crate) fn new_settings(broker: &str, ca: &Path, tenant: &TenantId) -> String {
    let (broker, ca, tenant) = (quoted(broker), quoted(ca.display()), quoted(tenant));
    format!("format = 1\nbroker = {broker}\nca = {ca}\ntenant = {tenant}\nplatform = \"sim-snp\"\n")
}

impl Machine {
    pub(crate) fn open(source: &Source, folder: &Path) -> Result<Self> {
        let settings: Settings = source.parse()?;
        settings.platform.require_supported()?;
        let ca = folder.join(&settings.ca);
        let pem = read_text(&ca).map_err(|why| source.error(&["ca"], why))?;
        surety_client::certificates(&pem).map_err(|why| source.error(&["ca"], why))?;
        let secret = settings.enrolment_secret.map(|place| read_secret(&place, folder)).transpose();
        let config = Config {
            broker: broker_address(&settings.broker, &ca)
                .map_err(|why| source.error(&["broker"], why))?,
            tenant: settings.tenant,
            enrolment_secret: secret.map_err(|why| source.error(&["enrolment_secret"], why))?,
            workers: settings.workers.get() as usize,
        };
        let fault = settings.simulator.fault.map(|name| name.parse::<Fault>()).transpose();
        let fault = fault.map_err(|why| source.error(&["simulator", "fault"], why))?;
        let processor = SimulatedSnp::open(
            folder.join(settings.simulator.state.unwrap_or("simulator".into())),
        )?;
        Ok(Self {
            config,
            processor: Arc::new(fault.into_iter().fold(processor, SimulatedSnp::with_fault)),
        })
    }

    /// The platform profile that accepts this machine, with this binary and this configuration.
    pub(crate) fn profile(&self) -> Result<String> {
        Ok(self
            .processor
            .profile(&self.config.tenant, configuration_digest(&self.config.broker))?)
    }

    pub(crate) async fn attest(&self) -> Result<Runtime> {
        Ok(Runtime::attest(&self.config, self.processor.clone()).await?)
    }
}
