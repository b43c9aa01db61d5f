use surety_base::{Code, Refusal};
use surety_protocol::runtime::limits::Limits;
use wasmtime::ResourceLimiter;

const MAX_INSTANCES: usize = 256;
/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 16;

/// One budget for all of a guest's memories and tables, since a component can have many.
pub(super) struct MemoryBudget {
    left: usize,
    mib: u64,
}

impl MemoryBudget {
    pub(super) fn new(limits: &Limits) -> Self {
        Self { left: limits.memory_bytes(), mib: limits.memory_mib.get() }
    }

    pub(super) fn used(&self) -> usize {
        ((self.mib << 20) as usize).saturating_sub(self.left)
    }

    /// Ends the run, because a guest that is merely told "no" aborts with no reason.
    fn take(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| {
            Refusal::new(
                Code::MemoryLimit,
                format!("the agent asked for more than its `limits.memory_mib`, {}", self.mib),
            )
        })?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take(desired.saturating_sub(current).saturating_mul(size_of::<u64>()))
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
