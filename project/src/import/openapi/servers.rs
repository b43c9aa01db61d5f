//! A document's `servers`, as the addresses of services.

use std::collections::BTreeMap;

use serde_json::Value;
use surety_base::Name;
use surety_base::address::is_https_or_loopback;
use url::Url;

use super::document::{Document, items, members, text_at};
use super::operation::Operation;
use crate::import::names;

pub(super) struct Servers<'a> {
    service: &'a Name,
    origin: Option<&'a Url>,
    /// The addresses that mean the service itself. The first is drafted.
    own: Vec<Url>,
    pub(super) addresses: BTreeMap<Name, Url>,
}

impl<'a> Servers<'a> {
    pub(super) fn new(
        service: &'a Name,
        origin: Option<&'a Url>,
        document: &Document,
        operations: &[Operation],
    ) -> Self {
        let mut servers = Self { service, origin, own: Vec::new(), addresses: BTreeMap::new() };
        servers.own = servers.listed(document.root());
        if items(document.root().get("servers")).next().is_none() {
            let of_operations =
                operations.iter().map(|it| servers.of(it)).find(|it| !it.is_empty());
            // OpenAPI's default is the server that the document came from.
            let default = origin.and_then(|it| it.join("/").ok()).filter(is_usable);
            servers.own = of_operations.unwrap_or(default.into_iter().collect());
        }
        servers.addresses.extend(servers.own.first().map(|url| (service.clone(), url.clone())));
        servers
    }

    pub(super) fn main(&self) -> Option<&Url> {
        self.own.first()
    }

    pub(super) fn note(&self) -> String {
        match self.main() {
            Some(url) => {
                format!("`services.{}.url` is {url}, from the document: check it", self.service)
            }
            None => format!(
                "the document gives no whole `https://` address: set `services.{}.url`",
                self.service
            ),
        }
    }

    /// An operation on another server gets a service of its own, since a credential goes to one address alone.
    pub(super) fn service_of(&mut self, operation: &Operation) -> Name {
        let listed = self.of(operation);
        let Some(url) = listed.first().filter(|_| listed.iter().all(|it| !self.own.contains(it)))
        else {
            return self.service.clone();
        };
        let prefix = format!("{}-", self.service);
        let label = url.host_str().and_then(|it| it.split('.').next()).unwrap_or_default();
        let names = [
            format!("{prefix}{}", names::plain(label)),
            names::hashed(&prefix, label, url.as_str()),
        ];
        let mut names = names.into_iter().filter_map(|it| it.parse::<Name>().ok());
        let name = names.find(|it| self.addresses.entry(it.clone()).or_insert(url.clone()) == url);
        name.unwrap_or(self.service.clone())
    }

    fn of(&self, operation: &Operation) -> Vec<Url> {
        let each = [operation.own, operation.item].map(|it| self.listed(it));
        each.into_iter().find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn listed(&self, holder: &Value) -> Vec<Url> {
        let address = |server: &Value| {
            let mut text = text_at(server, "/url")?.trim().to_owned();
            for (name, variable) in members(server.get("variables")) {
                let default =
                    surety_protocol::template::scalar_text(variable.get("default")?).ok()?;
                text = text.replace(&format!("{{{name}}}"), &default);
            }
            // A variable that is left means that nobody knows the address.
            let text = Some(text).filter(|it| !it.contains('{'))?;
            let mut url = Url::options().base_url(self.origin).parse(&text).ok()?;
            let path = url.path().trim_end_matches('/').to_owned();
            url.set_path(&path);
            url.set_fragment(None);
            Some(url)
        };
        items(holder.get("servers")).filter_map(address).filter(is_usable).collect()
    }
}

/// Whether a project may have it with no further setting.
pub(super) fn is_usable(url: &Url) -> bool {
    let is_private = is_https_or_loopback(url);
    is_private && url.username().is_empty() && url.password().is_none()
}
