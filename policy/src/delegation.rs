//! What a user may hand to a run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use surety_protocol::authority::{Delegation, Purpose, ResourcePattern};
use surety_protocol::canonical::MAX_SAFE_INTEGER;
use surety_protocol::project::find;
use surety_protocol::settings::suggestion;
use surety_protocol::{AgentName, Code, Name, PurposeName, Refusal, RunRequest, Timestamp};

use crate::{Agent, Rules};

const MAX_RESOURCES: usize = 1000;

impl Rules {
    /// The delegation that `request` asks for, if it fits inside its purpose.
    pub fn delegate(
        &self,
        roles: &BTreeSet<Name>,
        agent: &Agent,
        request: &RunRequest,
        now: Timestamp,
    ) -> Result<Delegation, Refusal> {
        let purpose = self.purpose_for(&request.purpose, roles, &agent.name)?;
        Ok(Delegation {
            purpose: request.purpose.clone(),
            capabilities: purpose.capabilities.intersection(&agent.capabilities).cloned().collect(),
            resources: resources(purpose, request)?,
            limits: self.limits(purpose, request)?,
            expires: now + Duration::from_secs(purpose.delegation_seconds.get()),
        })
    }

    /// The purpose, if this user may use it with this agent.
    pub(crate) fn purpose_for(
        &self,
        name: &PurposeName,
        roles: &BTreeSet<Name>,
        agent: &AgentName,
    ) -> Result<&Purpose, Refusal> {
        let purpose = find(&self.project.purposes, name.as_str(), "purpose").map_err(outside)?;
        if purpose.roles.is_disjoint(roles) {
            let needed = quoted(&purpose.roles);
            let message = format!("the purpose `{name}` needs one of these roles: {needed}");
            return Err(Refusal::new(Code::MissingRole, message));
        }
        if !purpose.agents.contains(agent) {
            return Err(outside(format!("the purpose `{name}` does not list the agent `{agent}`")));
        }
        Ok(purpose)
    }

    fn limits(
        &self,
        purpose: &Purpose,
        request: &RunRequest,
    ) -> Result<BTreeMap<Name, u64>, Refusal> {
        let known = self.project.limit_names(&purpose.capabilities);
        let mut limits: BTreeMap<_, _> =
            purpose.limits.iter().map(|(name, most)| (name.clone(), most.get())).collect();
        for (name, &asked) in &request.limits {
            // Ignoring a misspelt limit would leave the run wider than the user meant.
            if !known.contains(name.as_str()) {
                let mend = suggestion(name.as_str(), known);
                return Err(invalid(format!("unknown limit `{name}`: {mend}")));
            }
            let most = limits.insert(name.clone(), asked).unwrap_or(MAX_SAFE_INTEGER);
            if asked > most {
                return Err(outside(format!(
                    "the purpose allows `{name}` up to {most}, not {asked}"
                )));
            }
        }
        Ok(limits)
    }
}

fn resources(purpose: &Purpose, request: &RunRequest) -> Result<Vec<ResourcePattern>, Refusal> {
    let allowed = || quoted(&purpose.resources);
    if request.resources.len() > MAX_RESOURCES {
        return Err(invalid(format!("a run takes at most {MAX_RESOURCES} resources")));
    }
    if request.resources.is_empty() {
        if purpose.default_resources.is_empty() && !purpose.resources.is_empty() {
            let mend = format!("name what the run may touch (`--resource`), within {}", allowed());
            let message = format!("no resource is delegated: {mend}");
            return Err(Refusal::new(Code::OutsideDelegation, message));
        }
        return Ok(purpose.default_resources.clone());
    }
    let narrowed = request.resources.iter().map(|text| {
        let pattern = ResourcePattern::try_from(text.clone()).map_err(invalid)?;
        if purpose.resources.iter().any(|wide| wide.covers(&pattern)) {
            return Ok(pattern);
        }
        Err(outside(format!("`{pattern}` is not among the purpose's resources: {}", allowed())))
    });
    narrowed.collect()
}

/// A list for a message.
pub(crate) fn quoted(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    let items: Vec<String> = items.into_iter().take(20).map(|item| format!("`{item}`")).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

fn outside(message: String) -> Refusal {
    Refusal::new(Code::OutsidePurpose, message)
}

fn invalid(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}
