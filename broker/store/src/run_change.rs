//! Changing a run. Every change depends on the run being as it was read, which
//! covers its calls and journal too, since they change only this way.

use std::collections::BTreeMap;
use std::time::Duration;

use surety_base::{DataClass, Digest, EntryId, RunId, TenantId, Timestamp, WaitId};
use surety_ledger::{Draft, Event, Private};
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::runtime::claim::{ClaimId, RunStart};
use surety_protocol::runtime::journal::JournalEntry;
use surety_protocol::{CallState, RunStatus, WaitKind, WaitStatus};

use crate::call::OpenCalls;
use crate::change::{Erasable, new_version};
use crate::dependency::Dependency;
use crate::driver::{ClaimState, RunCondition, sql};
use crate::payload::{Cutter, Threads};
use crate::run_record::{RecordId, Unsealed};
use crate::run_row::RunRow;
use crate::{
    CallGrant, Change, Committed, IndexKey, OpenSteps, RunSpec, RunState, Store, StoreError,
    StoredCall, StoredRun, record,
};

#[must_use]
pub struct RunChange {
    /// The run as it will be stored. Edit its `state`.
    pub run: StoredRun,
    pub change: Change,
    /// Other runs of its tree that change with it.
    pub relatives: Vec<RunChange>,
    /// Clears the run's flag: everything that it rests on has been checked again.
    pub reconciled: bool,
    /// Those that it leaves no longer pending, and not yet used.
    pub ended_waits: Vec<(WaitId, WaitKind, WaitStatus)>,
    pub(crate) records: BTreeMap<RecordId, Unsealed>,
    /// Whether it deletes the run's payloads, and writes again the records that stay.
    pub(crate) starts_afresh: bool,
    requires_claim: Option<ClaimState>,
    /// Set when it gives a new claim.
    claim_lifetime: Option<Duration>,
    /// Set for a new run.
    replay_version: Option<u32>,
}

impl RunChange {
    pub fn new(run: StoredRun) -> Self {
        Self {
            change: Change::new(&run.tenant),
            run,
            relatives: Vec::new(),
            reconciled: false,
            ended_waits: Vec::new(),
            records: BTreeMap::new(),
            starts_afresh: false,
            requires_claim: None,
            claim_lifetime: None,
            replay_version: None,
        }
    }

    /// Adds a ledger entry, with its private part under the run's key.
    pub fn record(
        &mut self,
        id: EntryId,
        event: Event,
        private: Option<Private>,
    ) -> Result<(), StoreError> {
        let resources = private.as_ref().map(Private::resources).unwrap_or_default();
        if let Some(activity) = &mut self.run.state.activity {
            activity.note_resources(resources.iter().cloned());
            if let (Some(Private::Decision { input, .. }), Some(call)) = (&private, event.call())
                && !matches!(event, Event::Preflight { .. })
                && (crate::is_a_payment(&input.action) || matches!(event, Event::Handoff { .. }))
            {
                activity.note_payment(call.step, event.grants());
            }
        }
        self.record_about(&resources, id, event, private)
    }

