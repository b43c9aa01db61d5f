//! The keys that have attested.

use std::collections::BTreeMap;

use maud::{Markup, html};
use surety_base::{AgentName, Assurance, Digest, Name, RevocationId, Timestamp, Trust};
use surety_protocol::Scope;

use crate::pieces::{badge, digest, facts, revoke_link, table, trust};
use crate::{Viewer, paths};

pub struct Workload {
    pub id: Digest,
    pub spiffe_id: String,
    /// Without one, it is a runtime's own key.
    pub agent: Option<(AgentName, Digest)>,
    /// The key of the runtime that hosts the agent.
    pub runtime: Option<Digest>,
    pub profile: Name,
    pub trust: Trust,
    /// The claims that name its machine.
    pub machine: BTreeMap<String, String>,
    /// The most that an agent can have there.
    pub assurance: Assurance,
    pub attested: Timestamp,
    pub expires: Timestamp,
    pub has_expired: bool,
    pub last_contact: Timestamp,
    pub evidence: Option<Digest>,
    /// Of it, or of its runtime.
    pub revocation: Option<RevocationId>,
}

impl Workload {
    fn name(&self) -> &str {
        self.agent.as_ref().map_or("The runtime itself", |(name, _)| name.as_str())
    }

    fn marks(&self) -> Markup {
        html! { (badge(self.assurance)) @if self.revocation.is_some() { " " (badge("revoked")) } @if self.has_expired { " " (badge("expired")) } }
    }
}

pub fn workloads(viewer: &Viewer, workloads: &[Workload]) -> String {
    let rows = workloads.iter().map(|it| [
        html! {
            a href=(paths::with(paths::WORKLOAD, &it.id)) { (it.name()) } " " (it.marks())
            small { "key " (digest(it.id)) @if let Some((_, definition)) = it.agent { ", definition " (digest(definition)) } }
        },
        trust(&it.trust, it.assurance),
        viewer.time(it.last_contact),
    ]);
    viewer.page(paths::WORKLOADS, "Workloads", &html! {
        h1 { "Workloads" }
        (table(["Workload", "Machine", "Last contact"], rows, "No runtime has a valid identity."))
    })
}

pub fn workload(viewer: &Viewer, it: &Workload) -> String {
    let mut about =
        vec![("Key", html! { code { (it.id) } }), ("Identity", html! { code { (it.spiffe_id) } })];
    about.extend(
        it.agent.as_ref().map(|(_, definition)| ("Definition", html! { code { (definition) } })),
    );
    about.extend(it.runtime.map(|key| {
        ("Its runtime", html! { a href=(paths::with(paths::WORKLOAD, &key)) { (digest(key)) } })
    }));
    about.extend([
        ("Machine", html! { @for (claim, value) in &it.machine { div { (claim) " " code { (value) } } } @if it.machine.is_empty() { "Its evidence does not name it." } }),
        ("Hardware", trust(&it.trust, it.assurance)),
        ("Assurance", html! { (it.assurance) }),
        ("Attested", html! { (viewer.time(it.attested)) small { "by the profile " code { (it.profile) } ", until " (viewer.time(it.expires)) } }),
        ("Last contact", viewer.time(it.last_contact)),
    ]);
    viewer.page(paths::WORKLOADS, it.name(), &html! {
        h1 { (it.name()) " " (it.marks()) }
        section.card {
            (facts(&about))
            div.buttons {
                @if viewer.sees_all {
                    @if let Some(evidence) = it.evidence { a.button href=(paths::with(paths::EVIDENCE, &evidence)) { "Download the evidence" } }
                    a.button href=(paths::query(paths::LEDGER, &[("workload", &it.id.to_string())])) { "What it did" }
                }
                @if let Some(id) = &it.revocation { a.button href=(paths::with(paths::REVOCATION, id)) { "Its revocation" } }
                @else if viewer.responds { (revoke_link("Revoke", Scope::Workload, it.id)) }
            }
        }
    })
}
