//! The reads of a call, which a broker can answer from memory.
//!
//! Whatever it answers from memory, it also notes as a condition. A change takes these with [`Change::require_all_read_by`], so
//! a stale answer makes the commit conflict, and the call is decided again from the database. It can never grant.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use surety_base::sync::IgnorePoison;
use surety_base::{Digest, Name, PersonId, RunId, TenantId, Timestamp};

use crate::cache::Cache;
use crate::driver::Commit;
use crate::{Change, Entitlements, IdentityRecord, Store, StoreError, StoredRun, StoredSecret};

/// A decision that was dated by an estimate of the database's clock commits within this time of it.
const LONGEST_LAG: Duration = Duration::from_secs(5);
const SMALL_VALUE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// What this broker last saw. It takes nothing to be revoked or rejected, and a total that it has not seen to be new.
    /// Only a commit shows whether that is so, so nothing else may be answered from it.
    Cache,
    Database,
}

pub struct Reader<'a> {
    pub(crate) store: &'a Store,
    pub(crate) tenant: &'a TenantId,
    pub(crate) source: Source,
    assumed: Mutex<Commit>,
}

pub(crate) struct Caches {
    /// Those that a runtime holds, as this broker last committed them.
    runs: Cache<(TenantId, RunId), StoredRun>,
    pub(crate) identities: Cache<(TenantId, Digest), Arc<IdentityRecord>>,
    pub(crate) entitlements: Cache<(TenantId, PersonId), Entitlements>,
    /// Those that admins have stored, by service.
    pub(crate) secrets: Cache<(TenantId, Name), StoredSecret>,
}

impl Caches {
    pub(crate) fn new() -> Self {
        Self {
            runs: Cache::new(24 << 20),
            identities: Cache::new(4 << 20),
            entitlements: Cache::new(4 << 20),
            secrets: Cache::new(1 << 20),
        }
    }

    /// `has_committed` says whether `run` is now what the database has.
    pub(crate) fn note_run(&self, run: StoredRun, has_committed: bool) {
        let key = (run.tenant.clone(), run.id.clone());
        match run.size_in_cache().filter(|_| has_committed) {
            Some(bytes) => self.runs.insert(key, run, bytes),
            None => self.runs.remove(&key),
        }
    }

    pub(crate) fn forget_unused(&self) {
        self.runs.forget_unused();
        self.identities.forget_unused();
        self.entitlements.forget_unused();
        self.secrets.forget_unused();
    }
}

impl Store {
    pub fn reader<'a>(&'a self, tenant: &'a TenantId, source: Source) -> Reader<'a> {
        Reader { store: self, tenant, source, assumed: Mutex::default() }
    }
}

impl Change {
    pub fn require_all_read_by(&mut self, reader: &Reader) {
        self.commit.absorb(std::mem::take(&mut reader.assumed()));
    }
}

impl Reader<'_> {
    /// For what is never answered from memory.
    pub fn store(&self) -> &Store {
        self.store
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// For a caller that takes the bundle which it has compiled to be in force.
    pub fn assume_bundle(&self, bundle: Digest) {
        self.assumed().require_bundle(self.tenant, bundle);
    }

    /// Lets other calls decide on the totals that it has read. For a reader whose conditions no change will take.
    pub fn end_turn(&self) {
        self.assumed().turn = Default::default();
    }

    /// With the calls of its open steps. Any change to it depends on its version.
    pub async fn run(&self, id: &RunId) -> Result<Option<StoredRun>, StoreError> {
        let store = self.store;
        if self.source == Source::Cache
            && let Some(now) = store.driver.known.clock.estimate()
            && let Some(run) = store.caches.runs.get(&(self.tenant.clone(), id.clone()))
        {
            let now = self.assume_time_is_after(now.max(run.now));
            self.assumed().require_before(now + LONGEST_LAG);
            return Ok(Some(StoredRun { now, ..run }));
        }
        let Some(run) = store.run(self.tenant, id).await? else { return Ok(None) };
        Ok(Some(StoredRun { open_calls: Some(store.open_calls(&run).await?), ..run }))
    }

    /// Returns the latest such time, so that no decision is dated before something that it rests on.
    pub(crate) fn assume_time_is_after(&self, time: Timestamp) -> Timestamp {
        let mut assumed = self.assumed();
        let latest = assumed.not_before.map_or(time, |earlier| earlier.max(time));
        *assumed.not_before.insert(latest)
    }

    /// The cache's value, on the condition that `assume` adds, or else what `read` finds.
    pub(crate) async fn remembered<K: Eq + Hash, V: Clone>(
        &self,
        cache: &Cache<K, V>,
        key: K,
        read: impl Future<Output = Result<Option<V>, StoreError>>,
        assume: impl FnOnce(&V, &mut Commit),
    ) -> Result<Option<V>, StoreError> {
        if let Some(value) = (self.source == Source::Cache).then(|| cache.get(&key)).flatten() {
            assume(&value, &mut self.assumed());
            return Ok(Some(value));
        }
        let found = read.await?;
        match &found {
            Some(value) => cache.insert(key, value.clone(), SMALL_VALUE_BYTES),
            None => cache.remove(&key),
        }
        Ok(found)
    }

    pub(crate) fn assumed(&self) -> MutexGuard<'_, Commit> {
        self.assumed.locked()
    }
}
