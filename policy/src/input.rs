use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_base::{
    AgentName, Assurance, CapabilityName, DataClass, Digest, Environment, Name, PersonId,
    Timestamp, Trust,
};
use surety_project::manifest::Manifest;
use surety_protocol::Revocation;
use surety_protocol::authority::delegation::{Delegation, Window};
use surety_protocol::authority::resource::ResourceId;

use crate::{
    Action, Approval, Charge, Counter, Escalation, Experience, ExternalDecisions, Rejection,
};

/// All that a decision reads, besides the bundle and the user's subject. The
/// subject is passed beside it, because it is stored under the person's own key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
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
    #[serde(rename = "opinions")]
    pub external: ExternalDecisions,
    #[serde(default)]
    pub escalation: Option<Escalation>,
    /// For a gateway's call, the window that it is charged in. An approval may come long after the window that it began in.
    #[serde(default)]
    pub window: Option<Window>,
    /// See [`Delegation::assurance`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub contained: bool,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_process: bool,
}

impl Agent {
    pub fn of(manifest: &Manifest, digest: Digest) -> Self {
        Self {
            name: manifest.name.clone(),
            digest,
            capabilities: manifest.declared(),
            clearance: manifest.clearance,
            is_process: manifest.process.is_some(),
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
    pub fn assurance(&self) -> Assurance {
        self.delegation.assurance(self.contained)
    }

    /// The delegation whose edges the call is charged to.
    pub(crate) fn charged_delegation(&self) -> Cow<'_, Delegation> {
        self.delegation.in_window(self.window.as_ref())
    }

    /// A total without this call. `None` if it was not read.
    pub(crate) fn total_before(&self, counter: &Counter) -> Option<u64> {
        self.spent.iter().find(|spent| spent.charge.counter == *counter).map(|spent| spent.before)
    }

    /// A total as it would be after this charge. One that was not read counts as full.
    pub(crate) fn total_after(&self, charge: &Charge) -> u64 {
        self.total_before(&charge.counter)
            .map_or(u64::MAX, |before| before.saturating_add(charge.amount))
    }

    /// The named totals, this call included, as they stand for one of its resources.
    pub(crate) fn totals_for(&self, id: Option<ResourceId>) -> impl Iterator<Item = (&Name, u64)> {
        self.spent.iter().filter_map(move |spent| match &spent.charge.counter {
            Counter::Total { name, resource, currency: None, .. }
                if resource.is_none() || *resource == id =>
            {
                Some((name, self.total_after(&spent.charge)))
            }
            _ => None,
        })
    }
}
