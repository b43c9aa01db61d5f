//! The search index: for each term, the positions of the entries that have it.
//!
//! Each block of the log has an index of its own, so adding to it costs the same however long the log is. While a block
//! grows, its postings are in parts by position. Once it is full they are sorted into parts by term, of which a search
//! reads one.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::TenantId;

use super::IndexKey;
use super::encoding::Fields;
use crate::driver::{Row, Statement, row, sql};
use crate::{Store, StoreError};

/// The tests of this crate fill several.
pub(crate) const BLOCK: u64 = if cfg!(test) { 512 } else { 16_384 };
/// The parts of a full block have the numbers below this. Those of a growing one start here.
const PARTS_BY_TERM: u64 = 1024;
const POSITIONS_IN_A_PART: u64 = 256;

/// A term, and the place in its block of an entry that has it.
type Posting = (IndexKey, u16);

/// The parts of a block that have been read in order to change them.
pub(super) struct Block {
    number: u64,
    /// Each as it was read, unless it is new.
    versions: BTreeMap<u64, i64>,
    parts: BTreeMap<u64, Vec<Posting>>,
}

fn part_by_term(term: IndexKey) -> u64 {
    term.0.cast_unsigned() % PARTS_BY_TERM
}

fn part_by_position(position: u64) -> u64 {
    PARTS_BY_TERM + position % BLOCK / POSITIONS_IN_A_PART
}

impl Block {
    pub(super) fn new(number: u64) -> Self {
        Self { number, versions: BTreeMap::new(), parts: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, position: u64, terms: &[IndexKey]) {
        let part = self.parts.entry(part_by_position(position)).or_default();
        part.extend(terms.iter().map(|term| (*term, (position % BLOCK) as u16)));
    }

    /// Conflicts if any part has changed since it was read, as an erasure changes it.
    pub(super) fn write(self, tenant: &TenantId) -> Vec<Statement> {
        let mut statements = self.remove(tenant);
        let insert = |(part, postings): (u64, Vec<Posting>)| {
            let version = self.versions.get(&part).map_or(0, |version| version + 1);
            row![tenant, self.number, part, version, encode(postings)]
        };
        statements.push(Statement::for_each(
            "INSERT INTO postings (tenant, block, part, version, content) {values}",
            self.parts.into_iter().map(insert),
        ));
        statements
    }

    /// For a block that is full, and whose parts have all been read.
    pub(super) fn sort_by_term(&mut self) {
        for posting in std::mem::take(&mut self.parts).into_values().flatten() {
            self.parts.entry(part_by_term(posting.0)).or_default().push(posting);
        }
    }

    fn remove(&self, tenant: &TenantId) -> Vec<Statement> {
        let text =
            "DELETE FROM postings WHERE tenant = $1 AND block = $2 AND part = $3 AND version = $4";
        let each = self.versions.iter();
        each.map(|(part, version)| sql!(text, tenant, self.number, *part, *version).required())
            .collect()
    }

    fn read(&mut self, row: &mut Row) -> Result<(), StoreError> {
        let (part, version) = (row.count()?, row.integer()?);
        let content = row.bytes()?;
        let postings = lists(&content)?.into_iter().flat_map(|(term, places)| {
            places.iter().map(move |place| (term, u16::from_le_bytes(*place)))
        });
        self.versions.insert(part, version);
        self.parts.insert(part, postings.collect());
        Ok(())
    }
}

/// For each term: the term, the number of its places, and those.
fn encode(mut postings: Vec<Posting>) -> Vec<u8> {
    postings.sort_unstable();
    postings.dedup();
    let mut bytes = Vec::new();
    for alike in postings.chunk_by(|one, next| one.0 == next.0) {
        bytes.extend(alike.iter().take(1).flat_map(|(term, _)| term.0.to_le_bytes()));
        bytes.extend((alike.len() as u16).to_le_bytes());
        bytes.extend(alike.iter().flat_map(|(_, place)| place.to_le_bytes()));
    }
    bytes
}

/// A term, and its entries' places in the block.
type List<'a> = (IndexKey, &'a [[u8; 2]]);

