//! What the broker knows about each workload certificate that it has issued.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::key::PublicKey;
use surety_base::{Digest, EntryId, Name, TenantId, Timestamp, Trust};
use surety_policy::Agent;
use surety_protocol::{Scope, Target};

use crate::driver::{Commit, row, sql};
use crate::{Change, Reader, Source, Store, StoreError, record};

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
    /// The claims of its evidence that name the machine. Identities of format 1 have none.
    #[serde(default)]
    pub machine: BTreeMap<String, String>,
    pub attestation: EntryId,
    pub attested: Timestamp,
    pub expires: Timestamp,
}

impl IdentityRecord {
    /// The keys whose revocation ends it.
    pub fn targets(&self) -> Vec<Target> {
        let keys = [self.key.id()].into_iter().chain(self.runtime);
        keys.map(|key| Target::new(Scope::Workload, key)).collect()
    }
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

    /// Whether this broker has found it lately, and has not refused it since.
    pub fn remembers_identity(&self, tenant: &TenantId, certificate: Digest) -> bool {
        self.caches.identities.get(&(tenant.clone(), certificate)).is_some()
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
}

impl Reader<'_> {
    /// The identity of the certificate with this hash, if it has not expired.
    pub async fn identity(
        &self,
        certificate: Digest,
    ) -> Result<Option<Arc<IdentityRecord>>, StoreError> {
        let (store, tenant) = (self.store, self.tenant);
        let read = async {
            let text = "SELECT record FROM identities WHERE tenant = $1 AND certificate = $2 AND {now} < expires";
            Ok(store.driver.record(sql!(text, tenant, certificate)).await?.map(Arc::new))
        };
        let assume = |known: &Arc<IdentityRecord>, commit: &mut Commit| {
            let text = "SELECT 1 FROM identities WHERE tenant = $1 AND certificate = $2";
            commit.require_row(text, row![tenant, certificate]);
            commit.require_before(known.expires);
        };
        let found = self
            .remembered(&store.caches.identities, (tenant.clone(), certificate), read, assume)
            .await?;
        if let Some(identity) = found.as_ref().filter(|_| self.source == Source::Cache) {
            self.assume_time_is_after(identity.attested);
        }
        Ok(found)
    }

    /// For an identity that has been refused, so that its next request is checked against the database before it is read.
    pub fn forget_identity(&self, certificate: Digest) {
        self.store.caches.identities.remove(&(self.tenant.clone(), certificate));
    }
}

impl Change {
    pub fn add_identity(
        &mut self,
        certificate: Digest,
        identity: &IdentityRecord,
    ) -> Result<(), StoreError> {
        let record = record::encode(identity)?;
        self.put_workload(identity.key.id(), record.clone());
        let text = "INSERT INTO identities (tenant, certificate, expires, record, digest) \
             VALUES ($1, $2, $3, $4, $5)";
        let digest = identity.digest.map(String::from).unwrap_or_default();
        self.commit.writes.push(sql!(
            text,
            &self.tenant,
            certificate,
            identity.expires,
            record,
            digest
        ));
        Ok(())
    }

    /// Their history stays in the ledger.
    pub fn forget_identities_expired_by(&mut self, now: Timestamp) {
        let text = "DELETE FROM identities WHERE tenant = $1 AND expires <= $2";
        self.commit.writes.push(sql!(text, &self.tenant, now));
    }
}
