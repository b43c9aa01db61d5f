//! Users. Everywhere else they are pseudonyms; only here, each under a key of their own, are they named.

use surety_protocol::{PersonId, TenantId};

use crate::driver::{Row, sql};
use crate::sealing::SealingKey;
use crate::{Change, Store, StoreError};

impl Store {
    pub fn person(&self, tenant: &TenantId, issuer: &str, subject: &str) -> PersonId {
        let fields = ["person", tenant.as_str(), issuer, subject];
        PersonId::from_keyed_hash(&self.keyring.keyed_hash(&fields))
    }

    /// The tenant itself, as whom unattended runs can act. No user can have this id.
    pub fn organisation(&self, tenant: &TenantId) -> PersonId {
        PersonId::from_keyed_hash(&self.keyring.keyed_hash(&["organisation", tenant.as_str()]))
    }

    /// Makes `change` note who `person` is, unless that is known already.
    pub fn remember(
        &self,
        change: &mut Change,
        person: &PersonId,
        subject: &str,
    ) -> Result<(), StoreError> {
        let key = SealingKey::generate();
        let place = ["person", change.tenant.as_str(), person.as_str()];
        change.writes.push(sql!(
            "INSERT INTO people VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            &change.tenant,
            person,
            self.keyring.wrapping.wrap(&place, &key)?,
            key.seal_record(&["subject"], &subject)?,
        ));
        Ok(())
    }

    pub async fn subject(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<Option<String>, StoreError> {
        let text =
            "SELECT sealed_key, sealed_subject FROM people WHERE tenant = $1 AND person = $2";
        let row = self.driver.row(sql!(text, tenant, person)).await?;
        row.map(|mut row| self.open_subject(tenant, person, &mut row)).transpose()
    }

    /// Reads the next two columns, a person's sealed key and subject.
    pub(crate) fn open_subject(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        row: &mut Row,
    ) -> Result<String, StoreError> {
        let place = ["person", tenant.as_str(), person.as_str()];
        let key = self.keyring.wrapping.unwrap_key(&place, &row.bytes()?)?;
        key.open_record(&["subject"], &row.bytes()?)
    }
}
