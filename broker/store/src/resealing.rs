//! Moving what the wrapping key seals into the active generation, while brokers serve.

use crate::driver::{Statement, Value, sql};
use crate::sealing::split_generation;
use crate::{Store, StoreError};

const ROWS_AT_ONCE: u32 = 200;

struct Column {
    table: &'static str,
    name: &'static str,
    /// The table's primary key.
    key: &'static [&'static str],
    /// Chooses the rows that the wrapping key seals.
    condition: &'static str,
    /// A value's place is this word and the last so many columns of the key.
    /// Without one it cannot be sealed again, and its row is deleted.
    place: Option<(&'static str, usize)>,
}

const fn whole(
    table: &'static str,
    name: &'static str,
    word: &'static str,
    key: &'static [&'static str],
) -> Column {
    Column { table, name, key, condition: "1 = 1", place: Some((word, key.len())) }
}

const COLUMNS: [Column; 8] = [
    Column { condition: "name NOT LIKE 'root%'", ..whole("keys", "sealed_key", "key", &["name"]) },
    whole("secrets", "sealed_secret", "secret", &["tenant", "owner", "service"]),
    whole("leases", "sealed_lease", "lease", &["tenant", "id"]),
    whole("standing", "sealed_standing", "standing", &["tenant", "id"]),
    whole("people", "sealed_key", "person", &["tenant", "person"]),
    whole("runs", "sealed_key", "run", &["tenant", "run"]),
    Column {
        condition: "(tenant, entry) IN (SELECT tenant, entry FROM reasons)",
        place: Some(("ledger", 1)),
        ..whole("private_parts", "sealed_part", "", &["tenant", "entry"])
    },
    // A session's place holds its cookie, which only the browser has.
    Column { place: None, ..whole("sessions", "sealed_token", "", &["id"]) },
];

impl Store {
    /// One pass over every table. Returns how many values it found in an earlier generation. It leaves any that a broker changes meanwhile.
    pub async fn reseal(&self) -> Result<u64, StoreError> {
        let mut found = 0;
        for column in &COLUMNS {
            let mut after = Some(vec![String::new(); column.key.len()]);
            while let Some(last) = after.take() {
                let mut writes = Vec::new();
                for mut row in self.driver.rows(column.select(last)).await? {
                    let key =
                        column.key.iter().map(|_| row.text()).collect::<Result<Vec<_>, _>>()?;
                    writes.extend(self.resealed(column, &key, row.bytes()?)?);
                    after = Some(key);
                }
                found += writes.len() as u64;
                if !writes.is_empty() {
                    match self.driver.commit(writes).await {
                        // After a deadlock with a broker, the next pass finds them again.
                        Ok(()) | Err(StoreError::Conflict) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Ok(found)
    }

    /// SQLite's log would otherwise keep the values as they were sealed before.
    pub async fn empty_write_ahead_log(&self) -> Result<(), StoreError> {
        self.driver.empty_write_ahead_log().await
    }

    fn resealed(
        &self,
        column: &Column,
        key: &[String],
        sealed: Vec<u8>,
    ) -> Result<Option<Statement>, StoreError> {
        if sealed.is_empty() || split_generation(&sealed)?.0 >= self.keyring.generations.active() {
            return Ok(None);
        }
        let (Column { table, name, .. }, wrapping) = (column, &self.keyring.wrapping);
        let (columns, parameters) = column.key_with_parameters();
        let unchanged = format!("({columns}) = ({parameters}) AND {name} = ${}", key.len() + 1);
        let mut values: Vec<_> = key.iter().cloned().map(Value::from).collect();
        values.push(sealed.clone().into());
        let text = match column.place {
            None => format!("DELETE FROM {table} WHERE {unchanged}"),
            Some((word, fields)) => {
                let fields = key.iter().skip(key.len() - fields).map(String::as_str);
                let place: Vec<_> = [word].into_iter().chain(fields).collect();
                values.push(wrapping.seal(&place, &wrapping.open(&place, &sealed)?)?.into());
                format!("UPDATE {table} SET {name} = ${} WHERE {unchanged}", values.len())
            }
        };
        Ok(Some(Statement { values, ..sql!(text) }))
    }
}

impl Column {
    fn select(&self, after: Vec<String>) -> Statement {
        let (Self { table, name, condition, .. }, (key, parameters)) =
            (self, self.key_with_parameters());
        let text = format!(
            "SELECT {key}, {name} FROM {table} WHERE ({key}) > ({parameters}) AND {condition} ORDER BY {key} LIMIT {ROWS_AT_ONCE}"
        );
        Statement { values: after.into_iter().map(Value::from).collect(), ..sql!(text) }
    }

    fn key_with_parameters(&self) -> (String, String) {
        let parameters: Vec<_> = (1..=self.key.len()).map(|number| format!("${number}")).collect();
        (self.key.join(", "), parameters.join(", "))
    }
}
