//! The installation's own keys.

use zeroize::Zeroizing;

use crate::driver::{Statement, sql};
use crate::{Change, Store, StoreError};

/// Key material as it was read.
pub struct KeyRecord {
    pub material: Zeroizing<Vec<u8>>,
    name: String,
    sealed: Vec<u8>,
}

impl Store {
    /// Stores key material under `name`, unless something is stored there already.
    pub async fn put_key_once(&self, name: &str, key: &[u8]) -> Result<(), StoreError> {
        let sealed = self.keyring.wrapping.seal(&["key", name], key)?;
        self.driver
            .commit(vec![sql!(
                "INSERT INTO keys (name, sealed_key) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                name,
                sealed
            )])
            .await
    }

    pub async fn key(&self, name: &str) -> Result<KeyRecord, StoreError> {
        let row =
            self.driver.row(sql!("SELECT sealed_key FROM keys WHERE name = $1", name)).await?;
        let sealed = row.ok_or(StoreError::NotInitialised)?.bytes()?;
        Ok(KeyRecord {
            material: self.keyring.wrapping.open(&["key", name], &sealed)?,
            name: name.to_owned(),
            sealed,
        })
    }

    /// Commits with `entries`, which record it. Conflicts if the key has changed since it was read.
    pub async fn replace_key(
        &self,
        read: KeyRecord,
        key: &[u8],
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        let sealed = self.keyring.wrapping.seal(&["key", &read.name], key)?;
        let text = "UPDATE keys SET sealed_key = $3 WHERE name = $1 AND sealed_key = $2";
        self.change_keys(vec![sql!(text, read.name, read.sealed, sealed).required()], entries).await
    }

    pub(crate) async fn change_keys(
        &self,
        mut statements: Vec<Statement>,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        statements.extend(Change::statements_of(entries)?);
        self.driver.commit(statements).await
    }
}
