//! What the broker knows about each workload certificate that it has issued.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::key::PublicKey;
use surety_base::{Digest, EntryId, Name, TenantId, Timestamp, Trust};
use surety_policy::Agent;

use crate::driver::sql;
use crate::{Change, Store, StoreError, record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdentityRecord {
    pub spiffe_id: String,
    pub key: PublicKey,
    /// The agent digest. Without one, the identity is the runtime's own.
    pub digest: Option<Digest>,
    /// For an agent's identity, its runtime's own key. Revoking that revokes this too.
    #[serde(default)]
    pub runtime: Option<Digest>,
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
        self.driver.records(sql!(text, tenant)).await
    }

    /// Up to 100 of one definition's that have not expired, newest first.
    pub async fn identities_of(
        &self,
        tenant: &TenantId,
        digest: Digest,
    ) -> Result<Vec<IdentityRecord>, StoreError> {
        let text = "SELECT record FROM identities WHERE tenant = $1 AND digest = $2 AND expires > (SELECT {now}) ORDER BY expires DESC LIMIT 100";
        self.driver.records(sql!(text, tenant, digest)).await
    }

    /// Offers the definition to runtimes for this long, as if it had a run.
    pub async fn request_attestation(
        &self,
        tenant: &TenantId,
        agent: &Agent,
        lasts: Duration,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO summons (tenant, digest, expires, is_process) \
             VALUES ($1, $2, {now} + $3, $4) ON CONFLICT (tenant, digest) DO UPDATE SET expires = {now} + $3";
        let tidy = sql!("DELETE FROM summons WHERE tenant = $1 AND expires <= {now}", tenant);
        self.driver
            .commit(vec![
                sql!(text, tenant, agent.digest, lasts, u32::from(agent.is_process)),
                tidy,
            ])
            .await
    }

    /// The identity of the certificate with this hash, if it has not expired.
    pub async fn identity(
        &self,
        tenant: &TenantId,
        certificate: Digest,
    ) -> Result<Option<IdentityRecord>, StoreError> {
        let text = "SELECT record FROM identities \
                    WHERE tenant = $1 AND certificate = $2 AND {now} < expires";
        let row = self.driver.by_key(sql!(text, tenant, certificate)).await?.pop();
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
        let text = "INSERT INTO identities (tenant, certificate, expires, record, digest) \
             VALUES ($1, $2, $3, $4, $5)";
        let digest = identity.digest.map(String::from).unwrap_or_default();
        self.writes.push(sql!(text, &self.tenant, certificate, identity.expires, record, digest));
        Ok(())
    }

    /// Their history stays in the ledger.
    pub fn forget_identities_expired_by(&mut self, now: Timestamp) {
        let text = "DELETE FROM identities WHERE tenant = $1 AND expires <= $2";
        self.writes.push(sql!(text, &self.tenant, now));
    }
}
