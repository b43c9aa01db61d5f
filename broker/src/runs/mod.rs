//! The life of a run: started by a user, claimed by runtimes, and ended by either.

mod claims;
mod ending;
mod resolve;
mod start;
mod view;

use surety_protocol::{Code, RunId, RunStatus};
use surety_store::{Committed, RunChange};

use crate::Broker;
use crate::failure::{Result, refuse};
pub(crate) use claims::holds;

impl Broker {
    /// Commits, and wakes whoever waits on the status that the run now has.
    pub(crate) async fn commit(&self, change: RunChange) -> Result<Committed> {
        let (tenant, id) = (change.run.tenant.clone(), change.run.id.clone());
        let status = change.run.state.status;
        let committed = self.store.commit_run(change).await?;
        match status {
            RunStatus::Queued => self.work_arrived.wake(&tenant),
            RunStatus::Running => {}
            _ => self.run_changed.wake(&id),
        }
        Ok(committed)
    }
}

/// The same answer whether the run does not exist or is somebody else's.
fn unknown_run<T>(id: &RunId) -> Result<T> {
    refuse(Code::UnknownRun, format!("there is no run `{id}` that you may see"))
}
