//! The calls of a run.

use serde::{Deserialize, Serialize};
use surety_policy::{Action, Allowed};
use surety_protocol::call::ServiceRequest;
use surety_protocol::canonical::CanonicalJson;
use surety_protocol::{CallState, Digest, EntryId, Name, Refusal, Timestamp};

use crate::driver::{Row, sql};
use crate::{Store, StoreError, StoredRun};

/// One step's call, or one lookup for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredCall {
    pub step: u32,
    pub fact: Option<FactSlot>,
    /// The digest of the step's call as the agent spelled it.
    pub request: Digest,
    pub capability: String,
    pub arguments: Option<CanonicalJson>,
    pub state: CallState,
    pub reason: Option<Refusal>,
    /// The service's reply, unless it went straight to the journal.
    pub reply: Option<String>,
    pub grant: Option<CallGrant>,
}

/// A fact belongs to the claim that read it, so a resumed run reads it afresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FactSlot {
    pub name: Name,
    pub claim: u32,
}

/// A claim that was given a credential for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub claim: u32,
    pub workload: Digest,
    /// Whether it has said what came of that credential.
    pub reported: bool,
}

/// An allowed call. It can only be made from the policy's proof.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallGrant {
    action: Action,
    policy_version: Digest,
    pub entry: EntryId,
    pub request: ServiceRequest,
    pub audience: String,
    /// One for each credential issued.
    pub holders: Vec<Holder>,
    /// Until when a holder that has not reported could still send the request.
    pub in_flight_until: Option<Timestamp>,
    /// How many of its sends have an unknown outcome.
    pub doubts: u32,
    /// Whether the service has answered any send with success.
    pub succeeded: bool,
    /// Whether its amounts count in the totals.
    pub charged: bool,
}

impl CallGrant {
    pub fn new(allowed: &Allowed, request: ServiceRequest, audience: String) -> Self {
        Self {
            action: allowed.action().clone(),
            policy_version: allowed.policy_version(),
            entry: EntryId::generate(),
            request,
            audience,
            holders: Vec::new(),
            in_flight_until: None,
            doubts: 0,
            succeeded: false,
            charged: true,
        }
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn policy_version(&self) -> Digest {
        self.policy_version
    }
}

impl StoredCall {
    pub(crate) fn slot(&self) -> String {
        self.fact.as_ref().map_or_else(String::new, |fact| format!("{}@{}", fact.name, fact.claim))
    }
}

impl Store {
    /// The calls of the steps from `first` to `last`, each after its lookups.
    pub async fn calls(
        &self,
        run: &StoredRun,
        first: u32,
        last: u32,
    ) -> Result<Vec<StoredCall>, StoreError> {
        let select = sql!(
            "SELECT step, slot, sealed_call FROM calls \
             WHERE tenant = $1 AND run = $2 AND step BETWEEN $3 AND $4 ORDER BY step, slot = '', slot",
            &run.tenant,
            &run.id,
            first,
            last,
        );
        let open = |mut row: Row| {
            let (step, slot) = (row.integer()?.to_string(), row.text::<String>()?);
            run.key.open_record(&["call", &step, &slot], &row.bytes()?)
        };
        self.driver.rows(select).await?.into_iter().map(open).collect()
    }
}
