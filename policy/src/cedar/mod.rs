//! The Cedar policies of a bundle.

mod annotations;
mod index;
mod members;
mod narrowing;
mod request;
mod schema;
mod spellings;
mod validation;
mod written;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{
    AuthorizationError, Authorizer, Effect, Entities, Policy, PolicyId, PolicySet, Request,
};
use index::{Index, ParsedSet, capabilities_of};
use miette::Diagnostic;
use surety_base::settings::{SettingsError, Source, suggestion};
use surety_base::{CapabilityName, Code, Layer, Name, Refusal};
use surety_project::Project;
use surety_project::project::find;
use surety_protocol::api::bundle::{Bundle, BundleFormat, Folder};
use surety_protocol::authority::resource::ResourceId;
use written::{Written, parse_text};

use crate::delegation::quoted;
use crate::{DecisionInput, Obligations};

pub(crate) use request::Query;

const ENTITY_TYPES: [&str; 6] = ["User", "Organisation", "Role", "Action", "Resource", "Service"];
const UNREADABLE: &str = "a policy cannot be read again";

pub(crate) struct Policies {
    index: Index,
    /// The capabilities in the scope of a rule that permits. `None` is all of them.
    permitted: Option<BTreeSet<String>>,
    rules: HashMap<PolicyId, Rule>,
    /// `None` under format 1, which compares resources exactly.
    spellings: Option<spellings::Spellings>,
}

struct Rule {
    written: Arc<Written>,
    /// The capabilities that it names. `None` if its scope has them all.
    capabilities: Option<BTreeSet<String>>,
    obligations: Obligations,
    /// False for a rule that only adds obligations to what others permit.
    permits: bool,
    /// Whether it spares a call the risk score.
    settles: bool,
    /// For a `permit` that makes exceptions, the spellings that it names.
    exceptions: Option<spellings::Spellings>,
    /// Where it is written, as an error with no message yet.
    place: SettingsError,
}

/// The policies that could apply to a call, and the entities that they may ask about.
struct Scope<'a> {
    sets: Vec<ParsedSet<'a>>,
    entities: Entities,
}

