use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_protocol::authority::Delegation;
use surety_protocol::{
    AgentName, CapabilityName, Digest, Environment, Name, PersonId, Timestamp, Trust,
};

use crate::{Action, Counter};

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
    /// Each total that the action charges, before the charge.
    pub spent: Vec<Spent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub person: PersonId,
    pub issuer: Name,
    /// As they were when the run started.
    pub roles: BTreeSet<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub name: AgentName,
    pub digest: Digest,
    /// What its manifest declares.
    pub capabilities: BTreeSet<CapabilityName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// The hash of its attested key.
    pub id: Digest,
    pub profile: Name,
    pub trust: Trust,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub counter: Counter,
    pub amount: u64,
}

impl DecisionInput {
    /// Each charged total as it would be after this call. One that was not read counts as full.
    pub(crate) fn totals_after(&self) -> impl Iterator<Item = (&Counter, u64)> {
        self.action.charges.iter().map(|charge| {
            let spent = self.spent.iter().find(|spent| spent.counter == charge.counter);
            (&charge.counter, spent.map_or(u64::MAX, |s| s.amount.saturating_add(charge.amount)))
        })
    }
}
