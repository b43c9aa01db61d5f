//! The little that differs between the two databases.
//!
//! SQL is written once, with `$1` parameters and these words in braces: `now`,
//! `share` (a shared row lock), `migration_lock`, `each` and `json` (the rows of
//! a JSON list), `position` (of one text in another), `bytes`, `serial` and `clustered`.

mod postgres;
mod sqlite;

use std::str::FromStr;
use std::time::Duration;

use surety_protocol::{
    AgentName, Digest, EntryId, LeaseId, Name, PersonId, PurposeName, RevocationId, RunId,
    StandingId, TenantId, Timestamp, WaitId,
};

use crate::{Database, StoreError};

pub(crate) enum Driver {
    Sqlite(sqlite::Sqlite),
    Postgres(postgres::Postgres),
}

impl Driver {
    pub(crate) fn connect(database: &Database, create: bool) -> Result<Self, StoreError> {
        match database {
            Database::Sqlite(path) => sqlite::Sqlite::open(path, create).map(Self::Sqlite),
            Database::Postgres(url) => postgres::Postgres::new(url).map(Self::Postgres),
        }
    }

    pub(crate) async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(driver) => driver.rows(statement).await,
            Self::Postgres(driver) => driver.rows(statement).await,
        }
    }

    pub(crate) async fn row(&self, statement: Statement) -> Result<Option<Row>, StoreError> {
        Ok(self.rows(statement).await?.pop())
    }

    /// Runs all the statements in order, or none if a required one touches no row.
    pub(crate) async fn commit(&self, statements: Vec<Statement>) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(driver) => driver.commit(statements).await,
            Self::Postgres(driver) => driver.commit(statements).await,
        }
    }
}

/// The text is always a constant, so that no value can become syntax.
pub(crate) struct Statement {
    pub(crate) text: &'static str,
    pub(crate) values: Vec<Value>,
    pub(crate) required: bool,
}

macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::driver::Statement { text: $text, values: vec![$($value.into()),*], required: false }
    };
}
pub(crate) use sql;

impl Statement {
    /// Makes the commit depend on this finding or changing a row.
    pub(crate) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    fn in_dialect(&self, words: &[(&str, &str)]) -> String {
        words.iter().fold(self.text.to_owned(), |text, (word, local)| text.replace(word, local))
    }
}

pub(crate) enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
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
