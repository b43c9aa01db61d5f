//! One claim's work on a process: giving its requests steps, several at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use surety_base::{Code, Refusal};
use surety_protocol::runtime::journal::{JournalEntry, JournalHead};
use surety_protocol::runtime::process::{CallClass, CallKey, MAX_PARALLEL_STEPS, SpelledCall};
use tokio::time::Instant;

use super::process::Execution;
use super::{Interruption, Step, Worker};
use crate::RuntimeError;
use crate::process::matching::{MATCH_TIMEOUT, Match};
use crate::process::{Calls, Request};

/// A request that shares a step's result takes no step, so those have a limit of their own.
pub(super) const REQUESTS_PER_STEP: u64 = 10;
/// The rest is room for the unfinished steps of an earlier claim.
const MAX_FLIGHTS: usize = MAX_PARALLEL_STEPS / 2;

/// Requests that the program has given up on stay queued, and no longer count at its door.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// One claim's work on an execution.
pub(super) struct Driver<'a> {
    worker: &'a Worker<'a>,
    execution: &'a mut Execution,
    next_step: u32,
    flights: BTreeMap<u32, Flight>,
    steps: FuturesUnordered<BoxFuture<'a, (u32, Result<JournalEntry, Interruption>)>>,
    /// The broker's answers on calls' keys, in the order in which the calls came.
    identifying: FuturesOrdered<BoxFuture<'a, Result<(CallKey, Unidentified), RuntimeError>>>,
    /// By their positions in the journal.
    entries: BTreeMap<u32, JournalEntry>,
    /// The recorded action that a new one is waiting for, and when that ends the run.
    overdue: Option<(u32, Instant)>,
    /// Once it is set, no step starts. Those in flight are seen through and reported.
    stop: Option<Interruption>,
}

/// A step in flight, with the request that began it and any retries that have joined it.
struct Flight {
    key: FlightKey,
    requests: Vec<Request>,
    step: Arc<Step>,
}

/// Asking for a key costs a round trip, so a request that can repeat nothing gets its step without one. The key is asked
/// for once another request might be a retry of it.
#[derive(Clone, Copy, PartialEq)]
enum FlightKey {
    Unasked,
    Asked,
    Known(CallKey),
}

