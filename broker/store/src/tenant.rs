//! What admins install: a tenant's bundle and its released definitions.

use serde::{Deserialize, Serialize};
use surety_base::{AgentName, Digest, EntryId, TenantId};
use surety_policy::Agent;
use surety_project::definition::Definition;
use surety_project::manifest::GatewaySettings;
use surety_protocol::api::bundle::Bundle;
use surety_protocol::runtime::limits::Limits;

use crate::driver::sql;
use crate::{Change, Store, StoreError, record};

const UNREADABLE: StoreError = StoreError::Corrupt("a bundle or definition");

/// The bundle in force, and how many installations there have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantHead {
    pub bundle: Digest,
    version: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub agent: Agent,
    pub limits: Limits,
    pub gateway: Option<GatewaySettings>,
    /// The installation that first released it.
    pub entry: EntryId,
}

impl Store {
    pub async fn tenant(&self, tenant: &TenantId) -> Result<Option<TenantHead>, StoreError> {
        let select = sql!("SELECT bundle, version FROM tenants WHERE tenant = $1", tenant);
        let Some(mut row) = self.driver.by_key(select).await?.pop() else { return Ok(None) };
        Ok(Some(TenantHead { bundle: row.text()?, version: row.integer()? }))
    }

    /// Whether the tenant was set up before every other, or would be.
    pub async fn is_first_tenant(&self, tenant: &TenantId) -> Result<bool, StoreError> {
        if self.first_tenant.get().is_none()
            && let Some(first) =
                self.driver.column(sql!("SELECT tenant FROM first_tenant")).await?.pop()
        {
            self.first_tenant.get_or_init(|| first);
        }
        Ok(self.first_tenant.get().is_none_or(|first| first == tenant))
    }

    pub async fn tenants(&self) -> Result<Vec<TenantId>, StoreError> {
        self.driver.column(sql!("SELECT tenant FROM tenants")).await
    }

    /// Evidence as CBOR, or a bundle or definition as JSON.
    pub async fn artifact(
        &self,
        tenant: &TenantId,
        digest: Digest,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let text = "SELECT content FROM artifacts WHERE tenant = $1 AND digest = $2";
        self.driver.row(sql!(text, tenant, digest)).await?.map(|mut row| row.bytes()).transpose()
    }

    pub async fn bundle(&self, tenant: &TenantId, digest: Digest) -> Result<Bundle, StoreError> {
        let json = self.artifact(tenant, digest).await?.ok_or(UNREADABLE)?;
        serde_json::from_slice(&json).map_err(|_| UNREADABLE)
    }

    pub async fn release(
        &self,
        tenant: &TenantId,
        digest: Digest,
    ) -> Result<Option<Release>, StoreError> {
        let text = "SELECT record FROM releases WHERE tenant = $1 AND digest = $2";
        self.driver.record(sql!(text, tenant, digest)).await
    }

    /// Every definition that has ever been released.
    pub async fn released_agents(&self, tenant: &TenantId) -> Result<Vec<Agent>, StoreError> {
        let all: Vec<Release> = self
            .driver
            .records(sql!("SELECT record FROM releases WHERE tenant = $1", tenant))
            .await?;
        Ok(all.into_iter().map(|it| it.agent).collect())
    }

    /// The release that new runs of the agent use.
    pub async fn latest_release(
        &self,
        tenant: &TenantId,
        name: &AgentName,
    ) -> Result<Option<Release>, StoreError> {
        let text = "SELECT record FROM agents JOIN releases USING (tenant, digest) \
                    WHERE tenant = $1 AND name = $2";
        self.driver.record(sql!(text, tenant, name)).await
    }

    /// The latest release of each agent after `after`, by name.
    pub async fn latest_releases(
        &self,
        tenant: &TenantId,
        after: Option<&AgentName>,
        limit: u32,
    ) -> Result<Vec<Release>, StoreError> {
        let text = "SELECT record FROM agents JOIN releases USING (tenant, digest) WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3";
        self.driver.records(sql!(text, tenant, after.map_or("", AgentName::as_str), limit)).await
    }
}

impl Change {
    /// Puts `bundle` in force if the tenant is still at `head`. Takes the tenant's lock exclusively.
    pub fn install(&mut self, head: Option<TenantHead>, bundle: &Bundle) -> Result<(), StoreError> {
        let upsert = sql!(
            "INSERT INTO tenants (tenant, version, bundle, events) \
             VALUES ($1, $2 + 1, $3, 0) ON CONFLICT (tenant) \
             DO UPDATE SET version = $2 + 1, bundle = $3 WHERE tenants.version = $2",
            &self.tenant,
            head.map_or(0, |head| head.version),
            bundle.digest(),
        );
        self.commit.tenant_lock = Some(upsert.required());
        self.commit.writes.push(sql!(
            "INSERT INTO first_tenant (one, tenant) VALUES (1, $1) ON CONFLICT DO NOTHING",
            &self.tenant
        ));
        self.keep(bundle.digest(), serde_json::to_vec(bundle).map_err(|_| UNREADABLE)?);
        Ok(())
    }

    /// Admits the definition, and makes it the one that new runs use.
    pub fn release(&mut self, definition: &Definition, entry: &EntryId) -> Result<(), StoreError> {
        let (digest, manifest) = (definition.digest(), definition.manifest());
        let agent = Agent::of(manifest, digest);
        let release = Release {
            agent,
            limits: manifest.limits,
            gateway: manifest.gateway.clone(),
            entry: entry.clone(),
        };
        self.keep(digest, serde_json::to_vec(definition.contents()).map_err(|_| UNREADABLE)?);
        self.commit.writes.push(sql!(
            "INSERT INTO releases (tenant, digest, record) \
             VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            &self.tenant,
            digest,
            record::encode(&release)?,
        ));
        self.commit.writes.push(sql!(
            "INSERT INTO agents (tenant, name, digest) \
             VALUES ($1, $2, $3) ON CONFLICT (tenant, name) DO UPDATE SET digest = $3",
            &self.tenant,
            &manifest.name,
            digest,
        ));
        Ok(())
    }

    /// Keeps evidence as it was received, and returns the digest that finds it.
    pub fn keep_evidence(&mut self, evidence: &[u8]) -> Digest {
        let digest = Digest::of(evidence);
        self.keep(digest, evidence.to_vec());
        digest
    }

    fn keep(&mut self, digest: Digest, content: Vec<u8>) {
        let text = "INSERT INTO artifacts (tenant, digest, content) \
             VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.commit.writes.push(sql!(text, &self.tenant, digest, content));
    }
}
