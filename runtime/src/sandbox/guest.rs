//! The host's side of `surety:agent`, for one run.

use std::sync::Arc;

use surety_protocol::claim::RunStart;
use surety_protocol::definition::Definition;
use surety_protocol::journal::{CallResult, JournalEntry};
use surety_protocol::manifest::Limits;
use surety_protocol::{Code, Refusal, excerpt};
use tokio::sync::{mpsc, oneshot};
use wasmtime::component::ResourceTable;
use wasmtime::{Store, Trap};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Program;
use super::determinism::{self, Clock};
use super::memory::MemoryBudget;
use bindings::surety::agent::host::{Failure, Host};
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
const MAX_COPIED_BYTES: usize = 32 << 20;

/// A call that the guest waits in.
pub(crate) struct GuestCall {
    pub(crate) capability: String,
    pub(crate) arguments: String,
    reply: oneshot::Sender<JournalEntry>,
}

impl GuestCall {
    /// The guest sees nothing that is not in the journal.
    pub(crate) fn answer(self, entry: JournalEntry) {
        // If the guest has gone, its next event says why.
        let _ = self.reply.send(entry);
    }
}

pub(super) struct Guest {
    definition: Arc<Definition>,
    limits: Limits,
    steps: u64,
    calls: mpsc::Sender<GuestCall>,
    clock: Clock,
    memory: MemoryBudget,
    wasi: WasiCtx,
    handles: ResourceTable,
}

pub(super) async fn run(
    program: Program,
    start: RunStart,
    calls: mpsc::Sender<GuestCall>,
) -> Result<String, Refusal> {
    let (limits, clock) = (start.limits, Clock::starting(start.at));
    let mut handles = ResourceTable::new();
    handles.set_max_capacity(MAX_WASI_HANDLES);
    let guest = Guest {
        definition: program.definition,
        limits,
        steps: 0,
        calls,
        wasi: determinism::closed_world(&start.seed, &clock),
        clock,
        memory: MemoryBudget::new(&limits),
        handles,
    };
    let mut store = Store::new(program.linked.engine(), guest);
    store.limiter(|guest| &mut guest.memory);
    store.set_hostcall_fuel(MAX_COPIED_BYTES);
    store.epoch_deadline_async_yield_and_update(1);
    let returned = async {
        store.set_fuel(limits.fuel.get())?;

        let agent = program.linked.instantiate_async(&mut store).await?;
        agent.call_run(&mut store, &start.input).await
    };
    match returned.await.map_err(|error| reason(&error, &limits))? {
        Ok(output) => check_size("output", output.len(), &limits).map(|()| output),
        Err(message) => Err(Refusal::new(Code::AgentFailed, excerpt(&message, 4000))),
    }
}

impl Host for Guest {
    async fn call(
        &mut self,
        capability: String,
        arguments: String,
    ) -> wasmtime::Result<Result<String, Failure>> {
        check_size("call", capability.len() + arguments.len(), &self.limits)?;
        self.steps += 1;
        if self.steps > self.limits.steps.get() {
            let message = format!(
                "the agent made more calls than its `limits.steps`, {}",
                self.limits.steps.get()
            );
            return Err(Refusal::new(Code::StepLimit, message).into());
        }
        let (reply, answer) = oneshot::channel();
        let sent = self.calls.send(GuestCall { capability, arguments, reply }).await;
        sent.map_err(|_| wasmtime::format_err!("the run has stopped"))?;
        let entry = answer.await?;
        self.clock.advance_to(entry.at);
        Ok(match entry.result {
            CallResult::Reply(text) => Ok(text),
            CallResult::Failure(why) => {
                Err(Failure { code: why.code.to_string(), message: why.message })
            }
        })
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

fn check_size(what: &str, bytes: usize, limits: &Limits) -> Result<(), Refusal> {
    if bytes <= limits.message_bytes() {
        return Ok(());
    }
    let most = limits.message_kib.get();
    Err(Refusal::new(
        Code::MessageLimit,
        format!("the agent's {what} has {bytes} bytes, over its `limits.message_kib`, {most}"),
    ))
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
