use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{
    CachedStatement, Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior, params_from_iter,
};
use surety_base::sync::IgnorePoison;
use tokio::sync::{mpsc, oneshot};

use super::batch::{Batch, Job, Verdict};
use super::intake::Intake;
use super::{Known, Row, Statement, Value};
use crate::StoreError;

const READERS: usize = 4;
const QUEUE: usize = 1024;
const DIALECT: [(&str, &str); 15] = [
    ("{clustered}", " WITHOUT ROWID"),
    ("{now}", "CAST(ROUND(unixepoch('subsec') * 1000) AS INTEGER)"),
    // The one writer already orders every commit.
    ("{share}", ""),
    ("{update}", ""),
    ("{from_rows}", ""),
    ("{using_rows}", ""),
    ("{migration_lock}", "1"),
    ("{each}", "json_each"),
    ("{json}", ""),
    ("{look_up}", "CROSS JOIN"),
    ("{end_look_up}", ""),
    ("{position}", "instr"),
    // Any function of two values that does nothing.
    ("{notify}", "ifnull"),
    ("{bytes}", "BLOB"),
    ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT"),
];

struct Query {
    statement: Statement,
    done: oneshot::Sender<Result<Vec<Row>, StoreError>>,
}

/// The fields end in this order: connections that close at the same moment each leave the write-ahead log to the other.
pub(crate) struct Sqlite {
    path: PathBuf,
    inode: Option<u64>,
    /// For small reads, which are made on the caller's thread.
    at_hand: Mutex<Vec<Connection>>,
    /// Threads of its own. Tokio's pool grows to dozens under load, and each keeps the memory of its largest read.
    readers: mpsc::Sender<Query>,
    reading: Vec<Joined>,
    intake: Arc<Intake>,
    _writing: Joined,
}

/// So that the file is whole, with no write-ahead log beside it, once the driver is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Joined {
    fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self, StoreError> {
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
        Ok(Self(Some(thread.map_err(StoreError::unavailable)?)))
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

pub(crate) struct Snapshot(Arc<Mutex<Connection>>);

impl Sqlite {
    pub(super) fn open(path: &Path, create: bool, known: Arc<Known>) -> Result<Self, StoreError> {
        if !create && !path.exists() {
            return Err(StoreError::NotInitialised);
        }
        let connection = connect(path)?;
        // Calls rewrite the same pages, which a longer log copies to the file, and a larger cache reads, less often.
        connection
            .execute_batch("PRAGMA wal_autocheckpoint = 8000; PRAGMA cache_size = -12000;")?;
        let connections = || (0..READERS).map(|_| connect(path)).collect::<Result<Vec<_>, _>>();
        let (at_hand, for_threads) = (connections()?, connections()?);
        // The limits on requests bound the number of commits.
        let ((writer, jobs), (readers, queries)) =
            (mpsc::unbounded_channel(), mpsc::channel(QUEUE));
        let mut driver = Self {
            path: path.to_owned(),
            inode: inode_of(path),
            at_hand: at_hand.into(),
            readers,
            reading: Vec::new(),
            intake: Intake::new(writer),
            _writing: Joined::spawn("sqlite-writer", move || {
                write_until_closed(connection, jobs, &known)
            })?,
        };
        let queries = Arc::new(Mutex::new(queries));
        for connection in for_threads {
            let queries = queries.clone();
            let reading = move || read_until_closed(&connection, &queries);
            driver.reading.push(Joined::spawn("sqlite-reader", reading)?);
        }
        Ok(driver)
    }

    /// It would otherwise go on acknowledging what the next start will not find.
    pub(super) fn is_replaced(&self) -> bool {
        inode_of(&self.path) != self.inode
    }

    pub(super) async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        let (done, rows) = oneshot::channel();
        self.readers.send(Query { statement, done }).await.map_err(StoreError::unavailable)?;
        rows.await.map_err(StoreError::unavailable)?
    }

    /// On this thread, since handing a small read to another costs more than the read. `None` if no connection is free.
    pub(super) fn rows_at_once(
        &self,
        statement: &Statement,
    ) -> Option<Result<Vec<Row>, StoreError>> {
        let pool = || self.at_hand.locked();
        // The one used last comes first, as its cache is warm.
        let connection = pool().pop()?;
        let rows = read(&connection, statement);
        pool().push(connection);
        Some(rows.map_err(Into::into))
    }

    pub(super) fn enqueue(&self, job: Job) {
        self.intake.add(job);
    }
}

impl Snapshot {
    pub(super) fn of(path: &Path, alone: bool) -> Result<Self, StoreError> {
        let connection = connect(path)?;
        connection.busy_timeout(Duration::from_secs(1))?;
        // In WAL mode every open connection holds a shared lock, and this mode keeps the exclusive one.
        let begin = if alone {
            "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT"
        } else {
            "BEGIN"
        };
        match connection.execute_batch(begin) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                Err(StoreError::InUse)
            }
            begun => Ok(begun.map(|()| Self(Arc::new(connection.into())))?),
        }
    }

    pub(super) fn rows(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        Ok(read(&self.0.locked(), statement)?)
    }

    pub(super) async fn stream(
        &self,
        select: String,
        rows: mpsc::Sender<Row>,
    ) -> Result<(), StoreError> {
        let connection = self.0.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let connection = connection.locked();
            connection
                .prepare(&select)?
                .query_map([], |row| read_row(row, None))?
                .try_for_each(|row| rows.blocking_send(row?).map_err(StoreError::unavailable))
        });
        reading.await.map_err(StoreError::unavailable)?
    }
}

