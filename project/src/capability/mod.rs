//! A business action, checked and ready to be decided on.

pub(crate) mod raw;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use surety_base::settings::{Bounded, one_or_more};
use surety_base::{AgentName, CapabilityName, DataClass, Name};
use surety_protocol::agent::tool::{Effect, McpOperation};
use surety_protocol::api::item::{ItemAct, ItemKind};
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::canonical::MAX_SAFE_INTEGER;
use surety_protocol::runtime::http::HttpOperation;
use surety_protocol::runtime::reply::ErrorWhen;
use surety_protocol::runtime::sql::SqlOperation;
use surety_protocol::template::{ArgumentPath, Template};
use surety_protocol::{Risk, WaitKind, Zone};

use crate::model::{Model, TOKENS};
use crate::money::{Amount, Currency};
use crate::provider::Access;
use crate::schema::Schema;

#[derive(Clone, Debug)]
pub struct Capability {
    pub description: Option<String>,
    pub performer: Performer,
    /// Capabilities with the same one share a rejection.
    pub operation: Option<Name>,
    pub risk_rises: Vec<RiskRise>,
    /// The highest label that a calling run may have. Without it, the service's clearance.
    pub accepts: Option<DataClass>,
    /// The reply's format, which may come from an argument. Without it, `json`.
    pub format: Option<Template>,
    /// A JSON Schema of the reply, which gives policies the types of a fact.
    pub reply: Option<Schema>,
    pub delegable: bool,
    pub trust_decay: Fraction,
    pub trust_floor: Fraction,
    pub effect: Effect,
    pub risk: Risk,
    pub data_class: DataClass,
    pub arguments: Schema,
    pub resources: Vec<Template>,
    pub amounts: BTreeMap<Name, Amount>,
    pub facts: BTreeMap<Name, Lookup>,
    pub totals: BTreeMap<Name, Total>,
}

/// Who carries a call out.
#[derive(Clone, Debug)]
pub enum Performer {
    Service(Box<ServiceOp>),
    /// A sub-agent.
    Agent(AgentName),
    Person(AskOp),
    /// The broker, which keeps memories and artifacts.
    Storage(StorageOp),
}

#[derive(Clone, Debug)]
pub struct ServiceOp {
    pub service: Name,
    pub request: Request,
    pub access: Access,
    /// Further statuses with which the service says that it did nothing.
    pub not_done: BTreeSet<u16>,
    pub error_when: Option<ErrorWhen>,
    /// Further headers of the reply that the agent gets, in lower case.
    pub reply_headers: BTreeSet<String>,
    /// The name of the OpenAPI operation that it was imported from.
    pub imported: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Http(HttpOperation),
    Sql(SqlOperation),
    Mcp(McpOperation),
    Model(Model),
}

#[derive(Clone, Debug)]
pub struct AskOp {
    pub kind: WaitKind,
    /// The roles that may answer. Without any, the run's user does.
    pub answered_by: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
pub struct StorageOp {
    pub kind: ItemKind,
    pub act: ItemAct,
    /// Capabilities with the same one share their items.
    pub space: Option<Name>,
    pub lifetime: Duration,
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

impl ServiceOp {
    pub fn http(&self) -> Option<&HttpOperation> {
        match &self.request {
            Request::Http(http) => Some(http),
            Request::Sql(_) | Request::Mcp(_) | Request::Model(_) => None,
        }
    }

    /// The arguments that the request's templates and parameters name, with the key of that setting.
    fn request_arguments(&self) -> Vec<(&'static str, &ArgumentPath)> {
        let own = match &self.request {
            Request::Http(http) => http.arguments().map(|path| ("http", path)).collect(),
            Request::Sql(sql) => sql.parameters.iter().map(|path| ("sql", path)).collect(),
            Request::Mcp(_) | Request::Model(_) => Vec::new(),
        };
        let for_the_provider = self.access.resources.iter().flat_map(Template::arguments);
        own.into_iter().chain(for_the_provider.map(|path| ("access", path))).collect()
    }
}

impl Capability {
    pub fn service_op(&self) -> Option<&ServiceOp> {
        match &self.performer {
            Performer::Service(op) => Some(op),
            _ => None,
        }
    }

    pub fn service(&self) -> Option<&Name> {
        Some(&self.service_op()?.service)
    }

    pub fn http(&self) -> Option<&HttpOperation> {
        self.service_op()?.http()
    }

    /// Whether it is safe to repeat. Starting a sub-agent or asking a person is not, even with `effect = "read"`.
    pub fn is_a_plain_read(&self) -> bool {
        self.effect == Effect::Read
            && matches!(self.performer, Performer::Service(_) | Performer::Storage(_))
    }

    pub fn model(&self) -> Option<&Model> {
        match &self.service_op()?.request {
            Request::Model(model) => Some(model),
            _ => None,
        }
    }

    pub fn mcp(&self) -> Option<&McpOperation> {
        match &self.service_op()?.request {
            Request::Mcp(tool) => Some(tool),
            _ => None,
        }
    }

    pub fn sub_agent(&self) -> Option<&AgentName> {
        match &self.performer {
            Performer::Agent(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_storage(&self) -> bool {
        matches!(self.performer, Performer::Storage(_))
    }

    /// Whether it has this amount, with an argument that names the currency.
    pub fn has_currency(&self, amount: &str) -> bool {
        self.amounts.get(amount).is_some_and(|it| it.currency.is_some())
    }

    /// The first of `arguments` that the service would never get, though a policy and an approver see it.
    pub fn unsent_argument(&self, arguments: &Value) -> Option<String> {
        let op = self.service_op()?;
        let body = match &op.request {
            Request::Http(http) => http.body_arguments()?,
            Request::Sql(_) => Vec::new(),
            Request::Mcp(_) | Request::Model(_) => return None,
        };
        let paths = op.request_arguments().into_iter().map(|(_, path)| path.keys().collect());
        let sent: Vec<Vec<&str>> = paths.chain(body.into_iter().map(|name| vec![name])).collect();
        first_outside(arguments, &[], &sent)
    }

    pub fn amount_names(&self) -> impl Iterator<Item = &str> {
        self.amounts.keys().map(Name::as_str).chain(self.model().map(|_| TOKENS))
    }

    /// The most that any call of it can have.
    pub fn highest_risk(&self) -> Risk {
        self.risk_rises.iter().map(|rise| rise.to).fold(self.risk, Risk::max)
    }

    /// Every argument that a setting refers to, with that setting's key.
    pub(crate) fn argument_uses(&self) -> Vec<(&'static str, &str)> {
        let resources = self.resources.iter().flat_map(Template::arguments);
        let amounts = self.amounts.values().flat_map(|it| it.currency.iter().chain([&it.argument]));
        let facts = self.facts.values().flat_map(|lookup| lookup.arguments.values());
        let body = self
            .http()
            .into_iter()
            .flat_map(|http| http.body_arguments().unwrap_or_default())
            .map(|name| ("http", name));
        let rises = self.risk_rises.iter().flat_map(|rise| &rise.argument);
        (self.service_op().into_iter().flat_map(ServiceOp::request_arguments))
            .chain(self.format.iter().flat_map(Template::arguments).map(|path| ("format", path)))
            .chain(rises.map(|path| ("risk_rises", path)))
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
