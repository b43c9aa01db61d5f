//! Memories and artifacts. A slot holds several items, so that a run replaces only what it could have read.

use serde::{Deserialize, Serialize};
use surety_base::{DataClass, EntryId, Name, PersonId, RunId, TenantId, Timestamp};
use surety_protocol::api::item::{Item, ItemKind};
use surety_protocol::authority::lineage::{Lineage, MAX_LINEAGE};

use crate::driver::{Statement, list, spaced, sql};
use crate::{Change, RunChange, RunState, Store, StoreError, StoredRun};

#[derive(Serialize, Deserialize)]
pub struct StoredItem {
    /// Its `sources`, `resources`, `closed` and `blocked` are filled in when it is shown.
    pub item: Item,
    pub lineage: Lineage,
}

/// An item, or a note that it replaced.
pub struct ItemVersion {
    pub id: EntryId,
    /// The run that wrote it.
    pub run: RunId,
    pub created: Timestamp,
}

/// Where a run's user keeps an item.
pub struct Slot(String);

macro_rules! select_items {
    ($conditions:literal) => {
        concat!("SELECT id, items.run, sealed_key, sealed_item, CAST(LENGTH(sealed_content) AS BIGINT) FROM items JOIN runs USING (tenant, run) WHERE tenant = $1 AND expires > {now} AND ", $conditions)
    };
}

impl RunState {
    /// It stops at a number that no lineage has room for, so that such a run cannot be continued.
    pub fn note_items_kept(&mut self, items: impl IntoIterator<Item = EntryId>) {
        self.items_kept.extend(items);
        self.items_kept.truncate(MAX_LINEAGE + 1);
    }
}

impl StoredRun {
    pub fn slot(&self, kind: ItemKind, space: Option<&Name>, name: &str) -> Slot {
        let (person, space) = (self.spec.user.person.as_str(), space.map_or("", Name::as_str));
        Slot(self.keyring.keyed_hash(&[
            "item",
            self.tenant.as_str(),
            person,
            kind.as_str(),
            space,
            name,
        ]))
    }
}

impl RunChange {
    pub fn keep(
        &mut self,
        Slot(slot): &Slot,
        stored: &StoredItem,
        content: &str,
    ) -> Result<(), StoreError> {
        self.run.state.note_items_kept([stored.item.id.clone()]);
        let (run, item) = (&self.run, &stored.item);
        self.change.commit.writes.push(sql!(
            "INSERT INTO items (tenant, slot, label, id, person, run, sources, created, expires, sealed_item, sealed_content) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            &run.tenant,
            slot.as_str(),
            item.class as u32,
            &item.id,
            &run.spec.user.person,
            &run.id,
            spaced(stored.lineage.runs()),
            item.created,
            item.expires,
            run.key.seal_record(&["item", item.id.as_str()], stored)?,
            run.key.seal(&["content", item.id.as_str()], content.as_bytes())?,
        ));
        Ok(())
    }
}

impl Change {
    pub fn replace_item(&mut self, old: &Item, successor: &EntryId) {
        let insert = "INSERT INTO replaced_items (tenant, successor, id, run, created) VALUES ($1, $2, $3, $4, $5)";
        self.commit.writes.extend([
            sql!("DELETE FROM items WHERE tenant = $1 AND id = $2", &self.tenant, &old.id),
            sql!(insert, &self.tenant, successor, &old.id, &old.run, old.created),
        ]);
    }

    /// For an item that is closed for good. Conflicts under a legal hold on its user.
    pub fn erase_content(&mut self, person: &PersonId, id: &EntryId) {
        self.require_no_hold(person);
        self.commit.writes.push(sql!(
            "UPDATE items SET sealed_content = $3 WHERE tenant = $1 AND id = $2",
            &self.tenant,
            id,
            Vec::new()
        ));
    }

    /// That it has not been replaced, expired or erased, and that nothing behind it is revoked.
    pub fn require_open(&mut self, stored: &StoredItem) {
        self.require_unrevoked(&stored.lineage.closing_targets());
        self.require_before(stored.item.expires);
        self.commit.guards.push(
            sql!(
                "SELECT 1 FROM items WHERE tenant = $1 AND id = $2",
                &self.tenant,
                &stored.item.id
            )
            .required(),
        );
    }
}

