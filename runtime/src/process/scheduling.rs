//! A process has a worker only while it computes.
//!
//! Unlike a component, it can wake by itself while it waits for a call. So the launcher reports whether it is idle, and
//! pauses it if it wakes while no worker is free.
//!
//! It is never paused during an action. Its own clocks run on, so it could time out on a reply that has come, and act again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep_until};

use crate::RuntimeError;
use crate::capacity::{Seat, memory_for_calls};
use crate::launcher::{Channel, Ended, Pace, Report};

/// About what the kernel, bubblewrap and the launcher keep for a sandbox.
const BYTES_FOR_A_SANDBOX: usize = 2 << 20;

/// How long after an action's reply a process is left to read it.
const TIME_TO_READ: Duration = Duration::from_secs(2);

/// A run's seat, which each of its processes takes in turn. A replay has none.
pub(crate) type SharedSeat = Arc<Mutex<Option<Seat>>>;

pub(super) struct Scheduler {
    seat: OwnedMutexGuard<Option<Seat>>,
    calls: watch::Receiver<Calls>,
    pauses: watch::Sender<Pauses>,
}

/// The worker's side of a [`Scheduler`].
pub(crate) struct Schedule {
    calls: watch::Sender<Calls>,
    pauses: watch::Receiver<Pauses>,
}

/// What the scheduler must know of the run's calls.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Calls {
    /// Of all that are queued or in flight.
    pub(crate) argument_bytes: usize,
    /// Whether the program has yet to ask again for an unfinished step. It has little time for that, so it keeps its worker.
    pub(crate) awaits_a_repeat: bool,
    pub(crate) has_an_action_in_flight: bool,
    pub(crate) last_actions_reply: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Pauses {
    ended: Duration,
    current_since: Option<Instant>,
}

impl Scheduler {
    /// Returns once the run has a worker.
    pub(super) async fn new(seat: SharedSeat) -> (Self, Schedule) {
        let mut seat = seat.lock_owned().await;
        if let Some(seat) = &mut *seat {
            seat.resume().await;
        }
        let (calls, pauses) = (watch::channel(Calls::default()), watch::channel(Pauses::default()));
        (
            Self { seat, calls: calls.1, pauses: pauses.0 },
            Schedule { calls: calls.0, pauses: pauses.1 },
        )
    }

    /// Follows the sandbox until it has ended.
    pub(super) async fn run(mut self, channel: &mut Channel) -> Result<Ended, RuntimeError> {
        let (mut idle_bytes, mut pace) = (None, Pace::Working);
        loop {
            let calls = *self.calls.borrow_and_update();
            let own = BYTES_FOR_A_SANDBOX + memory_for_calls(calls.argument_bytes);
            let mut wanted =
                self.pace(idle_bytes.filter(|_| !calls.awaits_a_repeat).map(|it| it + own));
            let lacks_a_worker = wanted == Pace::Paused;
            let reads_until = calls.last_actions_reply.map(|it| it + TIME_TO_READ);
            let reads_until = reads_until.filter(|it| *it > Instant::now());
            if lacks_a_worker && (calls.has_an_action_in_flight || reads_until.is_some()) {
                wanted = Pace::Working;
            }
            if std::mem::replace(&mut pace, wanted) != wanted {
                self.pauses.send_modify(|it| it.set(pace == Pace::Paused));
                channel.set_pace(pace).await;
            }
            let resumed = async {
                match &mut *self.seat {
                    Some(seat) if lacks_a_worker => seat.resume().await,
                    _ => std::future::pending().await,
                }
            };
            tokio::select! {
                () = channel.readable() => match channel.reply().await? {
                    Report::Idle(bytes) => idle_bytes = Some(bytes as usize),
                    Report::Busy => idle_bytes = None,
                    Report::Ended(ended) => return Ok(ended),
                },
                Ok(()) = self.calls.changed(), if idle_bytes.is_some() || lacks_a_worker => {}
                Some(()) = OptionFuture::from(reads_until.map(sleep_until)), if lacks_a_worker => {}
                () = resumed => {}
            }
        }
    }

    /// Gives up the worker or takes one, as far as it can without waiting.
    fn pace(&mut self, idle_bytes: Option<usize>) -> Pace {
        let Some(seat) = &mut *self.seat else { return Pace::Working };
        if idle_bytes.is_some_and(|bytes| seat.release_worker(bytes)) {
            return Pace::Waiting;
        }
        let resumed = tokio::task::unconstrained(seat.resume()).now_or_never();
        resumed.map_or(Pace::Paused, |()| Pace::Working)
    }
}

impl Drop for Scheduler {
    /// Calls that are in flight outlast their process.
    fn drop(&mut self) {
        self.pauses.send_modify(|it| it.set(false));
        if let Some(seat) = &mut *self.seat {
            seat.release_worker(memory_for_calls(self.calls.borrow().argument_bytes));
        }
    }
}

impl Schedule {
    pub(crate) fn set_calls(&self, calls: Calls) {
        self.calls.send_if_modified(|it| std::mem::replace(it, calls) != calls);
    }

    /// A clock that stands still while the process is paused, so that waiting for a worker uses up none of its time.
    pub(crate) fn now(&self) -> Instant {
        let Pauses { ended, current_since } = *self.pauses.borrow();
        current_since.unwrap_or_else(Instant::now) - ended
    }

    /// Returns when [`Self::now`] has reached `deadline`.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        let mut pauses = self.pauses.clone();
        while self.now() < deadline {
            tokio::time::sleep(deadline - self.now()).await;
            let _ = pauses.wait_for(|it| it.current_since.is_none()).await;
        }
    }
}

impl Pauses {
    fn set(&mut self, is_paused: bool) {
        self.ended += self.current_since.map_or(Duration::ZERO, |since| since.elapsed());
        self.current_since = is_paused.then(Instant::now);
    }
}
