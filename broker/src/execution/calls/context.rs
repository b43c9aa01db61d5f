//! Gathering what a decision reads, and the conditions under which its result may be committed.

use std::collections::BTreeMap;

use surety_base::{Name, PersonId, Refusal};
use surety_ledger::Private;
use surety_policy::{Action, Allowed, Approval, CallingRun, DecisionInput, Escalation, Readings};
use surety_protocol::agent::tool::Effect;
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::{Revocation, Scope, Target, WaitStatus};
use surety_store::{Entitlements, FactSlot, NoteAct, Release, RunChange};

use crate::execution::calls::step::Step;
use crate::execution::lifecycle::wait::set_status;
use crate::failure::{Result, internal};
use crate::identity::users::entitlements::entitled;
use crate::state::revocations::targets_of_call;

/// A decision's input, and what must still hold when it is committed.
pub(super) struct DecisionContext {
    pub(super) input: DecisionInput,
    /// Revoking any of these stops the call. The run's own targets are not repeated here.
    pub(super) targets: Vec<Target>,
    approvers: Vec<(PersonId, Entitlements)>,
    pub(super) kind: CallKind,
    /// Set when it starts a sub-agent.
    pub(super) child: Option<Release>,
}

/// What a decision is for.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum CallKind {
    /// The agent's own call of a capability.
    Tool,
    /// Reading a fact that the decision on the step's call needs.
    Lookup(FactSlot),
    /// The agent only asks what a call would get.
    Preflight,
}

impl CallKind {
    pub(super) fn is_lookup(&self) -> bool {
        matches!(self, Self::Lookup(_))
    }

    pub(super) fn fact(&self) -> Option<&FactSlot> {
        match self {
            Self::Lookup(slot) => Some(slot),
            Self::Tool | Self::Preflight => None,
        }
    }
}

