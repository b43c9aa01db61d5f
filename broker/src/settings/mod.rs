//! `broker.toml`.

pub(crate) mod issuer;
mod limits;
mod proxy;
pub(crate) mod webhook;
pub(crate) mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use surety_attestation::Kds;
use surety_base::address::is_https_or_loopback;
use surety_base::settings::file::read_secret;
use surety_base::settings::{Bounded, Format, SecretSource, SettingsError, Source};
use surety_base::{Code, EntryId, Environment, Name, Refusal, Secret, TenantId, WaitId};
use surety_console::paths;
use surety_credentials::{Egress, TokenTerms};
use surety_net::outbound::Route;
use surety_store::MasterKey;
use url::{Host, Url};

use crate::master_key::MasterKeySource;
use crate::settings::issuer::IssuerSettings;
use crate::settings::limits::Limits;
use crate::settings::proxy::ProxySetting;
use crate::settings::webhook::WebhookSettings;
use crate::settings::witness::WitnessSettings;

/// Well within the time that a runtime waits for an answer.
const KDS_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default, rename = "format")]
    _format: Format,
    #[serde(default)]
    pub environment: Environment,
    url: Url,
    /// The `iss` of its tokens, where a federation reads the discovery documents from a copy.
    issuer_url: Option<Url>,
    /// The only hosts that it may ask for credentials or decisions. Without it, any host, but no local one in production.
    provider_hosts: Option<BTreeSet<String>>,
    /// Without it, the broker obeys `HTTPS_PROXY` and the like.
    proxy: Option<ProxySetting>,
    /// The hosts, domains and networks that are reached without `proxy`.
    #[serde(default)]
    no_proxy: Vec<String>,
    #[serde(skip)]
    pub(crate) route: Route,
    pub listen: SocketAddr,
    #[serde(default)]
    other_names: Vec<String>,
    /// The names under which runtimes may serve TLS with their attested keys, by tenant and profile.
    #[serde(default)]
    pub(crate) gateway_names: BTreeMap<TenantId, BTreeMap<Name, Vec<String>>>,
    change_review: Option<ChangeReview>,
    pub(crate) trust_domain: String,
    pub database: DatabaseSetting,
    #[serde(default = "Bounded::of::<16>")]
    pub database_connections: Bounded<2, 1024>,
    pub master_key: MasterKeySource,
    #[serde(default = "Bounded::of::<600>")]
    pub(crate) identity_seconds: Bounded<5, 3600>,
    #[serde(default = "Bounded::of::<30>")]
    pub(crate) token_seconds: Bounded<2, 60>,
    #[serde(default = "Bounded::of::<15>")]
    pub(crate) claim_seconds: Bounded<1, 600>,
    #[serde(default = "Bounded::of::<6000>")]
    pub(crate) runs_per_minute: Bounded<1, 100_000_000>,
    #[serde(default)]
    pub(crate) limits: Limits,
    /// How long an ended run's data is kept. Without it, for ever.
    retention_days: Option<f64>,
    pub(crate) issuers: BTreeMap<Name, IssuerSettings>,
    /// Whose admins may revoke everything. Without it, the only tenant, if there is just one.
    operator_tenant: Option<TenantId>,
    #[serde(default)]
    pub(crate) webhooks: BTreeMap<Name, WebhookSettings>,
    #[serde(default)]
    pub kds: KdsSettings,
    #[serde(default)]
    pub witness: WitnessSettings,
    #[serde(default)]
    pub console: ConsoleSettings,
    pub tls: Option<TlsSettings>,
    metrics_token: Option<SecretSource>,
    #[serde(skip)]
    pub(crate) metrics_secret: Option<Secret>,
}

/// Which changes wait for a second person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ChangeReview {
    Widening,
    HighRisk,
    Off,
}

/// For a proxy that shows browsers a certificate which they trust.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    url: Option<Url>,
    /// A further listener, with the console alone and no TLS.
    pub listen: Option<SocketAddr>,
}

/// A certificate from the operator's own PKI, for clients that do not pin the broker's CA.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// PEM, with any intermediates after the server's own.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Where AMD's certificates come from when a report has none with it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KdsSettings {
    pub(crate) url: Option<Url>,
    pub cache: Option<PathBuf>,
    pub(crate) offline: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum DatabaseSetting {
    Sqlite(PathBuf),
    Postgres(Secret),
    /// Where a PostgreSQL URL is kept, for one that holds a password.
    PostgresAt(SecretSource),
}

impl TryFrom<String> for DatabaseSetting {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Secret::new(text))),
            None if !text.trim().is_empty() => Ok(SecretSource::try_from(text.clone())
                .map_or(Self::Sqlite(text.into()), Self::PostgresAt)),
            _ => Err("this is not a database: write the path of an SQLite file, a `postgres://` \
                      URL, or `env:NAME` or `file:PATH` for such a URL"),
        }
    }
}

