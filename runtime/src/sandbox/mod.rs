//! Compiling components, and running each on its own store with nothing but the host interface.

mod determinism;
mod guest;
mod memory;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use surety_protocol::claim::RunStart;
use surety_protocol::definition::Definition;
use surety_protocol::{Code, Refusal, excerpt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Engine};

use crate::RuntimeError;
pub(crate) use guest::GuestCall;
use guest::{Agent, AgentPre, Guest};

const TURN: Duration = Duration::from_millis(5);

pub(crate) struct Sandbox {
    linker: Arc<Linker<Guest>>,
    /// Guests and compilation get threads of their own, so they cannot starve renewals or outcomes.
    pool: tokio::runtime::Handle,
    threads: Option<tokio::runtime::Runtime>,
}

#[derive(Clone)]
pub(crate) struct Program {
    linked: AgentPre<Guest>,
    definition: Arc<Definition>,
}

/// A guest that is running. Dropping this stops it.
pub(crate) struct Execution {
    task: JoinSet<Result<String, Refusal>>,
    calls: mpsc::Receiver<GuestCall>,
    time_left: Duration,
    seconds: u64,
}

pub(crate) enum Event {
    Call(GuestCall),
    Ended(Result<String, Refusal>),
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self, RuntimeError> {
        let mut config = Config::new();
        // Fuel, unlike time, runs out at the same instruction in every replay.
        config
            .epoch_interruption(true)
            .consume_fuel(true)
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        let mut linker = Linker::new(&Engine::new(&config).map_err(RuntimeError::unavailable)?);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker).map_err(RuntimeError::unavailable)?;
        Agent::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)
            .map_err(RuntimeError::unavailable)?;

        take_turns(linker.engine()).map_err(RuntimeError::unavailable)?;

        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = tokio::runtime::Builder::new_multi_thread()
            .thread_name("guest")
            .worker_threads(cores)
            .max_blocking_threads(cores)
            .enable_time()
            .build()
            .map_err(RuntimeError::unavailable)?;
        Ok(Self {
            linker: Arc::new(linker),
            pool: threads.handle().clone(),
            threads: Some(threads),
        })
    }

    /// Always from the definition's own bytes: a cache on disk would be the host's to change.
    pub(crate) async fn compile(&self, definition: Arc<Definition>) -> Result<Program, Refusal> {
        let linker = self.linker.clone();
        let compiling = self.pool.spawn_blocking(move || {
            let component = Component::from_binary(linker.engine(), definition.component())?;
            let linked = AgentPre::new(linker.instantiate_pre(&component)?)?;
            wasmtime::Result::<_>::Ok(Program { linked, definition })
        });
        compiling.await.unwrap_or_else(|crash| Err(crash.into())).map_err(|error| {
            let why = excerpt(&format!("{error:#}"), 500);
            Refusal::new(
                Code::InvalidComponent,
                format!("this is not a component of the world `surety:agent/agent@1.0.0`: {why}"),
            )
        })
    }

    pub(crate) fn start(&self, program: &Program, start: RunStart) -> Execution {
        let (sender, calls) = mpsc::channel(1);
        let (time_left, seconds) = (start.limits.wall_time(), start.limits.seconds.get());
        let mut task = JoinSet::new();
        task.spawn_on(guest::run(program.clone(), start, sender), &self.pool);
        Execution { task, calls, time_left, seconds }
    }
}

/// Makes each guest give up its thread after a turn, so that others run and a stopped one ends.
/// This goes by time, because a loop of host calls uses almost no fuel.
fn take_turns(engine: &Engine) -> std::io::Result<()> {
    let engine = engine.weak();
    let ticker = std::thread::Builder::new().name("guest-turns".to_owned()).spawn(move || {
        while let Some(engine) = engine.upgrade() {
            engine.increment_epoch();
            std::thread::sleep(TURN);
        }
    });
    ticker.map(drop)
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}

impl Execution {
    /// Lets the guest run until it calls or ends. Only this time counts towards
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
