//! The little that differs between the two databases.
//!
//! SQL is written once, with `$1` parameters and the words in braces that each driver's `DIALECT` spells out.

mod batch;
mod clock;
mod commit;
mod connector;
mod intake;
mod postgres;
mod server;
mod sqlite;
mod statement;
mod time_slots;
mod total_rows;
mod totals;

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use crate::rollback_guard::RollbackGuard;
use crate::{Database, StoreError, UnavailableReason};

pub(crate) use commit::{ClaimState, Commit, RunCondition};
pub use server::Server;
pub(crate) use sqlite::make_whole;
pub(crate) use statement::{Row, Statement, Value, list, row, spaced, sql};
pub(crate) use total_rows::{TotalKey, TotalRows};

pub(crate) struct Driver {
    backend: Backend,
    pub(crate) known: Arc<Known>,
    pub(crate) rollback_guard: Arc<RollbackGuard>,
    closed: RwLock<Option<UnavailableReason>>,
    write_failed: AtomicBool,
}

/// What this broker brings to each transaction, and learns from it.
pub(crate) struct Known {
    pub(crate) clock: clock::Clock,
    pub(crate) totals: Arc<totals::Totals>,
    pub(crate) time_slots: time_slots::TimeSlots,
    /// Cleared once the table `totals` is known to be empty. Nothing adds to it.
    pub(crate) may_have_old_totals: AtomicBool,
}

impl Known {
    pub(crate) fn has_totals_of_format_1(&self) -> bool {
        self.may_have_old_totals.load(Ordering::Relaxed)
    }
}

enum Backend {
    Sqlite(sqlite::Sqlite),
    Postgres(Arc<postgres::Postgres>),
}

/// One moment of a database, for as long as it takes to read it all.
pub(crate) enum Snapshot {
    Sqlite(sqlite::Snapshot),
    Postgres(Box<postgres::Snapshot>),
}

impl Driver {
    pub(crate) fn connect(database: &Database, create: bool) -> Result<Self, StoreError> {
        let rollback_guard = Arc::<RollbackGuard>::default();
        let known = Arc::new(Known {
            clock: Default::default(),
            totals: totals::Totals::new().into(),
            time_slots: Default::default(),
            may_have_old_totals: true.into(),
        });
        let backend = match database {
            Database::Sqlite(path) => {
                Backend::Sqlite(sqlite::Sqlite::open(path, create, known.clone())?)
            }
            Database::Postgres(server) => Backend::Postgres(
                postgres::Postgres::new(server, rollback_guard.clone(), known.clone())?.into(),
            ),
        };
        Ok(Self {
            backend,
            known,
            rollback_guard,
            closed: RwLock::default(),
            write_failed: false.into(),
        })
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
        self.row(statement).await?.map_or(Ok(0), |mut row| row.count())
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
    pub(crate) async fn commit(&self, writes: Vec<Statement>) -> Result<(), StoreError> {
        self.submit(Commit { writes, ..Commit::default() }).await
    }

    /// Queues it behind the commits that came before, and waits until it is on disk.
    pub(crate) async fn submit(&self, mut commit: Commit) -> Result<(), StoreError> {
        self.check_open()?;
        let (turn, (done, result)) = (std::mem::take(&mut commit.turn), oneshot::channel());
        let job = batch::Job { ticket: self.known.totals.enqueue(&commit.totals), commit, done };
        match &self.backend {
            Backend::Sqlite(driver) => driver.enqueue(job),
            Backend::Postgres(driver) => driver.enqueue(job),
        }
        drop(turn);
        let result = result.await.map_err(StoreError::unavailable).flatten();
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
            Backend::Postgres(driver) => Box::pin(driver.connector.listen(channel, heard)).await,
        }
    }

    pub(crate) fn has_failed_to_write(&self) -> bool {
        self.write_failed.load(Ordering::Relaxed)
    }

    pub(crate) async fn columns_of(&self, table: &str) -> Result<Vec<String>, StoreError> {
        let text = match self.backend {
            Backend::Sqlite(_) => "SELECT name FROM pragma_table_info($1)",
            Backend::Postgres(_) => {
                "SELECT CAST(attname AS TEXT) FROM pg_attribute \
                WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"
            }
        };
        self.column(sql!(text, table)).await
    }

    /// The record in the one row that `select` finds by its key, if it finds one.
    pub(crate) async fn record<T: DeserializeOwned>(
        &self,
        select: Statement,
    ) -> Result<Option<T>, StoreError> {
        self.by_key(select)
            .await?
            .pop()
            .map(|mut row| crate::record::decode(&row.bytes()?))
            .transpose()
    }

    pub(crate) async fn empty_write_ahead_log(&self) -> Result<(), StoreError> {
        let Backend::Sqlite(_) = self.backend else { return Ok(()) };
        match self.count(sql!("PRAGMA wal_checkpoint(TRUNCATE)")).await? {
            0 => Ok(()),
            _ => Err(StoreError::Unavailable(
                "a long read, such as a backup, holds its write-ahead log: try again".into(),
            )),
        }
    }

    /// After a table with a serial column was filled with another database's rows.
    pub(crate) async fn resume_serial(&self, table: &str) -> Result<(), StoreError> {
        let Backend::Postgres(_) = self.backend else { return Ok(()) };
        let resume = format!(
            "SELECT setval(pg_get_serial_sequence('{table}', 'arrival'), MAX(arrival)) FROM {table}"
        );
        self.commit(vec![sql!(resume)]).await
    }

    pub(crate) async fn check_rollback(&self) -> Result<(), StoreError> {
        let verdict = match &self.backend {
            Backend::Sqlite(driver) if driver.is_replaced() => {
                Err(UnavailableReason::Replaced.into())
            }
            backend => {
                self.rollback_guard.check_rollback(|statement| backend.rows(statement)).await
            }
        };
        let closed = match verdict {
            Ok(()) => None,
            Err(StoreError::Closed(why)) => Some(why),
            Err(_) => return verdict,
        };
        *self.closed.write().unwrap_or_else(PoisonError::into_inner) = closed;
        verdict
    }

    fn check_open(&self) -> Result<(), UnavailableReason> {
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
