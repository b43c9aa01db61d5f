//! The Cedar policies of a bundle.

mod annotations;
mod request;
mod schema;

use std::collections::{BTreeSet, HashMap};

use cedar_policy::{ActionConstraint, Effect, EntityUid};
use cedar_policy::{Authorizer, Policy, PolicyId, PolicySet, ValidationMode, Validator};
use miette::Diagnostic;
use surety_protocol::bundle::Bundle;
use surety_protocol::capability::Capability;
use surety_protocol::project::{Project, find};
use surety_protocol::settings::{SettingsError, Source, suggestion};
use surety_protocol::{CapabilityName, Code, Layer, Name, Refusal, Risk};

use crate::delegation::quoted;
use crate::{DecisionInput, Obligations};

const ENTITY_TYPES: [&str; 6] = ["User", "Organisation", "Role", "Action", "Resource", "Service"];

pub(crate) struct Policies {
    set: PolicySet,
    rules: HashMap<PolicyId, Rule>,
}

struct Rule {
    obligations: Obligations,
    /// False for a rule that only adds obligations to what others permit.
    permits: bool,
    /// Whether it spares a call the risk score.
    settles: bool,
    /// Where it is written, as an error with no message yet.
    place: SettingsError,
}

/// The rules that matched a permitted call, and all that they ask for.
#[derive(Default)]
pub(crate) struct Permit {
    pub(crate) rules: BTreeSet<String>,
    pub(crate) obligations: Obligations,
    /// Whether some resource met no `@settled` rule.
    pub(crate) is_unsettled: bool,
}

impl Policies {
    pub(crate) fn parse(
        bundle: &Bundle,
        folder: (&'static str, &'static str),
        project: &Project,
    ) -> Result<Self, SettingsError> {
        let (mut set, mut rules) = (PolicySet::new(), HashMap::new());
        for (file, source) in bundle.folder(folder) {
            for (number, policy) in (1..).zip(parse_file(&source)?.policies()) {
                let place =
                    source.error_at(source.text().find(&policy.to_string()).unwrap_or(0), "");
                let obligations =
                    check_names(policy, project).and_then(|()| annotations::read(policy));
                let obligations = obligations.map_err(|why| place.saying(why))?;
                let name =
                    policy.annotation("id").map_or(format!("{file}#{number}"), str::to_owned);
                let id = PolicyId::new(&name);
                set.add(policy.new_id(id.clone())).map_err(|_| {
                    place.saying(format!("another rule has the id `{name}`: rename one"))
                })?;
                rules.insert(
                    id,
                    Rule {
                        obligations,
                        permits: policy.annotation("obligation").is_none(),
                        settles: policy.annotation("settled").is_some(),
                        place,
                    },
                );
            }
        }
        Ok(Self { set, rules })
    }

    pub(crate) fn count(&self) -> usize {
        self.rules.len()
    }

