//! What no request asks for. Every broker does all of it, and conditional commits keep them from doing it twice.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::Broker;
use crate::failure::{Failure, Result};

pub(crate) const INTERVAL: Duration = Duration::from_millis(500);

impl Broker {
    /// Each duty has its own loop, so that a slow webhook or a large revocation delays no other.
    pub(crate) async fn keep_up(&self) -> Infallible {
        let deliveries =
            join_all(self.webhooks.iter().map(|webhook| repeat(move || self.deliver(webhook))));
        let (never, ..) = tokio::join!(
            repeat(|| self.finish_reviews()),
            repeat(|| self.end_waits()),
            repeat(|| self.fire_schedules()),
            repeat(|| self.reload_keys()),
            repeat(|| self.watch_database()),
            repeat(|| self.count_live_runs()),
            repeat(|| async { Ok(self.store.delete_expired().await?) }),
            join_all(self.settings.retention().map(|retention| self.keep_pruning(retention))),
            repeat(|| self.sequence_all()),
            repeat(|| async { Ok(self.store.hear_of_feeds(|it| self.feed_grew.wake(it)).await?) }),
            join_all(self.witnesses.iter().map(|witness| self.keep_witnessing(witness))),
            self.clean_up_leases(),
            deliveries
        );
        never
    }

    async fn watch_database(&self) -> Result<()> {
        let verdict = self.store.vet().await.and(self.store.probe().await);
        self.in_service_since.send_if_modified(|since| {
            match (&verdict, &since) {
                (Err(why), Some(_)) => tracing::error!("no call can be granted: {why}"),
                (Ok(()), None) => tracing::info!("the database is back"),
                _ => return false,
            }
            *since = verdict.is_ok().then(Instant::now);
            true
        });
        Ok(())
    }

    async fn finish_reviews(&self) -> Result<()> {
        let tenants = self.store.tenants_with_flagged_runs().await?;
        let reviews = join_all(tenants.iter().map(|tenant| self.review_flagged(tenant))).await;
        for (tenant, id) in self.store.momentary_revocations().await? {
            self.commit_lift(&tenant, &id, None).await?;
        }
        reviews.into_iter().collect()
    }

    async fn end_waits(&self) -> Result<()> {
        let due = self.store.due_runs().await?;
        join_all(due.iter().map(|(tenant, run)| self.review(tenant, run)))
            .await
            .into_iter()
            .collect()
    }

    async fn fire_schedules(&self) -> Result<()> {
        let due = self.store.due_standing().await?;
        join_all(due.iter().map(|(tenant, id)| self.fire(tenant, id))).await.into_iter().collect()
    }
}

async fn repeat<F: Future<Output = Result<()>>>(duty: impl Fn() -> F) -> Infallible {
    loop {
        if let Err(Failure::Refused(why)) = duty().await {
            tracing::debug!("upkeep will try again: {why}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
