//! The Cedar policies of a bundle.

mod request;

use std::collections::BTreeSet;

use cedar_policy::{Authorizer, Effect, Policy, PolicyId, PolicySet};
use miette::Diagnostic;
use surety_protocol::bundle::{Bundle, POLICY_FOLDER};
use surety_protocol::capability::Capability;
use surety_protocol::project::{Project, find};
use surety_protocol::settings::{SettingsError, Source, suggestion};
use surety_protocol::{Code, Name, Refusal};

use crate::DecisionInput;
use crate::delegation::quoted;

const ANNOTATIONS: [&str; 3] = ["id", "approval", "reason"];

const ENTITY_TYPES: [&str; 5] = ["User", "Role", "Action", "Resource", "Service"];

pub(crate) struct Policies(PolicySet);

/// The rules that permitted a call, and the approvals that they ask for together.
#[derive(Default)]
pub(crate) struct Permit {
    pub(crate) rules: BTreeSet<String>,
    pub(crate) approvals: BTreeSet<String>,
}

impl Policies {
    pub(crate) fn parse(bundle: &Bundle, project: &Project) -> Result<Self, SettingsError> {
        let mut all = PolicySet::new();
        for (file, source) in bundle.folder(POLICY_FOLDER) {
            for (number, policy) in (1..).zip(parse_file(&source)?.policies()) {
                let wrong = |why: String| {
                    source.error_at(source.text().find(&policy.to_string()).unwrap_or(0), why)
                };
                check(policy, project).map_err(wrong)?;
                let id = policy.annotation("id").map_or(format!("{file}#{number}"), str::to_owned);
                all.add(policy.new_id(PolicyId::new(&id)))
                    .map_err(|_| wrong(format!("another rule has the id `{id}`: rename one")))?;
            }
        }
        Ok(Self(all))
    }

    /// Every resource of the call must be permitted.
    pub(crate) fn evaluate(
        &self,
        input: &DecisionInput,
        subject: &str,
        capability: &Capability,
    ) -> Result<Permit, Refusal> {
        let entities = request::entities(input, subject)?;
        let mut permit = Permit::default();
        for request in request::requests(input, subject, capability)? {
            let response = Authorizer::new().is_authorized(&request, &self.0, &entities);
            // Cedar skips a policy that fails, even a `forbid`.
            if let Some(error) = response.diagnostics().errors().next() {
                return Err(Refusal::new(Code::PolicyError, error));
            }
            let mut matched: Vec<&Policy> =
                response.diagnostics().reason().filter_map(|id| self.0.policy(id)).collect();
            matched.sort_by_key(|policy| policy.id());
            if response.decision() == cedar_policy::Decision::Deny {
                return Err(denial(input, &matched));
            }
            for policy in matched {
                permit.rules.insert(policy.id().to_string());
                permit.approvals.extend(policy.annotation("approval").map(str::to_owned));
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

/// A misspelt annotation, action, role or type would silently drop an approval or a `forbid`.
fn check(policy: &Policy, project: &Project) -> Result<(), String> {
    if let Some((name, _)) = policy.annotations().find(|(name, _)| !ANNOTATIONS.contains(name)) {
        return Err(format!("unknown annotation `{name}`: {}", suggestion(name, ANNOTATIONS)));
    }
    if let Some(role) = policy.annotation("approval") {
        role.parse::<Name>().map_err(|error| format!("`@approval` takes one role: {error}"))?;
        if policy.effect() == Effect::Forbid {
            return Err("no approval lifts a `forbid`: put `@approval` on a `permit`".to_owned());
        }
    }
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
    Refusal::new(Code::PolicyDenied, message)
}
