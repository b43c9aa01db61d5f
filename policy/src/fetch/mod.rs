//! From a guest's HTTP request to the one declared capability that would send it.

mod advice;
mod arguments;
mod multipart;
mod parameters;

use serde_json::Value;
use surety_base::{CapabilityName, Code, Layer, Refusal, excerpt};
use surety_project::capability::Capability;
use surety_project::model::Model;
use surety_project::service::Service;
use surety_protocol::agent::fetch::Fetch;
use surety_protocol::agent::model::{Endpoint, RequestOptions};
use surety_protocol::runtime::http::HttpOperation;
use surety_protocol::template::Slot;
use url::Url;

use self::arguments::Reader;
use crate::action::invalid;
use crate::{Action, Agent, Rules};

/// A capability whose method and path fit.
struct Route<'a> {
    name: &'a CapabilityName,
    capability: &'a Capability,
    service: &'a Service,
    target: Target<'a>,
}

enum Target<'a> {
    /// With the text in each slot of the path.
    Http(&'a HttpOperation, Vec<(&'a Slot, &'a str)>),
    Model(&'a Model, Endpoint),
}

impl Rules {
    /// Nothing of the request is sent as it is: the executor builds its own from the action.
    pub fn fetched(&self, agent: &Agent, request: &str) -> Result<Action, Refusal> {
        let fetch: Fetch = serde_json::from_str(request).map_err(invalid)?;
        let url = Url::parse(&fetch.url).map_err(invalid)?;
        let address = without_query(&url);
        let mut routes: Vec<_> = agent
            .capabilities
            .iter()
            .filter_map(|name| self.route(name, &fetch.method, address))
            .collect();
        let refuse = |why: &str| {
            let message =
                format!("{why} sends {} {}", excerpt(&fetch.method, 20), excerpt(address, 200));
            Refusal::new(Code::NotDeclared, message).by(Layer::Agent, "capabilities")
        };
        let best = routes.iter().map(|route| route.rank(&url)).min();
        let best = best.ok_or_else(|| refuse("no capability that the agent declares"))?;
        routes.retain(|route| route.rank(&url) == best);
        if routes.len() > 1 {
            let body: Value = serde_json::from_str(&fetch.body).unwrap_or_default();
            let is_named = |name: &str| body.get("model").is_some_and(|it| it == name);
            routes.retain(|route| matches!(route.target, Target::Model(model, _) if is_named(&model.name) || is_named(route.name.as_str())));
        }
        let [route] = routes.as_slice() else {
            return Err(refuse("more than one capability, with no `model` to tell them apart,"));
        };
        let arguments = match &route.target {
            // The query has only what the service's own address fixes, such as Azure's `api-version`.
            Target::Model(_, endpoint) => {
                RequestOptions::of(*endpoint, |name| fetch.headers.get(name).cloned())
                    .attach_to(&fetch.body)
                    .map_err(invalid)?
            }
            Target::Http(http, slots) => {
                let reader =
                    Reader { name: route.name, http, shape: route.capability.arguments.shape() };
                let is_the_services = |name: &str| {
                    route.service.sets_parameter(name) && !http.query.contains_key(name)
                };
                let query = url
                    .query_pairs()
                    .into_owned()
                    .filter(|(name, _)| !is_the_services(name))
                    .collect();
                reader.read(&fetch, slots, query)?.to_string()
            }
        };
        self.action(route.name.as_str(), &arguments)
    }

    fn route<'a>(
        &'a self,
        name: &'a CapabilityName,
        method: &str,
        address: &'a str,
    ) -> Option<Route<'a>> {
        let capability = self.project.capabilities.get(name)?;
        let service = self.project.services.get(capability.service()?)?;
        let below = |base: &Url| address.strip_prefix(without_query(base).trim_end_matches('/'));
        let bases = || service.url.iter().chain(&service.fetch_url);
        let target = match capability.model() {
            Some(model) if method.eq_ignore_ascii_case("POST") => {
                let usual = Url::parse(model.api.usual_url()).ok();
                let is_at = |endpoint: &&Endpoint| {
                    let mut paths = bases()
                        .chain(&usual)
                        .filter_map(|base| below(&Model::base_url(base, **endpoint)));
                    endpoint.api() == model.api
                        && paths.any(|path| path.strip_prefix('/') == Some(endpoint.as_str()))
                };
                Target::Model(model, *Endpoint::ALL.iter().find(is_at)?)
            }
            _ => {
                let http = capability
                    .http()
                    .filter(|it| it.method.as_str().eq_ignore_ascii_case(method))?;
                let fits = |slots: &Vec<(&Slot, &str)>| {
                    slots.iter().all(|(slot, text)| slot.has_segments || !text.contains('/'))
                };
                Target::Http(
                    http,
                    bases().find_map(|base| http.path.read(below(base)?).filter(fits))?,
                )
            }
        };
        Some(Route { name, capability, service, target })
    }
}

impl Route<'_> {
    /// The least wins. As routers do, `/users/me` goes before `/users/{id}`, and `{id}` before `{+path}`. Operations on one
    /// path, as S3 has them, are told apart by their fixed query parameters.
    fn rank(&self, url: &Url) -> (usize, usize, isize) {
        let Target::Http(http, slots) = &self.target else { return (0, 0, 0) };
        let fixed = http.query.iter().filter(|(_, template)| template.slots().next().is_none());
        let misses = fixed.map(|(name, template)| {
            let is_given =
                url.query_pairs().any(|(key, text)| key == *name && text == template.outline());
            if is_given { -1 } else { 1 }
        });
        (slots.iter().filter(|(slot, _)| slot.has_segments).count(), slots.len(), misses.sum())
    }
}

fn without_query(url: &Url) -> &str {
    url.as_str().split(['?', '#']).next().unwrap_or_default()
}
