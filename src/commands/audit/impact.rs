//! `surety audit impact`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::Serialize;
use serde_json::json;
use surety_base::{CapabilityName, Code, EntryId, Name, RunId, Timestamp};
use surety_cli::failure::{Failure, Result};
use surety_cli::output::{Output, listed, or_dash, table};
use surety_client::Client;
use surety_ledger::{CallOutcome, Event, Opened, Private};
use surety_protocol::CallState;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::authority::resource::{ResourceId, ResourcePattern};

use super::each;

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
    state: CallOutcome,
    /// The service's answer, where it was an error.
    status: Option<u16>,
}

#[derive(Default)]
struct Touches(BTreeMap<EntryId, Touch>);

pub(super) async fn execute(client: &Client, mut query: LedgerQuery, output: Output) -> Result<()> {
    let has_others = query.digest.is_some()
        || query.workload.is_some()
        || query.user.is_some()
        || query.agent.is_some()
        || query.run.is_some()
        || query.conversation.is_some();
    if !has_others && query.resource.is_none() {
        return Err(Failure::usage(
            "name what to look at: `--digest`, `--workload`, `--user`, `--agent`, `--resource`, `--run` or `--conversation`",
        ));
    }
    let pattern = query.resource.take_if(|it| it.contains('*')).map(ResourcePattern::try_from);
    let pattern = pattern.transpose().map_err(Failure::usage)?;
    check_names(client, &query).await?;
    // A search by resource finds no call that started a sub-agent.
    let exact = query.resource.take_if(|_| has_others).map(ResourcePattern::try_from);
    let exact = exact.transpose().map_err(Failure::usage)?;
    let mut calls = find_calls(client, query).await?;
    if let Some(exact) = exact {
        calls.retain(|it| it.resources.iter().any(|id| exact.matches_folded(id)));
    }
    if let Some(pattern) = pattern {
        calls.retain(|it| it.resources.iter().any(|id| pattern.matches_folded(id)));
        if calls.is_empty() {
            return Err(unseen("--resource", &pattern));
        }
    }
    calls.sort_by_key(|it| (!it.is_unknown(), std::cmp::Reverse(it.at)));
    let unknown = calls.iter().filter(|it| it.is_unknown()).count();
    let resources: BTreeSet<_> = calls
        .iter()
        .filter(|it| {
            !matches!(it.state, CallOutcome::Refused | CallOutcome::Call(CallState::Unsent))
        })
        .flat_map(|it| &it.resources)
        .collect();
    output.result(&json!({"calls": calls, "unknown": unknown, "resources": resources}), || {
        let rows = calls.iter().map(|it| {
            let capability = it.capability.as_ref().map_or("(erased)", CapabilityName::as_str);
            let lookup = if it.fact.is_some() { " (lookup)" } else { "" };
            [
                it.outcome(),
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

/// A misspelt name would otherwise read as "nothing was touched".
pub(super) async fn check_names(client: &Client, query: &LedgerQuery) -> Result<()> {
    let LedgerQuery { user, issuer, agent, digest, workload, run, conversation, resource, .. } =
        query.clone();
    let any = || LedgerQuery { limit: Some(1), public_only: true, ..LedgerQuery::default() };
    let each_alone = [
        user.map(|it| (unseen("--user", &it), LedgerQuery { user: Some(it), issuer, ..any() })),
        agent.map(|it| (unseen("--agent", &it), LedgerQuery { agent: Some(it), ..any() })),
        digest.map(|it| (unseen("--digest", &it), LedgerQuery { digest: Some(it), ..any() })),
        workload.map(|it| (unseen("--workload", &it), LedgerQuery { workload: Some(it), ..any() })),
        run.map(|it| (unseen("--run", &it), LedgerQuery { run: Some(it), ..any() })),
        conversation.map(|it| {
            (unseen("--conversation", &it), LedgerQuery { conversation: Some(it), ..any() })
        }),
        resource.map(|it| (unseen("--resource", &it), LedgerQuery { resource: Some(it), ..any() })),
    ];
    for (failure, query) in each_alone.into_iter().flatten() {
        if client.ledger(&query).await?.entries.is_empty() {
            return Err(failure);
        }
    }
    Ok(())
}

fn unseen(flag: &str, name: &impl Display) -> Failure {
    Failure::new(
        Code::NotFound,
        format!(
            "no entry of the ledger matches `{flag} {name}`: check its spelling; otherwise it has never been used here, or has been erased"
        ),
    )
}

/// The calls that match, and all calls of the sub-agents that those started.
async fn find_calls(client: &Client, query: LedgerQuery) -> Result<Vec<Touch>> {
    let of_run = |run| LedgerQuery { run: Some(run), ..LedgerQuery::default() };
    let (mut touches, mut regranted) = (Touches::default(), BTreeMap::new());
    // A sub-agent may touch other resources than the one that was asked about.
    let resource = query.resource.clone();
    let mut searches = vec![query];
    while let Some(query) = searches.pop() {
        each(client, query, |opened| match &opened.entry.event {
            Event::Regrant { grant, .. } => {
                drop(regranted.insert(grant.clone(), opened.entry.run.clone()))
            }
            Event::Handoff { child, .. } => {
                searches.push(LedgerQuery { resource: resource.clone(), ..of_run(child.clone()) })
            }
            _ => touches.note(&opened, |_| true),
        })
        .await?;
    }
    // An outcome, or what is left of a forgotten call, can come from elsewhere or later than the search reaches.
    let unsettled = touches
        .0
        .values()
        .filter(|it| it.is_unknown() || it.capability.is_none())
        .map(|it| &it.run);
    for run in unsettled.chain(regranted.values()).flatten().cloned().collect::<BTreeSet<_>>() {
        each(client, of_run(run), |opened| {
            touches.note(&opened, |grant| regranted.contains_key(grant))
        })
        .await?;
    }
    Ok(touches.0.into_values().collect())
}

impl Touch {
    fn is_unknown(&self) -> bool {
        self.state.is_unknown()
    }

    fn outcome(&self) -> String {
        self.status.map_or(self.state.to_string(), |status| format!("{} ({status})", self.state))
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
                    state: CallOutcome::Call(if matches!(entry.event, Event::Grant { .. }) {
                        CallState::Granted
                    } else {
                        CallState::Done
                    }),
                    status: None,
                };
                self.0.insert(entry.id.clone(), touch);
            }
            Event::Outcome { grant, .. } | Event::Resolution { grant, .. }
                if let Some(touch) = self.0.get_mut(grant)
                    && let Some(settled) =
                        touch.state.after(&entry.event, opened.private.as_ref()) =>
            {
                (touch.state, touch.status) = settled;
            }
            Event::Forgetting { .. } if let Some(Private::Forgotten(calls)) = &opened.private => {
                for call in calls {
                    if let Some(touch) = self.0.get_mut(&call.entry) {
                        touch.capability = Some(call.capability.clone());
                        touch.resources.clone_from(&call.resources);
                    }
                }
            }
            _ => {}
        }
    }
}
