//! Published attacks by which a host gets past a guest's encryption. SECURITY.md has the sources.

use crate::Genuine;
use crate::profile::{Permission, Settings, SnpReference};
use crate::snp::{Product, Report};
use crate::tdx::{self, Allowance, TcbStatus};

/// What is left unproven by each attack that this machine may be open to.
pub(super) fn weaknesses(genuine: &Genuine, profile: Option<&Settings>) -> Vec<&'static str> {
    let reference = profile.and_then(|it| it.snp.as_ref());
    let of_snp = genuine.snp_report().into_iter().flat_map(|it| of_snp(it, genuine, reference));
    let of_tdx = genuine.td_report().into_iter().flat_map(|it| of_tdx(it, genuine));
    of_snp.chain(of_tdx).filter(|(applies, _)| *applies).map(|(_, what)| what).collect()
}

fn of_snp(
    report: &Report,
    genuine: &Genuine,
    reference: Option<&SnpReference>,
) -> [(bool, &'static str); 6] {
    let (tcb, is_azure) = (report.lowest_tcb(), genuine.azure.is_some());
    let (fixed_snp, fixed_microcode) = match report.product() {
        Product::Milan => (27, 222),
        Product::Genoa => (27, 86),
        Product::Turin => (4, 81),
    };
    // A host can state any version in an ID block of its own.
    let vouched_for = report.id_block.filter(|block| {
        block.has_azures_key()
            || reference.is_some_and(|it| it.id_keys.iter().any(|key| key.0 == block.key_digest))
    });
    [
        (
            report.product() == Product::Milan,
            "that no host forged the report: a published attack claims to extract a Milan processor's root secret",
        ),
        (
            tcb.snp < fixed_snp || tcb.microcode < fixed_microcode,
            "that the host cannot use a published attack: its firmware or microcode is below AMD's fixes",
        ),
        (
            !report.has_alias_check(),
            "that the host has not aliased its memory (BadRAM): the firmware's check has not run",
        ),
        (
            Permission::MigrationAgent.is_in(report.policy()),
            "that the host cannot take its memory: its policy allows a migration agent",
        ),
        (
            // Azure's paravisor takes no tables from the host.
            !is_azure && !reference.is_some_and(|it| it.confines_acpi),
            "that the host's ACPI code cannot write its memory (BadAML): no launch measurement covers that code",
        ),
        (
            is_azure && !vouched_for.is_some_and(|it| it.protects_azures_attestation_key()),
            "that the attestation key is the vTPM's own: the paravisor is not known to have the fix for CVE-2025-49707",
        ),
    ]
}

fn of_tdx(report: &tdx::Report, genuine: &Genuine) -> [(bool, &'static str); 2] {
    [
        (
            Allowance::NAMED.iter().any(|(it, _)| report.allows(*it)),
            "that the host is shut out: the guest has an attribute that `attributes_may_allow` must list",
        ),
        (
            report.tcb_status() != Some(TcbStatus::UpToDate) || !genuine.tdx_revocation_checked,
            "that the host cannot use a published attack: the platform is not known to be up to date",
        ),
    ]
}
