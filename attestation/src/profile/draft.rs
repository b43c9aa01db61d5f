//! A profile drafted from evidence that a person knows to be good.

use surety_base::{Code, Platform, Refusal};

use super::{Permission, Profile};
use crate::roots::Root;
use crate::snp::{Report, Tcb};
use crate::tdx::{self, Allowance, TcbStatus};
use crate::tpm::{Hash, Quote};
use crate::x509::to_pem;
use crate::{Genuine, nitro};

/// IMA's, which changes as the machine runs, and those that programs can reset.
const UNSTABLE_PCRS: [u8; 3] = [10, 16, 23];

impl Profile {
    /// The TOML of a profile that accepts this machine as it is now. It is a start, for a person to review.
    pub fn draft(genuine: &Genuine) -> Result<String, Refusal> {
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
        lines.push(match (genuine.vm_id(), genuine.quote(), genuine.chip_id()) {
            (Some(vm), ..) => format!("enrolment.vms = [{}]", toml::Value::from(vm)),
            (_, Some(quote), _) => format!("enrolment.attestation_keys = [\"{}\"]", quote.key_id),
            (.., Some(chip)) => format!("enrolment.chips = [\"{}\"]{ANY_GUEST}", hex::encode(chip)),
            _ => "enrolment = \"any\"".to_owned(),
        });
        if let Some((report, root)) = &genuine.tdx {
            lines.extend(tdx_table(report, root, genuine.azure.is_some()));
        }
        if let Some((document, root)) = &genuine.nitro {
            lines.extend(nitro_table(document, root));
        }
        if let Some((report, root)) = &genuine.snp {
            lines.extend(snp_table(report, root, genuine.snp_revocation_checked));
        }
        if genuine.quote.is_some() || genuine.azure.is_some() {
            lines.push("\n[tpm]".to_owned());
            lines.extend(genuine.quote().map_or(vec![ANY_PCRS.to_owned()], |quote| {
                tpm_table(quote, genuine.tpm_revocation_checked)
            }));
        }
        Ok(lines.join("\n") + "\n")
    }
}

const ANY_GUEST: &str = " # Any guest on this host. On a cloud, enrol by secret instead.";
const ANY_PCRS: &str = "pcrs = \"any\" # No usable PCR values came with the evidence.";

fn snp_table(report: &Report, root: &Root, revocation_checked: bool) -> Vec<String> {
    let [reported, committed, launch] =
        [report.reported_tcb(), report.committed_tcb(), report.launch_tcb()];
    let lowest = |part: fn(Tcb) -> u8| part(reported).min(part(committed)).min(part(launch));
    let minimum = Tcb {
        fmc: lowest(|tcb| tcb.fmc),
        bootloader: lowest(|tcb| tcb.bootloader),
        tee: lowest(|tcb| tcb.tee),
        snp: lowest(|tcb| tcb.snp),
        microcode: lowest(|tcb| tcb.microcode),
    };
    let allowed =
        Permission::NAMED.into_iter().filter(|(permission, _)| permission.is_in(report.policy()));
    let mut lines = vec![
        format!("\n[snp]\nmeasurements = [\"{}\"]", hex::encode(report.measurement())),
        format!("minimum_tcb = {minimum}\nvmpl = {}", report.vmpl()),
        format!("host_data = [\"{}\"]", hex::encode(report.host_data())),
        format!("policy_may_allow = {:?}", allowed.map(|(_, name)| name).collect::<Vec<_>>()),
        revocation(revocation_checked),
    ];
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
    let mut lines = vec![
        format!("\n[tdx]\nmeasurements = [\"{}\"]", hex::encode(report.mrtd())),
        format!("config_ids = [\"{}\"]", hex::encode(report.body.mrconfigid)),
        format!("tcb_status = {statuses:?}"),
        format!("attributes_may_allow = {:?}", allowed.map(|(_, name)| name).collect::<Vec<_>>()),
    ];
    lines.extend((!root.is_built_in).then(|| pem("root", root)));
    if is_azure {
        lines.push("rtmrs = \"any\" # Azure measures the boot into PCRs.".to_owned());
    } else {
        lines.push("\n[[tdx.rtmrs]]".to_owned());
        // The running system extends the last.
        let values = report.rtmrs().iter().take(3).enumerate();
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

fn tpm_table(quote: &Quote, revocation_checked: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((_, root)) = &quote.certified {
        lines.extend([pem("roots", root), revocation(revocation_checked)]);
    }
    let values = quote
        .pcrs()
        .into_iter()
        .flat_map(|pcrs| &pcrs.0)
        .filter(|((_, index), _)| !UNSTABLE_PCRS.contains(index));
    let values: Vec<_> = values.collect();
    let has_stronger =
        |index| values.iter().any(|((bank, other), _)| *bank != Hash::Sha1 && *other == index);
    let chosen: Vec<_> = values
        .iter()
        .filter(|((bank, index), _)| *bank != Hash::Sha1 || !has_stronger(*index))
        .collect();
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
