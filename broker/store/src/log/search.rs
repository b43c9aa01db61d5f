//! Finding entries in the log.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::value::RawValue;
use surety_base::{Bytes, EntryId, TenantId, Timestamp};
use surety_ledger::Entry;
use surety_ledger::tree::TileId;
use surety_protocol::api::audit::{LedgerQuery, LedgerRow};

use super::encoding::DAMAGED;
use super::postings::BLOCK;
use super::private_part::Outline;
use super::segment::Segment;
use crate::driver::sql;
use crate::{Head, IndexKey, SearchTerm, Store, StoreError, StoredRun};

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 1000;
/// One entry can hold a whole reply.
pub(super) const PAGE_BYTES: usize = 4 << 20;
/// So that a request costs little even if the entries that it finds are all of another time. Its page then ends early.
const MOST_CANDIDATES: usize = 20_000;
const MOST_BLOCKS_AT_ONCE: usize = 64;

/// Reads entries by position, and unpacks each segment once.
struct Cursor<'a> {
    store: &'a Store,
    tenant: &'a TenantId,
    segment: Segment,
}

impl Cursor<'_> {
    /// Its time and its bytes.
    async fn entry(&mut self, position: u64) -> Result<(i64, &[u8]), StoreError> {
        if self.segment.get(position).is_none() {
            self.segment = self.store.segment(self.tenant, position).await?.ok_or(DAMAGED)?;
        }
        self.segment.get(position).ok_or(DAMAGED)
    }
}

impl Store {
    /// One page of the entries that have all of `terms`, of which the first should be the rarest, and the cursor after it.
    pub async fn search(
        &self,
        tenant: &TenantId,
        head: &Head,
        terms: &[SearchTerm],
        query: &LedgerQuery,
    ) -> Result<(Vec<LedgerRow>, Option<u64>), StoreError> {
        let backwards = query.before.is_some();
        let limit = query.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE) as usize;
        let times = query.since.map_or(0, Timestamp::unix_millis)
            ..query.until.map_or(i64::MAX, Timestamp::unix_millis);
        let span = self.span(tenant, head, query).await?;
        let mut blocks: Vec<_> = (span.start / BLOCK..span.end.div_ceil(BLOCK)).collect();
        if backwards {
            blocks.reverse();
        }

