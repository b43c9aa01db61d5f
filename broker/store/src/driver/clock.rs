//! What the database's clock shows, without asking it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use surety_base::Timestamp;
use surety_base::sync::IgnorePoison;

/// After this a reading gives way to any newer one, as the two clocks drift apart.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

/// A reading, and when it arrived.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<(Timestamp, Instant)>>);

impl Clock {
    /// Of two recent readings it keeps the one that was delayed less.
    pub(crate) fn note(&self, now: Timestamp) {
        let mut best = self.lock();
        let is_better = |(then, at): &(Timestamp, Instant)| {
            at.elapsed() > TRUSTED_FOR || *then + at.elapsed() <= now
        };
        if best.as_ref().is_none_or(is_better) {
            *best = Some((now, Instant::now()));
        }
    }

    /// Replaces the reading at once. For when the database's clock has turned out to be behind an estimate.
    pub(super) fn set_back(&self, now: Timestamp) {
        *self.lock() = Some((now, Instant::now()));
    }

    /// A little behind the database's, unless that has been set back.
    pub(crate) fn estimate(&self) -> Option<Timestamp> {
        // A reading may have been rounded up.
        let rounding = Duration::from_millis(1);
        self.lock().map(|(then, at)| then + at.elapsed().saturating_sub(rounding))
    }

    fn lock(&self) -> MutexGuard<'_, Option<(Timestamp, Instant)>> {
        self.0.locked()
    }
}
