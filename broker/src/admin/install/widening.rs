//! The ways in which an installation can widen authority. Whatever is not known to narrow it counts as one.

use std::collections::BTreeSet;

use surety_base::CapabilityName;
use surety_policy::Agent;
use surety_project::Project;
use surety_project::definition::Definition;
use surety_protocol::Risk;
use surety_protocol::api::bundle::{POLICY_FOLDER, PROFILE_FOLDER, PROJECT_FILE, SHADOW_FOLDER};
use surety_store::Release;
use toml::{Table, Value};

use crate::state::bundles::CompiledBundle;

/// A purpose gives less with fewer of these.
const PURPOSE_LISTS: [&str; 6] =
    ["roles", "resolver_roles", "trigger_roles", "agents", "capabilities", "resources"];
/// And with lower values of these.
const PURPOSE_MAXIMA: [&str; 4] =
    ["max_result_bytes", "max_depth", "delegation_seconds", "wait_seconds"];

pub(super) fn of_bundle(current: &CompiledBundle, next: &CompiledBundle) -> Vec<String> {
    if current.source.format() != next.source.format() {
        return vec!["the project moves to a later format, whose rules differ".to_owned()];
    }
    let mut found = current.rules.widened_by(&next.rules);
    let resets = current.rules.sums_reset_by(&next.rules).into_iter();
    found.extend(resets.map(|(name, _)| format!("`{name}` starts again from zero")));
    let (before, after) = (current.source.files(), next.source.files());
    for file in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(file), after.get(file));
        let is_in = |prefix, extension| file.strip_prefix(prefix)?.strip_suffix(extension);
        let is_a_policy = [POLICY_FOLDER, SHADOW_FOLDER]
            .iter()
            .any(|it| is_in(it.prefix, it.extension).is_some());
        if old == new || is_a_policy {
            continue;
        }
        let table = |text: Option<&String>| text?.parse::<Table>().ok();
        match (is_in(PROFILE_FOLDER.prefix, PROFILE_FOLDER.extension), table(old), table(new)) {
            (None, Some(old), Some(new)) if file == PROJECT_FILE => {
                found.extend(of_settings(&old, &new))
            }
            (Some(name), Some(old), edited)
                if edited.as_ref().map_or(new.is_none(), |it| enrols_fewer(&old, it))
                    && stands_alone(name, current) => {}
            (_, _, _) if old.is_none() => found.push(format!("{file} is new")),
            _ => found.push(format!("{file} changes")),
        }
    }
    found
}

fn of_settings(old: &Table, new: &Table) -> Vec<String> {
    let mut found = Vec::new();
    for (section, before, after) in differences(old, new).filter(|(section, ..)| *section != "dev")
    {
        let empty = Value::Table(Table::new());
        let [Some(before), Some(after)] = [before, after].map(|it| it.unwrap_or(&empty).as_table())
        else {
            found.push(format!("`{section}` changes"));
            continue;
        };
        let known = found.len();
        for (name, before, after) in differences(before, after) {
            match (before, after) {
                (_, None) if section == "purposes" => {}
                (Some(Value::Table(before)), Some(Value::Table(after))) => {
                    let wider = differences(before, after).filter(|(key, old, new)| {
                        section != "purposes" || !narrows_a_purpose(key, *old, *new)
                    });
                    found.extend(
                        wider.map(|(key, ..)| format!("`{key}` of `{section}.{name}` changes")),
                    );
                }
                (None, _) => found.push(format!("`{section}.{name}` is new")),
                _ => found.push(format!("`{section}.{name}` changes")),
            }
        }
        // An empty table can switch something on.
        if found.len() == known && section != "purposes" {
            found.push(format!("`{section}` changes"));
        }
    }
    found
}

fn narrows_a_purpose(key: &str, old: Option<&Value>, new: Option<&Value>) -> bool {
    let is_no_more = |old: Option<&Value>, new: Option<&Value>| {
        old.and_then(Value::as_integer)
            .zip(new.and_then(Value::as_integer))
            .is_some_and(|(old, new)| new <= old)
    };
    match (old, new) {
        _ if key == "description" => true,
        _ if PURPOSE_LISTS.contains(&key) => lists_fewer(old, new),
        _ if PURPOSE_MAXIMA.contains(&key) => is_no_more(old, new),
        (Some(Value::Table(old)), Some(Value::Table(new))) if key == "limits" => {
            differences(old, new).all(|(_, old, new)| is_no_more(old, new))
        }
        _ => false,
    }
}

