//! Reading a witness file, which holds checkpoints one after another.

use std::collections::{BTreeMap, VecDeque};
use std::io::BufRead;

use surety_base::{Refusal, TenantId};

use crate::checkpoint::split_epoch;
use crate::export::lines;
use crate::{Checkpoint, LogKey, LogSigner, succession};

/// A key id and an Ed25519 signature, in base64.
const SIGNATURE_CHARS: usize = 92;

impl LogSigner {
    /// The furthest checkpoint of each of this signer's logs.
    pub fn furthest_in(&self, file: impl BufRead) -> Result<Vec<(TenantId, Checkpoint)>, Refusal> {
        let (prefix, mut furthest) = (self.prefix(), BTreeMap::new());
        for note in notes(file) {
            let note = note?;
            let mut lines = note.lines();
            let (log, epoch) = split_epoch(lines.next().unwrap_or_default());
            let tenant = log.strip_prefix(&prefix).and_then(|name| name.parse::<TenantId>().ok());
            let size = lines.next().and_then(|size| size.parse::<u64>().ok());
            if let Some((tenant, size)) = tenant.zip(size)
                && furthest.get(&tenant).is_none_or(|(reach, _)| *reach < (epoch, size))
            {
                furthest.insert(tenant, ((epoch, size), note));
            }
        }
        let verified = |(tenant, (_, note)): (TenantId, (_, String))| {
            let checkpoint = self.first_key(&tenant).checkpoint(&note)?;
            Ok((tenant, checkpoint))
        };
        furthest.into_iter().map(verified).collect()
    }
}

/// Those of other logs are passed over. Those of an earlier key cannot be verified, and are taken at the file's word,
/// since they can only make a check stricter.
pub(crate) fn checkpoints(
    file: impl BufRead,
    key: &LogKey,
) -> impl Iterator<Item = Result<Checkpoint, Refusal>> {
    let signer = |note: &str| Some(note.lines().last()?.split(' ').nth(1)?.to_owned());
    let is_ours =
        move |note: &str| signer(note).is_some_and(|name| split_epoch(&name).0 == key.origin());
    let read = |note: String| match Checkpoint::unverified(&note) {
        Some(earlier) if !key.is_named_in(&note) => Ok(earlier),
        _ => key.checkpoint(&note),
    };
    notes(file)
        .filter(move |note| note.as_deref().map_or(true, is_ours))
        .map(move |note| note.and_then(read))
}

fn notes(file: impl BufRead) -> impl Iterator<Item = Result<String, Refusal>> {
    let mut recent = VecDeque::<String>::new();
    let mut keep = move |line: String| {
        // One that a crash cut short stays for good on storage that only appends.
        let signature = line.strip_prefix("— ").and_then(|rest| rest.split_once(' '));
        let is_last = !line.starts_with(succession::LINE_START)
            && signature.is_some_and(|(_, signature)| signature.len() >= SIGNATURE_CHARS);
        // Before a signature stand an origin, a size, a root, an empty line, and any succession.
        let has_a_succession =
            recent.back().is_some_and(|it| it.starts_with(succession::LINE_START));
        recent.drain(..recent.len().saturating_sub(4 + usize::from(has_a_succession)));
        recent.push_back(line + "\n");
        is_last.then(|| recent.iter().map(String::as_str).collect())
    };
    lines(file).filter_map(move |line| line.map(&mut keep).transpose())
}
