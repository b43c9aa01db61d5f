//! The decision on each request to a model holds the whole conversation so far. A receipt gives such a private part as its
//! difference from an earlier one, and so grows as the conversation does.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surety_base::Refusal;

use super::Included;
use crate::opened::altered;
use crate::{Delta, Opened};

const LONG_BYTES: usize = 8 << 10;
/// A base is one of the latest so many long parts, which bounds a reader's memory.
const MOST_BASES: usize = 16;
/// Above the largest private part: a message of 8 MiB that JSON makes six times as long, and its facts.
const MOST_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Difference {
    /// The position of the entry whose private part it is from.
    base: u64,
    parts: Delta,
}

/// The latest long private parts of a receipt, each with its entry's position.
#[derive(Default)]
pub(super) struct LongParts(VecDeque<(u64, String)>);

impl Included {
    pub(super) fn is_long(&self) -> bool {
        self.difference.is_some()
            || self.row.private.as_ref().is_some_and(|it| it.get().len() >= LONG_BYTES)
    }
}

impl LongParts {
    /// Replaces the private part with a difference, if that is much shorter. It takes each entry in turn.
    pub(super) fn shorten(&mut self, included: &mut Included) {
        let Some(text) = included.row.private.as_ref().filter(|_| included.is_long()) else {
            return;
        };
        let text = text.get().to_owned();
        // Replies are long too, so the latest part is seldom the one that it repeats.
        let alike = self.0.iter().rfind(|(_, base)| member_of(base) == member_of(&text));
        if let Some((base, parts)) =
            alike.map(|(position, base)| (*position, Delta::between(base, &text)))
            && parts.copied() >= LONG_BYTES / 2
        {
            (included.row.private, included.difference) = (None, Some(Difference { base, parts }));
        }
        self.note(included.row.position, text);
    }

    /// It takes each long entry in turn.
    pub(super) fn open(&mut self, included: &Included) -> Result<Opened, Refusal> {
        let Included { row, difference, .. } = included;
        let text = match (difference, &row.private) {
            (Some(Difference { base, parts }), _) => {
                let base = self.0.iter().find(|(position, _)| position == base);
                let unfit = || {
                    altered(format!(
                        "the entry at position {} has a changed private part",
                        row.position
                    ))
                };
                base.and_then(|(_, base)| parts.apply(base, MOST_BYTES)).ok_or_else(unfit)?
            }
            (None, Some(whole)) if included.is_long() => whole.get().to_owned(),
            (None, _) => return Opened::of(row),
        };
        Opened::with_private(row, Some(&text)).inspect(|_| self.note(row.position, text.clone()))
    }

    fn note(&mut self, position: u64, text: String) {
        self.0.push_back((position, text));
        self.0.drain(..self.0.len().saturating_sub(MOST_BASES));
    }
}

/// Which kind of private part it is: the name of the member after its salt.
fn member_of(private: &str) -> Option<&str> {
    private.split('"').nth(5)
}
