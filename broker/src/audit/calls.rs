//! What came of calls, for those who decide on the next one.

use std::collections::BTreeSet;

use surety_base::{RunId, TenantId};
use surety_ledger::{CallRecord, Calls, Event, Opened};
use surety_policy::Action;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::authority::resource::ResourceId;
use surety_store::{Head, IndexKey};

use crate::audit::search::Search;
use crate::failure::Result;

/// Of each resource and kind. A busier one has its latest shown.
const DECISIONS_READ: u32 = 500;
/// Not denials, with which an agent could push everything else out of sight.
const KINDS: [&str; 3] = ["grant", "handoff", "wait"];
const MOST_RESOURCES: usize = 8;
const MOST_CALLS: usize = 20;

pub(crate) struct History {
    pub(crate) own: Option<CallRecord>,
    /// The other calls of its capability on its resources, newest first. Duplicates and granted ones are the last to be left out.
    pub(crate) others: Vec<CallRecord>,
    pub(crate) has_more: bool,
}

impl Search {
    /// Other calls are searched only if there is an `action` to compare them with. The caller has checked who may see them.
    pub(crate) async fn history(
        &self,
        tenant: &TenantId,
        own: (RunId, u32),
        action: Option<&Action>,
    ) -> Result<History> {
        let (head, mut decided) = (self.sequencer.fresh_head(tenant).await?, Vec::new());
        let Some(action) = action else {
            let mut calls = Calls::default();
            self.note_steps(tenant, &head, &own.0, &[own.clone()].into(), &mut calls).await?;
            return Ok(History {
                own: calls.records.remove(&own),
                others: Vec::new(),
                has_more: false,
            });
        };
        let mut has_more = action.resources.len() > MOST_RESOURCES;
        let resources = action.resources.iter().take(MOST_RESOURCES);
        for (resource, kind) in resources.flat_map(|it| KINDS.map(|kind| (it, kind))) {
            let query = LedgerQuery {
                before: Some(u64::MAX),
                limit: Some(DECISIONS_READ),
                ..LedgerQuery::default()
            };
            let terms = [
                self.store.resource_term(tenant, &resource.to_string()),
                IndexKey::kind(kind).into(),
            ];
            let (rows, next) = self.store.search(tenant, &head, &terms, &query).await?;
            has_more |= next.is_some();
            for row in &rows {
                let opened = Opened::of(row)?;
                decided.extend(
                    opened
                        .decision()
                        .is_some_and(|it| it.action.capability == action.capability)
                        .then_some(opened),
                );
            }
        }
        decided.sort_by_key(|it| it.position);
        let mut calls = Calls::default();
        decided.iter().for_each(|it| calls.note(it));
        let mut records: Vec<_> =
            calls.records.values().filter(|it| (&it.run, it.step) != (&own.0, own.1)).collect();
        records.sort_by_key(|it| {
            (!is_a_duplicate(it, action), it.grant.is_none(), std::cmp::Reverse(it.at))
        });
        has_more |= records.len() > MOST_CALLS;
        let wanted: Vec<_> =
            records.iter().take(MOST_CALLS).map(|it| (it.run.clone(), it.step)).collect();

        let (mut whole, steps) =
            (Calls::default(), wanted.iter().chain([&own]).cloned().collect::<BTreeSet<_>>());
        for run in steps.iter().map(|(run, _)| run).collect::<BTreeSet<_>>() {
            self.note_steps(tenant, &head, run, &steps, &mut whole).await?;
        }
        let mut others: Vec<_> =
            wanted.iter().filter_map(|key| whole.records.remove(key)).collect();
        // An amendment may have moved one to another resource.
        others.retain(|it| {
            it.action.as_ref().is_some_and(|other| !folded(other).is_disjoint(&folded(action)))
        });
        others.sort_by_key(|it| std::cmp::Reverse(it.at));
        Ok(History { own: whole.records.remove(&own), others, has_more })
    }

    /// Only these steps' private parts are opened, since the rest may be a long conversation.
    async fn note_steps(
        &self,
        tenant: &TenantId,
        head: &Head,
        run: &RunId,
        steps: &BTreeSet<(RunId, u32)>,
        calls: &mut Calls,
    ) -> Result<()> {
        for mut row in self.rows_of_run(tenant, head, run).await? {
            let event = Opened::of(&row)?.entry.event;
            let is_wanted = event
                .call()
                .is_some_and(|it| it.fact.is_none() && steps.contains(&(run.clone(), it.step)));
            if is_wanted || matches!(event, Event::WaitChange { .. }) {
                self.store.add_private_parts(tenant, std::slice::from_mut(&mut row)).await?;
                calls.note(&Opened::of(&row)?);
            }
        }
        Ok(())
    }
}

/// The same arguments, or the same amounts on the same resources in any spelling.
pub(crate) fn is_a_duplicate(call: &CallRecord, action: &Action) -> bool {
    call.action.as_ref().is_some_and(|other| {
        let same_money = !action.amounts.is_empty()
            && (&other.amounts, &other.currencies) == (&action.amounts, &action.currencies);
        other.digest == action.digest || (same_money && folded(other) == folded(action))
    })
}

fn folded(action: &Action) -> BTreeSet<ResourceId> {
    action.resources.iter().map(ResourceId::folded).collect()
}
