//! Changing a run. Every change depends on the run being as it was read, which
//! covers its calls and journal too, since they change only this way.

use std::time::Duration;

use surety_base::{DataClass, Digest, EntryId, RunId, TenantId, Timestamp};
use surety_ledger::{Draft, Event, Private};
use surety_protocol::runtime::claim::{ClaimId, RunStart};
use surety_protocol::runtime::journal::JournalEntry;
use surety_protocol::{CallState, RunStatus};

use crate::dependency::Dependency;
use crate::driver::{Statement, spaced, sql};
use crate::sealing::SealingKey;
use crate::{
    CallGrant, Change, Committed, OpenSteps, RunSpec, RunState, Store, StoreError, StoredCall,
    StoredRun, Total,
};

macro_rules! update_run {
    ($more:literal) => {
        concat!(
            "UPDATE runs SET ", $more, " version = version + 1, claim = $5, holder = $6, \
             sealed_state = $7, claim_expires = CASE $4 WHEN 'running' THEN claim_expires ELSE 0 END, \
             label = $8, targets = $9, flagged = flagged * $10, due = $11, touched = {now}, rejections = $12 \
             WHERE tenant = $1 AND run = $2 AND version = $3"
        )
    };
}

#[must_use]
pub struct RunChange {
    /// The run as it will be stored. Edit its `state`.
    pub run: StoredRun,
    pub change: Change,
    /// Other runs of its tree that change with it.
    pub relatives: Vec<RunChange>,
    /// Clears the run's flag: everything that it rests on has been checked again.
    pub reconciled: bool,
}

impl RunChange {
    pub fn new(run: StoredRun) -> Self {
        Self { change: Change::new(&run.tenant), run, relatives: Vec::new(), reconciled: false }
    }

    /// Adds a ledger entry, with its private part under the run's key.
    pub fn record(
        &mut self,
        id: EntryId,
        event: Event,
        private: Option<Private>,
    ) -> Result<(), StoreError> {
        let run = &self.run;
        let draft = Draft { id, at: run.now, simulated: run.state.simulated, event, private };
        self.change.record_for(Some(run), draft)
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
        let has_ended = !matches!(call.state, CallState::Granted | CallState::Waiting);
        let counted = call.tracking.as_ref().filter(|_| has_ended).map(|tracking| {
            self.count(call, tracking);
            StoredCall { tracking: None, ..call.clone() }
        });
        let slot = call.slot();
        let sealed = self.run.key.seal_record(
            &["call", &call.step.to_string(), &slot],
            counted.as_ref().unwrap_or(call),
        )?;
        self.change.writes.push(sql!(
            "INSERT INTO calls (tenant, run, step, slot, sealed_call) \
             VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (tenant, run, step, slot) DO UPDATE SET sealed_call = $5",
            &self.run.tenant,
            &self.run.id,
            call.step,
            slot,
            sealed,
        ));
        Ok(())
    }

    /// Ends `step` with `entry`, and returns that as it is stored. A step that `was_refused` surely had no effect.
    pub fn append_journal(
        &mut self,
        step: u32,
        mut entry: JournalEntry,
        was_refused: bool,
    ) -> Result<JournalEntry, StoreError> {
        let run = &mut self.run;
        let position = run.state.journal.steps;
        entry.parallel = run.state.parallel.as_mut().map(|it| it.end(step, position, was_refused));
        let sealed = run.key.seal_record(&["journal", &position.to_string()], &entry)?;
        let text = "INSERT INTO journal (tenant, run, step, sealed_entry) \
             VALUES ($1, $2, $3, $4)";
        self.change.writes.push(sql!(text, &run.tenant, &run.id, position, sealed));
        run.state.journal = run.state.journal.after(&entry);
        run.state.journal_bytes += entry.size();
        run.state.crashes = 0;
        if run.state.parallel.as_ref().is_none_or(OpenSteps::is_empty) {
            run.state.dependencies.clear();
            run.state.due = None;
        }
        Ok(entry)
    }

    /// Sets each total to `after(spent, charge)`, if it is still as it was read.
    pub fn set_totals(&mut self, totals: &[Total], after: impl Fn(u64, u64) -> u64) {
        for total in totals {
            let update = total.update(&self.run, after(total.own, total.spent.charge.amount));
            self.change.totals.insert(total.key.clone(), update);
        }
    }

