//! What accepted evidence proves, and what it leaves open.

use surety_base::{Platform, Trust};

use crate::check::{Checks, Outcome};
use crate::profile::Settings;
use crate::tdx::{Allowance, TcbStatus};
use crate::{Genuine, Profile};

/// Claims no more than the evidence and the profile together prove.
pub(crate) fn trust(genuine: &Genuine, profile: Option<&Profile>) -> Trust {
    let measurement = (genuine.launch_measurement().map(hex::encode))
        .or_else(|| genuine.nitro_document().map(|document| document.measurement()))
        .or_else(|| genuine.quote().map(|quote| hex::encode(&quote.pcr_digest)));
    let mut trust = Trust::least(genuine.platform, measurement.unwrap_or_default());
    trust.simulated = genuine.is_simulated() || profile.is_some_and(Profile::is_simulated);
    trust.memory_encrypted = !trust.simulated
        && (genuine.snp_report().is_some_and(|report| !report.allows_debug())
            || genuine.td_report().is_some_and(|report| !report.allows_debug()));
    let has_a_way_in = genuine.td_report().is_some_and(|report| {
        Allowance::NAMED.iter().any(|(it, _)| report.allows(*it))
            || report.tcb_status() != Some(TcbStatus::UpToDate)
            || !genuine.tdx_revocation_checked
    });
    let reaches_runtime = profile.is_some_and(|profile| profile.0.reaches_runtime());
    trust.host_trusted = !(trust.memory_encrypted && reaches_runtime) || has_a_way_in;
    trust
}

impl Settings {
    /// Whether measurements that are rooted in the processor's vendor cover the runtime binary.
    fn reaches_runtime(&self) -> bool {
        let snp = self.snp.as_ref().map(|it| (&it.measurements, it.measures_runtime));
        let tdx = self.tdx.as_ref().map(|it| (&it.measurements, it.measures_runtime));
        // Only a profile for Azure can say this.
        let through_vtpm = self.tpm.as_ref().is_some_and(|tpm| tpm.measures_runtime);
        snp.or(tdx).is_some_and(|(measurements, directly)| {
            measurements.values().is_some() && (directly || through_vtpm)
        })
    }
}

pub(crate) fn unproven(
    genuine: &Genuine,
    trust: &Trust,
    fresh: bool,
    checks: &Checks,
) -> Vec<&'static str> {
    let passed = |name| checks.outcome(name) == Some(Outcome::Passed);
    let (snp, tdx, quote) = (genuine.snp.is_some(), genuine.td_report(), genuine.quote());
    let measured = passed("snp.measurement") || passed("tdx.measurement") || passed("measurement");
    let is_up_to_date = passed("snp.minimum_tcb")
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
    gaps.into_iter().filter(|(open, _)| *open).map(|(_, what)| what).collect()
}
