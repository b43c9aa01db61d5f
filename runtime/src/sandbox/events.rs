//! Waiting, in the same order in every replay. Whenever a guest waits, its finished requests are
//! answered one after another. Time moves only if it then still has nothing to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime::{Result, format_err};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::bindings::io::poll;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::determinism::{Clock, TICK_NANOS};
use super::guest::Guest;

const NEVER: u64 = u64::MAX;

/// The earliest deadline among the timers that were just found not to be due.
#[derive(Clone, Default)]
pub(super) struct Alarm(Arc<AtomicU64>);

struct Timer {
    deadline: u64,
    clock: Clock,
    alarm: Alarm,
}

pub(super) fn link(linker: &mut Linker<Guest>) -> Result<()> {
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    poll::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}

#[wasmtime_wasi::async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        if self.clock.elapsed() < self.deadline {
            self.alarm.0.fetch_min(self.deadline, Ordering::Relaxed);
            std::future::pending().await
        }
    }
}

impl monotonic_clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        self.clock.pass(TICK_NANOS);
        Ok(self.clock.elapsed())
    }

    fn resolution(&mut self) -> Result<u64> {
        Ok(TICK_NANOS)
    }

    fn subscribe_instant(&mut self, deadline: u64) -> Result<Resource<DynPollable>> {
        let timer = self.handles.push(Timer {
            deadline,
            clock: self.clock.clone(),
            alarm: self.alarm.clone(),
        })?;
        subscribe(&mut self.handles, timer)
    }

    fn subscribe_duration(&mut self, nanos: u64) -> Result<Resource<DynPollable>> {
        self.subscribe_instant(self.clock.elapsed().saturating_add(nanos))
    }
}

impl poll::Host for Guest {
    async fn poll(&mut self, pollables: Vec<Resource<DynPollable>>) -> Result<Vec<u32>> {
        loop {
            self.answer_fetches().await?;
            self.alarm.0.store(NEVER, Ordering::Relaxed);
            let borrowed = pollables.iter().map(|it| Resource::new_borrow(it.rep())).collect();
            if let Some(ready) = poll::Host::poll(&mut self.handles, borrowed).now_or_never() {
                return ready;
            }
            let nanos = match self.alarm.0.load(Ordering::Relaxed) {
                NEVER => return Err(format_err!("it waits for something that can never happen")),
                deadline => deadline.saturating_sub(self.clock.elapsed()),
            };
            self.channel.sleep(Duration::from_nanos(nanos)).await;
            self.clock.pass(nanos);
        }
    }
}

impl poll::HostPollable for Guest {
    async fn block(&mut self, pollable: Resource<DynPollable>) -> Result<()> {
        poll::Host::poll(self, vec![pollable]).await.map(drop)
    }

    async fn ready(&mut self, pollable: Resource<DynPollable>) -> Result<bool> {
        self.answer_fetches().await?;
        self.clock.pass(TICK_NANOS);
        poll::HostPollable::ready(&mut self.handles, pollable).await
    }

    fn drop(&mut self, pollable: Resource<DynPollable>) -> Result<()> {
        poll::HostPollable::drop(&mut self.handles, pollable)
    }
}
