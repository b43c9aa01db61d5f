//! Calls that have raced for a total take turns at it, or all but one would decide in vain each time.
//! It only saves work: the store still decides between them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use surety_store::Total;
use tokio::sync::{Mutex, OwnedMutexGuard};

const QUEUES: usize = 1024;
/// After this a call goes ahead without its turn, so that one which hangs holds no other for long.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Turns {
    queues: Vec<Arc<Mutex<()>>>,
    hasher: RandomState,
}

/// One request's part in them.
#[derive(Default)]
pub(super) struct Contested(std::sync::Mutex<Places>);

#[derive(Default)]
struct Places {
    /// The queues of the totals that it has tried to charge. They are joined in order, so none deadlocks.
    wanted: BTreeSet<usize>,
    held: Vec<OwnedMutexGuard<()>>,
}

impl Turns {
    pub(crate) fn new() -> Self {
        let queues = std::iter::repeat_with(Arc::default).take(QUEUES).collect();
        Self { queues, hasher: RandomState::new() }
    }

    pub(super) fn note(&self, contested: &Contested, totals: &[Total]) {
        let queue = |total: &Total| self.hasher.hash_one(&total.key) as usize % QUEUES;
        contested.lock().wanted = totals.iter().map(queue).collect();
    }

    /// A request's first attempt has noted nothing, and so waits for nobody.
    pub(super) async fn take(&self, contested: &Contested) {
        let numbers = std::mem::take(&mut contested.lock().wanted);
        let joining = async {
            let mut turns = Vec::new();
            for number in numbers {
                if let Some(queue) = self.queues.get(number) {
                    turns.push(queue.clone().lock_owned().await);
                }
            }
            turns
        };
        let turns = tokio::time::timeout(PATIENCE, joining).await.unwrap_or_default();
        contested.lock().held = turns;
    }
}

impl Contested {
    /// After each attempt, and before waiting for an outsider, who must delay only the calls that need it.
    pub(super) fn end_turn(&self) {
        self.lock().held.clear();
    }

    fn lock(&self) -> MutexGuard<'_, Places> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
