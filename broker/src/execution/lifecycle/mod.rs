//! The changes that any part may make to a run: ending its step, its waits, or the run with its sub-agents.

pub(super) mod notes;
mod partial_work;
pub(super) mod step;
mod tree;
mod unsettled;
pub(super) mod wait;

use std::sync::Arc;

use surety_base::{EntryId, Refusal};
use surety_ledger::{Event, Private};
use surety_store::{RunChange, Stopped, Store};

use crate::failure::Result;
use crate::state::commits::Commits;

pub(crate) struct Lifecycle {
    pub(super) store: Store,
    pub(super) commits: Arc<Commits>,
}

impl Lifecycle {
    pub(crate) async fn stop(
        &self,
        mut change: RunChange,
        by: Option<Stopped>,
        reason: Refusal,
    ) -> Result<()> {
        self.mark_stopped(&mut change, by, &reason).await?;
        self.leave_tree(&mut change, &reason).await?;
        self.commits.commit(change).await.map(drop)
    }

    pub(super) async fn mark_stopped(
        &self,
        change: &mut RunChange,
        by: Option<Stopped>,
        reason: &Refusal,
    ) -> Result<()> {
        self.give_up_on(change, |_| true).await?;
        let event =
            Event::Stop { by: by.as_ref().map(|it| it.by.clone()), reason: reason.code.clone() };
        let comment = by.as_ref().and_then(|it| it.comment.clone());
        change.record_about(
            &change.run.state.resources(),
            EntryId::generate(),
            event,
            comment.map(Private::Reason),
        )?;
        change.run.state.stopped = by;
        change.run.state.fail(reason.clone());
        Ok(())
    }
}
