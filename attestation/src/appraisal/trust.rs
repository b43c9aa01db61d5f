//! What accepted evidence proves, and what it leaves open.

use std::collections::BTreeMap;

use surety_base::{Platform, Trust};

use super::weakness::weaknesses;
use crate::check::{Checks, Outcome};
use crate::profile::Settings;
use crate::tdx::{Allowance, TcbStatus};
use crate::{Claims, Genuine, Profile};

/// Genuine evidence that meets a profile. Only an appraisal makes one.
#[derive(Clone, Debug)]
pub struct Appraised {
    trust: Trust,
    /// Whether the measurements would rule out the host, if it were not for the weaknesses.
    is_measured: bool,
    weaknesses: Vec<&'static str>,
    machine: BTreeMap<String, String>,
}

impl Appraised {
    /// Claims no more than the evidence and the profile together prove.
    pub(crate) fn of(genuine: &Genuine, profile: Option<&Profile>) -> Self {
        let measurement = (genuine.launch_measurement().map(hex::encode))
            .or_else(|| genuine.nitro_document().map(|document| document.measurement()))
            .or_else(|| genuine.quote().map(|quote| hex::encode(&quote.pcr_digest)));
        let mut trust = Trust::least(genuine.platform, measurement.unwrap_or_default());
        trust.simulated = genuine.is_simulated() || profile.is_some_and(Profile::is_simulated);
        trust.memory_encrypted = !trust.simulated
            && (genuine.snp_report().is_some_and(|report| !report.allows_debug())
                || genuine.td_report().is_some_and(|report| !report.allows_debug()));
        let settings = profile.map(|it| &it.0).filter(|_| trust.memory_encrypted);
        let is_measured = settings.is_some_and(Settings::reaches_runtime);
        let mut weaknesses = weaknesses(genuine, settings);
        weaknesses.retain(|_| trust.memory_encrypted);
        trust.host_trusted = !is_measured || !weaknesses.is_empty();
        let claims = Claims::of(genuine);
        let named = |name: &str| Some((name.to_owned(), claims.get(name)?.as_str()?.to_owned()));
        let machine = ["vm_id", "chip_id", "endorsement_key", "attestation_key"]
            .into_iter()
            .filter_map(named)
            .collect();
        Self { trust, is_measured, weaknesses, machine }
    }

    /// The claims by which a profile's `enrolment` can name the machine.
    #[doc(hidden)]
    pub fn machine(&self) -> &BTreeMap<String, String> {
        &self.machine
    }

    /// What the evidence proves.
    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// Whether an honest broker could have stated this of the evidence. It may not have known of an attack that is known now.
    #[doc(hidden)]
    pub fn is_consistent_with(&self, stated: &Trust) -> bool {
        let mut own = self.trust.clone();
        own.host_trusted = stated.host_trusted || !self.is_measured;
        own == *stated
    }

    /// What published attacks leave unproven of this machine.
    #[doc(hidden)]
    pub fn weaknesses(&self) -> &[&'static str] {
        &self.weaknesses
    }
}

impl Settings {
    /// Whether measurements that are rooted in the processor's vendor cover the runtime binary.
    fn reaches_runtime(&self) -> bool {
        // Only a profile for Azure can say this of a TPM.
        self.pins_the_firmware()
            && (self.snp.iter().any(|it| it.measures_runtime)
                || self.tdx.iter().any(|it| it.measures_runtime)
                || self.tpm.iter().any(|it| it.measures_runtime))
    }
}

pub(crate) fn unproven(
    genuine: &Genuine,
    profile: Option<&Profile>,
    Appraised { trust, weaknesses, .. }: &Appraised,
    fresh: bool,
    checks: &Checks,
) -> Vec<&'static str> {
    let passed = |name| checks.outcome(name) == Some(Outcome::Passed);
    let (snp, tdx, quote) = (genuine.snp.is_some(), genuine.td_report(), genuine.quote());
    let measured =
        ["snp.measurement", "snp.id_key", "tdx.measurement", "measurement"].into_iter().any(passed);
    let is_up_to_date = (passed("snp.minimum_tcb")
        && !profile.is_some_and(Profile::has_one_minimum_for_all_products))
        || (passed("tdx.tcb_status")
            && tdx.and_then(|it| it.tcb_status()).is_some_and(TcbStatus::has_every_fix));
    let (nitro, azure) = (genuine.nitro.is_some(), genuine.azure.is_some());
    let gaps = [
        (trust.simulated, "anything about a real machine: this is a simulator's evidence"),
        (
            quote.is_some() && !passed("tpm.key_origin"),
            "the attestation key's origin: anyone can make a key, and sign such a quote with it",
        ),
        (!fresh, "that it is recent: no nonce was checked"),
        (
            (snp || tdx.is_some()) && !measured,
            "what the machine launched: no measurement was checked",
        ),
        (
            azure && !measured,
            "that the vTPM is Azure's: any confidential VM can make an HCL report",
        ),
        (
            (quote.is_some() || azure || nitro) && !passed("tpm.pcrs") && !passed("nitro.pcrs"),
            "what the machine booted: no PCR was compared with a reference value",
        ),
        (
            genuine.platform == Platform::Tdx && !passed("tdx.rtmrs"),
            "what the machine booted: no RTMR was compared with a reference value",
        ),
        ((snp || tdx.is_some()) && !is_up_to_date, "that the firmware is up to date"),
        (snp && !genuine.snp_revocation_checked, "that AMD has not revoked its signing key"),
        (
            tdx.is_some() && !genuine.tdx_revocation_checked,
            "that Intel has not revoked the platform's key",
        ),
        (
            tdx.is_some_and(|it| it.allows(Allowance::ServiceTd)),
            "what the service TD that is bound to it does",
        ),
        (
            tdx.is_some_and(|it| it.allows(Allowance::PendingVe)),
            "that the host cannot interrupt it at any memory access: SEPT_VE_DISABLE is off",
        ),
        (
            quote.is_some_and(|quote| quote.certified.is_some()) && !genuine.tpm_revocation_checked,
            "that the TPM's certificates are not revoked",
        ),
        (!passed("enrolment"), "whose machine it is"),
        (!trust.simulated && !trust.memory_encrypted, "that its memory is hidden from the host"),
        (
            genuine.platform == Platform::SevSnpTpm,
            "that the vTPM is out of the host's reach, or in the same VM as the report",
        ),
    ];
    let gaps = gaps.into_iter().filter(|(open, _)| *open).map(|(_, what)| what);
    gaps.chain(weaknesses.iter().copied()).collect()
}
