//! What a runtime must know of a project to run a process agent.

use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::fetch::Fetch;
use surety_protocol::agent::model::{OPTIONS_MEMBER, is_streamed};
use surety_protocol::runtime::journal::request_digest;
use surety_protocol::runtime::process::{Addresses, CallClass, CallKey};
use url::Url;

use crate::{Action, Agent, Rules};

impl Rules {
    /// Two calls have one key if they give the same action, whatever their headers or the order of their members.
    pub fn call_key(&self, agent: &Agent, capability: &str, arguments: &str) -> CallKey {
        let is_fetch = BuiltIn::named(capability) == Some(BuiltIn::Fetch);
        let read = if is_fetch {
            self.fetched(agent, arguments)
        } else {
            self.action(capability, arguments)
        };
        if let Ok(action) = read {
            return CallKey { digest: action.digest, class: self.class_of(&action) };
        }
        let digest = match serde_json::from_str(arguments) {
            Ok(Fetch { method, url, body, .. }) if is_fetch => {
                request_digest(&format!("{method} {url}"), &body)
            }
            _ => request_digest(capability, arguments),
        };
        CallKey { digest, class: CallClass::Read }
    }

    fn class_of(&self, action: &Action) -> CallClass {
        match self.project.capabilities.get(&action.capability) {
            Some(capability) if capability.model().is_some() => {
                let request = action.arguments.value();
                let endpoint =
                    request.get(OPTIONS_MEMBER).and_then(|it| it.get("endpoint")?.as_str());
                CallClass::Model {
                    api: request_digest(action.capability.as_str(), endpoint.unwrap_or_default()),
                    is_streamed: is_streamed(request.get("stream")),
                }
            }
            Some(capability) if capability.is_a_plain_read() => CallClass::Read,
            _ => CallClass::Action,
        }
    }

    pub fn addresses(&self, agent: &Agent) -> Addresses {
        let mut addresses = Addresses::default();
        for name in &agent.capabilities {
            let Some(capability) = self.project.capabilities.get(name) else { continue };
            let service = capability.service().and_then(|it| self.project.services.get(it));
            let own = service
                .filter(|it| !it.is_database())
                .into_iter()
                .flat_map(|it| it.url.iter().chain(&it.fetch_url));
            let usual = capability.model().and_then(|it| Url::parse(it.api.usual_url()).ok());
            for mut url in own.cloned().chain(usual) {
                url.set_query(None);
                if let Some(mcp) = capability.mcp() {
                    addresses
                        .mcp_servers
                        .entry(url.clone())
                        .or_default()
                        .insert(mcp.tool.clone(), name.clone());
                }
                addresses.services.push(url);
            }
        }
        addresses.services.sort();
        addresses.services.dedup();
        addresses
    }
}
