//! Neighbouring entries of the log, stored as one compressed row. The last segment is written again until it is full.

use std::ops::Range;

use surety_base::TenantId;

use super::encoding::{DAMAGED, Fields, push_string};
use crate::compression::{compress, decompress};
use crate::driver::{Statement, sql};
use crate::{Store, StoreError};

/// Reading one entry unpacks its whole segment.
const FULL_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Segment {
    pub(super) first: u64,
    /// The latest time of any entry of the log, up to its end.
    pub(super) latest: i64,
    /// For each entry: its time, and its exact bytes.
    content: Vec<u8>,
    entries: Vec<(i64, Range<usize>)>,
}

impl Segment {
    pub(super) fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub(super) fn is_full(&self) -> bool {
        self.content.len() >= FULL_BYTES
    }

    /// The empty one that follows it.
    pub(super) fn next(&self) -> Self {
        Self { first: self.end(), latest: self.latest, ..Self::default() }
    }

    /// The time and the bytes of the entry at this position of the log.
    pub(super) fn get(&self, position: u64) -> Option<(i64, &[u8])> {
        let (at, place) = self.entries.get(position.checked_sub(self.first)? as usize)?;
        Some((*at, self.content.get(place.clone())?))
    }

    pub(super) fn push(&mut self, at: i64, entry: &[u8]) {
        self.latest = self.latest.max(at);
        self.content.extend(at.to_le_bytes());
        push_string(&mut self.content, entry);
        self.entries.push((at, self.content.len() - entry.len()..self.content.len()));
    }

    pub(super) fn write(&self, tenant: &TenantId) -> Result<Statement, StoreError> {
        let text = "INSERT INTO segments (tenant, position, entries, latest, content) VALUES ($1, $2, $3, $4, $5) \
                    ON CONFLICT (tenant, position) DO UPDATE SET entries = $3, latest = $4, content = $5";
        let (entries, content) = (self.end() - self.first, compress(&self.content, &[])?);
        Ok(sql!(text, tenant, self.first, entries, self.latest, content))
    }
}

impl Store {
    /// The one with this position, or else the last before it.
    pub(super) async fn segment(
        &self,
        tenant: &TenantId,
        position: u64,
    ) -> Result<Option<Segment>, StoreError> {
        let text = "SELECT position, latest, content FROM segments WHERE tenant = $1 AND position <= $2 \
                    ORDER BY position DESC LIMIT 1";
        let Some(mut row) = self.driver.row(sql!(text, tenant, position)).await? else {
            return Ok(None);
        };
        let (first, latest, content) =
            (row.count()?, row.integer()?, decompress(&row.bytes()?, &[])?);
        let entries = Fields(&content).all(|fields| {
            let (at, length) = (fields.number()?, fields.string()?.len());
            let end = content.len().checked_sub(fields.0.len()).ok_or(DAMAGED)?;
            Ok((at, end - length..end))
        })?;
        Ok(Some(Segment { first, latest, content, entries }))
    }
}
