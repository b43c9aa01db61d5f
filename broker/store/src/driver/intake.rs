//! Commits on their way to SQLite's writer. They are handed over once this thread has nothing else to do, or once they
//! are worth a transaction. So an idle broker delays none, and a busy one syncs less often.

use std::sync::{Arc, Mutex, MutexGuard};

use surety_base::sync::IgnorePoison;
use tokio::sync::mpsc::UnboundedSender;

use super::batch::{Job, WORTH_A_TRANSACTION};

pub(super) struct Intake {
    jobs: Mutex<Vec<Job>>,
    writer: UnboundedSender<Vec<Job>>,
}

impl Intake {
    pub(super) fn new(writer: UnboundedSender<Vec<Job>>) -> Arc<Self> {
        Arc::new(Self { jobs: Mutex::default(), writer })
    }

    pub(super) fn add(self: &Arc<Self>, job: Job) {
        let mut jobs = self.lock();
        let is_batchable = job.commit.is_batchable();
        jobs.push(job);
        if !is_batchable || jobs.len() >= WORTH_A_TRANSACTION {
            self.hand_over(jobs);
        } else {
            // Each has its own task, so that none depends on a thread that is busy with a long request.
            // Weak, since closing the database waits for the writer, which ends only when this is dropped.
            let intake = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                intake.upgrade().into_iter().for_each(|it| it.hand_over(it.lock()));
            });
        }
    }

    /// Under the lock, so that commits keep their order.
    fn hand_over(&self, mut jobs: MutexGuard<'_, Vec<Job>>) {
        if !jobs.is_empty() {
            // If the writer has ended, dropping the jobs tells their callers.
            let _ = self.writer.send(std::mem::take(&mut jobs));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Job>> {
        self.jobs.locked()
    }
}
