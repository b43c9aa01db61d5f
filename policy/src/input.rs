use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_protocol::delegation::Delegation;
use surety_protocol::manifest::Manifest;
use surety_protocol::{
    AgentName, CapabilityName, DataClass, Digest, Environment, Name, PersonId, Revocation,
    Timestamp, Trust,
};

use crate::{Action, Approval, Charge, Counter, Experience, Opinions, Rejection};

/// All that a decision reads, besides the bundle and the user's subject. The
/// subject is passed beside it, because it is stored under the person's own key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecisionInput {
    pub now: Timestamp,
    pub environment: Environment,
    pub user: User,
    pub agent: Agent,
    pub workload: Workload,
    pub delegation: Delegation,
    pub action: Action,
    /// Each looked-up fact, as the service's reply.
    pub facts: BTreeMap<Name, String>,
    /// Each total that the action charges.
    pub spent: Vec<Spent>,
    /// The highest class of data that the run has been given.
    pub label: DataClass,
    /// What people have rejected anywhere in the run's tree.
    pub rejections: Vec<Rejection>,
    pub approval: Option<Approval>,
    /// One that covers something which the call rests on.
    pub revocation: Option<Revocation>,
    /// The latest release of the sub-agent that the action starts.
    pub child: Option<Agent>,
    /// Read only where the project has `[review]`.
    pub experience: Experience,
    pub opinions: Opinions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub person: PersonId,
    pub issuer: Name,
    pub roles: BTreeSet<Name>,
    /// When a sign-in or an admin last confirmed the roles.
    pub confirmed: Timestamp,
    /// The run acts for the tenant itself, which has no roles.
    pub organisation: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub name: AgentName,
    pub digest: Digest,
    /// What its manifest declares.
    pub capabilities: BTreeSet<CapabilityName>,
    pub clearance: DataClass,
}

impl Agent {
    pub fn of(manifest: &Manifest, digest: Digest) -> Self {
        Self {
            name: manifest.name.clone(),
            digest,
            capabilities: manifest.declared(),
            clearance: manifest.clearance,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// The hash of its attested key.
    pub id: Digest,
    pub profile: Name,
    pub trust: Trust,
    /// All that its profile allows, if that lists any.
    pub capabilities: Option<BTreeSet<CapabilityName>>,
    pub clearance: DataClass,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub charge: Charge,
    /// The total without this charge.
    pub before: u64,
}

impl DecisionInput {
    /// A total as it would be after this charge. One that was not read counts as full.
    pub(crate) fn total_after(&self, charge: &Charge) -> u64 {
        let spent = self.spent.iter().find(|spent| spent.charge.counter == charge.counter);
        spent.map_or(u64::MAX, |spent| spent.before.saturating_add(charge.amount))
    }

    /// The named totals, this call included, as they stand for one of its resources.
    pub(crate) fn totals_for(&self, id: &str) -> impl Iterator<Item = (&Name, u64)> {
        self.spent.iter().filter_map(move |spent| match &spent.charge.counter {
            Counter::Total { name, resource, .. }
                if resource.as_ref().is_none_or(|it| it.as_str() == id) =>
            {
                Some((name, self.total_after(&spent.charge)))
            }
            _ => None,
        })
    }
}
