//! What a person needs to know to decide on a call, in the project's own words.

use serde_json::{Map, Value};
use surety_base::Name;
use surety_console::{Briefing, EarlierCall, Grounds, TotalSoFar};
use surety_ledger::CallRecord;
use surety_policy::{Action, Counter, DecisionInput, Rules};
use surety_project::capability::{Capability, Total};
use surety_protocol::preview;

use crate::audit::calls::{History, is_a_duplicate};
use crate::execution::views::money::money;

pub(super) fn briefing(rules: &Rules, input: &DecisionInput, action: &Action) -> Briefing {
    let project = rules.project();
    let capability = project.capabilities.get(&action.capability);
    Briefing {
        capability: capability.and_then(|it| it.description.clone()),
        purpose: project
            .purposes
            .get(&input.delegation.purpose)
            .and_then(|it| it.description.clone()),
        amounts: amounts(capability, action),
        resources: action.resources.iter().map(ToString::to_string).collect(),
    }
}

/// These tell of other people's calls, and of records that the run's user may not have seen.
pub(super) fn grounds(rules: &Rules, input: &DecisionInput, history: &History) -> Grounds {
    let capability = rules.project().capabilities.get(&input.action.capability);
    let earlier = |call: &CallRecord| EarlierCall {
        at: call.at,
        amounts: call.action.as_ref().map(|it| amounts(capability, it)).unwrap_or_default(),
        is_a_duplicate: is_a_duplicate(call, &input.action),
        outcome: call.outcome,
        wait: call.waits.last().cloned(),
    };
    Grounds {
        at: input.now,
        facts: capability.map(|it| facts(rules, it, input)).unwrap_or_default(),
        totals: capability.map(|it| totals(it, input)).unwrap_or_default(),
        calls: history.others.iter().map(earlier).collect(),
        has_more_calls: history.has_more,
    }
}

/// Only the members that the project lists for policies, of a record that is no more sensitive than the call's own reply.
fn facts(rules: &Rules, capability: &Capability, input: &DecisionInput) -> Vec<String> {
    let shown = |(name, reply): (&Name, &String)| {
        let lookup = rules.project().capabilities.get(&capability.facts.get(name)?.capability)?;
        let schema =
            lookup.reply.as_ref().filter(|_| lookup.data_class <= capability.data_class)?;
        let (mut record, listed): (Map<String, Value>, _) =
            (serde_json::from_str(reply).ok()?, schema.shape().member_names());
        record.retain(|member, value| {
            listed.contains(&member.as_str()) && !value.is_object() && !value.is_array()
        });
        Some((name.to_string(), Value::Object(record)))
    };
    let all: Map<_, _> = input.facts.iter().filter_map(shown).collect();
    if all.is_empty() { Vec::new() } else { preview(&all.into()) }
}

fn totals(capability: &Capability, input: &DecisionInput) -> Vec<TotalSoFar> {
    let shown = input.spent.iter().filter_map(|spent| {
        let Counter::Total { name, run, resource, person, day, currency: None } =
            &spent.charge.counter
        else {
            return None;
        };
        let Total { amount, currency, .. } = capability.totals.get(name)?;
        // A total of another currency is not charged.
        currency
            .as_ref()
            .is_none_or(|own| input.action.currencies.get(amount) == Some(own))
            .then_some(())?;
        let money =
            |units| money(Some(capability), amount, units, input.action.currencies.get(amount));
        let scopes = [
            resource.as_ref().map(|it| format!("on {it}")),
            person.as_ref().map(|_| "for this user".to_owned()),
            run.as_ref().map(|_| "in this run".to_owned()),
            day.as_ref().map(|it| format!("on {it}")),
        ];
        Some(TotalSoFar {
            name: name.to_string(),
            scope: scopes.into_iter().flatten().collect::<Vec<_>>().join(", "),
            before: money(spent.before),
            after: money(spent.before.saturating_add(spent.charge.amount)),
        })
    });
    shown.collect()
}

fn amounts(capability: Option<&Capability>, action: &Action) -> Vec<String> {
    action
        .amounts
        .iter()
        .map(|(name, units)| money(capability, name, *units, action.currencies.get(name)))
        .collect()
}
