//! The calls of a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{Digest, EntryId, Name, PersonId, Refusal, RunId, Timestamp, WaitId};
use surety_ledger::CallRef;
use surety_policy::{Action, Allowed, Charge, DecisionInput, Terms};
use surety_protocol::agent::tool::Effect;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::call::ServiceRequest;
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::reply::ReplyLimits;
use surety_protocol::{CallState, Risk, Target};

use crate::driver::{Row, sql};
use crate::{Store, StoreError, StoredRun, Tracking};

/// One step's call, or one lookup for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredCall {
    pub step: u32,
    pub fact: Option<FactSlot>,
    /// The digest of the step's call as the agent spelled it.
    pub request: Digest,
    pub capability: String,
    pub arguments: Option<StrictJson>,
    pub state: CallState,
    pub reason: Option<Refusal>,
    /// The service's reply, unless it went straight to the journal.
    pub reply: Option<String>,
    /// The reply's status and headers, unless they went straight to the journal.
    #[serde(default, skip_serializing_if = "ReplyHead::is_empty")]
    pub head: ReplyHead,
    pub grant: Option<CallGrant>,
    /// Revoking any of these stops the call. The run's own targets are not repeated here.
    pub targets: Vec<Target>,
    #[serde(rename = "hold")]
    pub waited: WaitState,
    /// Set where the project has `[review]`, until the call's end has been counted.
    pub tracking: Option<Tracking>,
}

/// What has kept a step's call waiting, and what people did to it meanwhile.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WaitState {
    /// The claim that was told to wait. Its facts may be out of date, so only a later claim may go on.
    pub claim: u32,
    pub wait: Option<WaitId>,
    /// The sub-agent's run, and what of its output the agent may have.
    pub child: Option<(RunId, ReplyLimits)>,
    /// The arguments that replace the agent's.
    pub amendment: Option<StrictJson>,
    pub amenders: BTreeSet<PersonId>,
    /// How often it has waited for a credential.
    pub outages: u32,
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
    terms: Terms,
    approval: Option<WaitId>,
    pub charges: Vec<Charge>,
    /// The user's, when it was allowed.
    pub roles: BTreeSet<Name>,
    /// Kept at high risk, to decide again when the policies change.
    pub input: Option<Box<DecisionInput>>,
    /// Set once something behind it was revoked. It gets no further credential, even if the revocation is lifted.
    pub revoked: Option<Refusal>,
    pub entry: EntryId,
    pub request: ServiceRequest,
    pub service: Name,
    /// Whether the provider of its latest credential can take that back.
    pub revocable: bool,
    /// One for each credential issued.
    pub holders: Vec<Holder>,
    /// Until when a holder that has not reported could still send the request.
    pub in_flight_until: Option<Timestamp>,
    /// How many of its sends have an unknown outcome.
    #[serde(rename = "doubts")]
    pub unknown_sends: u32,
    /// Whether the service has answered any send with success.
    pub succeeded: bool,
    /// Whether its amounts count in the totals.
    pub charged: bool,
    /// Whether its count of calls has been given back too, because the service never got it.
    #[serde(default)]
    pub uncounted: bool,
}

impl CallGrant {
    pub fn new(
        allowed: &Allowed,
        input: &DecisionInput,
        request: ServiceRequest,
        service: Name,
    ) -> Self {
        Self {
            action: allowed.action().clone(),
            policy_version: allowed.policy_version(),
            terms: allowed.terms().clone(),
            approval: allowed.approval().cloned(),
            charges: input.spent.iter().map(|spent| spent.charge.clone()).collect(),
            input: (allowed.terms().risk >= Risk::R3).then(|| input.clone().into()),
            revoked: None,
            roles: input.user.roles.clone(),
            entry: EntryId::generate(),
            request,
            service,
            revocable: false,
            holders: Vec::new(),
            in_flight_until: None,
            unknown_sends: 0,
            succeeded: false,
            charged: true,
            uncounted: false,
        }
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn approval(&self) -> Option<&WaitId> {
        self.approval.as_ref()
    }

    pub fn policy_version(&self) -> Digest {
        self.policy_version
    }
}

impl StoredCall {
    /// Whether a service was allowed to do more than read.
    pub fn is_granted_action(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.request.effect != Effect::Read)
    }

    /// Whether the run must wait at this call until a person settles it. A read with no answer is only an error.
    pub fn needs_a_person(&self) -> bool {
        self.state == CallState::Unknown && self.is_granted_action()
    }

    /// Whether it has ended, and surely had no effect.
    pub fn was_refused(&self) -> bool {
        matches!(self.state, CallState::Denied | CallState::Unsent) && self.waited.child.is_none()
    }

    /// How the ledger names it.
    pub fn reference(&self) -> CallRef {
        CallRef { step: self.step, fact: self.fact.as_ref().map(|fact| fact.name.clone()) }
    }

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
        let rows = match first == last {
            true => self.driver.by_key(select).await?,
            false => self.driver.rows(select).await?,
        };
        rows.into_iter().map(open).collect()
    }
}
