//! Calls that have raced for a total take turns at it, or all but one would decide in vain each time.
//! It only saves work: the store still decides between them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::PoisonError;
use std::time::Duration;

use surety_store::Total;
use tokio::sync::{Mutex, MutexGuard};

const QUEUES: usize = 1024;
/// After this a call goes ahead without its turn, so that one which hangs holds no other for long.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Turns {
    queues: Vec<Mutex<()>>,
    hasher: RandomState,
}

/// The queues of the totals that a request has tried to charge. They are joined in order, so none deadlocks.
#[derive(Default)]
pub(super) struct Contested(std::sync::Mutex<BTreeSet<usize>>);

impl Turns {
    pub(crate) fn new() -> Self {
        let queues = std::iter::repeat_with(Mutex::default).take(QUEUES).collect();
        Self { queues, hasher: RandomState::new() }
    }

    pub(super) fn note(&self, contested: &Contested, totals: &[Total]) {
        let queue = |total: &Total| self.hasher.hash_one(&total.key) as usize % QUEUES;
        *contested.0.lock().unwrap_or_else(PoisonError::into_inner) =
            totals.iter().map(queue).collect();
    }

    /// A request's first attempt has noted nothing, and so waits for nobody.
    pub(super) async fn take(&self, contested: &Contested) -> Vec<MutexGuard<'_, ()>> {
        let numbers =
            std::mem::take(&mut *contested.0.lock().unwrap_or_else(PoisonError::into_inner));
        let joining = async {
            let mut turns = Vec::new();
            for number in numbers {
                if let Some(queue) = self.queues.get(number) {
                    turns.push(queue.lock().await);
                }
            }
            turns
        };
        tokio::time::timeout(PATIENCE, joining).await.unwrap_or_default()
    }
}
