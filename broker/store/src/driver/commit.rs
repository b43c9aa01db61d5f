//! What a commit depends on and what it writes, in the form in which many can share a transaction.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::{RunId, TenantId, Timestamp};
use surety_protocol::Target;

use super::totals::TotalChange;
use super::{Statement, TotalKey, Value};
use crate::Turn;
use crate::log::pending::Pending;

/// Locks are taken in the order of these fields, so that commits do not deadlock.
/// One that has a `tenant_lock`, `guards` or `writes` shares no transaction, since its failure undoes the transaction.
#[derive(Default)]
pub(crate) struct Commit {
    /// It holds this tenant's shared lock, so no installation or revocation commits between its checks and its end.
    pub(crate) tenant: Option<TenantId>,
    /// Takes that lock exclusively.
    pub(crate) tenant_lock: Option<Statement>,
    pub(crate) checks: Vec<Check>,
    /// A call names each of these several times, and its neighbours name many of the same.
    pub(crate) unrevoked: BTreeSet<Target>,
    pub(crate) guards: Vec<Statement>,
    pub(crate) runs: Vec<RunCondition>,
    pub(crate) totals: BTreeMap<TotalKey, TotalChange>,
    /// The database's clock is read once the locks are held, so that time spent waiting for one counts.
    pub(crate) not_before: Option<Timestamp>,
    pub(crate) deadline: Option<Timestamp>,
    /// Writes that have no condition. They run in the order of their texts, so a `DELETE` comes before an `INSERT`.
    /// Two commits must not write the same row in bulk, unless both change one run.
    pub(crate) rows: Vec<Statement>,
    pub(crate) entries: Pending,
    /// These run in the order given.
    pub(crate) writes: Vec<Statement>,
    /// Given up as soon as the commit is queued.
    pub(crate) turn: Turn,
}

/// A query that must find a row, or must find none.
pub(crate) struct Check {
    pub(super) text: &'static str,
    pub(super) values: Vec<Value>,
    pub(super) finds: bool,
}

pub(crate) struct RunCondition {
    pub(crate) id: RunId,
    /// `None` for a run that must not exist yet.
    pub(crate) version: Option<i64>,
    pub(crate) claim: Option<ClaimState>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimState {
    Live,
    Lapsed,
}

impl Commit {
    pub(crate) fn require_row<const N: usize>(&mut self, text: &'static str, values: [Value; N]) {
        self.checks.push(Check { text, values: values.into(), finds: true });
    }

    pub(crate) fn require_no_row<const N: usize>(
        &mut self,
        text: &'static str,
        values: [Value; N],
    ) {
        self.checks.push(Check { text, values: values.into(), finds: false });
    }

    pub(crate) fn require_unrevoked(&mut self, targets: &[Target]) {
        for target in targets {
            if !self.unrevoked.contains(target) {
                self.unrevoked.insert(target.clone());
            }
        }
    }

    pub(crate) fn require_before(&mut self, deadline: Timestamp) {
        self.deadline = self.deadline.into_iter().chain([deadline]).min();
    }

    /// See [`Statement::for_each`].
    pub(crate) fn write_row<const N: usize>(&mut self, text: &'static str, values: [Value; N]) {
        self.rows.push(Statement::for_each(text, [values]));
    }

    /// Joins a commit of the same tenant to this one.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.tenant_lock = self.tenant_lock.take().or(other.tenant_lock);
        self.checks.extend(other.checks);
        self.unrevoked.append(&mut other.unrevoked);
        self.guards.extend(other.guards);
        self.runs.extend(other.runs);
        for (key, TotalChange { expects, adds }) in other.totals {
            let own = self.totals.entry(key).or_default();
            *own = TotalChange { expects: own.expects.or(expects), adds: own.adds + adds };
        }
        self.not_before = self.not_before.max(other.not_before);
        other.deadline.into_iter().for_each(|deadline| self.require_before(deadline));
        self.rows.extend(other.rows);
        self.entries.extend(&other.entries);
        self.writes.extend(other.writes);
        if other.turn.is_held() {
            self.turn = other.turn;
        }
    }

    /// Whether it can share a transaction.
    pub(super) fn is_batchable(&self) -> bool {
        self.tenant.is_some()
            && self.tenant_lock.is_none()
            && self.guards.is_empty()
            && self.writes.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.iter().flat_map(|statement| &statement.values).map(Value::size).sum()
    }

    /// For a transaction that spans tenants. `None` if it has a condition that is not a statement.
    pub(crate) fn into_statements(self) -> Option<Vec<Statement>> {
        let is_plain = self.checks.is_empty()
            && self.unrevoked.is_empty()
            && self.runs.is_empty()
            && self.totals.is_empty()
            && self.not_before.or(self.deadline).is_none();
        let entries = self.entries.insert(self.tenant.as_ref()?).ok().filter(|_| is_plain)?;
        let first = self.tenant_lock.into_iter().chain(self.guards);
        Some(first.chain(self.rows).chain(entries).chain(self.writes).collect())
    }
}