impl Step<'_> {
    pub(super) async fn gather(&self, action: Action, kind: CallKind) -> Result<DecisionContext> {
        let (run, rules, store) = (&self.run, &self.bundle.rules, &self.path.store);
        let caller = self.caller()?;
        let reads = rules.reads(&caller, &action)?;
        let (name, capability) = rules.capability(action.capability.as_str())?;
        let mut targets = targets_of_call(name, capability, &caller.user.person);
        let mut readings = Readings {
            spent: self.reader.totals(run, &reads.charges).await?,
            external: self.external_decisions_on(&action),
            ..Readings::default()
        };
        let (mut child, mut approvers) = (None, Vec::new());
        if let Some(agent) = reads.sub_agent {
            child = store.latest_release(&run.tenant, agent).await?;
            readings.child = child.as_ref().map(|release| release.agent.clone());
            targets.push(Target::new(Scope::Agent, agent));
            targets.extend(readings.child.iter().map(|it| Target::new(Scope::Digest, it.digest)));
        }
        if reads.is_scored {
            readings.experience = store.experience(run, &action).await?;
        }
        if !kind.is_lookup() {
            readings.facts = self.facts();
            (readings.approval, approvers) = self.approval_as_of_now().await?;
            readings.escalation = self.escalation(&action).await?;
        }
        readings.revocation = self.revocation_behind(&targets).await?;
        let input = DecisionInput::new(caller, action, readings);
        Ok(DecisionContext { input, targets, approvers, kind, child })
    }

    /// One that covers the run, or any of `targets`.
    pub(super) async fn revocation_behind(&self, targets: &[Target]) -> Result<Option<Revocation>> {
        let all = [&self.run.targets(), targets].concat();
        Ok(self.reader.revocations_of(&all).await?.pop().map(|stored| stored.revocation))
    }

    fn caller(&self) -> Result<CallingRun> {
        let (run, spec) = (&self.run, &self.run.spec);
        Ok(CallingRun {
            now: run.now,
            environment: self.path.settings.environment,
            user: entitled(&spec.user, &self.entitlements),
            agent: spec.agent.clone(),
            workload: self.bundle.workload(self.workload),
            delegation: spec
                .delegation
                .clone()
                .ok_or_else(|| internal("a denied run was claimed"))?,
            window: spec
                .caller()
                .map(|gateway_call| self.path.store.window_at(gateway_call, run.now)),
            contained: run.state.contained,
            label: run.state.label,
            rejections: [run.state.rejections.as_slice(), &self.rejected_elsewhere].concat(),
        })
    }

    /// Only those that this claim has looked up. An earlier claim's may be out of date.
    fn facts(&self) -> BTreeMap<Name, String> {
        let fresh = self.stored_calls.iter().filter_map(|call| {
            let slot = call.fact.as_ref().filter(|slot| slot.claim == self.claim())?;
            Some((slot.name.clone(), call.reply.clone()?))
        });
        fresh.collect()
    }

    async fn escalation(&self, action: &Action) -> Result<Option<Escalation>> {
        if let Some(needs) = self.awaited.clone() {
            return Ok(Some(Escalation::already_waiting(needs)));
        }
        let keys = self.bundle.rules.rejection_keys(action, &self.run.spec.user.person);
        Ok(self.reader.recent_rejection(&self.run, &keys).await?.map(Escalation::rejected_before))
    }

    /// An approver counts only with the roles that they still have, and only if the session that they voted in has not been ended.
    async fn approval_as_of_now(
        &self,
    ) -> Result<(Option<Approval>, Vec<(PersonId, Entitlements)>)> {
        let Some(wait) = self.approval.as_ref().filter(|wait| wait.status == WaitStatus::Approved)
        else {
            return Ok(Default::default());
        };
        let (mut approval, mut approvers) = (wait.approval.clone(), Vec::new());
        for mut vote in std::mem::take(&mut approval.votes) {
            if self
                .path
                .revocations
                .covering(&self.run.tenant, &[Target::new(Scope::Subject, &vote.person)])
                .await?
                .is_none()
            {
                let entitlements =
                    self.path.store.entitlements(&self.run.tenant, &vote.person).await?;
                vote.roles = &vote.roles & &entitlements.roles;
                approvers.push((vote.person.clone(), entitlements.clone()));
                let voted = wait
                    .notes
                    .iter()
                    .rfind(|note| note.by == vote.person && note.act == NoteAct::Approve);
                if voted.is_none_or(|note| {
                    entitlements.sessions_ended.is_none_or(|ended| note.at > ended)
                }) {
                    approval.votes.push(vote);
                }
            }
        }
        Ok((Some(approval), approvers))
    }

    /// A change that also depends on the delegation lasting, and on nothing behind the call being revoked.
    pub(super) fn authorised(&self, targets: &[Target]) -> Result<RunChange> {
        let mut change = self.change();
        change.change.require_unrevoked(&[&self.run.targets(), targets].concat());
        self.run.spec.delegation.iter().for_each(|it| change.change.require_before(it.expires()));
        Ok(change)
    }

    /// Charges an allowed call's totals, uses up its approval, and raises the run's label to the class of its reply.
    pub(super) fn spend(&self, allowed: &Allowed, context: &DecisionContext) -> Result<RunChange> {
        let mut change = self.authorised_for(context)?;
        change.add_to_totals(context.input.spent.iter().map(|it| &it.charge), |amount| amount);
        if allowed.terms().obligations.alert {
            self.path.alerts.raise_alert(&mut change, Some(self.number()), None)?;
        }
        if context.kind.is_lookup() {
            return Ok(change);
        }
        let (_, capability) = self.bundle.rules.capability(allowed.action().capability.as_str())?;
        change.run.state.label = change.run.state.label.max(capability.data_class);
        let action = allowed.action();
        self.note_sources(&mut change, &context.targets, &action.resources);
        let project = self.bundle.rules.project();
        if project.keeps_items(&self.run.spec.purpose) {
            change
                .run
                .state
                .lineage
                .note_reply(&action.capability, allowed.terms().reply.fields.as_ref());
        }
        if capability.effect != Effect::Read {
            change.note_action(&action.scopes(capability));
        }
        if let Some(scoring) =
            self.bundle.rules.scoring_of(action).filter(|_| allowed.approval().is_none())
        {
            for id in action.resources.iter().filter(|id| project.is_core(id)) {
                change.require_streak(action, id, scoring.core_successes.get());
            }
        }
        match self.approval.as_ref().filter(|wait| Some(wait.id()) == allowed.approval()) {
            None => self.close_approval(&mut change, WaitStatus::Withdrawn)?,
            Some(wait) => {
                change.change.require_before(wait.approval.expires);
                context
                    .approvers
                    .iter()
                    .for_each(|(person, read)| change.change.require_entitlements(person, read));
                self.close_approval(&mut change, WaitStatus::Used)?;
            }
        }
        Ok(change)
    }

    pub(super) fn note_sources<'a>(
        &self,
        change: &mut RunChange,
        targets: &'a [Target],
        resources: impl IntoIterator<Item = &'a ResourceId>,
    ) {
        if self.bundle.rules.project().keeps_items(&self.run.spec.purpose) {
            change.run.state.lineage.note(targets, resources);
        }
    }

    /// What an allowed call rests on, its approvers included.
    pub(super) fn authorised_for(&self, context: &DecisionContext) -> Result<RunChange> {
        let approvers =
            context.approvers.iter().map(|(person, _)| Target::new(Scope::Subject, person));
        self.authorised(&approvers.chain(context.targets.iter().cloned()).collect::<Vec<_>>())
    }

    pub(super) fn close_approval(&self, change: &mut RunChange, status: WaitStatus) -> Result<()> {
        if self.parallel_calls.is_empty() {
            change.run.state.due = None;
        }
        self.approval.clone().map_or(Ok(()), |mut wait| set_status(change, &mut wait, status, None))
    }

    pub(super) fn decision_record(
        &self,
        context: &DecisionContext,
        reason: Option<Refusal>,
    ) -> Private {
        let shadow = self.bundle.rules.compare(&context.input, &self.run.subject).map(Box::new);
        Private::Decision { input: Box::new(context.input.clone()), reason, shadow }
    }
}
