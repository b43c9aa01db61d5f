//! A decision's input in Cedar's terms.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Expression,
};
use serde_json::{Map, Value, json};
use surety_base::{Code, Layer, Refusal};
use surety_project::Project;
use surety_project::capability::Capability;
use surety_protocol::Risk;
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::canonical::parse_reply;

use super::spellings::Respelling;
use super::{ENTITY_TYPES, Scope};
use crate::DecisionInput;

/// The user, as a member of each of their roles.
pub(super) fn entities(input: &DecisionInput, subject: &str) -> Result<Entities, Refusal> {
    let roles = input.user.roles.iter().map(|role| uid("Role", role.as_str()));
    let issuer = Expression::new_string(input.user.issuer.to_string());
    let user = Entity::new(
        principal(input, subject)?,
        HashMap::from([("issuer".to_owned(), issuer)]),
        roles.collect::<Result<HashSet<_>, _>>()?,
    );
    Entities::from_entities([user.map_err(unusable)?], None).map_err(unusable)
}

/// All that the policies are asked about one call.
pub(crate) struct Query<'a> {
    pub(crate) project: &'a Project,
    pub(crate) input: &'a DecisionInput,
    pub(crate) subject: &'a str,
    pub(crate) capability: &'a Capability,
    pub(crate) risk: Risk,
    pub(crate) agent: &'a Value,
}

impl Query<'_> {
    /// One request for each resource, or one for the service when the call names none.
    pub(super) fn requests(&self, scope: &Scope) -> Result<Vec<Request>, Refusal> {
        let action = &self.input.action;
        let shared = context(self, &action.arguments_in_minor_units(self.capability), scope)?;
        if action.resources.is_empty() {
            let performer =
                self.capability.service().map_or(action.capability.as_str(), |name| name.as_str());
            return Ok(vec![self.request(&shared, None, performer)?]);
        }
        action.resources.iter().map(|id| self.request(&shared, Some(id), id.as_str())).collect()
    }

    /// The request for a resource as it would be under another spelling.
    pub(super) fn respelled(
        &self,
        Respelling { resource, id, arguments }: &Respelling,
        scope: &Scope,
    ) -> Result<Request, Refusal> {
        self.request(&context(self, arguments, scope)?, Some(resource), id)
    }

    fn request(
        &self,
        shared: &[(String, Expression)],
        resource: Option<&ResourceId>,
        id: &str,
    ) -> Result<Request, Refusal> {
        let totals: Map<_, _> = self
            .input
            .totals_for(resource.map(|it| self.project.counted_as(it)))
            .map(|(name, total)| (name.to_string(), total.min(i64::MAX.unsigned_abs()).into()))
            .collect();
        let own = fields(&json!({"resource": id, "totals": totals}))?;
        let context = Context::from_pairs(shared.iter().cloned().chain(own)).map_err(unusable)?;
        let action = uid("Action", self.input.action.capability.as_str())?;
        let resource = uid(if resource.is_some() { "Resource" } else { "Service" }, id)?;
        Request::new(principal(self.input, self.subject)?, action, resource, context, None)
            .map_err(unusable)
    }
}

