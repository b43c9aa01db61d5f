//! Revocations and their feed. Making or lifting one takes the tenant's lock exclusively.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_base::{RevocationId, TenantId, Timestamp};
use surety_protocol::{FeedEvent, FeedPage, Revocation, Target};

use crate::dependency::Dependency;
use crate::driver::{Statement, list, spaced, sql};
use crate::{Change, Reader, Source, Store, StoreError, record};

pub(crate) const IS_REVOKED: &str =
    "SELECT 1 FROM revocations WHERE tenant = $1 AND target = $2 AND state <> 'lifted'";

const FEED_CHANNEL: &str = "surety_feed";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRevocation {
    pub revocation: Revocation,
    pub lifetime: Lifetime,
    /// When the identity provider says that its cause happened.
    pub signalled: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Its target never comes back.
    Final,
    Liftable,
    /// It ends what exists, and is then lifted.
    Momentary,
}

impl Change {
    /// Bars the target, flags the runs that rest on it, and ends such standing delegations. Conflicts if the id is taken.
    pub fn revoke(&mut self, stored: &StoredRevocation) -> Result<(), StoreError> {
        let target = stored.revocation.aim();
        self.publish(&stored.revocation)?;
        self.flag_runs(&Dependency::Revocable(target.clone()));
        self.note_revoked_work(&stored.revocation);
        self.insert_revocation(stored)?;
        self.commit.writes.push(sql!(
            "UPDATE standing SET revoked = 1, due = 0, version = version + 1 \
             WHERE tenant = $1 AND revoked = 0 AND {position}(targets, $2) > 0",
            &self.tenant,
            spaced([target]),
        ));
        Ok(())
    }

    pub(crate) fn insert_revocation(
        &mut self,
        stored: &StoredRevocation,
    ) -> Result<(), StoreError> {
        let state = match stored.lifetime {
            Lifetime::Final => "final",
            Lifetime::Liftable => "liftable",
            Lifetime::Momentary => "momentary",
        };
        let text = "INSERT INTO revocations (tenant, id, target, state, record) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let (id, target) = (&stored.revocation.id, stored.revocation.aim().to_string());
        self.commit
            .writes
            .push(sql!(text, &self.tenant, id, target, state, record::encode(stored)?).required());
        Ok(())
    }

    /// Conflicts while a run that rests on its target has not been reconciled, since that run would come back to life.
    pub fn lift(&mut self, lifted: &StoredRevocation) -> Result<(), StoreError> {
        self.publish(&lifted.revocation)?;
        let update = sql!(
            "UPDATE revocations SET state = 'lifted', record = $3 WHERE tenant = $1 AND id = $2 AND state <> 'lifted' \
             AND NOT EXISTS (SELECT 1 FROM runs WHERE tenant = $1 AND flagged = 1 AND {position}(targets, $4) > 0)",
            &self.tenant,
            &lifted.revocation.id,
            record::encode(lifted)?,
            spaced([lifted.revocation.aim()]),
        );
        self.commit.writes.push(update.required());
        Ok(())
    }

    /// The lock orders the feed, so that a reader who has seen one event has missed none before it.
    fn publish(&mut self, revocation: &Revocation) -> Result<(), StoreError> {
        self.commit.tenant_lock = Some(
            sql!("UPDATE tenants SET events = events + 1 WHERE tenant = $1", &self.tenant)
                .required(),
        );
        let text = "INSERT INTO feed (tenant, sequence, published, record, revocation) \
                    SELECT tenant, events, {now}, $2, $3 FROM tenants WHERE tenant = $1";
        let mut event = revocation.clone();
        event.reason = None;
        self.commit.writes.push(sql!(text, &self.tenant, record::encode(&event)?, &event.id));
        self.commit.writes.push(sql!("SELECT {notify}($1, $2)", FEED_CHANNEL, &self.tenant));
        Ok(())
    }

    pub fn require_unrevoked(&mut self, targets: &[Target]) {
        self.commit.require_unrevoked(targets);
    }
}

