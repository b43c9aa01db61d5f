//! A process agent's run: several steps at once, and a short wait in which the process is kept.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all};
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use surety_base::{Code, Refusal};
use surety_protocol::runtime::claim::{Claim, Ending};
use surety_protocol::runtime::journal::{JournalEntry, JournalHead};
use surety_protocol::runtime::process::{CallClass, CallKey, MAX_PARALLEL_STEPS, Watch, Watched};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Interruption, Worker, ending_of, head_of};
use crate::agent::Agent;
use crate::process::matching::{MATCH_TIMEOUT, Match, Matcher};
use crate::process::{Image, Process, Request};
use crate::{RuntimeError, Services};

/// How long a process is kept while its run waits.
const HOLD: Duration = Duration::from_secs(15);
/// A request that shares a step's result takes no step, so those have a limit of their own.
const REQUESTS_PER_STEP: u64 = 10;
/// The rest is room for the unfinished steps of an earlier claim.
const MAX_FLIGHTS: usize = MAX_PARALLEL_STEPS / 2;

/// Requests that the program has given up on stay queued, and no longer count at its door.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// A process with all that outlasts one claim.
struct Execution {
    process: Process,
    matcher: Matcher,
    /// The requests that have no step yet, in the order in which they came.
    queue: VecDeque<(CallKey, Request)>,
    exit: Option<Result<String, RuntimeError>>,
    time_left: Duration,
    requests_left: u64,
}

/// One claim's work on an execution.
struct Driver<'a> {
    worker: &'a Worker<'a>,
    execution: &'a mut Execution,
    next_step: u32,
    flights: BTreeMap<u32, Flight>,
    steps: FuturesUnordered<BoxFuture<'a, (u32, Result<JournalEntry, Interruption>)>>,
    /// By their positions in the journal.
    entries: BTreeMap<u32, JournalEntry>,
    /// The recorded action that a new one is waiting for, and when that ends the run.
    overdue: Option<(u32, Instant)>,
    /// Once it is set, no step starts. Those in flight are seen through and reported.
    stop: Option<Interruption>,
}

/// A step in flight, with the request that began it and any retries that have joined it.
struct Flight {
    key: CallKey,
    requests: Vec<Request>,
    /// The step tells the broker of these.
    twins: Arc<AtomicU32>,
}

