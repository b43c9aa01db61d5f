//! `surety verify`.

mod bundles;
mod inputs;
mod nonces;
mod serve;
mod trust;

use std::path::PathBuf;

use inputs::read;
use serde_json::json;
use surety_attestation::tpm::Pcrs;
use surety_attestation::{
    Code, Evidence, Outcome, Profile, Refusal, Status, TdxEvidence, Timestamp, Verdict,
};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::{write_public, wrong};
use surety_cli::output::{Output, notice, one_line};
use trust::Checker;

pub(crate) use inputs::HexArgument;
pub use trust::Trust;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Appraise against this platform profile
    #[arg(long, global = true, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Judge as of this time: RFC 3339, or seconds since 1970 [default: now]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Accept nothing without a profile, a nonce and a revocation check
    #[arg(long, global = true)]
    strict: bool,
    /// If it is accepted, draft a profile from it: to FILE, or else to stdout
    #[arg(long, global = true, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    emit_profile: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
}

impl Args {
    pub(crate) fn serves(&self) -> bool {
        matches!(self.command, Command::Serve(_))
    }
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// An AMD SEV-SNP report
    Snp(inputs::Snp),
    /// A TPM 2.0 quote
    Tpm(inputs::Tpm),
    /// An Azure confidential VM's HCL report and vTPM quote
    Azure(inputs::Azure),
    /// An Intel TDX quote
    Tdx(inputs::Tdx),
    /// The attestation document of an AWS NitroTPM or Nitro enclave
    Nitro(inputs::Nitro),
    /// Evidence from `attest`
    Evidence(inputs::Own),
    /// Replay a TPM event log
    EventLog {
        file: PathBuf,
        /// Compare the result with these PCR values
        #[arg(long, value_name = "FILE")]
        pcrs: Option<PathBuf>,
    },
    /// One certificate's chain, such as an EK's or AMD's signing key's
    Certificate {
        file: PathBuf,
        /// Its intermediates. They never add trust
        #[arg(long = "cert", value_name = "FILE")]
        others: Vec<PathBuf>,
    },
    /// Fetch into the cache all that these SEV-SNP reports, HCL reports or TD quotes need, for a site with no network
    Preload {
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
    },
    /// Verify over HTTP, with single-use nonces and signed results
    Serve(serve::Args),
}

fn parse_time(text: &str) -> std::result::Result<Timestamp, surety_base::InvalidValueError> {
    text.trim().parse().map(Timestamp::from_unix_seconds).or_else(|_| text.trim().parse())
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let mut checker = args
        .profile
        .iter()
        .try_fold(args.trust.checker()?, |checker, path| checker.with_profile(path))?;
    if args.strict {
        checker.verifier = checker.verifier.strict();
    }
    let at = args.at.unwrap_or_else(Timestamp::now);
    let verdict = match args.command {
        Command::Serve(serve) => return serve::execute(serve, checker, args.at, output).await,
        Command::Preload { reports } => {
            return preload(&reports, &checker, args.trust.cache(), at, output).await;
        }
        command => match examine(command, &checker, at, args.emit_profile.is_some()).await {
            Err(failure)
                if failure.exit == Exit::Refused || failure.reason.code == Code::TooLarge =>
            {
                Verdict::unreadable(failure.reason)
            }
            found => found?,
        },
    };

    let draft = verdict
        .genuine
        .as_ref()
        .filter(|_| verdict.status == Status::Accepted && args.emit_profile.is_some());
    let draft = draft.map(Profile::draft).transpose()?;
    let mut document = json!(verdict);
    let mut text = describe(&verdict);
    if let Some((path, draft)) = args.emit_profile.zip(draft) {
        document
            .as_object_mut()
            .map(|members| members.insert("profile".to_owned(), draft.clone().into()));
        match path.as_os_str() == "-" {
            true if output == Output::Text => notice(&std::mem::replace(&mut text, draft)),
            true => {}
            false if path.exists() => {
                return Err(wrong(&path)("it exists: remove it, or name another file"));
            }
            false => write_public(&path, draft)?,
        }
    }
    output.result(&document, || text);
    Ok(match verdict.status {
        Status::Accepted => Exit::Done,
        Status::Unavailable => Exit::Unavailable,
        _ => Exit::Refused,
    })
}

