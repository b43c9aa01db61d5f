//! A service, as `surety.toml` describes it.

use std::time::Duration;

use serde::Deserialize;
use surety_base::address::{is_loopback, is_proxy_address};
use surety_base::settings::{Bounded, RelativePath};
use surety_base::{DataClass, Digest, Name};
use surety_protocol::api::bundle::BundleFormat;
use surety_protocol::runtime::http::style::same_parameter;
use url::Url;

use crate::capability::{Request, ServiceOp};
use crate::mistake::Mistake;
use crate::oversight::OwnerPolicy;
use crate::provider::{ProviderSettings, Token};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// As long as OpenAI's and Anthropic's SDKs wait.
const MODEL_TIMEOUT: Duration = Duration::from_secs(600);
const VERIFY_CA: &str = "sslmode=verify-ca";
const PLAINTEXT: &str = "credentials would cross the network unencrypted: use `https://`, or set `allow_plaintext = true`";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub url: Option<Url>,
    audience: Option<String>,
    /// PEM certificates that replace the system's roots for this service.
    pub ca: Option<RelativePath>,
    #[serde(default)]
    allow_plaintext: bool,
    /// The HTTP proxy through which runtimes reach it.
    pub proxy: Option<Url>,
    timeout_seconds: Option<Bounded<1, 600>>,
    #[serde(default = "Bounded::of::<1024>")]
    pub max_reply_kib: Bounded<1, 8192>,
    /// The highest class of data that it may be sent. Without it, the highest that its capabilities give.
    pub clearance: Option<DataClass>,
    /// What `surety dev` starts when there is no `url`.
    pub sample: Option<Sample>,
    /// The replies of a scripted sample.
    pub script: Option<RelativePath>,
    /// A further address by which a guest's `fetch` means it.
    pub fetch_url: Option<Url>,
    #[serde(default)]
    pub credential: ProviderSettings,
    /// As `ca`, for the credential's provider.
    pub provider_ca: Option<RelativePath>,
    #[serde(default = "Bounded::of::<10>")]
    pub provider_timeout_seconds: Bounded<1, 30>,
    pub policy: Option<OwnerPolicy>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sample {
    Payments,
    Scripted,
}

impl Service {
    /// The `aud` of its tokens.
    pub fn audience<'a>(&'a self, name: &'a Name) -> &'a str {
        self.audience.as_deref().unwrap_or(name.as_str())
    }

    pub fn is_database(&self) -> bool {
        self.url.as_ref().is_some_and(|url| matches!(url.scheme(), "postgres" | "postgresql"))
    }

    pub fn is_s3(&self) -> bool {
        matches!(&self.credential, ProviderSettings::Aws(it) if it.service == "s3")
    }

    pub fn timeout(&self, request: &Request) -> Duration {
        let usual =
            if matches!(request, Request::Model(_)) { MODEL_TIMEOUT } else { USUAL_TIMEOUT };
        self.timeout_seconds.map_or(usual, |it| Duration::from_secs(it.get()))
    }

    /// Whether its address or its credential has this query parameter, which no call may then set.
    pub fn sets_parameter(&self, name: &str) -> bool {
        let mut fixed = self.url.iter().flat_map(Url::query_pairs);
        let of_credential = self.credential.placement().and_then(|it| it.query.as_deref());
        fixed.any(|(own, _)| same_parameter(&own, name))
            || of_credential.is_some_and(|own| same_parameter(own, name))
    }

    /// Whether to connect to a database with TLS.
    pub fn needs_tls(&self) -> bool {
        let has_sslmode = self.url.as_ref().is_some_and(|url| url.query().is_some());
        self.ca.is_some()
            || has_sslmode
            || !(self.allow_plaintext || self.url.as_ref().is_some_and(is_loopback))
    }

