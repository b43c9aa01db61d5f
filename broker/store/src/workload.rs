//! The keys that have attested, and when each was last heard from.

use std::collections::BTreeSet;
use std::time::Duration;

use surety_base::{Digest, TenantId, Timestamp};

use crate::driver::sql;
use crate::{Change, IdentityRecord, Store, StoreError, record};

/// After its last contact. Its history stays in the ledger.
const KEPT_FOR: Duration = Duration::from_secs(90 * 86_400);

impl Change {
    pub(crate) fn put_workload(&mut self, id: Digest, identity: Vec<u8>) {
        let text = "INSERT INTO workloads (tenant, workload, seen, record) VALUES ($1, $2, {now}, $3) \
                    ON CONFLICT (tenant, workload) DO UPDATE SET seen = {now}, record = $3";
        self.commit.writes.push(sql!(text, &self.tenant, id, identity));
    }
}

impl Store {
    /// Its latest identity, and its last contact.
    pub async fn workload(
        &self,
        tenant: &TenantId,
        id: Digest,
    ) -> Result<Option<(IdentityRecord, Timestamp)>, StoreError> {
        let select = sql!(
            "SELECT record, seen FROM workloads WHERE tenant = $1 AND workload = $2",
            tenant,
            id
        );
        let row = self.driver.row(select).await?;
        row.map(|mut row| Ok((record::decode(&row.bytes()?)?, row.time()?))).transpose()
    }

    /// Up to two whose ids start with `prefix`, which has no wildcard.
    pub async fn workloads_starting(
        &self,
        tenant: &TenantId,
        prefix: &str,
    ) -> Result<Vec<Digest>, StoreError> {
        let text = "SELECT workload FROM workloads WHERE tenant = $1 AND workload LIKE $2 LIMIT 2";
        self.driver.column(sql!(text, tenant, format!("{prefix}%"))).await
    }

    /// Notes that these have just been heard from, and forgets their tenants' long silent ones.
    pub async fn note_contacts(
        &self,
        contacts: &BTreeSet<(TenantId, Digest)>,
    ) -> Result<(), StoreError> {
        let text = "UPDATE workloads SET seen = {now} WHERE tenant = $1 AND workload = $2";
        let updates = contacts.iter().map(|(tenant, id)| sql!(text, tenant, *id));
        let tenants: BTreeSet<_> = contacts.iter().map(|(tenant, _)| tenant).collect();
        let text = "DELETE FROM workloads WHERE tenant = $1 AND seen < (SELECT {now} - $2)";
        self.driver
            .commit(updates.chain(tenants.into_iter().map(|it| sql!(text, it, KEPT_FOR))).collect())
            .await
    }
}
