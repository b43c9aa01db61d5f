//! Reading the ledger.

use surety_ledger::Entry;
use surety_protocol::admin::{LedgerPage, LedgerRow};
use surety_protocol::{EntryId, RunId, TenantId};

use crate::driver::sql;
use crate::{Store, StoreError};

const PAGE: u32 = 100;
const PAGE_BYTES: i64 = 4 << 20;
const UNREADABLE: StoreError = StoreError::Corrupt("a ledger entry");

/// Two statements, so that each can use its own index.
macro_rules! page_of {
    ($select:literal, $rest:literal, ($tenant:expr, $run:expr, $after:expr, $bound:expr)) => {
        match $run {
            None => sql!(
                concat!($select, " WHERE tenant = $1 AND arrival > $2 ", $rest),
                $tenant,
                $after,
                $bound
            ),
            Some(run) => sql!(
                concat!($select, " WHERE tenant = $1 AND run = $4 AND arrival > $2 ", $rest),
                $tenant,
                $after,
                $bound,
                run
            ),
        }
    };
}

impl Store {
    /// The entries, of all runs or of one, that arrived after position `after`, with their private parts opened.
    pub async fn ledger(
        &self,
        tenant: &TenantId,
        run: Option<&RunId>,
        after: i64,
    ) -> Result<LedgerPage, StoreError> {
        let select = page_of!(
            "SELECT arrival, entry, sealed_private, id, run, COALESCE(sealed_key, sealed_private) \
             FROM ledger LEFT JOIN runs USING (tenant, run)",
            "AND arrival <= $3 ORDER BY arrival",
            (tenant, run, after, self.end_of_page(tenant, run, after).await?)
        );
        let mut page = LedgerPage { entries: Vec::new(), next: None };
        for mut row in self.driver.rows(select).await? {
            page.next = Some(row.integer()?);
            let entry = String::from_utf8(row.bytes()?).map_err(|_| UNREADABLE)?;
            let sealed = row.bytes()?;
            let mut private = None;
            if !sealed.is_empty() {
                let (id, run): (EntryId, RunId) = (row.text()?, row.text()?);
                let key = self.run_key(tenant, &run, &row.bytes()?)?;
                let opened = key.open(&["ledger", id.as_str()], &sealed)?;
                private = Some(String::from_utf8(opened.to_vec()).map_err(|_| UNREADABLE)?);
            }
            let raw = |json| serde_json::value::RawValue::from_string(json).map_err(|_| UNREADABLE);
            page.entries
                .push(LedgerRow { entry: raw(entry)?, private: private.map(raw).transpose()? });
        }
        Ok(page)
    }

    pub async fn entry(
        &self,
        tenant: &TenantId,
        id: &EntryId,
    ) -> Result<Option<Entry>, StoreError> {
        let select = sql!("SELECT entry FROM ledger WHERE tenant = $1 AND id = $2", tenant, id);
        let row = self.driver.row(select).await?;
        row.map(|mut row| serde_json::from_slice(&row.bytes()?).map_err(|_| UNREADABLE)).transpose()
    }

    /// A page ends after the entry that fills it, since one entry can hold a whole reply.
    async fn end_of_page(
        &self,
        tenant: &TenantId,
        run: Option<&RunId>,
        after: i64,
    ) -> Result<i64, StoreError> {
        let select = page_of!(
            "SELECT arrival, CAST(LENGTH(entry) + LENGTH(sealed_private) AS BIGINT) FROM ledger",
            "ORDER BY arrival LIMIT $3",
            (tenant, run, after, PAGE)
        );
        let (mut end, mut bytes) = (after, 0);
        for mut row in self.driver.rows(select).await? {
            end = row.integer()?;
            bytes += row.integer()?;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(end)
    }
}
