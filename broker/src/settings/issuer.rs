//! An `[issuers.NAME]` table of `broker.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::Deserialize;
use surety_base::address::is_loopback;
use surety_base::settings::SecretSource;
use surety_base::{AgentName, Carried, Environment, Name, Secret, TenantId};
use surety_protocol::api::admin::{LoginOption, TokenKind};
use url::Url;

const OWN_PARAMETERS: [&str; 9] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "resource",
    "response_type",
    "scope",
    "state",
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerSettings {
    pub(crate) url: IssuerUrl,
    /// Further values of `iss` that its tokens have.
    #[serde(default)]
    pub(crate) other_issuers: BTreeSet<String>,
    pub(crate) audience: String,
    /// The claim that must be `audience` in a token that has it, in place of `aud`.
    pub(crate) audience_claim: Option<String>,
    /// The claim that identifies a person. Without it, Entra's `oid`, Okta's `uid`, or else `sub`.
    pub(crate) subject_claim: Option<String>,
    /// The table whose people this one's subjects name, where that has another `url`.
    pub(crate) same_people_as: Option<Name>,
    /// Says of a gateway's issuer that none of its people can sign in at the API.
    #[serde(default)]
    separate_people: bool,
    pub(crate) client_id: Option<String>,
    /// Without it, the ID token if `audience` is the client's id.
    token: Option<TokenKind>,
    /// Google gives a public client a secret too. Whoever can reach the broker may read it.
    public_client_secret: Option<SecretSource>,
    #[serde(skip)]
    public_secret: Option<Secret>,
    /// Further parameters of a request to sign in, such as Auth0's `audience`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    /// Where a browser comes back to `surety login`, for issuers that match the port.
    redirect_port: Option<u16>,
    /// With it, the client is for the console alone.
    client_secret: Option<SecretSource>,
    #[serde(skip)]
    pub(crate) secret: Option<Secret>,
    #[serde(default = "default_scopes")]
    pub(crate) scopes: Vec<String>,
    resource: Option<String>,
    #[serde(default = "default_algorithms")]
    pub(crate) algorithms: Vec<Algorithm>,
    ca: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) ca_pem: Option<String>,
    pub(crate) tenant: Option<TenantId>,
    pub(crate) tenant_claim: Option<String>,
    /// Each accepted value of `tenant_claim`, and its tenant.
    #[serde(default)]
    pub(crate) tenant_map: BTreeMap<String, TenantId>,
    pub(crate) roles_claim: Option<String>,
    /// Each value of `roles_claim` that counts, and its roles. Without it, the values are the roles, but for the built-in ones.
    pub(crate) role_map: Option<BTreeMap<String, BTreeSet<Name>>>,
    #[serde(default)]
    pub(crate) admins: BTreeSet<String>,
    /// Roles for these subjects, whatever their tokens say.
    #[serde(default)]
    pub(crate) subject_roles: BTreeMap<String, BTreeSet<Name>>,
    /// The subjects that are machines, where their tokens do not show it.
    #[serde(default)]
    pub(crate) machines: BTreeSet<String>,
    #[serde(default)]
    pub(crate) machines_only: bool,
    pub(crate) signals: Option<SignalSettings>,
    /// Its tokens work at these gateways alone.
    #[serde(default)]
    pub(crate) for_gateways: BTreeSet<AgentName>,
}

/// The issuer's Shared Signals transmitter.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignalSettings {
    pub(crate) audience: String,
    /// Its `iss`, and where its keys are, if they are not the issuer's own.
    pub(crate) issuer: Option<String>,
    pub(crate) jwks: Option<Url>,
}

/// Tokens are compared with the exact text, since parsing a URL can add a `/`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct IssuerUrl {
    pub(crate) exact: String,
    pub(crate) parsed: Url,
}

impl TryFrom<String> for IssuerUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed =
            text.parse().map_err(|error| format!("{error}: write the `iss` of its tokens"))?;
        Ok(Self { exact: text.trim().to_owned(), parsed })
    }
}

fn default_scopes() -> Vec<String> {
    vec!["openid".to_owned()]
}

fn default_algorithms() -> Vec<Algorithm> {
    vec![Algorithm::RS256, Algorithm::ES256]
}

/// Gives each table what others say of its issuer: the `subject_claim` of its people, and the `other_issuers` of its URL.
pub(super) fn share_settings(all: &mut BTreeMap<Name, IssuerSettings>) {
    let before = all.clone();
    for issuer in all.values_mut() {
        for other in before.values() {
            if issuer.subject_claim.is_none() && other.people(&before) == issuer.people(&before) {
                issuer.subject_claim.clone_from(&other.subject_claim);
            }
            if other.url.exact == issuer.url.exact {
                issuer.other_issuers.extend(other.other_issuers.iter().cloned());
            }
        }
    }
}