impl Reader<'_> {
    /// Those in force against any of `targets`.
    pub async fn revocations_of(
        &self,
        targets: &[Target],
    ) -> Result<Vec<StoredRevocation>, StoreError> {
        if self.source == Source::Database {
            return self.store.revocations_of(self.tenant, targets).await;
        }
        self.assumed().require_unrevoked(targets);
        Ok(Vec::new())
    }
}

impl Store {
    /// Those in force against any of `targets`.
    pub async fn revocations_of(
        &self,
        tenant: &TenantId,
        targets: &[Target],
    ) -> Result<Vec<StoredRevocation>, StoreError> {
        let text = "SELECT record FROM {each}($2{json}) {look_up} revocations \
                    WHERE tenant = $1 AND target = value AND state <> 'lifted' {end_look_up}";
        let mut rows = self.driver.by_key(sql!(text, tenant, names(targets)?)).await?;
        rows.iter_mut().map(|row| record::decode(&row.bytes()?)).collect()
    }

    pub async fn revocation(
        &self,
        tenant: &TenantId,
        id: &RevocationId,
    ) -> Result<Option<StoredRevocation>, StoreError> {
        Ok(self
            .revocations(sql!(
                "SELECT record FROM revocations WHERE tenant = $1 AND id = $2",
                tenant,
                id
            ))
            .await?
            .pop())
    }

    /// A page of those that wait to be lifted by a person.
    pub async fn liftable_revocations(
        &self,
        tenant: &TenantId,
        after: Option<&RevocationId>,
        most: u32,
    ) -> Result<Vec<StoredRevocation>, StoreError> {
        let text = "SELECT record FROM revocations WHERE state = 'liftable' AND tenant = $1 AND id > $2 ORDER BY id LIMIT $3";
        self.revocations(sql!(text, tenant, after.map_or("", RevocationId::as_str), most)).await
    }

    pub async fn momentary_revocations(&self) -> Result<Vec<(TenantId, RevocationId)>, StoreError> {
        let select = sql!("SELECT tenant, id FROM revocations WHERE state = 'momentary' LIMIT 256");
        self.driver.pairs(select).await
    }

    pub async fn feed(&self, tenant: &TenantId, after: i64) -> Result<Vec<FeedEvent>, StoreError> {
        let text = "SELECT sequence, record FROM feed WHERE tenant = $1 AND sequence > $2 ORDER BY sequence LIMIT $3";
        let mut rows = self.driver.rows(sql!(text, tenant, after, FeedPage::MOST_EVENTS)).await?;
        rows.iter_mut()
            .map(|row| Ok(FeedEvent::new(row.integer()?, record::decode(&row.bytes()?)?)))
            .collect()
    }

    /// The latest that were made or lifted, newest first.
    pub async fn latest_revocations(
        &self,
        tenant: &TenantId,
        most: u32,
    ) -> Result<Vec<Revocation>, StoreError> {
        let text = "SELECT record FROM feed WHERE tenant = $1 ORDER BY sequence DESC LIMIT $2";
        self.driver.records(sql!(text, tenant, most)).await
    }

    /// Names each tenant whose feed any broker adds to, until the connection ends. It can miss some.
    pub async fn hear_of_feeds(&self, grew: impl Fn(&TenantId)) -> Result<(), StoreError> {
        self.driver.listen(FEED_CHANNEL, |tenant| tenant.parse().iter().for_each(&grew)).await
    }

    /// The last sequence number that was published more than `age` ago.
    pub async fn feed_position(&self, tenant: &TenantId, age: Duration) -> Result<i64, StoreError> {
        let text = "SELECT sequence FROM feed WHERE tenant = $1 AND published < {now} - $2 ORDER BY sequence DESC LIMIT 1";
        self.driver.row(sql!(text, tenant, age)).await?.map_or(Ok(0), |mut row| row.integer())
    }

    async fn revocations(&self, select: Statement) -> Result<Vec<StoredRevocation>, StoreError> {
        self.driver.records(select).await
    }
}

fn names(targets: &[Target]) -> Result<String, StoreError> {
    let mut names: Vec<_> = targets.iter().map(ToString::to_string).collect();
    names.sort_unstable();
    names.dedup();
    list(&names)
}
