//! The time by which outside servers' certificates are judged. A host can hold its guest's clock back, but not the broker's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use surety_base::Timestamp;

static BROKERS_SECONDS: AtomicU64 = AtomicU64::new(0);

/// From now on, no certificate passes that had expired by this time, whatever this machine's clock says.
pub fn note_brokers_time(time: Timestamp) {
    BROKERS_SECONDS.store(time.unix_seconds().try_into().unwrap_or(0), Ordering::Relaxed);
}

/// The later of this machine's time and the broker's last.
#[derive(Debug)]
pub(crate) struct Clock;

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        let seconds = UnixTime::now().as_secs().max(BROKERS_SECONDS.load(Ordering::Relaxed));
        Some(UnixTime::since_unix_epoch(Duration::from_secs(seconds)))
    }
}
