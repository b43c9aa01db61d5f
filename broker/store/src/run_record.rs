//! How a run's calls, journal and private parts are stored.
//!
//! Each is JSON from which the long strings have been cut, to be [payloads](crate::payload). The rest is compressed against
//! the run's spec, so that its user, agent and delegation are stored once, and is then sealed under the run's key.

use std::ops::Range;

use serde::de::DeserializeOwned;
use surety_base::EntryId;

use crate::compression::{compress, decompress};
use crate::driver::{Commit, row};
use crate::payload::{Cutter, Thread};
use crate::sealing::SealingKey;
use crate::{Change, IndexKey, Store, StoreError, StoredRun, record};

/// What most records have in common. Stored records need these exact bytes: never edit them once they are released.
const DICTIONARY: &[u8] = include_bytes!("../migrations/0002.dictionary");
/// The first byte of a record in this form. In format 1 it is [`record::FORMAT`], or for a private part its JSON's own.
const PACKED: u8 = 2;
/// Stands on each side of a payload's id and length. JSON has no raw control characters.
const MARK: u8 = 1;
const SHORTEST_PAYLOAD: usize = 1024;
const UNREADABLE: StoreError = StoreError::Corrupt("a run's record");

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordId {
    Start,
    /// Its step and its slot.
    Call(u32, String),
    Journal(u32),
    PrivatePart(EntryId),
}

/// A record that a change will write.
pub(crate) struct Unsealed {
    pub(crate) json: Vec<u8>,
    /// For the private part of a new entry, its private search terms.
    pub(crate) terms: Option<Vec<IndexKey>>,
}

impl RecordId {
    fn with_fields<T>(&self, work: impl FnOnce(&[&str]) -> T) -> T {
        match self {
            Self::Start => work(&["start"]),
            Self::Call(step, slot) => work(&["call", &step.to_string(), slot]),
            Self::Journal(position) => work(&["journal", &position.to_string()]),
            Self::PrivatePart(entry) => work(&["ledger", entry.as_str()]),
        }
    }

    pub(crate) fn write(
        &self,
        run: &StoredRun,
        terms: Option<Vec<IndexKey>>,
        sealed: Vec<u8>,
        change: &mut Change,
    ) {
        let (tenant, id, commit) = (&run.tenant, &run.id, &mut change.commit);
        match self {
            Self::Start => commit.write_row(
                "INSERT INTO run_starts (tenant, run, sealed_start) {values}",
                row![tenant, id, sealed],
            ),
            Self::Call(step, slot) => commit.write_row(
                "INSERT INTO calls (tenant, run, step, slot, sealed_call) {values} \
                 ON CONFLICT (tenant, run, step, slot) DO UPDATE SET sealed_call = excluded.sealed_call",
                row![tenant, id, *step, slot.as_str(), sealed],
            ),
            Self::Journal(position) => commit.write_row(
                "INSERT INTO journal (tenant, run, step, sealed_entry) {values}",
                row![tenant, id, *position, sealed],
            ),
            Self::PrivatePart(entry) => match terms {
                Some(terms) => change.put_private_part(entry, &terms, sealed),
                None => change.replace_private_part(entry, sealed),
            },
        }
    }
}

/// `spec` is the JSON of the run's spec, or empty for the spec itself.
pub(crate) fn pack(
    key: &SealingKey,
    spec: &[u8],
    place: &[&str],
    json: &[u8],
) -> Result<Vec<u8>, StoreError> {
    key.seal(place, &[&[PACKED], &*compress(json, &[DICTIONARY, spec].concat())?].concat())
}

pub(crate) fn unpack(
    key: &SealingKey,
    spec: &[u8],
    place: &[&str],
    sealed: &[u8],
) -> Result<Vec<u8>, StoreError> {
    match key.open(place, sealed)?.as_slice() {
        [PACKED, frame @ ..] => decompress(frame, &[DICTIONARY, spec].concat()),
        [record::FORMAT, json @ ..] | json => Ok(json.to_vec()),
    }
}

impl Cutter<'_> {
    /// Adds the record's new payloads to `commit`, and returns the rest of it, sealed.
    pub(crate) async fn seal(
        &mut self,
        record_id: &RecordId,
        json: &[u8],
        commit: &mut Commit,
    ) -> Result<Vec<u8>, StoreError> {
        let (mut rest, mut done) = (Vec::new(), 0);
        for string in long_strings(json) {
            rest.extend(json.get(done..string.start).ok_or(UNREADABLE)?);
            let text = json
                .get(string.clone())
                .and_then(|it| str::from_utf8(it).ok())
                .ok_or(UNREADABLE)?;
            let id = self.keep(Thread::of_member(&rest), text, commit).await?;
            rest.extend([&[MARK], format!("{id} {}", text.len()).as_bytes(), &[MARK]].concat());
            done = string.end;
        }
        rest.extend(json.get(done..).ok_or(UNREADABLE)?);
        record_id.with_fields(|fields| pack(&self.run.key, &self.run.spec_json, fields, &rest))
    }
}

impl Store {
    /// The record's exact JSON.
    pub(crate) async fn open_record(
        &self,
        run: &StoredRun,
        record_id: &RecordId,
        sealed: &[u8],
    ) -> Result<Vec<u8>, StoreError> {
        Ok(self.open_within(run, record_id, sealed, usize::MAX).await?.0)
    }

    pub(crate) async fn read_record<T: DeserializeOwned>(
        &self,
        run: &StoredRun,
        record_id: &RecordId,
        sealed: &[u8],
    ) -> Result<T, StoreError> {
        record::from_json(&self.open_record(run, record_id, sealed).await?)
    }

    /// Puts `null` in place of arguments that take more than `most_bytes` there, and says whether it has.
    pub(crate) async fn open_within(
        &self,
        run: &StoredRun,
        record_id: &RecordId,
        sealed: &[u8],
        most_bytes: usize,
    ) -> Result<(Vec<u8>, bool), StoreError> {
        let rest =
            record_id.with_fields(|fields| unpack(&run.key, &run.spec_json, fields, sealed))?;
        if memchr::memchr(MARK, &rest).is_none() {
            return Ok((rest, false));
        }
        let (mut json, mut has_omitted) = (Vec::new(), false);
        let mut pieces = rest.split(|byte| *byte == MARK);
        while let Some(plain) = pieces.next() {
            json.extend(plain);
            let Some(reference) = pieces.next() else { break };
            let (id, length) = str::from_utf8(reference)
                .ok()
                .and_then(|it| it.split_once(' '))
                .ok_or(UNREADABLE)?;
            let is_long = length.parse::<usize>().map_err(|_| UNREADABLE)? > most_bytes;
            match Thread::of_member(plain) {
                Some(Thread::Arguments) if is_long => {
                    json.extend(b"null");
                    has_omitted = true;
                }
                thread => json.extend(self.payload(run, thread, id).await?.as_bytes()),
            }
        }
        Ok((json, has_omitted))
    }
}

/// What stands between the quotes of each string that is worth a row of its own.
fn long_strings(json: &[u8]) -> Vec<Range<usize>> {
    let (mut strings, mut start, mut escaped) = (Vec::new(), None, None);
    for at in memchr::memchr2_iter(b'"', b'\\', json) {
        match (json.get(at), start) {
            _ if escaped == Some(at) => {}
            (Some(b'\\'), _) => escaped = Some(at + 1),
            (_, None) => start = Some(at + 1),
            (_, Some(from)) => {
                strings.extend((at - from >= SHORTEST_PAYLOAD).then_some(from..at));
                start = None;
            }
        }
    }
    strings
}
