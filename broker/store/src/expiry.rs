//! Deleting rows whose time is over.

use surety_base::TenantId;

use crate::driver::sql;
use crate::{Store, StoreError};

/// Each table with a column `expires`, and the column that names a row within its tenant.
const TABLES: [(&str, &str); 4] =
    [("items", "id"), ("rejections", "scope"), ("gateway_actions", "scope"), ("proposals", "id")];

impl Store {
    /// Some of them, if there are any. It writes nothing otherwise.
    pub async fn delete_expired(&self) -> Result<(), StoreError> {
        self.caches.forget_unused();
        self.payloads.forget_unused();
        self.driver.known.totals.forget_unused();
        self.driver.known.time_slots.forget_unused();
        for (table, key) in TABLES {
            let select = format!(
                "SELECT tenant, {key} FROM {table} WHERE expires <= (SELECT {{now}}) LIMIT 256"
            );
            let due: Vec<(TenantId, String)> = self.driver.pairs(sql!(select)).await?;
            let delete = format!(
                "DELETE FROM {table} WHERE tenant = $1 AND {key} = $2 AND expires <= {{now}}"
            );
            if !due.is_empty() {
                let deletions =
                    due.iter().map(|(tenant, row)| sql!(delete.clone(), tenant, row.as_str()));
                self.driver.commit(deletions.collect()).await?;
            }
        }
        Ok(())
    }
}
