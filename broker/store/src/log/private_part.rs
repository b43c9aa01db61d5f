//! The private parts of entries. They are outside the segments, so that each can be erased and its space used again.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use surety_base::{EntryId, RunId, TenantId};
use surety_protocol::api::audit::LedgerRow;

use super::IndexKey;
use super::encoding::DAMAGED;
use super::search::{PAGE_BYTES, raw};
use crate::driver::{Row, Statement, Value, row};
use crate::run_record::RecordId;
use crate::{Change, Store, StoreError};

pub(super) const INSERT: &str =
    "INSERT INTO private_parts (tenant, entry, terms, sealed_part) {values}";

/// What every entry has, whichever release wrote it.
#[derive(Deserialize)]
pub(super) struct Outline {
    pub(super) id: EntryId,
    run: Option<RunId>,
    private: Option<IgnoredAny>,
}

/// What is kept for an entry beside its segment.
pub(crate) struct PrivateRow {
    /// Its search terms that are made from its run's data.
    pub(crate) terms: Vec<IndexKey>,
    /// Zero if it has no private part, or that has been erased.
    pub(crate) bytes: usize,
}

impl Outline {
    pub(super) fn of(entry: &[u8]) -> Result<Self, StoreError> {
        serde_json::from_slice(entry).map_err(|_| DAMAGED)
    }
}

pub(super) fn values(
    tenant: &TenantId,
    entry: &EntryId,
    terms: &[IndexKey],
    sealed: Vec<u8>,
) -> [Value; 4] {
    row![tenant, entry, IndexKey::encode_all(terms), sealed]
}

impl Change {
    pub(crate) fn put_private_part(
        &mut self,
        entry: &EntryId,
        terms: &[IndexKey],
        sealed: Vec<u8>,
    ) {
        self.commit.write_row(INSERT, values(&self.tenant, entry, terms, sealed));
    }

    /// Its search terms stay. An empty value erases it.
    pub(crate) fn replace_private_part(&mut self, entry: &EntryId, sealed: Vec<u8>) {
        let text = "UPDATE private_parts SET sealed_part = $3 {from_rows} WHERE tenant = $1 AND entry = $2";
        self.commit.write_row(text, row![&self.tenant, entry, sealed]);
    }
}

impl Store {
    pub(crate) async fn private_rows(
        &self,
        tenant: &TenantId,
        entries: &[&EntryId],
    ) -> Result<BTreeMap<usize, PrivateRow>, StoreError> {
        let text =
            "SELECT terms, LENGTH(sealed_part) FROM private_parts WHERE tenant = $1 AND entry = $2";
        self.for_entries(text, tenant, entries, |row| {
            Ok(PrivateRow {
                terms: IndexKey::decode_all(&row.bytes()?),
                bytes: row.count()? as usize,
            })
        })
        .await
    }

    /// Those that have not been erased.
    pub(crate) async fn sealed_parts(
        &self,
        tenant: &TenantId,
        entries: &[&EntryId],
    ) -> Result<BTreeMap<usize, Vec<u8>>, StoreError> {
        let text = "SELECT sealed_part FROM private_parts WHERE tenant = $1 AND entry = $2 AND LENGTH(sealed_part) > 0";
        self.for_entries(text, tenant, entries, Row::bytes).await
    }

    /// Goes on until the parts fill a page, and returns how many of the rows it has done.
    pub async fn add_private_parts(
        &self,
        tenant: &TenantId,
        rows: &mut [LedgerRow],
    ) -> Result<usize, StoreError> {
        let outlines = rows.iter().map(|row| Outline::of(row.entry.get().as_bytes()));
        let mut outlines = outlines.collect::<Result<Vec<_>, _>>()?;
        let (mut stored, mut fitting) = (0, outlines.len());
        for (index, row) in self.private_rows(tenant, &ids(&outlines)).await? {
            fitting = if stored < PAGE_BYTES { fitting } else { fitting.min(index) };
            stored += row.bytes;
        }
        outlines.truncate(fitting);
        let mut sealed = self.sealed_parts(tenant, &ids(&outlines)).await?;
        let named: BTreeSet<_> = outlines.iter().filter_map(|it| it.run.as_ref()).collect();
        let runs = self.runs_in_ledger(tenant, named).await?;

        let mut bytes = 0;
        for (index, (row, outline)) in rows.iter_mut().zip(&outlines).enumerate() {
            if bytes >= PAGE_BYTES {
                return Ok(index);
            }
            let run = outline.run.as_ref().map(|id| runs.get(id));
            row.chosen = run.flatten().and_then(|run| run.chosen_id());
            let json = match (sealed.remove(&index).filter(|_| outline.private.is_some()), run) {
                (Some(sealed), Some(Some(run))) => {
                    self.open_record(run, &RecordId::PrivatePart(outline.id.clone()), &sealed)
                        .await?
                }
                (Some(sealed), None) => {
                    self.keyring.wrapping.open(&["ledger", outline.id.as_str()], &sealed)?.to_vec()
                }
                // Its run may have been erased since the part was read.
                _ => continue,
            };
            bytes += json.len();
            row.private = Some(raw(json).ok_or(DAMAGED)?);
        }
        Ok(outlines.len())
    }

    /// By the place in `entries` of each that has a row.
    async fn for_entries<T>(
        &self,
        text: &'static str,
        tenant: &TenantId,
        entries: &[&EntryId],
        read: impl Fn(&mut Row) -> Result<T, StoreError>,
    ) -> Result<BTreeMap<usize, T>, StoreError> {
        let select = Statement::for_each(text, entries.iter().map(|id| row![tenant, *id]));
        let mut rows = self.driver.rows(select).await?;
        rows.iter_mut().map(|row| Ok((row.asked_by()?, read(row)?))).collect()
    }
}

fn ids(outlines: &[Outline]) -> Vec<&EntryId> {
    outlines.iter().map(|it| &it.id).collect()
}
