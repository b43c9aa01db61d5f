//! The decision on each request to a model holds the whole conversation so far. A receipt or a compact export gives such a
//! private part as its difference from an earlier one, and so grows as the conversation does.

use std::collections::VecDeque;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use surety_base::Refusal;
use surety_protocol::api::audit::LedgerRow;

use crate::opened::altered;
use crate::{Delta, Opened};

const LONG_BYTES: usize = 8 << 10;
/// Above the largest private part: a message of 8 MiB that JSON makes six times as long, and its facts.
const MOST_BYTES: usize = 64 << 20;
/// Of all bases together, which bounds a reader's memory.
const MOST_BASE_BYTES: usize = 128 << 20;
const SAMPLE_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
struct Difference {
    /// The position of the entry whose private part it is from.
    base: u64,
    parts: Delta,
}

/// The latest long private parts of a file. Its writer and its reader each take every row in turn, and so keep the same ones.
pub struct LongParts {
    /// Each with its entry's position.
    bases: VecDeque<(u64, String)>,
    bytes: usize,
    most_bases: usize,
}

pub(crate) fn is_long(row: &LedgerRow) -> bool {
    row.difference.is_some() || row.private.as_ref().is_some_and(|it| it.get().len() >= LONG_BYTES)
}

impl LongParts {
    pub(crate) fn of_a_receipt() -> Self {
        Self { bases: VecDeque::new(), bytes: 0, most_bases: 16 }
    }

    /// Here the turns of many conversations lie between each other.
    pub fn of_an_export() -> Self {
        Self { most_bases: 4096, ..Self::of_a_receipt() }
    }

    /// Replaces the private part with a difference, if that is much shorter.
    pub fn shorten(&mut self, row: &mut LedgerRow) {
        let Some(text) = row.private.as_ref().filter(|_| is_long(row)) else { return };
        let text = text.get().to_owned();
        if let Some((base, parts)) =
            self.base_for(&text).map(|(position, base)| (*position, Delta::between(base, &text)))
            && parts.copied() >= LONG_BYTES / 2
            && let Ok(difference) = to_raw_value(&Difference { base, parts })
        {
            (row.private, row.difference) = (None, Some(difference));
        }
        self.note(row.position, text);
    }

    /// The latest part of the same kind that holds the middle of `text`, as its conversation's last request does. Failing that, the latest of that kind.
    fn base_for(&self, text: &str) -> Option<&(u64, String)> {
        let middle = Finder::new(text.as_bytes().get(text.len() / 2..)?.get(..SAMPLE_BYTES)?);
        let mut alike = self.bases.iter().rev().filter(|(_, it)| member_of(it) == member_of(text));
        alike.clone().find(|(_, it)| middle.find(it.as_bytes()).is_some()).or_else(|| alike.next())
    }

    pub(crate) fn open(&mut self, row: &LedgerRow) -> Result<Opened, Refusal> {
        let changed = || {
            altered(format!("the entry at position {} has a changed private part", row.position))
        };
        let text = match (&row.difference, &row.private) {
            (Some(difference), None) => self.rebuild(difference.get()).ok_or_else(changed)?,
            (Some(_), Some(_)) => return Err(changed()),
            (None, Some(whole)) if is_long(row) => whole.get().to_owned(),
            (None, _) => return Opened::of(row),
        };
        let opened = Opened::with_private(row, Some(&text))?;
        self.note(row.position, text);
        Ok(opened)
    }

    fn rebuild(&self, difference: &str) -> Option<String> {
        let Difference { base, parts } = serde_json::from_str(difference).ok()?;
        let (_, base) = self.bases.iter().rfind(|(position, _)| *position == base)?;
        parts.apply(base, MOST_BYTES)
    }

    fn note(&mut self, position: u64, text: String) {
        self.bytes += text.len();
        self.bases.push_back((position, text));
        while (self.bases.len() > self.most_bases || self.bytes > MOST_BASE_BYTES)
            && let Some((_, oldest)) = self.bases.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }
}

/// Which kind of private part it is: the name of the member after its salt.
fn member_of(private: &str) -> Option<&str> {
    private.split('"').nth(5)
}
