//! Each user's roles, as the broker last learned them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{Name, PersonId, TenantId, Timestamp};

use crate::change::new_version;
use crate::dependency::Dependency;
use crate::driver::{Commit, row, sql};
use crate::{Change, Reader, Store, StoreError, record};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entitlements {
    pub roles: BTreeSet<Name>,
    /// When the roles were stated. An older token adds none.
    pub stated: Option<Timestamp>,
    /// When a sign-in or an admin last confirmed them.
    pub confirmed: Option<Timestamp>,
    /// Tokens issued until then belong to sessions that have ended.
    pub sessions_ended: Option<Timestamp>,
    /// When the identity provider last enabled the account.
    pub enabled: Option<Timestamp>,
    #[serde(skip)]
    version: i64,
}

impl Entitlements {
    fn require(&self, tenant: &TenantId, person: &PersonId, commit: &mut Commit) {
        // With no row there is no role, and so nothing to lose.
        if self.version > 0 {
            let text = "SELECT 1 FROM entitlements WHERE tenant = $1 AND person = $2 AND version = $3 {share}";
            commit.require_row(text, row![tenant, person, self.version]);
        }
    }

    /// Only what keeps ended sessions ended, and an identity provider's signals in order.
    pub(crate) fn after_erasure(&self) -> Self {
        Self { sessions_ended: self.sessions_ended, enabled: self.enabled, ..Self::default() }
    }
}

impl Store {
    /// Someone who has never signed in has none.
    pub async fn entitlements(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<Entitlements, StoreError> {
        let text = "SELECT version, record FROM entitlements WHERE tenant = $1 AND person = $2";
        let Some(mut row) = self.driver.by_key(sql!(text, tenant, person)).await?.pop() else {
            return Ok(Entitlements::default());
        };
        Ok(Entitlements { version: row.integer()?, ..record::decode(&row.bytes()?)? })
    }
}

impl Change {
    /// Stores them, if nobody else has since they were read.
    pub fn put_entitlements(
        &mut self,
        person: &PersonId,
        entitlements: &Entitlements,
    ) -> Result<(), StoreError> {
        let upsert = sql!(
            "INSERT INTO entitlements (tenant, person, version, record) \
             VALUES ($1, $2, $5, $4) ON CONFLICT (tenant, person) \
             DO UPDATE SET version = $5, record = $4 WHERE entitlements.version = $3",
            &self.tenant,
            person,
            entitlements.version,
            record::encode(entitlements)?,
            new_version(),
        );
        self.commit.guards.push(upsert.required());
        self.flag_runs(&Dependency::Entitlements(person.clone()));
        Ok(())
    }

    pub fn require_entitlements(&mut self, person: &PersonId, read: &Entitlements) {
        read.require(&self.tenant, person, &mut self.commit);
    }
}

impl Reader<'_> {
    pub async fn entitlements(&self, person: &PersonId) -> Result<Entitlements, StoreError> {
        let (store, tenant) = (self.store, self.tenant);
        let read = async { Ok(Some(store.entitlements(tenant, person).await?)) };
        let assume = |known: &Entitlements, commit: &mut Commit| match known.version {
            0 => commit.require_no_row(
                "SELECT 1 FROM entitlements WHERE tenant = $1 AND person = $2",
                row![tenant, person],
            ),
            _ => known.require(tenant, person, commit),
        };
        let found = self.remembered(
            &store.caches.entitlements,
            (tenant.clone(), person.clone()),
            read,
            assume,
        );
        Ok(found.await?.unwrap_or_default())
    }
}