pub(super) async fn execute(services: &Services, agent: &Agent, image: &Image, claim: Claim) {
    let mut next = Some((claim, None));
    while let Some((claim, kept)) = next.take() {
        let worker = Worker::new(services, agent, &claim);
        if let Some(Some(waiting)) =
            worker.under_claim(worker.run_process(image, claim, kept)).await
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
        kept: Option<Execution>,
    ) -> Result<Option<Execution>, RuntimeError> {
        let (journal, process) = (head_of(&claim), claim.process.unwrap_or_default());
        let mut execution = match kept {
            Some(kept) => kept,
            None => {
                let shown_as = self.services.shows_logs.then_some(&claim.id.run);
                Execution {
                    process: Process::start(image, &claim.start, process.addresses, shown_as)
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
        let (flights, steps, entries, overdue, stop) = Default::default();
        let mut driver = Driver {
            worker: self,
            execution: &mut execution,
            next_step: process.next_step,
            flights,
            steps,
            entries,
            overdue,
            stop,
        };
        let ending = ending_of(driver.drive(claim.start.limits.seconds.get()).await)?;
        let journal = driver.entries.values().fold(journal, JournalHead::after);
        drop(driver);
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
    async fn loss(&self) {
        // Most runs that are this short would end before they were asked about.
        sleep(Duration::from_millis(100)).await;
        while matches!(self.watch(false, Duration::from_secs(15)).await, Watched::Unchanged) {
            // A broker that is stopping answers at once.
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn identify(&self, request: Request) -> Result<(CallKey, Request), RuntimeError> {
        let call = &request.call;
        Ok((self.retry(|broker| async move { broker.call_key(call).await }).await?, request))
    }
}

impl Execution {
    /// Returns when the program has ended, or has abandoned a request that waits.
    async fn given_up(&mut self) {
        let requests = self.queue.iter_mut().map(|(_, request)| request.reply.closed().boxed());
        select_all(requests.chain([self.process.life.end().map(drop).boxed()])).await;
    }
}

impl Driver<'_> {
    async fn drive(&mut self, seconds: u64) -> Result<String, Interruption> {
        let (worker, mut identifying) = (
            self.worker,
            FuturesOrdered::<BoxFuture<Result<(CallKey, Request), RuntimeError>>>::new(),
        );
        let mut loss = Box::pin(worker.loss().fuse());
        loop {
            self.dispatch();
            let is_idle = self.flights.is_empty() && identifying.is_empty();
            if is_idle && let Some(result) = self.result() {
                return result;
            }
            let (Execution { process, exit, queue, time_left, requests_left, .. }, resumed) =
                (&mut *self.execution, Instant::now());
            let goes_on = self.stop.is_none();
            let queued_bytes: usize = queue.iter().map(|(_, it)| it.call.arguments.len()).sum();
            let has_room = identifying.len() < MAX_FLIGHTS
                && queue.len() < 4 * MAX_PARALLEL_STEPS
                && queued_bytes < MAX_QUEUED_BYTES;
            let overdue = self.overdue.unwrap_or((0, resumed));
            tokio::select! {
                biased;
                () = &mut loss => {
                    worker.lost.send_replace(true);
                    self.stop_for(Interruption::claim_lost());
                }
                Some((step, result)) = self.steps.next() => self.land(step, result),
                Some(identified) = identifying.next() => match identified {
                    Ok(request) => queue.push_back(request),
                    Err(error) => self.stop_for(error.into()),
                },
                Some(request) = process.requests.recv(), if goes_on && has_room => {
                    if *requests_left == 0 {
                        let message = format!("the program made over {REQUESTS_PER_STEP} requests for each of its `limits.steps`");
                        self.stop_for(Refusal::new(Code::StepLimit, message).into());
                    } else {
                        *requests_left -= 1;
                        identifying.push_back(worker.identify(request).boxed());
                    }
                }
                ended = process.life.end() => *exit = Some(ended),
                () = sleep_until(overdue.1), if goes_on && self.overdue.is_some() => {
                    self.stop_for(self.diverged(overdue.0).into());
                }
                // As for a component, the time that it waits for a call does not count.
                () = sleep(*time_left), if goes_on && is_idle => {
                    let message = format!("the agent ran past its `limits.seconds`, {seconds}");
                    self.stop_for(Refusal::new(Code::TimeLimit, message).into());
                }
            }
            if is_idle {
                self.execution.time_left =
                    self.execution.time_left.saturating_sub(resumed.elapsed());
            }
        }
    }

    /// How the claim ends, once nothing is in flight. A program's exit does not end a run that waits.
    fn result(&mut self) -> Option<Result<String, Interruption>> {
        if let Some(stop) = self.stop.take() {
            return Some(Err(stop));
        }
        Some(
            match (
                self.execution.exit.take()?,
                self.overdue,
                self.execution.matcher.unmatched_action(),
            ) {
                (_, Some((step, _)), _) | (Ok(_), _, Some(step)) => Err(self.diverged(step).into()),
                (Ok(output), ..) => Ok(output),
                (Err(RuntimeError::Refused(why)), ..) => Err(why.into()),
                (Err(error), ..) => Err(Interruption::Abandon(error)),
            },
        )
    }

    fn diverged(&self, step: u32) -> Refusal {
        let early = self.execution.queue.iter().find(|(key, _)| key.class == CallClass::Action);
        let instead = early.map_or("ended".to_owned(), |(_, it)| {
            format!("asked for another action: {}", it.call.describe())
        });
        let message = format!(
            "the program was started again, and before it had asked for its action of step {step} it {instead}"
        );
        Refusal::new(Code::ReplayDiverged, message)
    }

    /// Answers each queued request, or gives it a step, as far as it can. A match can free an earlier request.
    fn dispatch(&mut self) {
        while self.stop.is_none() {
            let (queue, mut awaited) = (std::mem::take(&mut self.execution.queue), None);
            let before = queue.len();
            for (key, request) in queue {
                let left = self.place(key, request, &mut awaited);
                self.execution.queue.extend(left.map(|it| (key, it)));
            }
            // The time starts again whenever the program gets on with its journal.
            let end =
                self.overdue.filter(|_| self.execution.queue.len() == before).map(|(_, end)| end);
            self.overdue =
                awaited.map(|step| (step, end.unwrap_or(Instant::now() + MATCH_TIMEOUT)));
            if self.execution.queue.len() == before {
                break;
            }
        }
        let awaits_a_repeat = self.execution.matcher.has_unfinished_steps();
        self.worker.awaits_a_repeat.store(awaits_a_repeat, Ordering::Relaxed);
    }

    /// Returns the request if it must stay queued. `awaited` is then set if that is for a recorded action.
    fn place(
        &mut self,
        key: CallKey,
        request: Request,
        awaited: &mut Option<u32>,
    ) -> Option<Request> {
        // A stream that the program has left ends in a moment, and belongs in the journal before what the program does next.
        if self.flights.len() >= MAX_FLIGHTS
            || self.flights.values().any(|it| it.is_a_stream() && it.is_abandoned())
        {
            return Some(request);
        }
        let is_retried = |it: &&mut Flight| {
            it.key == key && (key.class == CallClass::Action || it.is_abandoned())
        };
        if let Some(flight) = self.flights.values_mut().find(is_retried) {
            // It goes second, since both would reach the service with one idempotency key of the broker's.
            if flight.is_told_apart_from(&request) {
                return Some(request);
            }
            flight.requests.retain(|it| !it.reply.is_closed());
            flight.twins.fetch_max(flight.requests.len() as u32, Ordering::Relaxed);
            flight.requests.push(Request { tap: None, ..request });
            return None;
        }
        match self.execution.matcher.take(key, request) {
            Match::Answered => {}
            Match::Unfinished(step, request) => self.begin(step, key, request),
            Match::New(request) => {
                self.next_step += 1;
                self.begin(self.next_step - 1, key, request);
            }
            Match::Early(step, request) => {
                *awaited = Some(step);
                return Some(request);
            }
        }
        None
    }

    fn begin(&mut self, step: u32, key: CallKey, mut request: Request) {
        // A reply that comes whole is seen through even if its client leaves, so that a retry can have it.
        let (worker, call, tap) =
            (self.worker, request.call.clone(), request.tap.take().filter(|_| is_a_stream(key)));
        let twins = Arc::<AtomicU32>::default();
        self.flights.insert(step, Flight { key, requests: vec![request], twins: twins.clone() });
        let taking = async move { (step, worker.step(step, &call, tap.as_ref(), &twins).await) };
        self.steps.push(taking.boxed());
    }

    fn land(&mut self, step: u32, result: Result<JournalEntry, Interruption>) {
        let Some(Flight { key, requests, .. }) = self.flights.remove(&step) else { return };
        match result {
            Ok(entry) => {
                self.entries.extend(entry.parallel.map(|it| (it.position, entry.clone())));
                self.execution.matcher.deliver(entry, requests);
            }
            Err(interruption) => {
                requests
                    .into_iter()
                    .rev()
                    .for_each(|it| self.execution.queue.push_front((key, it)));
                self.stop_for(interruption);
            }
        }
    }

    /// The first reason stands, unless the claim is lost. Only a process whose run waits lives on.
    fn stop_for(&mut self, interruption: Interruption) {
        if !matches!(interruption, Interruption::End(Ending::Suspended)) {
            self.execution.process.life.kill();
            self.execution.exit = Some(Err(RuntimeError::unavailable("the process was stopped")));
        }
        if self.stop.is_none() || matches!(interruption, Interruption::Abandon(_)) {
            self.stop = Some(interruption);
        }
    }
}

impl Flight {
    fn is_abandoned(&self) -> bool {
        self.requests.iter().all(|it| it.reply.is_closed())
    }

    /// Whether the program says, with another idempotency key, that it means a second action.
    fn is_told_apart_from(&self, request: &Request) -> bool {
        let differs = |it: &Request| matches!((&it.idempotency_key, &request.idempotency_key), (Some(one), Some(other)) if one != other);
        !self.is_abandoned() && self.requests.iter().all(differs)
    }

    fn is_a_stream(&self) -> bool {
        is_a_stream(self.key)
    }
}

fn is_a_stream(key: CallKey) -> bool {
    matches!(key.class, CallClass::Model { is_streamed: true, .. })
}