impl IssuerSettings {
    /// Checks the table and reads its `ca`. An error has the wrong key, and why.
    pub(crate) fn complete<E: std::fmt::Display>(
        &mut self,
        environment: Environment,
        read: impl Fn(&Path) -> Result<String, E>,
    ) -> Result<(), (&'static str, String)> {
        if let Some((key, why)) = self.mistake(environment) {
            return Err((key, why.to_owned()));
        }
        if let Some(path) = &self.ca {
            let pem = read(path).map_err(|error| ("ca", error.to_string()))?;
            surety_net::tls::certificates(&pem).map_err(|error| ("ca", error.to_string()))?;
            self.ca_pem = Some(pem);
        }
        Ok(())
    }

    fn mistake(&self, environment: Environment) -> Option<(&'static str, &'static str)> {
        let url = &self.url.parsed;
        let local = url.scheme() == "http" && is_loopback(url);
        let shared_secret = |algorithm: &Algorithm| algorithm.family() == AlgorithmFamily::Hmac;
        if local && environment == Environment::Production {
            Some((
                "url",
                "a production broker takes no plain loopback issuer, such as that of \
                          `surety dev`: use an `https://` one, or `environment = \"staging\"`",
            ))
        } else if url.scheme() != "https" && !local {
            Some(("url", "its keys could be swapped on the way: use `https://`"))
        } else if self.audience.trim().is_empty() {
            Some(("audience", "write the `aud` that this issuer puts in tokens for the broker"))
        } else if self.algorithms.is_empty() || self.algorithms.iter().any(shared_secret) {
            Some(("algorithms", "list public-key algorithms only, such as `RS256` or `ES256`"))
        } else if self.tenant.is_some() == self.tenant_claim.is_some() {
            Some(("tenant", "set either `tenant`, or `tenant_claim` with `tenant_map`"))
        } else if self.tenant_claim.is_some() == self.tenant_map.is_empty() {
            Some((
                "tenant_claim",
                "`tenant_claim` and `tenant_map` go together: set both or neither",
            ))
        } else if self
            .signals
            .iter()
            .flat_map(|it| &it.jwks)
            .any(|jwks| jwks.scheme() != "https" && !(local && is_loopback(jwks)))
        {
            Some(("signals", "its keys could be swapped on the way: use `https://` in `jwks`"))
        } else if self.role_map.is_some() && self.roles_claim.is_none() {
            Some(("role_map", "this maps the values of `roles_claim`: set that too"))
        } else if self.client_secret.is_some() && self.public_client_secret.is_some() {
            Some((
                "public_client_secret",
                "a client has one secret: remove this or `client_secret`",
            ))
        } else if self.parameters.keys().any(|it| OWN_PARAMETERS.contains(&it.as_str())) {
            Some((
                "parameters",
                "Surety sets the client, the scopes and the flow's own parameters itself",
            ))
        } else {
            None
        }
    }

    /// Why the broker could not tell that a person here is one whom another of `all` names. They could then approve their own calls.
    pub(super) fn mismatch(
        &self,
        all: &BTreeMap<Name, Self>,
    ) -> Option<(&'static str, &'static str)> {
        let people = self.people(all);
        let mut same_people = all.values().filter(|it| it.people(all) == people);
        if self
            .same_people_as
            .as_ref()
            .is_some_and(|name| all.get(name).is_none_or(|it| it.same_people_as.is_some()))
        {
            Some((
                "same_people_as",
                "name another issuer's table, which has no `same_people_as` itself",
            ))
        } else if same_people.clone().any(|it| it.subject_claim != self.subject_claim) {
            Some((
                "subject_claim",
                "another table of this issuer identifies people by another claim, so one person would count as two: give each the same `subject_claim`",
            ))
        } else if !self.separate_people && same_people.all(|it| !it.for_gateways.is_empty()) {
            Some((
                "for_gateways",
                "no issuer of the API has this `url`, so a person could approve their own gateway calls: set `same_people_as` to the table that has the same people, or `separate_people = true` if none of them can sign in there",
            ))
        } else {
            None
        }
    }

    /// The URL of the issuer whose subjects its own are.
    pub(crate) fn people<'a>(&'a self, all: &'a BTreeMap<Name, Self>) -> &'a str {
        &self.same_people_as.as_ref().and_then(|name| all.get(name)).unwrap_or(self).url.exact
    }

    pub(crate) fn read_secret<E>(
        &mut self,
        read: impl Fn(&SecretSource) -> Result<Secret, E>,
    ) -> Result<(), E> {
        self.secret = self.client_secret.as_ref().map(&read).transpose()?;
        self.public_secret = self.public_client_secret.as_ref().map(&read).transpose()?;
        Ok(())
    }

    pub(crate) fn tenants(&self) -> BTreeSet<&TenantId> {
        self.tenant.iter().chain(self.tenant_map.values()).collect()
    }

    pub(crate) fn login_option(&self, name: &Name) -> Option<LoginOption> {
        Some(LoginOption {
            name: name.clone(),
            issuer: self.url.exact.clone(),
            client_id: self.client_id.clone()?,
            audience: self.audience.clone(),
            scopes: self.scopes.clone(),
            resource: self.resource.clone(),
            ca: self.ca_pem.clone(),
            gateways: self.for_gateways.clone(),
            token: self.token,
            public_secret: self.public_secret.clone().map(Carried),
            parameters: self.parameters.clone(),
            redirect_port: self.redirect_port,
        })
    }
}
