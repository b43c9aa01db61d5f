//! How many runs a user may start, and a tenant may have.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use surety_base::sync::IgnorePoison;
use surety_base::{Code, PersonId, TenantId};
use surety_protocol::RunStatus;
use surety_store::Store;

use crate::failure::{Result, refuse};
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::state::throttle::Throttle;

pub(crate) struct Quotas {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) metrics: Arc<Metrics>,
    pub(super) new_runs: Throttle<PersonId>,
    /// Those that had too many runs at the last count.
    pub(super) full_tenants: Mutex<Vec<TenantId>>,
}

impl Quotas {
    pub(crate) fn count_new_run(&self, tenant: &TenantId, person: &PersonId) -> Result<()> {
        self.check_room_for_a_run(tenant)?;
        if self.new_runs.admits(person) {
            return Ok(());
        }
        let most = self.settings.runs_per_minute.get();
        refuse(
            Code::RateLimited,
            format!("one user may start {most} runs a minute: wait, and try again"),
        )
    }

    fn check_room_for_a_run(&self, tenant: &TenantId) -> Result<()> {
        if self.full_tenants.locked().contains(tenant) {
            let most = self.settings.limits.tenant_runs.get();
            return self.metrics.shed(format!(
                "this tenant has {most} runs that have not ended (`limits.tenant_runs`)"
            ));
        }
        Ok(())
    }

    pub(crate) async fn count_live_runs(&self) -> Result<()> {
        let counts = self.store.count_live_runs().await?;
        let mut by_tenant = BTreeMap::<_, u64>::new();
        counts
            .iter()
            .for_each(|(tenant, _, count)| *by_tenant.entry(tenant.clone()).or_default() += count);
        by_tenant.retain(|_, count| *count >= self.settings.limits.tenant_runs.get());
        for status in [RunStatus::Queued, RunStatus::Running, RunStatus::Waiting] {
            self.metrics.set_runs(
                status,
                counts.iter().filter(|it| it.1 == status.as_str()).map(|it| it.2).sum(),
            );
        }
        let full = by_tenant.into_keys().collect();
        *self.full_tenants.locked() = full;
        Ok(())
    }
}
