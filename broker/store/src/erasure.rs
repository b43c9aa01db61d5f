//! Destroying keys and the data under them, and the holds that forbid it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{EntryId, PersonId, RunId, TenantId, Timestamp};
use surety_ledger::{Draft, Event};

use crate::driver::{Statement, row, spaced, sql};
use crate::log::private_part::PrivateRow;
use crate::run::select_runs;
use crate::{Change, Store, StoreError, StoredRun, record};

/// Links each note that one of a run's notes replaced to the later notes of its chain.
const RELINK_REPLACED_ITEMS: &str = "WITH RECURSIVE later (id, run, created, successor) AS ( \
    SELECT older.id, older.run, older.created, own.successor FROM replaced_items AS own \
    JOIN replaced_items AS older ON older.tenant = $1 AND older.successor = own.id \
    WHERE own.tenant = $1 AND own.run = $2 AND older.run <> $2 \
    UNION SELECT later.id, later.run, later.created, own.successor FROM later \
    JOIN replaced_items AS own ON own.tenant = $1 AND own.run = $2 AND own.id = later.successor \
    ) INSERT INTO replaced_items (tenant, successor, id, run, created) \
    SELECT $1, successor, id, run, created FROM later WHERE TRUE ON CONFLICT DO NOTHING";

/// Nothing that a hold covers is erased. With no person, that is everything.
#[derive(Serialize, Deserialize)]
pub struct StoredHold {
    pub person: Option<PersonId>,
    /// Only holds of format 1 have it here: see [`crate::Reason`].
    pub reason: Option<String>,
    pub since: Timestamp,
}

impl StoredHold {
    /// What its reason is filed under.
    pub fn name(&self) -> String {
        format!("hold {} {}", self.person.as_ref().map_or("", PersonId::as_str), self.since)
    }
}

impl Store {
    pub async fn holds(&self, tenant: &TenantId) -> Result<Vec<StoredHold>, StoreError> {
        self.driver
            .records(sql!("SELECT record FROM holds WHERE tenant = $1 ORDER BY person", tenant))
            .await
    }

