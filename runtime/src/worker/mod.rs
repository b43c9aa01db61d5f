//! One claimed run: replay its journal, take its further calls to the broker, and give it back.
//!
//! This file has what every kind of agent shares, and the agents that make one call at a time. `process.rs` and `parallel.rs` have processes.

mod live_text;
mod parallel;
mod process;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::OptionFuture;
use surety_base::{Code, Refusal};
use surety_net::ClientError;
use surety_protocol::runtime::call::{CallRequest, Next, OutcomeReport};
use surety_protocol::runtime::claim::{Claim, ClaimId, Ending, Handback, SignedHandback};
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::journal::{JournalEntry, JournalHead};
use surety_protocol::runtime::process::SpelledCall;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::agent::{Agent, AgentCode};
use crate::backoff::Backoff;
use crate::broker::WorkloadClient;
use crate::capacity::Seat;
use crate::executor::{Asked, OpenSession, Sent, Tap};
use crate::process::matching::MATCH_TIMEOUT;
use crate::program::{Event, Program};
use crate::{RuntimeError, Services};

const RESEND_PAUSE: Duration = Duration::from_millis(500);
const LATER_PAUSE: Duration = Duration::from_millis(50);
/// The step that must go first may have facts to look up.
const LATER_TIMEOUT: Duration = Duration::from_secs(300);
const REPORT_TIMEOUT: Duration = Duration::from_secs(600);

struct Worker<'a> {
    services: &'a Services,
    agent: &'a Agent,
    claim: ClaimId,
    lifetime: Duration,
    reports_text: bool,
    /// Becomes true when the broker says that the run is no longer ours.
    lost: watch::Sender<bool>,
    /// By their servers' addresses.
    sessions: Mutex<HashMap<Url, OpenSession>>,
    /// Whether a process has yet to ask again for a step that an earlier claim began.
    awaits_a_repeat: AtomicBool,
    /// Whenever a step turns out to be an action.
    acts: Notify,
}

/// What a step in flight shares with whoever began it.
#[derive(Default)]
struct Step {
    /// How many identical requests have joined it. The step tells the broker.
    twins: AtomicU32,
    is_an_action: AtomicBool,
}

/// Why the worker stops before the agent has returned.
enum Interruption {
    End(Ending),
    /// The broker will take nothing more from this claim.
    Abandon(RuntimeError),
}

/// Returns the status and headers of the last call that it made. A gateway's call has no seat: its connection bounds it.
pub(crate) async fn execute(
    services: &Services,
    agent: &Agent,
    claim: Claim,
    seat: Option<Seat>,
    tap: Option<Tap>,
) -> ReplyHead {
    let mut last_head = ReplyHead::default();
    match &agent.code {
        AgentCode::Process(image) => process::execute(services, agent, image, claim, seat).await,
        AgentCode::Sequential(program) => {
            let worker = Worker::new(services, agent, &claim);
            worker.under_claim(worker.run(program, claim, seat, tap, &mut last_head)).await;
        }
    }
    last_head
}

impl<'a> Worker<'a> {
    fn new(services: &'a Services, agent: &'a Agent, claim: &Claim) -> Self {
        let (lost, sessions) = (watch::Sender::new(false), Mutex::default());
        let lifetime = Duration::from_millis(claim.lifetime_ms);
        Self {
            services,
            agent,
            claim: claim.id.clone(),
            lifetime,
            reports_text: claim.start.mode.streams,
            lost,
            sessions,
            awaits_a_repeat: false.into(),
            acts: Notify::new(),
        }
    }

    /// Keeps renewing the claim while `work` goes on. `None` if that had to abandon the run.
    async fn under_claim<T>(
        &self,
        work: impl Future<Output = Result<T, RuntimeError>>,
    ) -> Option<T> {
        let result = tokio::select! {
            result = work => result,
            never = self.keep_claim() => match never {},
        };
        result.inspect_err(|error| tracing::warn!(run = %self.claim.run, "the run is left to the broker: {error}")).ok()
    }

    async fn run(
        &self,
        program: &Result<Program, Refusal>,
        claim: Claim,
        seat: Option<Seat>,
        tap: Option<Tap>,
        last_head: &mut ReplyHead,
    ) -> Result<(), RuntimeError> {
        let mut journal = head_of(&claim);
        let ending = ending_of(match program {
            Ok(program) => self.drive(program, claim, seat, tap, &mut journal, last_head).await,
            Err(why) => Err(why.clone().into()),
        })?;
        self.hand_back(ending, journal, Vec::new()).await
    }

