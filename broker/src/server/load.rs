//! How much work one broker takes on. Past a limit it refuses at once, and queues nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use surety_base::TenantId;
use surety_base::sync::IgnorePoison;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::Result;
use crate::metrics::Metrics;
use crate::settings::Settings;

/// Limit on attestations that are queued for verification.
const PENDING_ATTESTATIONS: usize = 512;
/// Limit on anonymous peers that are sending more than a report and its certificates, which bounds their memory.
const LARGE_SUBMISSIONS: usize = 128;

pub(crate) struct Load {
    settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    requests: Arc<Semaphore>,
    shares: Mutex<HashMap<(TenantId, Demand), Arc<Semaphore>>>,
    pub(super) pending_attestations: Semaphore,
    pub(super) large_submissions: Semaphore,
}

/// What a request costs while it is open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Demand {
    Work,
    /// It waits for a change, and holds little but its connection.
    Waiting,
}

impl Load {
    pub(crate) fn new(settings: &Arc<Settings>, metrics: &Arc<Metrics>) -> Self {
        Self {
            settings: settings.clone(),
            metrics: metrics.clone(),
            requests: Semaphore::new(settings.limits.requests.get() as usize).into(),
            shares: Mutex::default(),
            pending_attestations: Semaphore::new(PENDING_ATTESTATIONS),
            large_submissions: Semaphore::new(LARGE_SUBMISSIONS),
        }
    }
    /// Permits that the request holds until it is answered.
    pub(crate) fn admit(
        &self,
        tenant: &TenantId,
        demand: Demand,
    ) -> Result<Vec<OwnedSemaphorePermit>> {
        let limits = &self.settings.limits;
        let (most, what) = match demand {
            Demand::Work => (limits.tenant_requests.get(), "under way (`limits.tenant_requests`)"),
            Demand::Waiting => {
                (limits.connections.get() / 2, "waiting (half of `limits.connections`)")
            }
        };
        let share = (self.shares.locked())
            .entry((tenant.clone(), demand))
            .or_insert_with(|| Semaphore::new(most as usize).into())
            .clone();
        let Ok(own) = share.try_acquire_owned() else {
            return self.metrics.shed(format!("this tenant has {most} requests {what}"));
        };
        match self.requests.clone().try_acquire_many_owned((demand == Demand::Work).into()) {
            Ok(common) => Ok(vec![own, common]),
            Err(_) => self.metrics.shed(format!(
                "this broker has {} requests under way (`limits.requests`)",
                limits.requests.get()
            )),
        }
    }
}
