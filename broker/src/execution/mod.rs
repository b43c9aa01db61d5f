//! Runs and their calls. Each part uses only those that are made before it in [`Execution::new`].

pub(crate) mod alerts;
pub(crate) mod calls;
pub(crate) mod claims;
pub(crate) mod gateway;
pub(crate) mod items;
pub(crate) mod lifecycle;
pub(crate) mod outcomes;
pub(crate) mod reconciler;
pub(crate) mod runs;
pub(crate) mod standing;
pub(crate) mod tokens;
pub(crate) mod views;
pub(crate) mod waits;

use std::sync::Arc;

use crate::execution::alerts::Alerts;
use crate::execution::calls::CallPath;
use crate::execution::claims::Claims;
use crate::execution::gateway::Gateway;
use crate::execution::items::Items;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::outcomes::Outcomes;
use crate::execution::reconciler::Reconciler;
use crate::execution::runs::Runs;
use crate::execution::standing::StandingDelegations;
use crate::execution::tokens::Tokens;
use crate::execution::views::Views;
use crate::execution::waits::Waits;
use crate::identity::Identity;
use crate::shared::Shared;
use crate::state::State;

pub(crate) struct Execution {
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) views: Arc<Views>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) claims: Arc<Claims>,
    pub(crate) reconciler: Arc<Reconciler>,
    pub(crate) outcomes: Arc<Outcomes>,
    pub(crate) items: Arc<Items>,
    pub(crate) calls: Arc<CallPath>,
    pub(crate) waits: Arc<Waits>,
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) standing: Arc<StandingDelegations>,
    pub(crate) tokens: Arc<Tokens>,
}

impl Execution {
    pub(crate) fn new(
        Shared { settings, store, signer, providers, .. }: &Shared,
        state: &State,
        identity: &Identity,
    ) -> Self {
        let alerts = Arc::new(Alerts { settings: settings.clone(), store: store.clone() });
        let lifecycle =
            Arc::new(Lifecycle { store: store.clone(), commits: state.commits.clone() });
        let views = Arc::new(Views {
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            bundles: state.bundles.clone(),
            lifecycle: lifecycle.clone(),
        });
        let runs = Arc::new(Runs {
            store: store.clone(),
            releases: state.releases.clone(),
            commits: state.commits.clone(),
            revocations: state.revocations.clone(),
            quotas: state.quotas.clone(),
            alerts: alerts.clone(),
            lifecycle: lifecycle.clone(),
            views: views.clone(),
        });
        let claims = Arc::new(Claims {
            settings: settings.clone(),
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            bundles: state.bundles.clone(),
            commits: state.commits.clone(),
            revocations: state.revocations.clone(),
            health: state.health.clone(),
            alerts: alerts.clone(),
            lifecycle: lifecycle.clone(),
        });
        let reconciler = Arc::new(Reconciler {
            store: store.clone(),
            bundles: state.bundles.clone(),
            commits: state.commits.clone(),
            revocations: state.revocations.clone(),
            lifecycle: lifecycle.clone(),
        });
        let outcomes = Arc::new(Outcomes {
            store: store.clone(),
            providers: providers.clone(),
            commits: state.commits.clone(),
            alerts: alerts.clone(),
            lifecycle: lifecycle.clone(),
            views: views.clone(),
            workloads: state.workloads.clone(),
        });
        let items = Arc::new(Items {
            store: store.clone(),
            bundles: state.bundles.clone(),
            recorder: state.recorder.clone(),
            revocations: state.revocations.clone(),
        });
        let calls = Arc::new(CallPath {
            retrying_runs: Default::default(),
            settings: settings.clone(),
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            providers: providers.clone(),
            bundles: state.bundles.clone(),
            commits: state.commits.clone(),
            revocations: state.revocations.clone(),
            alerts: alerts.clone(),
            lifecycle: lifecycle.clone(),
            runs: runs.clone(),
            outcomes: outcomes.clone(),
            items: items.clone(),
            workloads: state.workloads.clone(),
        });
        let waits = Arc::new(Waits {
            store: store.clone(),
            bundles: state.bundles.clone(),
            commits: state.commits.clone(),
            revocations: state.revocations.clone(),
            alerts: alerts.clone(),
            lifecycle: lifecycle.clone(),
            views: views.clone(),
            reconciler: reconciler.clone(),
        });
        let gateway = Arc::new(Gateway {
            settings: settings.clone(),
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            bundles: state.bundles.clone(),
            releases: state.releases.clone(),
            commits: state.commits.clone(),
            recorder: state.recorder.clone(),
            revocations: state.revocations.clone(),
            health: state.health.clone(),
            quotas: state.quotas.clone(),
            users: identity.users.clone(),
            lifecycle: lifecycle.clone(),
            views: views.clone(),
            runs: runs.clone(),
            claims: claims.clone(),
        });
        let standing = Arc::new(StandingDelegations {
            store: store.clone(),
            bundles: state.bundles.clone(),
            releases: state.releases.clone(),
            commits: state.commits.clone(),
            recorder: state.recorder.clone(),
            revocations: state.revocations.clone(),
            quotas: state.quotas.clone(),
            views: views.clone(),
            runs: runs.clone(),
        });
        let tokens = Arc::new(Tokens {
            store: store.clone(),
            signer: signer.clone(),
            revocations: state.revocations.clone(),
            lifecycle: lifecycle.clone(),
            reconciler: reconciler.clone(),
            calls: calls.clone(),
        });
        Self {
            alerts,
            lifecycle,
            views,
            runs,
            claims,
            reconciler,
            outcomes,
            items,
            calls,
            waits,
            gateway,
            standing,
            tokens,
        }
    }
}
