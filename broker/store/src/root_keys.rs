//! The root keys. They are stored once under each master key, in the rows of `keys` whose names start with `root`.
//!
//! A new one is published first, and seals only once the brokers have had time to read it. Earlier ones are kept, so that
//! nothing becomes unreadable wherever a rotation stops.

use std::time::Duration;

use surety_base::{Timestamp, random};

use crate::driver::{Driver, Statement, sql};
use crate::generations::{Generation, Published, fingerprints};
use crate::sealing::{KeyBytes, Keyring};
use crate::{Change, MasterKey, Store, StoreError};

/// A broker notes each try, and a try ends well within this.
const LAGGARD_LIFETIME: Duration = Duration::from_secs(40);

/// A row, as one master key opens it.
struct RootKeys {
    row: String,
    first: KeyBytes,
    later: Vec<KeyBytes>,
}

/// A broker that lacks a published root key.
pub struct Laggard {
    pub broker: String,
    /// Empty until its first try has failed.
    pub problem: String,
    pub noted: Timestamp,
}

pub(crate) async fn create(driver: &Driver, master: &MasterKey) -> Result<(), StoreError> {
    let text = "INSERT INTO keys (name, sealed_key) SELECT 'root', $1 WHERE NOT EXISTS (SELECT 1 FROM keys) ON CONFLICT DO NOTHING";
    driver.commit(vec![sql!(text, master.wrap(&[random::bytes().into()]).await?)]).await
}

pub(crate) async fn open(driver: &Driver, master: &MasterKey) -> Result<Keyring, StoreError> {
    // The list comes first, so that the keys are at least as new.
    let published = Published::read(driver.rows(Published::select()).await?)?;
    let RootKeys { first, later, .. } = RootKeys::find(driver, master).await?;
    let keyring = Keyring::derive(&first);
    keyring.generations.follow(published, Some(later));
    Ok(keyring)
}

/// Whether `master` opens the database. It works on every schema.
pub(crate) async fn check(driver: &Driver, master: &MasterKey) -> Result<(), StoreError> {
    RootKeys::find(driver, master).await.map(drop)
}

impl RootKeys {
    async fn find(driver: &Driver, master: &MasterKey) -> Result<Self, StoreError> {
        let rows =
            driver.rows(sql!("SELECT name, sealed_key FROM keys WHERE name LIKE 'root%'")).await?;
        let mut missing =
            if rows.is_empty() { StoreError::NotInitialised } else { StoreError::WrongMasterKey };
        for mut row in rows {
            let name = row.text()?;
            match master.unwrap(&row.bytes()?).await.map(Vec::into_iter) {
                Ok(mut keys) => {
                    let first = keys.next().ok_or(StoreError::Corrupt("the root key"))?;
                    return Ok(Self { row: name, first, later: keys.collect() });
                }
                Err(StoreError::WrongMasterKey) => {}
                // The service may have refused another key's row, and still open the next.
                Err(refused @ StoreError::KeyServiceRefused(_)) => missing = refused,
                Err(other) => return Err(other),
            }
        }
        Err(missing)
    }

    async fn wrap(&self, master: &MasterKey) -> Result<Vec<u8>, StoreError> {
        master.wrap(&[std::slice::from_ref(&self.first), &self.later].concat()).await
    }

    /// Every change of the rows starts with this. It takes one lock, and conflicts if a key has been published since they were read.
    fn lock(&self) -> Statement {
        sql!(
            "UPDATE generations SET active = active WHERE fingerprints = $1",
            fingerprints(&self.later)
        )
        .required()
    }

    fn require_row(&self) -> Statement {
        sql!("SELECT 1 FROM keys WHERE name = $1", self.row.as_str()).required()
    }
}

impl Store {
    /// Lets `new` open the database too.
    pub async fn add_master(
        &self,
        current: &MasterKey,
        new: &MasterKey,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        if RootKeys::find(&self.driver, new).await.is_ok() {
            return Ok(());
        }
        let keys = RootKeys::find(&self.driver, current).await?;
        let name = format!("root {}", hex::encode(random::bytes::<8>()));
        let insert = sql!(
            "INSERT INTO keys (name, sealed_key) VALUES ($1, $2)",
            name,
            keys.wrap(new).await?
        );
        self.change_keys(vec![keys.lock(), keys.require_row(), insert], entries).await
    }

