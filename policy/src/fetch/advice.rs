//! Telling a developer how to declare a request that was refused.

use std::collections::BTreeSet;
use std::fmt::Write;

use surety_base::excerpt;
use surety_project::overrides::quoted;
use surety_protocol::agent::fetch::Fetch;
use url::Url;

use super::without_query;
use crate::{Agent, Rules};

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
/// A draft always names a resource, since no delegation would limit a call that names none.
const RESOURCE_ADVICE: &str = "# Replace each id in `path` with a {slot}, and name it here, as in \"order/{id}\". The purpose must list the resource, and the run must be given it.";

impl Rules {
    /// `None` if one of the agent's capabilities has the request's method and address.
    pub fn how_to_declare(&self, agent: &Agent, fetch: &Fetch) -> Option<String> {
        let url = Url::parse(&fetch.url).ok()?;
        let address = without_query(&url);
        let fitting: Vec<_> = (self.project.capabilities.keys())
            .filter(|name| self.route(name, &fetch.method, address).is_some())
            .collect();
        match fitting.first() {
            _ if fitting.iter().any(|it| agent.capabilities.contains(*it)) => None,
            Some(name) => Some(format!(
                "The project's `{name}` sends that: add it to `capabilities` in the agent.toml of `{}`",
                agent.name
            )),
            None => Some(self.draft(fetch, &url)),
        }
    }

    fn draft(&self, fetch: &Fetch, url: &Url) -> String {
        let known = self.project.services.iter().find_map(|(name, service)| {
            let path = service.url.iter().chain(&service.fetch_url).find_map(|base| {
                without_query(url).strip_prefix(without_query(base).trim_end_matches('/'))
            });
            Some((name.to_string(), path.filter(|it| it.starts_with('/'))?))
        });
        let mut draft = String::new();
        let (service, path) = known.unwrap_or_else(|| {
            let name = self.free_service_name(url);
            let origin = quoted(excerpt(&url.origin().ascii_serialization(), 200));
            draft = format!(
                "[services.{name}]\nurl = {origin}\n# If it takes a key, add its `credential`.\n\n"
            );
            (name, url.path())
        });
        let (method, is_safe) = (word(&fetch.method), matches!(&*fetch.method, "GET" | "HEAD"));
        let noun = path.split('/').map(word).rfind(|it| !it.is_empty());
        let noun = noun.as_deref().unwrap_or("root");
        let name = format!("{service}.{method}_{noun}");

        let mut http = format!(
            "method = \"{}\", path = {}",
            method.to_uppercase(),
            quoted(excerpt(path, 200))
        );
        let parameters: BTreeSet<_> = (url.query_pairs().map(|(name, _)| excerpt(&name, 40)))
            .filter(|it| !word(it).is_empty())
            .take(20)
            .collect();
        let query: Vec<_> = (parameters.iter())
            .map(|it| format!("{} = \"{{{}}}\"", quoted(it.escape_debug()), word(it)))
            .collect();
        if !query.is_empty() {
            let _ = write!(http, ", query = {{ {} }}", query.join(", "));
        }
        let sent_as = fetch.headers.get("content-type").map_or("", String::as_str);
        if let Some(kind) = [FORM, MULTIPART].iter().find(|it| !is_safe && sent_as.starts_with(*it))
        {
            let _ = write!(http, ", content_type = \"{kind}\"");
        }
        let properties: String = (parameters.iter())
            .map(|it| format!("\narguments.properties.{} = {{ type = \"string\" }}", word(it)))
            .collect();
        let (effect, risk, body) = match is_safe {
            true => ("read", "R1", ""),
            false => (
                "once",
                "R2",
                "\n# Add each member of the body to `arguments.properties`. If it moves money, add `amounts`.",
            ),
        };
        format!(
            "To allow it, add this to surety.toml, list `{name}` in the agent's and the purpose's `capabilities`, and permit it in a policy:\n\n\
             {draft}[capabilities.\"{name}\"]\nservice = \"{service}\"\nhttp = {{ {http} }}\n\
             effect = \"{effect}\"\nrisk = \"{risk}\"\n{RESOURCE_ADVICE}\nresources = [\"{service}/{noun}\"]\narguments.type = \"object\"{properties}{body}\n\n"
        )
    }

    fn free_service_name(&self, url: &Url) -> String {
        let labels = url.domain().unwrap_or_default().rsplit('.').take(2);
        let mut name =
            labels.last().map(word).filter(|it| !it.is_empty()).unwrap_or("api".to_owned());
        while self.project.services.keys().any(|it| it.as_str() == name) {
            name.push('2');
        }
        name
    }
}

/// As much of `text` as a name can hold.
fn word(text: &str) -> String {
    let letters = text.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    letters.take(24).collect::<String>().to_ascii_lowercase()
}