        let mut cursor = Cursor { store: self, tenant, segment: Segment::default() };
        let (mut found, mut bytes, mut seen, mut last) = (Vec::new(), 0, 0, None);
        let (mut blocks, mut at_once) = (blocks.as_slice(), 1);
        'scan: while let Some(some @ [_, ..]) = blocks.split_off(..at_once.min(blocks.len())) {
            let mut candidates = self.candidates(tenant, head, some, terms, &span).await?;
            if backwards {
                candidates.reverse();
            }
            // A rare term reads more blocks at once, and a common one no more than it needs.
            at_once =
                if candidates.len() < limit { (at_once * 4).min(MOST_BLOCKS_AT_ONCE) } else { 1 };
            for position in candidates {
                let (at, entry) = cursor.entry(position).await?;
                if times.contains(&at) {
                    bytes += entry.len();
                    found.push((position, entry.to_vec()));
                }
                seen += 1;
                if found.len() >= limit || bytes >= PAGE_BYTES || seen >= MOST_CANDIDATES {
                    last = Some(position);
                    break 'scan;
                }
            }
        }
        let mut rows = self.public_rows(tenant, found).await?;
        if !query.public_only {
            let whole = self.add_private_parts(tenant, &mut rows).await?;
            if whole < rows.len() {
                rows.truncate(whole);
                last = rows.last().map(|row| row.position);
            }
        }
        let next = last.map(|last| if backwards { last } else { last + 1 });
        Ok((rows, next.filter(|next| span.start < *next && *next < span.end)))
    }

    /// These entries, if they have their places yet, without their private parts.
    pub async fn rows_of(
        &self,
        tenant: &TenantId,
        ids: &[&EntryId],
    ) -> Result<Vec<LedgerRow>, StoreError> {
        let size = self.head(tenant).await?.tree.size();
        let (mut missing, mut found) = (ids.iter().copied().collect::<BTreeSet<_>>(), Vec::new());
        let mut cursor = Cursor { store: self, tenant, segment: Segment::default() };
        // Most are recent, so it starts at the end.
        let (blocks, mut at_once): (Vec<_>, _) = ((0..size.div_ceil(BLOCK)).rev().collect(), 1);
        let mut blocks = blocks.as_slice();
        while !missing.is_empty()
            && let Some(some @ [_, ..]) = blocks.split_off(..at_once.min(blocks.len()))
        {
            let terms = missing.iter().copied().map(IndexKey::entry).collect();
            for position in self.positions_with(tenant, size, some, &terms).await? {
                let (_, entry) = cursor.entry(position).await?;
                if missing.remove(&Outline::of(entry)?.id) {
                    found.push((position, entry.to_vec()));
                }
            }
            at_once = (at_once * 4).min(MOST_BLOCKS_AT_ONCE);
        }
        found.sort();
        self.public_rows(tenant, found).await
    }

    /// The same, parsed.
    pub async fn entries(
        &self,
        tenant: &TenantId,
        ids: &[&EntryId],
    ) -> Result<Vec<Entry>, StoreError> {
        self.rows_of(tenant, ids).await?.iter().map(parse).collect()
    }

    /// Each with its position. They must have had their places since the run was read.
    pub(crate) async fn entries_of(
        &self,
        run: &StoredRun,
    ) -> Result<Vec<(u64, Entry)>, StoreError> {
        let (head, id) = (self.head(&run.tenant).await?, run.ledger_id());
        let (since, last) = run.state.recorded.unzip();
        let until = last.map(|last| Timestamp::from_unix_millis(last.unix_millis() + 1));
        let limit = Some(LARGEST_PAGE);
        let mut query = LedgerQuery {
            since,
            until,
            limit,
            after: Some(0),
            public_only: true,
            ..Default::default()
        };
        let mut entries = Vec::new();
        while query.after.is_some() {
            let rows;
            (rows, query.after) =
                self.search(&run.tenant, &head, &[IndexKey::run(&id).into()], &query).await?;
            for row in rows {
                // A revocation of the run has its term too.
                entries.extend(
                    Some(parse(&row)?)
                        .filter(|it| it.run.as_ref() == Some(&id))
                        .map(|it| (row.position, it)),
                );
            }
        }
        Ok(entries)
    }

    /// The positions of `span` in these blocks that have all the terms, in order.
    async fn candidates(
        &self,
        tenant: &TenantId,
        head: &Head,
        blocks: &[u64],
        terms: &[SearchTerm],
        span: &Range<u64>,
    ) -> Result<Vec<u64>, StoreError> {
        let with = async |blocks: &[u64], SearchTerm(either): &SearchTerm| {
            self.positions_with(tenant, head.tree.size(), blocks, &(*either).into()).await
        };
        let Some((rarest, others)) = terms.split_first() else {
            let (first, last) =
                (blocks.iter().min().unwrap_or(&0), blocks.iter().max().unwrap_or(&0));
            return Ok((span.start.max(first * BLOCK)..span.end.min((last + 1) * BLOCK)).collect());
        };
        let mut positions = with(blocks, rarest).await?;
        positions.retain(|position| span.contains(position));
        for term in others {
            let mut blocks: Vec<_> = positions.iter().map(|position| position / BLOCK).collect();
            blocks.dedup();
            positions = &positions & &with(&blocks, term).await?;
        }
        Ok(positions.into_iter().collect())
    }

    /// The positions outside which nothing can match.
    async fn span(
        &self,
        tenant: &TenantId,
        head: &Head,
        query: &LedgerQuery,
    ) -> Result<Range<u64>, StoreError> {
        let size = head.tree.size();
        let first_to_reach = async |time: i64| {
            let text = "SELECT position, entries FROM segments WHERE tenant = $1 AND latest >= $2 ORDER BY latest, position LIMIT 1";
            let Some(mut row) = self.driver.row(sql!(text, tenant, time)).await? else {
                return Ok::<_, StoreError>(size..size);
            };
            let first = row.count()?;
            Ok(first..first + row.count()?)
        };
        let mut span = query.after.unwrap_or(0)..size.min(query.before.unwrap_or(size));
        if let Some(since) = query.since {
            span.start = span.start.max(first_to_reach(since.unix_millis()).await?.start);
        }
        if let Some(until) = query.until {
            span.end = span.end.min(first_to_reach(until.unix_millis() + head.disorder).await?.end);
        }
        Ok(span)
    }

    /// The hashes come from the tree, so an entry that was changed in the database does not match its own.
    async fn public_rows(
        &self,
        tenant: &TenantId,
        entries: Vec<(u64, Vec<u8>)>,
    ) -> Result<Vec<LedgerRow>, StoreError> {
        let wanted: BTreeSet<_> =
            entries.iter().map(|(position, _)| TileId::of_leaf(*position).0).collect();
        let tiles = self.tiles(tenant, wanted).await?;
        let row = |(position, entry)| {
            let (tile, place) = TileId::of_leaf(position);
            let hash = Bytes(tiles.hashes.get(&tile)?.get(place)?.0.into());
            Some(LedgerRow {
                position,
                hash,
                entry: raw(entry)?,
                private: None,
                chosen: None,
                difference: None,
                checkpoint: None,
                cosigned: Vec::new(),
            })
        };
        entries.into_iter().map(row).collect::<Option<_>>().ok_or(DAMAGED)
    }
}

pub(super) fn raw(json: Vec<u8>) -> Option<Box<RawValue>> {
    RawValue::from_string(String::from_utf8(json).ok()?).ok()
}

fn parse(row: &LedgerRow) -> Result<Entry, StoreError> {
    serde_json::from_str(row.entry.get()).map_err(|_| DAMAGED)
}
