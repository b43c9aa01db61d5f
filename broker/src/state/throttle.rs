use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use surety_base::sync::IgnorePoison;

const WINDOW: Duration = Duration::from_secs(60);

/// Counts events by key in this process. It protects the broker, and decides no authority.
pub(crate) struct Throttle<K> {
    limit: u64,
    window: Mutex<(Instant, HashMap<K, u64>)>,
}

impl<K: Clone + Eq + Hash> Throttle<K> {
    pub(crate) fn per_minute(limit: u64) -> Self {
        Self { limit, window: Mutex::new((Instant::now(), HashMap::new())) }
    }

    pub(crate) fn admits(&self, key: &K) -> bool {
        let mut window = self.window.locked();
        if window.0.elapsed() >= WINDOW {
            *window = (Instant::now(), HashMap::new());
        }
        let count = window.1.entry(key.clone()).or_default();
        *count += 1;
        *count <= self.limit
    }
}
