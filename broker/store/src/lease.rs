//! Leases. A row is written before its provider makes anything, and deleted once that is undone.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::{Carried, LeaseId, Name, RunId, TenantId, Timestamp};
use surety_protocol::{CredentialKind, LeaseState};

use crate::driver::{Row, Statement, row, sql};
use crate::{CallGrant, Change, RunChange, Store, StoreError, StoredCall};

#[derive(Clone, Debug)]
pub struct StoredLease {
    pub tenant: TenantId,
    pub id: LeaseId,
    pub service: Name,
    pub state: LeaseState,
    pub attempts: u32,
    pub record: LeaseRecord,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub kind: CredentialKind,
    pub run: Option<RunId>,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub simulated: bool,
    /// All that revoking it needs, in its provider's own form.
    pub undo: Option<Carried>,
    pub error: Option<String>,
}

macro_rules! select_leases {
    ($conditions:literal) => {
        concat!(
            "SELECT id, service, state, attempts, sealed_lease FROM leases WHERE tenant = $1 AND ",
            $conditions
        )
    };
}

impl RunChange {
    pub(crate) fn end_lease_of(&mut self, call: &StoredCall, grant: &CallGrant) {
        let (tenant, commit) = (&self.run.tenant, &mut self.change.commit);
        macro_rules! end_lease {
            ($column:literal) => {
                match grant.revocable {
                    true => concat!("UPDATE leases SET state = 'ending', due = {now} {from_rows} WHERE tenant = $1 AND ", $column, " = $2 AND state = 'active'"),
                    false => concat!("DELETE FROM leases {using_rows} WHERE tenant = $1 AND ", $column, " = $2 AND state = 'active'"),
                }
            };
        }
        match &grant.lease {
            Some(lease) => commit.write_row(end_lease!("id"), row![tenant, lease]),
            None => {
                let key = format!("{} {} {}", self.run.id, call.step, call.slot());
                commit.write_row(end_lease!("call"), row![tenant, key]);
            }
        }
        self.change.queues_a_lease |= grant.revocable;
    }
}

impl Change {
    /// Conflicts if somebody else has just done so.
    pub fn delete_lease(&mut self, id: &LeaseId) {
        self.commit.writes.push(
            sql!("DELETE FROM leases WHERE tenant = $1 AND id = $2", &self.tenant, id).required(),
        );
    }
}

impl Store {
    /// Adds a lease that belongs to no call yet. It is cleaned up at `due`, unless it has been activated.
    pub fn add_lease(
        &self,
        change: &mut Change,
        lease: &StoredLease,
        due: Timestamp,
    ) -> Result<(), StoreError> {
        change.queues_a_lease |= lease.state == LeaseState::Ending;
        self.insert_lease(change, lease, lease.state, due)
    }

    /// Makes `lease` the call's one lease, and ends the one before it. Conflicts if its clean-up has begun.
    pub fn activate_lease(
        &self,
        change: &mut RunChange,
        call: &StoredCall,
        grant: &mut CallGrant,
        lease: &StoredLease,
        due: Timestamp,
    ) -> Result<(), StoreError> {
        if !grant.holders.is_empty() {
            change.end_lease_of(call, grant);
        }
        (grant.revocable, grant.lease) = (lease.record.undo.is_some(), Some(lease.id.clone()));
        if lease.state != LeaseState::Opening {
            return self.insert_lease(&mut change.change, lease, LeaseState::Active, due);
        }
        let (tenant, id, commit) = (&lease.tenant, &lease.id, &mut change.change.commit);
        let is_opening =
            "SELECT 1 FROM leases WHERE tenant = $1 AND id = $2 AND state = 'opening' {update}";
        commit.require_row(is_opening, row![tenant, id]);
        let text = "UPDATE leases SET state = 'active', due = $3 {from_rows} WHERE tenant = $1 AND id = $2";
        commit.write_row(text, row![tenant, id, due]);
        Ok(())
    }