fn enrols_fewer(old: &Table, new: &Table) -> bool {
    differences(old, new).all(|change| match change {
        ("enrolment", Some(Value::Table(old)), Some(Value::Table(new))) => {
            differences(old, new).all(|(_, old, new)| lists_fewer(old, new))
        }
        _ => false,
    })
}

/// A machine that stops meeting one profile could go on to meet another, which gives it more.
fn stands_alone(name: &str, bundle: &CompiledBundle) -> bool {
    let (own, others): (Vec<_>, Vec<_>) =
        bundle.profiles.iter().partition(|(it, _)| it.as_str() == name);
    own.iter().all(|(_, own)| {
        others.iter().all(|(_, it)| !own.profile.may_share_a_machine_with(&it.profile))
    })
}

/// An empty list may stand for "any".
fn lists_fewer(old: Option<&Value>, new: Option<&Value>) -> bool {
    matches!((old, new), (Some(Value::Array(old)), Some(Value::Array(new)))
        if !new.is_empty() && new.iter().all(|it| old.contains(it)))
}

fn differences<'a>(
    old: &'a Table,
    new: &'a Table,
) -> impl Iterator<Item = (&'a str, Option<&'a Value>, Option<&'a Value>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter()
        .map(|key| (key.as_str(), old.get(key), new.get(key)))
        .filter(|(_, old, new)| old != new)
}

/// New code can misuse what the old had, so it takes a second party: a publisher, or else a reviewer.
pub(super) fn of_release(
    definition: &Definition,
    latest: Option<&Release>,
    is_signed: bool,
) -> Option<String> {
    let manifest = definition.manifest();
    let (name, new) = (&manifest.name, Agent::of(manifest, definition.digest()));
    let Some(Release { agent: old, limits, gateway, .. }) = latest else {
        return Some(format!("the agent `{name}` is new"));
    };
    let gained: Vec<_> =
        new.capabilities.difference(&old.capabilities).map(|it| format!("`{it}`")).collect();
    let settings = serde_json::json!([old.is_process, limits, gateway]);
    if !gained.is_empty() {
        Some(format!("`{name}` gains {}", gained.join(", ")))
    } else if new.clearance > old.clearance
        || settings != serde_json::json!([new.is_process, manifest.limits, manifest.gateway])
    {
        Some(format!("the clearance, limits or kind of `{name}` change"))
    } else {
        (!is_signed).then(|| format!("`{name}` changes, and no publisher has signed it"))
    }
}

/// A capability counts as high-risk if either project says so, so that one change cannot both lower and gain it.
/// So does one that is not defined yet, since a later change could make it so.
pub(super) fn high_risk_gain(
    definition: &Definition,
    latest: Option<&Release>,
    projects: &[&Project],
) -> Option<String> {
    let is_gained = |name: &CapabilityName| {
        latest.is_none_or(|latest| !latest.agent.capabilities.contains(name))
            && (projects.iter().any(|it| is_high_risk(it, name))
                || projects.last().is_none_or(|it| !it.capabilities.contains_key(name)))
    };
    let manifest = definition.manifest();
    let gained: Vec<_> =
        manifest.declared().into_iter().filter(is_gained).map(|it| format!("`{it}`")).collect();
    (!gained.is_empty())
        .then(|| format!("`{}` gains the high-risk {}", manifest.name, gained.join(", ")))
}

/// Otherwise one admin could lower a guard, release, and put it back.
pub(super) fn lowered_guards(old: &Project, new: &Project) -> Vec<String> {
    let lowered =
        new.capabilities.keys().filter(|it| is_high_risk(old, it) && !is_high_risk(new, it));
    let has_other_publishers = !old.publishers.is_empty() && old.publishers != new.publishers;
    (lowered.map(|name| format!("`{name}` is no longer high-risk")))
        .chain(has_other_publishers.then(|| "the publishers change".to_owned()))
        .collect()
}

fn is_high_risk(project: &Project, name: &CapabilityName) -> bool {
    project.capabilities.get(name).is_some_and(|it| it.highest_risk() >= Risk::R3)
}
