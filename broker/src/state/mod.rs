//! What every other layer reads and writes through: bundles, releases, revocations, workloads, commits and wake-ups.

pub(crate) mod announcements;
pub(crate) mod bundles;
pub(crate) mod commits;
pub(crate) mod health;
pub(crate) mod quotas;
pub(crate) mod recorder;
pub(crate) mod releases;
pub(crate) mod revocations;
pub(crate) mod root_keys;
pub(crate) mod throttle;
pub(crate) mod wakeups;
pub(crate) mod workloads;

use std::sync::Arc;
use std::time::Instant;

use surety_base::random;
use tokio::sync::watch;

use crate::shared::Shared;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::health::Health;
use crate::state::quotas::Quotas;
use crate::state::recorder::Recorder;
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;
use crate::state::root_keys::{MasterKeyReader, RootKeys};
use crate::state::throttle::Throttle;
use crate::state::wakeups::Wakeups;
use crate::state::workloads::Workloads;

pub(crate) struct State {
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) releases: Arc<Releases>,
    pub(crate) commits: Arc<Commits>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) revocations: Arc<Revocations>,
    pub(crate) root_keys: RootKeys,
    pub(crate) health: Arc<Health>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) wakeups: Arc<Wakeups>,
    pub(crate) workloads: Arc<Workloads>,
}

impl State {
    pub(crate) fn new(
        Shared { settings, store, metrics, .. }: &Shared,
        master_key: MasterKeyReader,
    ) -> Self {
        let wakeups = Arc::new(Wakeups::new());
        let bundles = Arc::new(Bundles {
            settings: settings.clone(),
            store: store.clone(),
            cache: Default::default(),
        });
        let releases = Arc::new(Releases { store: store.clone(), bundles: bundles.clone() });
        let commits = Arc::new(Commits {
            settings: settings.clone(),
            store: store.clone(),
            wakeups: wakeups.clone(),
        });
        let recorder = Arc::new(Recorder { store: store.clone(), bundles: bundles.clone() });
        let revocations = Arc::new(Revocations {
            store: store.clone(),
            wakeups: wakeups.clone(),
            recorder: recorder.clone(),
        });
        let health = Arc::new(Health {
            settings: settings.clone(),
            store: store.clone(),
            in_service_since: watch::Sender::new(Some(Instant::now())),
        });
        let quotas = Arc::new(Quotas {
            settings: settings.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            new_runs: Throttle::per_minute(settings.runs_per_minute.get()),
            full_tenants: Default::default(),
        });
        let workloads = Arc::new(Workloads {
            store: store.clone(),
            bundles: bundles.clone(),
            contacts: Default::default(),
        });
        let broker = format!("at {} ({})", settings.listen, hex::encode(random::bytes::<4>()));
        Self {
            root_keys: RootKeys { store: store.clone(), master_key, broker },
            bundles,
            releases,
            commits,
            recorder,
            revocations,
            health,
            quotas,
            wakeups,
            workloads,
        }
    }
}
