//! Messages for signing in and installing a project.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_base::{AgentName, Carried, Digest, Name, TenantId};

use crate::api::bundle::Bundle;
use crate::api::definition::{DefinitionFiles, Signature};
use crate::api::review::Effect;

/// What `surety login` needs to know about one issuer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginOption {
    pub name: Name,
    pub issuer: String,
    pub client_id: String,
    pub audience: String,
    pub scopes: Vec<String>,
    /// RFC 8707's `resource`, for issuers that pick the audience by it.
    pub resource: Option<String>,
    /// PEM certificates that replace the system's roots.
    pub ca: Option<String>,
    /// With any, its tokens work there alone.
    pub gateways: BTreeSet<AgentName>,
    /// Without it, the ID token if `audience` is the client's id.
    #[serde(default)]
    pub token: Option<TokenKind>,
    /// The secret that Google gives a public client.
    #[serde(default)]
    pub public_secret: Option<Carried>,
    /// Further parameters of the request to sign in.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    #[serde(default)]
    pub redirect_port: Option<u16>,
}

/// Which of an issuer's two tokens is meant for the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    Id,
    Access,
}

/// A signed-in user, as the broker understands their token.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Account {
    pub subject: String,
    pub issuer: Name,
    pub tenant: TenantId,
    pub roles: BTreeSet<Name>,
    /// Whether the token is a machine's, which approves nothing.
    #[serde(default)]
    pub machine: bool,
}

/// An admin's word that a user still has their roles.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    pub subject: String,
    /// Without it, the admin's own.
    pub issuer: Option<Name>,
    /// Roles that they no longer have.
    #[serde(default)]
    pub without: BTreeSet<Name>,
}

/// One change to a tenant: a new bundle, new releases, or both.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Installation {
    pub bundle: Option<Bundle>,
    pub definitions: Vec<DefinitionFiles>,
    #[serde(default)]
    pub signatures: Vec<Signature>,
    pub dry_run: bool,
    /// Needs no signature and no second person. Only `surety dev`'s broker takes it.
    #[serde(default)]
    pub unreviewed: bool,
    /// The totals and amounts whose sums it may start again from zero.
    #[serde(default)]
    pub reset_totals: BTreeSet<Name>,
    /// The profiles in force that it may remove.
    #[serde(default)]
    pub drop_profiles: BTreeSet<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    pub policy_version: Digest,
    pub changes: Vec<Difference>,
    /// False after a dry run, and when nothing differed.
    pub applied: bool,
    pub warnings: Vec<String>,
    /// Why it would need a second person. Set after a dry run, as is `effect`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widens: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Difference {
    Added { file: String },
    Changed { file: String },
    Removed { file: String },
    Released { agent: AgentName, digest: Digest },
}
