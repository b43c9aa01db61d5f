use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::failure::Result;

const SLOTS: usize = 256;
/// Finds what no wake-up announces: another broker's commits, and claims that lapse.
const POLL: Duration = Duration::from_millis(250);

/// Wakes requests that wait for a change. It only saves time: they poll as well.
pub(crate) struct Wakeups<K> {
    slots: Vec<Notify>,
    hasher: RandomState,
    closed: AtomicBool,
    key: PhantomData<K>,
}

impl<K: Hash> Wakeups<K> {
    pub(crate) fn new() -> Self {
        let slots = std::iter::repeat_with(Notify::new).take(SLOTS).collect();
        Self { slots, hasher: RandomState::new(), closed: false.into(), key: PhantomData }
    }

    pub(crate) fn wake(&self, key: &K) {
        self.slot(key).notify_waiters();
    }

    /// From now on nobody waits.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.slots.iter().for_each(Notify::notify_waiters);
    }

    /// Reads until `ready` or until `patience` runs out, and returns the last reading.
    pub(crate) async fn wait<T, F: Future<Output = Result<T>>>(
        &self,
        key: &K,
        patience: Duration,
        read: impl Fn() -> F,
        ready: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let woken = self.slot(key).notified();
            let reading = read().await?;
            let left = patience.saturating_sub(started.elapsed());
            if ready(&reading) || left.is_zero() || self.closed.load(Ordering::Relaxed) {
                return Ok(reading);
            }
            let _ = timeout(left.min(POLL), woken).await;
        }
    }

    #[expect(clippy::indexing_slicing, reason = "the index is taken modulo the length")]
    fn slot(&self, key: &K) -> &Notify {
        &self.slots[self.hasher.hash_one(key) as usize % SLOTS]
    }
}
