//! The little that differs between the two databases.
//!
//! SQL is written once, with `$1` parameters and these words in braces: `now`,
//! `share` (a shared row lock), `migration_lock`, `each` and `json` (the rows of
//! a JSON list), `position` (of one text in another), `notify`, `bytes`, `serial` and `clustered`.

mod listener;
mod postgres;
mod server;
mod sqlite;

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use surety_protocol::{
    AgentName, Digest, EntryId, LeaseId, Name, PersonId, PurposeName, RevocationId, RunId,
    StandingId, TenantId, Timestamp, WaitId,
};

use tokio::sync::mpsc;

use crate::floor::Floor;
use crate::{Closure, Database, StoreError};
pub use server::Server;
pub(crate) use sqlite::make_whole;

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

/// The text is a constant, or made from the schema's names, so that no value can become syntax.
pub(crate) struct Statement {
    pub(crate) text: Cow<'static, str>,
    pub(crate) values: Vec<Value>,
    pub(crate) required: bool,
}

macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::driver::Statement { text: $text.into(), values: vec![$($value.into()),*], required: false }
    };
}
pub(crate) use sql;

impl Statement {
    /// Makes the commit depend on this finding or changing a row.
    pub(crate) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// `mark` is what stands before a parameter's number.
    fn in_dialect(&self, mark: char, words: &[(&str, &str)]) -> String {
        let (mut local, mut rest) =
            (String::with_capacity(self.text.len() * 2), self.text.as_ref());
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'$' | b'{')) {
            let (plain, special) = rest.split_at(at);
            local.push_str(plain);
            rest = match words.iter().find_map(|(word, it)| Some((it, special.strip_prefix(word)?)))
            {
                Some((word, after)) => {
                    local.push_str(word);
                    after
                }
                None => {
                    let (sign, after) = special.split_at(1);
                    local.push(if sign == "$" { mark } else { '{' });
                    after
                }
            };
        }
        local + rest
    }
}

pub(crate) enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Integer(_) => size_of::<i64>(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }
}

macro_rules! values {
    ($($type:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($it: $type) -> Self {
                $value
            }
        }
    )*};
    (text: $($type:ty),*) => {
        values! { $($type => |it| Self::Text(it.to_string());)* }
    };
}

values! {
    i64 => |it| Self::Integer(it);
    u64 => |it| Self::Integer(i64::try_from(it).unwrap_or(i64::MAX));
    u32 => |it| Self::Integer(it.into());
    Timestamp => |it| Self::Integer(it.unix_millis());
    Duration => |it| Self::Integer(i64::try_from(it.as_millis()).unwrap_or(i64::MAX / 2));
    String => |it| Self::Text(it);
    Vec<u8> => |it| Self::Bytes(it);
}
values!(text: &str, Digest, &TenantId, &RunId, &PersonId, &AgentName, &PurposeName, &EntryId, &WaitId, &StandingId, &RevocationId, &LeaseId, &Name);

/// A result row, read from left to right.
pub(crate) struct Row(std::vec::IntoIter<Value>);

const WRONG_COLUMN: StoreError = StoreError::Corrupt("a column");

impl Row {
    pub(crate) fn into_values(self) -> impl Iterator<Item = Value> {
        self.0
    }

    pub(crate) fn integer(&mut self) -> Result<i64, StoreError> {
        let Some(Value::Integer(value)) = self.0.next() else { return Err(WRONG_COLUMN) };
        Ok(value)
    }

    pub(crate) fn bytes(&mut self) -> Result<Vec<u8>, StoreError> {
        let Some(Value::Bytes(value)) = self.0.next() else { return Err(WRONG_COLUMN) };
        Ok(value)
    }

    pub(crate) fn text<T: FromStr>(&mut self) -> Result<T, StoreError> {
        let Some(Value::Text(value)) = self.0.next() else { return Err(WRONG_COLUMN) };
        value.parse().map_err(|_| WRONG_COLUMN)
    }

    pub(crate) fn time(&mut self) -> Result<Timestamp, StoreError> {
        self.integer().map(Timestamp::from_unix_millis)
    }
}

/// A list as one parameter, for `{each}`.
pub(crate) fn list(names: &[impl serde::Serialize]) -> Result<String, StoreError> {
    serde_json::to_string(names).map_err(|_| StoreError::Corrupt("a list"))
}

/// Words as one column, in which `{position}` finds a whole one.
pub(crate) fn spaced(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    words.into_iter().fold(" ".to_owned(), |text, word| format!("{text}{word} "))
}
