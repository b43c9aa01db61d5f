use std::collections::BTreeMap;

use surety_base::{Digest, TenantId, Timestamp};
use surety_ledger::{Draft, Event, IdentityRef, Private};

use crate::dependency::Dependency;
use crate::driver::{Statement, list, spaced, sql};
use crate::sealing::SealingKey;
use crate::{IndexKey, RunSpec, Store, StoreError, StoredRun};

/// Writes to one tenant that happen together, if all their conditions still hold.
///
/// Locks are always taken in the order of these fields, so that commits cannot deadlock.
#[must_use]
pub struct Change {
    pub(crate) tenant: TenantId,
    pub(crate) tenant_lock: Option<Statement>,
    /// Conditions that count only once the tenant is locked.
    pub(crate) guards: Vec<Statement>,
    pub(crate) run_locks: Vec<Statement>,
    pub(crate) totals: BTreeMap<String, Statement>,
    pub(crate) writes: Vec<Statement>,
    /// Last, so that time spent waiting for a lock counts.
    pub(crate) deadlines: Vec<Statement>,
    recorded: Vec<Digest>,
    pub(crate) queues_a_lease: bool,
}

/// Proof that a change is on disk. Only a successful commit makes one.
#[derive(Debug)]
pub struct Committed {
    recorded: Vec<Digest>,
    /// Whether it left a lease for the clean-up queue.
    pub queued_a_lease: bool,
}

impl Committed {
    /// Whether a ledger entry of the change names the credential with this fingerprint.
    pub fn records(&self, fingerprint: Digest) -> bool {
        self.recorded.contains(&fingerprint)
    }
}

impl Change {
    pub fn new(tenant: &TenantId) -> Self {
        let (tenant_lock, guards, run_locks, totals, writes, deadlines, recorded) =
            Default::default();
        Self {
            tenant: tenant.clone(),
            tenant_lock,
            guards,
            run_locks,
            totals,
            writes,
            deadlines,
            recorded,
            queues_a_lease: false,
        }
    }

    /// Holds the tenant's shared lock, so no installation or revocation commits between this check and the end.
    pub fn require_bundle(&mut self, bundle: Digest) {
        let text = "SELECT 1 FROM tenants WHERE tenant = $1 AND bundle = $2 {share}";
        self.tenant_lock = Some(sql!(text, &self.tenant, bundle).required());
    }

    /// Joins a change of the same tenant to this one.
    pub fn absorb(&mut self, other: Self) {
        self.tenant_lock = self.tenant_lock.take().or(other.tenant_lock);
        self.guards.extend(other.guards);
        self.run_locks.extend(other.run_locks);
        self.totals.extend(other.totals);
        self.writes.extend(other.writes);
        self.deadlines.extend(other.deadlines);
        self.recorded.extend(other.recorded);
        self.queues_a_lease |= other.queues_a_lease;
    }

    /// Marks every live run that rests on `dependency` to be reconciled, and makes any change that has read one conflict.
    pub fn flag_runs(&mut self, dependency: &Dependency) {
        self.run_locks.push(sql!(
            "UPDATE runs SET flagged = 1, version = version + 1 WHERE tenant = $1 \
             AND status IN ('queued', 'running', 'waiting') AND {position}(targets, $2) > 0",
            &self.tenant,
            spaced([dependency]),
        ));
    }

    pub(crate) fn into_statements(self) -> impl Iterator<Item = Statement> {
        (self.tenant_lock.into_iter())
            .chain(self.guards)
            .chain(self.run_locks)
            .chain(self.totals.into_values())
            .chain(self.writes)
            .chain(self.deadlines)
    }

    pub fn require_before(&mut self, deadline: Timestamp) {
        self.deadlines.push(sql!("SELECT 1 WHERE {now} < $1", deadline).required());
    }

    /// Adds a ledger entry that belongs to no run, and so has no private part.
    pub fn record(&mut self, draft: Draft) -> Result<(), StoreError> {
        self.record_for(None, draft)
    }

    pub(crate) fn record_for(
        &mut self,
        run: Option<&StoredRun>,
        draft: Draft,
    ) -> Result<(), StoreError> {
        let key = run.map(|run| &run.key);
        self.record_under(key, run, draft)
    }

    /// `key` seals the private part.
    pub(crate) fn record_under(
        &mut self,
        key: Option<&SealingKey>,
        run: Option<&StoredRun>,
        draft: Draft,
    ) -> Result<(), StoreError> {
        const UNWRITABLE: StoreError = StoreError::Corrupt("a ledger entry");
        self.recorded.extend(fingerprints(&draft.event));
        let (id, terms) =
            (draft.id.clone(), run.map(|run| terms_of(run, &draft)).unwrap_or_default());
        let encoded = draft
            .encode(&self.tenant, run.map(StoredRun::ledger_id).as_ref())
            .map_err(|_| UNWRITABLE)?;
        let sealed = match (encoded.private, key) {
            (Some(private), Some(key)) => key.seal(&["ledger", id.as_str()], &private)?,
            (Some(_), None) => return Err(UNWRITABLE),
            (None, _) => Vec::new(),
        };
        self.writes.push(sql!(
            "INSERT INTO ledger (tenant, id, run, entry, sealed_private) VALUES ($1, $2, $3, $4, $5)",
            &self.tenant,
            &id,
            run.map_or("", |run| run.id.as_str()),
            encoded.entry,
            sealed,
        ));
        self.writes.push(sql!(
            "INSERT INTO unsequenced (tenant, id, terms) VALUES ($1, $2, $3)",
            &self.tenant,
            &id,
            list(&terms)?
        ));
        Ok(())
    }
}

fn terms_of(run: &StoredRun, draft: &Draft) -> Vec<IndexKey> {
    let RunSpec { user, agent, conversation, .. } = &run.spec;
    let mut terms = vec![
        IndexKey::person(&user.person),
        IndexKey::agent(&agent.name),
        IndexKey::digest(agent.digest),
    ];
    terms.extend(
        conversation.iter().map(|id| IndexKey::conversation(&run.keyring, &run.tenant, id)),
    );
    if let Some(Private::Decision { input, .. }) = &draft.private {
        terms.extend(
            input
                .action
                .resources
                .iter()
                .map(|id| IndexKey::resource(&run.keyring, &run.tenant, id.folded().as_str())),
        );
        terms.extend(
            input
                .approval
                .iter()
                .flat_map(|approval| &approval.votes)
                .map(|vote| IndexKey::person(&vote.person)),
        );
    }
    terms
}

fn fingerprints(event: &Event) -> Vec<Digest> {
    match event {
        Event::Grant { credential, .. } | Event::Regrant { credential, .. } => {
            vec![credential.fingerprint]
        }
        Event::Lease { lease, assertion, .. } => {
            vec![assertion.unwrap_or(Digest::of(lease.as_str()))]
        }
        Event::Attestation { verdicts, .. } => (verdicts.iter())
            .filter_map(|verdict| match verdict {
                IdentityRef::Issued { certificate, .. } => Some(*certificate),
                IdentityRef::Refused(_) => None,
            })
            .collect(),
        _ => Vec::new(),
    }
}

impl Store {
    pub async fn commit(&self, mut change: Change) -> Result<Committed, StoreError> {
        let (recorded, queued_a_lease) =
            (std::mem::take(&mut change.recorded), change.queues_a_lease);
        self.driver.commit(change.into_statements().collect()).await?;
        Ok(Committed { recorded, queued_a_lease })
    }
}
