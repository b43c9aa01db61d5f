//! Revocations, their feed, and alerts.

use std::fmt;

use serde::{Deserialize, Serialize};
use surety_base::{Code, Layer, Name, PersonId, RevocationId, RunId, Timestamp, words};

words! {
    /// What a revocation is aimed at.
    #[derive(Hash)]
    Scope {
        /// One call's grant, or a standing delegation.
        Grant = "grant",
        /// A run, with its sub-agents.
        Run = "run",
        /// Every digest of an agent.
        Agent = "agent",
        /// One definition.
        Digest = "digest",
        /// One attested key.
        Workload = "workload",
        /// A user.
        Subject = "subject",
        /// A service, for everyone or for one user.
        Connection = "connection",
        /// A capability.
        Capability = "capability",
        /// The tenant: its kill switch.
        Tenant = "tenant",
        /// Every tenant: the broker's kill switch.
        Everything = "everything",
    }
}

/// Asks for a revocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RevocationRequest {
    /// What kind of thing.
    pub scope: Scope,
    /// Which one. A connection is `SERVICE` or `SERVICE/SUBJECT`. The kill switches need none.
    pub target: Option<String>,
    /// The issuer that knows the subject. Without it, the caller's own.
    pub issuer: Option<Name>,
    /// For the record. It is encrypted, and erased with the person whom it is about.
    pub reason: Option<String>,
    /// Bars a subject, digest or workload that the broker has never seen. Without it, that is taken for a misspelling.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unseen: bool,
}

impl RevocationRequest {
    /// A request with no reason.
    pub fn new(scope: Scope, target: Option<String>) -> Self {
        Self { scope, target, issuer: None, reason: None, unseen: false }
    }
}

/// A revocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Revocation {
    /// Its id.
    pub id: RevocationId,
    /// What kind of thing.
    pub scope: Scope,
    /// Which one, with a user as their pseudonym. Empty for the kill switches.
    pub target: String,
    /// That user's subject, if they have ever acted here. Only admins and auditors are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Why. The feed leaves it out.
    pub reason: Option<String>,
    /// When it was made.
    pub at: Timestamp,
    /// When it stopped barring new work. What it ended stays ended.
    pub lifted: Option<Timestamp>,
}

#[doc(hidden)]
impl Revocation {
    pub fn new(
        id: RevocationId,
        Target { scope, id: target }: Target,
        reason: Option<String>,
        at: Timestamp,
    ) -> Self {
        Self { id, scope, target, subject: None, reason, at, lifted: None }
    }

    pub fn aim(&self) -> Target {
        Target::new(self.scope, &self.target)
    }

    pub fn refusal(&self) -> surety_base::Refusal {
        let what = match self.target.as_str() {
            "" => "all authority".to_owned(),
            target => format!("the {} `{target}`", self.scope),
        };
        surety_base::Refusal::new(Code::Revoked, format!("{what} was revoked at {}", self.at))
            .by(Layer::Revocation, &self.id)
    }
}

/// One page of the revocations that are in force and can be lifted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RevocationPage {
    /// The revocations.
    pub revocations: Vec<Revocation>,
    /// Pass this as `after` for the next page.
    pub next: Option<RevocationId>,
}

/// A revocation as it was made, or as it was lifted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FeedEvent {
    /// Its place in the tenant's feed, from 1. Only a recovery leaves a gap.
    pub sequence: i64,
    /// The revocation.
    #[serde(flatten)]
    pub revocation: Revocation,
}

impl FeedEvent {
    #[doc(hidden)]
    pub fn new(sequence: i64, revocation: Revocation) -> Self {
        Self { sequence, revocation }
    }
}

/// The next events of the feed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FeedPage {
    /// The events, in order.
    pub events: Vec<FeedEvent>,
    /// Pass this as `after` to go on.
    pub next: i64,
    /// The broker's clock.
    pub now: Option<Timestamp>,
}

#[doc(hidden)]
impl FeedPage {
    /// Twice as long as any token lasts.
    pub const MATTERS_FOR: std::time::Duration = std::time::Duration::from_secs(120);
    pub const MOST_EVENTS: u32 = 1000;
}

/// An attempt that somebody should look at. It holds none of the run's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Alert {
    /// When.
    pub at: Timestamp,
    /// The run that made it.
    pub run: RunId,
    /// The step, unless the run's start was refused.
    pub step: Option<u32>,
    /// Why it was refused. Absent when a policy's `@alert` raised it for a call that was not.
    pub code: Option<Code>,
    /// The layer that raised it.
    pub layer: Option<Layer>,
}

impl Alert {
    #[doc(hidden)]
    pub fn new(
        at: Timestamp,
        run: RunId,
        step: Option<u32>,
        refusal: Option<&surety_base::Refusal>,
    ) -> Self {
        let layer = refusal.map_or(Some(Layer::Policy), |it| it.layer);
        Self { at, run, step, code: refusal.map(|it| it.code.clone()), layer }
    }
}

/// One page of alerts, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AlertPage {
    /// The alerts.
    pub alerts: Vec<Alert>,
    /// Pass this as `before` for the next page.
    pub next: Option<i64>,
}

/// One thing that can be revoked. Its id holds no space.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub scope: Scope,
    pub id: String,
}

impl Target {
    pub fn new(scope: Scope, id: impl fmt::Display) -> Self {
        Self { scope, id: id.to_string() }
    }

    /// What all of a person's authority in a tenant rests on.
    pub fn behind(person: &PersonId) -> Vec<Self> {
        vec![
            Self::new(Scope::Everything, ""),
            Self::new(Scope::Tenant, ""),
            Self::new(Scope::Subject, person),
        ]
    }

    pub fn connection(service: &Name, person: &PersonId) -> Self {
        Self::new(Scope::Connection, format!("{service}/{person}"))
    }
}

impl From<&Target> for String {
    fn from(target: &Target) -> Self {
        [target.scope.as_str(), ":", &target.id].concat()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(self))
    }
}