    async fn hand_back(
        &self,
        ending: Ending,
        journal: JournalHead,
        inexact_steps: Vec<u32>,
    ) -> Result<(), RuntimeError> {
        let handback = Handback { claim: self.claim.clone(), ending, journal, inexact_steps };
        let signed = &SignedHandback {
            signature: self.agent.workload.key.sign(&handback.encode())?,
            handback,
        };
        self.retry(|broker| async move { broker.hand_back(signed).await }).await?;
        // A run that waits goes on with its sessions.
        if signed.handback.ending != Ending::Suspended {
            for (_, session) in self.sessions.lock().await.drain() {
                tokio::spawn(session.close());
            }
        }
        Ok(())
    }

    async fn drive(
        &self,
        program: &Program,
        claim: Claim,
        mut seat: Option<Seat>,
        tap: Option<Tap>,
        journal: &mut JournalHead,
        last_head: &mut ReplyHead,
    ) -> Result<String, Interruption> {
        let mut guest = program.start(&self.services.sandbox, &claim);
        let mut recorded = claim.journal.into_iter().enumerate();
        let mut lost = self.lost.subscribe();
        loop {
            // An action that is on its way is never interrupted: it is seen through and reported.
            let event = tokio::select! {
                event = guest.next() => event,
                _ = lost.wait_for(|lost| *lost) => return Err(Interruption::claim_lost()),
            };
            match (event, recorded.next()) {
                (Event::Call(call), Some((_, entry))) if entry.request == call.digest() => {
                    call.answer(entry);
                }
                (Event::Call(_) | Event::Ended(Ok(_)), Some((step, _))) => {
                    let message = format!(
                        "at step {step} the agent did not make the call that its journal holds"
                    );
                    return Err(Refusal::new(Code::ReplayDiverged, message).into());
                }
                (Event::Call(call), None) => {
                    if let Some(seat) = &mut seat {
                        seat.release_worker(call.memory_held());
                    }
                    let entry = self
                        .step(journal.steps, &call.spelled, tap.as_ref(), &Step::default())
                        .await?;
                    (*journal, *last_head) = (journal.after(&entry), entry.head.clone());
                    OptionFuture::from(seat.as_mut().map(Seat::resume)).await;
                    call.answer(entry);
                }
                (Event::Ended(result), _) => return Ok(result?),
            }
        }
    }

    /// Does as the broker says until it has journaled the call's result.
    async fn step(
        &self,
        step: u32,
        call: &SpelledCall,
        tap: Option<&Tap>,
        Step { twins, is_an_action }: &Step,
    ) -> Result<JournalEntry, Interruption> {
        let _in_step = self.services.steps.read().await;
        let request = || {
            let SpelledCall { capability, arguments } = call.clone();
            let (claim, twins) = (self.claim.clone(), twins.load(Ordering::Relaxed));
            CallRequest { claim, step, capability, arguments, twins }
        };
        let ask = || {
            self.retry(|broker| async move {
                let at = Instant::now();
                Ok((broker.call(&request()).await?, Asked { at, by: broker }))
            })
        };
        let (mut next, mut asked) = ask().await?;
        let started = Instant::now();
        loop {
            next = match next {
                Next::AskAgain => {
                    let answer;
                    (answer, asked) = ask().await?;
                    answer
                }
                Next::Later if started.elapsed() < self.later_timeout() => {
                    sleep(LATER_PAUSE).await;
                    Next::AskAgain
                }
                Next::Later => {
                    let message =
                        "the program did not ask again for the call that it was waiting for";
                    return Err(Refusal::new(Code::ReplayDiverged, message).into());
                }
                Next::Send(grant) => {
                    if !grant.request.can_be_dropped() {
                        is_an_action.store(true, Ordering::Relaxed);
                        self.acts.notify_one();
                    }
                    let lost = self.services.losses.wait(&self.claim, &self.lost, &grant.targets);
                    // A process's reply that comes whole is seen through even if its client leaves, so that a retry can have it.
                    let is_process = matches!(self.agent.code, AgentCode::Process(_));
                    let tap = tap.filter(|_| !is_process || grant.request.is_an_event_stream());
                    let Sent { outcome, session } = if self.reports_text
                        && grant.request.is_an_event_stream()
                    {
                        Box::pin(self.send_with_live_text(step, (&grant, &asked), tap, lost)).await
                    } else {
                        self.services.executor.send(&grant, &asked, tap, lost).await
                    };
                    let report = &OutcomeReport {
                        claim: self.claim.clone(),
                        step,
                        fact: grant.fact.clone(),
                        outcome,
                        session: session.as_ref().map(OpenSession::state),
                        twins: twins.load(Ordering::Relaxed),
                        next: grant.fact.is_some().then(request),
                    };
                    self.sessions
                        .lock()
                        .await
                        .extend(session.map(|it| (grant.request.url.clone(), it)));
                    drop(grant);
                    let next;
                    (next, asked) = self.report(report).await?;
                    if *self.lost.borrow() {
                        return Err(Interruption::claim_lost());
                    }
                    if matches!(next, Next::AskAgain) && report.fact.is_none() {
                        sleep(RESEND_PAUSE).await;
                    }
                    next
                }
                Next::Continue(entry) => return Ok(entry),
                Next::Wait => return Err(Interruption::End(Ending::Suspended)),
            };
        }
    }