impl Settings {
    /// `read` gives the text of a file that the settings name.
    pub fn parse<E: std::fmt::Display>(
        source: &Source,
        read: impl Fn(&Path) -> Result<String, E>,
    ) -> Result<Self, SettingsError> {
        let mut settings: Self = source.parse()?;
        if let Some((key, why)) = settings.mistake() {
            return Err(source.error(&[key], why));
        }
        for (name, issuer) in &mut settings.issuers {
            issuer
                .complete(settings.environment, &read)
                .map_err(|(key, why)| source.error(&["issuers", name.as_str(), key], why))?;
        }
        issuer::share_settings(&mut settings.issuers);
        for (name, issuer) in &settings.issuers {
            if let Some((key, why)) = issuer.mismatch(&settings.issuers) {
                return Err(source.error(&["issuers", name.as_str(), key], why));
            }
        }
        let only_tenant = settings.only_tenant().cloned();
        for (name, webhook) in &mut settings.webhooks {
            webhook
                .complete(only_tenant.as_ref(), &read)
                .map_err(|(key, why)| source.error(&["webhooks", name.as_str(), key], why))?;
        }
        settings
            .witness
            .complete(&read)
            .map_err(|(key, why)| source.error(&["witness", key], why))?;
        Ok(settings)
    }

    /// Reads the secrets that only a serving broker needs.
    pub fn read_secrets<E: From<Refusal>>(
        &mut self,
        read: impl Fn(&SecretSource) -> Result<Secret, E>,
    ) -> Result<(), E> {
        self.metrics_secret = self.metrics_token.as_ref().map(&read).transpose()?;
        self.route = self.read_route(&read)?;
        self.issuers.values_mut().try_for_each(|issuer| issuer.read_secret(&read))
    }

    fn read_route<E: From<Refusal>>(
        &self,
        read: impl Fn(&SecretSource) -> Result<Secret, E>,
    ) -> Result<Route, E> {
        let address = match &self.proxy {
            None => return Ok(Route::Environment),
            Some(ProxySetting::Address(address)) => address.clone(),
            Some(ProxySetting::At(source)) => read(source)?,
        };
        let route = proxy::route(&address, &self.no_proxy);
        Ok(route.map_err(|why| Refusal::new(Code::InvalidRequest, format!("`proxy`: {why}")))?)
    }

    /// The key that `source` names, reached through this broker's proxy. Its paths start from `folder`.
    pub fn master_key_at(
        &self,
        source: &MasterKeySource,
        folder: &Path,
    ) -> Result<MasterKey, String> {
        let read = |secret: &SecretSource| read_secret(secret, folder).map_err(Refusal::from);
        source.open(folder, || self.read_route(read).map_err(|why| why.message))
    }

    pub(crate) fn is_production(&self) -> bool {
        self.environment == Environment::Production
    }

    pub(crate) fn change_review(&self) -> ChangeReview {
        self.change_review.unwrap_or(match self.environment {
            Environment::Staging => ChangeReview::HighRisk,
            Environment::Development => ChangeReview::Off,
            _ => ChangeReview::Widening,
        })
    }

    pub fn console_origin(&self) -> String {
        self.console.url.as_ref().unwrap_or(&self.url).origin().ascii_serialization()
    }

    pub(crate) fn link_to(&self, wait: &WaitId) -> String {
        format!("{}{}", self.console_origin(), paths::with(paths::APPROVAL, wait))
    }

    pub(crate) fn link_to_item(&self, id: &EntryId) -> String {
        format!("{}{}", self.console_origin(), paths::with(paths::ITEM, id))
    }

    pub(crate) fn operator_tenant(&self) -> Option<&TenantId> {
        self.operator_tenant.as_ref().or_else(|| self.only_tenant())
    }