fn context(
    Query { input, capability, risk, agent, .. }: &Query,
    arguments: &Value,
    scope: &Scope,
) -> Result<Vec<(String, Expression)>, Refusal> {
    let mut facts = Map::new();
    for (name, reply) in &input.facts {
        let value = parse_reply(reply).map_err(|error| {
            Refusal::new(
                Code::FactUnavailable,
                format!("the fact `{name}` is not usable JSON: {error}"),
            )
            .by(Layer::Policy, format!("facts.{name}"))
        })?;
        facts.insert(name.to_string(), value);
    }
    let delegation = &input.delegation;
    let members: [(&str, &dyn Fn() -> Value); 16] = [
        ("arguments", &|| arguments.clone()),
        ("nulls", &|| json!(null_paths(arguments))),
        ("amounts", &|| json!(input.action.amounts)),
        ("currencies", &|| json!(input.action.currencies)),
        ("facts", &|| json!(facts)),
        ("agent", &|| json!(agent)),
        ("purpose", &|| json!(delegation.purpose)),
        ("environment", &|| json!(input.environment)),
        ("attestation", &|| json!(input.workload.trust)),
        ("profile", &|| json!(input.workload.profile)),
        ("assurance", &|| json!(input.assurance())),
        ("risk", &|| json!(risk)),
        ("label", &|| json!(input.label)),
        ("delegation", &|| {
            json!({
                "depth": delegation.depth(),
                "trust": delegation.own.trust.thousandths(),
                "unattended": delegation.standing().is_some(),
            })
        }),
        ("data_class", &|| json!(capability.data_class)),
        ("lookup_for", &|| json!(input.action.lookup_for)),
    ];
    let read = members.into_iter().filter(|(name, _)| scope.reads(name));
    fields(&read.map(|(name, value)| (name, value())).collect())
}

/// Where the arguments have a null member, which can mean "clear this field". A list stands for each of its items.
fn null_paths(arguments: &Value) -> BTreeSet<String> {
    // No policy names a longer one, and each path repeats its parents' names.
    const MAX_PATH_BYTES: usize = 255;
    let (mut found, mut pending) = (BTreeSet::new(), vec![(String::new(), arguments)]);
    while let Some((prefix, value)) = pending.pop() {
        let items =
            value.as_array().into_iter().flatten().filter(|it| it.is_array() || it.is_object());
        pending.extend(items.map(|item| (prefix.clone(), item)));
        let members = value.as_object().into_iter().flatten();
        for (name, member) in members.filter(|it| prefix.len() + it.0.len() <= MAX_PATH_BYTES) {
            match member {
                Value::Null => drop(found.insert(format!("{prefix}{name}"))),
                Value::Array(_) | Value::Object(_) => {
                    pending.push((format!("{prefix}{name}."), member))
                }
                _ => {}
            }
        }
    }
    found
}

/// An object's members, less those that are null.
fn fields(object: &Value) -> Result<Vec<(String, Expression)>, Refusal> {
    let members = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    members.map(|(name, value)| Ok((name.clone(), expression(value)?))).collect()
}

/// Built directly: Cedar's own JSON reader would turn an agent's `__entity` key into syntax.
fn expression(value: &Value) -> Result<Expression, Refusal> {
    Ok(match value {
        Value::Bool(flag) => Expression::new_bool(*flag),
        Value::String(text) => Expression::new_string(text.clone()),
        Value::Array(items) => {
            Expression::new_set(items.iter().map(expression).collect::<Result<Vec<_>, _>>()?)
        }
        Value::Object(_) => Expression::new_record(fields(value)?).map_err(unusable)?,
        // Cedar has no fractions. As text, comparing one is an error, and so a denial.
        Value::Number(_) | Value::Null => match value.as_i64() {
            Some(whole) => Expression::new_long(whole),
            None => Expression::new_string(value.to_string()),
        },
    })
}

fn principal(input: &DecisionInput, subject: &str) -> Result<EntityUid, Refusal> {
    uid(if input.user.organisation { "Organisation" } else { "User" }, subject)
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, Refusal> {
    // Cedar's parser takes longer over a type's name than its evaluator does over a policy.
    static TYPES: LazyLock<HashMap<&str, EntityTypeName>> = LazyLock::new(|| {
        ENTITY_TYPES.into_iter().filter_map(|name| Some((name, name.parse().ok()?))).collect()
    });
    let kind = TYPES.get(kind).ok_or_else(|| unusable(kind))?;
    Ok(EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id)))
}

fn unusable(error: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::PolicyError, format!("the call cannot be put to the policies: {error}"))
        .by(Layer::Policy, "request")
}
