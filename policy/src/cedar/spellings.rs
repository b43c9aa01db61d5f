//! The other spellings of a call's resources that a restricting policy could be looking for.
//!
//! Cedar compares text exactly, and a service may not. So where a `forbid` or an obligation names
//! the call's resource in another spelling, the call is also put to the policies in that spelling.

use std::collections::{BTreeSet, HashMap};

use cedar_policy::Policy;
use serde_json::Value;
use surety_protocol::canonical::parse_reply;
use surety_protocol::resource::ResourceId;
use surety_protocol::spelling::{fold, fold_letters};

use super::Query;
use super::written::with_stack_to_parse;

#[derive(Default)]
pub(super) struct Spellings {
    /// Each string and entity id, under its folded form.
    literals: HashMap<String, BTreeSet<String>>,
    /// Each pattern of a `like`: the pieces between its wildcards, and those pieces folded.
    patterns: BTreeSet<(Vec<String>, Vec<String>)>,
}

/// One of the call's resources, with another spelling of its id and perhaps of an argument.
pub(super) struct Respelling {
    pub(super) resource: ResourceId,
    pub(super) id: String,
    pub(super) arguments: Value,
}

impl Spellings {
    pub(super) fn add(&mut self, policy: &Policy) {
        let json = with_stack_to_parse(|| policy.to_json().ok());
        json.iter()
            .flat_map(|it| ["resource", "conditions"].map(|key| it.get(key)))
            .flatten()
            .for_each(|part| self.collect(part));
    }

    fn collect(&mut self, expression: &Value) {
        let members = expression.as_object().into_iter().flatten();
        for (key, member) in members {
            match (key.as_str(), member) {
                ("Value" | "id", Value::String(text)) => {
                    self.literals.entry(fold(text)).or_default().insert(text.clone());
                }
                ("pattern", Value::Array(parts)) => {
                    let piece = |parts: &[Value]| {
                        parts.iter().filter_map(|it| it.get("Literal")?.as_str()).collect()
                    };
                    let pieces: Vec<String> =
                        parts.split(|part| part == "Wildcard").map(piece).collect();
                    let folded = pieces.iter().map(|piece| fold_letters(piece)).collect();
                    self.patterns.insert((pieces, folded));
                }
                _ => self.collect(member),
            }
        }
        expression.as_array().into_iter().flatten().for_each(|item| self.collect(item));
    }

    pub(super) fn of(&self, Query { input, capability, .. }: &Query) -> Vec<Respelling> {
        if capability.resources().is_empty() {
            return Vec::new();
        }
        let arguments = input.action.arguments_in_minor_units(capability);
        // A policy may compare the resource with a fact, or with another resource of the call.
        let facts: Vec<_> =
            input.facts.values().filter_map(|reply| parse_reply(reply).ok()).collect();
        let naming = capability
            .resources()
            .iter()
            .flat_map(|it| it.arguments())
            .filter_map(|path| path.find(&arguments));
        let mut compared = Vec::new();
        facts.iter().chain(naming).for_each(|value| collect_strings(value, &mut compared));

        let mut found = Vec::new();
        for template in capability.resources() {
            let Ok(resource) = ResourceId::from_template(template, input.action.arguments.value())
            else {
                continue;
            };
            let mut add = |id, arguments| {
                found.push(Respelling { resource: resource.clone(), id, arguments })
            };
            self.others(resource.as_str(), &compared)
                .into_iter()
                .for_each(|id| add(id, arguments.as_ref().clone()));
            for path in template.arguments() {
                let Some(text) = path.find(&arguments).and_then(Value::as_str) else { continue };
                for other in self.others(text, &compared) {
                    let mut changed = arguments.as_ref().clone();
                    path.replace(&mut changed, other.into());
                    add(
                        ResourceId::from_template(template, &changed)
                            .unwrap_or(resource.clone())
                            .to_string(),
                        changed,
                    );
                }
            }
        }
        found
    }

    fn others(&self, text: &str, compared: &[(String, &str)]) -> BTreeSet<String> {
        let folded = fold(text);
        let mut others = self.literals.get(&folded).cloned().unwrap_or_default();
        others.extend(
            compared.iter().filter(|(it, _)| *it == folded).map(|(_, exact)| (*exact).to_owned()),
        );
        for (pieces, folded_pieces) in
            self.patterns.iter().filter(|(pieces, _)| gaps(pieces, text).is_none())
        {
            let fill = |gaps: Vec<&str>| {
                pieces
                    .iter()
                    .zip(gaps)
                    .flat_map(|(piece, gap)| [piece.as_str(), gap])
                    .collect::<String>()
            };
            others.extend(gaps(folded_pieces, &folded).map(fill));
        }
        others.remove(text);
        others
    }
}

/// Each string in `value`, folded and as it is.
fn collect_strings<'a>(value: &'a Value, found: &mut Vec<(String, &'a str)>) {
    match value {
        Value::String(text) => found.push((fold(text), text)),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, found)),
        Value::Object(members) => {
            members.values().for_each(|member| collect_strings(member, found))
        }
        _ => {}
    }
}

/// If `text` matches the pattern, what follows each of its pieces.
fn gaps<'a>(pieces: &[String], text: &'a str) -> Option<Vec<&'a str>> {
    let [first, middle @ .., last] = pieces else { return (pieces == [text]).then(|| vec![""]) };
    let (mut rest, mut gaps) = (text.strip_prefix(first)?.strip_suffix(last)?, Vec::new());
    for piece in middle {
        let (gap, after) = rest.split_once(piece)?;
        gaps.push(gap);
        rest = after;
    }
    gaps.extend([rest, ""]);
    Some(gaps)
}
