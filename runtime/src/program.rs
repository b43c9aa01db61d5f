//! What decides a run's calls: a component, the built-in prompt loop, or a gateway's caller. Each calls through the same kind of channel.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, Digest, Refusal, Timestamp};
use surety_project::definition::Definition;
use surety_protocol::runtime::claim::Claim;
use surety_protocol::runtime::gateway::Relayed;
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::journal::{CallResult, JournalEntry, request_digest};
use surety_protocol::runtime::limits::Limits;
use surety_protocol::runtime::process::SpelledCall;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::capacity::memory_for_calls;
use crate::prompt;
use crate::sandbox::{Compiled, Sandbox};

pub(crate) enum Program {
    Component(Compiled),
    Prompt(Arc<Definition>),
    Gateway,
}

/// A program that is running. Dropping this stops it.
pub(crate) struct Execution {
    task: JoinSet<Result<String, Refusal>>,
    calls: mpsc::Receiver<Call>,
    time_left: Duration,
    seconds: u64,
}

pub(crate) enum Event {
    Call(Call),
    Ended(Result<String, Refusal>),
}

/// A call that the program waits in.
pub(crate) struct Call {
    pub(crate) spelled: SpelledCall,
    guest_memory: usize,
    reply: oneshot::Sender<JournalEntry>,
}

/// A program's side of its calls.
pub(crate) struct CallChannel {
    calls: mpsc::Sender<Call>,
    pub(crate) limits: Limits,
    /// The one that the run began under. It must make the same calls again.
    pub(crate) replay_version: u32,
    /// What a component's memories, tables and unfinished requests take, or a prompt agent's messages.
    pub(crate) guest_memory: usize,
    steps: u64,
    journaled: u64,
}

/// What a call gave.
pub(crate) struct Answer {
    pub(crate) result: Result<String, Refusal>,
    pub(crate) head: ReplyHead,
    /// The broker's time then.
    pub(crate) at: Timestamp,
}

impl Program {
    pub(crate) async fn of(
        definition: Arc<Definition>,
        sandbox: &Sandbox,
    ) -> Result<Self, Refusal> {
        match definition.manifest() {
            manifest if manifest.gateway.is_some() => Ok(Self::Gateway),
            manifest if manifest.model.is_some() => Ok(Self::Prompt(definition)),
            _ => sandbox.compile(definition).await.map(Self::Component),
        }
    }

    pub(crate) fn start(&self, sandbox: &Sandbox, claim: &Claim) -> Execution {
        let ((sender, calls), start) = (mpsc::channel(1), claim.start.clone());
        let channel = CallChannel {
            calls: sender,
            limits: start.limits,
            replay_version: start.replay_version,
            guest_memory: 0,
            steps: 0,
            journaled: claim.journal.len() as u64,
        };
        let (mut task, time_left, seconds) =
            (JoinSet::new(), start.limits.wall_time(), start.limits.seconds.get());
        match self {
            Self::Component(compiled) => {
                task.spawn_on(sandbox.run(compiled, &claim.id.run, start, channel), sandbox.pool())
            }
            Self::Prompt(definition) => task.spawn_on(
                prompt::run(definition.clone(), start.input, start.mode, channel),
                sandbox.pool(),
            ),
            Self::Gateway => task.spawn(relay(start.input, channel)),
        };
        Execution { task, calls, time_left, seconds }
    }
}

async fn relay(input: String, mut channel: CallChannel) -> Result<String, Refusal> {
    let Relayed { capability, arguments } =
        serde_json::from_str(&input).map_err(|why| Refusal::new(Code::InvalidRequest, why))?;
    channel.call(capability, arguments).await?.result
}

impl Execution {
    /// Lets the program run until it calls or ends. Only this time counts towards
    /// its limit, so that a slow service or a broker's restart does not fail it.
    pub(crate) async fn next(&mut self) -> Event {
        let resumed = Instant::now();
        let call = timeout(self.time_left, self.calls.recv()).await;
        self.time_left = self.time_left.saturating_sub(resumed.elapsed());
        match call {
            Ok(Some(call)) => Event::Call(call),
            Ok(None) => Event::Ended(match self.task.join_next().await {
                Some(Ok(result)) => result,
                _ => Err(Refusal::new(Code::Trapped, "the sandbox stopped unexpectedly")),
            }),
            Err(_) => {
                let message = format!("the agent ran past its `limits.seconds`, {}", self.seconds);
                Event::Ended(Err(Refusal::new(Code::TimeLimit, message)))
            }
        }
    }
}

impl Call {
    pub(crate) fn digest(&self) -> Digest {
        request_digest(&self.spelled.capability, &self.spelled.arguments)
    }

    /// About what its run holds until the reply comes.
    pub(crate) fn memory_held(&self) -> usize {
        self.guest_memory + memory_for_calls(self.spelled.arguments.len())
    }

    /// The program sees nothing that is not in the journal.
    pub(crate) fn answer(self, entry: JournalEntry) {
        // If it has gone, its next event says why.
        let _ = self.reply.send(entry);
    }
}

impl CallChannel {
    /// An error ends the run.
    pub(crate) async fn call(
        &mut self,
        capability: String,
        arguments: String,
    ) -> Result<Answer, Refusal> {
        self.check_size("call", capability.len() + arguments.len())?;
        self.steps += 1;
        let most = self.limits.steps.get();
        if self.steps > most {
            return Err(Refusal::new(
                Code::StepLimit,
                format!("the agent made more calls than its `limits.steps`, {most}"),
            ));
        }
        let ((reply, answer), stopped) =
            (oneshot::channel(), || Refusal::new(Code::Trapped, "the run has stopped"));
        self.calls
            .send(Call {
                spelled: SpelledCall { capability, arguments },
                guest_memory: self.guest_memory,
                reply,
            })
            .await
            .map_err(|_| stopped())?;
        let JournalEntry { result, head, at, .. } = answer.await.map_err(|_| stopped())?;
        let result = match result {
            CallResult::Reply(text) => Ok(text),
            CallResult::Failure(why) => Err(why),
        };
        Ok(Answer { result, head, at })
    }

    /// Whether the program is doing again what an earlier claim saw it do.
    pub(crate) fn is_replaying(&self) -> bool {
        self.steps < self.journaled
    }

    /// A replay does not wait again.
    pub(crate) fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + use<> {
        tokio::time::sleep(if self.is_replaying() { Duration::ZERO } else { duration })
    }

    pub(crate) fn check_size(&self, what: &str, bytes: usize) -> Result<(), Refusal> {
        if bytes <= self.limits.message_bytes() {
            return Ok(());
        }
        let most = self.limits.message_kib.get();
        Err(Refusal::new(
            Code::MessageLimit,
            format!("the agent's {what} has {bytes} bytes, over its `limits.message_kib`, {most}"),
        ))
    }
}
