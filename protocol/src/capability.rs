//! A business action, as `surety.toml` describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::HttpOperation;
use crate::template::{ArgumentPath, Template};
use crate::{CapabilityName, Name};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capability {
    pub description: Option<String>,
    pub service: Name,
    pub http: HttpOperation,
    #[serde(default)]
    pub effect: Effect,
    pub risk: Risk,
    #[serde(default)]
    pub data_class: DataClass,
    /// A JSON Schema.
    pub arguments: Value,
    #[serde(default)]
    pub resources: Vec<Template>,
    #[serde(default)]
    pub amounts: BTreeMap<Name, ArgumentPath>,
    #[serde(default)]
    pub facts: BTreeMap<Name, Lookup>,
    #[serde(default)]
    pub totals: BTreeMap<Name, Total>,
}

/// What happens if the service gets the same request twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Nothing: it only reads.
    Read,
    /// It acts once, because it honours `Idempotency-Key`.
    Idempotent,
    /// It might act twice, so the request is sent at most once.
    #[default]
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Risk {
    R0,
    R1,
    R2,
    R3,
    /// Never allowed.
    R4,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataClass {
    Public,
    #[default]
    Internal,
    Confidential,
    Restricted,
}

/// A fact that the executor reads before the decision. The agent cannot supply it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    pub capability: CapabilityName,
    /// Each argument of the lookup, and the argument of this call that it copies.
    #[serde(default)]
    pub arguments: BTreeMap<String, ArgumentPath>,
}

/// A running sum of one amount, shared by every capability that uses its name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Total {
    pub amount: Name,
    pub per: TotalScope,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TotalScope {
    Resource,
}

impl Capability {
    /// Every argument that a setting refers to, with that setting's key.
    pub(crate) fn argument_uses(&self) -> Vec<(&'static str, &str)> {
        let resources = self.resources.iter().flat_map(Template::arguments);
        let facts = self.facts.values().flat_map(|lookup| lookup.arguments.values());
        let body = self.http.body.iter().flatten().map(|name| ("http", name.as_str()));
        (self.http.arguments().map(|path| ("http", path)))
            .chain(resources.map(|path| ("resources", path)))
            .chain(self.amounts.values().map(|path| ("amounts", path)))
            .chain(facts.map(|path| ("facts", path)))
            .map(|(key, path)| (key, path.root()))
            .chain(body)
            .collect()
    }
}
