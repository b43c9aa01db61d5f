//! Stored secrets: API keys, passwords, users' connections and sessions.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, Carried, Digest, Name, PersonId, TenantId, Timestamp, random};
use surety_protocol::api::secrets::SecretKind;

use crate::driver::{Commit, Row, Statement, row, sql};
use crate::{Change, Reader, Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The tenant's admins, for everybody's calls.
    Admin,
    /// The service itself, which shows it to the broker.
    Service,
    Person(PersonId),
}

#[derive(Clone, Debug)]
pub struct SecretPlace {
    pub tenant: TenantId,
    pub owner: Owner,
    pub service: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretRecord {
    pub kind: SecretKind,
    /// In its provider's own form.
    pub content: Carried,
    pub destination: Digest,
    pub set: Timestamp,
    pub capabilities: BTreeSet<CapabilityName>,
    /// From when it is known not to work.
    pub lapses: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct StoredSecret {
    pub place: SecretPlace,
    pub record: SecretRecord,
    /// A refresh keeps it. Setting the secret again does not.
    pub generation: Digest,
    version: i64,
}

impl Owner {
    fn as_str(&self) -> &str {
        match self {
            Self::Admin => "admin",
            Self::Service => "service",
            Self::Person(person) => person.as_str(),
        }
    }
}

impl SecretPlace {
    fn fields(&self) -> [&str; 4] {
        ["secret", self.tenant.as_str(), self.owner.as_str(), self.service.as_str()]
    }

    /// A statement whose first three parameters are this place.
    fn statement(&self, mut statement: Statement) -> Statement {
        statement.values.splice(
            ..0,
            [(&self.tenant).into(), self.owner.as_str().into(), (&self.service).into()],
        );
        statement
    }
}

impl StoredSecret {
    /// With the tenant's shared lock, the secret is not replaced or removed between this check and the end.
    fn require(&self, commit: &mut Commit) {
        let SecretPlace { tenant, owner, service } = &self.place;
        let text = "SELECT 1 FROM secrets WHERE tenant = $1 AND owner = $2 AND service = $3 AND generation = $4";
        commit.require_row(text, row![tenant, owner.as_str(), service, self.generation]);
    }
}

impl Reader<'_> {
    /// The one that an admin has stored for the service. No refresh changes such a one.
    pub async fn shared_secret(&self, service: &Name) -> Result<Option<StoredSecret>, StoreError> {
        let (store, key) = (self.store, (self.tenant.clone(), service.clone()));
        let place = SecretPlace {
            tenant: self.tenant.clone(),
            owner: Owner::Admin,
            service: service.clone(),
        };
        self.remembered(&store.caches.secrets, key, store.secret(&place), StoredSecret::require)
            .await
    }
}

impl Change {
    pub fn require_secret(&mut self, secret: &StoredSecret) {
        secret.require(&mut self.commit);
    }

    pub fn require_no_secret(&mut self, place: &SecretPlace) {
        let text = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM secrets WHERE tenant = $1 AND owner = $2 AND service = $3)";
        self.commit.guards.push(place.statement(sql!(text)).required());
    }

    /// Conflicts if it has changed since it was read, or a refresh is about to change it.
    pub fn remove_secret(&mut self, secret: &StoredSecret) {
        self.lock_tenant();
        let text = "DELETE FROM secrets WHERE tenant = $1 AND owner = $2 AND service = $3 AND version = $4 AND held <= {now}";
        self.commit.writes.push(secret.place.statement(sql!(text, secret.version)).required());
    }

    pub(crate) fn lock_tenant(&mut self) {
        self.commit.tenant_lock = Some(
            sql!("UPDATE tenants SET events = events WHERE tenant = $1", &self.tenant).required(),
        );
    }
}

impl Store {
    pub async fn secret(&self, place: &SecretPlace) -> Result<Option<StoredSecret>, StoreError> {
        let text = "SELECT service, generation, version, sealed_secret FROM secrets WHERE tenant = $1 AND owner = $2 AND service = $3";
        let row = self.driver.row(place.statement(sql!(text))).await?;
        row.map(|row| self.read_secret(&place.tenant, &place.owner, row)).transpose()
    }

    pub async fn secrets_of(
        &self,
        tenant: &TenantId,
        owner: &Owner,
    ) -> Result<Vec<StoredSecret>, StoreError> {
        let text = "SELECT service, generation, version, sealed_secret FROM secrets WHERE tenant = $1 AND owner = $2";
        let rows = self.driver.rows(sql!(text, tenant, owner.as_str())).await?;
        rows.into_iter().map(|row| self.read_secret(tenant, owner, row)).collect()
    }

    /// Replaces whatever is there.
    pub fn set_secret(
        &self,
        change: &mut Change,
        place: &SecretPlace,
        record: &SecretRecord,
    ) -> Result<(), StoreError> {
        change.lock_tenant();
        change.commit.writes.push(place.statement(sql!(
            "INSERT INTO secrets (tenant, owner, service, generation, version, held, \
             sealed_secret) \
             VALUES ($1, $2, $3, $4, 0, 0, $5) ON CONFLICT (tenant, owner, service) \
             DO UPDATE SET generation = $4, version = secrets.version + 1, held = 0, sealed_secret = $5",
            Digest::of(random::bytes::<32>()),
            self.keyring.wrapping.seal_record(&place.fields(), record)?,
        )));
        Ok(())
    }

    /// Makes this broker the only one that may refresh the secret. Conflicts if another is, or has since it was read.
    pub async fn hold_secret(
        &self,
        secret: &mut StoredSecret,
        hold: Duration,
    ) -> Result<(), StoreError> {
        let text = "UPDATE secrets SET held = {now} + $6, version = version + 1 \
                    WHERE tenant = $1 AND owner = $2 AND service = $3 AND generation = $4 AND version = $5 AND held <= {now}";
        let update = secret.place.statement(sql!(text, secret.generation, secret.version, hold));
        self.driver.commit(vec![update.required()]).await?;
        secret.version += 1;
        Ok(())
    }

    /// Stores the record of a held secret, and lets go. Conflicts if it was set, removed or taken over meanwhile.
    pub fn release_secret(
        &self,
        change: &mut Change,
        secret: &StoredSecret,
    ) -> Result<(), StoreError> {
        let text = "UPDATE secrets SET held = 0, version = version + 1, sealed_secret = $6 \
                    WHERE tenant = $1 AND owner = $2 AND service = $3 AND generation = $4 AND version = $5";
        let sealed = self.keyring.wrapping.seal_record(&secret.place.fields(), &secret.record)?;
        change.commit.writes.push(
            secret
                .place
                .statement(sql!(text, secret.generation, secret.version, sealed))
                .required(),
        );
        Ok(())
    }

    fn read_secret(
        &self,
        tenant: &TenantId,
        owner: &Owner,
        mut row: Row,
    ) -> Result<StoredSecret, StoreError> {
        let place =
            SecretPlace { tenant: tenant.clone(), owner: owner.clone(), service: row.text()? };
        let (generation, version) = (row.text()?, row.integer()?);
        let record = self.keyring.wrapping.open_record(&place.fields(), &row.bytes()?)?;
        Ok(StoredSecret { place, record, generation, version })
    }
}
