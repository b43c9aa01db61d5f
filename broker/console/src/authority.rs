//! What a user has handed out, each with its way back.

use maud::html;
use surety_base::StandingId;
use surety_protocol::api::secrets::SecretSummary;
use surety_protocol::authority::Authority;
use surety_protocol::{Run, Scope, Standing, StandingStatus};

use crate::pieces::{allowance, badge, codes, more, revoke_link, table};
use crate::{Viewer, paths, runs};

/// Each with what it allows. A run that was denied has nothing.
pub struct Delegations {
    pub standing: Vec<(Standing, Authority)>,
    pub next_standing: Option<StandingId>,
    pub runs: Vec<(Run, Option<Authority>)>,
}

pub fn authority(
    viewer: &Viewer,
    connections: &[SecretSummary],
    delegations: &Delegations,
) -> String {
    let connections = connections.iter().map(|it| {
        let fields = html! { input type="hidden" name="service" value=(it.service); input type="hidden" name="kind" value=(it.kind); };
        [
            html! { (it.service) small { (it.kind) } },
            codes(&it.capabilities),
            badge(it.state),
            viewer.confirm("Revoke", "No agent can use this account until you connect it again.", paths::DISCONNECT, &fields),
        ]
    });
    let standing = delegations.standing.iter().map(|(it, authority)| {
        let request = &it.request;
        [
            html! { (request.agent) small { (request.purpose) " · " (request.id) } },
            allowance(viewer, authority),
            html! { @if let Some(schedule) = &request.schedule { (schedule) } @if let Some(watch) = &request.watch { "on the event " code { (watch) } } },
            badge(it.status),
            html! { @if it.status != StandingStatus::Revoked { (revoke_link("Revoke", Scope::Grant, &request.id)) } },
        ]
    });
    let runs = delegations.runs.iter().map(|(run, authority)| [
        runs::link(run),
        html! { @if let Some(authority) = authority { (allowance(viewer, authority)) } @else { "Nothing" } },
        runs::object(run),
        runs::state(run),
        html! { @if !run.status.has_ended() { (revoke_link("Revoke", Scope::Run, &run.run)) } },
    ]);
    viewer.page(paths::AUTHORITY, "My authority", &html! {
        h1 { "My authority" }
        p.lead { "Your roles: " (codes(&viewer.account.roles)) @if viewer.account.roles.is_empty() { "none" } ". A limit on money is in minor units, such as cents." }
        h2 { "Connected accounts" }
        (table(["Service", "For", "State", ""], connections, "None. Connect one with `surety connections connect`."))
        h2 { "Standing delegations" }
        (table(["Agent", "Allows", "Starts", "Status", ""], standing, "None. No agent starts for you while you are away."))
        (more(paths::AUTHORITY, delegations.next_standing.as_ref()))
        h2 { "Your latest runs" }
        (table(["Run", "Allows", "What", "Status", ""], runs, "No agent has acted for you yet."))
    })
}