impl Store {
    /// The slot's items up to a class, newest first.
    pub async fn items_in(
        &self,
        tenant: &TenantId,
        Slot(slot): &Slot,
        most: DataClass,
    ) -> Result<Vec<StoredItem>, StoreError> {
        let text = select_items!(
            "slot = $2 AND items.label <= $3 ORDER BY items.created DESC, items.label DESC"
        );
        self.read_items(tenant, sql!(text, tenant, slot.as_str(), most as u32)).await
    }

    pub async fn item_of(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        id: &EntryId,
    ) -> Result<Option<StoredItem>, StoreError> {
        Ok(self
            .read_items(
                tenant,
                sql!(select_items!("id = $2 AND items.person = $3"), tenant, id, person),
            )
            .await?
            .pop())
    }

    /// Up to `limit` that are older than `before`, newest first.
    pub async fn items_of(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        before: Option<&Item>,
        limit: u32,
    ) -> Result<Vec<StoredItem>, StoreError> {
        let (created, id) =
            before.map_or((i64::MAX, ""), |item| (item.created.unix_millis(), item.id.as_str()));
        let text = select_items!(
            "items.person = $2 AND (items.created, id) < ($3, $4) ORDER BY items.created DESC, id DESC LIMIT $5"
        );
        self.read_items(tenant, sql!(text, tenant, person, created, id, limit)).await
    }

    /// The item, and every note that it replaced, directly or not.
    pub async fn versions_of(
        &self,
        tenant: &TenantId,
        item: &Item,
    ) -> Result<Vec<ItemVersion>, StoreError> {
        let text = "WITH RECURSIVE earlier (id, run, created) AS ( \
                    SELECT id, run, created FROM replaced_items WHERE tenant = $1 AND successor = $2 \
                    UNION SELECT older.id, older.run, older.created FROM earlier \
                    JOIN replaced_items AS older ON older.tenant = $1 AND older.successor = earlier.id \
                    ) SELECT id, run, created FROM earlier";
        let mut versions =
            vec![ItemVersion { id: item.id.clone(), run: item.run.clone(), created: item.created }];
        for mut row in self.driver.rows(sql!(text, tenant, &item.id)).await? {
            versions.push(ItemVersion { id: row.text()?, run: row.text()?, created: row.time()? });
        }
        Ok(versions)
    }

    /// The arguments that it was written with. Conflicts if it has gone meanwhile.
    pub async fn item_content(
        &self,
        tenant: &TenantId,
        item: &Item,
    ) -> Result<Vec<u8>, StoreError> {
        let text = "SELECT sealed_key, sealed_content FROM items JOIN runs USING (tenant, run) \
                    WHERE tenant = $1 AND id = $2 AND LENGTH(sealed_content) > 0";
        let mut row =
            self.driver.row(sql!(text, tenant, &item.id)).await?.ok_or(StoreError::Conflict)?;
        Ok(self
            .run_key(tenant, &item.run, &row.bytes()?)?
            .open(&["content", item.id.as_str()], &row.bytes()?)?
            .to_vec())
    }

    /// How many items of this class the run's user has in other slots.
    pub async fn count_items(
        &self,
        run: &StoredRun,
        Slot(slot): &Slot,
        class: DataClass,
    ) -> Result<u64, StoreError> {
        let text = "SELECT COUNT(*) FROM items WHERE tenant = $1 AND person = $2 AND label = $3 AND slot <> $4";
        self.driver
            .count(sql!(text, &run.tenant, &run.spec.user.person, class as u32, slot.as_str()))
            .await
    }

    /// An erasure deletes what was derived from its run, but another run may still hold that data and keep it later.
    pub async fn has_an_erased_source(
        &self,
        tenant: &TenantId,
        lineage: &Lineage,
    ) -> Result<bool, StoreError> {
        let runs: Vec<_> = lineage.runs().collect();
        let text = "SELECT COUNT(*) FROM runs WHERE tenant = $1 AND run IN (SELECT value FROM {each}($2{json}))";
        Ok(self.driver.count(sql!(text, tenant, list(&runs)?)).await? < runs.len() as u64)
    }

    async fn read_items(
        &self,
        tenant: &TenantId,
        select: Statement,
    ) -> Result<Vec<StoredItem>, StoreError> {
        let mut items = Vec::new();
        for mut row in self.driver.rows(select).await? {
            let (id, run): (EntryId, RunId) = (row.text()?, row.text()?);
            let mut stored: StoredItem = self
                .run_key(tenant, &run, &row.bytes()?)?
                .open_record(&["item", id.as_str()], &row.bytes()?)?;
            stored.item.forgotten = row.count()? == 0;
            items.push(stored);
        }
        Ok(items)
    }
}
