//! Each tenant's Merkle log, and giving entries their places in it.
//!
//! Any broker may do that. The head advances only from the size that was read, so two cannot fork it.

mod append;
mod cosignatures;
mod encoding;
mod index_key;
pub(crate) mod pending;
mod postings;
pub(crate) mod private_part;
mod search;
mod segment;
mod tally;
pub(crate) mod tiles;
mod upgrade;

use serde::{Deserialize, Serialize};
use surety_base::TenantId;
use surety_ledger::Entry;
use surety_ledger::tree::{Frontier, TreeHead, leaf_hash};

use crate::driver::{Row, Statement, row, sql};
use crate::installation::open_epoch;
use crate::{Store, StoreError};
use encoding::DAMAGED;
use pending::Pending;

pub use cosignatures::StoredCosignature;
pub use index_key::{IndexKey, SearchTerm};
pub(crate) use upgrade::OLD_TABLES;

/// One pass stops once it has this many.
pub const SEQUENCED_AT_ONCE: u32 = 2000;

/// It is stored sealed, so nobody without the master key can have a tree of their own signed.
#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    pub tree: Frontier,
    /// The installation's, when the head was read.
    #[serde(skip)]
    pub epoch: u64,
    /// The latest time of any entry.
    latest: i64,
    /// The most by which an entry has been older than one before it.
    pub(crate) disorder: i64,
}

impl Store {
    pub async fn head(&self, tenant: &TenantId) -> Result<Head, StoreError> {
        let text = "SELECT $1, sealed_epoch, COALESCE((SELECT sealed_head FROM log_heads WHERE tenant = $1), $2) FROM installation";
        let row = self.driver.row(sql!(text, tenant, Vec::new())).await?;
        Ok(self.read_head(row.ok_or(DAMAGED)?)?.1)
    }

    pub async fn heads(&self) -> Result<Vec<(TenantId, Head)>, StoreError> {
        let select =
            sql!("SELECT tenant, sealed_epoch, sealed_head FROM log_heads CROSS JOIN installation");
        self.driver.rows(select).await?.into_iter().map(|row| self.read_head(row)).collect()
    }

    /// The rollback guard learns of the head before anybody can sign it.
    fn read_head(&self, mut row: Row) -> Result<(TenantId, Head), StoreError> {
        let tenant: TenantId = row.text()?;
        let epoch = open_epoch(&self.keyring, &row.text::<String>()?)?;
        let head: Head = match row.bytes()?.as_slice() {
            [] => Head::default(),
            sealed => self.keyring.vouching.open_record(&["log", tenant.as_str()], sealed)?,
        };
        self.driver.rollback_guard.raise(
            &tenant,
            epoch,
            TreeHead { size: head.tree.size(), root: head.tree.root() },
        );
        Ok((tenant, Head { epoch, ..head }))
    }

    pub async fn tenants_to_sequence(&self) -> Result<Vec<TenantId>, StoreError> {
        self.driver.column(sql!("SELECT DISTINCT tenant FROM pending")).await
    }

    /// Appends the oldest entries that have no place yet. Returns each that this release can read.
    pub async fn sequence(&self, tenant: &TenantId) -> Result<Vec<Option<Entry>>, StoreError> {
        let mut head = self.head(tenant).await?;
        let (before, arrivals) = (head.tree.size(), self.oldest_pending(tenant).await?);
        if arrivals.is_empty() {
            return Ok(Vec::new());
        }
        let each_row = |text| Statement::for_each(text, arrivals.iter().map(|it| row![*it]));
        let (select, mut entries) =
            (each_row("SELECT content FROM pending WHERE arrival = $1"), Vec::new());
        let rows = self.driver.rows(select).await?;
        if rows.len() != arrivals.len() {
            return Err(StoreError::Conflict);
        }
        for mut row in rows {
            row.asked_by()?;
            for entry in Pending::read(&row.bytes()?)? {
                head.latest = head.latest.max(entry.at);
                head.disorder = head.disorder.max(head.latest - entry.at);
                let nodes = head.tree.push(leaf_hash(&entry.bytes));
                entries.push((entry, nodes));
            }
        }
        let advance = "INSERT INTO log_heads (tenant, size, sealed_head) \
             VALUES ($1, $3, $4) ON CONFLICT (tenant) DO UPDATE SET size = $3, sealed_head = $4 WHERE log_heads.size = $2";
        let sealed = self.keyring.vouching.seal_record(&["log", tenant.as_str()], &head)?;
        let mut statements =
            vec![sql!(advance, tenant, before, head.tree.size(), sealed).required()];
        statements.extend(self.append(tenant, before, &entries).await?);
        statements.push(each_row("DELETE FROM pending {using_rows} WHERE arrival = $1"));
        self.driver.commit(statements).await?;
        Ok(entries.iter().map(|(entry, _)| serde_json::from_slice(&entry.bytes).ok()).collect())
    }

    async fn oldest_pending(&self, tenant: &TenantId) -> Result<Vec<i64>, StoreError> {
        let text =
            "SELECT arrival, entries FROM pending WHERE tenant = $1 ORDER BY arrival LIMIT $2";
        let (mut arrivals, mut entries) = (Vec::new(), 0);
        for mut row in self.driver.rows(sql!(text, tenant, SEQUENCED_AT_ONCE)).await? {
            if entries < SEQUENCED_AT_ONCE.into() {
                arrivals.push(row.integer()?);
                entries += row.count()?;
            }
        }
        Ok(arrivals)
    }
}
