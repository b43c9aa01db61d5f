//! What the ledger is searched by. Each key is a 64-bit hash.

use serde::{Deserialize, Serialize};
use surety_base::{AgentName, Digest, EntryId, Name, PersonId, RunId, TenantId};
use surety_ledger::Event;
use surety_protocol::Scope;
use surety_protocol::authority::spelling::fold;

use crate::sealing::Keyring;
use crate::{Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexKey(pub(crate) i64);

/// One condition of a search, which an entry meets by having either term.
#[derive(Clone, Copy, Debug)]
pub struct SearchTerm(pub(crate) [IndexKey; 2]);

impl From<IndexKey> for SearchTerm {
    fn from(term: IndexKey) -> Self {
        Self([term, term])
    }
}

impl IndexKey {
    pub(crate) fn run(id: &RunId) -> Self {
        Self::of("run", id)
    }

    pub(crate) fn entry(id: &EntryId) -> Self {
        Self::of("entry", id)
    }

    pub fn person(id: &PersonId) -> Self {
        Self::of("person", id)
    }

    pub fn agent(name: &AgentName) -> Self {
        Self::of("agent", name)
    }

    pub fn digest(digest: Digest) -> Self {
        Self::of("digest", digest)
    }

    pub fn workload(id: Digest) -> Self {
        Self::of("workload", id)
    }

    /// A run is named as the ledger names it.
    pub fn revoked(scope: Scope, target: &str) -> Self {
        Self::of(if scope == Scope::Subject { "person" } else { scope.as_str() }, target)
    }

    pub fn kind(kind: &str) -> Self {
        Self::of("kind", kind)
    }

    pub(crate) fn resource(keyring: &Keyring, tenant: &TenantId, id: &str) -> Self {
        Self::private("resource", keyring, tenant, id)
    }

    pub(crate) fn conversation(keyring: &Keyring, tenant: &TenantId, id: &Name) -> Self {
        Self::private("conversation", keyring, tenant, id.as_str())
    }

    /// Keyed, since it is a run's data, and negative, so that an erasure can tell it from the rest.
    fn private(kind: &str, keyring: &Keyring, tenant: &TenantId, id: &str) -> Self {
        Self(!Self::of(kind, keyring.keyed_hash(&[kind, tenant.as_str(), id])).0)
    }

    pub(crate) fn is_private(self) -> bool {
        self.0 < 0
    }

    pub(crate) fn encode_all(terms: &[Self]) -> Vec<u8> {
        terms.iter().flat_map(|term| term.0.to_le_bytes()).collect()
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Vec<Self> {
        bytes.as_chunks().0.iter().map(|term| Self(i64::from_le_bytes(*term))).collect()
    }

    /// Those that the event gives by itself.
    pub(crate) fn all_in(event: &Event) -> impl Iterator<Item = Self> {
        let definitions = event.definitions().into_iter().flat_map(|(agent, digest)| {
            agent.map(Self::agent).into_iter().chain(digest.map(Self::digest))
        });
        let revoked = match event {
            Event::Revocation { revocation, .. } => {
                Some(Self::revoked(revocation.scope, &revocation.target))
            }
            _ => None,
        };
        let people = event.people().into_iter().map(Self::person);
        people
            .chain(event.workloads().into_iter().map(Self::workload))
            .chain(definitions)
            .chain(revoked)
    }

    fn of(kind: &str, value: impl ToString) -> Self {
        let [a, b, c, d, e, f, g, h, ..] =
            *Digest::of_fields(&[kind.as_bytes(), value.to_string().as_bytes()]).as_bytes();
        Self(i64::from_be_bytes([a, b, c, d, e, f, g, h]) & i64::MAX)
    }
}

impl Store {
    /// Entries of format 1 are filed under the exact spelling, and later ones under the folded one.
    pub fn resource_term(&self, tenant: &TenantId, id: &str) -> SearchTerm {
        SearchTerm(
            [&fold(id), id].map(|spelling| IndexKey::resource(&self.keyring, tenant, spelling)),
        )
    }

    pub fn conversation_term(&self, tenant: &TenantId, id: &Name) -> SearchTerm {
        IndexKey::conversation(&self.keyring, tenant, id).into()
    }

    pub async fn run_term(&self, tenant: &TenantId, id: &RunId) -> Result<SearchTerm, StoreError> {
        Ok(IndexKey::run(&self.ledger_id(tenant, id).await?).into())
    }
}
