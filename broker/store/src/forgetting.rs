//! Erasing an item's content from the runs that held it.
//!
//! An agent can copy text anywhere, so all of such a run's data goes, except its actions at services and
//! their approvals. Those are evidence, which a user may not destroy, as are the capability and resources of its other calls.

use std::collections::BTreeSet;

use surety_base::{EntryId, PersonId, Refusal, RunId, TenantId, Timestamp};
use surety_ledger::{Entry, Event, ForgottenCall, Private};

use crate::driver::sql;
use crate::run_record::{RecordId, Unsealed};
use crate::{RunChange, Store, StoreError, StoredCall, StoredRun, WaitState};

impl Store {
    /// A page of the person's runs that have changed since `time`, by id.
    pub async fn runs_changed_since(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        time: Timestamp,
        after: Option<&RunId>,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let text = crate::run::select_runs!(
            "person = $2 AND touched >= $3 AND run > $4 ORDER BY run LIMIT 500"
        );
        let rows = self
            .driver
            .rows(sql!(text, tenant, person, time, after.map_or("", RunId::as_str)))
            .await?;
        rows.into_iter().map(|row| self.read_run(tenant, row)).collect()
    }

    /// For a run that has ended, and whose entries have had their places since it was read. Conflicts under a legal hold on its user.
    pub async fn forget_in_run(&self, run: StoredRun, item: &EntryId) -> Result<(), StoreError> {
        let (tenant, id) = (&run.tenant, &run.id);
        let calls: Vec<_> =
            self.call_outlines(&run, 0..=u32::MAX).await?.into_iter().map(|it| it.call).collect();
        let actions: BTreeSet<u32> =
            calls.iter().filter(|call| call.is_granted_action()).map(|call| call.step).collect();

        let mut change = RunChange::new(run.clone());
        change.change.require_no_hold(&run.spec.user.person);
        // A payload that stays may rest on one that goes, so all go, and the records that stay are written again.
        self.erase_payloads(&mut change.change, &run).await?;
        change.starts_afresh = true;
        for ((step, slot), sealed) in self.sealed_calls(&run, 0..=u32::MAX).await? {
            if actions.contains(&step) {
                self.write_again(&mut change, RecordId::Call(step, slot), &sealed).await?;
            }
        }
        for call in calls.into_iter().filter(|call| !actions.contains(&call.step)) {
            let (waited, reason) =
                (WaitState { amendment: None, ..call.waited }, call.reason.map(without_text));
            change.put_call(&StoredCall {
                arguments: None,
                reply: None,
                head: Default::default(),
                grant: None,
                reason,
                waited,
                ..call
            })?;
        }
        let (parts, calls) = self.erase_entries(&mut change, &actions).await?;
        change.change.commit.writes.extend([
            sql!("DELETE FROM run_starts WHERE tenant = $1 AND run = $2", tenant, id),
            sql!("DELETE FROM journal WHERE tenant = $1 AND run = $2", tenant, id),
        ]);
        let state = &mut change.run.state;
        (state.forgotten, state.output, state.reason) =
            (true, None, state.reason.take().map(without_text));
        state.stopped.iter_mut().for_each(|it| it.comment = None);
        let event = Event::Forgetting { item: item.clone(), parts };
        change.record(EntryId::generate(), event, Some(Private::Forgotten(calls)))?;
        self.commit_run(change).await.map(drop)
    }

    async fn write_again(
        &self,
        change: &mut RunChange,
        record_id: RecordId,
        sealed: &[u8],
    ) -> Result<(), StoreError> {
        let json = self.open_record(&change.run, &record_id, sealed).await?;
        change.records.insert(record_id, Unsealed { json, terms: None });
        Ok(())
    }

    /// Erases the waits and private parts that belong to none of the `kept` steps. Returns how many parts, and the calls that those decided.
    async fn erase_entries(
        &self,
        change: &mut RunChange,
        kept: &BTreeSet<u32>,
    ) -> Result<(u64, Vec<ForgottenCall>), StoreError> {
        let entries: Vec<_> =
            self.entries_of(&change.run).await?.into_iter().map(|(_, it)| it).collect();
        let is_kept =
            |entry: &Entry| entry.event.call().is_some_and(|call| kept.contains(&call.step));
        let mut waits = BTreeSet::new();
        for entry in entries.iter().filter(|it| !is_kept(it)) {
            if let Event::Wait { wait, .. } = &entry.event {
                waits.insert(wait);
                let text = "DELETE FROM waits WHERE tenant = $1 AND wait = $2";
                change.change.commit.writes.push(sql!(text, &change.run.tenant, wait));
            }
        }

        let ids: Vec<_> = entries.iter().map(|it| &it.id).collect();
        let mut sealed = self.sealed_parts(&change.run.tenant, &ids).await?;
        let (mut parts, mut calls) = (0, Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let Some(sealed) = sealed.remove(&index) else { continue };
            let record_id = RecordId::PrivatePart(entry.id.clone());
            if is_kept(entry)
                || matches!(&entry.event, Event::WaitChange { wait, .. } if !waits.contains(wait))
            {
                self.write_again(change, record_id, &sealed).await?;
                continue;
            }
            let (json, _) = self.open_within(&change.run, &record_id, &sealed, 0).await?;
            calls.extend(call_decided_in(entry, &json)?);
            change.change.erase_private_part(&entry.id);
            parts += 1;
        }
        Ok((parts, calls))
    }
}

fn call_decided_in(entry: &Entry, private: &[u8]) -> Result<Option<ForgottenCall>, StoreError> {
    let (Event::Grant { call, .. }
    | Event::Denial { call, .. }
    | Event::Wait { call, .. }
    | Event::Handoff { call, .. }) = &entry.event
    else {
        return Ok(None);
    };
    match str::from_utf8(private).map(Private::decode) {
        Ok(Ok(Private::Decision { input, .. })) => Ok(Some(ForgottenCall {
            entry: entry.id.clone(),
            step: call.step,
            capability: input.action.capability,
            resources: input.action.resources,
        })),
        Ok(Ok(_)) => Ok(None),
        _ => Err(StoreError::Corrupt("a ledger entry")),
    }
}

fn without_text(reason: Refusal) -> Refusal {
    Refusal::new(reason.code, "its text was erased with an item that the user forgot")
}
