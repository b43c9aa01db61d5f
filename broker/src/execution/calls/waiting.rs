//! A call begins to wait for a person. Its run is then suspended, and holds no worker.

use std::time::Duration;

use surety_base::{Code, EntryId, Layer, Refusal, WaitId};
use surety_ledger::Event;
use surety_policy::{Allowed, Approval, Terms};
use surety_project::capability::AskOp;
use surety_protocol::runtime::call::Next;
use surety_protocol::{CallState, Need, Risk, WaitKind, WaitStatus};
use surety_store::{Blocker, Dependency, RunChange, StoredCall, StoredWait};

use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::execution::lifecycle::wait::expiry;
use crate::failure::Result;

impl Step<'_> {
    pub(super) fn await_approval(
        &self,
        terms: Terms,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        if let Some(late) =
            self.approval.as_ref().filter(|wait| self.run.now >= wait.approval.expires)
        {
            return self.deny(context, expiry(late));
        }
        let mut call = self.new_call(&context, CallState::Waiting);
        let mut wait =
            self.new_wait(WaitKind::Approval, &context, &call, terms.obligations.approval_seconds);
        (wait.risk, wait.rules, wait.needs) = (terms.risk, terms.rules, terms.obligations.needs);
        wait.score = terms.score;
        wait.roles = wait.needs.iter().map(|need| need.role.clone()).collect();
        call.waited.wait = Some(wait.id().clone());

        let mut change = self.authorised(&call.targets)?;
        self.close_approval(&mut change, WaitStatus::Withdrawn)?;

        let message =
            format!("`{}` needs approval by {}", call.capability, Need::describe(&wait.needs));
        let reason = Refusal::new(Code::ApprovalRequired, message)
            .by(Layer::Approval, wait.rules.join(", "));
        self.open(change, call, wait, reason, context)
    }

    pub(super) fn await_answer(
        &self,
        question: &AskOp,
        allowed: &Allowed,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let mut call = self.new_call(&context, CallState::Waiting);
        let mut wait = self.new_wait(question.kind, &context, &call, None);
        (wait.risk, wait.rules) = (allowed.terms().risk, allowed.terms().rules.clone());
        wait.roles = question.answered_by.clone();
        wait.reply = allowed.terms().reply.clone();
        call.waited.wait = Some(wait.id().clone());
        let reason = Refusal::new(
            Code::AnswerRequired,
            format!("the agent asks for a person's {}", question.kind),
        );
        self.open(self.spend(allowed, &context)?, call, wait, reason, context)
    }

    /// An approval that the call already has stays good meanwhile.
    pub(super) fn await_entitlements(
        &self,
        reason: Refusal,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let call = self.new_call(&context, CallState::Waiting);
        let mut wait = self.new_wait(WaitKind::Entitlements, &context, &call, None);
        wait.approval.expires = context.input.delegation.expires();
        let mut change = self.authorised(&call.targets)?;
        change
            .run
            .state
            .dependencies
            .insert(Dependency::Entitlements(self.run.spec.user.person.clone()));
        self.open(change, call, wait, reason, context)
    }

    fn new_wait(
        &self,
        kind: WaitKind,
        context: &DecisionContext,
        call: &StoredCall,
        seconds: Option<u64>,
    ) -> StoredWait {
        let (input, spec) = (&context.input, &self.run.spec);
        let usual = self
            .bundle
            .rules
            .project()
            .purposes
            .get(&spec.purpose)
            .map(|purpose| purpose.wait_seconds.get());
        let ends = usual
            .into_iter()
            .chain(seconds)
            .map(|seconds| input.now + Duration::from_secs(seconds));
        let approval = Approval {
            id: WaitId::generate(kind),
            action: input.action.digest,
            policy_version: self.bundle.version(),
            expires: ends.fold(input.delegation.expires(), Ord::min),
            votes: Vec::new(),
        };
        let barred = spec
            .instigators
            .iter()
            .chain(&call.waited.amenders)
            .chain([&spec.user.person])
            .cloned()
            .collect();
        let (rules, needs, roles, notes, reply) = Default::default();
        let (status, step, input) = (WaitStatus::Pending, call.step, Box::new(input.clone()));
        StoredWait {
            kind,
            status,
            step,
            approval,
            input,
            risk: Risk::R0,
            score: None,
            rules,
            needs,
            roles,
            barred,
            notes,
            reply,
        }
    }

    fn open(
        &self,
        mut change: RunChange,
        call: StoredCall,
        wait: StoredWait,
        reason: Refusal,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let entry = EntryId::generate();
        let event = Event::Wait {
            call: call.reference(),
            actor: self.actor(),
            delegation: self.run.spec.delegation_entry.clone(),
            bundle: self.bundle.version(),
            wait: wait.id().clone(),
            waits_for: wait.kind,
        };
        change.record(entry.clone(), event, Some(self.decision_record(&context, None)))?;
        self.path.alerts.announce_wait(&mut change, &entry, &wait)?;
        change.put_wait(&wait)?;
        change.put_call(&call)?;
        let state = &mut change.run.state;
        state.dependencies.insert(Dependency::Policy);
        state.due = state.due.into_iter().chain([wait.approval.expires]).min();
        state.blocker = Some(Blocker::Person { wait: wait.id().clone(), kind: wait.kind, reason });
        Ok(Plan::commit(change, Next::Wait))
    }
}
