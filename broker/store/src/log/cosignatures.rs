//! The latest checkpoint that each witness has cosigned.

use surety_base::{Digest, TenantId};

use crate::driver::sql;
use crate::{Head, Store, StoreError};

pub struct StoredCosignature {
    pub witness: Digest,
    pub size: u64,
    /// The checkpoint's text, with the witness's signature lines.
    pub note: String,
}

impl Store {
    /// Does nothing if another broker has stored a later one.
    pub async fn keep_cosignature(
        &self,
        tenant: &TenantId,
        witness: Digest,
        head: &Head,
        note: String,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO cosignatures (tenant, witness, epoch, size, note) VALUES ($1, $2, $3, $4, $5) \
                    ON CONFLICT (tenant, witness) DO UPDATE SET epoch = $3, size = $4, note = $5 \
                    WHERE (cosignatures.epoch, cosignatures.size) <= ($3, $4)";
        self.driver
            .commit(vec![sql!(text, tenant, witness, head.epoch, head.tree.size(), note)])
            .await
    }

    /// Those of the epoch that cover at least `size` entries.
    pub async fn cosignatures(
        &self,
        tenant: &TenantId,
        epoch: u64,
        size: u64,
    ) -> Result<Vec<StoredCosignature>, StoreError> {
        let text = "SELECT witness, size, note FROM cosignatures WHERE tenant = $1 AND epoch = $2 AND size >= $3 ORDER BY witness";
        let mut rows = self.driver.rows(sql!(text, tenant, epoch, size)).await?;
        rows.iter_mut()
            .map(|row| {
                Ok(StoredCosignature {
                    witness: row.text()?,
                    size: row.count()?,
                    note: row.text()?,
                })
            })
            .collect()
    }
}
