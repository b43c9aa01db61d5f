//! Many commits in one transaction.
//!
//! It first locks and reads all that their conditions name. The conditions are then judged here, one commit after
//! another, and only those that pass are written. So one commit's conflict undoes nothing, and costs the others nothing.

use std::collections::{BTreeMap, HashMap};

use surety_base::{RunId, TenantId, Timestamp};
use surety_protocol::Target;
use tokio::sync::oneshot;

use super::commit::{ClaimState, Commit, RunCondition};
use super::time_slots::GroupResult;
use super::total_rows::{GroupId, TotalKey, TotalRows};
use super::totals::Ticket;
use super::{Known, Row, Statement, Value, row, sql};
use crate::StoreError;
use crate::log::pending::Pending;
use crate::revocation::IS_REVOKED;

/// A transaction costs as much as several commits do, so a busy broker first decides the requests that have already
/// arrived. It stops at this many, so that the database does not stand idle.
pub(super) const WORTH_A_TRANSACTION: usize = 32;
const MOST_COMMITS: usize = 512;
const MOST_BYTES: usize = 16 << 20;
const UNANSWERED: StoreError = StoreError::Corrupt("a commit's conditions");

pub(super) struct Job {
    pub(super) commit: Commit,
    pub(super) ticket: Ticket,
    pub(super) done: oneshot::Sender<Result<(), StoreError>>,
}

/// Commits of one tenant, in the order in which they were queued.
pub(super) struct Batch {
    jobs: Vec<Job>,
    tenant: Option<TenantId>,
    is_shared: bool,
    bytes: usize,
}

/// What a batch's conditions name, each once and in the order of locking. Once it is read, also what the database has.
pub(super) struct Conditions<'a> {
    batch: &'a Batch,
    /// Whether each finds a row.
    checks: BTreeMap<&'static str, BTreeMap<&'a [Value], bool>>,
    /// Whether each is revoked.
    targets: BTreeMap<&'a Target, bool>,
    runs: BTreeMap<&'a RunId, RunRow>,
    totals: TotalRows,
    /// How the commits fared on each group of totals, which decides whether to book a time slot.
    groups: BTreeMap<GroupId, GroupResult>,
}

#[derive(Clone, Copy)]
enum RunRow {
    Absent,
    Stored {
        version: i64,
        claim_expires: Timestamp,
    },
    /// An earlier commit of the batch has changed it.
    Changed,
}

/// What came of a batch's conditions.
#[derive(Default)]
pub(super) struct Verdict {
    passed: Vec<bool>,
    totals: BTreeMap<TotalKey, u64>,
    groups: BTreeMap<GroupId, GroupResult>,
    /// The earliest of the commits that passed.
    pub(super) deadline: Option<Timestamp>,
}

impl Batch {
    pub(super) fn of(job: Job) -> Self {
        let commit = &job.commit;
        let (tenant, is_shared) = (commit.tenant.clone(), commit.is_batchable());
        Self { tenant, is_shared, bytes: commit.bytes(), jobs: vec![job] }
    }

    /// Adds the job to the last of `batches` that is its tenant's, or else starts a new one.
    pub(super) fn join(batches: &mut Vec<Self>, job: Job) {
        match batches.iter_mut().rfind(|batch| batch.tenant == job.commit.tenant) {
            Some(last) if last.has_room() && job.commit.is_batchable() => {
                last.bytes += job.commit.bytes();
                last.jobs.push(job);
            }
            _ => batches.push(Self::of(job)),
        }
    }

    /// If so, a conflict fails none of its statements.
    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub(super) fn is_worth_a_transaction(&self) -> bool {
        !self.is_shared || self.jobs.len() >= WORTH_A_TRANSACTION
    }

    fn has_room(&self) -> bool {
        self.is_shared && self.jobs.len() < MOST_COMMITS && self.bytes < MOST_BYTES
    }