    pub(crate) fn into_change(self) -> Result<Change, StoreError> {
        let Self { run, mut change, relatives, reconciled } = self;
        let state = &run.state;
        let targets = run
            .targets()
            .into_iter()
            .map(Dependency::Revocable)
            .chain(state.dependencies.iter().cloned());
        let is_alive = !state.status.has_ended();
        // SQLite rewrites the indexes of every column that is set, even to the same value.
        let has_moved = run.stored_status != Some(state.status);
        let update = sql!(
            if has_moved { update_run!("status = $4,") } else { update_run!("") },
            &run.tenant,
            &run.id,
            run.version,
            state.status.as_str(),
            state.claim,
            state.holder.map(String::from).unwrap_or_default(),
            run.key.seal_record(&["state"], state)?,
            state.label as u32,
            spaced(targets.filter(|_| is_alive)),
            u32::from(is_alive && !reconciled),
            state.due.or(run.abandoned_at()).filter(|_| is_alive).map_or(0, Timestamp::unix_millis),
            u32::from(!state.rejections.is_empty()),
        );
        change.run_locks.push(update.required());
        if state.label > run.stored_label {
            change.raise_label(&run);
        }
        for relative in relatives {
            change.absorb(relative.into_change()?);
        }
        Ok(change)
    }

    pub fn require_live_claim(&mut self) {
        let text = "SELECT 1 FROM runs WHERE tenant = $1 AND run = $2 AND {now} < claim_expires";
        self.change.deadlines.push(sql!(text, &self.run.tenant, &self.run.id).required());
    }

    /// A renewal does not count as a change, so a takeover checks for one itself.
    pub fn require_lapsed_claim(&mut self) {
        let text = "SELECT 1 FROM runs WHERE tenant = $1 AND run = $2 AND claim_expires <= {now}";
        self.change.writes.push(sql!(text, &self.run.tenant, &self.run.id).required());
    }

    /// Gives the run to `workload` under a new claim.
    pub fn claim(&mut self, workload: Digest, lifetime: Duration) -> ClaimId {
        self.require_lapsed_claim();
        let state = &mut self.run.state;
        state.status = RunStatus::Running;
        state.claim = state.claim.saturating_add(1);
        state.holder = Some(workload);
        let claim = ClaimId { run: self.run.id.clone(), number: state.claim };
        self.change.writes.push(renewal(&self.run.tenant, &claim, workload, lifetime));
        claim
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
        let key = SealingKey::generate();
        let mut change = Change::new(tenant);
        self.remember(&mut change, &spec.user.person, subject)?;
        let insert = sql!(
            "INSERT INTO runs (tenant, run, person, purpose, digest, replay_version, \
             created, version, status, claim, holder, claim_expires, \
             sealed_key, sealed_charter, sealed_state, label, targets, \
             flagged, due, caller, action, touched, rejections, is_process, gateway) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, 0, '', 0, '', 0, $8, $9, $10, 0, '', 0, 0, $11, $12, $7, 0, $13, $14) \
             ON CONFLICT DO NOTHING",
            tenant,
            id,
            &spec.user.person,
            &spec.purpose,
            spec.agent.digest,
            start.replay_version,
            spec.created,
            self.keyring.wrapping.wrap(&["run", tenant.as_str(), id.as_str()], &key)?,
            key.seal_record(&["charter"], &spec)?,
            Vec::new(),
            spec.caller().map(|gateway_call| gateway_call.caller.to_hex()).unwrap_or_default(),
            spec.gateway_call
                .as_ref()
                .map(|gateway_call| gateway_call.action.to_hex())
                .unwrap_or_default(),
            u32::from(spec.agent.is_process),
            spec.gateway_call.as_ref().map_or("", |_| spec.agent.name.as_str()),
        );
        change.run_locks.push(insert.required());
        let sealed = key.seal_record(&["start"], start)?;
        change.writes.push(sql!(
            "INSERT INTO run_starts (tenant, run, sealed_start) \
             VALUES ($1, $2, $3)",
            tenant,
            id,
            sealed
        ));
        let run = StoredRun {
            tenant: tenant.clone(),
            id: id.clone(),
            now: spec.created,
            state: RunState::queued(start, &spec.agent),
            spec,
            subject: subject.to_owned(),
            claim_expires: Timestamp::from_unix_millis(0),
            version: 0,
            stored_status: None,
            stored_label: DataClass::Public,
            key,
            keyring: self.keyring.clone(),
        };
        Ok(RunChange { change, ..RunChange::new(run) })
    }

    pub async fn commit_run(&self, change: RunChange) -> Result<Committed, StoreError> {
        self.commit(change.into_change()?).await
    }

    /// Extends a claim that nobody has taken over. Conflicts otherwise.
    pub async fn renew_claim(
        &self,
        tenant: &TenantId,
        claim: &ClaimId,
        workload: Digest,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        self.driver.commit(vec![renewal(tenant, claim, workload, lifetime)]).await
    }
}

fn renewal(tenant: &TenantId, claim: &ClaimId, workload: Digest, lifetime: Duration) -> Statement {
    let update = sql!(
        "UPDATE runs SET claim_expires = {now} + $5 \
         WHERE tenant = $1 AND run = $2 AND claim = $3 AND holder = $4 AND status = 'running'",
        tenant,
        &claim.run,
        claim.number,
        workload,
        lifetime,
    );
    update.required()
}
