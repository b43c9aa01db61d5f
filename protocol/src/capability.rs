//! A business action, as `surety.toml` describes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::canonical::MAX_SAFE_INTEGER;
use crate::delegation::Fraction;
use crate::hours::Zone;
use crate::http::HttpOperation;
use crate::item::{ItemAct, ItemKind, Keeping};
use crate::model::{Model, TOKENS};
use crate::money::{Amount, Currency};
use crate::project::Mistake;
use crate::provider::Access;
use crate::settings::{Bounded, one_or_more};
use crate::sql::SqlOperation;
use crate::template::{ArgumentPath, Template};
use crate::tool::McpOperation;
use crate::{AgentName, CapabilityName, Name, WaitKind};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capability {
    pub description: Option<String>,
    pub service: Option<Name>,
    pub http: Option<HttpOperation>,
    pub sql: Option<SqlOperation>,
    pub mcp: Option<McpOperation>,
    /// Reading the project fills in `http` from it.
    pub model: Option<Model>,
    #[serde(default)]
    pub access: Access,
    /// The sub-agent that performs it, in place of a service.
    pub agent: Option<AgentName>,
    /// What a person is asked for, in place of a service.
    pub ask: Option<WaitKind>,
    /// What the broker keeps or gives back, in place of a service.
    memory: Option<Keeping>,
    artifact: Option<Keeping>,
    /// Who answers. Without any, the run's user does.
    #[serde(default)]
    pub answered_by: BTreeSet<Name>,
    /// Capabilities with the same one share a rejection.
    pub operation: Option<Name>,
    #[serde(default)]
    pub risk_rises: Vec<RiskRise>,
    /// The highest label that a calling run may have. Without it, the service's clearance.
    pub accepts: Option<DataClass>,
    /// The reply's format, which may come from an argument. Without it, `json`.
    pub format: Option<Template>,
    /// A JSON Schema of the reply, which gives policies the types of a fact.
    pub reply: Option<Value>,
    #[serde(default = "yes")]
    pub delegable: bool,
    #[serde(default = "Fraction::of::<800>")]
    pub trust_decay: Fraction,
    #[serde(default = "Fraction::of::<500>")]
    pub trust_floor: Fraction,
    #[serde(default)]
    pub effect: Effect,
    /// Further statuses with which the service says that it did nothing.
    #[serde(default)]
    pub not_done: BTreeSet<Bounded<300, 599>>,
    pub risk: Risk,
    #[serde(default = "internal")]
    pub data_class: DataClass,
    /// A JSON Schema. Only a model needs none.
    #[serde(default, deserialize_with = "table_or_json")]
    pub arguments: Value,
    #[serde(default)]
    pub(crate) resources: Option<Vec<Template>>,
    #[serde(default)]
    pub amounts: BTreeMap<Name, Amount>,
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

words! {
    /// How much harm a call can do.
    Risk {
        /// None.
        R0 = "R0",
        /// Low.
        R1 = "R1",
        /// Medium.
        R2 = "R2",
        /// High: never unattended.
        R3 = "R3",
        /// Never allowed.
        R4 = "R4",
    }
}

words! {
    /// How sensitive data is, from least to most.
    DataClass {
        /// Anyone may have it.
        Public = "public",
        /// It stays in the organisation.
        Internal = "internal",
        /// It is for those who need it.
        Confidential = "confidential",
        /// Only what is expressly cleared may have it.
        Restricted = "restricted",
    }
}

#[doc(hidden)]
impl DataClass {
    /// The clearance of an agent or profile that states none.
    pub fn usual_clearance() -> Self {
        Self::Confidential
    }
}

/// The risk is at least `to` when a total or an argument is above a number, or among some values.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RiskRise {
    pub to: Risk,
    pub total: Option<Name>,
    pub argument: Option<ArgumentPath>,
    pub above: Option<i64>,
    pub among: Option<Vec<Value>>,
    pub unless_among: Option<Vec<Value>>,
}

/// Who carries a call out.
#[derive(Clone, Copy, Debug)]
pub enum Performer<'a> {
    Service(&'a Name),
    Agent(&'a AgentName),
    Person(WaitKind),
    Broker(ItemKind, &'a Keeping),
}

/// TOML has no null, which schemas from elsewhere do have.
fn table_or_json<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|why| serde::de::Error::custom(format!("this text is not JSON: {why}"))),
        table => Ok(table),
    }
}

fn yes() -> bool {
    true
}

