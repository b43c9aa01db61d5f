//! What changes a tenant: installing, revoking, secrets, leases and erasure.

pub(crate) mod accounts;
pub(crate) mod erasure;
pub(crate) mod install;
pub mod keys;
pub(crate) mod leases;
mod proposals;
pub(crate) mod recovery;
pub(crate) mod registry;
pub(crate) mod review;
pub(crate) mod revocation;
pub(crate) mod secrets;
pub(crate) mod webhooks;

use std::sync::Arc;

use crate::admin::accounts::Accounts;
use crate::admin::erasure::Erasure;
use crate::admin::install::Installer;
use crate::admin::leases::Leases;
use crate::admin::proposals::Proposals;
use crate::admin::registry::Registry;
use crate::admin::review::Reviews;
use crate::admin::revocation::Revoker;
use crate::admin::secrets::StoredSecrets;
use crate::admin::webhooks::{Webhook, Webhooks};
use crate::audit::Audit;
use crate::error::StartError;
use crate::execution::Execution;
use crate::identity::Identity;
use crate::shared::Shared;
use crate::state::State;

pub(crate) struct Admin {
    pub(crate) revoker: Arc<Revoker>,
    pub(crate) installer: Arc<Installer>,
    pub(crate) reviews: Reviews,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) secrets: Arc<StoredSecrets>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) erasure: Arc<Erasure>,
    pub(crate) webhooks: Arc<Webhooks>,
}

impl Admin {
    pub(crate) fn new(
        Shared { settings, store, signer, providers, .. }: &Shared,
        state: &State,
        identity: &Identity,
        execution: &Execution,
        audit: &Audit,
    ) -> Result<Self, StartError> {
        let proposals =
            Arc::new(Proposals { store: store.clone(), recorder: state.recorder.clone() });
        let revoker = Arc::new(Revoker {
            proposals: proposals.clone(),
            settings: settings.clone(),
            store: store.clone(),
            bundles: state.bundles.clone(),
            releases: state.releases.clone(),
            revocations: state.revocations.clone(),
            users: identity.users.clone(),
            views: execution.views.clone(),
            reconciler: execution.reconciler.clone(),
            sequencer: audit.sequencer.clone(),
            search: audit.search.clone(),
        });
        let installer = Arc::new(Installer {
            settings: settings.clone(),
            store: store.clone(),
            bundles: state.bundles.clone(),
            releases: state.releases.clone(),
            proposals: proposals.clone(),
            reconciler: execution.reconciler.clone(),
            sequencer: audit.sequencer.clone(),
            revoker: revoker.clone(),
        });
        let reviews = Reviews {
            store: store.clone(),
            recorder: state.recorder.clone(),
            proposals,
            installer: installer.clone(),
            revoker: revoker.clone(),
        };
        let accounts = Arc::new(Accounts {
            store: store.clone(),
            bundles: state.bundles.clone(),
            revocations: state.revocations.clone(),
            users: identity.users.clone(),
            lifecycle: execution.lifecycle.clone(),
            reconciler: execution.reconciler.clone(),
            revoker: revoker.clone(),
        });
        let secrets = Arc::new(StoredSecrets {
            settings: settings.clone(),
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            providers: providers.clone(),
            bundles: state.bundles.clone(),
            recorder: state.recorder.clone(),
        });
        let leases = Arc::new(Leases {
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            providers: providers.clone(),
        });
        let registry = Arc::new(Registry {
            settings: settings.clone(),
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            signer: signer.clone(),
            bundles: state.bundles.clone(),
            releases: state.releases.clone(),
            revocations: state.revocations.clone(),
        });
        let erasure = Arc::new(Erasure {
            store: store.clone(),
            recorder: state.recorder.clone(),
            revocations: state.revocations.clone(),
            users: identity.users.clone(),
            items: execution.items.clone(),
            sequencer: audit.sequencer.clone(),
            holds: audit.holds.clone(),
            revoker: revoker.clone(),
            secrets: secrets.clone(),
        });
        let webhooks = Arc::new(Webhooks {
            store: store.clone(),
            signer: signer.clone(),
            keys: identity.keys.clone(),
            webhooks: Webhook::open_all(settings)?,
        });
        Ok(Self {
            revoker,
            installer,
            reviews,
            accounts,
            secrets,
            leases,
            registry,
            erasure,
            webhooks,
        })
    }
}
