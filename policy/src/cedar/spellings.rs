//! The other spellings of a call's resources that a restricting policy could be looking for.
//!
//! Cedar compares text exactly, and a service may not. So where a `forbid` or an obligation names
//! the call's resource in another spelling, the call is also put to the policies in that spelling.

use std::collections::{BTreeSet, HashMap};

use cedar_policy::Policy;
use serde_json::Value;
use surety_base::{Code, Layer, Refusal};
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::authority::spelling::{fold, fold_letters};
use surety_protocol::canonical::parse_reply;

use super::Query;
use super::written::with_stack_to_parse;

/// The most combinations of spellings of one call's arguments that are put to the policies.
const MAX_VARIANTS: usize = 256;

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

    pub(super) fn is_empty(&self) -> bool {
        self.literals.is_empty() && self.patterns.is_empty()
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

    /// With `beyond_literals`, also the spellings in the call's facts and other arguments, which a policy may compare it with.
    pub(super) fn of(
        &self,
        Query { input, capability, .. }: &Query,
        beyond_literals: bool,
    ) -> Result<Vec<Respelling>, Refusal> {
        if capability.resources.is_empty() {
            return Ok(Vec::new());
        }
        let arguments = input.action.arguments_in_minor_units(capability);
        let naming: BTreeSet<_> =
            capability.resources.iter().flat_map(|it| it.arguments()).collect();
        let facts: Vec<_>;
        let mut compared = Vec::new();
        if beyond_literals {
            facts = input.facts.values().filter_map(|reply| parse_reply(reply).ok()).collect();
            let values = naming.iter().filter_map(|path| path.find(&arguments));
            facts.iter().chain(values).for_each(|value| collect_strings(value, &mut compared));
        }

        // Every combination, since one rule can name several arguments.
        let mut variants = vec![arguments.as_ref().clone()];
        for path in naming {
            let text = path.find(&arguments).and_then(Value::as_str);
            let others = text.map(|it| self.others(it, &compared)).unwrap_or_default();
            if variants.len() * (others.len() + 1) > MAX_VARIANTS {
                let why = format!(
                    "the policies name this call's resources in over {MAX_VARIANTS} other spellings"
                );
                return Err(Refusal::new(Code::PolicyError, why).by(Layer::Policy, "spellings"));
            }
            let respell = |variant: &Value, other: &String| {
                let mut changed = variant.clone();
                path.replace(&mut changed, other.as_str().into());
                changed
            };
            let more: Vec<_> = variants
                .iter()
                .flat_map(|it| others.iter().map(|other| respell(it, other)))
                .collect();
            variants.extend(more);
        }

        let mut found = Vec::new();
        for template in &capability.resources {
            let Ok(resource) = ResourceId::from_template(template, input.action.arguments.value())
            else {
                continue;
            };
            let others = self.others(resource.as_str(), &compared);
            for (index, variant) in variants.iter().enumerate() {
                let own = ResourceId::from_template(template, variant).unwrap_or(resource.clone());
                // The first variant is the call as it was made.
                for id in others.iter().cloned().chain((index > 0).then(|| own.to_string())) {
                    found.push(Respelling {
                        resource: resource.clone(),
                        id,
                        arguments: variant.clone(),
                    });
                }
            }
        }
        Ok(found)
    }

    fn others(&self, text: &str, compared: &[(String, &str)]) -> BTreeSet<String> {
        let (folded, letters) = (fold(text), fold_letters(text));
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
            others.extend(
                gaps(folded_pieces, &folded).or_else(|| gaps(folded_pieces, &letters)).map(fill),
            );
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
