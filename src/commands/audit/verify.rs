//! `surety audit verify`. It opens no connection.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;
use serde_json::json;
use surety_base::settings::file::read_text;
use surety_base::{Code, Refusal};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::wrong;
use surety_cli::output::{Output, one_line};
use surety_ledger::receipt::{
    CheckedReceipt, MAX_RECEIPT_BYTES, RECEIPT_START, too_large, verify_receipt,
};
use surety_ledger::{CheckedExport, LogKey, WitnessKey, verify_export};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Receipts, folders of receipts, or an export
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What `surety audit key` prints, or a file that holds it
    #[arg(long)]
    key: String,
    /// Earlier checkpoints that an export must extend, such as a copy of the witness file
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Require a cosignature by this witness's key, or the key in this file. Repeat it to require several
    #[arg(long = "witness", value_name = "KEY")]
    witnesses: Vec<String>,
    /// Accept evidence from a simulator, which proves nothing about a machine
    #[arg(long)]
    allow_simulated: bool,
    /// Accept an export that lacks witnessed entries, if it records the recovery that gave them up
    #[arg(long)]
    allow_recovery: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Checked {
    Receipt(Box<CheckedReceipt>),
    Export(CheckedExport),
}

#[derive(Serialize)]
struct Accepted<'a> {
    status: &'a str,
    #[serde(flatten)]
    checked: &'a Checked,
}

pub(super) fn execute(args: &Args, output: Output) -> Result<Exit> {
    let key: LogKey = read_key(&args.key, "--key")?;
    let witnesses = args.witnesses.iter().map(|it| read_key(it, "--witness"));
    let witnesses = witnesses.collect::<Result<Vec<_>>>()?;
    let check = |path: &Path| check(path, &key, &witnesses, args);
    if let [path] = args.files.as_slice()
        && !path.is_dir()
    {
        return Ok(match check(path)? {
            Ok(checked) => {
                output.result(&Accepted { status: "accepted", checked: &checked }, || {
                    checked.describe()
                });
                Exit::Done
            }
            Err(why) => reject(&why, output),
        });
    }
    let (mut verdicts, mut lines, mut rejected) = (Vec::new(), String::new(), 0);
    for path in receipts_in(&args.files)? {
        let (file, verdict) = (path.to_string_lossy(), check(&path));
        let verdict = verdict.unwrap_or_else(|why| Err(Refusal::new(Code::InvalidRequest, why)));
        rejected += usize::from(verdict.is_err());
        let (said, status, reason) = match verdict {
            Ok(checked) => {
                (checked.describe().lines().next().unwrap_or_default().to_owned(), "accepted", None)
            }
            Err(why) => (format!("REJECTED. {why}"), "rejected", Some(why)),
        };
        lines += &(one_line(&format!("{file}: {said}")) + "\n");
        verdicts.push(json!({"file": file, "status": status, "reason": reason}));
    }
    let (status, exit) =
        if rejected == 0 { ("accepted", Exit::Done) } else { ("rejected", Exit::Refused) };
    output.result(&json!({"status": status, "files": verdicts}), || {
        format!("{lines}{} accepted, {rejected} rejected.", verdicts.len() - rejected)
    });
    Ok(exit)
}

/// A folder stands for its JSON files, and must have some.
fn receipts_in(paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let (folders, mut files): (BTreeSet<_>, BTreeSet<_>) =
        paths.iter().cloned().partition(|it| it.is_dir());
    for folder in &folders {
        let entries = folder
            .read_dir()
            .and_then(|all| all.map(|it| Ok(it?.path())).collect::<std::io::Result<Vec<_>>>());
        let mut inside = entries.map_err(wrong(folder))?;
        inside.retain(|it| {
            it.is_file() && it.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
        });
        if inside.is_empty() {
            return Err(wrong(folder)(
                "this folder has no receipt, as a file whose name ends in `.json`",
            ));
        }
        files.extend(inside);
    }
    Ok(files)
}