    fn only_tenant(&self) -> Option<&TenantId> {
        let tenants: BTreeSet<_> =
            self.issuers.values().flat_map(IssuerSettings::tenants).collect();
        tenants.first().copied().filter(|_| tenants.len() == 1)
    }

    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let in_domain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-' | '_');
        let is_name =
            |name: &String| rustls::pki_types::ServerName::try_from(name.as_str()).is_ok();
        if self.url.scheme() != "https" || self.url.as_str() != format!("{}/", self.origin()) {
            Some((
                "url",
                "write the address that clients use, like `https://broker.example.com:8443`",
            ))
        } else if self
            .issuer_url
            .as_ref()
            .is_some_and(|url| url.scheme() != "https" || url.query().or(url.fragment()).is_some())
        {
            Some(("issuer_url", "write it like `https://id.example.com/surety`, with no query"))
        } else if !self.other_names.iter().all(is_name) {
            Some(("other_names", "list host names or IP addresses, with no scheme or port"))
        } else if !self.gateway_names.values().flat_map(BTreeMap::values).flatten().all(is_name) {
            Some(("gateway_names", "list host names or IP addresses, with no scheme, port or `*`"))
        } else if self.shares_a_gateway_name() {
            Some((
                "gateway_names",
                "a runtime could pose as the broker, or as another tenant's gateway: give each name one owner",
            ))
        } else if !(1..=255).contains(&self.trust_domain.len())
            || !self.trust_domain.chars().all(in_domain)
        {
            Some((
                "trust_domain",
                "use lower-case letters, digits, `.`, `-` and `_`, like `example.com`",
            ))
        } else if self.kds.url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https"))
        {
            Some(("kds", "`url` is not an HTTP address: start it with `https://`"))
        } else if self
            .console
            .url
            .as_ref()
            .is_some_and(|url| url.path() != "/" || !is_https_or_loopback(url))
        {
            Some((
                "console",
                "write as `url` the address that browsers use, like `https://surety.example.com`",
            ))
        } else if self
            .console
            .listen
            .is_some_and(|it| !it.ip().is_loopback() || self.console.url.is_none())
        {
            Some((
                "console",
                "`listen` has no TLS: make it a loopback address, and set `url` to that of the proxy before it",
            ))
        } else if self.retention_days.is_some() && self.retention().is_none() {
            Some((
                "retention_days",
                "write a number above 0, or leave it out to keep runs for ever",
            ))
        } else if self.proxy.is_none() && !self.no_proxy.is_empty() {
            Some(("no_proxy", "this lists the exceptions to `proxy`: set that too"))
        } else if self.issuers.is_empty() {
            Some(("issuers", "nobody could sign in: add an `[issuers.NAME]` table"))
        } else {
            None
        }
    }

    pub(crate) fn retention(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.retention_days.filter(|days| *days > 0.0)? * 86_400.0).ok()
    }

    pub(crate) fn kds(&self) -> Result<Kds, Refusal> {
        let KdsSettings { url, cache, offline } = &self.kds;
        let kds = url.iter().try_fold(Kds::default(), |kds, url| kds.with_mirror(url.as_str()))?;
        let kds =
            cache.iter().fold(kds.with_patience(KDS_TIMEOUT).replacing_stale(), Kds::with_cache);
        let kds = match &self.route {
            Route::Proxy(proxy) => kds.through(*proxy.clone()),
            Route::Environment | Route::Direct => kds,
        };
        Ok(if *offline { kds.offline() } else { kds })
    }

    pub(crate) fn issuer(&self) -> String {
        self.issuer_url
            .as_ref()
            .map_or_else(|| self.origin(), |url| url.as_str().trim_end_matches('/').to_owned())
    }

    pub(crate) fn token_terms(&self) -> TokenTerms {
        TokenTerms {
            issuer: self.issuer(),
            environment: self.environment,
            lifetime: Duration::from_secs(self.token_seconds.get()),
        }
    }

    pub(crate) fn claim_lifetime(&self) -> Duration {
        Duration::from_secs(self.claim_seconds.get())
    }

    pub(crate) fn egress(&self) -> Egress {
        Egress {
            listed: self.provider_hosts.clone(),
            guards_local: self.is_production(),
            route: self.route.clone(),
        }
    }

    pub(crate) fn check_hosts(&self, urls: &[Url]) -> Result<(), String> {
        let egress = self.egress();
        urls.iter().try_for_each(|url| egress.check(url))
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn shares_a_gateway_name(&self) -> bool {
        let folded = |name: &String| match name.parse::<std::net::IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) => name.trim_end_matches('.').to_ascii_lowercase(),
        };
        let mut taken: BTreeSet<_> = self.server_names().iter().map(folded).collect();
        !self.gateway_names.values().all(|profiles| {
            let own: BTreeSet<_> = profiles.values().flatten().map(folded).collect();
            own.into_iter().all(|name| taken.insert(name))
        })
    }

    pub(crate) fn server_names(&self) -> Vec<String> {
        host_of(&self.url).into_iter().chain(self.other_names.iter().cloned()).collect()
    }

    /// Those, and the names under which only browsers or federations reach the broker.
    pub(crate) fn public_names(&self) -> Vec<String> {
        let further = self.console.url.iter().chain(&self.issuer_url).filter_map(host_of);
        self.server_names().into_iter().chain(further).collect()
    }
}

fn host_of(url: &Url) -> Option<String> {
    url.host().map(|host| match host {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    })
}

/// Checks the `url` of a server that the broker calls, and reads its `ca`. An error has the wrong key, and why.
pub(crate) fn read_peer<E: std::fmt::Display>(
    url: &Url,
    ca: Option<&Path>,
    read: impl Fn(&Path) -> Result<String, E>,
) -> Result<Option<String>, (&'static str, String)> {
    if !is_https_or_loopback(url) {
        return Err((
            "url",
            "messages would cross the network unencrypted: use `https://`".to_owned(),
        ));
    }
    ca.map(read).transpose().map_err(|error| ("ca", error.to_string()))
}
