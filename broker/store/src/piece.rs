//! The pieces of process agents' archives. Releases share them.

use surety_base::{Digest, TenantId};

use crate::driver::{list, sql};
use crate::{Store, StoreError};

impl Store {
    pub async fn piece(
        &self,
        tenant: &TenantId,
        digest: Digest,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let text = "SELECT content FROM pieces WHERE tenant = $1 AND digest = $2";
        self.driver.row(sql!(text, tenant, digest)).await?.map(|mut row| row.bytes()).transpose()
    }

    pub async fn missing_pieces(
        &self,
        tenant: &TenantId,
        digests: &[Digest],
    ) -> Result<Vec<Digest>, StoreError> {
        let text = "SELECT value FROM {each}($2{json}) WHERE NOT EXISTS (SELECT 1 FROM pieces WHERE tenant = $1 AND digest = value)";
        self.driver.column(sql!(text, tenant, list(digests)?)).await
    }

    /// The caller has checked that `compressed` has this digest.
    pub async fn put_piece(
        &self,
        tenant: &TenantId,
        digest: Digest,
        compressed: Vec<u8>,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO pieces (tenant, digest, content) VALUES ($1, $2, $3) ON CONFLICT (tenant, digest) DO UPDATE SET content = $3";
        self.driver.commit(vec![sql!(text, tenant, digest, compressed)]).await
    }
}