    /// The same for an entry that follows from a call, so that a search for the call's `resources` finds it too.
    pub fn record_about<'a>(
        &mut self,
        resources: impl IntoIterator<Item = &'a ResourceId>,
        id: EntryId,
        event: Event,
        private: Option<Private>,
    ) -> Result<(), StoreError> {
        let run = &mut self.run;
        let term =
            |id: &ResourceId| IndexKey::resource(&run.keyring, &run.tenant, id.folded().as_str());
        let terms = resources.into_iter().map(term).collect();
        run.state.recorded =
            run.state.recorded.map(|(first, last)| (first.min(run.now), last.max(run.now)));
        let draft = Draft { id, at: run.now, simulated: run.state.simulated, event, private };
        let Erasable { entry, terms, private } = self.change.add_entry(Some(run), draft, terms)?;
        match private {
            Some(json) => {
                _ = self
                    .records
                    .insert(RecordId::PrivatePart(entry), Unsealed { json, terms: Some(terms) })
            }
            None if terms.is_empty() => {}
            None => self.change.put_private_part(&entry, &terms, Vec::new()),
        }
        Ok(())
    }

    pub fn put_call(&mut self, call: &StoredCall) -> Result<(), StoreError> {
        if !self.run.state.has_ended_step(call.step) {
            self.run
                .state
                .dependencies
                .extend(call.targets.iter().cloned().map(Dependency::Revocable));
        }
        // Here, so that no way of ending a call can forget its lease.
        let is_over = |grant: &&CallGrant| {
            call.state != CallState::Granted
                || grant.revoked.is_some()
                || grant.holders.iter().all(|holder| holder.reported)
        };
        if let Some(grant) = call.grant.as_ref().filter(is_over) {
            self.end_lease_of(call, grant);
        }
        if call.needs_a_person() {
            self.list_as_unsettled();
        }
        let has_ended = !matches!(call.state, CallState::Granted | CallState::Waiting);
        let counted = call.tracking.as_ref().filter(|_| has_ended).map(|tracking| {
            self.count(call, tracking);
            StoredCall { tracking: None, ..call.clone() }
        });
        self.put(RecordId::Call(call.step, call.slot()), counted.as_ref().unwrap_or(call))
    }

    /// Ends `step` with `entry`, and returns that as it is stored. A step that `was_refused` surely had no effect.
    pub fn append_journal(
        &mut self,
        step: u32,
        mut entry: JournalEntry,
        was_refused: bool,
    ) -> Result<JournalEntry, StoreError> {
        self.delete_live_text(step..=step);
        let run = &mut self.run;
        let position = run.state.journal.steps;
        entry.parallel = run.state.parallel.as_mut().map(|it| it.end(step, position, was_refused));
        run.state.journal = run.state.journal.after(&entry);
        run.state.journal_bytes += entry.size();
        run.state.crashes = 0;
        if run.state.parallel.as_ref().is_none_or(OpenSteps::is_empty) {
            run.state.dependencies.clear();
            run.state.due = None;
        }
        self.put(RecordId::Journal(position), &entry).map(|()| entry)
    }

    /// Whether a decision can be made on `self.run` as if this had committed. A change to a total would not be counted in it.
    pub fn can_be_followed(&self) -> bool {
        self.change.commit.totals.is_empty() && self.relatives.is_empty()
    }

    /// One change that does both. `later` was made from `self.run`.
    pub fn followed_by(mut self, later: Self) -> Self {
        self.change.absorb(later.change);
        self.records.extend(later.records);
        Self { change: self.change, records: self.records, ..later }
    }

    pub fn ends_the_run(&self) -> bool {
        self.run.state.status.has_ended() && !self.run.stored_status.has_ended()
    }

    pub fn require_live_claim(&mut self) {
        self.requires_claim = Some(ClaimState::Live);
    }

    /// A renewal does not count as a change, so a takeover checks for one itself.
    pub fn require_lapsed_claim(&mut self) {
        self.requires_claim = Some(ClaimState::Lapsed);
    }

    /// Gives the run to `workload` under a new claim.
    pub fn claim(&mut self, workload: Digest, lifetime: Duration) -> ClaimId {
        self.require_lapsed_claim();
        (self.claim_lifetime, self.run.claim_expires) = (Some(lifetime), self.run.now + lifetime);
        let state = &mut self.run.state;
        state.status = RunStatus::Running;
        state.claim = state.claim.saturating_add(1);
        state.holder = Some(workload);
        ClaimId { run: self.run.id.clone(), number: state.claim }
    }

    fn put(
        &mut self,
        record_id: RecordId,
        value: &impl serde::Serialize,
    ) -> Result<(), StoreError> {
        self.records.insert(record_id, Unsealed { json: record::to_json(value)?, terms: None });
        Ok(())
    }

    /// Leaves all of it in `change`, and `run` as that will store it.
    async fn seal(&mut self, store: &Store, threads: &mut Threads) -> Result<(), StoreError> {
        if self.run.state.status.has_ended() {
            self.delete_live_text(0..=u32::MAX);
        }
        let Self { run, change, .. } = self;
        let (mut calls, mut cutter) =
            (run.open_calls.clone(), Cutter::new(store, run, self.starts_afresh));
        for (record_id, Unsealed { json, terms }) in std::mem::take(&mut self.records) {
            let sealed = cutter.seal(&record_id, &json, &mut change.commit).await?;
            if let (RecordId::Call(step, slot), Some(calls)) = (&record_id, &mut calls) {
                calls.insert((*step, slot.clone()), sealed.as_slice().into());
            }
            record_id.write(run, terms, sealed, change);
        }
        run.state.journal_bytes += cutter.finish(threads);
        calls.iter_mut().for_each(|it| it.retain(|(step, _), _| !run.state.has_ended_step(*step)));

        let condition =
            RunCondition { id: run.id.clone(), version: run.version, claim: self.requires_claim };
        change.commit.runs.push(condition);
        let row = RunRow {
            run,
            version: new_version(),
            reconciled: self.reconciled,
            claim_lifetime: self.claim_lifetime,
        };
        match self.replay_version {
            Some(replay_version) => row.insert(replay_version, &mut change.commit)?,
            None => row.update(&mut change.commit)?,
        }
        if run.state.label > run.stored_label {
            change.raise_label(run);
        }
        (run.version, run.open_calls) = (Some(row.version), calls);
        (run.stored_status, run.stored_label) = (run.state.status, run.state.label);
        Ok(())
    }
}

