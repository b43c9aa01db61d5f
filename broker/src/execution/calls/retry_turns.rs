//! The calls of one run that must be decided again go one at a time.
//!
//! Each commit to a run fails every decision that rests on the run as it was. So parallel calls that all tried again
//! together would take time as the square of their number.

use std::hash::{BuildHasher, RandomState};

use surety_base::RunId;
use tokio::sync::{Mutex, MutexGuard};

const STRIPES: usize = 1024;

pub(crate) struct RetryTurns {
    hasher: RandomState,
    stripes: Vec<Mutex<()>>,
}

impl RetryTurns {
    pub(crate) fn new() -> Self {
        let stripes = std::iter::repeat_with(Mutex::default).take(STRIPES).collect();
        Self { hasher: RandomState::new(), stripes }
    }

    pub(super) async fn take(&self, run: &RunId) -> Option<MutexGuard<'_, ()>> {
        Some(self.stripes.get(self.hasher.hash_one(run) as usize % STRIPES)?.lock().await)
    }
}
