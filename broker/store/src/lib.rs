//! The broker's durable state, on SQLite or PostgreSQL.
//!
//! Callers read, decide in pure code, and then commit a [`Change`] or a
//! [`RunChange`] that repeats what they read as conditions. If any no longer
//! holds, nothing is written, the commit fails with [`StoreError::Conflict`],
//! and the caller decides again. A commit that returns has reached the disk.
//!
//! A call reads through a [`Reader`], which can answer from memory. Commits that are queued together share a transaction.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod activity;
mod alias;
mod cache;
mod call;
mod change;
mod compression;
mod copy;
mod dependency;
mod driver;
mod entitlements;
mod erasure;
mod error;
mod experience;
mod expiry;
mod forgetting;
mod gateway;
mod generations;
mod idempotency;
mod identity;
mod installation;
mod item;
mod keyed_lock;
mod keys;
mod lease;
mod listing;
mod live_text;
mod log;
mod master_key;
mod migration;
mod open_steps;
mod payload;
mod person;
mod person_names;
mod piece;
mod proposal;
mod reader;
mod reason;
mod record;
mod rejection;
mod resealing;
mod revocation;
mod revoked_work;
mod rollback_guard;
mod root_keys;
mod run;
mod run_change;
mod run_record;
mod run_row;
mod run_search;
mod sealing;
mod secret;
mod session;
mod standing;
mod tenant;
#[cfg(test)]
mod tests;
mod total;
mod transition;
mod unsettled;
mod wait;
mod webhook;
mod workload;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use driver::{Driver, sql};
use sealing::Keyring;
use surety_base::{Digest, TenantId, Timestamp};

pub use activity::{Activity, is_a_payment};
pub use call::{CallGrant, CallOutline, FactSlot, Holder, StoredCall, WaitState};
pub use change::{Change, Committed};
pub use dependency::Dependency;
pub use driver::Server;
pub use entitlements::Entitlements;
pub use erasure::StoredHold;
pub use error::StoreError;
pub use experience::Tracking;
pub use gateway::GatewayCall;
pub use generations::Generation;
pub use identity::IdentityRecord;
pub use installation::UnavailableReason;
pub use item::{ItemVersion, Slot, StoredItem};
pub use keyed_lock::{KeyedLock, Turn};
pub use keys::KeyRecord;
pub use lease::{LeaseRecord, StoredLease};
pub use listing::{Direction, RunSelection, Selection, Viewer, WaitSelection};
pub use log::{Head, IndexKey, SEQUENCED_AT_ONCE, SearchTerm, StoredCosignature};
pub use master_key::{KeyReply, KeyService, MasterKey};
pub use open_steps::OpenSteps;
pub use person_names::{Identified, Names};
pub use proposal::StoredProposal;
pub use reader::{Reader, Source};
pub use reason::Reason;
pub use revocation::{Lifetime, StoredRevocation};
pub use revoked_work::Work;
pub use root_keys::Laggard;
pub use run::{Blocker, RunSpec, RunState, Stopped, StoredRun};
pub use run_change::RunChange;
pub use run_search::{AgentKinds, Claimable};
pub use secret::{Owner, SecretPlace, SecretRecord, StoredSecret};
pub use standing::StoredStanding;
pub use tenant::{Release, TenantHead};
pub use wait::{NoteAct, StoredNote, StoredWait};
pub use webhook::Delivery;

/// Where the database is.
#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

#[derive(Clone)]
pub struct Store {
    driver: Arc<Driver>,
    keyring: Arc<Keyring>,
    caches: Arc<reader::Caches>,
    payloads: Arc<payload::PayloadCache>,
    /// It never changes once there is one.
    first_tenant: Arc<OnceLock<TenantId>>,
}

impl Store {
    /// Opens the database, and sets it up if it is new.
    pub async fn create(database: &Database, master: &MasterKey) -> Result<Self, StoreError> {
        let driver = Driver::connect(database, true)?;
        Self::upgrade(&driver, master).await?;
        root_keys::create(&driver, master).await?;
        Self::unlock(driver, master).await
    }

    /// Opens a database that [`Self::create`] set up, so that a wrong path cannot start a second ledger.
    pub async fn open(database: &Database, master: &MasterKey) -> Result<Self, StoreError> {
        let driver = Driver::connect(database, false)?;
        Self::upgrade(&driver, master).await?;
        Self::unlock(driver, master).await
    }

    /// As [`Self::open`], but it refuses an older schema, whose brokers may still be serving.
    pub async fn open_without_upgrading(
        database: &Database,
        master: &MasterKey,
    ) -> Result<Self, StoreError> {
        let driver = Driver::connect(database, false)?;
        match migration::version(&driver).await? {
            0 => Err(StoreError::NotInitialised),
            migration::LATEST => Self::unlock(driver, master).await,
            found => Err(StoreError::TooOld { found }),
        }
    }

    /// The earlier release cannot open the result, so a wrong master key must fail first.
    async fn upgrade(driver: &Driver, master: &MasterKey) -> Result<(), StoreError> {
        if (1..migration::LATEST).contains(&migration::version(driver).await?) {
            root_keys::check(driver, master).await?;
        }
        migration::migrate(driver).await
    }

    async fn unlock(driver: Driver, master: &MasterKey) -> Result<Self, StoreError> {
        let keyring = root_keys::open(&driver, master).await?;
        let store = Self {
            driver: Arc::new(driver),
            keyring: Arc::new(keyring),
            caches: Arc::new(reader::Caches::new()),
            payloads: Arc::new(payload::PayloadCache::new()),
            first_tenant: Arc::default(),
        };
        let store = store.refuse_if_moved().await?;
        store.look_for_totals_of_format_1().await?;
        Box::pin(store.upgrade_ledger()).await.map(|()| store)
    }

    /// A digest that nobody outside can predict, for ids that must not be taken beforehand.
    pub fn secret_digest(&self, fields: &[&str]) -> Digest {
        Digest::of(self.keyring.keyed_hash(fields))
    }

    /// The database's clock, which decides every expiry.
    pub async fn now(&self) -> Result<Timestamp, StoreError> {
        let row = self.driver.row(sql!("SELECT {now}")).await?;
        row.ok_or(StoreError::Corrupt("the clock"))?
            .time()
            .inspect(|now| self.driver.known.clock.note(*now))
    }
}
