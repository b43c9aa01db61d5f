//! The ledger as auditors meet it: sequenced, signed, witnessed and searched.

pub(crate) mod calls;
pub(crate) mod cosignatures;
pub(crate) mod holds;
mod overview;
pub(crate) mod receipt;
pub(crate) mod redaction;
pub(crate) mod report;
pub(crate) mod search;
pub(crate) mod sequencer;
pub(crate) mod witness;
pub(crate) mod workloads;

use std::sync::Arc;

use surety_ledger::LogSigner;
use tokio::sync::{Semaphore, watch};

use crate::audit::cosignatures::Cosignatures;
use crate::audit::holds::Holds;
use crate::audit::receipt::Receipts;
use crate::audit::search::Search;
use crate::audit::sequencer::Sequencer;
use crate::audit::witness::{Witness, Witnesses};
use crate::error::StartError;
use crate::execution::Execution;
use crate::identity::Identity;
use crate::shared::Shared;
use crate::state::State;

/// Any user may ask for a receipt, and each is built in memory.
const CONCURRENT_RECEIPTS: usize = 2;

pub(crate) struct Audit {
    pub(crate) sequencer: Arc<Sequencer>,
    pub(crate) search: Arc<Search>,
    pub(crate) receipts: Arc<Receipts>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) witnesses: Arc<Witnesses>,
    pub(crate) cosignatures: Arc<Cosignatures>,
}

impl Audit {
    pub(crate) fn new(
        Shared { settings, store, metrics, .. }: &Shared,
        state: &State,
        identity: &Identity,
        execution: &Execution,
        log_signer: LogSigner,
    ) -> Result<Self, StartError> {
        let sequencer = Arc::new(Sequencer {
            store: store.clone(),
            metrics: metrics.clone(),
            wakeups: state.wakeups.clone(),
            log_signer: watch::Sender::new(log_signer.into()),
            sequencing: Default::default(),
        });
        let search = Arc::new(Search {
            store: store.clone(),
            wakeups: state.wakeups.clone(),
            revocations: state.revocations.clone(),
            users: identity.users.clone(),
            views: execution.views.clone(),
            sequencer: sequencer.clone(),
        });
        let witnesses = Arc::new(Witnesses {
            settings: settings.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            sequencer: sequencer.clone(),
            witnesses: settings.witness.open(&settings.route).map_err(StartError::Witness)?,
        });
        let cosignatures = Arc::new(Cosignatures {
            store: store.clone(),
            sequencer: sequencer.clone(),
            witnesses: witnesses
                .all()
                .filter_map(Witness::remote)
                .map(|it| it.name.clone())
                .collect(),
        });
        let receipts = Arc::new(Receipts {
            store: store.clone(),
            bundles: state.bundles.clone(),
            views: execution.views.clone(),
            sequencer: sequencer.clone(),
            search: search.clone(),
            cosignatures: cosignatures.clone(),
            builders: Semaphore::new(CONCURRENT_RECEIPTS),
        });
        let holds = Arc::new(Holds {
            store: store.clone(),
            bundles: state.bundles.clone(),
            recorder: state.recorder.clone(),
            users: identity.users.clone(),
            sequencer: sequencer.clone(),
        });
        Ok(Self { sequencer, search, receipts, holds, witnesses, cosignatures })
    }
}
