//! The registry.

use maud::html;
use surety_base::Refusal;
use surety_protocol::api::registry::RegistryPage;

use crate::pieces::{alert, badge, codes, digest, table};
use crate::{Fields, Viewer, paths, search};

const FIELDS: [(&str, &str, &str); 4] = [
    ("capability", "Capability", "text"),
    ("owner", "Owner", "text"),
    ("region", "Region", "text"),
    ("trust_level", "Lowest trust level", "number"),
];

pub fn agents(viewer: &Viewer, typed: &Fields, found: Result<&RegistryPage, &Refusal>) -> String {
    viewer.page(paths::AGENTS, "Agents", &html! {
        h1 { "Agents" }
        (search::form(paths::AGENTS, typed, &html! {}, &FIELDS))
        @match found {
            Err(why) => (alert(why)),
            Ok(page) => {
                @let rows = page.agents.iter().map(|it| [
                    html! { span title=(it.did) { (it.name) } small { (digest(it.digest)) } },
                    html! { bdi { (it.owner.as_deref().unwrap_or("Not stated")) } @if let Some(region) = &it.region { small { (region) } } },
                    codes(&it.capabilities),
                    html! {
                        "Level " (it.trust_level)
                        small { (it.assurance) @if let Some(audit) = &it.audit { ", audited " (viewer.time(audit.date)) ", report " (digest(audit.report)) } }
                    },
                    html! { @if it.revoked { (badge("revoked")) } @else { a.button href=(paths::with(paths::IDENTITY, &it.name)) { "Credential" } } },
                ]);
                (table(["Agent", "Owner", "May use", "Trust", ""], rows, if page.next.is_some() { "No match so far." } else { "No agent matches." }))
                (search::pages(paths::AGENTS, typed, [("", "before", None), ("More", "after", page.next.as_ref())]))
            }
        }
    })
}
