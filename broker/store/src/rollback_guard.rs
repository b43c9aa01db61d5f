//! Noticing a database that has gone back in time.
//!
//! The guard holds the furthest head that this process knows of each log: from the witness at first, and then from
//! each head that it reads. Every new connection is checked against it before any other use.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use surety_base::TenantId;
use surety_base::sync::IgnorePoison;
use surety_ledger::Checkpoint;
use surety_ledger::tree::{TileId, Tiles, TreeHead};

use crate::driver::{Row, Statement};
use crate::generations::Published;
use crate::installation::{Installation, open_epoch};
use crate::log::tiles;
use crate::sealing::Keyring;
use crate::{Store, StoreError, UnavailableReason};

/// Empty for the commands that work on a database whatever its state.
#[derive(Default)]
pub(crate) struct RollbackGuard(Mutex<Option<Known>>);

#[derive(Clone)]
struct Known {
    keyring: Arc<Keyring>,
    epoch: u64,
    checked: BTreeMap<TenantId, TreeHead>,
    /// Kept apart from `checked`, so that a fork which has grown past a checked tree cannot replace it.
    latest: BTreeMap<TenantId, TreeHead>,
}

impl RollbackGuard {
    pub(crate) fn raise(&self, tenant: &TenantId, epoch: u64, tree: TreeHead) {
        if let Some(known) = self.in_epoch(epoch).as_mut().filter(|known| known.epoch == epoch)
            && known.latest.get(tenant).map_or(0, |it| it.size) < tree.size
        {
            known.latest.insert(tenant.clone(), tree);
        }
    }

    /// Marks a database that is behind as closed, so that brokers which have not noticed stop using it too.
    pub(crate) async fn check_rollback<F>(
        &self,
        ask: impl Fn(Statement) -> F,
    ) -> Result<(), StoreError>
    where
        F: Future<Output = Result<Vec<Row>, StoreError>>,
    {
        let Some(known) = self.in_epoch(0).clone() else { return Ok(()) };
        let installation = Installation::read(ask(Installation::select()).await?)?;
        installation.closed.map_or(Ok(()), Err)?;
        let epoch = open_epoch(&known.keyring, &installation.sealed_epoch)?;
        if epoch < known.epoch
            || (epoch == known.epoch && !known.is_held(ask(known.select()).await?)?)
        {
            // It is closed to this process whether or not that can be written.
            let _ = ask(installation.close(UnavailableReason::Behind)).await;
            return Err(UnavailableReason::Behind.into());
        }
        // Here, so that no connection to a recovered database is used with a root key that the restore took back.
        known.keyring.generations.follow(Published::read(ask(Published::select()).await?)?, None);
        if let Some(now) = self.in_epoch(epoch).as_mut().filter(|now| now.epoch == known.epoch) {
            now.checked = known.latest;
        }
        Ok(())
    }

    /// What was known of an earlier epoch no longer binds.
    fn in_epoch(&self, epoch: u64) -> MutexGuard<'_, Option<Known>> {
        let mut guard = self.0.locked();
        if let Some(known) = guard.as_mut().filter(|known| known.epoch < epoch) {
            *known = Known::nothing(known.keyring.clone(), epoch);
        }
        guard
    }
}

impl Known {
    fn nothing(keyring: Arc<Keyring>, epoch: u64) -> Self {
        Self { keyring, epoch, checked: BTreeMap::new(), latest: BTreeMap::new() }
    }

    fn trees(&self) -> impl Iterator<Item = (&TenantId, &TreeHead)> {
        let older =
            self.checked.iter().filter(|(tenant, tree)| self.latest.get(*tenant) != Some(tree));
        older.chain(&self.latest)
    }

    fn select(&self) -> Statement {
        let trees = self.trees();
        tiles::select(
            trees.flat_map(|(tenant, tree)| TileId::partial(tree.size).map(move |it| (tenant, it))),
        )
    }

    fn is_held(&self, rows: Vec<Row>) -> Result<bool, StoreError> {
        let mut stored = HashMap::<TenantId, Tiles>::new();
        for row in rows {
            let (tenant, tile, hashes) = tiles::read(row)?;
            stored.entry(tenant).or_default().hashes.insert(tile, hashes);
        }
        let root_at = |tenant, size| stored.get(tenant)?.root(size);
        Ok(self.trees().all(|(tenant, tree)| root_at(tenant, tree.size) == Some(tree.root)))
    }
}

impl Store {
    /// From now on, this store uses no database that is closed, or behind these checkpoints.
    pub fn guard_against_rollback(&self, witnessed: &[(TenantId, Checkpoint)]) {
        let rollback_guard = &self.driver.rollback_guard;
        *rollback_guard.in_epoch(0) = Some(Known::nothing(self.keyring.clone(), 0));
        for (tenant, checkpoint) in witnessed {
            rollback_guard.raise(tenant, checkpoint.epoch, checkpoint.tree());
        }
    }

    /// Closes or opens this store by the database as it is now. That finds a restore which broke no connection.
    pub async fn check_rollback(&self) -> Result<(), StoreError> {
        self.driver.check_rollback().await
    }
}
