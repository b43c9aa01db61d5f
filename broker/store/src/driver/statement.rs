//! Statements, their parameters, and the rows that they give.

use std::borrow::Cow;
use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use surety_base::{
    AgentName, Digest, EntryId, LeaseId, Name, PersonId, PurposeName, RevocationId, RunId,
    StandingId, TenantId, Timestamp, WaitId,
};

use crate::StoreError;

/// The text is a constant, or made from the schema's names, so that no value can become syntax.
#[derive(Clone)]
pub(crate) struct Statement {
    pub(crate) text: Cow<'static, str>,
    pub(crate) values: Vec<Value>,
    pub(crate) required: bool,
    /// Set for a statement in bulk, which runs for each so many values.
    pub(crate) width: Option<usize>,
}

macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::driver::Statement {
            text: $text.into(),
            values: vec![$($value.into()),*],
            required: false,
            width: None,
        }
    };
}
pub(crate) use sql;

/// One row of values for [`Statement::for_each`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { [$($crate::driver::Value::from($value)),*] };
}
pub(crate) use row;

impl Statement {
    /// One statement on PostgreSQL, however many rows there are. A query's rows each start with the number of the row
    /// that found them. An `INSERT` needs `{values}`, an `UPDATE` needs `{from_rows}`, and a `DELETE` needs `{using_rows}`.
    pub(crate) fn for_each<const N: usize>(
        text: &'static str,
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Self {
        Self { values: rows.into_iter().flatten().collect(), width: Some(N), ..sql!(text) }
    }

    /// Makes the commit depend on this finding or changing a row.
    pub(crate) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Whether a transaction keeps its rows.
    pub(super) fn is_a_question(&self) -> bool {
        !self.required && self.text.starts_with("SELECT")
    }

    /// The values for each time that it runs.
    pub(super) fn rows(&self) -> impl Iterator<Item = &[Value]> {
        let (width, times) = match self.width {
            Some(width) => (width, self.values.len() / width.max(1)),
            None => (self.values.len(), 1),
        };
        (0..times).filter_map(move |time| self.values.get(time * width..(time + 1) * width))
    }

    /// Each parameter's number after `mark`, with commas between them.
    pub(super) fn parameters(&self, mark: &str) -> String {
        let each = (1..=self.width.unwrap_or(0)).map(|number| format!("{mark}{number}"));
        each.collect::<Vec<_>>().join(", ")
    }

    /// `mark` is what stands before a parameter's number.
    pub(super) fn in_dialect(&self, mark: &str, words: &[&[(&str, &str)]]) -> String {
        let (mut local, mut rest) =
            (String::with_capacity(self.text.len() * 2), self.text.as_ref());
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'$' | b'{')) {
            let (plain, special) = rest.split_at(at);
            local.push_str(plain);
            let mut words = words.iter().copied().flatten();
            rest = match words.find_map(|(word, it)| Some((it, special.strip_prefix(word)?))) {
                Some((word, after)) => {
                    local.push_str(word);
                    after
                }
                None => {
                    let (sign, after) = special.split_at(1);
                    local.push_str(if sign == "$" { mark } else { sign });
                    after
                }
            };
        }
        local + rest
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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
        values! { $($type => |it| Self::Text(it.as_str().to_owned());)* }
    };
}

values! {
    i64 => |it| Self::Integer(it);
    u64 => |it| Self::Integer(i64::try_from(it).unwrap_or(i64::MAX));
    u32 => |it| Self::Integer(it.into());
    Timestamp => |it| Self::Integer(it.unix_millis());
    Duration => |it| Self::Integer(i64::try_from(it.as_millis()).unwrap_or(i64::MAX / 2));
    String => |it| Self::Text(it);
    &str => |it| Self::Text(it.to_owned());
    Digest => |it| Self::Text(it.into());
    Vec<u8> => |it| Self::Bytes(it);
}
values!(text: &TenantId, &RunId, &PersonId, &AgentName, &PurposeName, &EntryId, &WaitId, &StandingId, &RevocationId, &LeaseId, &Name);

/// A result row, read from left to right.
pub(crate) struct Row(pub(super) std::vec::IntoIter<Value>);

const WRONG_COLUMN: StoreError = StoreError::Corrupt("a column");

impl Row {
    pub(crate) fn into_values(self) -> impl Iterator<Item = Value> {
        self.0
    }

    pub(crate) fn integer(&mut self) -> Result<i64, StoreError> {
        let Some(Value::Integer(value)) = self.0.next() else { return Err(WRONG_COLUMN) };
        Ok(value)
    }

    pub(crate) fn count(&mut self) -> Result<u64, StoreError> {
        self.integer().map(i64::unsigned_abs)
    }

    /// The first column from a query in bulk: which of its rows of values found this.
    pub(crate) fn asked_by(&mut self) -> Result<usize, StoreError> {
        self.integer()?.try_into().map_err(|_| WRONG_COLUMN)
    }

    /// Sets the place of each row of values that a query in bulk has found something for.
    pub(super) fn fill<'a, T: 'a>(
        places: impl Iterator<Item = &'a mut T>,
        rows: Vec<Self>,
        read: impl Fn(&mut Self) -> Result<T, StoreError>,
    ) -> Result<(), StoreError> {
        let mut places: Vec<_> = places.collect();
        for mut row in rows {
            let place = places.get_mut(row.asked_by()?).ok_or(WRONG_COLUMN)?;
            **place = read(&mut row)?;
        }
        Ok(())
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
    let mut text = String::with_capacity(1024) + " ";
    // Writing to a string cannot fail.
    words.into_iter().for_each(|word| _ = write!(text, "{word} "));
    text
}
