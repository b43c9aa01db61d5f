//! The broker: it verifies, decides, issues and records.
//!
//! Its layers, from the top, are `server`, `admin`, `audit`, `execution`, `identity` and `state`.
//! Each uses only those below it. The path of a call reads from the top of `execution/calls/mod.rs`,
//! and the attestation handshake from the top of `identity/attestation/mod.rs`.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod admin;
mod audit;
mod error;
mod execution;
mod failure;
mod identity;
mod master_key;
mod metrics;
mod paging;
mod server;
mod settings;
mod shared;
mod state;

use std::sync::Arc;

use surety_credentials::{Providers, Signer};
use tokio::sync::watch;

use crate::admin::Admin;
use crate::audit::Audit;
use crate::audit::sequencer::log_signer;
use crate::execution::Execution;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::server::load::Load;
use crate::shared::Shared;
use crate::state::State;

pub use surety_store::{Database, MasterKey, Server, Store, StoreError};

pub use admin::keys;
pub use admin::recovery::{Recovery, recover};
pub use error::StartError;
pub use identity::users::{ADMIN_ROLE, DEVELOPMENT_CLAIM};
pub use master_key::MasterKeySource;
pub use settings::{DatabaseSetting, Settings};
pub use state::root_keys::MasterKeyReader;

/// The layers, wired together.
pub struct Broker {
    settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    load: Load,
    stopping: watch::Sender<bool>,
    state: State,
    identity: Identity,
    execution: Execution,
    audit: Audit,
    admin: Admin,
}

impl Broker {
    pub async fn open(
        settings: Settings,
        database: &Database,
        master: &MasterKey,
        later_master: MasterKeyReader,
    ) -> Result<Self, StartError> {
        if settings.is_production() && settings.witness.would_go_back_with(database) {
            return Err(StartError::NoIndependentWitness);
        }
        let store = Store::open(database, master).await?;
        let (log_signer, signer) =
            (log_signer(&store).await?, Arc::new(Signer::load(&store).await?));
        let witnessed = settings.witness.furthest(&log_signer)?;
        let providers =
            Providers::new(&store, signer.clone(), settings.token_terms(), settings.egress());
        let shared = Shared {
            settings: Arc::new(settings),
            store,
            metrics: Arc::new(Metrics::new()),
            signer,
            providers: Arc::new(providers),
        };
        let state = State::new(&shared, later_master);
        let identity = Identity::new(&shared, &state).await?;
        let execution = Execution::new(&shared, &state, &identity);
        let audit = Audit::new(&shared, &state, &identity, &execution, log_signer)?;
        let admin = Admin::new(&shared, &state, &identity, &execution, &audit)?;
        audit.witnesses.check_database(&witnessed).await?;
        let Shared { settings, metrics, .. } = shared;
        let (load, stopping) = (Load::new(&settings, &metrics), watch::Sender::new(false));
        Ok(Self { settings, metrics, load, stopping, state, identity, execution, audit, admin })
    }
}
