//! A process agent's run: its claims, and the short wait between two of them in which its process is kept.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use surety_protocol::runtime::claim::{Claim, Ending};
use surety_protocol::runtime::process::{CallKey, Watch, Watched};
use tokio::time::{Instant, sleep, sleep_until};

use super::parallel::{Driver, REQUESTS_PER_STEP};
use super::{Worker, ending_of, head_of};
use crate::agent::Agent;
use crate::capacity::Seat;
use crate::process::matching::Matcher;
use crate::process::{Image, Process, Request, SharedSeat};
use crate::{RuntimeError, Services};

/// How long a process is kept while its run waits.
const HOLD: Duration = Duration::from_secs(15);

/// A process with all that outlasts one claim.
pub(super) struct Execution {
    pub(super) process: Process,
    pub(super) matcher: Matcher,
    /// The requests that have no step yet, in the order in which they came.
    pub(super) queue: VecDeque<(CallKey, Request)>,
    pub(super) exit: Option<Result<String, RuntimeError>>,
    pub(super) time_left: Duration,
    pub(super) requests_left: u64,
}

pub(super) async fn execute(
    services: &Services,
    agent: &Agent,
    image: &Image,
    claim: Claim,
    seat: Option<Seat>,
) {
    let (mut next, seat) = (Some((claim, None)), SharedSeat::new(seat.into()));
    while let Some((claim, kept)) = next.take() {
        let worker = Worker::new(services, agent, &claim);
        if let Some(Some(waiting)) =
            worker.under_claim(worker.run_process(image, claim, &seat, kept)).await
        {
            next = worker.hold(waiting).await;
        }
    }
}

impl Worker<'_> {
    /// Returns the execution if its run now waits.
    async fn run_process(
        &self,
        image: &Image,
        claim: Claim,
        seat: &SharedSeat,
        kept: Option<Execution>,
    ) -> Result<Option<Execution>, RuntimeError> {
        let (journal, process) = (head_of(&claim), claim.process.unwrap_or_default());
        let mut execution = match kept {
            Some(kept) => kept,
            None => {
                let shown_as = self.services.shows_logs.then_some(&claim.id.run);
                Execution {
                    process: Process::start(
                        image,
                        &claim.start,
                        process.addresses,
                        seat.clone(),
                        shown_as,
                    )
                    .await?,
                    matcher: Matcher::new(claim.journal),
                    queue: VecDeque::new(),
                    exit: None,
                    time_left: claim.start.limits.wall_time(),
                    requests_left: claim.start.limits.steps.get() * REQUESTS_PER_STEP,
                }
            }
        };
        execution.matcher.set_unfinished(process.unfinished);
        let mut driver = Driver::new(self, &mut execution, process.next_step);
        let ending = ending_of(driver.drive(claim.start.limits.seconds.get()).await)?;
        let journal = driver.finish(journal);
        let inexact_steps = std::mem::take(&mut execution.matcher.inexact_steps);
        let waiting = (ending == Ending::Suspended).then_some(execution);
        self.hand_back(ending, journal, inexact_steps).await.map(|()| waiting)
    }

    /// Keeps the process while its requests stay open, for a short time. If the wait ends in that time, it returns the next
    /// claim, and the process unless that has been stopped.
    async fn hold(&self, execution: Execution) -> Option<(Claim, Option<Execution>)> {
        let (mut kept, end) = (Some(execution), Instant::now() + HOLD);
        while let Some(execution) = kept.as_mut().filter(|it| it.exit.is_none()) {
            // It is never cancelled, since its answer may be a claim.
            let mut watching = Box::pin(self.watch(true, Duration::from_secs(1)));
            let watched = tokio::select! {
                biased;
                () = execution.given_up() => None,
                () = sleep_until(end) => None,
                watched = &mut watching => Some(watched),
            };
            let watched = match watched {
                Some(watched) => watched,
                None => {
                    kept = None;
                    watching.await
                }
            };
            match watched {
                Watched::Unchanged => {}
                Watched::Lost => return None,
                Watched::Resumed(claim) => return Some((*claim, kept)),
            }
        }
        None
    }

    async fn watch(&self, is_suspended: bool, wait: Duration) -> Watched {
        let watch =
            &Watch { claim: self.claim.clone(), is_suspended, wait_ms: wait.as_millis() as u64 };
        self.retry(|broker| async move { broker.watch(watch).await }).await.unwrap_or(Watched::Lost)
    }

    /// Returns as soon as the run is cancelled, revoked or taken over.
    pub(super) async fn loss(&self) {
        // Most runs that are this short would end before they were asked about.
        sleep(Duration::from_millis(100)).await;
        while matches!(self.watch(false, Duration::from_secs(15)).await, Watched::Unchanged) {
            // A broker that is stopping answers at once.
            sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Execution {
    /// Returns when the program has ended, or has abandoned a request that waits.
    async fn given_up(&mut self) {
        let requests = self.queue.iter_mut().map(|(_, request)| request.reply.closed().boxed());
        select_all(requests.chain([self.process.life.end().map(drop).boxed()])).await;
    }
}
