//! The little that differs between the two databases.
//!
//! SQL is written once, with `$1` parameters and these words in braces: `now`,
//! `share` (a shared row lock), `migration_lock`, `each` and `json` (the rows of
//! a JSON list), `position` (of one text in another), `notify`, `bytes`, `serial` and `clustered`.

mod listener;
mod postgres;
mod server;
mod sqlite;
mod statement;

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use tokio::sync::mpsc;

use crate::floor::Floor;
use crate::{Closure, Database, StoreError};
pub use server::Server;
pub(crate) use sqlite::make_whole;
pub(crate) use statement::{Row, Statement, Value, list, spaced, sql};

pub(crate) struct Driver {
    backend: Backend,
    pub(crate) floor: Arc<Floor>,
    closed: RwLock<Option<Closure>>,
    write_failed: AtomicBool,
}

enum Backend {
    Sqlite(sqlite::Sqlite),
    Postgres(Box<postgres::Postgres>),
}

/// One moment of a database, for as long as it takes to read it all.
pub(crate) enum Snapshot {
    Sqlite(sqlite::Snapshot),
    Postgres(Box<postgres::Snapshot>),
}

impl Driver {
    pub(crate) fn connect(database: &Database, create: bool) -> Result<Self, StoreError> {
        let floor = Arc::<Floor>::default();
        let backend = match database {
            Database::Sqlite(path) => Backend::Sqlite(sqlite::Sqlite::open(path, create)?),
            Database::Postgres(server) => {
                Backend::Postgres(postgres::Postgres::new(server, floor.clone())?.into())
            }
        };
        Ok(Self { backend, floor, closed: RwLock::default(), write_failed: false.into() })
    }

    pub(crate) async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        self.check_open()?;
        self.backend.rows(statement).await
    }

    pub(crate) async fn row(&self, statement: Statement) -> Result<Option<Row>, StoreError> {
        Ok(self.rows(statement).await?.pop())
    }

    /// For a query that finds a few small rows by their keys.
    pub(crate) async fn by_key(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        self.check_open()?;
        match &self.backend {
            Backend::Sqlite(driver) if let Some(rows) = driver.rows_at_once(&statement) => rows,
            backend => backend.rows(statement).await,
        }
    }

    pub(crate) async fn count(&self, statement: Statement) -> Result<u64, StoreError> {
        Ok(self.row(statement).await?.map_or(Ok(0), |mut row| row.integer())?.unsigned_abs())
    }

    pub(crate) async fn records<T: serde::de::DeserializeOwned>(
        &self,
        statement: Statement,
    ) -> Result<Vec<T>, StoreError> {
        self.rows(statement)
            .await?
            .iter_mut()
            .map(|row| crate::record::decode(&row.bytes()?))
            .collect()
    }

    pub(crate) async fn column<T: FromStr>(
        &self,
        statement: Statement,
    ) -> Result<Vec<T>, StoreError> {
        self.rows(statement).await?.iter_mut().map(Row::text).collect()
    }

    pub(crate) async fn pairs<A: FromStr, B: FromStr>(
        &self,
        statement: Statement,
    ) -> Result<Vec<(A, B)>, StoreError> {
        self.rows(statement).await?.iter_mut().map(|row| Ok((row.text()?, row.text()?))).collect()
    }

    /// Runs all the statements in order, or none if a required one touches no row.
    pub(crate) async fn commit(&self, statements: Vec<Statement>) -> Result<(), StoreError> {
        self.check_open()?;
        let result = match &self.backend {
            Backend::Sqlite(driver) => driver.commit(statements).await,
            Backend::Postgres(driver) => Box::pin(driver.commit(statements)).await,
        };
        if !matches!(result, Err(StoreError::Conflict)) {
            self.write_failed.store(result.is_err(), Ordering::Relaxed);
        }
        result
    }

    /// Hears what `{notify}` sends on this channel. On SQLite there is no other broker to hear.
    pub(crate) async fn listen(
        &self,
        channel: &str,
        heard: impl Fn(&str),
    ) -> Result<(), StoreError> {
        match &self.backend {
            Backend::Sqlite(_) => std::future::pending().await,
            Backend::Postgres(driver) => Box::pin(driver.server.listen(channel, heard)).await,
        }
    }

    pub(crate) fn has_failed_to_write(&self) -> bool {
        self.write_failed.load(Ordering::Relaxed)
    }

    /// After a table with a serial column was filled with another database's rows.
    pub(crate) async fn resume_serial(&self, table: &str) -> Result<(), StoreError> {
        match &self.backend {
            Backend::Sqlite(_) => Ok(()),
            Backend::Postgres(driver) => driver.resume_serial(table).await,
        }
    }

    pub(crate) async fn vet(&self) -> Result<(), StoreError> {
        let verdict = match &self.backend {
            Backend::Sqlite(driver) if driver.is_replaced() => Err(Closure::Replaced.into()),
            backend => self.floor.vet(|statement| backend.rows(statement)).await,
        };
        let closed = match verdict {
            Ok(()) => None,
            Err(StoreError::Closed(why)) => Some(why),
            Err(_) => return verdict,
        };
        *self.closed.write().unwrap_or_else(PoisonError::into_inner) = closed;
        verdict
    }

    fn check_open(&self) -> Result<(), Closure> {
        self.closed.read().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }
}

impl Backend {
    async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(driver) => driver.rows(statement).await,
            // Its future is large, and would otherwise be a part of every caller's.
            Self::Postgres(driver) => Box::pin(driver.rows(statement)).await,
        }
    }
}

impl Snapshot {
    /// With `alone`, an SQLite file must be open nowhere else, and can be written.
    pub(crate) async fn of(database: &Database, alone: bool) -> Result<Self, StoreError> {
        Ok(match database {
            Database::Sqlite(path) => Self::Sqlite(sqlite::Snapshot::of(path, alone)?),
            Database::Postgres(server) => {
                Self::Postgres(postgres::Snapshot::of(server).await?.into())
            }
        })
    }

    pub(crate) async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(snapshot) => snapshot.rows(&statement),
            Self::Postgres(snapshot) => snapshot.rows(statement).await,
        }
    }

    pub(crate) async fn stream(
        &self,
        select: String,
        rows: mpsc::Sender<Row>,
    ) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(snapshot) => snapshot.stream(select, rows).await,
            Self::Postgres(snapshot) => snapshot.stream(select, rows).await,
        }
    }
}
