//! How the steps of a process agent get in each other's way. At most one of them waits at a time.

use surety_policy::Decision;
use surety_protocol::CallState;
use surety_store::StoredCall;

use crate::execution::calls::step::Step;

impl Step<'_> {
    /// Nothing new is granted while the run waits, or has an action whose outcome is unknown.
    pub(super) fn must_wait_with_another_step(&self) -> bool {
        let stops_this_claim = |call: &StoredCall| {
            call.needs_a_person()
                || (call.state == CallState::Waiting && call.waited.claim == self.claim())
        };
        self.run.state.parallel.is_some()
            && (self.run.state.blocker.is_some()
                || self.parallel_calls.iter().any(stops_this_claim))
    }

    /// A call whose wait is over is decided before any other acts or begins to wait. Plain reads need not wait for it.
    pub(super) fn must_follow_another_step(&self, decision: &Decision) -> bool {
        let is_a_plain_read = match decision {
            Decision::Allow(allowed) => self
                .bundle
                .rules
                .capability(allowed.action().capability.as_str())
                .is_ok_and(|(_, it)| it.is_a_plain_read()),
            _ => false,
        };
        !is_a_plain_read && self.parallel_calls.iter().any(|call| call.state == CallState::Waiting)
    }
}
