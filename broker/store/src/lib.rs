//! The broker's durable state, on SQLite or PostgreSQL.
//!
//! Callers read, decide in pure code, and then commit a [`Change`] or a
//! [`RunChange`] that repeats what they read as conditions. If any no longer
//! holds, nothing is written, the commit fails with [`StoreError::Conflict`],
//! and the caller decides again. A commit that returns has reached the disk.
//!
//! This crate is internal to Surety. Its API may change in any release.

mod alias;
mod call;
mod change;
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
mod idempotency;
mod identity;
mod index_key;
mod installation;
mod item;
mod keys;
mod lease;
mod ledger;
mod log;
mod migration;
mod open_steps;
mod person;
mod person_names;
mod piece;
mod reason;
mod record;
mod rejection;
mod revocation;
mod rollback_guard;
mod run;
mod run_change;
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
mod wait;
mod webhook;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use driver::{Driver, sql};
use sealing::Keyring;
use surety_base::{Digest, TenantId, Timestamp};

pub use call::{CallGrant, FactSlot, Holder, StoredCall, WaitState};
pub use change::{Change, Committed};
pub use dependency::Dependency;
pub use driver::Server;
pub use entitlements::Entitlements;
pub use erasure::StoredHold;
pub use error::StoreError;
pub use experience::Tracking;
pub use gateway::GatewayCall;
pub use identity::IdentityRecord;
pub use index_key::{IndexKey, SearchTerm};
pub use installation::UnavailableReason;
pub use item::{ItemVersion, Slot, StoredItem};
pub use keys::KeyRecord;
pub use lease::{LeaseRecord, StoredLease};
pub use log::{Head, SEQUENCED_AT_ONCE};
pub use open_steps::OpenSteps;
pub use person_names::{Identified, Names};
pub use reason::Reason;
pub use revocation::{Lifetime, StoredRevocation};
pub use run::{Blocker, RunSpec, RunState, StoredRun};
pub use run_change::RunChange;
pub use run_search::{AgentKinds, Claimable, Viewer};
pub use sealing::MasterKey;
pub use secret::{Owner, SecretPlace, SecretRecord, StoredSecret};
pub use standing::StoredStanding;
pub use tenant::{Release, TenantHead};
pub use total::Total;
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
    /// It never changes once there is one.
    first_tenant: Arc<OnceLock<TenantId>>,
}

impl Store {
    /// Opens the database, and sets it up if it is new.
    pub async fn create(database: &Database, master: &MasterKey) -> Result<Self, StoreError> {
        let driver = Driver::connect(database, true)?;
        migration::migrate(&driver).await?;
        keys::create_root(&driver, master).await?;
        Self::unlock(driver, master).await
    }

    /// Opens a database that [`Self::create`] set up, so that a wrong path cannot start a second ledger.
    pub async fn open(database: &Database, master: &MasterKey) -> Result<Self, StoreError> {
        let driver = Driver::connect(database, false)?;
        migration::migrate(&driver).await?;
        Self::unlock(driver, master).await
    }

    async fn unlock(driver: Driver, master: &MasterKey) -> Result<Self, StoreError> {
        let keyring = keys::open_root(&driver, master).await?;
        Self { driver: Arc::new(driver), keyring: Arc::new(keyring), first_tenant: Arc::default() }
            .refuse_if_moved()
            .await
    }

    /// A digest that nobody outside can predict, for ids that must not be taken beforehand.
    pub fn secret_digest(&self, fields: &[&str]) -> Digest {
        Digest::of(self.keyring.keyed_hash(fields))
    }

    /// The database's clock, which decides every expiry.
    pub async fn now(&self) -> Result<Timestamp, StoreError> {
        let row = self.driver.row(sql!("SELECT {now}")).await?;
        row.ok_or(StoreError::Corrupt("the clock"))?.time()
    }
}