async fn examine(
    command: Command,
    checker: &Checker,
    at: Timestamp,
    is_drafting: bool,
) -> Result<Verdict> {
    let takes_no_profile = |what| match checker.profile {
        Some(_) => Err(Failure::usage(format!(
            "a profile judges signed evidence, not {what} alone: drop `--profile`"
        ))),
        None => Ok(()),
    };
    let (evidence, mut expected) = match command {
        Command::Tpm(tpm)
            if !tpm.certificates.is_empty() && !checker.verifier.roots().has_tpm_roots() =>
        {
            let why = "no TPM vendor's root is built in, and a certificate adds no trust: name the root with `--root`";
            return Ok(Verdict::unreadable(Refusal::new(Code::UntrustedRoot, why)));
        }
        Command::Tpm(tpm) => tpm.read()?,
        Command::Snp(snp) => snp.read()?,
        Command::Azure(azure) => azure.read()?,
        Command::Tdx(tdx) => tdx.read()?,
        Command::Nitro(nitro) => nitro.read()?,
        Command::Evidence(own) => own.read()?,
        Command::EventLog { file, pcrs } => {
            takes_no_profile("an event log")?;
            let pcrs = pcrs.map(|path| Result::Ok(Pcrs::parse(&read(&path)?)?)).transpose()?;
            return Ok(checker.verifier.judge_event_log(&read(&file)?, pcrs.as_ref()));
        }
        Command::Certificate { file, others } => {
            takes_no_profile("a certificate")?;
            return Ok(checker.verifier.judge_certificate(
                &read(&file)?,
                &bundles::read_items(&others)?.concat(),
                &checker.lists,
                at,
            ));
        }
        Command::Preload { .. } | Command::Serve(_) => {
            return Err(Failure::usage("this gives no verdict"));
        }
    };
    // A draft is of a machine that the user knows to be good, and enrols its key.
    expected.trusts_attestation_key |= is_drafting;
    Ok(checker.judge(evidence, &expected, at).await)
}

async fn preload(
    reports: &[PathBuf],
    checker: &Checker,
    cache: Option<PathBuf>,
    at: Timestamp,
    output: Output,
) -> Result<Exit> {
    let cache = cache.ok_or_else(|| Failure::usage("name a folder with `--kds-cache`"))?;
    std::fs::create_dir_all(&cache)
        .and_then(|()| tempfile::tempfile_in(&cache))
        .map_err(wrong(&cache))?;
    for path in reports {
        let (mut evidence, report) = (Evidence::default(), read(path)?);
        match report.as_slice() {
            [b'H', b'C', b'L', b'A', ..] => evidence.hcl_report = Some(report),
            // After a TD quote's version come its key type and its TEE type.
            [_, 0, 2, 0, 0x81, ..] => evidence.tdx.insert(TdxEvidence::default()).quote = report,
            _ => evidence.snp_report = Some(report),
        }
        let completed =
            checker.kds.complete(&mut evidence, checker.verifier.roots(), at, true).await;
        let verified = completed
            .and_then(|()| surety_attestation::verify(&evidence, checker.verifier.roots(), at));
        verified.map_err(|why| Failure::from(why).within(path.display()))?;
    }
    output.result(&json!({"cache": cache.to_string_lossy(), "reports": reports.len()}), || {
        format!(
            "{} now serves these reports. Copy it, and verify with `--offline --kds-cache`.",
            cache.display()
        )
    });
    Ok(Exit::Done)
}

fn describe(verdict: &Verdict) -> String {
    let mut lines = Vec::new();
    for check in &verdict.checks {
        let line = |result, text| format!("{result:<9} {:<19} {text}", check.name);
        match check.result {
            Outcome::Passed => lines.push(line("passed", check.actual.clone())),
            Outcome::Failed => lines.extend([
                line("FAILED", format!("expected {}", check.expected)),
                format!("{:<30}found    {}", "", check.actual),
            ]),
            _ => lines.push(line("not made", check.actual.clone())),
        }
    }
    lines.push(String::new());
    for (name, value) in verdict.claims.iter() {
        match value.as_object().filter(|_| name == "pcrs") {
            Some(banks) => lines.extend(banks.iter().flat_map(|(bank, values)| {
                values.as_object().into_iter().flatten().map(move |(index, value)| {
                    format!(
                        "{:<17} {}",
                        format!("{bank} PCR {index}"),
                        value.as_str().unwrap_or_default()
                    )
                })
            })),
            None => lines.push(format!(
                "{name:<17} {}",
                value.as_str().map_or_else(|| value.to_string(), str::to_owned)
            )),
        }
    }
    let status = format!("{:?}", verdict.status).to_lowercase();
    lines.extend([
        String::new(),
        match &verdict.reason {
            Some(reason) => format!("{status}: {reason}"),
            None if verdict.appraised => format!("{status}, and it meets the profile"),
            None if verdict.genuine.is_some() => {
                "genuine, not appraised: give `--profile` to say which machines you accept"
                    .to_owned()
            }
            None => format!("{status}, with no profile"),
        },
    ]);
    lines.extend(verdict.unproven.iter().map(|what| format!("It does not prove {what}.")));
    lines.dedup();
    lines.iter().map(|line| one_line(line) + "\n").collect()
}