    /// Stores the record. Conflicts if the lease has moved on since it was read.
    pub async fn update_lease(
        &self,
        lease: &StoredLease,
        due_in: Option<Duration>,
    ) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE leases SET sealed_lease = $5, due = CASE $6 WHEN 0 THEN due ELSE {now} + $7 END \
             WHERE tenant = $1 AND id = $2 AND state = $3 AND attempts = $4",
            &lease.tenant,
            &lease.id,
            lease.state.as_str(),
            lease.attempts,
            self.seal_lease(lease)?,
            u32::from(due_in.is_some()),
            due_in.unwrap_or_default(),
        );
        self.driver.commit(vec![update.required()]).await
    }

    /// Queues a lease for clean-up now, if it is still in `state`.
    pub async fn queue_lease(
        &self,
        tenant: &TenantId,
        id: &LeaseId,
        state: LeaseState,
    ) -> Result<(), StoreError> {
        let text = "UPDATE leases SET state = 'ending', due = {now} WHERE tenant = $1 AND id = $2 AND state = $3";
        self.driver.commit(vec![sql!(text, tenant, id, state.as_str())]).await
    }

    /// Counts an attempt, and keeps other brokers off it for `hold`. Conflicts if one has just taken it.
    pub async fn take_lease(
        &self,
        lease: &StoredLease,
        hold: Duration,
    ) -> Result<StoredLease, StoreError> {
        let update = sql!(
            "UPDATE leases SET state = 'ending', attempts = attempts + 1, due = {now} + $4 \
             WHERE tenant = $1 AND id = $2 AND attempts = $3 AND due <= {now}",
            &lease.tenant,
            &lease.id,
            lease.attempts,
            hold,
        );
        self.driver.commit(vec![update.required()]).await?;
        // Read the lease again: the provider may have updated it before we took the lock.
        self.lease(&lease.tenant, &lease.id).await?.ok_or(StoreError::Conflict)
    }

    pub async fn lease(
        &self,
        tenant: &TenantId,
        id: &LeaseId,
    ) -> Result<Option<StoredLease>, StoreError> {
        Ok(self.read_leases(tenant, sql!(select_leases!("id = $2"), tenant, id)).await?.pop())
    }

    /// A page of those that have been tried at least `attempts` times.
    pub async fn leases(
        &self,
        tenant: &TenantId,
        attempts: u32,
        after: Option<&LeaseId>,
        most: u32,
    ) -> Result<Vec<StoredLease>, StoreError> {
        let text = select_leases!("attempts >= $2 AND id > $3 ORDER BY id LIMIT $4");
        self.read_leases(
            tenant,
            sql!(text, tenant, attempts, after.map_or("", LeaseId::as_str), most),
        )
        .await
    }

    pub async fn services_with_due_leases(&self) -> Result<Vec<(TenantId, Name)>, StoreError> {
        let select =
            sql!("SELECT DISTINCT tenant, service FROM leases WHERE due <= (SELECT {now})");
        self.driver.pairs(select).await
    }

    /// Those tried least come first, so that stuck ones delay no other.
    pub async fn due_leases(
        &self,
        tenant: &TenantId,
        service: &Name,
        most: u32,
    ) -> Result<Vec<StoredLease>, StoreError> {
        let text = select_leases!(
            "service = $2 AND due <= (SELECT {now}) ORDER BY attempts, due LIMIT $3"
        );
        self.read_leases(tenant, sql!(text, tenant, service, most)).await
    }

    fn insert_lease(
        &self,
        change: &mut Change,
        lease: &StoredLease,
        state: LeaseState,
        due: Timestamp,
    ) -> Result<(), StoreError> {
        change.commit.write_row(
            "INSERT INTO leases (tenant, id, service, call, state, due, attempts, sealed_lease) {values}",
            row![&lease.tenant, &lease.id, &lease.service, "", state.as_str(), due, 0_u32, self.seal_lease(lease)?],
        );
        Ok(())
    }

    fn seal_lease(&self, lease: &StoredLease) -> Result<Vec<u8>, StoreError> {
        self.keyring
            .wrapping
            .seal_record(&["lease", lease.tenant.as_str(), lease.id.as_str()], &lease.record)
    }

    async fn read_leases(
        &self,
        tenant: &TenantId,
        select: Statement,
    ) -> Result<Vec<StoredLease>, StoreError> {
        let read = |mut row: Row| {
            let (id, service, state): (LeaseId, _, _) = (row.text()?, row.text()?, row.text()?);
            let attempts = row.integer()?.try_into().unwrap_or(u32::MAX);
            let record = self
                .keyring
                .wrapping
                .open_record(&["lease", tenant.as_str(), id.as_str()], &row.bytes()?)?;
            Ok(StoredLease { tenant: tenant.clone(), id, service, state, attempts, record })
        };
        self.driver.rows(select).await?.into_iter().map(read).collect()
    }
}
