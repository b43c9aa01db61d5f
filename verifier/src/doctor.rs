//! `surety doctor`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use surety_attestation::device::{Device, Finding};
use surety_attestation::{
    Attester, Expected, Platform, Profile, Roots, Timestamp, Verifier, nonce_binding,
};
use surety_base::Bytes;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::write_private;
use surety_cli::output::Output;

use crate::machine::Access;

/// They say what kind of machine it is, and not which one.
const DESCRIPTIONS: [(&str, &str); 5] = [
    ("kernel", "/proc/sys/kernel/osrelease"),
    ("vendor", "/sys/class/dmi/id/sys_vendor"),
    ("product", "/sys/class/dmi/id/product_name"),
    ("firmware", "/sys/class/dmi/id/bios_version"),
    ("tpm_version", "/sys/class/tpm/tpm0/tpm_version_major"),
];
const NONCE: [u8; 1] = [0];

#[derive(clap::Args)]
pub struct Args {
    /// Also try each device, and write all that was found to one file for Surety's maintainers
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "surety-report.json")]
    report: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
}

pub(crate) fn execute(args: &Args, output: Output) -> Result<Exit> {
    let mut findings = Device::survey(args.access.tcti.as_deref());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let swtpm = std::env::split_paths(&path)
        .map(|folder| folder.join("swtpm"))
        .find(|program| program.is_file());
    let missing = "not on PATH; `sim tpm` and `--platform swtpm` need it: `apt-get install swtpm`";
    findings.push(Finding::new(
        "swtpm",
        swtpm.map(|program| program.display().to_string()).ok_or(missing.to_owned()),
    ));
    let platform = args.access.open(None).ok().map(|device| device.platform());
    if let Some(path) = &args.report {
        write_report(path, &args.access, platform, &findings)?;
    }
    let report = args.report.as_ref().map(|it| it.display().to_string());
    output.result(&json!({"platform": platform, "findings": findings, "report": report}), || {
        let lines = findings.iter().map(|it| format!("{:<8} {:<8} {}\n", if it.present { "found" } else { "missing" }, it.name, it.detail));
        let verdict = match platform {
            Some(platform) => format!("This machine attests as `{platform}`."),
            None => "This machine cannot attest. Verifying, and the simulators `sim-snp` and `sim-tpm`, need none of the above.".to_owned(),
        };
        let written = report.iter().map(|path| {
            format!("\nWrote {path}, and sent it nowhere. It holds no private key, but its evidence names this chip and VM, and may hold the kernel's command line.")
        });
        lines.chain([verdict]).chain(written).collect()
    });
    Ok(Exit::Done)
}

fn write_report(
    path: &Path,
    access: &Access,
    usual: Option<Platform>,
    findings: &[Finding],
) -> Result<()> {
    let read = |path| fs::read_to_string(path).ok().map(|it| it.trim().to_owned());
    let mut machine: Map<_, _> =
        DESCRIPTIONS.into_iter().map(|(name, path)| (name.to_owned(), read(path).into())).collect();
    let processor = read("/proc/cpuinfo").and_then(|all| {
        Some(all.lines().find(|it| it.starts_with("model name"))?.split_once(": ")?.1.to_owned())
    });
    machine.insert("processor".to_owned(), processor.into());
    // Each device alone, so that one which fails hides no other.
    let mut platforms = vec![Platform::SevSnp, Platform::Tdx];
    platforms.push(usual.filter(|it| it.is_azure()).unwrap_or(Platform::Tpm));
    // Asking writes to the TPM, so no other vendor's is asked.
    platforms
        .extend(machine.get("vendor").filter(|it| *it == "Amazon EC2").map(|_| Platform::NitroTpm));
    let attempt = |platform: Platform| {
        let tried =
            try_platform(access, platform).unwrap_or_else(|why| json!({"error": why.reason}));
        (platform.to_string(), tried)
    };
    let report = json!({
        "format": 1,
        "version": env!("CARGO_PKG_VERSION"),
        "at": Timestamp::now(),
        "machine": machine,
        "platform": usual,
        "findings": findings,
        "nonce": hex::encode(NONCE),
        "attempts": platforms.into_iter().map(attempt).collect::<Map<_, _>>(),
    });
    write_private(path, format!("{report:#}\n"))
}

/// It asks no vendor for a certificate.
fn try_platform(access: &Access, platform: Platform) -> Result<Value> {
    let binding = nonce_binding(&NONCE);
    let evidence = access.open(Some(platform))?.attest(&binding).map_err(Failure::unavailable)?;
    let mut expected = Expected::binding(&binding);
    // It comes from this machine's own TPM.
    expected.trusts_attestation_key = true;
    let verdict = Verifier::new(Roots::built_in()).judge(&evidence, &expected, Timestamp::now());
    let draft = verdict.genuine.as_ref().and_then(|it| Profile::draft(it).ok());
    Ok(json!({"verdict": verdict, "draft": draft, "evidence": Bytes(evidence.to_cbor()?)}))
}
