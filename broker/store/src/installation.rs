//! The state of the database as a whole: whether it is closed, and its epoch.

use std::str::FromStr;

use surety_base::random;

use crate::driver::{Statement, sql};
use crate::sealing::Keyring;
use crate::{Change, Store, StoreError, StoredRevocation};

/// More than a usual commit needs, and random, so that it does not compress.
const PROBE_BYTES: usize = 128 << 10;
const PLACE: [&str; 1] = ["epoch"];

/// Why no broker may serve from a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnavailableReason {
    #[error(
        "the database is behind the witnessed ledger: bring back the newest one, or run `surety broker recover`"
    )]
    Behind,
    #[error("the database is a backup: use it through `surety broker restore`")]
    Backup,
    #[error("a recovery has not finished: run `surety broker recover`")]
    Recovering,
    #[error(
        "a copy into the database has not finished: repeat `surety broker migrate` or `restore`"
    )]
    Copying,
    #[error("the installation has moved to PostgreSQL: set `database` to that")]
    Moved,
    /// Never stored.
    #[error("the database's file was moved or replaced: restart the broker")]
    Replaced,
}

pub(crate) struct Installation {
    pub(crate) closed: Option<UnavailableReason>,
    pub(crate) sealed_epoch: String,
}

impl UnavailableReason {
    const ALL: [Self; 5] =
        [Self::Behind, Self::Backup, Self::Recovering, Self::Copying, Self::Moved];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Behind => "behind",
            Self::Backup => "backup",
            Self::Recovering => "recovering",
            Self::Copying => "copying",
            Self::Moved => "moved",
            Self::Replaced => "replaced",
        }
    }
}

impl FromStr for UnavailableReason {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        Self::ALL
            .into_iter()
            .find(|it| it.as_str() == text)
            .ok_or(StoreError::Corrupt("the installation"))
    }
}

impl Installation {
    pub(crate) fn select() -> Statement {
        sql!("SELECT closed, sealed_epoch FROM installation")
    }

    pub(crate) fn read(mut rows: Vec<crate::driver::Row>) -> Result<Self, StoreError> {
        let mut row = rows.pop().ok_or(StoreError::Corrupt("the installation"))?;
        let closed = Some(row.text::<String>()?).filter(|word| !word.is_empty());
        Ok(Self { closed: closed.map(|word| word.parse()).transpose()?, sealed_epoch: row.text()? })
    }

    /// Does nothing if a recovery has come since it was read.
    pub(crate) fn close(&self, why: UnavailableReason) -> Statement {
        sql!(
            "UPDATE installation SET closed = $1 WHERE sealed_epoch = $2",
            why.as_str(),
            self.sealed_epoch.as_str()
        )
    }
}

/// It is sealed, so that the database's owner cannot pass a restore off as a recovery.
pub(crate) fn open_epoch(keyring: &Keyring, sealed: &str) -> Result<u64, StoreError> {
    match hex::decode(sealed).map_err(|_| StoreError::Corrupt("the epoch"))?.as_slice() {
        [] => Ok(0),
        sealed => keyring.vouching.open_record(&PLACE, sealed),
    }
}

impl Store {
    async fn installation(&self) -> Result<(Installation, u64), StoreError> {
        let found = Installation::read(self.driver.rows(Installation::select()).await?)?;
        let epoch = open_epoch(&self.keyring, &found.sealed_epoch)?;
        Ok((found, epoch))
    }

    /// For a witness that has seen more of this epoch.
    pub async fn close_as_behind(&self, epoch: u64) -> Result<(), StoreError> {
        let (found, current) = self.installation().await?;
        if current == epoch {
            self.driver.commit(vec![found.close(UnavailableReason::Behind)]).await?;
        }
        Ok(())
    }

    /// Closes the database, and returns its epoch.
    pub async fn begin_recovery(&self) -> Result<u64, StoreError> {
        let (found, epoch) = self.installation().await?;
        if found.closed == Some(UnavailableReason::Copying) {
            return Err(UnavailableReason::Copying.into());
        }
        self.driver.commit(vec![found.close(UnavailableReason::Recovering)]).await.map(|()| epoch)
    }

    /// Opens it in a new epoch, together with each tenant's [`Change::recover`].
    pub async fn finish_recovery(
        &self,
        epoch: u64,
        changes: Vec<Change>,
    ) -> Result<(), StoreError> {
        let sealed = hex::encode(self.keyring.vouching.seal_record(&PLACE, &epoch)?);
        let open = sql!(
            "UPDATE installation SET sealed_epoch = $1, closed = '' WHERE closed <> ''",
            sealed
        );
        let each = Change::statements_of(changes)?;
        self.driver.commit([open.required()].into_iter().chain(each).collect()).await
    }

    /// Fails unless the database can be read and its values opened, and also written if the last write failed.
    pub async fn probe(&self) -> Result<(), StoreError> {
        // This fails without the active root key.
        self.keyring.wrapping.seal(&PLACE, &[])?;
        if !self.driver.has_failed_to_write() {
            return self.now().await.map(drop);
        }
        for text in [hex::encode(random::bytes::<PROBE_BYTES>()), String::new()] {
            self.driver.commit(vec![sql!("UPDATE installation SET probe = $1", text)]).await?;
        }
        Ok(())
    }

    pub async fn refuse_if_closed(&self) -> Result<(), StoreError> {
        Ok(self.installation().await?.0.closed.map_or(Ok(()), Err)?)
    }

    /// An installation serves from one database alone.
    pub(crate) async fn refuse_if_moved(self) -> Result<Self, StoreError> {
        match self.installation().await?.0.closed {
            Some(UnavailableReason::Moved) => Err(UnavailableReason::Moved.into()),
            _ => Ok(self),
        }
    }
}

impl Change {
    /// Revokes the tenant, and ends the authority that rests on no run.
    pub fn recover(&mut self, revocation: &StoredRevocation, epoch: u64) -> Result<(), StoreError> {
        self.revoke(revocation)?;
        // Readers of the feed may be past its restored end. An epoch is a time, and so is past them all.
        let leap = "UPDATE tenants SET events = CASE WHEN events < $2 THEN $2 ELSE events + 1 END WHERE tenant = $1";
        self.commit.tenant_lock = Some(sql!(leap, &self.tenant, epoch).required());
        self.commit.writes.extend([
            sql!("DELETE FROM identities WHERE tenant = $1", &self.tenant),
            sql!("DELETE FROM sessions WHERE tenant = $1", &self.tenant),
            sql!("DELETE FROM proposals WHERE tenant = $1", &self.tenant),
        ]);
        Ok(())
    }
}
