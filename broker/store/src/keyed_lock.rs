//! A lock for each of any number of keys. A caller waits only for those who share a key with it.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Weak};

use surety_base::sync::IgnorePoison;
use tokio::sync::{Mutex, OwnedMutexGuard};

const FEWEST_TO_SWEEP: usize = 256;

#[derive(Default)]
pub struct KeyedLock {
    hasher: RandomState,
    locks: std::sync::Mutex<Locks>,
}

#[derive(Default)]
struct Locks {
    by_hash: HashMap<u64, Weak<Mutex<()>>>,
    /// At this many, those that nobody holds or waits for are removed.
    sweeps_at: usize,
}

/// Holds the locks until it is dropped. The default holds none.
#[derive(Default)]
pub struct Turn(Vec<OwnedMutexGuard<()>>);

impl KeyedLock {
    pub async fn lock(&self, keys: &[impl Hash]) -> Turn {
        // In order, so that two callers cannot deadlock.
        let hashes: BTreeSet<_> = keys.iter().map(|key| self.hasher.hash_one(key)).collect();
        let mut guards = Vec::new();
        for hash in hashes {
            let lock = self.locks.locked().get(hash);
            guards.push(lock.lock_owned().await);
        }
        Turn(guards)
    }
}

impl Locks {
    fn get(&mut self, hash: u64) -> Arc<Mutex<()>> {
        if self.by_hash.len() >= self.sweeps_at {
            self.by_hash.retain(|_, lock| lock.strong_count() > 0);
            self.sweeps_at = FEWEST_TO_SWEEP.max(2 * self.by_hash.len());
        }
        let known = self.by_hash.entry(hash).or_default();
        let lock = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&lock);
        lock
    }
}

impl Turn {
    pub(crate) fn is_held(&self) -> bool {
        !self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_shared_key_makes_a_caller_wait_and_unused_keys_are_forgotten() {
        let lock = &KeyedLock::default();
        let take = |key| tokio::task::unconstrained(async move { lock.lock(&[key]).await });
        let held = take(0).await;
        assert!((1..10_000).all(|key| take(key).now_or_never().is_some()));
        assert!(lock.locks.lock().unwrap().by_hash.len() <= FEWEST_TO_SWEEP);
        assert!(take(0).now_or_never().is_none());
        drop(held);
        assert!(take(0).now_or_never().is_some());
    }
}
