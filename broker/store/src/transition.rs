//! Every way in which a run's status changes. It starts as queued, and `RunChange::claim` makes it running.

use surety_base::Refusal;
use surety_protocol::RunStatus;

use crate::{Blocker, RunState};

impl RunState {
    pub fn status(&self) -> RunStatus {
        self.status
    }

    /// For a new run whose delegation or input was refused.
    pub fn deny(&mut self, reason: Refusal) {
        (self.status, self.reason) = (RunStatus::Denied, Some(reason));
    }

    /// It holds no worker while it waits. A parent that only waits for its sub-agent has no `reason`.
    pub fn suspend(&mut self, reason: Option<Refusal>) {
        (self.status, self.reason) = (RunStatus::Waiting, reason);
    }

    /// Offers it to runtimes again.
    pub fn requeue(&mut self) {
        (self.status, self.reason) = (RunStatus::Queued, None);
    }

    /// Its step can go on. A run that a runtime still holds is queued when that hands it back.
    pub fn resume(&mut self) {
        self.blocker = None;
        if self.status == RunStatus::Waiting {
            self.requeue();
        }
    }

    /// An unknown outcome is now known. A process agent may still wait for something else.
    pub fn resume_after_outcome(&mut self) {
        match self.blocker.clone() {
            None | Some(Blocker::Provider { .. }) => self.resume(),
            Some(blocker) if self.status == RunStatus::Waiting => self.suspend(blocker.reason()),
            Some(_) => {}
        }
    }

    pub fn complete(&mut self, output: String) {
        (self.status, self.output, self.reason) = (RunStatus::Completed, Some(output), None);
    }

    pub fn fail(&mut self, reason: Refusal) {
        (self.status, self.reason) = (RunStatus::Failed, Some(reason));
    }
}
