//! What a listing shows of a run and searches it by, so that it need not read all of the run's calls.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::Code;
use surety_policy::Action;
use surety_project::model::TOKENS;
use surety_protocol::authority::resource::{ResourceId, ResourcePattern};

use crate::{RunState, Store, StoreError, StoredRun};

const MOST_KEPT: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The first that it was given by name or made calls on.
    pub resources: BTreeSet<ResourceId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_more_resources: bool,
    /// The latest steps whose calls had an amount or started a sub-agent, and whether each was granted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub payment_steps: Vec<(u32, bool)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more_payments: bool,
}

/// A model's tokens do not count.
pub fn is_a_payment(action: &Action) -> bool {
    action.lookup_for.is_none() && action.amounts.keys().any(|name| name.as_str() != TOKENS)
}

impl Activity {
    pub(crate) fn note_resources(&mut self, resources: impl IntoIterator<Item = ResourceId>) {
        for resource in resources {
            if self.resources.len() < MOST_KEPT {
                self.resources.insert(resource);
            } else {
                self.has_more_resources |= !self.resources.contains(&resource);
            }
        }
    }

    pub(crate) fn note_payment(&mut self, step: u32, is_granted: bool) {
        match self.payment_steps.iter_mut().find(|(known, _)| *known == step) {
            Some((_, was_granted)) => *was_granted |= is_granted,
            None => self.payment_steps.push((step, is_granted)),
        }
        if self.payment_steps.len() > MOST_KEPT {
            // So that denials cannot push a payment out of sight.
            let oldest_refused =
                self.payment_steps.iter().take(MOST_KEPT).position(|(_, is_granted)| !is_granted);
            self.payment_steps.remove(oldest_refused.unwrap_or(0));
            self.has_more_payments = true;
        }
    }
}

impl RunState {
    /// Those of its [`Activity`], if it has stored one.
    pub fn resources(&self) -> Vec<ResourceId> {
        self.activity.iter().flat_map(|it| it.resources.iter().cloned()).collect()
    }

    /// The text that it refused may then be in any call's arguments, and so in their resources.
    pub fn was_ended_by_a_guardrail(&self) -> bool {
        self.reason.as_ref().is_some_and(|it| it.code == Code::Guardrail)
    }
}

impl Store {
    /// Where none is stored, as in format 1, or that may not be shown, it is made from the delegation and the granted calls.
    pub async fn activity(&self, run: &StoredRun) -> Result<Activity, StoreError> {
        if let Some(activity) =
            run.state.activity.as_ref().filter(|_| !run.state.was_ended_by_a_guardrail())
        {
            return Ok(activity.clone());
        }
        let mut activity = Activity::default();
        activity.note_resources(delegated_resources(run));
        for (step, action) in self.granted_calls(run).await? {
            if is_a_payment(&action) {
                activity.note_payment(step, true);
            }
            activity.note_resources(action.resources);
        }
        Ok(activity)
    }

    /// Whether the run was given such a resource by name, or made a call on one.
    pub async fn concerns(
        &self,
        run: &StoredRun,
        pattern: &ResourcePattern,
    ) -> Result<bool, StoreError> {
        let (activity, matches) =
            (self.activity(run).await?, |id: &ResourceId| pattern.matches_folded(id));
        let is_listed = activity.resources.iter().any(matches);
        if is_listed || !activity.has_more_resources {
            return Ok(is_listed);
        }
        let granted =
            self.granted_calls(run).await?.into_iter().flat_map(|(_, action)| action.resources);
        Ok(granted.chain(delegated_resources(run)).any(|id| matches(&id)))
    }

    /// Those whose arguments may be shown.
    async fn granted_calls(&self, run: &StoredRun) -> Result<Vec<(u32, Action)>, StoreError> {
        let calls = self.call_outlines(run, 0..=u32::MAX).await?.into_iter().map(|it| it.call);
        let shown =
            calls.filter(|it| it.is_granted_action() || !run.state.was_ended_by_a_guardrail());
        Ok(shown.filter_map(|it| Some((it.step, it.grant?.action().clone()))).collect())
    }
}

fn delegated_resources(run: &StoredRun) -> impl Iterator<Item = ResourceId> {
    run.spec
        .delegation
        .iter()
        .flat_map(|it| &it.own.authority.resources)
        .filter_map(ResourcePattern::exact)
}