impl Scope<'_> {
    fn reads(&self, member: &str) -> bool {
        self.sets.iter().any(|set| set.reads.contains(member))
    }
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
        folder: Folder,
        project: &Project,
    ) -> Result<Self, SettingsError> {
        let (mut index, mut rules) = (Index::default(), HashMap::new());
        let mut permitted = Some(BTreeSet::new());
        let mut spellings =
            (project.bundle_format != BundleFormat::V1).then(spellings::Spellings::default);
        for (file, source) in bundle.folder(folder) {
            let (mut rest, mut line) = (source.text(), 1);
            for (number, policy) in (1..).zip(parse_file(&source)?.policies()) {
                let text = policy.to_string();
                let (before, after) = rest.split_once(&text).unwrap_or(("", rest));
                line += before.matches('\n').count();
                let place = source.error_on(line, "");
                (rest, line) = (after, line + text.matches('\n').count());
                let obligations =
                    check_names(policy, project).and_then(|()| annotations::read(policy));
                let obligations = obligations.map_err(|why| place.saying(why))?;
                let name =
                    policy.annotation("id").map_or(format!("{file}#{number}"), str::to_owned);
                let id = PolicyId::new(&name);
                let policy = policy.new_id(id.clone());
                if rules.contains_key(&id) {
                    return Err(
                        place.saying(format!("another rule has the id `{name}`: rename one"))
                    );
                }
                let permits = policy.annotation("obligation").is_none();
                if permits && policy.effect() == Effect::Permit {
                    permitted = permitted.zip(capabilities_of(&policy)).map(|(mut all, more)| {
                        all.extend(more);
                        all
                    });
                }
                if policy.effect() == Effect::Forbid || obligations != Obligations::default() {
                    spellings.iter_mut().for_each(|spellings| spellings.add(&policy));
                }
                let makes_exceptions = permits
                    && policy.effect() == Effect::Permit
                    && (text.contains("unless") || text.contains('!'));
                let exceptions = (makes_exceptions && spellings.is_some()).then(|| {
                    let mut own = spellings::Spellings::default();
                    own.add(&policy);
                    own
                });
                rules.insert(
                    id,
                    Rule {
                        exceptions,
                        capabilities: capabilities_named_by(&policy),
                        written: index.add(&policy),
                        obligations,
                        permits,
                        settles: policy.annotation("settled").is_some(),
                        place,
                    },
                );
            }
        }
        index.parse_large_buckets();
        Ok(Self { index, permitted, rules, spellings })
    }

    pub(crate) fn count(&self) -> usize {
        self.rules.len()
    }

    /// Whether any rule that permits has the capability in its scope.
    pub(crate) fn could_permit(&self, capability: &CapabilityName) -> bool {
        self.permitted.as_ref().is_none_or(|all| all.contains(capability.as_str()))
    }

    pub(crate) fn quote(&self, rule: &str) -> Option<String> {
        let rule = self.rules.get(&PolicyId::new(rule))?;
        Some(rule.place.saying(format!("\n{}", rule.written.text)).to_string())
    }

    /// Every resource of the call must be permitted.
    pub(crate) fn evaluate(&self, query: &Query) -> Result<Permit, Refusal> {
        let input = query.input;
        let sets = self.index.sets_for(input.action.capability.as_str(), input.agent.name.as_str());
        let sets = sets.ok_or_else(|| {
            Refusal::new(Code::PolicyError, UNREADABLE).by(Layer::Policy, "request")
        })?;
        let scope = Scope { sets, entities: request::entities(input, query.subject)? };
        let unless_forbidden = |request: &Request| {
            let matched = self.matching(request, &scope)?;
            let forbids: Vec<_> =
                matched.iter().copied().filter(|it| it.effect() == Effect::Forbid).collect();
            if !forbids.is_empty() {
                return Err(denial(input, &forbids));
            }
            Ok(matched
                .iter()
                .filter_map(|policy| self.rules.get_key_value(policy.id()))
                .collect::<Vec<_>>())
        };
        let mut permit = Permit::default();
        let mut resources = input.action.resources.iter();
        for request in query.requests(&scope)? {
            let (resource, mut rules) = (resources.next(), Vec::new());
            for (id, rule) in unless_forbidden(&request)? {
                if !self.is_excepted(id, query, resource, &scope)? {
                    rules.push((id, rule));
                }
            }
            if !rules.iter().any(|(_, rule)| rule.permits) {
                return Err(denial(input, &[]));
            }
            permit.is_unsettled |= !rules.iter().any(|(_, rule)| rule.settles);
            for (id, rule) in rules {
                permit.rules.insert(id.to_string());
                permit.obligations.add(&rule.obligations);
            }
        }
        // Another spelling can forbid a call or add obligations to it, but permits nothing.
        let respellings = self.spellings.as_ref().map(|it| it.of(query, true)).transpose()?;
        for respelling in respellings.into_iter().flatten() {
            let rules = unless_forbidden(&query.respelled(&respelling, &scope)?)?;
            for (id, rule) in
                rules.into_iter().filter(|(_, rule)| rule.obligations != Obligations::default())
            {
                permit.rules.insert(id.to_string());
                permit.obligations.add(&rule.obligations);
            }
        }
        Ok(permit)
    }

    /// Whether the rule's `unless` or `!` leaves out another spelling of the resource, and so this one too.
    fn is_excepted(
        &self,
        id: &PolicyId,
        query: &Query,
        resource: Option<&ResourceId>,
        scope: &Scope,
    ) -> Result<bool, Refusal> {
        let Some(spellings) = self.rules.get(id).and_then(|rule| rule.exceptions.as_ref()) else {
            return Ok(false);
        };
        for other in spellings.of(query, false)?.iter().filter(|it| Some(&it.resource) == resource)
        {
            let matched = self.matching(&query.respelled(other, scope)?, scope)?;
            if matched.iter().all(|policy| policy.id() != id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// By their ids. Where a `forbid` matches, some `permit`s may be left out.
    fn matching<'a>(
        &self,
        request: &Request,
        Scope { sets, entities }: &Scope<'a>,
    ) -> Result<Vec<&'a Policy>, Refusal> {
        let responses: Vec<_> = sets
            .iter()
            .map(|set| Authorizer::new().is_authorized(request, set.policies, entities))
            .collect();
        // Cedar skips a policy that fails, even a `forbid`.
        let failures = responses.iter().flat_map(|it| it.diagnostics().errors()).map(|error| {
            let AuthorizationError::PolicyEvaluationError(failed) = error;
            (error, failed.policy_id())
        });
        if let Some((error, id)) =
            failures.min_by_key(|(_, id)| self.rules.get(*id).map(|rule| &rule.place))
        {
            return Err(Refusal::new(Code::PolicyError, error).by(Layer::Policy, id));
        }
        let ids: BTreeSet<_> = responses.iter().flat_map(|it| it.diagnostics().reason()).collect();
        Ok(ids
            .into_iter()
            .filter_map(|id| sets.iter().find_map(|set| set.policies.policy(id)))
            .collect())
    }
}

fn parse_file(source: &Source) -> Result<PolicySet, SettingsError> {
    let set = parse_text(source.text()).map_err(|error| {
        let label = error.labels().and_then(|mut labels| labels.next());
        let expected = label.as_ref().and_then(|label| label.label().map(str::to_owned));
        let mut fix = expected.or(error.help().map(|help| help.to_string()));
        if error.to_string().starts_with("expression depth") {
            fix =
                Some("each `||` and `&&` is a level, so use `[...].contains` or more rules".into());
        }
        let message = fix.map_or(error.to_string(), |fix| format!("{error}: {fix}"));
        source.error_at(label.map_or(0, |label| label.offset()), message)
    })?;
    if set.templates().next().is_some() {
        let message = "a rule with a slot (`?principal`, `?resource`) never applies: fill it in";
        return Err(source.error_at(source.text().find('?').unwrap_or(0), message));
    }
    Ok(set)
}

fn capabilities_named_by(policy: &Policy) -> Option<BTreeSet<String>> {
    let actions =
        policy.entity_literals().into_iter().filter(|it| it.type_name().basename() == "Action");
    capabilities_of(policy).map(|_| actions.map(|it| it.id().unescaped().to_owned()).collect())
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
