//! Users. Everywhere else they are pseudonyms; only here, each under a key of their own, are they named.

use surety_base::{PersonId, RevocationId, TenantId, Timestamp};

use crate::driver::{Row, sql};
use crate::{Change, Store, StoreError, StoredRevocation};

impl Store {
    /// The pseudonym of a user whom the broker has met, or been told of.
    pub async fn find_person(
        &self,
        tenant: &TenantId,
        issuer: &str,
        subject: &str,
    ) -> Result<Option<PersonId>, StoreError> {
        let text = "SELECT person FROM pseudonyms WHERE tenant = $1 AND lookup = $2";
        let row = self
            .driver
            .by_key(sql!(text, tenant, &self.lookup(tenant, issuer, subject)))
            .await?
            .pop();
        row.map(|mut row| row.text()).transpose()
    }

    /// The user's pseudonym, which is made if they have none.
    pub async fn person(
        &self,
        tenant: &TenantId,
        issuer: &str,
        subject: &str,
    ) -> Result<PersonId, StoreError> {
        if let Some(person) = self.find_person(tenant, issuer, subject).await? {
            return Ok(person);
        }
        let text = "INSERT INTO pseudonyms (tenant, lookup, person) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.driver
            .commit(vec![sql!(
                text,
                tenant,
                &self.lookup(tenant, issuer, subject),
                &PersonId::generate()
            )])
            .await?;
        self.find_person(tenant, issuer, subject).await?.ok_or(StoreError::Conflict)
    }

    /// Cuts the link from a subject to `person`. Whatever bars them moves to a new pseudonym, so that an erased leaver stays out.
    pub async fn unlink(&self, change: &mut Change, person: &PersonId) -> Result<(), StoreError> {
        let (tenant, successor) = (&change.tenant.clone(), PersonId::generate());
        let text = "SELECT record FROM revocations WHERE state = 'liftable' AND tenant = $1 AND {position}(target, $2) > 0";
        let bars: Vec<StoredRevocation> = self.driver.records(sql!(text, tenant, person)).await?;
        let entitlements = self.entitlements(tenant, person).await?;
        change.commit.writes.push(sql!(
            "DELETE FROM entitlements WHERE tenant = $1 AND person = $2",
            tenant,
            person
        ));
        // A former pseudonym that is left after its own erasure has a bar.
        let has_formers = !self.formers(tenant, person).await?.is_empty();
        if bars.is_empty() && entitlements.sessions_ended.is_none() && !has_formers {
            change.commit.writes.extend([
                sql!("DELETE FROM pseudonyms WHERE tenant = $1 AND person = $2", tenant, person),
                sql!("DELETE FROM aliases WHERE tenant = $1 AND person = $2", tenant, person),
                sql!(
                    "UPDATE aliases SET former = '' WHERE tenant = $1 AND former = $2",
                    tenant,
                    person
                ),
            ]);
            return Ok(());
        }
        let moves = [
            "UPDATE pseudonyms SET person = $3 WHERE tenant = $1 AND person = $2",
            "UPDATE aliases SET person = $3 WHERE tenant = $1 AND person = $2",
            "UPDATE aliases SET former = $3 WHERE tenant = $1 AND former = $2",
        ];
        change.commit.writes.extend(moves.map(|text| sql!(text, tenant, person, &successor)));
        change.put_entitlements(&successor, &entitlements.after_erasure())?;
        for mut bar in bars {
            let revocation = &mut bar.revocation;
            change.commit.writes.push(sql!(
                "DELETE FROM revocations WHERE tenant = $1 AND id = $2",
                tenant,
                &revocation.id
            ));
            // The ledger holds the old id and time beside the old pseudonym.
            revocation.id = RevocationId::generate();
            revocation.target = revocation.target.replace(person.as_str(), successor.as_str());
            (revocation.at, revocation.reason) = (Timestamp::from_unix_millis(0), None);
            change.insert_revocation(&bar)?;
        }
        Ok(())
    }

    pub(crate) fn lookup(&self, tenant: &TenantId, issuer: &str, subject: &str) -> PersonId {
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
        let key = self.keyring.wrapping.generate();
        let place = ["person", change.tenant.as_str(), person.as_str()];
        change.commit.rows.push(sql!(
            "INSERT INTO people (tenant, person, sealed_key, sealed_subject) \
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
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