/// Moves the write-ahead log into the file, and removes it. Closing does that too, but says nothing if it fails.
pub(crate) fn make_whole(path: &Path) -> Result<(), StoreError> {
    let mode: String =
        connect(path)?.query_row("PRAGMA journal_mode = DELETE", [], |row| row.get(0))?;
    if mode == "delete" { Ok(()) } else { Err(StoreError::InUse) }
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|it| it.ino())
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(160);
    // A reader's cache is emptied by each commit, and the system has the pages anyway.
    connection.execute_batch("PRAGMA cache_size = -500;")?;
    // FULL, because with less a power cut can lose an acknowledged commit.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
    // So that an erased key does not stay in a free page.
    connection.execute_batch("PRAGMA secure_delete = ON;")?;
    // Savepoints' journals and the lists of `IN` would otherwise go to temporary files.
    connection.execute_batch("PRAGMA temp_store = MEMORY;")?;
    Ok(connection)
}

/// Commits whatever has queued with one sync, and waits for no timer.
fn write_until_closed(
    mut connection: Connection,
    mut queue: mpsc::UnboundedReceiver<Vec<Job>>,
    known: &Known,
) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        let mut batches = Vec::new();
        jobs.drain(..).flatten().for_each(|job| Batch::join(&mut batches, job));
        let results = transact(&mut connection, &batches, known)
            .unwrap_or_else(|error| batches.iter().map(|_| Err(error.clone())).collect());
        batches.into_iter().zip(results).for_each(|(batch, result)| batch.finish(known, result));
    }
}

fn transact(
    connection: &mut Connection,
    batches: &[Batch],
    known: &Known,
) -> Result<Vec<Result<Verdict, StoreError>>, StoreError> {
    let mut transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut results = Vec::new();
    for batch in batches {
        // A savepoint copies each page that it changes, so it is only for a batch whose conflict must not undo others.
        if batch.is_shared() || batches.len() == 1 {
            results.push(Ok(write(&transaction, batch, known)?));
            continue;
        }
        let savepoint = transaction.savepoint()?;
        let result = write(&savepoint, batch, known);
        match result {
            Ok(_) => savepoint.commit()?,
            // Fails if SQLite has undone the whole transaction, as it may on a full disk.
            Err(_) => savepoint.finish()?,
        }
        results.push(result);
    }
    transaction.commit()?;
    Ok(results)
}

fn write(connection: &Connection, batch: &Batch, known: &Known) -> Result<Verdict, StoreError> {
    let (conditions, mut answers) = (batch.conditions(), Vec::new());
    for statement in conditions.statements(known) {
        match statement.is_a_question() {
            true => answers.push(read(connection, &statement)?),
            false => execute(connection, &statement)?,
        }
    }
    let (verdict, writes) = conditions.judge(known, answers)?;
    writes.iter().try_for_each(|statement| execute(connection, statement))?;
    Ok(verdict)
}

fn execute(connection: &Connection, statement: &Statement) -> Result<(), StoreError> {
    let mut prepared = prepare(connection, statement)?;
    for values in statement.rows().map(params_from_iter) {
        let touched = match prepared.column_count() {
            0 => prepared.execute(values)? > 0,
            _ => prepared.exists(values)?,
        };
        if statement.required && !touched {
            return Err(StoreError::Conflict);
        }
    }
    Ok(())
}

fn prepare<'a>(
    connection: &'a Connection,
    statement: &Statement,
) -> rusqlite::Result<CachedStatement<'a>> {
    let values = match statement.text.contains("{values}") {
        true => format!("VALUES ({})", statement.parameters("?")),
        false => String::new(),
    };
    connection.prepare_cached(&statement.in_dialect("?", &[&DIALECT, &[("{values}", &values)]]))
}

fn read_until_closed(connection: &Connection, queries: &Mutex<mpsc::Receiver<Query>>) {
    let next = || queries.locked().blocking_recv();
    for query in std::iter::from_fn(next).filter(|query| !query.done.is_closed()) {
        let _ = query.done.send(read(connection, &query.statement).map_err(Into::into));
    }
}

fn read(connection: &Connection, statement: &Statement) -> rusqlite::Result<Vec<Row>> {
    let (mut prepared, mut found) = (prepare(connection, statement)?, Vec::new());
    for (number, values) in (0..).zip(statement.rows()) {
        let mut rows = prepared.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            found.push(read_row(row, statement.width.map(|_| number))?);
        }
    }
    Ok(found)
}

fn read_row(row: &rusqlite::Row, asked_by: Option<i64>) -> rusqlite::Result<Row> {
    let values = (0..row.as_ref().column_count()).map(|column| match row.get_ref(column)? {
        ValueRef::Integer(value) => Ok(Value::Integer(value)),
        ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.to_vec())),
        _ => row.get(column).map(Value::Text),
    });
    let values = asked_by.map(|number| Ok(Value::Integer(number))).into_iter().chain(values);
    Ok(Row(values.collect::<rusqlite::Result<Vec<_>>>()?.into_iter()))
}

impl ToSql for Value {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(value) => value.to_sql(slot),
            Self::Text(value) => value.to_sql(slot),
            Self::Bytes(value) => value.to_sql(slot),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
