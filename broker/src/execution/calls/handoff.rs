//! From an allowed call to a sub-agent's run, on a new edge below its parent's.

use surety_base::{EntryId, Fault, RunId};
use surety_ledger::Event;
use surety_policy::Allowed;
use surety_protocol::runtime::call::Next;
use surety_protocol::{CallState, RunRequest, RunStatus, Scope, Target};
use surety_store::Blocker;

use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::execution::runs::new_run::NewRun;
use crate::failure::{Failure, Result, internal};

impl Step<'_> {
    pub(super) async fn hand_off(
        &self,
        allowed: &Allowed,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let (given, release) = allowed
            .child()
            .zip(context.child.clone())
            .ok_or_else(|| internal("a sub-agent was allowed without a release"))?;
        let parent = &self.run;
        let mut request = RunRequest::new(
            release.agent.name.clone(),
            parent.spec.purpose.clone(),
            given.input.value().clone(),
        );
        request.conversation.clone_from(&parent.spec.conversation);

        let mut new_run = NewRun::new(
            context.input.user.clone(),
            &parent.subject,
            &request,
            given.input.clone(),
            release,
            Ok(given.authority.clone()),
            parent.now,
        );
        new_run.ancestors = context.input.delegation.edges().cloned().collect();
        new_run.gateway_call_above = parent.spec.caller().cloned();
        new_run.trace = Some(parent.spec.trace);
        new_run.trust = given.trust;
        new_run.contained = parent.state.contained;
        // An action that is tried again keeps its key, whichever run of the tree tries it.
        new_run.seed = Some(parent.spec.key_seed());
        new_run.counts_with = Some(parent.spec.counted_with().clone());
        new_run.inherited = parent.spec.inherited.clone();
        new_run.inherited.push(Target::new(Scope::Capability, &allowed.action().capability));
        new_run.inherited.extend(self.workload.targets());
        new_run.instigators = parent
            .spec
            .instigators
            .iter()
            .chain(self.stored(None).iter().flat_map(|call| &call.waited.amenders))
            .cloned()
            .collect();
        let mut child = match self.path.runs.prepare(&parent.tenant, &self.bundle, new_run).await {
            Err(Failure::Refused(reason)) if reason.code.fault() == Fault::Invalid => {
                return self.deny(context, reason);
            }
            found => found?,
        };
        let state = &mut child.run.state;
        if let (RunStatus::Denied, Some(reason)) = (state.status(), state.reason.take()) {
            return self.deny(context, reason);
        }
        state.label = state.label.max(parent.state.label);
        state.rejections = context.input.rejections.clone();
        state.failed_subagents.clone_from(&parent.state.failed_subagents);
        state.simulated |= parent.state.simulated;

        let id: RunId = request.id.clone();
        let mut change = self.spend(allowed, &context)?;
        child.run.state.lineage = change.run.state.lineage.clone();
        // A gateway's caller may pass on what it read at another gateway.
        child.run.state.lineage.absorb(&self.path.store.caller_lineage(parent).await?);
        let mut call = self.new_call(&context, CallState::Waiting);
        call.waited.child = Some((id.clone(), allowed.terms().reply.clone()));
        let event = Event::Handoff {
            call: call.reference(),
            actor: self.actor(),
            delegation: parent.spec.delegation_entry.clone(),
            bundle: allowed.policy_version(),
            rules: allowed.terms().rules.clone(),
            approval: allowed.approval().cloned(),
            child: id.clone(),
        };
        change.record(EntryId::generate(), event, Some(self.decision_record(&context, None)))?;
        change.put_call(&call)?;
        change.run.state.blocker = Some(Blocker::Child(id));
        change.relatives.push(child);
        Ok(Plan::commit(change, Next::Wait))
    }
}