    /// Leaves `kept` as the only key that opens the database.
    pub async fn retire_masters(
        &self,
        kept: &MasterKey,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        let keys = RootKeys::find(&self.driver, kept).await?;
        let delete =
            sql!("DELETE FROM keys WHERE name LIKE 'root%' AND name <> $1", keys.row.as_str());
        self.change_keys(vec![keys.lock(), keys.require_row(), delete], entries).await
    }

    /// Makes a root key that does not seal yet. `master` must be the only master key.
    pub async fn publish_root_key(&self, master: &MasterKey) -> Result<Generation, StoreError> {
        let mut keys = RootKeys::find(&self.driver, master).await?;
        let count = "SELECT COUNT(*) FROM keys WHERE name LIKE 'root%'";
        if self.driver.count(sql!(count)).await? > 1 {
            return Err(StoreError::SeveralMasterKeys);
        }
        let lock = keys.lock();
        keys.later.push(random::bytes().into());
        let generation =
            keys.later.len().try_into().map_err(|_| StoreError::Corrupt("a further root key"))?;
        let statements = vec![
            lock,
            sql!(format!("SELECT 1 WHERE ({count}) = 1")).required(),
            sql!(
                "UPDATE keys SET sealed_key = $2 WHERE name = $1",
                keys.row.as_str(),
                keys.wrap(master).await?
            )
            .required(),
            sql!("UPDATE generations SET fingerprints = $1", fingerprints(&keys.later)),
        ];
        self.driver.commit(statements).await?;
        self.follow_root_keys(Some(keys.later)).await.map(|()| generation)
    }

    /// From now on every broker seals in this generation.
    pub async fn activate_root_key(
        &self,
        generation: Generation,
        entries: Vec<Change>,
    ) -> Result<(), StoreError> {
        let update =
            sql!("UPDATE generations SET active = $1 WHERE active < $1", u32::from(generation));
        self.change_keys(vec![update.required()], entries).await?;
        self.follow_root_keys(None).await
    }

    async fn follow_root_keys(&self, root_keys: Option<Vec<KeyBytes>>) -> Result<(), StoreError> {
        let published = Published::read(self.driver.rows(Published::select()).await?)?;
        self.keyring.generations.follow(published, root_keys);
        Ok(())
    }

    /// As of the last [`Self::check_rollback`].
    pub fn lacks_a_root_key(&self) -> bool {
        !self.keyring.generations.is_complete()
    }

    pub async fn read_root_keys(&self, master: &MasterKey) -> Result<(), StoreError> {
        self.follow_root_keys(Some(RootKeys::find(&self.driver, master).await?.later)).await
    }

    /// Holds up a rotation. Without a `problem`, it keeps the one that was noted before.
    pub async fn note_laggard(
        &self,
        broker: &str,
        problem: Option<&str>,
    ) -> Result<(), StoreError> {
        let statement = match problem {
            None => sql!(
                "INSERT INTO laggards (broker, problem, noted) VALUES ($1, '', {now}) ON CONFLICT DO NOTHING",
                broker
            ),
            Some(problem) => sql!(
                "UPDATE laggards SET problem = $2, noted = {now} WHERE broker = $1",
                broker,
                problem
            ),
        };
        self.driver.commit(vec![statement]).await
    }

    pub async fn forget_laggard(&self, broker: &str) -> Result<(), StoreError> {
        let text = "DELETE FROM laggards WHERE broker = $1 OR noted < {now} - $2";
        self.driver.commit(vec![sql!(text, broker, LAGGARD_LIFETIME)]).await
    }

    pub async fn laggards(&self) -> Result<Vec<Laggard>, StoreError> {
        let select = sql!(
            "SELECT broker, problem, noted FROM laggards WHERE noted >= {now} - $1",
            LAGGARD_LIFETIME
        );
        let mut rows = self.driver.rows(select).await?;
        rows.iter_mut()
            .map(|row| {
                Ok(Laggard { broker: row.text()?, problem: row.text()?, noted: row.time()? })
            })
            .collect()
    }
}
