//! A profile drafted from evidence that a person knows to be good.

use surety_base::{Code, Digest, Platform, Refusal, Secret};

use super::{Permission, Profile, Protection};
use crate::roots::Root;
use crate::snp::Report;
use crate::tdx::{self, Allowance, TcbStatus};
use crate::tpm::{Certified, Hash, Pcr, Quote};
use crate::x509::{self, to_pem};
use crate::{Genuine, azure, nitro};

/// These differ between machines that run one image: 1 has the boot order, 5 the disk's partitions, and 6 on Azure the
/// VM's id. IMA extends 10 as the machine runs, and programs can reset 16 and 23.
const UNSTABLE_PCRS: [u8; 6] = [1, 5, 6, 10, 16, 23];
/// On Azure it changes with the paravisor, which the processor's evidence covers.
const FIRMWARE_PCR: u8 = 0;

impl Profile {
    /// The TOML of a profile that accepts this machine as it is now. It is a start, for a person to review.
    pub fn draft(genuine: &Genuine) -> Result<String, Refusal> {
        Self::draft_enrolling(genuine, None)
    }

    /// With `secret`, it enrols every machine that knows that, wherever the evidence needs no listed key.
    #[doc(hidden)]
    pub fn draft_enrolling(genuine: &Genuine, secret: Option<&Secret>) -> Result<String, Refusal> {
        let mut lines = vec![
            "# Drafted from one machine's evidence. Review it: it trusts whatever that machine ran.".to_owned(),
            format!("format = 1\nplatform = \"{}\"", genuine.platform),
        ];
        let tpm_root = genuine.quote().and_then(|quote| quote.certified.as_ref());
        if genuine
            .vendors_root()
            .into_iter()
            .chain(tpm_root.map(|(_, root)| root))
            .any(Root::is_simulators)
        {
            lines.push("simulated = true".to_owned());
        } else if genuine.is_simulated() {
            let why = "this is a simulator's evidence, and its profile must pin its root: name that with `--root`";
            return Err(Refusal::new(Code::UntrustedRoot, why));
        }
        lines.push(enrolment(genuine, secret));
        if let Some((report, root)) = &genuine.tdx {
            lines.extend(tdx_table(report, root, genuine.azure.is_some()));
        }
        if let Some((document, root)) = &genuine.nitro {
            lines.extend(nitro_table(document, root));
        }
        if let Some((report, root)) = &genuine.snp {
            lines.extend(snp_table(report, root, genuine));
        }
        if genuine.quote.is_some() || genuine.azure.is_some() {
            lines.push("\n[tpm]".to_owned());
            lines.extend(
                genuine
                    .quote()
                    .map_or(vec![ANY_PCRS.to_owned()], |quote| tpm_table(quote, genuine)),
            );
        }
        Ok(lines.join("\n") + "\n")
    }
}

const ANY_PCRS: &str = "pcrs = \"any\" # No usable PCR values came with the evidence.";

/// Never a chip: a VM moves between hosts, and shares each with other customers' VMs.
fn enrolment(genuine: &Genuine, secret: Option<&Secret>) -> String {
    let needs_no_key = |quote: &&Quote| {
        genuine.azure.is_some() || matches!(quote.certified, Some((Certified::AttestationKey, _)))
    };
    let key = genuine.quote().map(|it| format!("enrolment.attestation_keys = [\"{}\"]", it.key_id));
    let by_secret = secret
        .filter(|_| genuine.quote().iter().all(needs_no_key))
        .map(|it| format!("enrolment.secrets = [\"{}\"]", Digest::of(it.expose())));
    let vm = genuine.vm_id().map(|vm| format!("enrolment.vms = [{}]", toml::Value::from(vm)));
    by_secret.or(vm).or(key).unwrap_or_else(|| {
        "enrolment = \"any\" # For a broker, list `secrets`. List `chips` only for hosts that are yours alone.".to_owned()
    })
}

/// What the processor must have launched.
fn snp_firmware(report: &Report, genuine: &Genuine) -> String {
    let measurement = format!("measurements = [\"{}\"]", hex::encode(report.measurement()));
    let has_pcrs = genuine.quote().is_some_and(|it| !stable_pcrs(it, genuine).is_empty());
    match report.id_block.filter(|_| genuine.azure.is_some()) {
        Some(block) if block.protects_azures_attestation_key() => {
            let own = azure::firmware_version(block.guest_svn);
            format!(
                "measurements = \"any\" # Azure updates its paravisor, and signs each version with this key.\n\
                 id_keys = [\"{}\"]\nminimum_guest_svn = {}",
                hex::encode(block.key_digest),
                if block.has_azures_key() { azure::FIRST_FIXED_VERSION } else { own }
            )
        }
        Some(_) => measurement + " # This paravisor may lack the fix for CVE-2025-49707. Redeploy the VM, and draft again.",
        None if genuine.platform == Platform::SevSnpTpm && has_pcrs => {
            "measurements = \"any\" # It covers only the cloud's firmware, and changes with the VM's size. The PCRs cover the boot.".to_owned()
        }
        None => measurement,
    }
}

