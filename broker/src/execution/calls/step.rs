//! Loading one of a run's steps.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, Digest};
use surety_credentials::VerifiedWorkload;
use surety_ledger::Actor;
use surety_policy::Rejection;
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::runtime::call::CallRequest;
use surety_protocol::runtime::journal::{MAX_JOURNAL_BYTES, request_digest};
use surety_protocol::runtime::process::{CallKey, MAX_PARALLEL_STEPS};
use surety_protocol::{CallState, Need, WaitKind, WaitStatus};
use surety_store::{Entitlements, FactSlot, Reader, RunChange, StoredCall, StoredRun, StoredWait};

use crate::execution::calls::CallPath;
use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::{Plan, Progress};
use crate::execution::claims::held;
use crate::execution::lifecycle::step::advance;
use crate::failure::{Result, refuse};
use crate::state::bundles::CompiledBundle;

/// A step, as one round has read it.
pub(super) struct Step<'a> {
    pub(super) path: &'a CallPath,
    pub(super) reader: &'a Reader<'a>,
    /// It holds the run's latest claim.
    pub(super) workload: &'a VerifiedWorkload,
    pub(super) bundle: Arc<CompiledBundle>,
    pub(super) run: StoredRun,
    pub(super) asked: AgentRequest,
    /// What is stored for the step already: its lookups, and perhaps its call.
    pub(super) stored_calls: Vec<StoredCall>,
    /// The same for the run's other open steps, which only a process agent has.
    pub(super) parallel_calls: Vec<StoredCall>,
    /// The approval that the call has waited for, while that could still be used.
    pub(super) approval: Option<StoredWait>,
    /// The approvers that the call has waited for, unless one of them has since amended it.
    pub(super) awaited: Option<Vec<Need>>,
    pub(super) entitlements: Entitlements,
    /// What people have rejected in the caller's other runs at a gateway.
    pub(super) rejected_elsewhere: Vec<Rejection>,
    pub(super) progress: Progress,
}

/// What the agent has asked for at a step.
#[derive(Clone, Copy)]
pub(super) struct AgentRequest {
    pub(super) step: u32,
    /// The digest of the capability's name and the arguments, exactly as the agent sent them, or else the key's.
    pub(super) digest: Digest,
    /// Set for a process agent.
    pub(super) key: Option<CallKey>,
    pub(super) twins: u32,
    pub(super) built_in: Option<BuiltIn>,
}

impl CallPath {
    pub(super) async fn load_step<'a>(
        &'a self,
        reader: &'a Reader<'a>,
        workload: &'a VerifiedWorkload,
        bundle: Arc<CompiledBundle>,
        run: Option<StoredRun>,
        request: &CallRequest,
        progress: Progress,
    ) -> Result<Step<'a>> {
        let run = held(workload, &request.claim, run)?;
        check_request(workload, &run, request)?;
        let (agent, CallRequest { capability, arguments, .. }) = (&run.spec.agent, request);
        let key = agent.is_process.then(|| bundle.rules.call_key(agent, capability, arguments));
        let asked = AgentRequest {
            step: request.step,
            digest: key.map_or_else(|| request_digest(capability, arguments), |it| it.digest),
            key,
            twins: request.twins,
            built_in: BuiltIn::named(&request.capability),
        };
        Ok(Step { progress, ..self.step_of(reader, workload, bundle, run, asked).await? })
    }

    /// The caller has checked that `workload` holds the run.
    pub(super) async fn step_of<'a>(
        &'a self,
        reader: &'a Reader<'a>,
        workload: &'a VerifiedWorkload,
        bundle: Arc<CompiledBundle>,
        mut run: StoredRun,
        asked: AgentRequest,
    ) -> Result<Step<'a>> {
        let (stored_calls, parallel_calls): (Vec<_>, _) = self
            .lifecycle
            .current_calls(&run)
            .await?
            .into_iter()
            .partition(|call| call.step == asked.step);
        let (mut approval, mut awaited) = (None, None);
        if let Some(id) = stored_calls.iter().find_map(|call| call.waited.wait.as_ref()) {
            let wait = self.store.wait(&run, id).await?;
            awaited = (wait.kind == WaitKind::Approval && wait.status != WaitStatus::Amended)
                .then(|| wait.needs.clone());
            approval = Some(wait).filter(StoredWait::is_open);
        }
        let mut rejected_elsewhere = Vec::new();
        if let Some(gateway_call) = run.spec.caller() {
            rejected_elsewhere = self.store.rejections_in_window(&run, gateway_call).await?;
            // The caller's later reads do not raise a sub-agent's label: it knows only its own input.
            if run.spec.gateway_call.is_some() {
                run.state.label =
                    run.state.label.max(self.store.label_of(&run, gateway_call).await?);
            }
        }
        let entitlements = reader.entitlements(&run.spec.user.person).await?;
        Ok(Step {
            path: self,
            reader,
            workload,
            bundle,
            run,
            asked,
            stored_calls,
            parallel_calls,
            approval,
            awaited,
            entitlements,
            rejected_elsewhere,
            progress: Progress::default(),
        })
    }
}