enum Unidentified {
    Request(Request),
    Flight(u32),
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        worker: &'a Worker<'a>,
        execution: &'a mut Execution,
        next_step: u32,
    ) -> Self {
        let (flights, steps, identifying, entries, overdue, stop) = Default::default();
        Self { worker, execution, next_step, flights, steps, identifying, entries, overdue, stop }
    }

    /// The journal's head after this claim's steps.
    pub(super) fn finish(self, before: JournalHead) -> JournalHead {
        self.entries.values().fold(before, JournalHead::after)
    }

    pub(super) async fn drive(&mut self, seconds: u64) -> Result<String, Interruption> {
        let worker = self.worker;
        let mut loss = Box::pin(worker.loss().fuse());
        loop {
            self.dispatch();
            let is_idle = self.flights.is_empty() && self.identifying.is_empty();
            if is_idle && let Some(result) = self.result() {
                return result;
            }
            let Execution { process, exit, queue, time_left, requests_left, matcher } =
                &mut *self.execution;
            let (goes_on, resumed) = (self.stop.is_none(), process.schedule.now());
            let size = |it: &Request| it.call.arguments.len();
            let queued_bytes: usize = queue.iter().map(|(_, it)| size(it)).sum();
            let in_flight = self.flights.values().flat_map(|it| &it.requests);
            process.schedule.set_calls(Calls {
                argument_bytes: queued_bytes + in_flight.map(size).sum::<usize>(),
                awaits_a_repeat: worker.awaits_a_repeat.load(Ordering::Relaxed),
                has_an_action_in_flight: self
                    .flights
                    .values()
                    .any(|it| it.step.is_an_action.load(Ordering::Relaxed)),
                last_actions_reply: matcher.last_actions_reply(),
            });
            let has_room = self.identifying.len() < MAX_FLIGHTS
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
                Some(identified) = self.identifying.next() => match identified {
                    Ok((key, Unidentified::Request(request))) => queue.push_back((key, request)),
                    Ok((key, Unidentified::Flight(step))) => {
                        self.flights.entry(step).and_modify(|it| it.key = FlightKey::Known(key));
                    }
                    Err(error) => self.stop_for(error.into()),
                },
                Some(request) = process.requests.recv(), if goes_on && has_room => {
                    if *requests_left == 0 {
                        let message = format!("the program made over {REQUESTS_PER_STEP} requests for each of its `limits.steps`");
                        self.stop_for(Refusal::new(Code::StepLimit, message).into());
                    } else {
                        *requests_left -= 1;
                        self.admit(request);
                    }
                }
                () = worker.acts.notified() => {}
                ended = process.life.end() => *exit = Some(ended),
                () = process.schedule.sleep_until(overdue.1), if goes_on && self.overdue.is_some() => {
                    self.stop_for(self.diverged(overdue.0).into());
                }
                // As for a component, the time that it waits for a call does not count.
                () = process.schedule.sleep_until(resumed + *time_left), if goes_on && is_idle => {
                    let message = format!("the agent ran past its `limits.seconds`, {seconds}");
                    self.stop_for(Refusal::new(Code::TimeLimit, message).into());
                }
            }
            if is_idle {
                let Execution { process, time_left, .. } = &mut *self.execution;
                *time_left = time_left.saturating_sub(process.schedule.now() - resumed);
            }
        }
    }

    fn admit(&mut self, request: Request) {
        let Execution { queue, matcher, .. } = &*self.execution;
        let is_alone = self.flights.is_empty() && self.identifying.is_empty() && queue.is_empty();
        if is_alone && matcher.has_nothing_for(&request) {
            return self.begin_new(FlightKey::Unasked, request);
        }
        for (step, flight) in self.flights.iter_mut().filter(|it| it.1.key == FlightKey::Unasked) {
            flight.key = FlightKey::Asked;
            let call = flight.requests.first().map(|it| it.call.clone());
            self.identifying
                .extend(call.map(|it| self.worker.identify(it, Unidentified::Flight(*step))));
        }
        let call = request.call.clone();
        self.identifying.push_back(self.worker.identify(call, Unidentified::Request(request)));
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
            let now = self.execution.process.schedule.now();
            self.overdue = awaited.map(|step| (step, end.unwrap_or(now + MATCH_TIMEOUT)));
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
            it.key == FlightKey::Known(key) && (key.class == CallClass::Action || it.is_abandoned())
        };
        if let Some(flight) = self.flights.values_mut().find(is_retried) {
            // It goes second, since both would reach the service with one idempotency key of the broker's.
            if flight.is_told_apart_from(&request) {
                return Some(request);
            }
            flight.requests.retain(|it| !it.reply.is_closed());
            flight.step.twins.fetch_max(flight.requests.len() as u32, Ordering::Relaxed);
            flight.requests.push(Request { tap: None, ..request });
            return None;
        }
        match self.execution.matcher.take(key, request) {
            Match::Answered => {}
            Match::Unfinished(step, request) => self.begin(step, FlightKey::Known(key), request),
            Match::New(request) => self.begin_new(FlightKey::Known(key), request),
            Match::Early(step, request) => {
                *awaited = Some(step);
                return Some(request);
            }
        }
        None
    }

    fn begin_new(&mut self, key: FlightKey, request: Request) {
        self.next_step += 1;
        self.begin(self.next_step - 1, key, request);
    }

    fn begin(&mut self, step: u32, key: FlightKey, mut request: Request) {
        let (worker, call, tap) = (self.worker, request.call.clone(), request.tap.take());
        let shared = Arc::<Step>::default();
        self.flights.insert(step, Flight { key, requests: vec![request], step: shared.clone() });
        let taking = async move { (step, worker.step(step, &call, tap.as_ref(), &shared).await) };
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
                for request in requests.into_iter().rev() {
                    match key {
                        FlightKey::Known(key) => self.execution.queue.push_front((key, request)),
                        // Only a process whose run waits will have its requests placed again.
                        _ if interruption.is_a_wait() => {
                            let (call, what) =
                                (request.call.clone(), Unidentified::Request(request));
                            self.identifying.push_front(self.worker.identify(call, what));
                        }
                        _ => {}
                    }
                }
                self.stop_for(interruption);
            }
        }
    }

    /// The first reason stands, unless the claim is lost. Only a process whose run waits lives on.
    fn stop_for(&mut self, interruption: Interruption) {
        if !interruption.is_a_wait() {
            self.execution.process.life.kill();
            self.execution.exit = Some(Err(RuntimeError::unavailable("the process was stopped")));
        }
        if self.stop.is_none() || matches!(interruption, Interruption::Abandon(_)) {
            self.stop = Some(interruption);
        }
    }
}

impl Worker<'_> {
    fn identify(
        &self,
        call: SpelledCall,
        what: Unidentified,
    ) -> BoxFuture<'_, Result<(CallKey, Unidentified), RuntimeError>> {
        Box::pin(async move {
            let call = &call;
            Ok((self.retry(|broker| async move { broker.call_key(call).await }).await?, what))
        })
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
        matches!(
            self.key,
            FlightKey::Known(CallKey { class: CallClass::Model { is_streamed: true, .. }, .. })
        )
    }
}
