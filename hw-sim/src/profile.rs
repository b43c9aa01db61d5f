//! The profiles that accept a simulated machine when it has no fault.

use surety_attestation::{Digest, TenantId, to_pem};

use crate::Simulator;
use crate::nitro::pcrs_after;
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
minimum_tcb.milan = {{ bootloader = {bootloader}, tee = {tee}, snp = {snp}, microcode = {microcode} }}
vmpl = 0
host_data = ["{}"]
policy_may_allow = ["smt"]
revocation = "required"
alias_check = "required"
root = {}
"#,
                hex::encode(processor.chip_id),
                hex::encode(self.measurement),
                hex::encode([0; 32]),
                pem(&processor.root),
            );
        }
        if let Some(intel) = self.trust_domain.as_ref().map(|it| &it.intel) {
            text += &format!(
                r#"enrolment.chips = ["{}"]

[tdx]
measurements = ["{}"]
config_ids = ["{}"]
tcb_status = ["UpToDate"]
root = {}
"#,
                hex::encode(intel.ppid),
                hex::encode(self.measurement),
                hex::encode([0; 48]),
                pem(&intel.root),
            );
            text += &match self.platform.is_azure() {
                true => "rtmrs = \"any\"\n".to_owned(),
                false => {
                    set("tdx.rtmrs", "rtmr", 3, Boot::of_trust_domain(&self.measurement).rtmrs())
                }
            };
        }
        if let Some(nitro) = &self.nitro {
            text += &format!(
                "enrolment.vms = [\"{}\"]\n\n[nitro]\nroot = {}\n",
                nitro.instance,
                pem(&nitro.root)
            );
            text +=
                &set("nitro.pcrs", "sha384.", 8, pcrs_after(&self.measurement, nitro.is_enclave));
        }
        if self.tpm.is_some() {
            text += "\n[tpm]\n";
            text.extend(
                self.endorsement()
                    .map(|it| format!("revocation = \"any\"\nroots = {}\n", pem(&it.root))),
            );
            text += &set("tpm.pcrs", "sha256.", 8, Boot::of(&self.measurement).pcrs());
        }
        text
    }
}

/// The first `count` registers, as one table of an array.
fn set(array: &str, prefix: &str, count: usize, values: Vec<Vec<u8>>) -> String {
    let lines = (0..count)
        .zip(values)
        .map(|(index, it)| format!("{prefix}{index} = \"{}\"\n", hex::encode(it)));
    format!("\n[[{array}]]\n{}", lines.collect::<String>())
}