    pub(super) fn conditions(&self) -> Conditions<'_> {
        let totals = TotalRows::unread(self.commits().flat_map(|it| it.totals.keys().copied()));
        let (checks, targets, runs, groups) = Default::default();
        let mut all = Conditions { batch: self, checks, targets, runs, totals, groups };
        for commit in self.commits() {
            for check in &commit.checks {
                all.checks.entry(check.text).or_default().insert(&check.values, false);
            }
            all.targets.extend(commit.unrevoked.iter().map(|target| (target, false)));
            all.runs.extend(commit.runs.iter().map(|run| (&run.id, RunRow::Absent)));
        }
        all
    }

    /// Tells each caller, once the transaction has ended.
    pub(super) fn finish(mut self, known: &Known, result: Result<Verdict, StoreError>) {
        let (Verdict { passed, totals, groups, .. }, error) = match result {
            Ok(verdict) => (verdict, StoreError::Conflict),
            Err(error) => (Verdict::default(), error),
        };
        known.time_slots.note(groups);
        known.totals.settle(self.jobs.iter_mut().map(|job| &mut job.ticket), totals);
        for (index, job) in self.jobs.into_iter().enumerate() {
            let has_passed = passed.get(index) == Some(&true);
            // The caller may have gone; its change stands all the same.
            let _ = job.done.send(if has_passed { Ok(()) } else { Err(error.clone()) });
        }
    }

    fn commits(&self) -> impl Iterator<Item = &Commit> {
        self.jobs.iter().map(|job| &job.commit)
    }
}

