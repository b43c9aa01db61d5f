//! The calls of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surety_base::{Digest, EntryId, LeaseId, Name, PersonId, Refusal, RunId, Timestamp, WaitId};
use surety_ledger::CallRef;
use surety_policy::{Action, Allowed, Charge, DecisionInput, Terms};
use surety_protocol::agent::tool::Effect;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::call::ServiceRequest;
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::reply::ReplyLimits;
use surety_protocol::{CallState, Risk, Target};

use crate::driver::{Row, sql};
use crate::run_record::RecordId;
use crate::{Store, StoreError, StoredRun, Tracking, record};

/// Sealed calls, by their steps and slots.
pub(crate) type OpenCalls = BTreeMap<(u32, String), Arc<[u8]>>;

/// A call to look at, and not to store again: it may lack its arguments.
pub struct CallOutline {
    pub call: StoredCall,
    /// If so, each copy of them in `call` is `null`.
    pub has_long_arguments: bool,
}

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
    /// That credential's. Grants of format 1 have none.
    #[serde(default)]
    pub(crate) lease: Option<LeaseId>,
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
            lease: None,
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

impl CallOutline {
    /// Arguments that take more than this are left out.
    pub const MOST_ARGUMENT_BYTES: usize = 16 << 10;
}

impl Store {
    /// The step's lookups, and then its call.
    pub async fn calls(&self, run: &StoredRun, step: u32) -> Result<Vec<StoredCall>, StoreError> {
        let stored;
        let sealed = match run.open_calls.as_ref().filter(|_| !run.state.has_ended_step(step)) {
            Some(open) => open,
            None => {
                stored = self.sealed_calls(run, step..=step).await?;
                &stored
            }
        };
        let mut calls = Vec::new();
        for (record_id, sealed) in in_order(sealed, step..=step) {
            calls.push(self.read_record(run, &record_id, sealed).await?);
        }
        Ok(calls)
    }

    /// In the same order. With their arguments, the requests of a conversation would take the square of its size.
    pub async fn call_outlines(
        &self,
        run: &StoredRun,
        steps: RangeInclusive<u32>,
    ) -> Result<Vec<CallOutline>, StoreError> {
        let mut outlines = Vec::new();
        for (record_id, sealed) in in_order(&self.sealed_calls(run, steps.clone()).await?, steps) {
            let (json, has_long_arguments) =
                self.open_within(run, &record_id, sealed, CallOutline::MOST_ARGUMENT_BYTES).await?;
            outlines.push(CallOutline { call: record::from_json(&json)?, has_long_arguments });
        }
        Ok(outlines)
    }

    /// Those that may have acted or have started a sub-agent, in outline.
    pub async fn calls_of_note(&self, run: &StoredRun) -> Result<Vec<StoredCall>, StoreError> {
        let all = self.call_outlines(run, 0..=u32::MAX).await?.into_iter().map(|it| it.call);
        Ok(all.filter(|it| it.is_granted_action() || it.waited.child.is_some()).collect())
    }

    pub(crate) async fn open_calls(&self, run: &StoredRun) -> Result<OpenCalls, StoreError> {
        let mut calls = OpenCalls::new();
        for step in run.state.open_steps() {
            calls.extend(self.sealed_calls(run, step..=step).await?);
        }
        Ok(calls)
    }

    pub(crate) async fn sealed_calls(
        &self,
        run: &StoredRun,
        steps: RangeInclusive<u32>,
    ) -> Result<OpenCalls, StoreError> {
        let text = "SELECT step, slot, sealed_call FROM calls WHERE tenant = $1 AND run = $2 AND step BETWEEN $3 AND $4";
        let select = sql!(text, &run.tenant, &run.id, *steps.start(), *steps.end());
        let rows = match steps.start() == steps.end() {
            true => self.driver.by_key(select).await?,
            false => self.driver.rows(select).await?,
        };
        let read = |mut row: Row| Ok(((row.count()? as u32, row.text()?), row.bytes()?.into()));
        rows.into_iter().map(read).collect()
    }
}

/// A step's own call has the empty slot, and comes after its lookups.
fn in_order(calls: &OpenCalls, steps: RangeInclusive<u32>) -> Vec<(RecordId, &[u8])> {
    let mut chosen: Vec<_> = calls.iter().filter(|((step, _), _)| steps.contains(step)).collect();
    chosen.sort_by_key(|((step, slot), _)| (*step, slot.is_empty()));
    chosen
        .into_iter()
        .map(|((step, slot), it)| (RecordId::Call(*step, slot.clone()), &**it))
        .collect()
}
