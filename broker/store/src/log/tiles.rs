//! The Merkle tree's hashes, with a row for each tile.

use surety_base::TenantId;
use surety_ledger::tree::{Hash, Proof, TileId, Tiles};

use super::encoding::DAMAGED;
use crate::driver::{Row, Statement, row};
use crate::{Store, StoreError};

pub(crate) fn select<'a>(wanted: impl IntoIterator<Item = (&'a TenantId, TileId)>) -> Statement {
    Statement::for_each(
        "SELECT tenant, level, tile, hashes FROM tiles WHERE tenant = $1 AND level = $2 AND tile = $3",
        wanted.into_iter().map(|(tenant, tile)| row![tenant, tile.level, tile.number]),
    )
}

pub(crate) fn read(mut row: Row) -> Result<(TenantId, TileId, Vec<Hash>), StoreError> {
    row.asked_by()?;
    let (tenant, level) = (row.text()?, row.count()?.try_into().map_err(|_| DAMAGED)?);
    Ok((tenant, TileId { level, number: row.count()? }, hashes_in(&row.bytes()?)))
}

pub(super) fn hashes_in(bytes: &[u8]) -> Vec<Hash> {
    bytes.as_chunks().0.iter().copied().map(Hash).collect()
}

pub(super) fn write<'a>(
    tenant: &TenantId,
    tiles: impl Iterator<Item = (&'a TileId, &'a Vec<Hash>)>,
) -> Statement {
    let bytes = |hashes: &[Hash]| hashes.iter().flat_map(|hash| hash.0).collect::<Vec<_>>();
    Statement::for_each(
        "INSERT INTO tiles (tenant, level, tile, hashes) {values} \
         ON CONFLICT (tenant, level, tile) DO UPDATE SET hashes = excluded.hashes",
        tiles.map(|(tile, hashes)| row![tenant, tile.level, tile.number, bytes(hashes)]),
    )
}

impl Store {
    pub async fn prove(
        &self,
        tenant: &TenantId,
        size: u64,
        proofs: &[Proof],
    ) -> Result<Vec<Vec<Hash>>, StoreError> {
        let tiles = self.tiles(tenant, Proof::needs(proofs, size)).await?;
        proofs.iter().map(|proof| proof.make(size, &tiles).ok_or(DAMAGED)).collect()
    }

    pub(super) async fn tiles(
        &self,
        tenant: &TenantId,
        wanted: impl IntoIterator<Item = TileId>,
    ) -> Result<Tiles, StoreError> {
        let select = select(wanted.into_iter().map(|tile| (tenant, tile)));
        let rows = self.driver.rows(select).await?;
        let mut tiles = Tiles::default();
        for row in rows {
            let (_, tile, hashes) = read(row)?;
            tiles.hashes.insert(tile, hashes);
        }
        Ok(tiles)
    }
}
