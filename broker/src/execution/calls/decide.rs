//! From a step to a plan.

use surety_base::{Code, Name, Refusal};
use surety_policy::{Allowed, Decision};
use surety_project::capability::Performer;
use surety_protocol::CallState;
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::runtime::call::{CallRequest, Next};
use surety_store::FactSlot;

use crate::execution::calls::context::{CallKind, DecisionContext};
use crate::execution::calls::credential::is_about_credential;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::{Result, refuse};

impl Step<'_> {
    pub(super) async fn decide(&self, request: &CallRequest) -> Result<Plan<'_>> {
        if self.run.state.has_ended_step(request.step) {
            return self.replay(request.step).await;
        } else if self.stored_calls.iter().any(|call| call.request != self.asked.digest) {
            return diverged(request.step);
        } else if self.must_wait_with_another_step() {
            return Ok(Plan::Reply(Next::Wait));
        }
        match self.stored(None) {
            Some(call) if call.state != CallState::Waiting => {
                return Box::pin(self.repeat(call.clone())).await;
            }
            Some(call) if self.run.state.blocker.is_some() || call.waited.claim == self.claim() => {
                return Ok(Plan::Reply(Next::Wait));
            }
            // A call whose wait has ended is decided again, with this claim's identity and facts.
            _ => {}
        }
        let rules = &self.bundle.rules;
        let amended = self
            .stored(None)
            .and_then(|call| Some((&call.capability, call.waited.amendment.as_ref()?)));
        let action = match (amended, self.asked.built_in) {
            (_, Some(BuiltIn::ToolList)) => return Box::pin(self.list_tools()).await,
            (Some((capability, arguments)), _) => rules.action(capability, arguments.text()),
            (None, Some(BuiltIn::Preflight)) => self.action_asked_about(&request.arguments),
            (None, Some(BuiltIn::Fetch)) => rules.fetched(&self.run.spec.agent, &request.arguments),
            (None, None) => rules.action(&request.capability, &request.arguments),
        };
        let is_preflight = self.asked.built_in == Some(BuiltIn::Preflight);
        let kind = if is_preflight { CallKind::Preflight } else { CallKind::Tool };
        let context = match action {
            Ok(action) => self.gather(action, kind).await?,
            Err(reason) => return self.deny_unreadable(request, &kind, reason),
        };
        if let Some(why) =
            self.path.lifecycle.done_by_a_failed_subagent(&self.run, &context.input.action).await?
        {
            return self.deny(context, why);
        }
        match rules.decide(&context.input, &self.run.subject) {
            Decision::NeedExternalDecision(question) => Ok(self.consultation(&context, question)),
            Decision::NeedFact(fact) => Box::pin(self.look_up(context, fact)).await,
            Decision::Deny(reason) => self.deny(context, reason),
            Decision::Allow(allowed) if is_preflight => self.preflight(allowed.terms(), &context),
            Decision::Wait(terms) if is_preflight => self.preflight(&terms, &context),
            Decision::Stale(reason) if is_preflight => self.deny(context, reason),
            decision if self.must_follow_another_step(&decision) => Ok(Plan::Reply(Next::Later)),
            Decision::Allow(allowed) => {
                self.unless_near_duplicate(context, |it| self.perform(&allowed, it)).await
            }
            Decision::Wait(terms) => {
                let wait = |it| std::future::ready(self.await_approval(*terms, it));
                self.unless_near_duplicate(context, wait).await
            }
            Decision::Stale(reason) => self.await_entitlements(reason, context),
        }
    }

    /// The rarer plans are boxed, since the largest would set the size of every call's future.
    async fn perform(&self, allowed: &Allowed, context: DecisionContext) -> Result<Plan<'_>> {
        let (_, capability) = self.bundle.rules.capability(allowed.action().capability.as_str())?;
        match &capability.performer {
            Performer::Service(_) => self.grant(allowed, context).await,
            Performer::Agent(_) => Box::pin(self.hand_off(allowed, context)).await,
            Performer::Person(question) => self.await_answer(question, allowed, context),
            Performer::Storage(op) => {
                Box::pin(self.access(op, capability.data_class, allowed, context)).await
            }
        }
    }

    /// A lookup is a call like any other: decided, granted and recorded by itself.
    async fn look_up(&self, parent: DecisionContext, fact: Name) -> Result<Plan<'_>> {
        let rules = &self.bundle.rules;
        let unavailable = |why: &Refusal| match is_about_credential(why) {
            true => why.clone(),
            false => surety_policy::unavailable(&fact, why),
        };
        let slot = FactSlot { name: fact.clone(), claim: self.claim() };
        if let Some(lookup) = self.stored(Some(&slot)) {
            return match &lookup.reason {
                Some(why) if lookup.state != CallState::Granted => {
                    self.deny(parent, unavailable(why))
                }
                _ => self.repeat(lookup.clone()).await,
            };
        }
        let context = match rules.lookup(&parent.input.action, &fact) {
            Ok(action) => self.gather(action, CallKind::Lookup(slot)).await?,
            Err(why) => return self.deny(parent, unavailable(&why)),
        };
        match rules.decide(&context.input, &self.run.subject) {
            Decision::NeedExternalDecision(question) => Ok(self.consultation(&context, question)),
            decision => match decision.for_a_lookup() {
                Ok(allowed) => self.grant(&allowed, context).await,
                Err(reason) => self.deny(context, reason),
            },
        }
    }

    /// For a runtime that missed the reply which ended an earlier step.
    async fn replay(&self, step: u32) -> Result<Plan<'_>> {
        let first = if self.run.state.parallel.is_some() { 0 } else { step };
        let mut journal = self.path.store.journal(&self.run, first).await?.into_iter();
        match journal.find(|entry| entry.parallel.is_none_or(|it| it.step == step)) {
            Some(entry) if entry.request == self.asked.digest => {
                Ok(Plan::Reply(Next::Continue(entry)))
            }
            _ => diverged(step),
        }
    }
}

fn diverged<T>(step: u32) -> Result<T> {
    refuse(Code::ReplayDiverged, format!("at step {step} the agent made another call than before"))
}
