//! The host's side of `surety:agent`, for one run.

use std::sync::Arc;

use bindings::surety::agent::host::{Failure, Host};
use surety_base::{Code, Refusal, excerpt};
use surety_project::definition::Definition;
use surety_protocol::runtime::claim::RunStart;
use surety_protocol::runtime::limits::Limits;
use wasmtime::component::ResourceTable;
use wasmtime::{Store, Trap};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Compiled;
use super::determinism::{self, Clock};
use super::events::Alarm;
use super::fetch::Fetches;
use super::memory::MemoryBudget;
use crate::log::Log;
use crate::program::{Answer, CallChannel};

pub(super) use bindings::{Agent, AgentPre};

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        imports: { default: async | trappable },
        exports: { default: async },
    });
}

const MAX_WASI_HANDLES: usize = 10_000;
/// What one host call may copy out of the guest. Above any message limit, so that those get their own reason.
pub(super) const MAX_COPIED_BYTES: usize = 32 << 20;

pub(super) struct Guest {
    definition: Arc<Definition>,
    pub(super) channel: CallChannel,
    pub(super) clock: Clock,
    pub(super) alarm: Alarm,
    pub(super) fetches: Fetches,
    pub(super) handles: ResourceTable,
    log: Log,
    memory: MemoryBudget,
    wasi: WasiCtx,
}

pub(super) async fn run(
    compiled: Compiled,
    start: RunStart,
    channel: CallChannel,
    log: Log,
) -> Result<String, Refusal> {
    let (limits, clock) = (start.limits, Clock::starting(start.at));
    let mut handles = ResourceTable::new();
    handles.set_max_capacity(MAX_WASI_HANDLES);
    log.mute(channel.is_replaying());
    let guest = Guest {
        definition: compiled.definition,
        channel,
        wasi: determinism::closed_world(&start.seed, &clock, &log),
        clock,
        alarm: Alarm::default(),
        fetches: Fetches::new(&limits),
        handles,
        log,
        memory: MemoryBudget::new(&limits),
    };
    let mut store = Store::new(compiled.linked.engine(), guest);
    store.limiter(|guest| &mut guest.memory);
    store.set_hostcall_fuel(MAX_COPIED_BYTES);
    store.epoch_deadline_async_yield_and_update(1);
    let returned = async {
        store.set_fuel(limits.fuel.get())?;
        let agent = compiled.linked.instantiate_async(&mut store).await?;
        agent.call_run(&mut store, &start.input).await
    };
    match returned.await.map_err(|error| reason(&error, &limits))? {
        Ok(output) => store.data().channel.check_size("output", output.len()).map(|()| output),
        Err(message) => Err(Refusal::new(Code::AgentFailed, excerpt(&message, 4000))),
    }
}

impl Guest {
    pub(super) async fn through_door(
        &mut self,
        capability: String,
        arguments: String,
    ) -> wasmtime::Result<Answer> {
        self.channel.guest_memory = self.memory.used() + self.fetches.bytes_held();
        let answer = self.channel.call(capability, arguments).await?;
        self.clock.advance_to(answer.at);
        self.log.mute(self.channel.is_replaying());
        Ok(answer)
    }
}

impl Host for Guest {
    async fn call(
        &mut self,
        capability: String,
        arguments: String,
    ) -> wasmtime::Result<Result<String, Failure>> {
        let result = self.through_door(capability, arguments).await?.result;
        Ok(result.map_err(|why| Failure { code: why.code.to_string(), message: why.message }))
    }

    async fn prompt(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(self.definition.prompt().map(str::to_owned))
    }

    async fn file(&mut self, path: String) -> wasmtime::Result<Option<Vec<u8>>> {
        Ok(path.try_into().ok().and_then(|path| self.definition.file(&path)).map(<[u8]>::to_vec))
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

fn reason(error: &wasmtime::Error, limits: &Limits) -> Refusal {
    if let Some(limit) = error.downcast_ref::<Refusal>() {
        limit.clone()
    } else if error.downcast_ref() == Some(&Trap::OutOfFuel) {
        Refusal::new(
            Code::CpuLimit,
            format!("the agent used up its `limits.fuel`, {}", limits.fuel.get()),
        )
    } else {
        Refusal::new(
            Code::Trapped,
            format!("the agent crashed: {}", excerpt(&error.root_cause().to_string(), 500)),
        )
    }
}
