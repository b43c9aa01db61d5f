//! Background tasks. Every replica runs all of them, and conditional commits keep two from doing the same work.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;

use crate::Broker;
use crate::failure::{Failure, Result};

const INTERVAL: Duration = Duration::from_millis(500);

/// Each task has its own loop, so that a slow webhook or a large revocation delays no other.
pub(super) async fn run(
    Broker { settings, state, identity, execution, audit, admin, .. }: &Broker,
) -> Infallible {
    let (webhooks, witnesses) = (&admin.webhooks, &audit.witnesses);
    let (never, ..) = tokio::join!(
        repeat(|| async {
            let reconciled = execution.reconciler.reconcile_all_flagged().await;
            admin.revoker.lift_momentary().await.and(reconciled)
        }),
        repeat(|| execution.reconciler.end_waits()),
        repeat(|| execution.outcomes.drop_settled_runs()),
        repeat(|| state.workloads.store_contacts()),
        repeat(|| execution.standing.fire_schedules()),
        repeat(|| identity.keys.reload_keys()),
        repeat(|| audit.sequencer.reload_key()),
        repeat(|| state.root_keys.follow()),
        repeat(|| state.health.watch_database()),
        repeat(|| state.quotas.count_live_runs()),
        repeat(|| state.revocations.follow_other_replicas()),
        repeat(|| audit.sequencer.sequence_all()),
        join_all(witnesses.all().map(|witness| witnesses.keep_witnessing(witness))),
        repeat(|| admin.erasure.delete_expired()),
        join_all(settings.retention().map(|retention| admin.erasure.keep_pruning(retention))),
        admin.leases.clean_up_leases(),
        join_all(webhooks.all().map(|webhook| repeat(move || webhooks.deliver(webhook)))),
    );
    never
}

async fn repeat<F: Future<Output = Result<()>>>(duty: impl Fn() -> F) -> Infallible {
    loop {
        if let Err(Failure::Refused(why)) = duty().await {
            tracing::debug!("a background task will try again: {why}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
