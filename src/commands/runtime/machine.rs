//! A runtime's settings with the machine that they name, which here may be a simulator.

use std::path::Path;

use surety_attestation::{Expected, Profile, Timestamp};
use surety_base::settings::Source;
use surety_cli::failure::{Failure, Result};
use surety_hw_sim::{Builder, Fault};
use surety_runtime::command::{DeviceSettings, Settings};
use surety_runtime::{Config, Runtime, configuration_digest};
use surety_verify::machine::{Access, Opened};
use surety_verify::verify::Trust;

pub(crate) struct Machine {
    config: Config,
    hardware: Opened,
}

impl Machine {
    pub(crate) async fn open(source: &Source, folder: &Path) -> Result<Self> {
        let Settings { config, device, .. } = Settings::load(source, folder).await?;
        Ok(Self { config, hardware: open_device(&device)? })
    }

    /// The platform profile that accepts this simulator, with this binary and this configuration.
    pub(crate) fn simulators_profile(&self) -> Option<String> {
        let Opened::Simulated(simulator) = &self.hardware else { return None };
        let profile = simulator
            .broker_profile(&self.config.tenant, configuration_digest(&self.config.broker));
        Some(profile.replacen("\ntenants = ", &format!("\n{}tenants = ", self.kind()), 1))
    }

    /// The line of a profile that says which kind of machine it is for.
    fn kind(&self) -> &'static str {
        if self.config.processes { "processes = true\n" } else { "" }
    }

    /// For a real machine, a draft from its evidence as it is now.
    pub(crate) async fn profile(&self, trust: &Trust) -> Result<String> {
        if let Some(profile) = self.simulators_profile() {
            return Ok(profile);
        }
        let binding = surety_attestation::nonce_binding(b"a draft profile");
        let evidence = self.hardware.attester().attest(&binding).map_err(Failure::unavailable)?;
        let mut expected = Expected::binding(&binding);
        // It comes from this machine's own TPM.
        expected.trusts_attestation_key = true;
        let verdict = trust.checker()?.judge(evidence, &expected, Timestamp::now()).await;
        let genuine = verdict
            .reason
            .map_or(Ok(verdict.genuine), Err)?
            .ok_or_else(|| Failure::unavailable("no evidence"))?;
        let draft = Profile::draft_enrolling(&genuine, self.config.enrolment_secret.as_ref())?;
        let (tenant, configuration) =
            (&self.config.tenant, configuration_digest(&self.config.broker));
        Ok(format!(
            "{}tenants = [\"{tenant}\"]\nconfigurations = [\"{configuration}\"]\n\n{draft}",
            self.kind(),
        ))
    }

    pub(crate) async fn attest(&self) -> Result<Runtime> {
        Ok(Runtime::attest(&self.config, self.hardware.attester()).await?)
    }
}

pub(super) fn open_device(device: &DeviceSettings) -> Result<Opened> {
    let simulator = &device.simulator;
    let fault = simulator.fault.as_deref().map(str::parse::<Fault>).transpose();
    let fault = fault.map_err(|why| device.source.error(&["simulator", "fault"], why))?;
    let access = Access { tcti: device.tcti.clone(), metadata_url: device.metadata_url.clone() };
    Opened::open(device.platform, &access, |builder| {
        let builder = fault.into_iter().fold(builder.state(&simulator.state), Builder::fault);
        if simulator.without_certificates { builder.without_certificates() } else { builder }
    })
}