fn internal() -> DataClass {
    DataClass::Internal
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
    #[serde(deserialize_with = "one_or_more")]
    pub per: BTreeSet<TotalScope>,
    pub max: Option<Bounded<0, MAX_SAFE_INTEGER>>,
    /// The one currency that it counts. Without it, the first that is charged.
    pub currency: Option<Currency>,
    /// Where its days begin. Without it, UTC.
    pub zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TotalScope {
    /// A run together with its sub-agents.
    Run,
    Resource,
    User,
    Day,
}

impl Capability {
    /// Whether it has this amount, with an argument that names the currency.
    pub fn has_currency(&self, amount: &str) -> bool {
        self.amounts.get(amount).is_some_and(|it| it.currency.is_some())
    }

    /// `None` unless the settings name exactly one.
    pub fn performer(&self) -> Option<Performer<'_>> {
        let operations = u8::from(self.http.is_some())
            + u8::from(self.sql.is_some())
            + u8::from(self.mcp.is_some());
        let has_other =
            self.service.is_some() || operations > 0 || self.agent.is_some() || self.ask.is_some();
        match (&self.memory, &self.artifact) {
            (None, None) => {}
            (Some(it), None) if !has_other => return Some(Performer::Broker(ItemKind::Memory, it)),
            (None, Some(it)) if !has_other => {
                return Some(Performer::Broker(ItemKind::Artifact, it));
            }
            _ => return None,
        }
        match (&self.service, operations, &self.agent, self.ask) {
            (Some(service), 1, None, None) => Some(Performer::Service(service)),
            (None, 0, Some(agent), None) => Some(Performer::Agent(agent)),
            (
                None,
                0,
                None,
                Some(kind @ (WaitKind::Input | WaitKind::Review | WaitKind::Takeover)),
            ) => Some(Performer::Person(kind)),
            _ => None,
        }
    }

    /// What follows from `model`, `memory` or `artifact`.
    pub(crate) fn complete(&mut self) -> Result<(), Mistake> {
        if let Some(Performer::Broker(kind, &Keeping { act, .. })) = self.performer() {
            if !self.arguments.is_null() {
                return Err((
                    "arguments",
                    format!("the arguments for this {kind} are built in: remove them"),
                ));
            }
            self.arguments = kind.arguments(act);
            self.effect = if act == ItemAct::Read { Effect::Read } else { Effect::Once };
        }
        let Some(model) = &self.model else {
            return if self.arguments.is_null() {
                Err((
                    "arguments",
                    "the setting `arguments` is missing: add it to this table".into(),
                ))
            } else {
                Ok(())
            };
        };
        if self.http.is_some() || self.amounts.contains_key(TOKENS) {
            return Err((
                "model",
                "a model has its own `http` and its own amount `tokens`: remove them".into(),
            ));
        }
        self.http = Some(model.api.operation().map_err(|why| ("model", why.to_string()))?);
        self.effect = Effect::Read;
        if self.arguments.is_null() {
            self.arguments = serde_json::json!({"type": "object", "required": ["messages"]});
        }
        Ok(())
    }

    pub fn resources(&self) -> &[Template] {
        self.resources.as_deref().unwrap_or_default()
    }

    /// The first of `arguments` that the service would never get, though a policy and an approver see it.
    pub fn unsent_argument(&self, arguments: &Value) -> Option<String> {
        let (body, paths): (_, Vec<_>) = match (&self.http, &self.sql) {
            (Some(http), _) => (http.body_arguments()?, http.arguments().collect()),
            (_, Some(sql)) => (&[][..], sql.parameters.iter().collect()),
            _ => return None,
        };
        let for_the_provider = self.access.resources.iter().flat_map(Template::arguments);
        let paths = paths.into_iter().chain(for_the_provider).map(|path| path.keys().collect());
        let sent: Vec<Vec<&str>> =
            paths.chain(body.iter().map(|name| vec![name.as_str()])).collect();
        first_outside(arguments, &[], &sent)
    }

    pub fn amount_names(&self) -> impl Iterator<Item = &str> {
        self.amounts.keys().map(Name::as_str).chain(self.model.as_ref().map(|_| TOKENS))
    }

    /// The most that any call of it can have.
    pub fn highest_risk(&self) -> Risk {
        self.risk_rises.iter().map(|rise| rise.to).fold(self.risk, Risk::max)
    }

    /// Every argument that a setting refers to, with that setting's key.
    pub(crate) fn argument_uses(&self) -> Vec<(&'static str, &str)> {
        let resources = self.resources().iter().flat_map(Template::arguments);
        let amounts = self.amounts.values().flat_map(|it| it.currency.iter().chain([&it.argument]));
        let facts = self.facts.values().flat_map(|lookup| lookup.arguments.values());
        let body = self
            .http
            .iter()
            .flat_map(|http| http.body.iter().flatten())
            .map(|name| ("http", name.as_str()));
        (self.http.iter().flat_map(HttpOperation::arguments).map(|path| ("http", path)))
            .chain(self.format.iter().flat_map(Template::arguments).map(|path| ("format", path)))
            .chain(
                self.risk_rises
                    .iter()
                    .flat_map(|rise| &rise.argument)
                    .map(|path| ("risk_rises", path)),
            )
            .chain(self.sql.iter().flat_map(|sql| &sql.parameters).map(|path| ("sql", path)))
            .chain(
                self.access
                    .resources
                    .iter()
                    .flat_map(Template::arguments)
                    .map(|path| ("access", path)),
            )
            .chain(resources.map(|path| ("resources", path)))
            .chain(amounts.map(|path| ("amounts", path)))
            .chain(facts.map(|path| ("facts", path)))
            .map(|(key, path)| (key, path.root()))
            .chain(body)
            .collect()
    }
}

/// The path of the first member of `value` that is neither one of `paths` nor on the way to one.
fn first_outside(value: &Value, here: &[&str], paths: &[Vec<&str>]) -> Option<String> {
    value.as_object()?.iter().filter(|(_, member)| !member.is_null()).find_map(|(key, member)| {
        let path = [here, &[key.as_str()]].concat();
        if paths.contains(&path) {
            None
        } else if paths.iter().any(|it| it.starts_with(&path)) {
            first_outside(member, &path, paths)
        } else {
            Some(path.join("."))
        }
    })
}
