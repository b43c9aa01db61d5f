//! WASI for a guest whose every input must be the same when it is replayed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use surety_base::{Digest, Timestamp};
use wasmtime_wasi::{HostWallClock, WasiCtx};

use crate::log::Log;

/// Each reading moves the clock on, so that a guest which waits for it to change does not spin for ever.
pub(super) const TICK_NANOS: u64 = 1000;
const MAX_RANDOM_BYTES: u64 = 64 << 10;

/// No files, sockets, environment or arguments.
pub(super) fn closed_world(seed: &[u8], clock: &Clock, log: &Log) -> WasiCtx {
    let generator = |label: &str| {
        ChaCha20Rng::from_seed(*Digest::of_fields(&[label.as_bytes(), seed]).as_bytes())
    };
    let mut hash_seed = [0; 16];
    generator("hash seed").fill_bytes(&mut hash_seed);
    WasiCtx::builder()
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .secure_random(generator("random"))
        .insecure_random(generator("insecure random"))
        .insecure_random_seed(u128::from_le_bytes(hash_seed))
        .max_random_size(MAX_RANDOM_BYTES)
        .wall_clock(clock.clone())
        .stdout(log.clone())
        .stderr(log.clone())
        .build()
}

/// A guest's two clocks, in nanoseconds. Sleeping moves both.
#[derive(Clone)]
pub(super) struct Clock {
    /// Since 1970: the broker's time at the last journaled step.
    wall: Arc<AtomicU64>,
    /// It stands still during a call, so that no timeout fires because a person took a day.
    monotonic: Arc<AtomicU64>,
}

impl Clock {
    pub(super) fn starting(at: Timestamp) -> Self {
        let clock = Self { wall: Arc::default(), monotonic: Arc::default() };
        clock.advance_to(at);
        clock
    }

    pub(super) fn advance_to(&self, time: Timestamp) {
        self.wall.fetch_max(
            time.unix_millis().unsigned_abs().saturating_mul(1_000_000),
            Ordering::Relaxed,
        );
    }

    pub(super) fn pass(&self, nanos: u64) {
        for clock in [&self.wall, &self.monotonic] {
            clock.store(clock.load(Ordering::Relaxed).saturating_add(nanos), Ordering::Relaxed);
        }
    }

    pub(super) fn elapsed(&self) -> u64 {
        self.monotonic.load(Ordering::Relaxed)
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(TICK_NANOS)
    }

    fn now(&self) -> Duration {
        self.pass(TICK_NANOS);
        Duration::from_nanos(self.wall.load(Ordering::Relaxed))
    }
}
