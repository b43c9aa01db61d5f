//! Standing delegations.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{Name, PersonId, RunId, StandingId, TenantId, Timestamp};
use surety_policy::User;
use surety_protocol::authority::delegation::Edge;
use surety_protocol::{Risk, Scope, StandingRequest, Target};

use crate::driver::{Statement, spaced, sql};
use crate::{Change, Store, StoreError};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredStanding {
    pub request: StandingRequest,
    /// Whom its runs act for.
    pub user: User,
    /// Who last confirmed it: that user, or an admin for the organisation.
    pub sponsor: PersonId,
    /// Everyone who has made or confirmed it.
    pub sponsors: BTreeSet<PersonId>,
    pub edge: Edge,
    pub risk: Risk,
    pub due: Option<Timestamp>,
    pub last_run: Option<RunId>,
    #[serde(skip)]
    pub revoked: bool,
    /// 0 for one that is not stored yet.
    #[serde(skip)]
    pub version: i64,
}

impl StoredStanding {
    /// All whose revocation ends it.
    pub fn targets(&self) -> Vec<Target> {
        let own = vec![
            Target::new(Scope::Grant, &self.request.id),
            Target::new(Scope::Agent, &self.request.agent),
        ];
        [Target::behind(&self.user.person), own].concat()
    }
}

macro_rules! select_standing {
    ($conditions:literal) => {
        concat!(
            "SELECT id, version, revoked, sealed_standing FROM standing WHERE tenant = $1 AND ",
            $conditions
        )
    };
}

impl Store {
    /// Conflicts if it has changed since it was read, or if a new one's id or watch is taken.
    pub fn put_standing(
        &self,
        change: &mut Change,
        standing: &StoredStanding,
    ) -> Result<(), StoreError> {
        let (tenant, id) = (&change.tenant, &standing.request.id);
        let sealed = self
            .keyring
            .wrapping
            .seal_record(&["standing", tenant.as_str(), id.as_str()], standing)?;
        let due = standing.due.map_or(0, Timestamp::unix_millis);
        let write = match standing.version {
            0 => sql!(
                "INSERT INTO standing (tenant, id, version, person, watch, targets, revoked, due, \
             sealed_standing) \
             VALUES ($1, $2, 1, $3, $4, $5, 0, $6, $7) ON CONFLICT DO NOTHING",
                tenant,
                id,
                &standing.user.person,
                standing.request.watch.as_ref().map_or("", Name::as_str),
                spaced(standing.targets()),
                due,
                sealed,
            ),
            version => sql!(
                "UPDATE standing SET version = version + 1, due = $4, sealed_standing = $5 WHERE tenant = $1 AND id = $2 AND version = $3",
                tenant,
                id,
                version,
                due,
                sealed,
            ),
        };
        change.commit.writes.push(write.required());
        Ok(())
    }

    pub async fn standing(
        &self,
        tenant: &TenantId,
        id: &StandingId,
    ) -> Result<Option<StoredStanding>, StoreError> {
        Ok(self.read_standing(tenant, sql!(select_standing!("id = $2"), tenant, id)).await?.pop())
    }

    pub async fn watch(
        &self,
        tenant: &TenantId,
        name: &Name,
    ) -> Result<Option<StoredStanding>, StoreError> {
        let select = sql!(
            select_standing!("watch = $2 AND watch <> '' AND revoked = 0"),
            tenant,
            name.as_str()
        );
        Ok(self.read_standing(tenant, select).await?.pop())
    }

    /// Of every standing delegation that has had this watch, revoked or not.
    pub async fn ids_of_watch(
        &self,
        tenant: &TenantId,
        name: &Name,
    ) -> Result<Vec<StandingId>, StoreError> {
        self.driver
            .column(sql!("SELECT id FROM standing WHERE tenant = $1 AND watch = $2", tenant, name))
            .await
    }

    /// How many that act for `person` are not revoked.
    pub async fn count_standing(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<u64, StoreError> {
        let text =
            "SELECT COUNT(*) FROM standing WHERE tenant = $1 AND person = $2 AND revoked = 0";
        self.driver.count(sql!(text, tenant, person)).await
    }

    /// Everyone's, or one person's.
    pub async fn standing_page(
        &self,
        tenant: &TenantId,
        person: Option<&PersonId>,
        after: Option<&StandingId>,
        limit: u32,
    ) -> Result<Vec<StoredStanding>, StoreError> {
        let text = select_standing!("($2 = '' OR person = $2) AND id > $3 ORDER BY id LIMIT $4");
        self.read_standing(
            tenant,
            sql!(
                text,
                tenant,
                person.map_or("", PersonId::as_str),
                after.map_or("", StandingId::as_str),
                limit
            ),
        )
        .await
    }

    /// Some of those whose schedule is due.
    pub async fn due_standing(&self) -> Result<Vec<(TenantId, StandingId)>, StoreError> {
        let select = sql!(
            "SELECT tenant, id FROM standing WHERE due > 0 AND due <= (SELECT {now}) ORDER BY due LIMIT 256"
        );
        self.driver.pairs(select).await
    }

    async fn read_standing(
        &self,
        tenant: &TenantId,
        select: Statement,
    ) -> Result<Vec<StoredStanding>, StoreError> {
        let mut rows = self.driver.rows(select).await?;
        let read = rows.iter_mut().map(|row| {
            let (id, version, revoked) =
                (row.text::<String>()?, row.integer()?, row.integer()? == 1);
            let stored = self
                .keyring
                .wrapping
                .open_record(&["standing", tenant.as_str(), &id], &row.bytes()?)?;
            Ok(StoredStanding { version, revoked, ..stored })
        });
        read.collect()
    }
}

impl Change {
    /// A lifted revocation no longer shows, so a run's start depends on this too.
    pub fn require_standing(&mut self, id: &StandingId) {
        let text = "SELECT 1 FROM standing WHERE tenant = $1 AND id = $2 AND revoked = 0";
        self.commit.guards.push(sql!(text, &self.tenant, id).required());
    }
}