/// The outer error is for wrong usage, and the inner for a file that is rejected.
fn check(
    path: &Path,
    key: &LogKey,
    witnesses: &[WitnessKey],
    args: &Args,
) -> Result<std::result::Result<Checked, Refusal>> {
    let open = |file: &Path| File::open(file).map(BufReader::new).map_err(wrong(file));
    let (mut file, earlier) = (open(path)?, args.checkpoint.as_deref().map(open).transpose()?);
    let start = String::from_utf8_lossy(file.fill_buf().map_err(wrong(path))?);
    // Without spaces, so that a receipt which was reformatted is refused as that.
    let start: String = start.trim_start_matches('\u{feff}').split_whitespace().collect();
    let checked = if !start.starts_with(RECEIPT_START) {
        let reopen = || match path.is_file() {
            true => File::open(path)
                .map(BufReader::new)
                .map_err(|why| Refusal::new(Code::InvalidRequest, why)),
            false => Err(Refusal::new(
                Code::InvalidRequest,
                "a compact export is read twice, so give a file and no pipe",
            )),
        };
        verify_export(file, reopen, key, witnesses, earlier).map(Checked::Export)
    } else if earlier.is_some() {
        return Err(Failure::usage("`--checkpoint` is for an export, and this is a receipt"));
    } else {
        let mut bytes = Vec::new();
        file.take(MAX_RECEIPT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(wrong(path))?;
        let text = match bytes.len() > MAX_RECEIPT_BYTES {
            true => Err(too_large("the receipt has")),
            false => String::from_utf8(bytes)
                .map_err(|_| Refusal::new(Code::Altered, "the receipt is no longer UTF-8 text")),
        };
        text.and_then(|text| verify_receipt(&text, key, witnesses))
            .map(|found| Checked::Receipt(found.into()))
    };
    match checked.and_then(|checked| checked.admit(args)) {
        Err(why) if why.code == Code::InvalidRequest => Err(why.into()),
        verdict => Ok(verdict),
    }
}

/// `given` is a key, or a file that holds one.
fn read_key<Key: FromStr<Err = Refusal>>(given: &str, flag: &str) -> Result<Key> {
    let path = Path::new(given);
    // Every key has a `+`, so anything else was meant as a file.
    let is_a_file = path.exists() || !given.contains('+');
    let text = if is_a_file {
        read_text(path).map_err(|why| Failure::from(why).within(flag))?
    } else {
        given.to_owned()
    };
    text.parse().map_err(|why| Failure::from(why).within(flag))
}

pub(super) fn reject(why: &Refusal, output: Output) -> Exit {
    output.result(&json!({"status": "rejected", "reason": why}), || {
        one_line(&format!("REJECTED. {why}"))
    });
    Exit::Refused
}

impl Checked {
    /// An export is checked for being whole, and makes no claim about a machine.
    fn admit(self, args: &Args) -> std::result::Result<Self, Refusal> {
        match &self {
            Self::Export(found) if found.abandoned_checkpoints > 0 && !args.allow_recovery => {
                Err(Refusal::new(
                    Code::Truncated,
                    format!(
                        "a recovery gave up what {} of the checkpoints had signed: if you know of that restore, add `--allow-recovery`",
                        found.abandoned_checkpoints
                    ),
                ))
            }
            Self::Receipt(found) if found.simulated && !args.allow_simulated => Err(Refusal::new(
                Code::SimulatedEvidence,
                "the receipt is intact, but rests on a simulator, which proves nothing about a machine: for a test, add `--allow-simulated`",
            )),
            _ => Ok(self),
        }
    }

    fn describe(&self) -> String {
        let mark = |simulated| if simulated { ", on SIMULATED hardware" } else { "" };
        match self {
            Self::Export(found) => format!(
                "ACCEPTED{}. All {} entries are there, unchanged and in order. The data of {} runs has been erased.\n{}{}",
                mark(found.simulated),
                found.entries,
                found.erased_runs,
                found.witnessed.iter().map(|it| one_line(&it.to_string()) + "\n").collect::<String>(),
                match found.earlier_checkpoints {
                    count if found.abandoned_checkpoints > 0 => format!("The log extends {count} earlier checkpoints. A recovery gave up {} more.", found.abandoned_checkpoints),
                    0 => "To rule out a log that was rewritten or cut short before this export, add `--checkpoint`.".to_owned(),
                    count => format!("The log extends all {count} earlier checkpoints."),
                }
            ),
            Self::Receipt(found) => {
                let list = |lines: Vec<String>| lines.iter().map(|line| format!("  {}\n", one_line(line))).collect::<String>();
                format!(
                    "ACCEPTED{}. The run {} of `{}`, for {:?}.\n\nWhat happened:\n{}\nProved from this file:\n{}\nAsserted by the broker:\n{}{}",
                    mark(found.simulated),
                    found.run,
                    found.agent,
                    found.user,
                    list(found.timeline.iter().map(|told| format!("{}  {}", told.at, told.text)).collect()),
                    list(found.proved.clone()),
                    list(found.asserted.iter().cloned().collect()),
                    match found.withheld.as_slice() {
                        [] => String::new(),
                        parts => format!("\nWithheld from a user's receipt, and given in an auditor's:\n{}", list(parts.iter().map(ToString::to_string).collect())),
                    },
                )
            }
        }
    }
}
