//! The identities that are valid now, and the kill switch.

use maud::html;
use surety_base::{Assurance, Digest, Name, Timestamp, Trust};
use surety_protocol::{Revocation, Scope};

use crate::pieces::{badge, digest, table, time, trust};
use crate::{Viewer, paths};

pub struct Workload {
    pub id: Digest,
    pub spiffe_id: String,
    pub digest: Option<Digest>,
    pub profile: Name,
    pub trust: Trust,
    /// The most that an agent can have there.
    pub assurance: Assurance,
    pub attested: Timestamp,
    pub evidence: Option<Digest>,
    pub revoked: bool,
}

pub fn workloads(viewer: &Viewer, workloads: &[Workload], revocations: &[Revocation]) -> String {
    let rows = workloads.iter().map(|it| {
        let name = it.digest.and(it.spiffe_id.rsplit('/').nth(1)).unwrap_or("The runtime itself");
        let effect = "This key gets nothing more, and the runs that it last held end. Its runtime must be restarted.";
        [
            html! {
                a href=(paths::query(paths::LEDGER, &[("workload", &it.id.to_string())])) title=(it.spiffe_id) { (name) }
                small { "key " (digest(it.id)) @if let Some(definition) = it.digest { ", definition " (digest(definition)) } }
            },
            trust(&it.trust, it.assurance),
            html! { (time(it.attested)) small { "profile " (it.profile) @if let Some(evidence) = it.evidence { " · " a href=(paths::with(paths::EVIDENCE, &evidence)) { "evidence" } } } },
            html! { @if it.revoked { (badge("revoked")) } @else if viewer.is_admin { (viewer.revoke("Revoke", effect,Scope::Workload, it.id, paths::WORKLOADS)) } },
        ]
    });
    let in_force = revocations.iter().map(|it| {
        let fields = html! { input type="hidden" name="id" value=(it.id); };
        [
            html! { (it.scope) " " bdi { (it.subject.as_ref().unwrap_or(&it.target)) } },
            html! { bdi { (it.reason.as_deref().unwrap_or_default()) } },
            time(it.at),
            html! { @if viewer.is_admin { (viewer.confirm("Lift", "New work is allowed again. What it ended stays ended.", paths::LIFT, &fields)) } },
        ]
    });
    let is_stopped =
        revocations.iter().any(|it| matches!(it.scope, Scope::Tenant | Scope::Everything));
    viewer.page(paths::WORKLOADS, "Workloads", &html! {
        h1 { "Workloads" }
        (table(["Workload", "Machine", "Attested", ""], rows, "No runtime has a valid identity. Start one with `surety runtime serve`."))
        h2 { "Kill switch" }
        section.card {
            @if is_stopped { p role="status" { (badge("stopped")) " No agent of this tenant can act until this is lifted below." } }
            @else if viewer.is_admin {
                (viewer.revoke("Stop all agents", "Every run, approval and standing delegation of this tenant ends for good.",Scope::Tenant, "", paths::WORKLOADS))
            } @else { p { "It is off. Only an admin can use it." } }
        }
        h2 { "Revocations in force" }
        (table(["Of", "Reason", "Since", ""], in_force, "None."))
    })
}
