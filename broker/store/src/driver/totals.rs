//! What each running total will be once the commits that are queued have been made.
//!
//! Calls on one total are decided one after another on this prediction, and so commit together. It only saves
//! work: each commit names the amount that it expects, and conflicts if the database has another.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::TotalKey;
use crate::cache::Cache;
use crate::{KeyedLock, Turn};
use surety_base::sync::IgnorePoison;

/// After this a call goes ahead without its turn, so that one which hangs blocks no other for long.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const BYTES_EACH: usize = 100;

#[derive(Clone, Copy, Default)]
pub(crate) struct TotalChange {
    /// The amount that a decision rests on.
    pub(crate) expects: Option<u64>,
    pub(crate) adds: i128,
}

pub(crate) struct Totals {
    /// As this broker last saw them. Zeros are left out.
    committed: Cache<TotalKey, u64>,
    queue: Mutex<Queue>,
    groups: KeyedLock,
}

#[derive(Default)]
struct Queue {
    changes: HashMap<TotalKey, Vec<(u64, TotalChange)>>,
    tickets: u64,
}

/// A commit's place in the prediction. Dropping it takes the commit out.
pub(super) struct Ticket {
    totals: Arc<Totals>,
    number: u64,
    keys: Vec<TotalKey>,
}

impl TotalChange {
    /// `None` if it expects another amount. A total stays within what a column holds.
    pub(super) fn applied_to(self, amount: u64) -> Option<u64> {
        let after = (i128::from(amount) + self.adds).clamp(0, i64::MAX.into());
        self.expects.is_none_or(|expected| expected == amount).then_some(after as u64)
    }
}

impl Totals {
    pub(super) fn new() -> Self {
        Self { committed: Cache::new(4 << 20), queue: Mutex::default(), groups: Default::default() }
    }

    /// While it is held, no other call at this broker decides on the same totals.
    pub(crate) async fn take_turn(&self, keys: &[TotalKey]) -> Turn {
        let groups: Vec<_> = keys.iter().map(|key| key.group).collect();
        tokio::time::timeout(TURN_TIMEOUT, self.groups.lock(&groups)).await.unwrap_or_default()
    }

    /// `None` if no commit is queued for it.
    pub(crate) fn after_queue(&self, key: &TotalKey) -> Option<u64> {
        let queue = self.lock();
        let step =
            |amount, (_, change): &(u64, TotalChange)| change.applied_to(amount).unwrap_or(amount);
        Some(queue.changes.get(key)?.iter().fold(self.last_seen(key), step))
    }

    /// One that it has not seen is taken to be new.
    pub(crate) fn last_seen(&self, key: &TotalKey) -> u64 {
        self.committed.get(key).unwrap_or(0)
    }

    pub(super) fn enqueue(self: &Arc<Self>, changes: &BTreeMap<TotalKey, TotalChange>) -> Ticket {
        let mut queue = self.lock();
        queue.tickets += 1;
        let number = queue.tickets;
        for (key, change) in changes {
            let waiting = queue.changes.entry(*key).or_default();
            // It may have been read from the database.
            change
                .expects
                .filter(|_| waiting.is_empty())
                .into_iter()
                .for_each(|it| self.note(*key, it));
            waiting.push((number, *change));
        }
        Ticket { totals: self.clone(), number, keys: changes.keys().copied().collect() }
    }

    /// Replaces these commits with the amounts that their batch left.
    pub(super) fn settle<'a>(
        &self,
        tickets: impl Iterator<Item = &'a mut Ticket>,
        amounts: BTreeMap<TotalKey, u64>,
    ) {
        let mut queue = self.lock();
        tickets.for_each(|ticket| queue.remove(ticket));
        amounts.into_iter().for_each(|(key, amount)| self.note(key, amount));
    }

    pub(crate) fn forget_unused(&self) {
        self.committed.forget_unused();
    }

    fn note(&self, key: TotalKey, amount: u64) {
        match amount {
            0 => self.committed.remove(&key),
            _ => self.committed.insert(key, amount, BYTES_EACH),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.locked()
    }
}

impl Queue {
    fn remove(&mut self, ticket: &mut Ticket) {
        for key in std::mem::take(&mut ticket.keys) {
            let Some(waiting) = self.changes.get_mut(&key) else { continue };
            waiting.retain(|(number, _)| *number != ticket.number);
            if waiting.is_empty() {
                self.changes.remove(&key);
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            self.totals.clone().lock().remove(self);
        }
    }
}
