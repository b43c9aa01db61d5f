//! Finding work, preparing its agents, and giving each claimed run a worker.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use surety_base::{AgentName, Digest, RunId};
use surety_protocol::runtime::claim::{ClaimRequest, REPLAY_VERSION, WorkQuery};
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use crate::agent::{Agent, AgentCode};
use crate::backoff::Backoff;
use crate::{RuntimeError, Services, worker};

/// Beyond this many, the agents that have been idle longest are dropped.
const KEPT_AGENTS: usize = 128;
/// The same for process agents, whose files take much memory.
const KEPT_PROCESS_AGENTS: usize = 8;
const CONCURRENT_PREPARATIONS: usize = 8;
const RETRY_PREPARATION: Duration = Duration::from_secs(3);

pub(crate) struct Dispatcher {
    services: Arc<Services>,
    gateways: Vec<AgentName>,
    agents: HashMap<Digest, (Arc<Agent>, Instant)>,
    tasks: JoinSet<Option<Agent>>,
    running: HashMap<Id, RunId>,
    preparing: HashMap<Id, Digest>,
}

impl Dispatcher {
    pub(crate) fn new(
        services: Arc<Services>,
        preloaded: &[Arc<Agent>],
        gateways: Vec<AgentName>,
    ) -> Self {
        let agents =
            preloaded.iter().map(|agent| (agent.digest, (agent.clone(), Instant::now()))).collect();
        let (tasks, running, preparing) = Default::default();
        Self { services, gateways, agents, tasks, running, preparing }
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            match self.turn().await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    if backoff.is_fresh() {
                        tracing::warn!("no work can be taken: {error}");
                    }
                    backoff.pause().await;
                }
            }
        }
    }

    /// Waits until the broker has work or a task ends, and acts on that.
    async fn turn(&mut self) -> Result<(), RuntimeError> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.note(ended);
        }
        let ignoring = self.preparing.values().copied().collect();
        let query = &WorkQuery {
            replay_version: REPLAY_VERSION,
            holding: self.holding(),
            ignoring,
            gateways: self.gateways.clone(),
            users_at_limit: self.services.capacity.users_at_limit(),
        };
        let services = self.services.clone();
        let (capacity, has_room) = (&services.capacity, services.capacity.has_room());
        // Dropping the request costs its connection, so only a change to what it would ask ends it.
        let changed = async {
            while capacity.has_room() == has_room
                && capacity.users_at_limit() == query.users_at_limit
            {
                capacity.freed.notified().await;
            }
        };
        let work = services
            .identities
            .ask(&services.own, |broker| async move { broker.work(query).await });
        let work = tokio::select! {
            work = work, if has_room => work?,
            () = changed, if !has_room || !query.users_at_limit.is_empty() => return Ok(()),
            Some(ended) = self.tasks.join_next_with_id() => {
                self.note(ended);
                return Ok(());
            }
        };
        let mut progress = work.digests.is_empty();
        let mut result = Ok(());
        // One claim for each digest in a turn, so that a busy agent starves no other.
        for digest in work.digests {
            match self.take(digest).await {
                Ok(taken) => progress |= taken,
                Err(error) => result = Err(error),
            }
        }
        if !progress {
            result?;
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Starts a run of `digest`, or starts to prepare it. False if there is no room or no run.
    async fn take(&mut self, digest: Digest) -> Result<bool, RuntimeError> {
        let Some((agent, used)) = self.agents.get_mut(&digest) else {
            return Ok(self.prepare(digest));
        };
        let Some(worker) = self.services.capacity.reserve() else { return Ok(false) };
        *used = Instant::now();
        let agent = agent.clone();
        let request = &ClaimRequest {
            replay_version: REPLAY_VERSION,
            holding: self.holding(),
            gateways: self.gateways.clone(),
            users_at_limit: self.services.capacity.users_at_limit(),
        };
        let claim = self
            .services
            .identities
            .ask(&agent.workload, |broker| async move { broker.claim(request).await });
        let Some(claim) = claim.await? else { return Ok(false) };
        let (services, run) = (self.services.clone(), claim.id.run.clone());
        let seat = services.capacity.seat(worker, claim.user.clone());
        let task = self.tasks.spawn(async move {
            worker::execute(&services, &agent, claim, Some(seat), None).await;
            None
        });
        self.running.insert(task.id(), run);
        Ok(true)
    }

    fn prepare(&mut self, digest: Digest) -> bool {
        if self.preparing.len() >= CONCURRENT_PREPARATIONS {
            return false;
        }
        let services = self.services.clone();
        let task = self.tasks.spawn(async move {
            match async { services.admit(services.fetch(digest).await?, None).await }.await {
                Ok((agent, _)) => Some(agent),
                Err(error) => {
                    tracing::warn!(%digest, "the agent cannot be prepared: {error}");
                    sleep(RETRY_PREPARATION).await;
                    None
                }
            }
        });
        self.preparing.insert(task.id(), digest);
        true
    }

    fn note(&mut self, ended: Result<(Id, Option<Agent>), JoinError>) {
        let (id, prepared) = ended.unwrap_or_else(|crash| (crash.id(), None));
        self.running.remove(&id);
        if self.preparing.remove(&id).is_none() {
            return;
        }
        // A preparation may have failed for lack of memory.
        let kept_processes = if prepared.is_some() { KEPT_PROCESS_AGENTS } else { 0 };
        self.drop_idle(kept_processes, |agent| matches!(agent.code, AgentCode::Process(_)));
        self.drop_idle(KEPT_AGENTS, |_| true);
        self.agents.extend(prepared.map(|agent| (agent.digest, (Arc::new(agent), Instant::now()))));
    }

    /// One that a worker or the preloaded list still holds is not idle.
    fn drop_idle(&mut self, kept: usize, counts: impl Fn(&Agent) -> bool) {
        let idle = self
            .agents
            .values()
            .filter(|(agent, _)| Arc::strong_count(agent) == 1 && counts(agent));
        let mut idle: Vec<_> = idle.map(|(agent, used)| (Reverse(*used), agent.digest)).collect();
        idle.sort();
        idle.iter().skip(kept).for_each(|(_, digest)| drop(self.agents.remove(digest)));
    }

    fn holding(&self) -> Vec<RunId> {
        self.running.values().cloned().collect()
    }
}
