//! Who has a say beside the policies: a tool's owner, the risk score, and an agent's auditors.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use url::Url;

use crate::delegation::Fraction;
use crate::http::is_loopback;
use crate::manifest::RelativePath;
use crate::project::Mistake;
use crate::resource::ResourcePattern;
use crate::settings::{Bounded, one_or_more};
use crate::{Assurance, Digest, Name, Timestamp};

const AUDIT_LASTS: Duration = Duration::from_secs(365 * 86_400);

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

words! {
    /// How an outside policy is asked.
    PolicyApi {
        AuthZen = "authzen",
        Opa = "opa",
    }
}

/// `[review]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Review {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Audit {
    /// The definition that was audited.
    pub digest: Digest,
    /// The hash of the report.
    pub report: Digest,
    #[serde(deserialize_with = "day")]
    #[cfg_attr(feature = "schema", schemars(with = "Timestamp"))]
    pub date: Timestamp,
}

impl Review {
    pub(crate) fn check(&self) -> Result<(), Mistake> {
        let is_safe =
            |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
        if self.queue_from > self.refuse_from {
            Err(("queue_from", "this is above `refuse_from`: lower it".into()))
        } else if self
            .scorer
            .as_ref()
            .is_some_and(|it| !is_safe(&it.url) || it.url.password().is_some())
        {
            Err(("scorer", "write its `url` with `https://`, and with no password".into()))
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

impl Audit {
    pub fn ends(&self) -> Timestamp {
        self.date + AUDIT_LASTS
    }
}

/// An audit of a gateway says nothing of the agent behind it.
pub fn trust_level(assurance: Assurance, audit: Option<&Audit>) -> u8 {
    match (assurance, audit) {
        (Assurance::Sandboxed, Some(_)) => 3,
        (Assurance::Sandboxed, None) => 2,
        _ => 1,
    }
}

/// A day begins in UTC.
fn day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::Datetime(time) => time.to_string(),
        other => other.as_str().unwrap_or_default().trim().to_owned(),
    };
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map_err(|_| de::Error::custom("write a date like 2027-01-31"))
}