impl Store {
    /// A change that stores a new run, and conflicts if its id is taken.
    pub fn new_run(
        &self,
        tenant: &TenantId,
        id: &RunId,
        spec: RunSpec,
        subject: &str,
        start: &RunStart,
    ) -> Result<RunChange, StoreError> {
        let mut change = RunChange::new(StoredRun {
            tenant: tenant.clone(),
            id: id.clone(),
            now: spec.created,
            state: RunState::queued(start, &spec.agent),
            spec_json: record::to_json(&spec)?.into(),
            spec: spec.into(),
            subject: subject.to_owned(),
            claim_expires: Timestamp::from_unix_millis(0),
            version: None,
            open_calls: Some(OpenCalls::new()),
            stored_status: RunStatus::Queued,
            stored_label: DataClass::Public,
            key: self.keyring.wrapping.generate(),
            keyring: self.keyring.clone(),
        });
        change.replay_version = Some(start.replay_version);
        self.remember(&mut change.change, &change.run.spec.user.person, subject)?;
        change.put(RecordId::Start, start).map(|()| change)
    }

    pub async fn commit_run(&self, change: RunChange) -> Result<Committed, StoreError> {
        let (mut all, mut threads) = (Change::new(&change.run.tenant), Threads::default());
        let (mut changes, mut runs) = (vec![change], Vec::new());
        while let Some(mut change) = changes.pop() {
            change.seal(self, &mut threads).await?;
            changes.extend(change.relatives.into_iter().rev());
            all.absorb(change.change);
            runs.push(change.run);
        }
        let result = self.commit(all).await;
        runs.into_iter().for_each(|run| self.caches.note_run(run, result.is_ok()));
        self.payloads.note(threads, result.is_ok());
        result
    }

    /// Extends a claim that nobody has taken over. Conflicts otherwise.
    pub async fn renew_claim(
        &self,
        tenant: &TenantId,
        claim: &ClaimId,
        workload: Digest,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        let text = "UPDATE runs SET claim_expires = {now} + $5 \
                    WHERE tenant = $1 AND run = $2 AND claim = $3 AND holder = $4 AND status = 'running'";
        let update = sql!(text, tenant, &claim.run, claim.number, workload, lifetime);
        self.driver.commit(vec![update.required()]).await
    }
}
