//! Adding entries to the end of a log: to its last segment, its tiles and its index.

use surety_base::TenantId;
use surety_ledger::tree::{Hash, TileId};

use super::pending::NewEntry;
use super::postings::{BLOCK, Block};
use super::tiles;
use crate::driver::Statement;
use crate::{Store, StoreError};

impl Store {
    /// The statements that add `entries` to a log of this size. Each has what `Frontier::push` returned for it.
    ///
    /// The caller makes its commit depend on the log not having grown. This conflicts if it already has.
    pub(super) async fn append(
        &self,
        tenant: &TenantId,
        size: u64,
        entries: &[(NewEntry, Vec<Hash>)],
    ) -> Result<Vec<Statement>, StoreError> {
        let mut segment = self.segment(tenant, u64::MAX).await?.unwrap_or_default();
        let mut block = self.last_block(tenant, size, size + entries.len() as u64).await?;
        let mut tiles = self.tiles(tenant, TileId::partial(size)).await?;
        let stored = tiles.hashes.clone();
        if segment.end() != size {
            return Err(StoreError::Conflict);
        } else if segment.is_full() {
            segment = segment.next();
        }

        let mut statements = Vec::new();
        for (position, (entry, nodes)) in (size..).zip(entries) {
            if segment.is_full() {
                statements.push(segment.write(tenant)?);
                segment = segment.next();
            }
            segment.push(entry.at, &entry.bytes);
            tiles.push(position, nodes).ok_or(StoreError::Conflict)?;
            block.add(position, &entry.terms);
            if (position + 1).is_multiple_of(BLOCK) {
                block.sort_by_term();
                let next = Block::new((position + 1) / BLOCK);
                statements.extend(std::mem::replace(&mut block, next).write(tenant));
            }
        }
        statements.push(segment.write(tenant)?);
        statements.extend(block.write(tenant));
        let grown = tiles.hashes.iter().filter(|(id, hashes)| stored.get(id) != Some(hashes));
        statements.push(tiles::write(tenant, grown));
        Ok(statements)
    }
}
