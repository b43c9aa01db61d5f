//! A map of bounded size that forgets what has not been used lately.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use surety_base::sync::IgnorePoison;

/// An unused value is gone after twice this, so erased data does not stay in another broker's memory.
const GENERATION: Duration = Duration::from_secs(300);

/// It holds two generations, each of about `budget` bytes at most.
pub(crate) struct Cache<K, V> {
    budget: usize,
    generations: Mutex<Generations<K, V>>,
}

struct Generations<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    young_bytes: usize,
    began: Instant,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub(crate) fn new(budget: usize) -> Self {
        let (young, old, began) = (HashMap::new(), HashMap::new(), Instant::now());
        Self { budget, generations: Generations { young, old, young_bytes: 0, began }.into() }
    }

    pub(crate) fn get(&self, key: &K) -> Option<V> {
        let mut all = self.lock();
        if let Some((value, _)) = all.young.get(key) {
            return Some(value.clone());
        }
        let (key, (value, bytes)) = all.old.remove_entry(key)?;
        all.add(key, value.clone(), bytes, self.budget);
        Some(value)
    }

    /// `bytes` is about how much memory the key and the value take.
    pub(crate) fn insert(&self, key: K, value: V, bytes: usize) {
        let mut all = self.lock();
        all.remove(&key);
        all.add(key, value, bytes, self.budget);
    }

    pub(crate) fn remove(&self, key: &K) {
        self.lock().remove(key);
    }

    pub(crate) fn forget_unused(&self) {
        let mut all = self.lock();
        if all.began.elapsed() >= GENERATION {
            all.turn();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Generations<K, V>> {
        self.generations.locked()
    }
}

impl<K: Eq + Hash, V> Generations<K, V> {
    fn add(&mut self, key: K, value: V, bytes: usize, budget: usize) {
        if self.young_bytes + bytes > budget {
            self.turn();
        }
        self.young_bytes += bytes;
        self.young.insert(key, (value, bytes));
    }

    fn remove(&mut self, key: &K) {
        self.old.remove(key);
        self.young_bytes -= self.young.remove(key).map_or(0, |(_, bytes)| bytes);
    }

    fn turn(&mut self) {
        self.old = std::mem::take(&mut self.young);
        (self.young_bytes, self.began) = (0, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_used_and_stays_within_two_budgets() {
        let cache = Cache::new(10);
        for key in 0..100 {
            cache.insert(key, key, 1);
            assert_eq!(cache.get(&0), Some(0));
        }
        let all = cache.lock();
        assert!(all.young.len() + all.old.len() <= 20);
    }
}
