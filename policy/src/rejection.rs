//! A rejection binds the operation and its resources, however an agent comes at them again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{CapabilityName, Code, Layer, PersonId, Refusal, WaitId};
use surety_project::Project;
use surety_project::capability::{Performer, Request};
use surety_protocol::agent::tool::Effect;
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::runtime::http::Method;

use crate::{Action, DecisionInput, Rules};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rejection {
    approval: WaitId,
    operations: BTreeSet<String>,
    resources: BTreeSet<ResourceId>,
}

impl Rejection {
    pub fn approval(&self) -> &WaitId {
        &self.approval
    }

    pub fn refusal(&self) -> Refusal {
        let message =
            "a person rejected this operation on this resource, for this run and its whole tree";
        Refusal::new(Code::ApprovalRejected, message).by(Layer::Approval, &self.approval)
    }

    /// The keys under which other runs find it. With no resource to go by, it concerns its own user alone.
    pub fn keys(&self, person: &PersonId) -> Vec<String> {
        // `for` covers any resource of that user's calls. `partly for` is found only by their calls that name none.
        let whose = if self.resources.is_empty() { "for" } else { "partly for" };
        keys(
            &self.operations,
            places(&self.resources, ["is", "holds"]).chain([format!("{whose} {person}")]),
        )
    }

    /// Resources of different kinds cannot be told apart, so they count as the same.
    fn covers(&self, resources: &BTreeSet<ResourceId>, project: &Project) -> bool {
        let [rejected, resources] = [&self.resources, resources]
            .map(|all| all.iter().map(|id| project.counted_as(id)).collect::<BTreeSet<_>>());
        fn kinds(resources: &BTreeSet<ResourceId>) -> BTreeSet<Option<&str>> {
            resources
                .iter()
                .map(|id| id.as_str().rsplit_once('/').map(|(kind, _)| kind))
                .map(|kind| kind?.split('/').next())
                .collect()
        }
        let is_within = |one: &ResourceId, other: &ResourceId| {
            one.as_str()
                .strip_prefix(other.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        resources.is_empty()
            || kinds(&rejected) != kinds(&resources)
            || resources.iter().any(|one| {
                rejected.iter().any(|other| is_within(one, other) || is_within(other, one))
            })
    }
}

impl Rules {
    /// A parent holds all that it hands on, so a rejected sub-agent's operations are rejected too.
    pub fn rejection(&self, approval: &WaitId, input: &DecisionInput) -> Rejection {
        let acts = |name: &&CapabilityName| {
            self.project.capabilities.get(*name).is_some_and(|it| {
                it.effect != Effect::Read && !matches!(it.performer, Performer::Person(_))
            })
        };
        let handed_on = input.child.iter().flat_map(|child| &child.capabilities).filter(acts);
        Rejection {
            approval: approval.clone(),
            operations: handed_on
                .chain([&input.action.capability])
                .flat_map(|name| self.operations(name))
                .collect(),
            resources: input.action.resources.clone(),
        }
    }

    /// The keys of any rejection of this operation on one of the action's resources, on one above it, or on one within it.
    pub fn rejection_keys(&self, action: &Action, person: &PersonId) -> Vec<String> {
        let by_resource = [["is", "is"], ["holds", "is"]]
            .into_iter()
            .flat_map(|it| places(&action.resources, it));
        // A call that names no resource could be on any.
        let on_any = action.resources.is_empty().then(|| format!("partly for {person}"));
        keys(
            &self.operations(&action.capability),
            by_resource.chain(on_any).chain([format!("for {person}")]),
        )
    }

    pub(crate) fn check_rejections(&self, input: &DecisionInput) -> Result<(), Refusal> {
        let binds = |it: &&Rejection| {
            !it.operations.is_disjoint(&self.operations(&input.action.capability))
                && it.covers(&input.action.resources, &self.project)
        };
        input.rejections.iter().find(binds).map_or(Ok(()), |rejection| Err(rejection.refusal()))
    }

    /// Every name that the capability's operation goes by.
    fn operations(&self, name: &CapabilityName) -> BTreeSet<String> {
        let mut names = BTreeSet::from([format!("capability {name}")]);
        let Some(capability) = self.project.capabilities.get(name) else {
            return names;
        };
        names.extend(capability.operation.iter().map(|name| format!("operation {name}")));
        match &capability.performer {
            Performer::Service(op) => {
                let url = self.project.services.get(&op.service).and_then(|it| it.url.as_ref());
                let base =
                    url.map_or(op.service.as_str(), |url| url.as_str().trim_end_matches('/'));
                names.insert(match &op.request {
                    Request::Http(http) => format!(
                        "{} {base}{}",
                        stored_name(http.method),
                        http.path.outline().trim_end_matches('/')
                    ),
                    Request::Sql(sql) => format!("SQL {base} {}", sql.text()),
                    Request::Mcp(mcp) => format!("MCP {base} {}", mcp.tool),
                    Request::Model(model) => format!("Post {base}/{}", model.api.usual_endpoint()),
                });
            }
            Performer::Agent(agent) => drop(names.insert(format!("agent {agent}"))),
            Performer::Person(_) | Performer::Storage(_) => {}
        }
        names
    }
}

/// Each resource, marked `own`, and each resource that holds it, marked `above`.
fn places(resources: &BTreeSet<ResourceId>, [own, above]: [&str; 2]) -> std::vec::IntoIter<String> {
    let mut places = Vec::new();
    for id in resources.iter().map(ResourceId::folded) {
        places.push(format!("{own} {id}"));
        let holders =
            id.as_str().match_indices('/').skip(1).filter_map(|(end, _)| id.as_str().get(..end));
        places.extend(holders.map(|holder| format!("{above} {holder}")));
    }
    places.into_iter()
}

fn keys(operations: &BTreeSet<String>, places: impl Iterator<Item = String>) -> Vec<String> {
    places
        .flat_map(|place| operations.iter().map(move |operation| format!("{operation}\n{place}")))
        .collect()
}

/// Stored rejections hold these spellings, so changing one would lift them.
fn stored_name(method: Method) -> &'static str {
    match method {
        Method::Get => "Get",
        Method::Post => "Post",
        Method::Put => "Put",
        Method::Patch => "Patch",
        Method::Delete => "Delete",
        Method::Head => "Head",
        Method::Options => "Options",
    }
}