    /// Whether any rule that permits has the capability in its scope.
    pub(crate) fn could_permit(&self, capability: &CapabilityName) -> bool {
        let is_it = |action: &EntityUid| action.id().unescaped() == capability.as_str();
        let mut permits = self.set.policies().filter(|it| {
            it.effect() == Effect::Permit
                && self.rules.get(it.id()).is_some_and(|rule| rule.permits)
        });
        permits.any(|policy| match policy.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::In(actions) => actions.iter().any(is_it),
            ActionConstraint::Eq(action) => is_it(&action),
        })
    }

    pub(crate) fn quote(&self, rule: &str) -> Option<String> {
        let id = PolicyId::new(rule);
        Some(self.rules.get(&id)?.place.saying(format!("\n{}", self.set.policy(&id)?)).to_string())
    }

    pub(crate) fn validate(&self, project: &Project) -> Result<Vec<String>, SettingsError> {
        let Some(any) = self.rules.values().next() else { return Ok(Vec::new()) };
        let place = |id| &self.rules.get(id).unwrap_or(any).place;
        let schema = schema::of(project).map_err(|why| {
            any.place.saying(format!("the capabilities cannot be put to Cedar: {why}"))
        })?;
        let result = Validator::new(schema).validate(&self.set, ValidationMode::Strict);
        let errors = result.validation_errors().map(|error| {
            let help = error.help().map(|help| format!(": {help}")).unwrap_or_default();
            let hint = if error.to_string().contains("not found") {
                "; a policy sees what `arguments` and a fact's `reply` give a `type`, other than `number`"
            } else {
                ""
            };
            place(error.policy_id()).saying(format!("{error}{help}{hint}"))
        });
        let warnings = result
            .validation_warnings()
            .map(|warning| place(warning.policy_id()).saying(warning).to_string());
        errors.min().map_or_else(|| Ok(warnings.collect()), Err)
    }

    /// Every resource of the call must be permitted.
    pub(crate) fn evaluate(
        &self,
        (input, subject): (&DecisionInput, &str),
        (capability, risk): (&Capability, Risk),
        agent: &serde_json::Value,
    ) -> Result<Permit, Refusal> {
        let entities = request::entities(input, subject)?;
        let mut permit = Permit::default();
        for request in request::requests((input, subject), (capability, risk), agent)? {
            let response = Authorizer::new().is_authorized(&request, &self.set, &entities);
            // Cedar skips a policy that fails, even a `forbid`.
            if let Some(error) = response.diagnostics().errors().next() {
                let cedar_policy::AuthorizationError::PolicyEvaluationError(failed) = error;
                return Err(
                    Refusal::new(Code::PolicyError, error).by(Layer::Policy, failed.policy_id())
                );
            }
            let mut matched: Vec<&Policy> =
                response.diagnostics().reason().filter_map(|id| self.set.policy(id)).collect();
            matched.sort_by_key(|policy| policy.id());
            if response.decision() == cedar_policy::Decision::Deny {
                return Err(denial(input, &matched));
            }
            let rules: Vec<_> =
                matched.iter().filter_map(|policy| self.rules.get_key_value(policy.id())).collect();
            if !rules.iter().any(|(_, rule)| rule.permits) {
                return Err(denial(input, &[]));
            }
            permit.is_unsettled |= !rules.iter().any(|(_, rule)| rule.settles);
            for (id, rule) in rules {
                permit.rules.insert(id.to_string());
                permit.obligations.add(&rule.obligations);
            }
        }
        Ok(permit)
    }
}

fn parse_file(source: &Source) -> Result<PolicySet, SettingsError> {
    let set: PolicySet = source.text().parse().map_err(|error: cedar_policy::ParseErrors| {
        let label = error.labels().and_then(|mut labels| labels.next());
        let expected = label.as_ref().and_then(|label| label.label().map(str::to_owned));
        let mend = expected.or(error.help().map(|help| help.to_string()));
        let message = mend.map_or(error.to_string(), |mend| format!("{error}: {mend}"));
        source.error_at(label.map_or(0, |label| label.offset()), message)
    })?;
    if set.templates().next().is_some() {
        let message = "a rule with a slot (`?principal`, `?resource`) never applies: fill it in";
        return Err(source.error_at(source.text().find('?').unwrap_or(0), message));
    }
    Ok(set)
}

/// A misspelt action, role or type would silently drop an approval or a `forbid`.
fn check_names(policy: &Policy, project: &Project) -> Result<(), String> {
    for entity in policy.entity_literals() {
        let (kind, id) = (entity.type_name().to_string(), entity.id().unescaped());
        match kind.as_str() {
            "Action" => drop(find(&project.capabilities, id, "capability")?),
            "Role" => drop(id.parse::<Name>().map_err(|error| {
                format!(
                    "no user can have this role, as {error}; an issuer's `role_map` renames roles"
                )
            })?),
            known if ENTITY_TYPES.contains(&known) => {}
            _ => return Err(format!("unknown type `{kind}`: {}", suggestion(&kind, ENTITY_TYPES))),
        }
    }
    Ok(())
}

fn denial(input: &DecisionInput, forbids: &[&Policy]) -> Refusal {
    let name = &input.action.capability;
    let mut message = match forbids {
        [] => format!("no policy permits this call of `{name}`"),
        _ => format!("`{name}` is forbidden by {}", quoted(forbids.iter().map(|rule| rule.id()))),
    };
    for reason in forbids.iter().filter_map(|rule| rule.annotation("reason")) {
        message.push_str(&format!(": {reason}"));
    }
    let rule = forbids.first().map_or("default-deny".to_owned(), |rule| rule.id().to_string());
    Refusal::new(Code::PolicyDenied, message).by(Layer::Policy, rule)
}
