//! The policies by capability and agent, so that a call meets only those that could apply to it.
//!
//! One is passed over only where Cedar would find it false before reaching anything that can fail.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use cedar_policy::{ActionConstraint, EntityUid, Policy, PolicySet};
use serde_json::{Value, json};

use super::members::ContextMembers;
use super::written::{Written, set_of, with_stack_to_parse};

/// A larger bucket is parsed when the bundle is compiled. Parsing it during a call would block other calls on that thread.
const LARGEST_LAZY_BUCKET: usize = 32;

#[derive(Default)]
pub(super) struct Index(Buckets<Buckets<PolicyBucket>>);

#[derive(Default)]
struct PolicyBucket {
    policies: Vec<Arc<Written>>,
    reads: ContextMembers,
    set: OnceLock<Option<Box<PolicySet>>>,
}

pub(super) struct ParsedSet<'a> {
    pub(super) policies: &'a PolicySet,
    pub(super) reads: &'a ContextMembers,
}

#[derive(Default)]
struct Buckets<T> {
    named: HashMap<String, T>,
    for_any: T,
}

impl Index {
    /// Its id must be new.
    pub(super) fn add(&mut self, policy: &Policy) -> Arc<Written> {
        let written = Arc::new(Written::of(policy));
        let (agents, reads) = with_stack_to_parse(|| {
            // Cedar parses the text again for this.
            let json = policy.to_json().ok();
            (json.as_ref().and_then(agents_of), ContextMembers::read_by(json.as_ref()))
        });
        let capabilities = capabilities_of(policy);
        // Filing it under each pair could take far more room than its text.
        let is_a_grid = [&capabilities, &agents].iter().all(|it| it.iter().flatten().count() > 1);
        for capability in places(capabilities.as_ref().filter(|_| !is_a_grid)) {
            for agent in places(agents.as_ref()) {
                let bucket = self.0.bucket(capability).bucket(agent);
                bucket.policies.push(written.clone());
                bucket.reads.extend(&reads);
            }
        }
        written
    }

    /// Once every policy is added.
    pub(super) fn parse_large_buckets(&self) {
        let buckets = self.0.all().flat_map(Buckets::all);
        for bucket in buckets.filter(|bucket| bucket.policies.len() > LARGEST_LAZY_BUCKET) {
            bucket.set();
        }
    }

    /// No policy is in two of them. `None` if one cannot be made.
    pub(super) fn sets_for(&self, capability: &str, agent: &str) -> Option<Vec<ParsedSet<'_>>> {
        let buckets = self.0.buckets_for(capability).flat_map(|agents| agents.buckets_for(agent));
        buckets.filter(|bucket| !bucket.policies.is_empty()).map(PolicyBucket::set).collect()
    }
}

impl PolicyBucket {
    fn set(&self) -> Option<ParsedSet<'_>> {
        let policies = self.policies.iter().map(|it| it.parse_once().cloned());
        let policies = self.set.get_or_init(|| set_of(policies).map(Box::new)).as_deref()?;
        Some(ParsedSet { policies, reads: &self.reads })
    }
}

impl<T: Default> Buckets<T> {
    fn bucket(&mut self, name: Option<&str>) -> &mut T {
        match name {
            Some(name) => self.named.entry(name.to_owned()).or_default(),
            None => &mut self.for_any,
        }
    }

    fn all(&self) -> impl Iterator<Item = &T> {
        self.named.values().chain([&self.for_any])
    }

    fn buckets_for<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.named.get(name).into_iter().chain([&self.for_any])
    }
}

fn places(names: Option<&BTreeSet<String>>) -> Vec<Option<&str>> {
    names.map_or(vec![None], |names| names.iter().map(|name| Some(name.as_str())).collect())
}

/// `None` if its scope has every capability. Actions have no groups, so `in` is equality.
pub(super) fn capabilities_of(policy: &Policy) -> Option<BTreeSet<String>> {
    let name = |action: EntityUid| action.id().unescaped().to_owned();
    match policy.action_constraint() {
        ActionConstraint::Any => None,
        ActionConstraint::In(actions) => Some(actions.into_iter().map(name).collect()),
        ActionConstraint::Eq(action) => Some([name(action)].into()),
    }
}

