//! The installation's own keys.

use zeroize::Zeroizing;

use crate::driver::{Driver, Statement, sql};
use crate::sealing::{Keyring, SealingKey};
use crate::{Change, MasterKey, Store, StoreError};

/// The root key is stored once under each master key, in rows whose names start with this.
const ROOT: &str = "root";
const ROOT_PLACE: [&str; 2] = ["key", ROOT];

/// Key material as it was read.
pub struct KeyRecord {
    pub material: Zeroizing<Vec<u8>>,
    name: String,
    sealed: Vec<u8>,
}

pub(crate) async fn create_root(driver: &Driver, master: &MasterKey) -> Result<(), StoreError> {
    let text = "INSERT INTO keys (name, sealed_key) SELECT $1, $2 WHERE NOT EXISTS (SELECT 1 FROM keys) ON CONFLICT DO NOTHING";
    driver
        .commit(vec![sql!(text, ROOT, master.0.wrap(&ROOT_PLACE, &SealingKey::generate())?)])
        .await
}

pub(crate) async fn open_root(driver: &Driver, master: &MasterKey) -> Result<Keyring, StoreError> {
    Ok(Keyring::derive(&find_root(driver, master).await?.1))
}

/// The root key, with the name of the row that `master` opens.
async fn find_root(
    driver: &Driver,
    master: &MasterKey,
) -> Result<(String, SealingKey), StoreError> {
    let rows =
        driver.rows(sql!("SELECT name, sealed_key FROM keys WHERE name LIKE 'root%'")).await?;
    let missing =
        if rows.is_empty() { StoreError::NotInitialised } else { StoreError::WrongMasterKey };
    for mut row in rows {
        let name = row.text()?;
        if let Ok(root) = master.0.unwrap_key(&ROOT_PLACE, &row.bytes()?) {
            return Ok((name, root));
        }
    }
    Err(missing)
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

    /// Lets `new` open the database too.
    pub async fn add_master(
        &self,
        current: &MasterKey,
        new: &MasterKey,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        if find_root(&self.driver, new).await.is_ok() {
            return Ok(());
        }
        let (_, root) = find_root(&self.driver, current).await?;
        let name = format!("{ROOT} {}", hex::encode(surety_base::random::bytes::<8>()));
        self.change_keys(
            vec![sql!(
                "INSERT INTO keys (name, sealed_key) VALUES ($1, $2)",
                name,
                new.0.wrap(&ROOT_PLACE, &root)?
            )],
            entries,
        )
        .await
    }

    /// Leaves `kept` as the only key that opens the database.
    pub async fn retire_masters(
        &self,
        kept: &MasterKey,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        let (name, _) = find_root(&self.driver, kept).await?;
        // The lock on the row that stays keeps two retirements from removing each other's.
        let keep = sql!("UPDATE keys SET name = name WHERE name = $1", name.as_str()).required();
        self.change_keys(
            vec![keep, sql!("DELETE FROM keys WHERE name LIKE 'root%' AND name <> $1", name)],
            entries,
        )
        .await
    }

    async fn change_keys(
        &self,
        mut statements: Vec<Statement>,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        statements.extend(Change::statements_of(entries)?);
        self.driver.commit(statements).await
    }
}