    /// Where its owner's policy is asked, and the certificates for that.
    pub fn policy_endpoint(&self) -> Option<(Url, Option<&RelativePath>)> {
        let policy = self.policy.as_ref()?;
        match policy.url.trim().parse() {
            Ok(url) => Some((url, policy.ca.as_ref())),
            Err(_) => Some((
                self.url.as_ref()?.join(policy.url.trim()).ok()?,
                policy.ca.as_ref().or(self.ca.as_ref()),
            )),
        }
    }

    /// Every address that the broker itself connects to for its credentials.
    pub fn provider_urls(&self) -> Vec<Url> {
        match &self.credential {
            ProviderSettings::Postgres(_) => self.url.iter().cloned().collect(),
            ProviderSettings::Connection(it) => {
                [&it.token_url].into_iter().chain(&it.revocation_url).cloned().collect()
            }
            other => other.urls(),
        }
    }

    /// Everywhere that a stored secret would go. One that was stored for another destination is never used.
    pub fn destination(&self) -> Digest {
        let account = match &self.credential {
            ProviderSettings::Connection(it) => it.client_id.as_str(),
            ProviderSettings::Postgres(it) => &it.admin,
            ProviderSettings::Password(it) => &it.user,
            _ => "",
        };
        let mut fields = vec![self.credential.kind().to_string(), account.to_owned()];
        fields.extend(self.url.iter().map(|url| match self.is_database() {
            true => format!(
                "{} {} {}",
                url.host_str().unwrap_or_default(),
                url.port().unwrap_or(5432),
                self.needs_tls()
            ),
            false => url.origin().ascii_serialization(),
        }));
        fields.extend(self.credential.urls().into_iter().map(String::from));
        // With a `ca` of the project's choice, either would let another server read the secret.
        fields.extend(self.proxy.iter().map(|it| format!("proxy {it}")));
        fields.extend(
            self.url.iter().filter_map(Url::query).filter(|it| *it == VERIFY_CA).map(str::to_owned),
        );
        Digest::of_fields(&fields.iter().map(String::as_bytes).collect::<Vec<_>>())
    }

    pub(crate) fn check(&self) -> Result<(), Mistake> {
        self.credential.check().map_err(Mistake::at("credential"))?;
        for url in self.credential.urls() {
            self.check_http(&url).map_err(Mistake::at("credential"))?;
        }
        if let Some(policy) = &self.policy {
            let checked = match self.policy_endpoint() {
                _ if !policy.url.trim().starts_with('/') && !policy.url.contains("://") => {
                    Err("write its `url` whole, or as a path that starts with `/`")
                }
                Some((url, _)) => self.check_http(&url),
                None => Ok(()),
            };
            checked.map_err(Mistake::at("policy"))?;
        }
        if matches!(self.sample, Some(Sample::Scripted)) != self.script.is_some() {
            return Err(Mistake::new(
                "sample",
                "`sample = \"scripted\"` and a `script` go together: set both",
            ));
        }
        self.proxy
            .iter()
            .try_for_each(|proxy| self.check_proxy(proxy))
            .map_err(Mistake::at("proxy"))?;
        let Some(url) = &self.url else { return Ok(()) };
        self.check_address(url).map_err(Mistake::at("url"))?;
        self.check_fit(url).map_err(Mistake::at("credential"))
    }

