//! Who is asking: users, tool servers and attested workloads, and the broker's own keys.

pub(crate) mod attestation;
pub(crate) mod browser;
pub(crate) mod certifier;
pub(crate) mod keys;
pub(crate) mod service_keys;
pub(crate) mod users;

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::error::StartError;
use crate::identity::attestation::Attestation;
use crate::identity::browser::BrowserSessions;
use crate::identity::certifier::{Certifier, LoadedCertificate};
use crate::identity::keys::Keys;
use crate::identity::service_keys::ServiceKeys;
use crate::identity::users::Users;
use crate::identity::users::issuers::Issuers;
use crate::shared::Shared;
use crate::state::State;
use crate::state::throttle::Throttle;

/// Any genuine machine can cause a refusal to be recorded, so the ledger takes only this many for each tenant.
const RECORDED_REFUSALS_PER_MINUTE: u64 = 60;
/// Evidence comes from peers that have proved nothing yet, and must not take every core.
const CONCURRENT_VERIFICATIONS: usize = 2;

pub(crate) struct Identity {
    pub(crate) keys: Arc<Keys>,
    pub(crate) users: Arc<Users>,
    pub(crate) browsers: Arc<BrowserSessions>,
    pub(crate) service_keys: Arc<ServiceKeys>,
    pub(crate) attestation: Arc<Attestation>,
}

impl Identity {
    pub(crate) async fn new(
        Shared { settings, store, metrics, signer, .. }: &Shared,
        state: &State,
    ) -> Result<Self, StartError> {
        let keys = Arc::new(Keys {
            settings: settings.clone(),
            store: store.clone(),
            signer: signer.clone(),
            metrics: metrics.clone(),
            certifier: Certifier::load(store, settings, LoadedCertificate::read(settings, None)?)
                .await?
                .into(),
        });
        let users = Arc::new(Users {
            settings: settings.clone(),
            store: store.clone(),
            bundles: state.bundles.clone(),
            recorder: state.recorder.clone(),
            revocations: state.revocations.clone(),
            issuers: Issuers::new(settings)?,
        });
        let browsers = Arc::new(BrowserSessions { store: store.clone(), users: users.clone() });
        let service_keys = Arc::new(ServiceKeys { store: store.clone() });
        let attestation = Arc::new(Attestation {
            settings: settings.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            signer: signer.clone(),
            bundles: state.bundles.clone(),
            revocations: state.revocations.clone(),
            keys: keys.clone(),
            kds: settings.kds()?,
            verifications: Arc::new(Semaphore::new(CONCURRENT_VERIFICATIONS)),
            recorded_refusals: Throttle::per_minute(RECORDED_REFUSALS_PER_MINUTE),
        });
        Ok(Self { keys, users, browsers, service_keys, attestation })
    }
}
