//! A profile's `enrolment`. Anyone can boot an honest image, so a machine must also be one of ours.

use serde::Deserialize;
use surety_base::{Digest, Secret};

use super::values::Hex;
use super::{Mistake, Profile, Settings};
use crate::Evidence;
use crate::azure::HclReport;
use crate::snp::Product;
use crate::tdx::{Pck, RawQuote};
use crate::tpm::public_key_der;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "\"any\", or a list such as `enrolment.secrets`")]
pub(crate) struct Enrolment {
    pub(crate) chips: Vec<Hex>,
    /// Azure's unique ids, and EC2's instance ids.
    pub(crate) vms: Vec<String>,
    pub(crate) endorsement_keys: Vec<Digest>,
    pub(crate) attestation_keys: Vec<Digest>,
    /// The SHA-256 of each secret that the operator gives to machines.
    pub(crate) secrets: Vec<Digest>,
}

impl Enrolment {
    pub(crate) fn knows(&self, secret: Option<&Secret>) -> bool {
        secret.is_some_and(|secret| self.secrets.contains(&Digest::of(secret.expose())))
    }

    /// Azure's evidence has the id in upper case, and its portal in lower.
    pub(crate) fn lists_vm(&self, id: &str) -> bool {
        self.vms.iter().any(|known| known.trim().eq_ignore_ascii_case(id))
    }

    /// Whether it lists anything but secrets.
    pub(crate) fn names_machines(&self) -> bool {
        !(self.chips.is_empty()
            && self.vms.is_empty()
            && self.endorsement_keys.is_empty()
            && self.attestation_keys.is_empty())
    }

    pub(super) fn mistake(&self, settings: &Settings) -> Option<Mistake> {
        // Whoever launches their own code in place of Azure's paravisor can state any id.
        let has_a_true_id = settings.nitro.is_some()
            || (settings.platform.is_azure() && settings.pins_the_firmware());
        if !self.names_machines() && self.secrets.is_empty() {
            Some((
                &["enrolment"],
                "no machine is enrolled: list `chips`, `vms`, `endorsement_keys`, `attestation_keys` or `secrets`",
            ))
        } else if self.chips.iter().any(|chip| !matches!(chip.0.len(), 8 | 16 | 64)) {
            Some((
                &["enrolment", "chips"],
                "a chip id has 128 hex digits, 16 on Turin, or 32 for Intel's PPID",
            ))
        } else if !self.vms.is_empty() && !has_a_true_id {
            Some((
                &["enrolment", "vms"],
                "only Nitro, and Azure's paravisor if its `id_keys` or `measurements` are listed, vouch for a VM's id: list those, or enrol in another way",
            ))
        } else {
            None
        }
    }
}

impl Profile {
    /// Whether unverified evidence claims to be from an enrolled machine, and so is worth a fetch from its vendor.
    #[doc(hidden)]
    pub fn may_enrol(&self, evidence: &Evidence, secret: Option<&Secret>) -> bool {
        let Some(enrolment) = self.0.enrolment.values() else { return true };
        let ppid = || {
            let quote = RawQuote::parse(&evidence.tdx.as_ref()?.quote).ok()?;
            let leaf = crate::x509::parse(quote.certificates.first()?).ok()?;
            Some(Pck::read(&leaf).ok()?.ppid.to_vec())
        };
        let chip = evidence.raw_report().and_then(|it| it.chip_id(Product::Milan)).or_else(ppid);
        let runtime_data = || HclReport::parse(evidence.hcl_report.as_ref()?).ok()?.read().ok();
        let is_listed = |key: &Option<Vec<u8>>, listed: &[Digest]| {
            key.as_ref()
                .and_then(|key| public_key_der(key).ok())
                .is_some_and(|key| listed.contains(&Digest::of(key)))
        };
        enrolment.knows(secret)
            || chip
                .is_some_and(|chip| enrolment.chips.iter().any(|known| chip.starts_with(&known.0)))
            || runtime_data().is_some_and(|it| it.vm_id().is_some_and(|id| enrolment.lists_vm(id)))
            || evidence.tpm.as_ref().is_some_and(|tpm| {
                is_listed(&tpm.key, &enrolment.attestation_keys)
                    || is_listed(&tpm.endorsement_key, &enrolment.endorsement_keys)
            })
    }
}