impl Step<'_> {
    pub(super) fn number(&self) -> u32 {
        self.asked.step
    }

    pub(super) fn claim(&self) -> u32 {
        self.run.state.claim
    }

    pub(super) fn stored(&self, fact: Option<&FactSlot>) -> Option<&StoredCall> {
        self.stored_calls.iter().find(|call| call.fact.as_ref() == fact)
    }

    pub(super) fn actor(&self) -> Actor {
        self.workload.acting_under(self.claim())
    }

    /// A change that commits only while the claim, the identity, the bundle and the user's roles all still hold.
    pub(super) fn change(&self) -> RunChange {
        let mut change = RunChange::new(self.run.clone());
        change.change.require_bundle(self.bundle.version());
        change.change.require_before(self.workload.identity().expires);
        change.change.require_entitlements(&self.run.spec.user.person, &self.entitlements);
        change.require_live_claim();
        if let Some((steps, key)) = change.run.state.parallel.as_mut().zip(self.asked.key) {
            steps.begin(self.number(), key);
            steps.note_twins(self.number(), self.asked.twins);
        }
        change
    }

    pub(super) fn new_call(&self, context: &DecisionContext, state: CallState) -> StoredCall {
        let action = &context.input.action;
        let call = self.bare_call(action.capability.to_string(), state);
        StoredCall {
            waited: if context.kind.is_lookup() { Default::default() } else { call.waited.clone() },
            fact: context.kind.fact().cloned(),
            arguments: Some(action.arguments.clone()),
            targets: context.targets.clone(),
            tracking: self.bundle.rules.scoring_of(action).map(|it| {
                self.run.tracking(action, Duration::from_secs(it.core_spacing_seconds.get()))
            }),
            ..call
        }
    }

    pub(super) fn bare_call(&self, capability: String, state: CallState) -> StoredCall {
        let (fact, arguments, reason, reply, head, grant, targets, tracking) = Default::default();
        let mut waited = self.stored(None).map(|call| call.waited.clone()).unwrap_or_default();
        waited.claim = self.claim();
        StoredCall {
            step: self.number(),
            request: self.asked.digest,
            capability,
            state,
            fact,
            arguments,
            reason,
            reply,
            head,
            grant,
            targets,
            waited,
            tracking,
        }
    }

    /// Stores the call, and tells the runtime what follows from it.
    pub(super) fn conclude(&self, mut change: RunChange, mut call: StoredCall) -> Result<Plan<'_>> {
        let next = advance(&mut change, &mut call)?;
        Ok(Plan::commit(change, next))
    }
}

fn check_request(
    workload: &VerifiedWorkload,
    run: &StoredRun,
    request: &CallRequest,
) -> Result<()> {
    let limits = &run.spec.limits;
    if run.now >= run.claim_expires {
        refuse(Code::ClaimExpired, "the claim has lapsed: renew it")
    } else if workload.identity().expires.since(run.now).as_secs() == 0 {
        refuse(
            Code::IdentityExpired,
            "the identity ends too soon to back a credential: attest again",
        )
    } else if let Some(steps) = &run.state.parallel
        && steps.count_with(request.step) > MAX_PARALLEL_STEPS
    {
        refuse(
            Code::InvalidRequest,
            format!("a run has at most {MAX_PARALLEL_STEPS} steps in flight"),
        )
    } else if run.state.parallel.is_none() && request.step > run.state.journal.steps {
        refuse(Code::InvalidRequest, format!("the run is at step {}", run.state.journal.steps))
    } else if u64::from(request.step) >= limits.steps.get() {
        refuse(
            Code::StepLimit,
            format!("the agent made more calls than its `limits.steps`, {}", limits.steps.get()),
        )
    } else if request.capability.len() + request.arguments.len() > limits.message_bytes() {
        refuse(Code::MessageLimit, "the call is over the agent's `limits.message_kib`")
    } else if !run.state.has_ended_step(request.step)
        && run.state.journal_bytes + request.arguments.len() > MAX_JOURNAL_BYTES
    {
        refuse(Code::MessageLimit, "the run's calls and replies together are over 64 MiB")
    } else {
        Ok(())
    }
}