/// `None` unless the first thing that it tests is the agent's name.
fn agents_of(json: &Value) -> Option<BTreeSet<String>> {
    let condition = json.pointer("/conditions/0")?;
    let mut first =
        condition.get("body").filter(|_| condition.get("kind") == Some(&json!("when")))?;
    while let Some(left) = first.pointer("/&&/left") {
        first = left;
    }
    let member = |of: Value, name: &str| json!({".": {"left": of, "attr": name}});
    let name = member(member(json!({"Var": "context"}), "agent"), "name");
    let sides =
        |operator: &str| first.get(operator).and_then(|it| it.get("left").zip(it.get("right")));
    let literals = match (sides("=="), sides("contains")) {
        (Some((left, right)), _) if *left == name => std::slice::from_ref(right),
        (Some((left, right)), _) if *right == name => std::slice::from_ref(left),
        (_, Some((list, right))) if *right == name => list.get("Set")?.as_array()?,
        _ => return None,
    };
    literals.iter().map(|it| Some(it.get("Value")?.as_str()?.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use cedar_policy::{Authorizer, Context, Entities, Request};

    use super::*;

    const SCOPES: [&str; 4] = [
        "action",
        r#"action == Action::"get""#,
        r#"action in [Action::"get", Action::"put", Action::"get"]"#,
        "action in []",
    ];
    /// Each with whether it is kept from the agent `c`.
    const CONDITIONS: [(&str, bool); 14] = [
        ("", false),
        (r#"when { context.agent.name == "a" }"#, true),
        (r#"when { "a" == context["agent"].name && true && context.absent }"#, true),
        (
            r#"when { ["a", "b", "a"].contains(context.agent.name) } unless { context.absent }"#,
            true,
        ),
        (r#"when { context.absent && context.agent.name == "a" }"#, false),
        (r#"when { context.absent } when { context.agent.name == "a" }"#, false),
        (r#"when { context.agent.name == "a" || true }"#, false),
        (r#"when { context.agent.name == "a" && false || true }"#, false),
        (r#"unless { context.agent.name == "a" }"#, false),
        (r#"when { context.agent.name != "a" }"#, false),
        (r#"when { !(context.agent.name == "a") }"#, false),
        (r#"when { context.agent.name == context.agent.name }"#, false),
        (r#"when { ["a", context.absent].contains(context.agent.name) }"#, false),
        (r#"when { context.agent.digest == "a" }"#, false),
    ];

    /// How many matched, and how many failed.
    fn effects<'a>(
        sets: impl Iterator<Item = &'a PolicySet>,
        capability: &str,
        agent: &str,
    ) -> [usize; 2] {
        let uid = |kind: &str, id: &str| format!("{kind}::\"{id}\"").parse().unwrap();
        let context = json!({"agent": {"name": agent, "digest": "a"}});
        let context = Context::from_json_value(context, None).unwrap();
        let request = Request::new(
            uid("User", "u"),
            uid("Action", capability),
            uid("Resource", "r"),
            context,
            None,
        )
        .unwrap();
        sets.fold([0, 0], |[matched, failed], set| {
            let response = Authorizer::new().is_authorized(&request, set, &Entities::empty());
            let found = response.diagnostics();
            [matched + found.reason().count(), failed + found.errors().count()]
        })
    }

    #[test]
    fn a_policy_is_passed_over_only_where_it_would_neither_match_nor_fail() {
        for (scope, (condition, is_kept)) in
            SCOPES.iter().flat_map(|it| CONDITIONS.map(|other| (it, other)))
        {
            let text = format!("forbid (principal, {scope}, resource) {condition};");
            let (whole, mut index) = (text.parse::<PolicySet>().unwrap(), Index::default());
            index.add(whole.policies().next().unwrap());
            for (capability, agent) in ["get", "put", "list"]
                .iter()
                .flat_map(|it| ["a", "b", "c"].map(|agent| (it, agent)))
            {
                assert_eq!(
                    effects(
                        index
                            .sets_for(capability, agent)
                            .unwrap()
                            .into_iter()
                            .map(|it| it.policies),
                        capability,
                        agent
                    ),
                    effects([&whole].into_iter(), capability, agent),
                    "{text} for {capability} by {agent}"
                );
            }
            let is_met = !is_kept && *scope != "action in []";
            assert_eq!(index.sets_for("get", "c").unwrap().len(), usize::from(is_met), "{text}");
            assert_eq!(
                index.sets_for("list", "c").unwrap().len(),
                usize::from(is_met && *scope == "action"),
                "{text}"
            );
        }
    }
}
