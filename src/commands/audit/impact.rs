//! `surety audit impact`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;
use surety_client::Client;
use surety_ledger::{Event, Opened};
use surety_protocol::audit::LedgerQuery;
use surety_protocol::resource::ResourceId;
use surety_protocol::{CallState, CapabilityName, EntryId, Name, RunId, Timestamp};

use super::each;
use crate::failure::{Failure, Result};
use crate::output::{Output, listed, or_dash, table};

/// One grant. The capability and resources are absent once its run is erased.
#[derive(Serialize)]
struct Touch {
    at: Timestamp,
    run: Option<RunId>,
    step: u32,
    fact: Option<Name>,
    grant: EntryId,
    capability: Option<CapabilityName>,
    resources: BTreeSet<ResourceId>,
    amounts: BTreeMap<Name, u64>,
    state: CallState,
}

#[derive(Default)]
struct Touches(BTreeMap<EntryId, Touch>);

pub(super) async fn execute(client: &Client, query: LedgerQuery, output: Output) -> Result<()> {
    if query.digest.or(query.workload).is_none()
        && query.user.is_none()
        && query.agent.is_none()
        && query.resource.is_none()
        && query.run.is_none()
    {
        return Err(Failure::usage(
            "name what to look at: `--digest`, `--workload`, `--user`, `--agent`, `--resource` or `--run`",
        ));
    }
    let (mut touches, mut regranted) = (Touches::default(), BTreeMap::new());
    each(client, query, |opened| match &opened.entry.event {
        Event::Regrant { grant, .. } => {
            drop(regranted.insert(grant.clone(), opened.entry.run.clone()))
        }
        _ => touches.note(&opened, |_| true),
    })
    .await?;
    // An outcome can come from elsewhere, or later than the search reaches.
    let unsettled = touches.0.values().filter(|it| it.is_unknown()).map(|it| &it.run);
    for run in unsettled.chain(regranted.values()).flatten().cloned().collect::<BTreeSet<_>>() {
        each(client, LedgerQuery { run: Some(run), ..LedgerQuery::default() }, |opened| {
            touches.note(&opened, |grant| regranted.contains_key(grant))
        })
        .await?;
    }

    let mut calls: Vec<_> = touches.0.into_values().collect();
    calls.sort_by_key(|it| (!it.is_unknown(), std::cmp::Reverse(it.at)));
    let unknown = calls.iter().filter(|it| it.is_unknown()).count();
    let resources: BTreeSet<_> = calls
        .iter()
        .filter(|it| it.state != CallState::Unsent)
        .flat_map(|it| &it.resources)
        .collect();
    output.result(&json!({"calls": calls, "unknown": unknown, "resources": resources}), || {
        let rows = calls.iter().map(|it| {
            let capability = it.capability.as_ref().map_or("(erased)", CapabilityName::as_str);
            let lookup = if it.fact.is_some() { " (lookup)" } else { "" };
            [
                it.state.to_string(),
                it.at.to_string(),
                or_dash(it.run.as_ref()),
                it.step.to_string(),
                format!("{capability}{lookup}"),
                listed(&it.resources),
            ]
        });
        let listing =
            table(["OUTCOME", "TIME", "RUN", "STEP", "CAPABILITY", "RESOURCES"], rows, None);
        format!(
            "{listing}{} calls touched {} resources. The outcome of {unknown} is not known.",
            calls.len(),
            resources.len()
        )
    });
    Ok(())
}

impl Touch {
    fn is_unknown(&self) -> bool {
        matches!(self.state, CallState::Unknown | CallState::Granted)
    }
}

impl Touches {
    fn note(&mut self, opened: &Opened, is_wanted: impl Fn(&EntryId) -> bool) {
        let entry = &opened.entry;
        match &entry.event {
            Event::Grant { call, .. } | Event::Access { call, .. } if is_wanted(&entry.id) => {
                let action = opened.decision().map(|input| &input.action);
                let touch = Touch {
                    at: entry.at,
                    run: entry.run.clone(),
                    step: call.step,
                    fact: call.fact.clone(),
                    grant: entry.id.clone(),
                    capability: action.map(|it| it.capability.clone()),
                    resources: action.map(|it| it.resources.clone()).unwrap_or_default(),
                    amounts: action.map(|it| it.amounts.clone()).unwrap_or_default(),
                    state: if matches!(entry.event, Event::Grant { .. }) {
                        CallState::Granted
                    } else {
                        CallState::Done
                    },
                };
                self.0.insert(entry.id.clone(), touch);
            }
            Event::Outcome { grant, state, .. } | Event::Resolution { grant, state, .. } => {
                self.0.get_mut(grant).into_iter().for_each(|touch| touch.state = *state)
            }
            _ => {}
        }
    }
}
