//! Process agents: an unmodified program in a sandbox whose only way out is the runtime.
//!
//! `image.rs` holds its files, `door/` turns its requests into calls, and `matching.rs` answers those from a journal.

mod door;
mod image;
pub(crate) mod matching;
mod scheduling;

use std::os::fd::OwnedFd;

use surety_base::{Code, Refusal, RunId};
use surety_protocol::runtime::claim::RunStart;
use surety_protocol::runtime::limits::Limits;
use surety_protocol::runtime::process::Addresses;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::door::Door;
use self::scheduling::{Schedule, Scheduler};
use crate::RuntimeError;
use crate::launcher::{Channel, Ended, SandboxSpec, Started};
use crate::log::Log;

pub(crate) use door::Request;
pub(crate) use image::{Image, Images};
pub(crate) use scheduling::{Calls, SharedSeat};

/// How much of its stderr goes into a failed run's reason.
const LAST_WORDS_BYTES: usize = 1000;

/// A program that is running. Dropping this kills it.
pub(crate) struct Process {
    pub(crate) requests: mpsc::Receiver<Request>,
    pub(crate) life: Life,
    pub(crate) schedule: Schedule,
}

pub(crate) struct Life {
    ending: JoinSet<Result<String, RuntimeError>>,
    _door: JoinSet<()>,
}

impl Process {
    /// With `shown_as`, the log gets its stderr and advice on the requests that were refused.
    pub(crate) async fn start(
        image: &Image,
        start: &RunStart,
        addresses: Addresses,
        seat: SharedSeat,
        shown_as: Option<&RunId>,
    ) -> Result<Self, RuntimeError> {
        let (scheduler, schedule) = Scheduler::new(seat).await;
        let manifest = image.definition.manifest();
        let (door, requests) = Door::new(manifest, start.limits, addresses, shown_as.is_some())?;
        let spec = door.add_to(SandboxSpec {
            memory_bytes: start.limits.memory_bytes() as u64,
            ..image.sandbox()
        });
        let max_processes = spec.max_processes;
        let Started { channel, stdio, name_server, packets, listeners } =
            image.launcher.start_sandbox(spec).await?;
        let door =
            door.serve(name_server, packets, listeners).map_err(RuntimeError::unavailable)?;
        let log = Log::new(shown_as.map(|run| (manifest.name.clone(), run.clone())));
        let mut ending = JoinSet::new();
        ending.spawn(
            Running { channel, scheduler, log, limits: start.limits, max_processes }
                .end(stdio, start.input.clone()),
        );
        Ok(Self { requests, life: Life { ending, _door: door }, schedule })
    }
}

impl Life {
    /// Its output, or why it failed. It gives that once, and then never returns.
    pub(crate) async fn end(&mut self) -> Result<String, RuntimeError> {
        match self.ending.join_next().await {
            Some(ended) => ended.map_err(RuntimeError::unavailable)?,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn kill(&mut self) {
        self.ending = JoinSet::new();
    }
}

struct Running {
    channel: Channel,
    scheduler: Scheduler,
    log: Log,
    limits: Limits,
    max_processes: u64,
}

impl Running {
    async fn end(
        mut self,
        [stdin, stdout, stderr]: [OwnedFd; 3],
        input: String,
    ) -> Result<String, RuntimeError> {
        let give_input = async {
            let mut pipe = pipe::Sender::from_owned_fd(stdin).map_err(RuntimeError::unavailable)?;
            // A program need not read its input.
            let _ = pipe.write_all(format!("{input}\n").as_bytes()).await;
            Ok(())
        };
        let ((), output, last_words, ended) = tokio::try_join!(
            give_input,
            read_output(stdout, &self.limits),
            read_errors(stderr, &self.log),
            self.scheduler.run(&mut self.channel)
        )?;
        match ended {
            Ended::Status(0) => match String::from_utf8(output) {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
                Err(_) => {
                    fail(Code::AgentFailed, "the program's output is not UTF-8 text".to_owned())
                }
            },
            Ended::Status(1) if last_words.contains(": bwrap: execvp ") => fail(
                Code::AgentFailed,
                format!(
                    "the program could not be started. The first item of `command` must name one that is in the sandbox, such as \
                     `python` or `node`, and each argument is an item of its own{last_words}"
                ),
            ),
            Ended::Status(status) => fail(
                Code::AgentFailed,
                format!("the program ended with status {status}{last_words}"),
            ),
            Ended::OverMemoryLimit => fail(
                Code::MemoryLimit,
                format!(
                    "the agent used more than its `limits.memory_mib`, {}",
                    self.limits.memory_mib.get()
                ),
            ),
            Ended::OverProcessLimit => fail(
                Code::ProcessLimit,
                format!(
                    "the agent had more processes and threads than its `process.max_processes`, {}",
                    self.max_processes
                ),
            ),
        }
    }
}

async fn read_output(stdout: OwnedFd, limits: &Limits) -> Result<Vec<u8>, RuntimeError> {
    let (mut output, most) = (Vec::new(), limits.message_bytes());
    let pipe = pipe::Receiver::from_owned_fd(stdout).map_err(RuntimeError::unavailable)?;
    pipe.take(most as u64 + 1).read_to_end(&mut output).await.map_err(RuntimeError::unavailable)?;
    match output.len() <= most {
        true => Ok(output),
        false => fail(
            Code::MessageLimit,
            format!(
                "the agent's output is over its `limits.message_kib`, {}",
                limits.message_kib.get()
            ),
        ),
    }
}

/// Returns the end of it, to follow a sentence.
async fn read_errors(stderr: OwnedFd, log: &Log) -> Result<String, RuntimeError> {
    let mut pipe = pipe::Receiver::from_owned_fd(stderr).map_err(RuntimeError::unavailable)?;
    let (mut last, mut chunk) = (Vec::new(), Vec::with_capacity(8 << 10));
    while pipe.read_buf(&mut chunk).await.map_err(RuntimeError::unavailable)? > 0 {
        log.append(&chunk);
        last.append(&mut chunk);
        last.drain(..last.len().saturating_sub(LAST_WORDS_BYTES));
    }
    Ok(match String::from_utf8_lossy(&last).trim() {
        "" => String::new(),
        words => format!(", and its stderr ends: {words}"),
    })
}

fn fail<T>(code: Code, message: String) -> Result<T, RuntimeError> {
    Err(RuntimeError::Refused(Refusal::new(code, message)))
}