fn lists(content: &[u8]) -> Result<Vec<List<'_>>, StoreError> {
    Fields(content).all(|fields| {
        let (term, count) = (IndexKey(fields.number()?), u16::from_le_bytes(fields.array()?));
        Ok((term, fields.take(2 * usize::from(count))?.as_chunks().0))
    })
}

impl Store {
    /// The parts that entries from `size` to before `end` are added to: all of them, if those fill the block.
    pub(super) async fn last_block(
        &self,
        tenant: &TenantId,
        size: u64,
        end: u64,
    ) -> Result<Block, StoreError> {
        let mut block = Block::new(size / BLOCK);
        let from = if end / BLOCK > block.number { PARTS_BY_TERM } else { part_by_position(size) };
        let text = "SELECT part, version, content FROM postings WHERE tenant = $1 AND block = $2 AND part >= $3";
        let mut rows = self.driver.rows(sql!(text, tenant, block.number, from)).await?;
        rows.iter_mut().try_for_each(|row| block.read(row))?;
        Ok(block)
    }

    /// The positions in these blocks that have any of the terms, in a log that had this size before they were read.
    pub(super) async fn positions_with(
        &self,
        tenant: &TenantId,
        size: u64,
        blocks: &[u64],
        terms: &BTreeSet<IndexKey>,
    ) -> Result<BTreeSet<u64>, StoreError> {
        let parts: BTreeSet<_> = terms.iter().copied().map(part_by_term).collect();
        let text = "SELECT block, content FROM postings WHERE tenant = $1 AND block = $2 AND part BETWEEN $3 AND $4";
        // Those by position come first. If the block is sorted meanwhile, its parts by term then have everything.
        let growing = blocks.iter().filter(|block| **block == size / BLOCK);
        let growing = growing.map(|block| row![tenant, *block, PARTS_BY_TERM, i64::MAX]);
        let sorted = blocks
            .iter()
            .flat_map(|block| parts.iter().map(|part| row![tenant, *block, *part, *part]));
        let select = Statement::for_each(text, growing.chain(sorted));
        let mut positions = BTreeSet::new();
        for mut row in self.driver.rows(select).await? {
            row.asked_by()?;
            let (first, content) = (row.count()? * BLOCK, row.bytes()?);
            for (_, places) in lists(&content)?.into_iter().filter(|(term, _)| terms.contains(term))
            {
                positions
                    .extend(places.iter().map(|it| first + u64::from(u16::from_le_bytes(*it))));
            }
        }
        Ok(positions)
    }

    /// The statements that take these terms off these positions.
    pub(crate) async fn remove_postings(
        &self,
        tenant: &TenantId,
        postings: &BTreeSet<(u64, IndexKey)>,
    ) -> Result<Vec<Statement>, StoreError> {
        let wanted = |part: fn(u64, IndexKey) -> u64| {
            let parts =
                postings.iter().map(|(position, term)| (position / BLOCK, part(*position, *term)));
            parts
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(|(block, part)| row![tenant, block, part])
        };
        // In the same order as a search reads them, for the same reason.
        let parts = wanted(|position, _| part_by_position(position))
            .chain(wanted(|_, term| part_by_term(term)));
        let text = "SELECT block, part, version, content FROM postings WHERE tenant = $1 AND block = $2 AND part = $3";
        let select = Statement::for_each(text, parts);
        let mut statements = Vec::new();
        for mut row in self.driver.rows(select).await? {
            row.asked_by()?;
            let mut block = Block::new(row.count()?);
            block.read(&mut row)?;
            let first = block.number * BLOCK;
            for part in block.parts.values_mut() {
                part.retain(|(term, place)| {
                    !postings.contains(&(first + u64::from(*place), *term))
                });
            }
            statements.extend(block.write(tenant));
        }
        Ok(statements)
    }
}