impl Conditions<'_> {
    /// The transaction's first statements.
    pub(super) fn statements(&self, known: &Known) -> Vec<Statement> {
        let Some(tenant) = &self.batch.tenant else { return Vec::new() };
        let commits = || self.batch.commits();
        let mut all: Vec<_> = commits().filter_map(|it| it.tenant_lock.clone()).collect();
        all.push(sql!("SELECT 1 FROM tenants WHERE tenant = $1 {share}", tenant));
        all.extend(self.checks.iter().map(|(text, rows)| Statement {
            values: rows.keys().copied().flatten().cloned().collect(),
            width: rows.keys().next().map(|values| values.len()),
            ..sql!(*text)
        }));
        all.push(Statement::for_each(
            IS_REVOKED,
            self.targets.keys().map(|target| row![tenant, String::from(*target)]),
        ));
        all.extend(commits().flat_map(|it| it.guards.iter().cloned()));
        all.push(Statement::for_each(
            "SELECT version, claim_expires FROM runs WHERE tenant = $1 AND run = $2 {update}",
            self.runs.keys().map(|id| row![tenant, *id]),
        ));
        all.extend(self.totals.select(tenant, true, known.has_totals_of_format_1()));
        all.push(sql!("SELECT {now}"));
        all
    }

    /// Takes the rows of each question among [`Self::statements`], and returns the transaction's other statements.
    pub(super) fn judge(
        mut self,
        known: &Known,
        answers: Vec<Vec<Row>>,
    ) -> Result<(Verdict, Vec<Statement>), StoreError> {
        let batch = self.batch;
        let Some(tenant) = &batch.tenant else {
            let writes = batch.commits().flat_map(|it| it.writes.iter().cloned()).collect();
            return Ok((Verdict { passed: vec![true], ..Verdict::default() }, writes));
        };
        let now = self.read(answers)?;
        match batch.commits().any(|it| it.not_before > Some(now)) {
            true => known.clock.set_back(now),
            false => known.clock.note(now),
        }
        let mut totals = self.totals.amounts.clone();
        let passed: Vec<bool> =
            batch.commits().map(|it| self.admit(it, &mut totals, now)).collect();
        // Its guards have run, and some of them write.
        if !batch.is_shared && passed.contains(&false) {
            return Err(StoreError::Conflict);
        }
        let admitted: Vec<_> =
            batch.commits().zip(&passed).filter_map(|(it, passed)| passed.then_some(it)).collect();

        let mut entries = Pending::default();
        admitted.iter().for_each(|commit| entries.extend(&commit.entries));
        let mut writes = Vec::from(self.totals.write(tenant, &totals));
        writes.extend(merged(admitted.iter().flat_map(|commit| &commit.rows)));
        writes.extend(entries.insert(tenant)?);
        writes.extend(admitted.iter().flat_map(|commit| commit.writes.iter().cloned()));
        let deadline = admitted.iter().filter_map(|commit| commit.deadline).min();
        Ok((Verdict { passed, totals, groups: self.groups, deadline }, writes))
    }

    /// Returns the database's clock.
    fn read(&mut self, answers: Vec<Vec<Row>>) -> Result<Timestamp, StoreError> {
        // The first is the tenant's lock.
        let mut answers = answers.into_iter().skip(1);
        let mut next = || answers.next().ok_or(UNANSWERED);
        for found in self.checks.values_mut() {
            Row::fill(found.values_mut(), next()?, |_| Ok(true))?;
        }
        Row::fill(self.targets.values_mut(), next()?, |_| Ok(true))?;
        Row::fill(self.runs.values_mut(), next()?, |row| {
            Ok(RunRow::Stored { version: row.integer()?, claim_expires: row.time()? })
        })?;
        self.totals.read([next()?, next()?])?;
        next()?.pop().ok_or(UNANSWERED)?.time()
    }

    /// Whether all its conditions hold. If so, the commits after it meet its changes.
    fn admit(
        &mut self,
        commit: &Commit,
        totals: &mut BTreeMap<TotalKey, u64>,
        now: Timestamp,
    ) -> bool {
        let holds = commit.not_before.is_none_or(|time| time <= now)
            && commit.deadline.is_none_or(|time| now < time)
            && commit.checks.iter().all(|check| {
                let found = self.checks.get(check.text).and_then(|it| it.get(&*check.values));
                found == Some(&check.finds)
            })
            && commit.unrevoked.iter().all(|target| self.targets.get(target) == Some(&false))
            && (commit.runs.iter())
                .all(|it| self.runs.get(&it.id).is_some_and(|row| row.meets(it, now)));
        if !holds {
            return false;
        }
        let after =
            commit.totals.iter().map(|(key, it)| Some((*key, it.applied_to(*totals.get(key)?)?)));
        let after = after.collect::<Option<Vec<_>>>();
        for (key, change) in commit.totals.iter().filter(|(_, it)| it.expects.is_some()) {
            let group = self.groups.entry(key.group).or_default();
            group.stale_commits += u32::from(change.expects != totals.get(key).copied());
            group.has_won |= after.is_some();
            group.booked_until = self.totals.booked_until(&key.group).filter(|it| now < *it);
        }
        let Some(after) = after else { return false };
        totals.extend(after);
        for run in &commit.runs {
            self.runs.get_mut(&run.id).into_iter().for_each(|row| *row = RunRow::Changed);
        }
        true
    }
}

impl RunRow {
    fn meets(self, wanted: &RunCondition, now: Timestamp) -> bool {
        match self {
            Self::Absent => wanted.version.is_none(),
            Self::Stored { version, claim_expires } => {
                let claim = if now < claim_expires { ClaimState::Live } else { ClaimState::Lapsed };
                wanted.version == Some(version) && wanted.claim.is_none_or(|it| it == claim)
            }
            Self::Changed => false,
        }
    }
}

/// Makes one statement of those in bulk that have the same text. Rows are written in the order of their keys, so that
/// two brokers lock them alike.
fn merged<'a>(rows: impl Iterator<Item = &'a Statement>) -> Vec<Statement> {
    let mut by_text = HashMap::<&str, Vec<&Statement>>::new();
    rows.for_each(|statement| by_text.entry(&statement.text).or_default().push(statement));
    let mut all = Vec::<Statement>::new();
    for (_, mut alike) in by_text.into_iter().collect::<BTreeMap<_, _>>() {
        alike.sort_by_key(|statement| statement.values.get(..2));
        for statement in alike {
            match all.last_mut() {
                Some(last) if last.width.is_some() && last.text == statement.text => {
                    last.values.extend_from_slice(&statement.values);
                }
                _ => all.push(statement.clone()),
            }
        }
    }
    all
}
