//! Checking an export, and earlier checkpoints against it, a line at a time.

use std::io::{BufRead, Read};

use serde::Serialize;
use surety_base::{Code, Digest, Refusal, RunId, random};
use surety_protocol::api::audit::LedgerRow;

use crate::cosignature::Claim;
use crate::opened::altered;
use crate::tree::{Frontier, leaf_hash};
use crate::witnessed::checkpoints;
use crate::{Checkpoint, Event, LogKey, LongParts, Opened, WitnessKey, Witnessed};

/// Above the largest entry: a message of 8 MiB that JSON makes six times as long, and its facts.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Debug, Default, Serialize)]
pub struct CheckedExport {
    pub entries: u64,
    pub erased_runs: u64,
    pub simulated: bool,
    /// How many earlier checkpoints it was found to extend.
    pub earlier_checkpoints: u64,
    pub recoveries: u64,
    /// How many it does not extend, of epochs that those ended.
    pub abandoned_checkpoints: u64,
    pub witnessed: Vec<Witnessed>,
}

/// Private parts that are absent, less those that erasures account for. Each run has a weight
/// that the file's author cannot know, so one number stands for a count for each run.
struct Absences {
    key: [u8; 32],
    sum: u128,
}

/// `witnessed` holds checkpoints one after another, oldest first. Those of other logs are passed over.
/// `reopen` is called once if the export is compact.
pub fn verify_export<File: BufRead>(
    export: File,
    reopen: impl FnOnce() -> Result<File, Refusal>,
    key: &LogKey,
    witnesses: &[WitnessKey],
    witnessed: Option<impl BufRead>,
) -> Result<CheckedExport, Refusal> {
    let (mut tree, mut found, mut signed) = (Frontier::default(), CheckedExport::default(), None);
    let (mut absences, has_witness) =
        (Absences { key: random::bytes(), sum: 0 }, witnessed.is_some());
    let mut earlier = witnessed
        .into_iter()
        .flat_map(|file| checkpoints(file, key))
        .filter(|it| !matches!(it, Ok(Checkpoint { size: 0, .. })))
        .peekable();
    // Those that failed, which only a later recovery explains.
    let mut broken: Option<(Refusal, u64, u64)> = None;
    let (mut long_parts, mut reopen) = (LongParts::of_an_export(), Some(reopen));
    for row in rows(export) {
        let row = row?;
        // A short difference can stand for megabytes, so none is rebuilt for a file that anybody could have made.
        if let Some(reopen) = reopen.take_if(|_| row.difference.is_some()) {
            check_leaves(reopen()?, key)?;
        }
        let Opened { entry, private, .. } = long_parts.open(&row)?;
        tree.push(leaf_hash(row.entry.get().as_bytes()));
        found.simulated |= entry.simulated;
        absences.add(entry.run.as_ref(), u128::from(entry.private.is_some() && private.is_none()));
        found.erased_runs += u64::from(matches!(entry.event, Event::Erasure { .. }));
        if let Event::Erasure { parts, .. }
        | Event::Forgetting { parts, .. }
        | Event::ReasonErasure { parts } = entry.event
        {
            absences.add(entry.run.as_ref(), u128::from(parts).wrapping_neg());
        }
        if let Event::Recovery { epoch, .. } = entry.event {
            found.recoveries += 1;
            found.abandoned_checkpoints +=
                broken.take_if(|(_, latest, _)| *latest < epoch).map_or(0, |(.., count)| count);
            let is_past = |it: &Checkpoint| (it.epoch, it.size) < (epoch, tree.size());
            while let Some(past) = earlier.next_if(|next| next.as_ref().is_ok_and(is_past)) {
                found.abandoned_checkpoints += u64::from(past?.epoch < epoch);
            }
        }
        while let Some(next) =
            earlier.next_if(|next| !next.as_ref().is_ok_and(|it| it.size > tree.size()))
        {
            let next = next?;
            match check_against(next, &tree) {
                Ok(()) => found.earlier_checkpoints += 1,
                Err(why) => {
                    let (_, latest, count) = broken.get_or_insert((why, 0, 0));
                    (*latest, *count) = (next.epoch.max(*latest), *count + 1);
                }
            }
        }
        signed = row.checkpoint.map(|note| (note, row.cosigned));
    }
    let (note, cosigned) = signed.unwrap_or_default();
    check_signature(&tree, &note, key)?;
    found.entries = tree.size();
    if let Some((why, ..)) = broken {
        Err(why)
    } else if let Some(later) = earlier.next() {
        let sizes = format!(
            "it has {} entries, and an earlier checkpoint signed {}",
            tree.size(),
            later?.size
        );
        Err(Refusal::new(
            Code::Truncated,
            format!(
                "the log has been cut short, unless that checkpoint is newer than the export: {sizes}"
            ),
        ))
    } else if absences.sum != 0 {
        Err(altered(
            "the absent private parts are not those that erasures account for; if one was under way, export again",
        ))
    } else if has_witness && found.earlier_checkpoints + found.abandoned_checkpoints == 0 {
        Err(Refusal::new(
            Code::InvalidRequest,
            format!("the file of checkpoints has none of `{}`", key.origin()),
        ))
    } else {
        let witnessed =
            Claim { checkpoint: &note, size: tree.size() }.check(witnesses, &cosigned)?;
        Ok(CheckedExport { witnessed, ..found })
    }
}

