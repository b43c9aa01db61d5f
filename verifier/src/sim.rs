//! `surety sim`: a simulated machine, and sample evidence from it, for as long as one command runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use serde_json::json;
use surety_attestation::tpm::public_key_der;
use surety_attestation::{
    Attester, Digest, Evidence, Platform, der_items, nonce_binding, report_data, to_pem,
};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::write_public;
use surety_cli::output::Output;
use surety_cli::serving::{stop_signal, terminate, until_stopped};
use surety_hw_sim::{FakeKds, Simulator};
use tokio::process::Command;

use crate::machine::Shape;

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    kind: Kind,
    #[command(flatten)]
    shape: Shape,
    /// Use a TPM in this process, which needs no swtpm and gives no TCTI
    #[arg(long)]
    in_process: bool,
    /// What to run. Without it, the variables are printed and the machine runs until Ctrl-C
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A TPM with an EK certificate
    Tpm,
    /// An SEV-SNP processor, and a stand-in for AMD's key service
    Snp,
    /// Both, laid out as in an Azure confidential VM
    Azure,
    /// Both, side by side as on GCP and AWS
    SnpTpm,
    /// An Intel TDX guest, and a stand-in for Intel's collateral service
    Tdx,
    /// The same and a TPM, laid out as in an Azure confidential VM
    AzureTdx,
    /// A NitroTPM's attestation documents
    NitroTpm,
}

/// A file's name, and its contents if the evidence has that part.
type Part = (&'static str, Option<Vec<u8>>);
type Variables = BTreeMap<&'static str, String>;

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let platform = match args.kind {
        Kind::Tpm => Platform::Tpm,
        Kind::Snp => Platform::SevSnp,
        Kind::Azure => Platform::Azure,
        Kind::SnpTpm => Platform::SevSnpTpm,
        Kind::Tdx => Platform::Tdx,
        Kind::AzureTdx => Platform::AzureTdx,
        Kind::NitroTpm => Platform::NitroTpm,
    };
    let builder = args.shape.apply(Simulator::builder(platform));
    let machine = if args.in_process { builder } else { builder.swtpm() }.start()?;
    let folder = tempfile::tempdir().map_err(Failure::unavailable)?;
    let kds = FakeKds::start().map_err(Failure::unavailable)?;
    kds.enrol(&machine);

    let mut variables = write_samples(&machine, folder.path())?;
    variables.insert("SURETY_KDS_URL", kds.url());
    variables.insert("SURETY_KDS_CACHE", folder.path().join("kds").display().to_string());
    if let Some(tcti) = machine.tcti() {
        // Ours, tpm2-tools', and the TSS bindings'.
        variables
            .extend(["SURETY_TCTI", "TPM2TOOLS_TCTI", "TCTI"].map(|name| (name, tcti.clone())));
    }
    let Some((program, arguments)) = args.command.split_first() else {
        output.result(&json!({"environment": variables}), || {
            variables
                .iter()
                .map(|(name, value)| format!("export {name}='{}'\n", value.replace('\'', r"'\''")))
                .collect()
        });
        return until_stopped(std::future::pending::<()>()).await;
    };
    run(Command::new(program).args(arguments).envs(&variables))
        .await
        .map_err(|failure| failure.within(program.display()))
}

/// The command's status as a shell reports it. A signal to stop is passed on as SIGTERM, and a second one kills it.
async fn run(command: &mut Command) -> Result<Exit> {
    let stop = stop_signal()?;
    let mut child = command.kill_on_drop(true).spawn().map_err(Failure::usage)?;
    tokio::select! {
        _ = child.wait() => {}
        () = stop => {
            let again = stop_signal()?;
            child.id().into_iter().for_each(terminate);
            tokio::select! {
                _ = child.wait() => {}
                () = again => drop(child.start_kill()),
            }
        }
    }
    let status = child.wait().await.map_err(Failure::unavailable)?;
    Ok(
        Exit::Passed(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
        ),
    )
}

/// Writes one piece of evidence whole, and in parts as the usual tools keep them.
fn write_samples(machine: &Simulator, folder: &Path) -> Result<Variables> {
    let nonce = surety_base::random::bytes::<32>();
    let binding = nonce_binding(&nonce);
    let evidence = machine.attest(&binding).map_err(Failure::unavailable)?;
    let mut variables = Variables::from([
        ("SURETY_SIM_DIR", folder.display().to_string()),
        ("SURETY_SIM_NONCE", hex::encode(nonce)),
    ]);
    variables.insert("SURETY_SIM_MEASUREMENT", hex::encode(machine.measurement()));
    if evidence.snp_report.is_some() || (evidence.tdx.is_some() && evidence.hcl_report.is_none()) {
        variables.insert("SURETY_SIM_REPORT_DATA", hex::encode(report_data(&binding)));
    }
    if evidence.tpm.is_some() || evidence.nitro_document.is_some() {
        variables.insert("SURETY_SIM_QUOTE_NONCE", Digest::of(&binding).to_hex());
    }
    for (variable, name, contents) in [
        ("SURETY_SIM_EVIDENCE", "evidence.cbor", evidence.to_cbor()?),
        ("SURETY_SIM_ROOTS", "roots.pem", machine.roots().into_bytes()),
        ("SURETY_SIM_PROFILE", "profile.toml", machine.profile().into_bytes()),
    ] {
        write_public(&folder.join(name), contents)?;
        variables.insert(variable, folder.join(name).display().to_string());
    }
    let present =
        parts(evidence)?.into_iter().filter_map(|(name, contents)| Some((name, contents?)));
    present
        .filter(|(_, contents)| !contents.is_empty())
        .try_for_each(|(name, contents)| write_public(&folder.join(name), contents))?;
    Ok(variables)
}

fn parts(evidence: Evidence) -> Result<Vec<Part>> {
    let pem = |label, bundle: &[u8]| {
        der_items(bundle).map(|items| {
            Some(items.iter().map(|der| to_pem(label, der)).collect::<String>().into_bytes())
        })
    };
    let mut parts = vec![
        ("report.bin", evidence.snp_report),
        ("hcl-report.bin", evidence.hcl_report),
        ("document.cbor", evidence.nitro_document),
        ("certs.pem", pem("CERTIFICATE", &evidence.certificates)?),
        ("crls.pem", pem("X509 CRL", &evidence.revocation_lists)?),
    ];
    if let Some(tdx) = evidence.tdx {
        parts.extend([("td-quote.bin", Some(tdx.quote)), ("ccel.bin", tdx.event_log)]);
    }
    let Some(tpm) = evidence.tpm else { return Ok(parts) };
    parts.extend([
        ("ak.pem", pem("PUBLIC KEY", &public_key_der(tpm.key.as_deref().unwrap_or_default())?)?),
        ("ak.tpmt", tpm.key),
        ("ek-cert.pem", pem("CERTIFICATE", &tpm.certificates)?),
        ("quote.bin", Some(tpm.quote)),
        ("signature.bin", Some(tpm.signature)),
        ("pcrs.bin", tpm.pcrs),
        ("event-log.bin", tpm.event_log),
    ]);
    Ok(parts)
}
