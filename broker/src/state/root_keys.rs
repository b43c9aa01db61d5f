//! Reading a root key that `surety broker keys rotate-root` has published.

use std::time::Duration;

use surety_store::{MasterKey, Store, StoreError};

use crate::failure::Result;

/// A key service may limit its rate.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Gives the master key that the settings name now, so that it can change without a restart and is not kept in memory.
pub type MasterKeyReader = Box<dyn Fn() -> std::result::Result<MasterKey, String> + Send + Sync>;

pub(crate) struct RootKeys {
    pub(super) store: Store,
    pub(super) master_key: MasterKeyReader,
    /// How a rotation's error calls this broker.
    pub(super) broker: String,
}

impl RootKeys {
    pub(crate) async fn follow(&self) -> Result<()> {
        if !self.store.lacks_a_root_key() {
            return Ok(());
        }
        self.store.note_laggard(&self.broker, None).await?;
        let read = async {
            let master = (self.master_key)()?;
            self.store.read_root_keys(&master).await.map_err(|why: StoreError| why.to_string())
        };
        match read.await {
            Ok(()) => self.store.forget_laggard(&self.broker).await?,
            Err(why) => {
                tracing::error!("a new root key cannot be read: {why}");
                self.store.note_laggard(&self.broker, Some(&why)).await?;
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        Ok(())
    }
}
