//! The profiles that accept a simulated machine when it has no fault.

use surety_attestation::{Digest, TenantId, to_pem};

use crate::Simulator;
use crate::snp::CURRENT_TCB;
use crate::tpm::Boot;

impl Simulator {
    /// The TOML of a profile for verifying its evidence. It enrols the attestation
    /// key itself, since a file cannot answer an activation.
    pub fn profile(&self) -> String {
        let key = self
            .tpm
            .iter()
            .map(|tpm| format!("enrolment.attestation_keys = [\"{}\"]\n", tpm.key_id));
        self.profile_with(&key.collect::<String>())
    }

    /// The TOML of a profile for a broker, which ties the attestation key to its EK by activation.
    #[doc(hidden)]
    pub fn broker_profile(&self, tenant: &TenantId, configuration: Digest) -> String {
        self.profile_with(&format!(
            "tenants = [\"{tenant}\"]\nconfigurations = [\"{configuration}\"]\nclearance = \"restricted\"\n"
        ))
    }

    fn profile_with(&self, settings: &str) -> String {
        let pem = |der| format!("\"\"\"\n{}\"\"\"", to_pem("CERTIFICATE", der));
        let mut text = format!(
            "# Trusts one simulated machine. A production broker refuses it.\nplatform = \"{}\"\nsimulated = true\n{settings}",
            self.platform
        );
        if let Some(endorsement) = self.endorsement() {
            let keys: Vec<String> = endorsement.key_ids.iter().map(Digest::to_string).collect();
            text += &format!("enrolment.endorsement_keys = {keys:?}\n");
        }
        if let Some(processor) = &self.processor {
            let [bootloader, tee, .., snp, microcode] = CURRENT_TCB;
            text += &format!(
                r#"enrolment.chips = ["{}"]

[snp]
measurements = ["{}"]
minimum_tcb = {{ bootloader = {bootloader}, tee = {tee}, snp = {snp}, microcode = {microcode} }}
vmpl = 0
host_data = ["{}"]
policy_may_allow = ["smt"]
revocation = "required"
root = {}
"#,
                hex::encode(processor.chip_id),
                hex::encode(self.measurement),
                hex::encode([0; 32]),
                pem(&processor.root),
            );
        }
        if self.tpm.is_some() {
            text += "\n[tpm]\n";
            text.extend(
                self.endorsement()
                    .map(|it| format!("revocation = \"any\"\nroots = {}\n", pem(&it.root))),
            );
            text += "\n[[tpm.pcrs]]\n";
            let firmware_pcrs = (0..8).zip(Boot::of(&self.measurement).pcrs());
            text.extend(
                firmware_pcrs
                    .map(|(index, value)| format!("sha256.{index} = \"{}\"\n", hex::encode(value))),
            );
        }
        text
    }
}