    /// Whether anything is at work for `person`, or could start.
    pub async fn has_live_work(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<bool, StoreError> {
        let text = "SELECT run FROM runs WHERE tenant = $1 AND person = $2 AND status IN ('queued', 'running', 'waiting') LIMIT 1";
        Ok(self.driver.row(sql!(text, tenant, person)).await?.is_some()
            || self.count_standing(tenant, person).await? > 0)
    }

    /// Some ended runs of people under no hold, oldest first and after the first `passed`. A gateway's are kept for a day, since it looks that far back.
    pub async fn runs_ended_before(
        &self,
        tenant: &TenantId,
        time: Timestamp,
        passed: u64,
    ) -> Result<Vec<RunId>, StoreError> {
        let text = "SELECT run FROM runs WHERE tenant = $1 AND created < $2 AND touched < $2 AND status IN ('completed', 'failed', 'denied') \
                    AND (caller = '' OR touched < {now} - 86400000) \
                    AND NOT EXISTS (SELECT 1 FROM holds WHERE holds.tenant = $1 AND holds.person IN ('', runs.person)) \
                    ORDER BY created, run LIMIT 100 OFFSET $3";
        self.driver.column(sql!(text, tenant, time, passed)).await
    }

    pub async fn live_runs_of(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let text = select_runs!("person = $2 AND status IN ('queued', 'running', 'waiting')");
        let rows = self.driver.rows(sql!(text, tenant, person)).await?;
        rows.into_iter().map(|row| self.read_run(tenant, row)).collect()
    }

    pub async fn some_runs_of(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let rows = self
            .driver
            .rows(sql!(select_runs!("person = $2 ORDER BY created LIMIT 100"), tenant, person))
            .await?;
        rows.into_iter().map(|row| self.read_run(tenant, row)).collect()
    }

    /// Its entries must have had their places since it was read, or their search terms would outlive it.
    pub async fn erase_run(
        &self,
        run: &StoredRun,
        by: Option<PersonId>,
        holds: &[StoredHold],
    ) -> Result<(), StoreError> {
        let (tenant, id) = (&run.tenant, &run.id);
        let entries = self.entries_of(run).await?;
        let ids: Vec<_> = entries.iter().map(|(_, entry)| &entry.id).collect();
        let (mut parts, mut postings) = (0, BTreeSet::new());
        let mut stored = self.private_rows(tenant, &ids).await?;
        for (index, (position, _)) in entries.iter().enumerate() {
            let Some(PrivateRow { terms, bytes }) = stored.remove(&index) else { continue };
            parts += u64::from(bytes > 0);
            postings.extend(terms.into_iter().map(|term| (*position, term)));
        }
        let mut change = Change::new(tenant);
        change.require_no_hold(&run.spec.user.person);
        // A new one could be on somebody else who took part.
        change.commit.guards.push(
            sql!(
                "SELECT 1 WHERE (SELECT COUNT(*) FROM holds WHERE tenant = $1) <= $2",
                tenant,
                holds.len() as u64
            )
            .required(),
        );
        self.erase_payloads(&mut change, run).await?;
        change.commit.guards.push(
            sql!(
                "DELETE FROM runs WHERE tenant = $1 AND run = $2 AND version = $3",
                tenant,
                id,
                run.version.unwrap_or(0)
            )
            .required(),
        );
        change.commit.writes.extend([
            sql!("DELETE FROM run_starts WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM calls WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM journal WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM items WHERE tenant = $1 AND person = $2 AND {position}(sources, $3) > 0", tenant, &run.spec.user.person, spaced([id])),
            Statement::for_each(
                "DELETE FROM deliveries {using_rows} WHERE tenant = $1 AND id = $2",
                ids.iter().map(|entry| row![tenant, *entry]),
            ),
            // `forget` must still reach the notes that this run's notes had replaced.
            sql!(RELINK_REPLACED_ITEMS, tenant, id),
            sql!("DELETE FROM replaced_items WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM gateway_repeats WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM live_text WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM unsettled WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM revoked_work WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM waits WHERE tenant = $1 AND run = $2", tenant, id),
            Statement::for_each(
                "DELETE FROM private_parts {using_rows} WHERE tenant = $1 AND entry = $2",
                ids.into_iter().map(|entry| row![tenant, entry]),
            ),
        ]);
        change.commit.writes.extend(self.remove_postings(tenant, &postings).await?);
        change.add_entry(
            Some(run),
            Draft::new(run.now, run.state.simulated, Event::Erasure { by, parts }),
            Vec::new(),
        )?;
        self.retire_id(&mut change, run).await?;
        self.commit(change).await.map(drop)
    }
}

impl Change {
    pub fn place_hold(&mut self, hold: &StoredHold) -> Result<(), StoreError> {
        self.lock_tenant();
        let text = "INSERT INTO holds (tenant, person, record) \
             VALUES ($1, $2, $3) ON CONFLICT (tenant, person) DO UPDATE SET record = $3";
        self.commit.writes.push(sql!(
            text,
            &self.tenant,
            hold.person.as_ref().map_or("", PersonId::as_str),
            record::encode(hold)?
        ));
        Ok(())
    }

    pub fn lift_hold(&mut self, person: Option<&PersonId>) {
        self.commit.writes.push(sql!(
            "DELETE FROM holds WHERE tenant = $1 AND person = $2",
            &self.tenant,
            person.map_or("", PersonId::as_str)
        ));
    }

    /// Conflicts while they have any run, or a standing delegation that is not revoked.
    pub fn erase_person(&mut self, person: &PersonId) {
        self.require_no_hold(person);
        let is_idle = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM runs WHERE tenant = $1 AND person = $2) \
                       AND NOT EXISTS (SELECT 1 FROM standing WHERE tenant = $1 AND person = $2 AND revoked = 0)";
        self.commit.guards.push(sql!(is_idle, &self.tenant, person).required());
        self.reset_labels(person);
        self.commit.writes.extend([
            sql!(
                "DELETE FROM revoked_work WHERE tenant = $1 AND run = '' AND standing IN (SELECT id FROM standing WHERE tenant = $1 AND person = $2)",
                &self.tenant,
                person
            ),
            sql!("DELETE FROM standing WHERE tenant = $1 AND person = $2", &self.tenant, person),
            sql!("DELETE FROM sessions WHERE tenant = $1 AND person = $2", &self.tenant, person),
            sql!("DELETE FROM people WHERE tenant = $1 AND person = $2", &self.tenant, person),
        ]);
    }

    pub(crate) fn erase_private_part(&mut self, entry: &EntryId) {
        self.replace_private_part(entry, Vec::new());
    }

    pub(crate) fn require_no_hold(&mut self, person: &PersonId) {
        self.lock_tenant();
        let text = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM holds WHERE tenant = $1 AND person IN ('', $2))";
        self.commit.guards.push(sql!(text, &self.tenant, person).required());
    }
}