fn snp_table(report: &Report, root: &Root, genuine: &Genuine) -> Vec<String> {
    let (product, policy) = (report.product().key(), report.policy());
    let allowed = Permission::NAMED.into_iter().filter(|(it, _)| it.is_in(policy));
    let required = Protection::NAMED.into_iter().filter(|(it, _)| it.is_in(policy));
    let mut lines = vec![
        format!("\n[snp]\n{}", snp_firmware(report, genuine)),
        format!("minimum_tcb.{product} = {}", report.lowest_tcb()),
    ];
    // TOML's integers are signed.
    let mitigations = report.mitigations() & i64::MAX.unsigned_abs();
    lines.extend((mitigations != 0).then(|| format!("mitigations.{product} = {mitigations:#x}")));
    lines.extend([
        format!("vmpl = {}\nhost_data = [\"{}\"]", report.vmpl(), hex::encode(report.host_data())),
        format!("policy_may_allow = {:?}", allowed.map(|(_, name)| name).collect::<Vec<_>>()),
        format!("policy_must_require = {:?}", required.map(|(_, name)| name).collect::<Vec<_>>()),
        revocation(genuine.snp_revocation_checked),
    ]);
    lines.extend(report.has_alias_check().then(|| "alias_check = \"required\"".to_owned()));
    lines.extend(
        report
            .cloud_provider()
            .map(|name| format!("cloud_providers = [{}]", toml::Value::from(name))),
    );
    if !crate::snp::is_known_version(report.version(), &[]) {
        lines.push(format!("extra_versions = [{}]", report.version()));
    }
    lines.extend((!root.is_built_in).then(|| pem("root", root)));
    lines
}

fn tdx_table(report: &tdx::Report, root: &Root, is_azure: bool) -> Vec<String> {
    let statuses = report.tcb_status().filter(|it| *it != TcbStatus::UpToDate);
    let statuses: Vec<_> =
        [TcbStatus::UpToDate].into_iter().chain(statuses).map(|it| it.to_string()).collect();
    let allowed = Allowance::NAMED.into_iter().filter(|(it, _)| report.allows(*it));
    let advice = match is_azure {
        true => {
            " # No quote shows whether this paravisor has the fix for CVE-2025-49707. Use a VM from after August 2025."
        }
        false => "",
    };
    let mut lines = vec![
        format!("\n[tdx]\nmeasurements = [\"{}\"]{advice}", hex::encode(report.mrtd())),
        format!("config_ids = [\"{}\"]", hex::encode(report.body.mrconfigid)),
        format!("tcb_status = {statuses:?}"),
        format!("attributes_may_allow = {:?}", allowed.map(|(_, name)| name).collect::<Vec<_>>()),
    ];
    lines.extend((!root.is_built_in).then(|| pem("root", root)));
    if is_azure {
        lines.push("rtmrs = \"any\" # Azure measures the boot into PCRs.".to_owned());
    } else {
        lines.push("\n[[tdx.rtmrs]]".to_owned());
        let values = report.rtmrs().iter().take(tdx::FIRMWARES_RTMRS).enumerate();
        lines.extend(values.map(|(index, it)| format!("rtmr{index} = \"{}\"", hex::encode(it))));
    }
    lines
}

fn nitro_table(document: &nitro::Document, root: &Root) -> Vec<String> {
    // Those that follow from the image, and not from the instance.
    let indices: &[u8] = match document.platform() {
        Platform::NitroEnclave => &[0, 1, 2],
        _ => &[4, 7, 8, 9, 11, 12],
    };
    let mut lines = vec!["\n[nitro]".to_owned()];
    lines.extend((!root.is_built_in).then(|| pem("root", root)));
    lines.push("\n[[nitro.pcrs]]".to_owned());
    lines.extend(indices.iter().filter_map(|index| {
        let value = document.pcrs().get(Hash::Sha384, *index)?;
        Some(format!("sha384.{index} = \"{}\"", hex::encode(value)))
    }));
    lines
}

/// Each from its strongest banks.
fn stable_pcrs<'a>(quote: &'a Quote, genuine: &Genuine) -> Vec<(&'a Pcr, &'a Vec<u8>)> {
    let is_stable = |index: u8| {
        !(UNSTABLE_PCRS.contains(&index) || (index == FIRMWARE_PCR && genuine.azure.is_some()))
    };
    let all = || quote.pcrs().into_iter().flat_map(|pcrs| &pcrs.0);
    let has_stronger =
        |index| all().any(|((bank, other), _)| *bank != Hash::Sha1 && *other == index);
    all()
        .filter(|((bank, index), _)| {
            is_stable(*index) && (*bank != Hash::Sha1 || !has_stronger(*index))
        })
        .collect()
}

fn tpm_table(quote: &Quote, genuine: &Genuine) -> Vec<String> {
    let (mut lines, chosen) = (Vec::new(), stable_pcrs(quote, genuine));
    if let Some((_, root)) = &quote.certified {
        let is_an_intermediate = x509::parse(&root.der).is_ok_and(|it| it.subject() != it.issuer());
        let advice = "# This is an intermediate, and other machines may have another. Prefer the vendor's root.";
        lines.extend(is_an_intermediate.then(|| advice.to_owned()));
        lines.extend([pem("roots", root), revocation(genuine.tpm_revocation_checked)]);
    }
    if chosen.iter().any(|((bank, _), _)| *bank == Hash::Sha1) {
        lines.push("allow_sha1 = true # Only the SHA-1 bank was quoted.".to_owned());
    }
    lines.push(if chosen.is_empty() { ANY_PCRS } else { "\n[[tpm.pcrs]]" }.to_owned());
    lines.extend(
        chosen
            .iter()
            .map(|((bank, index), value)| format!("{bank}.{index} = \"{}\"", hex::encode(value))),
    );
    lines
}

fn revocation(checked: bool) -> String {
    let setting = if checked {
        "\"required\""
    } else {
        "\"any\" # No current list came with the evidence. Prefer \"required\"."
    };
    format!("revocation = {setting}")
}

fn pem(key: &str, root: &Root) -> String {
    format!("{key} = \"\"\"\n{}\"\"\"", to_pem("CERTIFICATE", &root.der))
}
