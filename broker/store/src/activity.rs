//! What a listing shows of a run and searches it by, so that it need not read the run's calls.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, Name};
use surety_policy::Action;
use surety_project::model::TOKENS;
use surety_project::money::Currency;
use surety_protocol::authority::resource::{ResourceId, ResourcePattern};

use crate::{Store, StoreError, StoredRun};

const MOST_RESOURCES: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The first that it was given by name or made calls on.
    pub resources: BTreeSet<ResourceId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_more_resources: bool,
    /// Its latest call with an amount, and how many came before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment: Option<(Payment, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payment {
    pub step: u32,
    pub capability: CapabilityName,
    pub resources: Vec<ResourceId>,
    pub amounts: BTreeMap<Name, (u64, Option<Currency>)>,
}

impl Payment {
    /// A model's tokens are left out of its amounts.
    pub fn of(step: u32, action: &Action) -> Self {
        let amounts = action.amounts.iter().filter(|(name, _)| name.as_str() != TOKENS);
        Self {
            step,
            capability: action.capability.clone(),
            resources: action.resources.iter().take(MOST_RESOURCES).cloned().collect(),
            amounts: amounts
                .map(|(name, units)| (name.clone(), (*units, action.currencies.get(name).cloned())))
                .collect(),
        }
    }
}

impl Activity {
    pub(crate) fn note_resources(&mut self, resources: impl IntoIterator<Item = ResourceId>) {
        for resource in resources {
            if self.resources.len() < MOST_RESOURCES {
                self.resources.insert(resource);
            } else {
                self.has_more_resources |= !self.resources.contains(&resource);
            }
        }
    }

    pub(crate) fn note_call(&mut self, step: u32, action: &Action) {
        if action.lookup_for.is_none() && action.amounts.keys().any(|name| name.as_str() != TOKENS)
        {
            let earlier = self
                .payment
                .as_ref()
                .map_or(0, |(last, earlier)| earlier + u32::from(last.step != step));
            self.payment = Some((Payment::of(step, action), earlier));
        }
    }
}

impl Store {
    /// A run of format 1 has stored none, so it is made from the run's delegation and granted calls.
    pub async fn activity(&self, run: &StoredRun) -> Result<Activity, StoreError> {
        if let Some(activity) = &run.state.activity {
            return Ok(activity.clone());
        }
        let mut activity = Activity::default();
        activity.note_resources(delegated_resources(run));
        for (step, action) in self.granted_actions(run).await? {
            activity.note_call(step, &action);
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
            self.granted_actions(run).await?.into_iter().flat_map(|(_, action)| action.resources);
        Ok(granted.chain(delegated_resources(run)).any(|id| matches(&id)))
    }

    async fn granted_actions(&self, run: &StoredRun) -> Result<Vec<(u32, Action)>, StoreError> {
        let calls = self.call_outlines(run, 0..=u32::MAX).await?.into_iter();
        Ok(calls.filter_map(|it| Some((it.call.step, it.call.grant?.action().clone()))).collect())
    }
}

fn delegated_resources(run: &StoredRun) -> impl Iterator<Item = ResourceId> {
    run.spec
        .delegation
        .iter()
        .flat_map(|it| &it.own.authority.resources)
        .filter_map(ResourcePattern::exact)
}
