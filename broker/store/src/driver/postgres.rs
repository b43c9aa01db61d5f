use std::time::Duration;

use deadpool_postgres::{GenericClient, Manager, Pool, Runtime};
use surety_protocol::Secret;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Config, NoTls};

use super::{Row, Statement, Value};
use crate::StoreError;

const CONNECTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
const DIALECT: [(&str, &str); 9] = [
    ("{clustered}", ""),
    // Not `now()`, which stands still while a transaction waits for a lock.
    ("{now}", "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT"),
    ("{share}", "FOR SHARE"),
    ("{migration_lock}", "pg_advisory_xact_lock(hashtext('surety migrations'))"),
    ("{each}", "json_array_elements_text"),
    ("{json}", "::JSON"),
    ("{position}", "strpos"),
    ("{bytes}", "BYTEA"),
    ("{serial}", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
];

pub(crate) struct Postgres(Pool);

impl Postgres {
    pub(super) fn new(url: &Secret) -> Result<Self, StoreError> {
        let config: Config = url.expose().parse()?;
        let pool = Pool::builder(Manager::new(config, NoTls))
            .max_size(CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(PATIENCE))
            .create_timeout(Some(PATIENCE));
        pool.build().map(Self).map_err(StoreError::unavailable)
    }

    pub(super) async fn rows(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        let client = self.0.get().await.map_err(StoreError::unavailable)?;
        let rows = client.query(&prepare(&client, &statement).await?, &values(&statement)).await?;
        rows.iter().map(read).collect()
    }

    pub(super) async fn commit(&self, statements: Vec<Statement>) -> Result<(), StoreError> {
        let mut client = self.0.get().await.map_err(StoreError::unavailable)?;
        let transaction = client.transaction().await?;
        for statement in &statements {
            let prepared = prepare(&transaction, statement).await?;
            if transaction.execute(&prepared, &values(statement)).await? == 0 && statement.required
            {
                transaction.rollback().await?;
                return Err(StoreError::Conflict);
            }
        }
        Ok(transaction.commit().await?)
    }
}

async fn prepare(
    client: &impl GenericClient,
    statement: &Statement,
) -> Result<tokio_postgres::Statement, StoreError> {
    let types = statement.values.iter().map(|value| match value {
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
    });
    let types: Vec<Type> = types.collect();
    Ok(client.prepare_typed_cached(&statement.in_dialect(&DIALECT), &types).await?)
}

fn values(statement: &Statement) -> Vec<&(dyn ToSql + Sync)> {
    let values = statement.values.iter().map(|value| -> &(dyn ToSql + Sync) {
        match value {
            Value::Integer(value) => value,
            Value::Text(value) => value,
            Value::Bytes(value) => value,
        }
    });
    values.collect()
}

fn read(row: &tokio_postgres::Row) -> Result<Row, StoreError> {
    let values = row.columns().iter().enumerate().map(|(index, column)| match *column.type_() {
        Type::INT8 => row.try_get(index).map(Value::Integer),
        Type::BYTEA => row.try_get(index).map(Value::Bytes),
        _ => row.try_get(index).map(Value::Text),
    });
    Ok(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()))
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(&SqlState::T_R_DEADLOCK_DETECTED | &SqlState::T_R_SERIALIZATION_FAILURE) => {
                Self::Conflict
            }
            _ => Self::unavailable(error),
        }
    }
}