/// Each in its place, and none after the one with the checkpoint.
fn rows(export: impl BufRead) -> impl Iterator<Item = Result<LedgerRow, Refusal>> {
    let mut has_ended = false;
    let lines = lines(export).filter(|line| !line.as_ref().is_ok_and(String::is_empty));
    (0_u64..).zip(lines).map(move |(expected, line)| {
        let row: LedgerRow = serde_json::from_str(&line?).map_err(|_| {
            altered(format!(
                "line {} is neither an entry nor a receipt, as `surety audit` wrote it",
                expected + 1
            ))
        })?;
        if row.position != expected || std::mem::replace(&mut has_ended, row.checkpoint.is_some()) {
            return Err(altered(format!(
                "the entry at position {expected} is missing or out of order: that line has position {}",
                row.position
            )));
        }
        Ok(row)
    })
}

fn check_leaves(export: impl BufRead, key: &LogKey) -> Result<(), Refusal> {
    let (mut tree, mut note) = (Frontier::default(), None);
    for row in rows(export) {
        let row = row?;
        tree.push(leaf_hash(row.entry.get().as_bytes()));
        note = row.checkpoint;
    }
    check_signature(&tree, &note.unwrap_or_default(), key)
}

fn check_signature(tree: &Frontier, note: &str, key: &LogKey) -> Result<(), Refusal> {
    if note.is_empty() {
        return Err(altered("the export has been cut short: its last line has no checkpoint"));
    }
    let signed = key.checkpoint(note)?;
    match (signed.size, signed.root) == (tree.size(), tree.root()) {
        true => Ok(()),
        false => Err(altered("the entries are not those that the checkpoint signs")),
    }
}

fn check_against(earlier: Checkpoint, tree: &Frontier) -> Result<(), Refusal> {
    let (code, message) = if earlier.size < tree.size() {
        (
            Code::Truncated,
            format!(
                "the checkpoints go back from {} entries to {}: the log was rolled back, or two brokers share that file",
                tree.size(),
                earlier.size
            ),
        )
    } else if earlier.root != tree.root() {
        (
            Code::Forked,
            format!(
                "the log has forked: an earlier checkpoint signed another first {} entries",
                earlier.size
            ),
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(code, message))
}

impl Absences {
    fn add(&mut self, run: Option<&RunId>, count: u128) {
        let weight = Digest::of_fields(&[&self.key, run.map_or("", RunId::as_str).as_bytes()]);
        let weight =
            weight.as_bytes().iter().fold(0, |sum: u128, byte| sum << 8 | u128::from(*byte));
        self.sum = self.sum.wrapping_add(weight.wrapping_mul(count));
    }
}

pub(crate) fn lines(mut file: impl BufRead) -> impl Iterator<Item = Result<String, Refusal>> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => Some(Ok(String::from_utf8_lossy(&line)
                .trim_start_matches('\u{feff}')
                .trim()
                .to_owned())),
            Err(why) => Some(Err(altered(format!("the file cannot be read: {why}")))),
        }
    })
}
