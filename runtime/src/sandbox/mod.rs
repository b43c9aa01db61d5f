//! Compiling components, and running each on its own store with nothing but the host interface.

mod determinism;
mod events;
mod fetch;
mod guest;
mod memory;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use guest::{Agent, AgentPre, Guest};
use surety_base::{Code, Refusal, RunId, excerpt};
use surety_project::definition::Definition;
use surety_protocol::runtime::claim::RunStart;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Engine};

use crate::RuntimeError;
use crate::log::Log;
use crate::program::CallChannel;

const TURN: Duration = Duration::from_millis(5);

pub(crate) struct Sandbox {
    linker: Arc<Linker<Guest>>,
    /// Guests and compilation get threads of their own, so they cannot starve renewals or outcomes.
    pool: tokio::runtime::Handle,
    threads: Option<tokio::runtime::Runtime>,
    shows_logs: bool,
}

#[derive(Clone)]
pub(crate) struct Compiled {
    linked: AgentPre<Guest>,
    definition: Arc<Definition>,
}

impl Sandbox {
    pub(crate) fn new(shows_logs: bool) -> Result<Self, RuntimeError> {
        let mut config = Config::new();
        // Fuel, unlike time, runs out at the same instruction in every replay.
        config
            .epoch_interruption(true)
            .consume_fuel(true)
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        let mut linker = Linker::new(&Engine::new(&config).map_err(RuntimeError::unavailable)?);
        link(&mut linker).map_err(RuntimeError::unavailable)?;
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
            shows_logs,
        })
    }

    /// Always from the definition's own bytes: a cache on disk would be the host's to change.
    pub(crate) async fn compile(&self, definition: Arc<Definition>) -> Result<Compiled, Refusal> {
        let linker = self.linker.clone();
        let compiling = self.pool.spawn_blocking(move || {
            let component = Component::from_binary(
                linker.engine(),
                definition.component().unwrap_or_default(),
            )?;
            let linked = AgentPre::new(linker.instantiate_pre(&component)?)?;
            wasmtime::Result::<_>::Ok(Compiled { linked, definition })
        });
        compiling.await.unwrap_or_else(|crash| Err(crash.into())).map_err(|error| {
            let why = excerpt(&format!("{error:#}"), 500);
            Refusal::new(
                Code::InvalidComponent,
                format!("this is not a component of the world `surety:agent/agent@1.0.0`: {why}"),
            )
        })
    }

    pub(crate) fn pool(&self) -> &tokio::runtime::Handle {
        &self.pool
    }

    pub(crate) fn run(
        &self,
        compiled: &Compiled,
        run: &RunId,
        start: RunStart,
        channel: CallChannel,
    ) -> impl Future<Output = Result<String, Refusal>> + use<> {
        let log = Log::new(
            self.shows_logs.then(|| (compiled.definition.manifest().name.clone(), run.clone())),
        );
        // Tokio would otherwise make a channel that is ready say that it is not, at moments that no replay repeats.
        tokio::task::coop::unconstrained(guest::run(compiled.clone(), start, channel, log))
    }
}

fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    Agent::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    // Whatever could make one run of a guest differ from the next is replaced.
    linker.allow_shadowing(true);
    events::link(linker)?;
    fetch::link(linker)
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
