//! A text as its difference from an earlier one. Each request to a model repeats the last, so this keeps a
//! conversation's record as large as the conversation.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A shorter match costs more to name than to repeat.
const SHORTEST_COPY: usize = 32;

/// The parts of a text, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Delta(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Part {
    /// The start and the end of some bytes of the earlier text.
    Copy(usize, usize),
    Text(String),
}

#[derive(Clone)]
enum Borrowed<'a> {
    Copy(Range<usize>),
    Text(&'a str),
}

impl Delta {
    /// One that needs no earlier text.
    pub fn whole(text: &str) -> Self {
        Self(vec![Part::Text(text.to_owned())])
    }

    pub fn between(base: &str, text: &str) -> Self {
        let (mut delta, mut places) = (Self::default(), None);
        // Where in `base` the last copy ended. Most often the next chunk follows it there.
        let mut next = 0;
        for chunk in chunks(text) {
            let rest = base.get(next..).unwrap_or_default();
            let found = match rest.starts_with(chunk) {
                true => Some(next),
                false => places.get_or_insert_with(|| places_in(base)).get(chunk).copied(),
            };
            let (start, length) = found.map(|start| (start, chunk.len())).unwrap_or_else(|| {
                let same = rest.bytes().zip(chunk.bytes()).take_while(|(a, b)| a == b).count();
                (next, chunk.floor_char_boundary(same))
            });
            let copied = delta.copy(start..start + length);
            next = if copied > 0 { start + copied } else { next };
            delta.add(chunk.get(copied..).unwrap_or_default());
        }
        delta
    }

    /// Returns the range's length, or 0 if it is not worth a copy.
    fn copy(&mut self, range: Range<usize>) -> usize {
        match self.0.last_mut() {
            Some(Part::Copy(_, end)) if *end == range.start => *end = range.end,
            Some(_) if range.len() < SHORTEST_COPY => return 0,
            _ if range.is_empty() => {}
            _ => self.0.push(Part::Copy(range.start, range.end)),
        }
        range.len()
    }

    fn add(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Text(added)) => added.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Part::Text(text.to_owned())),
        }
    }

    /// How many bytes at their two ends the texts have in common. It is quick, and good for choosing a base.
    pub fn likeness(base: &str, text: &str) -> usize {
        const STRIDE: usize = 64;
        let (base, text) = (base.as_bytes(), text.as_bytes());
        let same = |(one, other): &(&[u8], &[u8])| one == other;
        let front = base.chunks(STRIDE).zip(text.chunks(STRIDE)).take_while(same).count();
        let back = base.rchunks(STRIDE).zip(text.rchunks(STRIDE)).take_while(same).count();
        (front + back) * STRIDE
    }

    /// The number of bytes that it takes from the earlier text.
    pub fn copied(&self) -> usize {
        let copies = self.0.iter().map(|part| match part {
            Part::Copy(start, end) => end.saturating_sub(*start),
            Part::Text(_) => 0,
        });
        copies.fold(0, usize::saturating_add)
    }

    /// `None` if it does not fit `base`, or would give more than `most` bytes.
    pub fn apply(&self, base: &str, most: usize) -> Option<String> {
        let mut text = String::new();
        for part in self.parts() {
            let piece = match part {
                Borrowed::Copy(range) => base.get(range)?,
                Borrowed::Text(added) => added,
            };
            (text.len() + piece.len() <= most).then(|| text.push_str(piece))?;
        }
        Some(text)
    }

    /// The text of the first of `chain`, in which each rests on the next and the last is whole.
    /// It builds no text in between, so its time does not grow with their sizes.
    pub fn resolve(chain: &[Self]) -> Option<String> {
        let (newest, earlier) = chain.split_first()?;
        let mut parts: Vec<_> = newest.parts().collect();
        for base in earlier {
            parts = base.substitute_in(parts)?;
        }
        let texts = parts.into_iter().map(|part| match part {
            Borrowed::Copy(_) => None,
            Borrowed::Text(text) => Some(text),
        });
        texts.collect()
    }

    /// Replaces each copy from this delta's text with the parts that give those bytes.
    fn substitute_in<'a>(&'a self, parts: Vec<Borrowed<'a>>) -> Option<Vec<Borrowed<'a>>> {
        let mut end = 0;
        let place = |part: Borrowed<'a>| {
            let start = end;
            end += match &part {
                Borrowed::Copy(range) => range.len(),
                Borrowed::Text(text) => text.len(),
            };
            (start..end, part)
        };
        let own: Vec<_> = self.parts().map(place).collect();
        let mut result = Vec::with_capacity(parts.len() + own.len());
        for part in parts {
            let Borrowed::Copy(wanted) = part else {
                result.push(part);
                continue;
            };
            let first = own.partition_point(|(place, _)| place.end <= wanted.start);
            let overlapping = own.get(first..).filter(|_| wanted.end <= end)?;
            for (place, part) in overlapping.iter().take_while(|(it, _)| it.start < wanted.end) {
                let from = wanted.start.saturating_sub(place.start);
                let to = wanted.end.min(place.end) - place.start;
                result.push(match part {
                    Borrowed::Copy(range) => Borrowed::Copy(range.start + from..range.start + to),
                    Borrowed::Text(text) => Borrowed::Text(text.get(from..to)?),
                });
            }
        }
        Some(result)
    }

    fn parts(&self) -> impl Iterator<Item = Borrowed<'_>> {
        self.0.iter().map(|part| match part {
            Part::Copy(start, end) => Borrowed::Copy(*start..*end),
            Part::Text(text) => Borrowed::Text(text),
        })
    }
}

/// Cuts after the end of a JSON object or of an escaped line. The cuts depend on the content alone, so a
/// message has the same chunks wherever it stands.
fn chunks(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    let ends = memchr::memchr2_iter(b'}', b'\\', bytes).filter_map(|at| match bytes.get(at..)? {
        [b'}', ..] => Some(at + 1),
        [_, b'n', ..] => Some(at + 2),
        _ => None,
    });
    let mut start = 0;
    let cut = move |end| text.get(std::mem::replace(&mut start, end)..end);
    ends.chain([text.len()]).filter_map(cut).filter(|chunk| !chunk.is_empty())
}

/// Where each chunk first stands.
fn places_in(base: &str) -> HashMap<&str, usize> {
    let (mut places, mut start) = (HashMap::new(), 0);
    for chunk in chunks(base) {
        if chunk.len() >= SHORTEST_COPY {
            places.entry(chunk).or_insert(start);
        }
        start += chunk.len();
    }
    places
}
