//! Moving a ledger of format 1, which has rows for each entry, into segments.
//!
//! Each step moves a few rows and deletes them in one commit. So it needs little memory and disk, goes on where it was
//! stopped, and can be done by several brokers at once. Entries, hashes and private parts keep their exact bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use surety_base::{EntryId, RunId, TenantId, Timestamp};
use surety_ledger::Entry;

use super::encoding::DAMAGED;
use super::pending::{NewEntry, Pending};
use super::{IndexKey, private_part, tiles};
use crate::driver::{Row, Statement, row, sql};
use crate::{Store, StoreError};

/// Each is empty at the end, and is dropped.
pub(crate) const OLD_TABLES: [&str; 5] =
    ["old_ledger", "old_unsequenced", "old_log", "old_log_terms", "old_terms_by_position"];
/// The tests of this crate take many steps.
const TERMS_AT_ONCE: u32 = if cfg!(test) { 40 } else { 20_000 };
const ENTRIES_AT_ONCE: u32 = if cfg!(test) { 7 } else { 1000 };
const BYTES_AT_ONCE: u64 = 8 << 20;
/// A broker that has lost a step to another leaves it the work for this long.
const PAUSE: Duration = Duration::from_millis(500);
const MOST_MISFITS: u32 = 100;

#[derive(Deserialize)]
struct Outline {
    id: EntryId,
    kind: String,
    at: Timestamp,
    run: Option<RunId>,
}

impl Store {
    pub(crate) async fn upgrade_ledger(&self) -> Result<(), StoreError> {
        let is_done =
            async || Ok::<_, StoreError>(self.driver.columns_of("old_ledger").await?.is_empty());
        if is_done().await? {
            return Ok(());
        }
        match self.empty_old_tables().await {
            // Another broker has finished, and dropped the tables.
            Err(_) if is_done().await? => Ok(()),
            result => result,
        }
    }

    async fn empty_old_tables(&self) -> Result<(), StoreError> {
        for table in ["old_log_terms", "old_log", "old_unsequenced", "old_ledger"] {
            let (any, mut misfits) =
                (sql!(format!("SELECT tenant FROM {table} ORDER BY tenant LIMIT 1")), 0);
            while let Some(tenant) = self.driver.column(any.clone()).await?.pop() {
                let step = match table {
                    "old_log_terms" => self.sort_terms(&tenant).await,
                    "old_log" => self.move_sequenced(&tenant).await,
                    "old_unsequenced" => self.move_unsequenced(&tenant).await,
                    _ => Err(DAMAGED),
                };
                // Rows that do not fit each other were read during another broker's step, unless that keeps happening.
                misfits = if step.is_ok() { 0 } else { misfits + 1 };
                match async { self.driver.commit(step?).await }.await {
                    Err(StoreError::Conflict) if misfits < MOST_MISFITS => {
                        tokio::time::sleep(PAUSE).await
                    }
                    Err(StoreError::Conflict) => return Err(DAMAGED),
                    other => other?,
                }
            }
        }
        let drops = OLD_TABLES.map(|table| sql!(format!("DROP TABLE IF EXISTS {table}")));
        self.driver
            .commit([sql!("SELECT {migration_lock}")].into_iter().chain(drops).collect())
            .await
    }

    /// An index would do the same, but making one is a single step whose time and memory have no bound.
    async fn sort_terms(&self, tenant: &TenantId) -> Result<Vec<Statement>, StoreError> {
        let text = "SELECT term, position FROM old_log_terms WHERE tenant = $1 ORDER BY term, position LIMIT $2";
        let mut rows = self.driver.rows(sql!(text, tenant, TERMS_AT_ONCE)).await?;
        let terms = rows.iter_mut().map(|row| Ok((row.integer()?, row.integer()?)));
        let terms = terms.collect::<Result<Vec<_>, StoreError>>()?;
        let (last_term, last_position) = *terms.last().ok_or(StoreError::Conflict)?;
        let delete = "DELETE FROM old_log_terms WHERE tenant = $1 AND (term, position) <= ($2, $3)";
        Ok(vec![
            sql!(delete, tenant, last_term, last_position).required(),
            Statement::for_each(
                "INSERT INTO old_terms_by_position (tenant, position, term) {values} ON CONFLICT DO NOTHING",
                terms.into_iter().map(|(term, position)| row![tenant, position, term]),
            ),
        ])
    }

    async fn move_sequenced(&self, tenant: &TenantId) -> Result<Vec<Statement>, StoreError> {
        let text =
            "SELECT id, position, nodes FROM old_log WHERE tenant = $1 ORDER BY position LIMIT $2";
        let mut old = self.old_entries(tenant, sql!(text, tenant, ENTRIES_AT_ONCE)).await?;
        let places = old.iter_mut().map(|(row, ..)| Ok((row.count()?, row.text::<String>()?)));
        let places = places.collect::<Result<Vec<_>, StoreError>>()?;
        let first = places.first().ok_or(StoreError::Conflict)?.0;
        let end = first + places.len() as u64;

        let text =
            "SELECT position, term FROM old_terms_by_position WHERE tenant = $1 AND position < $2";
        let mut terms = BTreeMap::<u64, Vec<IndexKey>>::new();
        for mut row in self.driver.rows(sql!(text, tenant, end)).await? {
            terms.entry(row.count()?).or_default().push(IndexKey(row.integer()?));
        }
        let mut statements = vec![
            sql!("DELETE FROM old_log WHERE tenant = $1 AND position = $2", tenant, first)
                .required(),
            sql!("DELETE FROM old_log WHERE tenant = $1 AND position < $2", tenant, end),
            sql!(
                "DELETE FROM old_terms_by_position WHERE tenant = $1 AND position < $2",
                tenant,
                end
            ),
        ];
        let (mut nodes, mut moving) = (Vec::new(), Vec::new());
        for ((position, digits), (_, bytes, sealed)) in places.into_iter().zip(old) {
            nodes.push(tiles::hashes_in(&hex::decode(digits).map_err(|_| DAMAGED)?));
            moving.push((terms.remove(&position).unwrap_or_default(), bytes, sealed));
        }
        let entries = self.move_entries(tenant, moving, &mut statements)?;
        let entries: Vec<_> = entries.into_iter().zip(nodes).collect();
        statements.extend(self.append(tenant, first, &entries).await?);
        Ok(statements)
    }

