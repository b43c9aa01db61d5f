//! What of a reply an agent may have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use surety_base::{Code, InvalidValueError, Refusal};

use crate::canonical::check_structure;
use crate::template::ArgumentPath;

/// A field and all that is in it: `id`, or `customer.name`. A list stands for each of its items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Field(String);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fields(pub BTreeSet<Field>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplyLimits {
    pub fields: Option<Fields>,
    /// Of what is left after other fields are dropped.
    pub max_bytes: Option<u64>,
    pub json_only: bool,
}

/// A capability's `error_when`: how a service that answers 200 says that it has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorWhen {
    pub field: ArgumentPath,
    pub among: Option<Vec<Value>>,
    pub unless_among: Option<Vec<Value>>,
    /// Whether such an error means that the service did nothing.
    #[serde(default)]
    pub not_done: bool,
}

impl ErrorWhen {
    /// With neither list, any value is an error unless it is null, false or empty.
    pub fn matches(&self, reply: &str) -> bool {
        let Ok(reply) = serde_json::from_str::<Value>(reply) else { return false };
        let Some(value) = self.field.find(&reply) else { return false };
        match (&self.among, &self.unless_among) {
            (Some(errors), _) => errors.contains(value),
            (_, Some(successes)) => !successes.contains(value),
            _ => ![json!(false), json!(""), json!([]), json!({})].contains(value),
        }
    }
}

/// The reply with one more member. A JSON object keeps its own, byte for byte, and anything else becomes the member `reply`.
pub fn with_member(reply: &str, name: &str, value: &Value) -> String {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(reply).is_ok();
    let members = match reply.trim().strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        Some(members) if is_json => members.trim().to_owned(),
        _ if is_json => format!(r#""reply":{reply}"#),
        _ => format!(r#""reply":{}"#, json!(reply)),
    };
    let comma = if members.is_empty() { "" } else { "," };
    format!("{{{members}{comma}{}:{value}}}", json!(name))
}

impl std::fmt::Display for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl TryFrom<String> for Field {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.len() > 255 || text.trim().split('.').any(|key| key.is_empty() || key == "*") {
            return Err(InvalidValueError::new(
                &text,
                "a field",
                "write `id`, or `customer.name` for a nested one",
            ));
        }
        Ok(Self(text.trim().to_owned()))
    }
}

impl Fields {
    pub fn parse<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self, InvalidValueError> {
        names.into_iter().map(|name| name.to_owned().try_into()).collect::<Result<_, _>>().map(Self)
    }

    pub fn covers(&self, field: &Field) -> bool {
        let is_inside = |wide: &Field| {
            field
                .0
                .strip_prefix(&wide.0)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.iter().any(is_inside)
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(
            self.0
                .union(&other.0)
                .filter(|field| self.covers(field) && other.covers(field))
                .cloned()
                .collect(),
        )
    }
}

impl ReplyLimits {
    /// Whether even an error's text could tell the agent more than it may know.
    pub fn hide_errors(&self) -> bool {
        self.fields.is_some() || self.max_bytes.is_some()
    }

    pub fn apply(&self, mut reply: String) -> Result<String, Refusal> {
        if (self.json_only || self.fields.is_some()) && !reply.is_empty() {
            // The parser's message could quote the reply.
            let withheld = |why| {
                Refusal::new(
                    Code::ReplyWithheld,
                    format!("the reply is withheld, as it is not {why}"),
                )
            };
            check_structure(&reply).map_err(|_| withheld("plain JSON"))?;
            if let Some(fields) = &self.fields {
                let paths: Vec<&str> = fields.0.iter().map(|field| field.0.as_str()).collect();
                reply = keep(&reply, &paths).ok_or_else(|| withheld("made of fields"))?.to_string();
            }
        }
        match self.max_bytes.filter(|most| reply.len() as u64 > *most) {
            Some(most) => Err(Refusal::new(
                Code::ReplyTooLarge,
                format!("the result is over the {most} bytes that are allowed"),
            )),
            None => Ok(reply),
        }
    }
}

/// The parts of `json` at `paths`, each as it was written. A bare value has no fields, so nothing of it is kept.
fn keep(json: &str, paths: &[&str]) -> Option<Box<RawValue>> {
    if json.trim_start().starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let kept: Vec<_> = items.iter().filter_map(|item| keep(item.get(), paths)).collect();
        return to_raw_value(&kept).ok();
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let kept = members.into_iter().filter_map(|(key, member)| {
        if !key.contains('.') && paths.contains(&key.as_str()) {
            return Some((key, member.to_owned()));
        }
        let inner: Vec<&str> = paths
            .iter()
            .filter_map(|path| path.split_once('.'))
            .filter(|(first, _)| *first == key)
            .map(|(_, rest)| rest)
            .collect();
        if inner.is_empty() { None } else { Some((key, keep(member.get(), &inner)?)) }
    });
    to_raw_value(&kept.collect::<BTreeMap<_, _>>()).ok()
}
