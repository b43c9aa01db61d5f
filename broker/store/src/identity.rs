//! What the broker knows about each workload certificate that it has issued.

use serde::{Deserialize, Serialize};
use surety_protocol::key::PublicKey;
use surety_protocol::{Digest, EntryId, Name, TenantId, Timestamp, Trust};

use crate::driver::sql;
use crate::{Change, Store, StoreError, record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdentityRecord {
    pub spiffe_id: String,
    pub key: PublicKey,
    /// The agent digest. Without one, the identity is the runtime's own.
    pub digest: Option<Digest>,
    pub profile: Name,
    /// The hash of the profile's text when it was met.
    pub profile_digest: Digest,
    pub trust: Trust,
    pub attestation: EntryId,
    pub attested: Timestamp,
    pub expires: Timestamp,
}

impl Store {
    /// The newest 1,000 that have not expired, newest first.
    pub async fn latest_identities(
        &self,
        tenant: &TenantId,
    ) -> Result<Vec<IdentityRecord>, StoreError> {
        let text = "SELECT record FROM identities WHERE tenant = $1 AND expires > (SELECT {now}) ORDER BY expires DESC LIMIT 1000";
        self.driver
            .rows(sql!(text, tenant))
            .await?
            .iter_mut()
            .map(|row| record::decode(&row.bytes()?))
            .collect()
    }

    /// The identity of the certificate with this hash, if it has not expired.
    pub async fn identity(
        &self,
        tenant: &TenantId,
        certificate: Digest,
    ) -> Result<Option<IdentityRecord>, StoreError> {
        let text = "SELECT record FROM identities \
                    WHERE tenant = $1 AND certificate = $2 AND {now} < expires";
        let row = self.driver.row(sql!(text, tenant, certificate)).await?;
        row.map(|mut row| record::decode(&row.bytes()?)).transpose()
    }
}

impl Change {
    pub fn add_identity(
        &mut self,
        certificate: Digest,
        identity: &IdentityRecord,
    ) -> Result<(), StoreError> {
        let record = record::encode(identity)?;
        let text = "INSERT INTO identities VALUES ($1, $2, $3, $4)";
        self.writes.push(sql!(text, &self.tenant, certificate, identity.expires, record));
        Ok(())
    }

    /// Their history stays in the ledger.
    pub fn forget_identities_expired_by(&mut self, now: Timestamp) {
        let text = "DELETE FROM identities WHERE tenant = $1 AND expires <= $2";
        self.writes.push(sql!(text, &self.tenant, now));
    }
}