    async fn move_unsequenced(&self, tenant: &TenantId) -> Result<Vec<Statement>, StoreError> {
        let text = "SELECT id, arrival, terms FROM old_unsequenced WHERE tenant = $1 ORDER BY arrival LIMIT $2";
        let (mut statements, mut moving) = (Vec::new(), Vec::new());
        for (mut row, bytes, sealed) in
            self.old_entries(tenant, sql!(text, tenant, ENTRIES_AT_ONCE)).await?
        {
            statements.push(
                sql!("DELETE FROM old_unsequenced WHERE arrival = $1", row.integer()?).required(),
            );
            let mut terms: Vec<IndexKey> =
                serde_json::from_str(&row.text::<String>()?).map_err(|_| DAMAGED)?;
            let entry = serde_json::from_slice::<Entry>(&bytes).map_err(|_| DAMAGED)?;
            terms.extend(
                IndexKey::all_in(&entry.event).chain(entry.run.as_ref().map(IndexKey::run)),
            );
            moving.push((terms, bytes, sealed));
        }
        let mut pending = Pending::default();
        self.move_entries(tenant, moving, &mut statements)?.iter().for_each(|it| pending.push(it));
        statements.extend(pending.insert(tenant)?);
        Ok(statements)
    }

    /// The rest of each row that `select` gives after an id, with that entry and its sealed part. It stops at a limit in bytes.
    async fn old_entries(
        &self,
        tenant: &TenantId,
        select: Statement,
    ) -> Result<Vec<(Row, Vec<u8>, Vec<u8>)>, StoreError> {
        let mut rows = self.driver.rows(select).await?;
        let ids = rows.iter_mut().map(Row::text).collect::<Result<Vec<EntryId>, _>>()?;
        let each = |text, count| {
            Statement::for_each(text, ids.iter().take(count).map(|id| row![tenant, id]))
        };
        let text = "SELECT LENGTH(entry) + LENGTH(sealed_private) FROM old_ledger WHERE tenant = $1 AND id = $2";
        let (mut bytes, mut count) = (0, 0);
        for mut row in self.driver.rows(each(text, ids.len())).await? {
            if row.asked_by()? == count && bytes < BYTES_AT_ONCE {
                (bytes, count) = (bytes + row.count()?, count + 1);
            }
        }
        let text = "SELECT entry, sealed_private FROM old_ledger WHERE tenant = $1 AND id = $2";
        let stored = self.driver.rows(each(text, count)).await?;
        if count == 0 || stored.len() != count {
            return Err(StoreError::Conflict);
        }
        let join = |(rest, mut row): (Row, Row)| {
            row.asked_by().and_then(|_| Ok((rest, row.bytes()?, row.bytes()?)))
        };
        rows.into_iter().zip(stored).map(join).collect()
    }

    /// Takes each entry's terms, bytes and sealed part. Adds the statements for all that is kept outside the log.
    fn move_entries(
        &self,
        tenant: &TenantId,
        old: Vec<(Vec<IndexKey>, Vec<u8>, Vec<u8>)>,
        statements: &mut Vec<Statement>,
    ) -> Result<Vec<NewEntry>, StoreError> {
        let (mut entries, mut ids, mut parts, mut erased) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (mut terms, bytes, sealed) in old {
            let Outline { id, kind, at, run } =
                serde_json::from_slice(&bytes).map_err(|_| DAMAGED)?;
            let private: Vec<_> = terms.iter().copied().filter(|term| term.is_private()).collect();
            if !(private.is_empty() && sealed.is_empty()) {
                parts.push(private_part::values(tenant, &id, &private, sealed));
            }
            erased.extend(
                run.filter(|_| kind == "erasure")
                    .map(|run| row![tenant, self.erased_id(tenant, &run)]),
            );
            terms.extend([IndexKey::entry(&id), IndexKey::kind(&kind)]);
            ids.push(row![tenant, &id]);
            entries.push(NewEntry { at: at.unix_millis(), terms, bytes });
        }
        statements.extend([
            Statement::for_each(
                "DELETE FROM old_ledger {using_rows} WHERE tenant = $1 AND id = $2",
                ids,
            ),
            Statement::for_each(private_part::INSERT, parts),
            Statement::for_each(
                "INSERT INTO erased_ids (tenant, id) {values} ON CONFLICT DO NOTHING",
                erased,
            ),
        ]);
        Ok(entries)
    }
}
