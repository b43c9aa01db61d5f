//! An agent's `[limits]`, which each claim carries.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::settings::Bounded;

/// What one run of the agent may use. A run keeps the limits it started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory_mib: Bounded<1, 4096>,
    /// About one unit for each WebAssembly instruction.
    pub fuel: Bounded<1, 1_000_000_000_000_000>,
    pub seconds: Bounded<1, 86_400>,
    pub steps: Bounded<1, 10_000>,
    pub message_kib: Bounded<1, 8192>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mib: Bounded::of::<128>(),
            fuel: Bounded::of::<100_000_000_000>(),
            seconds: Bounded::of::<900>(),
            steps: Bounded::of::<5000>(),
            message_kib: Bounded::of::<8192>(),
        }
    }
}

impl Limits {
    /// An interpreter with its packages needs more than a component does.
    pub const PROCESS_MEMORY_MIB: Bounded<1, 4096> = Bounded::of::<1024>();

    pub fn memory_bytes(&self) -> usize {
        usize::try_from(self.memory_mib.get() << 20).unwrap_or(usize::MAX)
    }

    pub fn message_bytes(&self) -> usize {
        usize::try_from(self.message_kib.get() << 10).unwrap_or(usize::MAX)
    }

    pub fn wall_time(&self) -> Duration {
        Duration::from_secs(self.seconds.get())
    }
}