    fn later_timeout(&self) -> Duration {
        if self.awaits_a_repeat.load(Ordering::Relaxed) { MATCH_TIMEOUT } else { LATER_TIMEOUT }
    }

    /// Only this runtime knows the outcome, so it keeps trying even if its attestation is refused: an admin may fix that.
    async fn report(&self, report: &OutcomeReport) -> Result<(Next, Asked), RuntimeError> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let reporting = self.retry(|broker| async move {
                let at = Instant::now();
                Ok((broker.report(report).await?, Asked { at, by: broker }))
            });
            match reporting.await {
                Err(error) if started.elapsed() < REPORT_TIMEOUT && !error.is(&Code::Revoked) => {
                    backoff.pause().await
                }
                answer => return answer,
            }
        }
    }

    /// Repeats a request until the broker answers it. Every request is safe to repeat.
    async fn retry<T, F: Future<Output = Result<T, ClientError>>>(
        &self,
        request: impl Fn(WorkloadClient) -> F,
    ) -> Result<T, RuntimeError> {
        let mut backoff = Backoff::default();
        loop {
            match self.services.identities.ask(&self.agent.workload, &request).await {
                Err(error) if error.is(&Code::ClaimExpired) => self.renew().await,
                Err(RuntimeError::Unavailable(why)) if backoff.is_fresh() => {
                    tracing::warn!(run = %self.claim.run, "waiting for the broker: {why}");
                }
                Err(RuntimeError::Unavailable(_)) => {}
                answer => return answer,
            }
            backoff.pause().await;
        }
    }

    async fn keep_claim(&self) -> Infallible {
        loop {
            sleep(self.lifetime / 3).await;
            self.renew().await;
        }
    }

    async fn renew(&self) {
        let claim = &self.claim;
        let renewal = self
            .services
            .identities
            .ask(&self.agent.workload, |broker| async move { broker.renew(claim).await });
        if let Err(RuntimeError::Refused(_)) = renewal.await {
            self.lost.send_replace(true);
        }
    }
}

fn head_of(claim: &Claim) -> JournalHead {
    claim
        .journal
        .iter()
        .fold(JournalHead::start(&claim.start.seed, &claim.start.input), JournalHead::after)
}

fn ending_of(result: Result<String, Interruption>) -> Result<Ending, RuntimeError> {
    match result {
        Ok(output) => Ok(Ending::Completed(output)),
        Err(Interruption::End(ending)) => Ok(ending),
        Err(Interruption::Abandon(error)) => Err(error),
    }
}

impl Interruption {
    fn is_a_wait(&self) -> bool {
        matches!(self, Self::End(Ending::Suspended))
    }

    fn claim_lost() -> Self {
        Self::Abandon(RuntimeError::Refused(Refusal::new(
            Code::ClaimLost,
            "it has ended, or is held under a later claim",
        )))
    }
}

impl From<Refusal> for Interruption {
    fn from(reason: Refusal) -> Self {
        Self::End(Ending::Failed(reason))
    }
}

impl From<RuntimeError> for Interruption {
    /// Only what the agent did fails its run. Another runtime may do better with the rest.
    fn from(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Refused(reason)
                if matches!(
                    reason.code,
                    Code::ReplayDiverged | Code::StepLimit | Code::MessageLimit
                ) =>
            {
                reason.into()
            }
            other => Self::Abandon(other),
        }
    }
}