    fn check_address(&self, url: &Url) -> Result<(), &'static str> {
        if !self.is_database() {
            self.check_http(url)?;
            return match url.fragment() {
                Some(_) => Err("a `#` and what follows it are never sent: remove them"),
                None => Ok(()),
            };
        }
        let is_bare = url.authority().find(['@', '%']).is_none()
            && matches!(
                url.query(),
                None | Some(VERIFY_CA | "sslmode=verify-full" | "sslmode=require")
            )
            && url.fragment().is_none();
        match url.host_str() {
            _ if url.query() == Some(VERIFY_CA) && self.ca.is_none() => Err(
                "`verify-ca` takes any server that its CA vouches for: set `ca` to this database's own",
            ),
            Some(host) if is_bare && !host.is_empty() && url.path().len() > 1 => Ok(()),
            _ => Err(
                "write a database's address like `postgres://db.example.com:5432/crm`, with no user and no options but `?sslmode=verify-ca`",
            ),
        }
    }

    fn check_proxy(&self, proxy: &Url) -> Result<(), &'static str> {
        let is_plain = |url: &Url| url.scheme() == "http";
        if self.is_database() {
            Err("a database is not reached through an HTTP proxy: remove this")
        } else if !proxy.username().is_empty() || proxy.password().is_some() {
            Err("a user name or password here would end up in the ledger: remove it")
        } else if !is_proxy_address(proxy) {
            Err("write it like `http://proxy.example.com:3128`")
        } else if self.url.as_ref().is_some_and(is_plain)
            && !is_loopback(proxy)
            && !self.allow_plaintext
        {
            Err(PLAINTEXT)
        } else {
            Ok(())
        }
    }

    fn check_http(&self, url: &Url) -> Result<(), &'static str> {
        if !matches!(url.scheme(), "http" | "https") {
            Err("this is not an HTTP address: start it with `https://`")
        } else if !url.username().is_empty() || url.password().is_some() {
            Err("a user name or password here would end up in the ledger: remove it")
        } else if url.scheme() == "http" && !is_loopback(url) && !self.allow_plaintext {
            Err(PLAINTEXT)
        } else {
            Ok(())
        }
    }

    fn check_fit(&self, url: &Url) -> Result<(), &'static str> {
        match (&self.credential, self.is_database()) {
            (
                ProviderSettings::Postgres(_)
                | ProviderSettings::Password(_)
                | ProviderSettings::Vault(_),
                true,
            ) => Ok(()),
            (_, true) => {
                Err("a database takes a `credential` of the kind `postgres`, `password` or `vault`")
            }
            (ProviderSettings::Postgres(_) | ProviderSettings::Password(_), false) => {
                Err("this kind is for a `postgres://` address: change `url`")
            }
            (ProviderSettings::Vault(it), false) if it.field.is_none() => {
                Err("name the secret's `field`")
            }
            (ProviderSettings::Token(Token { bound: true, .. }), false)
                if url.scheme() != "https" =>
            {
                Err("only TLS shows the certificate that a token is `bound` to: use `https://`")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_op(&self, op: &ServiceOp, format: BundleFormat) -> Result<(), Mistake> {
        if self.url.is_some() && self.is_database() != matches!(op.request, Request::Sql(_)) {
            return Err(Mistake::new(
                "service",
                "a `postgres://` service takes `sql`, and any other takes `http`",
            ));
        }
        if matches!(op.request, Request::Mcp(_))
            && matches!(self.credential, ProviderSettings::Aws(_) | ProviderSettings::Session(_))
        {
            return Err(Mistake::new(
                "mcp",
                "an MCP server takes no credential of this kind: change the service's",
            ));
        }
        op.access.check(self.credential.kind()).map_err(Mistake::at("access"))?;
        let Some(http) = op.http() else { return Ok(()) };
        let same = |own: &str, name: &str| match format {
            BundleFormat::V1 => own == name,
            BundleFormat::V2 => same_parameter(own, name),
        };
        let fixed = |name: &&String| {
            self.url.iter().flat_map(Url::query_pairs).any(|(own, _)| same(&own, name))
        };
        if let Some(name) = http.query.keys().find(fixed) {
            return Err(Mistake::new(
                "http",
                format!("`{name}` is in the service's `url` already: remove it here"),
            ));
        }
        let Some(place) = self.credential.placement() else { return Ok(()) };
        let header = place
            .header
            .as_ref()
            .filter(|name| http.headers.keys().any(|it| it.eq_ignore_ascii_case(name)));
        let query = place.query.as_ref().and_then(|own| http.query.keys().find(|it| same(own, it)));
        match header.or(query) {
            Some(name) => Err(Mistake::new(
                "http",
                format!("`{name}` carries the service's credential: remove it here"),
            )),
            None => Ok(()),
        }
    }
}
