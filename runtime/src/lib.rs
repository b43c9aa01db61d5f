//! The runtime: it attests, runs agents in a sandbox, and sends their granted calls.
//!
//! A run reads from the top of `worker/mod.rs`.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod agent;
mod backoff;
pub mod broker;
mod capacity;
pub mod command;
mod config;
mod dispatch;
mod error;
mod executor;
mod gateway;
mod health;
mod http_call;
mod identity;
mod launcher;
mod listener;
mod log;
mod losses;
mod mcp_server;
mod process;
mod program;
mod prompt;
mod replay;
mod sandbox;
mod tool_schema;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use agent::{Agent, AgentCode};
use executor::Executor;
use futures_util::future::OptionFuture;
use identity::{Identities, Workload};
use process::Images;
use sandbox::Sandbox;
use surety_attestation::Attester;
use surety_base::AgentName;
use surety_project::archive::local::LocalPieces;
use surety_project::definition::Definition;
use surety_protocol::runtime::handshake::IssuedIdentity;
use tokio::sync::RwLock;
use tokio::time::timeout;

pub use config::{Config, configuration_digest};
pub use error::RuntimeError;
pub use gateway::{Gateway, GatewayConfig};
pub use replay::{ProcessReplay, Replayed, replay};

const STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Runtime {
    services: Arc<Services>,
    /// Definitions from local files, kept for as long as the runtime runs.
    preloaded: Vec<Arc<Agent>>,
    identity: IssuedIdentity,
    gateways: Vec<AgentName>,
}

/// What all runs share.
struct Services {
    identities: Identities,
    /// The identity with no digest, which can only find work and fetch definitions.
    own: Arc<Workload>,
    sandbox: Sandbox,
    /// Set on a machine that runs process agents.
    images: Option<Images>,
    /// On real hardware the host reads the log, and an agent may print any of its data.
    shows_logs: bool,
    executor: Executor,
    capacity: Arc<capacity::Capacity>,
    losses: losses::Losses,
    /// Each step under way holds this for reading.
    steps: RwLock<()>,
}

impl Runtime {
    /// Attests this machine. It holds no identity for any agent yet.
    pub async fn attest(
        config: &Config,
        attester: Arc<dyn Attester>,
    ) -> Result<Self, RuntimeError> {
        let images = if config.processes { Some(Images::start().await?) } else { None };
        let identities = Identities::new(config.clone(), attester);
        let (own, identity) = identities.add(None).await?;
        let services = Services {
            identities,
            own,
            images,
            shows_logs: identity.trust.simulated,
            sandbox: Sandbox::new(identity.trust.simulated)?,
            executor: Executor::default(),
            capacity: capacity::Capacity::new(capacity::Usage {
                runs: config.runs,
                workers: config.workers,
                waiting_bytes: config.waiting_bytes,
            }),
            losses: Default::default(),
            steps: RwLock::default(),
        };
        Ok(Self {
            services: Arc::new(services),
            preloaded: Vec::new(),
            identity,
            gateways: Vec::new(),
        })
    }

    pub fn identity(&self) -> &IssuedIdentity {
        &self.identity
    }

    /// It attests its definition when its first request comes.
    pub fn gateway(&mut self, config: GatewayConfig) -> Gateway {
        self.gateways.push(config.name.clone());
        Gateway::new(self.services.clone(), config)
    }

    /// Attests and compiles a definition from local files, ahead of its first run.
    pub async fn preload(
        &mut self,
        definition: Definition,
        pieces: &LocalPieces,
    ) -> Result<IssuedIdentity, RuntimeError> {
        let (agent, identity) = self.services.admit(definition, Some(pieces)).await?;
        if let AgentCode::Sequential(Err(reason)) = agent.code {
            return Err(RuntimeError::Refused(reason));
        }
        self.preloaded.push(Arc::new(agent));
        Ok(identity)
    }

    /// Claims and executes runs, through any outage of the broker. After `stop` it sees the
    /// calls under way through, so that none is left unknown. Other runtimes resume their runs.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), RuntimeError> {
        let mut dispatcher =
            dispatch::Dispatcher::new(self.services.clone(), &self.preloaded, self.gateways);
        let serving = async {
            let result = tokio::select! {
                never = dispatcher.run() => match never {},
                Some(failure) = OptionFuture::from(self.services.images.as_ref().map(Images::failure)) => Err(failure),
                () = stop => Ok(()),
            };
            // Never given back, so that no further step starts.
            std::mem::forget(timeout(STOP_TIMEOUT, self.services.steps.write()).await);
            result
        };
        tokio::select! {
            never = self.services.identities.keep_fresh() => match never {},
            never = self.services.watch_for_losses() => match never {},
            result = serving => result,
        }
    }
}
