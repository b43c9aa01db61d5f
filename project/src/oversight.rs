//! Settings for the checks beside Cedar: a tool owner's policy, risk scoring, and audits of an agent.

use serde::Deserialize;
use surety_base::address::is_https_or_loopback;
use surety_base::settings::{Bounded, RelativePath, one_or_more};
use surety_base::{Assurance, Digest, Name, Timestamp};
use surety_protocol::api::registry::Audit;
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::authority::resource::ResourcePattern;
use url::Url;

use crate::mistake::Mistake;

/// A service's `policy`: its owner's endpoint.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnerPolicy {
    pub api: PolicyApi,
    /// Whole, or a path at the service.
    pub url: String,
    /// Stored bundles of format 1 may have it. It has no effect: an owner's conditions always hold.
    pub(crate) narrows: Option<bool>,
    pub ca: Option<RelativePath>,
    #[serde(default = "Bounded::of::<2>")]
    pub timeout_seconds: Bounded<1, 10>,
}

/// How an outside policy is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyApi {
    AuthZen,
    Opa,
}

/// `[review]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScoringSettings {
    /// Whose holders decide on what it queues.
    pub role: Name,
    #[serde(default = "Fraction::of::<300>")]
    pub queue_from: Fraction,
    #[serde(default = "Fraction::of::<700>")]
    pub refuse_from: Fraction,
    #[serde(default, deserialize_with = "one_or_more")]
    pub core: Vec<ResourcePattern>,
    #[serde(default = "Bounded::of::<10>")]
    pub core_successes: Bounded<1, 1000>,
    /// A success counts only this long after the last one that did.
    #[serde(default = "Bounded::of::<3600>")]
    pub core_spacing_seconds: Bounded<0, 31_536_000>,
    pub scorer: Option<Scorer>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scorer {
    pub url: Url,
    pub ca: Option<RelativePath>,
    #[serde(default = "Bounded::of::<2>")]
    pub timeout_seconds: Bounded<1, 10>,
}

/// `[agents.NAME]`: what admins say of an agent. Its own manifest could say anything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentRecord {
    pub owner: Option<String>,
    pub region: Option<Name>,
    audits: Vec<Audit>,
}

impl ScoringSettings {
    pub(crate) fn check(&self) -> Result<(), Mistake> {
        if self.queue_from > self.refuse_from {
            Err(Mistake::new("queue_from", "this is above `refuse_from`: lower it"))
        } else if self
            .scorer
            .as_ref()
            .is_some_and(|it| !is_https_or_loopback(&it.url) || it.url.password().is_some())
        {
            Err(Mistake::new("scorer", "write its `url` with `https://`, and with no password"))
        } else {
            Ok(())
        }
    }
}

impl AgentRecord {
    /// The latest of this definition, if it still counts.
    pub fn audit(&self, digest: Digest, now: Timestamp) -> Option<&Audit> {
        self.audits
            .iter()
            .filter(|it| it.digest == digest && (it.date..it.ends()).contains(&now))
            .max_by_key(|it| it.date)
    }
}

/// An audit of a gateway says nothing of the agent behind it.
pub fn trust_level(assurance: Assurance, audit: Option<&Audit>) -> u8 {
    match (assurance, audit) {
        (Assurance::Sandboxed | Assurance::Contained, Some(_)) => 3,
        (Assurance::Sandboxed | Assurance::Contained, None) => 2,
        _ => 1,
    }
}
