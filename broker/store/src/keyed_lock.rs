//! A lock for each of any number of keys, in bounded memory. Now and then two keys share one.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

const STRIPES: usize = 4096;

pub struct StripedLock {
    hasher: RandomState,
    stripes: Vec<Arc<Mutex<()>>>,
}

/// Holds the locks until it is dropped. The default holds none.
#[derive(Default)]
pub struct Turn(Vec<OwnedMutexGuard<()>>);

impl Default for StripedLock {
    fn default() -> Self {
        let stripes = std::iter::repeat_with(Arc::default).take(STRIPES).collect();
        Self { hasher: RandomState::new(), stripes }
    }
}

impl StripedLock {
    pub async fn lock(&self, keys: &[impl Hash]) -> Turn {
        // In order, so that two callers cannot deadlock.
        let numbers: BTreeSet<_> =
            keys.iter().map(|key| self.hasher.hash_one(key) as usize % STRIPES).collect();
        let mut guards = Vec::new();
        for number in numbers {
            if let Some(stripe) = self.stripes.get(number) {
                guards.push(stripe.clone().lock_owned().await);
            }
        }
        Turn(guards)
    }
}

impl Turn {
    pub(crate) fn is_held(&self) -> bool {
        !self.0.is_empty()
    }
}
