//! How many runs a runtime takes, and how it shares that among users.
//!
//! A run needs a worker while its agent computes. While it waits for a call it gives the worker up, if its memory fits in
//! what is set aside for waiting runs. So the runs' memory is at most that, and each worker's `limits.memory_mib`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use surety_base::PersonId;
use surety_base::sync::IgnorePoison;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// A user gets no further run once they have this many times what is free. So one alone can use most of a runtime, and
/// something is always left for the next.
const SHARE: usize = 8;
/// As text and parsed, in the program, the grant and the request.
const COPIES_OF_A_CALL: usize = 8;
/// Its stack, its connection and their buffers.
const BYTES_FOR_A_RUN: usize = 256 << 10;

/// About what the runtime itself holds for a run whose open calls have arguments of this size.
pub(crate) fn memory_for_calls(argument_bytes: usize) -> usize {
    COPIES_OF_A_CALL * argument_bytes + BYTES_FOR_A_RUN
}

pub(crate) struct Capacity {
    workers: Arc<Semaphore>,
    pub(crate) limits: Usage,
    state: Mutex<State>,
    /// Whenever a worker or a run's place is given up.
    pub(crate) freed: Notify,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) runs: usize,
    pub(crate) workers: usize,
    pub(crate) waiting_bytes: usize,
}

#[derive(Default)]
struct State {
    total: Usage,
    by_user: HashMap<Option<PersonId>, Share>,
}

struct Share {
    usage: Usage,
    /// A permit for each worker that the user may have, so that runs which resume keep to the share too.
    workers: Arc<Semaphore>,
}

/// One run's share. Dropping it gives that back.
pub(crate) struct Seat {
    capacity: Arc<Capacity>,
    user: Option<PersonId>,
    worker: Option<OwnedSemaphorePermit>,
    share_of_workers: Option<OwnedSemaphorePermit>,
    counted: Usage,
}

impl Capacity {
    pub(crate) fn new(limits: Usage) -> Arc<Self> {
        let workers = Arc::new(Semaphore::new(limits.workers));
        Arc::new(Self { workers, limits, state: Mutex::default(), freed: Notify::new() })
    }

    pub(crate) fn usage(&self) -> Usage {
        self.lock().total
    }

    pub(crate) fn has_room(&self) -> bool {
        self.workers.available_permits() > 0 && self.usage().runs < self.limits.runs
    }

    /// A worker for a new run. Runs that are held already go first.
    pub(crate) fn reserve(&self) -> Option<OwnedSemaphorePermit> {
        self.workers
            .clone()
            .try_acquire_owned()
            .ok()
            .filter(|_| self.usage().runs < self.limits.runs)
    }

    pub(crate) fn seat(
        self: &Arc<Self>,
        worker: OwnedSemaphorePermit,
        user: Option<PersonId>,
    ) -> Seat {
        let (capacity, worker, counted) = (self.clone(), Some(worker), Usage::default());
        let mut seat = Seat { capacity, user, worker, share_of_workers: None, counted };
        seat.count(Usage { runs: 1, workers: 1, waiting_bytes: 0 });
        seat.share_of_workers = seat.users_workers().and_then(|it| it.try_acquire_owned().ok());
        seat
    }

    /// The users who have their share, in order.
    pub(crate) fn users_at_limit(&self) -> Vec<PersonId> {
        let State { total, by_user } = &*self.lock();
        let has_share = |own: &Usage| {
            own.runs >= SHARE * self.limits.runs.saturating_sub(total.runs)
                || own.workers >= SHARE * self.limits.workers.saturating_sub(total.workers)
        };
        let users_at_limit = by_user.iter().filter(|(_, own)| has_share(&own.usage));
        let mut users: Vec<_> = users_at_limit.filter_map(|(user, _)| user.clone()).collect();
        users.sort();
        users
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

impl Seat {
    /// Gives up the worker of a run that holds this much memory and does not compute. False if that does not fit.
    pub(crate) fn release_worker(&mut self, bytes: usize) -> bool {
        let fits = self.count(Usage { runs: 1, workers: 0, waiting_bytes: bytes });
        if fits {
            (self.worker, self.share_of_workers) = (None, None);
            self.capacity.freed.notify_one();
        }
        fits
    }

    /// Returns once the run has a worker again.
    pub(crate) async fn resume(&mut self) {
        if self.worker.is_none() {
            // The semaphores are never closed.
            if let Some(own) = self.users_workers().filter(|_| self.share_of_workers.is_none()) {
                self.share_of_workers = own.acquire_owned().await.ok();
            }
            self.worker = self.capacity.workers.clone().acquire_owned().await.ok();
            self.count(Usage { runs: 1, workers: 1, waiting_bytes: 0 });
        }
    }

    fn users_workers(&self) -> Option<Arc<Semaphore>> {
        Some(self.capacity.lock().by_user.get(&self.user)?.workers.clone())
    }

    /// Changes nothing, and returns false, if the memory does not fit.
    fn count(&mut self, now: Usage) -> bool {
        let (before, mut state) = (self.counted, self.capacity.lock());
        let replaced = |sum: Usage| Usage {
            runs: sum.runs - before.runs + now.runs,
            workers: sum.workers - before.workers + now.workers,
            waiting_bytes: sum.waiting_bytes - before.waiting_bytes + now.waiting_bytes,
        };
        if replaced(state.total).waiting_bytes > self.capacity.limits.waiting_bytes {
            return false;
        }
        state.total = replaced(state.total);
        let mut own = state.by_user.remove(&self.user).unwrap_or_else(|| {
            let workers = self.capacity.limits.workers;
            let workers = Semaphore::new(workers - workers / (SHARE + 1));
            Share { usage: Usage::default(), workers: workers.into() }
        });
        own.usage = replaced(own.usage);
        state.by_user.extend((own.usage.runs > 0).then(|| (self.user.clone(), own)));
        self.counted = now;
        true
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.count(Usage::default());
        self.worker = None;
        self.capacity.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn runs_that_resume_leave_a_worker_for_another_user() {
        let capacity = Capacity::new(Usage { runs: 100, workers: 9, waiting_bytes: 0 });
        let waiting = |user: PersonId| {
            let mut seat = capacity.seat(capacity.reserve().unwrap(), Some(user));
            assert!(seat.release_worker(0));
            seat
        };
        let (one, another) = (PersonId::generate(), PersonId::generate());
        let mut seats: Vec<_> = (0..20).map(|_| waiting(one.clone())).collect();
        assert_eq!(seats.iter_mut().filter_map(|it| it.resume().now_or_never()).count(), 8);
        assert_eq!(waiting(another).resume().now_or_never(), Some(()));
    }
}
