//! The installation's own keys.

use zeroize::Zeroizing;

use crate::driver::{Driver, sql};
use crate::sealing::{Keyring, SealingKey};
use crate::{MasterKey, Store, StoreError};

const ROOT: &str = "root";

pub(crate) async fn create_root(driver: &Driver, master: &MasterKey) -> Result<(), StoreError> {
    put_once(driver, ROOT, master.0.wrap(&["key", ROOT], &SealingKey::generate())?).await
}

pub(crate) async fn open_root(driver: &Driver, master: &MasterKey) -> Result<Keyring, StoreError> {
    let root = master.0.unwrap_key(&["key", ROOT], &get(driver, ROOT).await?);
    Ok(Keyring::derive(&root.map_err(|_| StoreError::WrongMasterKey)?))
}

impl Store {
    /// Stores key material under `name`, unless something is stored there already.
    pub async fn put_key_once(&self, name: &str, key: &[u8]) -> Result<(), StoreError> {
        put_once(&self.driver, name, self.keyring.wrapping.seal(&["key", name], key)?).await
    }

    pub async fn key(&self, name: &str) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        self.keyring.wrapping.open(&["key", name], &get(&self.driver, name).await?)
    }
}

async fn put_once(driver: &Driver, name: &str, sealed: Vec<u8>) -> Result<(), StoreError> {
    let insert = sql!("INSERT INTO keys VALUES ($1, $2) ON CONFLICT DO NOTHING", name, sealed);
    driver.commit(vec![insert]).await
}

async fn get(driver: &Driver, name: &str) -> Result<Vec<u8>, StoreError> {
    let row = driver.row(sql!("SELECT sealed_key FROM keys WHERE name = $1", name)).await?;
    row.ok_or(StoreError::NotInitialised)?.bytes()
}
