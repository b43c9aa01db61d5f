//! Committing a change to a run.

use std::sync::Arc;

use surety_protocol::RunStatus;
use surety_store::{Committed, RunChange, Store};

use crate::failure::Result;
use crate::settings::Settings;
use crate::state::announcements::announce_endings;
use crate::state::wakeups::Wakeups;

pub(crate) struct Commits {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
}

impl Commits {
    /// Commits, and wakes whoever waits on the status that the run now has.
    pub(crate) async fn commit(&self, mut change: RunChange) -> Result<Committed> {
        if !self.settings.webhooks.is_empty() {
            announce_endings(&self.settings, &mut change)?;
        }
        let tenant = change.run.tenant.clone();
        let runs: Vec<_> = [&change]
            .into_iter()
            .chain(&change.relatives)
            .map(|it| (it.run.id.clone(), it.run.state.status()))
            .collect();
        let committed = self.store.commit_run(change).await?;
        if committed.queued_a_lease {
            self.wakeups.lease_queued.notify_one();
        }
        for (id, status) in runs {
            match status {
                RunStatus::Queued => {
                    // First for a runtime that has kept the run's process.
                    self.wakeups.run_changed.wake(&id);
                    self.wakeups.work_arrived.wake(&tenant);
                }
                RunStatus::Running => {}
                _ => self.wakeups.run_changed.wake(&id),
            }
        }
        Ok(committed)
    }
}
