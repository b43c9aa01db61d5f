use serde::Deserialize;
use surety_base::{Digest, EntryId, TenantId, Timestamp};
use surety_ledger::{Draft, Event, IdentityRef, Private};

use crate::dependency::Dependency;
use crate::driver::{Commit, Statement, row, spaced, sql};
use crate::log::pending::NewEntry;
use crate::{IndexKey, RunSpec, Store, StoreError, StoredRun};

const UNWRITABLE: StoreError = StoreError::Corrupt("a ledger entry");

/// Writes to one tenant that happen together, if all their conditions still hold.
#[must_use]
pub struct Change {
    pub(crate) tenant: TenantId,
    pub(crate) commit: Commit,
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

/// What is left to store of an entry, outside the log.
pub(crate) struct Erasable {
    pub(crate) entry: EntryId,
    pub(crate) terms: Vec<IndexKey>,
    pub(crate) private: Option<Vec<u8>>,
}

impl Committed {
    /// Whether a ledger entry of the change names the credential with this fingerprint.
    pub fn records(&self, fingerprint: Digest) -> bool {
        self.recorded.contains(&fingerprint)
    }
}

impl Commit {
    pub(crate) fn require_bundle(&mut self, tenant: &TenantId, bundle: Digest) {
        self.require_row(
            "SELECT 1 FROM tenants WHERE tenant = $1 AND bundle = $2",
            row![tenant, bundle],
        );
    }
}

impl Change {
    pub fn new(tenant: &TenantId) -> Self {
        let commit = Commit { tenant: Some(tenant.clone()), ..Commit::default() };
        Self { tenant: tenant.clone(), commit, recorded: Vec::new(), queues_a_lease: false }
    }

    pub fn require_bundle(&mut self, bundle: Digest) {
        self.commit.require_bundle(&self.tenant, bundle);
    }

    /// Joins a change of the same tenant to this one.
    pub fn absorb(&mut self, other: Self) {
        self.commit.absorb(other.commit);
        self.recorded.extend(other.recorded);
        self.queues_a_lease |= other.queues_a_lease;
    }

    /// Marks every live run that rests on `dependency` to be reconciled, and makes any change that has read one conflict.
    pub fn flag_runs(&mut self, dependency: &Dependency) {
        self.commit.writes.push(sql!(
            "UPDATE runs SET flagged = 1, version = $3 WHERE tenant = $1 \
             AND status IN ('queued', 'running', 'waiting') AND {position}(targets, $2) > 0",
            &self.tenant,
            spaced([dependency]),
            new_version(),
        ));
    }

    /// For a transaction that spans tenants.
    pub(crate) fn statements_of(changes: Vec<Self>) -> Result<Vec<Statement>, StoreError> {
        let each: Option<Vec<_>> =
            changes.into_iter().map(|it| it.commit.into_statements()).collect();
        Ok(each.ok_or(StoreError::Corrupt("a change"))?.concat())
    }

    pub fn require_before(&mut self, deadline: Timestamp) {
        self.commit.require_before(deadline);
    }

    /// Adds a ledger entry that belongs to no run, and so has no private part.
    pub fn record(&mut self, draft: Draft) -> Result<(), StoreError> {
        self.add_entry(None, draft, Vec::new())?.private.map_or(Ok(()), |_| Err(UNWRITABLE))
    }

    pub(crate) fn add_entry(
        &mut self,
        run: Option<&StoredRun>,
        draft: Draft,
        mut terms: Vec<IndexKey>,
    ) -> Result<Erasable, StoreError> {
        #[derive(Deserialize)]
        struct Kind<'a> {
            kind: &'a str,
        }
        self.recorded.extend(fingerprints(&draft.event));
        let (entry, at, ledger_id) =
            (draft.id.clone(), draft.at.unix_millis(), run.map(StoredRun::ledger_id));
        terms.extend(run.into_iter().flat_map(|run| terms_of(run, &draft)));
        terms.extend(IndexKey::all_in(&draft.event).chain(ledger_id.as_ref().map(IndexKey::run)));
        let encoded = draft.encode(&self.tenant, ledger_id.as_ref()).map_err(|_| UNWRITABLE)?;
        let Kind { kind } = serde_json::from_slice(&encoded.entry).map_err(|_| UNWRITABLE)?;
        terms.extend([IndexKey::entry(&entry), IndexKey::kind(kind)]);
        let private_terms = terms.iter().copied().filter(|term| term.is_private()).collect();
        self.commit.entries.push(&NewEntry { at, terms, bytes: encoded.entry });
        Ok(Erasable { entry, terms: private_terms, private: encoded.private })
    }
}

/// A version that no row has had. A count would not do: after a restore or a failover that lost commits, it could reach the
/// number that a broker remembers, with other contents.
pub(crate) fn new_version() -> i64 {
    (u64::from_le_bytes(surety_base::random::bytes()) >> 2).cast_signed() + 1
}

fn terms_of(run: &StoredRun, draft: &Draft) -> Vec<IndexKey> {
    let RunSpec { user, agent, conversation, .. } = &*run.spec;
    let mut terms = vec![
        IndexKey::person(&user.person),
        IndexKey::agent(&agent.name),
        IndexKey::digest(agent.digest),
    ];
    // Nothing would erase it from the entry that records the run's erasure.
    let conversation =
        conversation.iter().filter(|_| !matches!(draft.event, Event::Erasure { .. }));
    terms.extend(conversation.map(|id| IndexKey::conversation(&run.keyring, &run.tenant, id)));
    if let Some(Private::Decision { input, .. }) = &draft.private {
        let votes = input.approval.iter().flat_map(|approval| &approval.votes);
        terms.extend(votes.map(|vote| IndexKey::person(&vote.person)));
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
    pub async fn commit(&self, change: Change) -> Result<Committed, StoreError> {
        self.driver.submit(change.commit).await?;
        Ok(Committed { recorded: change.recorded, queued_a_lease: change.queues_a_lease })
    }
}
