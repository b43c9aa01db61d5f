//! Revoking: choosing what, seeing what that would end, and afterwards what it ended.

use maud::{Markup, html};
use surety_base::{AgentName, RevocationId, RunId, StandingId};
use surety_protocol::{CallBrief, Revocation, RevocationRequest, Run, Scope};

use crate::pieces::{badge, calls, facts, prose, table};
use crate::{Viewer, paths, runs};

/// Each scope with its name on the page, what names its target, and what revoking it does.
const SCOPES: [(Scope, &str, &str, &str); 10] = [
    (
        Scope::Agent,
        "An agent",
        "its name",
        "Its runs and standing delegations end, and no new one starts.",
    ),
    (
        Scope::Digest,
        "One definition",
        "its digest",
        "Its runs end, and no new one starts. The agent's other releases go on.",
    ),
    (
        Scope::Capability,
        "A capability",
        "its name",
        "Its calls are refused, and their approvals are withdrawn. Runs go on.",
    ),
    (
        Scope::Connection,
        "A service",
        "`service`, or `service/subject`",
        "Calls to it are refused, and their approvals are withdrawn. Runs go on.",
    ),
    (
        Scope::Subject,
        "A user",
        "their subject",
        "Their runs, standing delegations and votes end, and they cannot sign in.",
    ),
    (
        Scope::Workload,
        "A workload",
        "its key",
        "The key gets nothing more, and the runs that it last held end. Its runtime must be restarted.",
    ),
    (Scope::Run, "A run", "its id", "It ends, with its sub-agents."),
    (
        Scope::Grant,
        "A grant or standing delegation",
        "its id",
        "A grant's credentials end. A standing delegation ends, with its runs.",
    ),
    (
        Scope::Tenant,
        "All agents of this tenant",
        "nothing",
        "Every run, approval and standing delegation of this tenant ends, and no new one starts.",
    ),
    (
        Scope::Everything,
        "All agents of every tenant",
        "nothing",
        "Every run, approval and standing delegation of every tenant ends, and no new one starts.",
    ),
];

pub struct Preview {
    pub affected: Affected,
    /// Whether it can never be lifted.
    pub is_final: bool,
    pub other_tenants: usize,
    /// An earlier revocation of the same target.
    pub in_force: Option<RevocationId>,
}

pub struct Aftermath {
    pub revocation: Revocation,
    pub is_final: bool,
    /// Nobody, if the broker or an identity provider made it.
    pub by: Vec<String>,
    pub lifted_by: Vec<String>,
    pub affected: Affected,
}

/// The counts are of all, and the lists have the first.
pub struct Affected {
    pub run_count: u64,
    pub runs: Vec<AffectedRun>,
    pub standing_count: u64,
    pub standing: Vec<(StandingId, AgentName)>,
}

pub struct AffectedRun {
    pub id: RunId,
    pub agent: AgentName,
    pub status: &'static str,
    /// Otherwise only its open call, or a vote on that, rests on the target.
    pub ends: bool,
    /// Of the actions that took effect, or may have.
    pub action_count: usize,
    /// The run and those actions, for a viewer who may see it.
    pub details: Option<(Run, Vec<CallBrief>)>,
}

pub fn incidents(viewer: &Viewer, in_force: &[Revocation], past: &[Revocation]) -> String {
    let row = |it: &Revocation| {
        [
            html! { a href=(paths::with(paths::REVOCATION, &it.id)) { (target(it)) } @if it.lifted.is_some() { " " (badge("lifted")) } },
            html! { bdi { (it.reason.as_deref().unwrap_or_default()) } },
            viewer.time(it.at),
        ]
    };
    let is_stopped =
        in_force.iter().any(|it| matches!(it.scope, Scope::Tenant | Scope::Everything));
    viewer.page(paths::INCIDENTS, "Incidents", &html! {
        h1 { "Incidents" }
        @if is_stopped { p.alert role="status" { "No agent of this tenant can act until the revocation below is lifted." } }
        @if viewer.responds {
            form.card action=(paths::REVOKE) {
                h2 { "Revoke" }
                fieldset.choices {
                    legend { "What to stop" }
                    @for (scope, name, named_by, _) in SCOPES {
                        label { input type="radio" name="scope" value=(scope) required checked[viewer.typed("scope") == Some(scope.as_str())]; span { (name) @if !named_by.is_empty() { small { "Give " (prose(named_by)) } } } }
                    }
                }
                div.search {
                    label { "Which one" input name="target" value=[viewer.typed("target")] autocapitalize="off"; }
                    label { "A user's issuer, if not yours" input name="issuer" value=[viewer.typed("issuer")] autocapitalize="off"; }
                    button.primary { "Preview" }
                }
            }
        } @else { p.lead { "Only an incident responder or an admin can revoke." } }
        h2 { "In force until lifted" }
        (table(["Of", "Reason", "Since"], in_force.iter().map(row), "None."))
        h2 { "Recently lifted, or final" }
        (table(["Of", "Reason", "Made"], past.iter().map(row), "None."))
    })
}

pub fn preview(viewer: &Viewer, request: &RevocationRequest, preview: &Preview) -> String {
    let (scope, id) = (request.scope, request.target.as_deref().unwrap_or_default());
    let Preview { affected, .. } = preview;
    let fields = html! {
        input type="hidden" name="scope" value=(scope);
        input type="hidden" name="target" value=(id);
        @if let Some(issuer) = &request.issuer { input type="hidden" name="issuer" value=(issuer); }
        label { "Reason" input name="reason" value=[viewer.typed("reason")]; }
        button.danger.primary { "Revoke now" }
    };
    viewer.page(if viewer.responds { paths::INCIDENTS } else { paths::AUTHORITY }, "Revoke", &html! {
        h1 { "Revoke " (named(scope, id)) "?" }
        p.sentence { @for (.., effect) in SCOPES.iter().filter(|(it, ..)| *it == scope) { (effect) } " Nothing is revoked until you confirm below." }
        @if let Some(id) = preview.in_force.as_ref().filter(|_| viewer.responds) { p.card role="status" { "It is " a href=(paths::with(paths::REVOCATION, id)) { "revoked already" } "." } }
        section.card.attention {
            h2 { "What cannot be undone" }
            ul {
                li { (if preview.is_final { "This revocation can never be lifted." } else { "Lifting it lets new work start, and brings back no run, approval or standing delegation." }) }
                li { "It reaches " (counted(affected)) " at this moment." @if preview.other_tenants > 0 { " Those of " (preview.other_tenants) " other tenants are not counted here." } }
                li { "Actions that are done, or on their way to a service, are not recalled." }
            }
            (viewer.form(paths::REVOKE, &fields))
        }
        (work(affected, ["It will end", "It will go on. A call that waits is refused or asked about again, and one that was sent is not recalled"]))
    })
}

pub fn revocation(
    viewer: &Viewer,
    Aftermath { revocation, is_final, by, lifted_by, affected }: &Aftermath,
) -> String {
    let who = |names: &[String], otherwise| html! { @if names.is_empty() { (otherwise) } @else { bdi { b { (names.join(" and ")) } } } };
    let mut about = vec![
        ("By", who(by, "The broker, an identity provider's signal, or the operator's tenant")),
        ("When", viewer.time(revocation.at)),
        (
            "Why",
            html! { bdi { (revocation.reason.as_deref().unwrap_or("No reason is on record.")) } },
        ),
        ("Reached", counted(affected)),
    ];
    about.extend(revocation.lifted.map(|at| {
        ("Lifted", html! { (who(lifted_by, "By the broker")) ", at " (viewer.time(at)) })
    }));
    let state = match (revocation.lifted, is_final) {
        (Some(_), _) => "lifted",
        (_, true) => "final",
        _ => "revoked",
    };
    viewer.page(paths::INCIDENTS, "A revocation", &html! {
        h1 { "Revocation of " (target(revocation)) " " (badge(state)) }
        section.card {
            (facts(&about))
            @if viewer.responds && state == "revoked" {
                div.buttons { (viewer.confirm("Lift", "New work is allowed again. What it ended stays ended.", &paths::with(paths::REVOCATION, &revocation.id), &html! {})) }
            }
        }
        (work(affected, ["It ended the run", "It did not end the run. A call that waited was refused or asked about again, and one that had been sent was not recalled"]))
    })
}

pub(crate) fn target(revocation: &Revocation) -> Markup {
    let Revocation { scope, target, subject, .. } = revocation;
    // A user stands in a target as their pseudonym.
    match (subject, target.split_once('/')) {
        (Some(subject), Some((service, _))) => named(*scope, &format!("{service}/{subject}")),
        (subject, _) => named(*scope, subject.as_ref().unwrap_or(target)),
    }
}

fn named(scope: Scope, id: &str) -> Markup {
    html! {
        @match scope {
            Scope::Tenant => "all agents of this tenant",
            Scope::Everything => "all agents of every tenant",
            _ => { "the " (scope) " " bdi { code { (id) } } },
        }
    }
}

fn counted(Affected { run_count, standing_count, .. }: &Affected) -> Markup {
    let plural = |count: &u64| if *count == 1 { "" } else { "s" };
    html! { b { (run_count) " run" (plural(run_count)) } " and " b { (standing_count) " standing delegation" (plural(standing_count)) } }
}

fn work(affected: &Affected, [whole, part]: [&str; 2]) -> Markup {
    let rows = affected.runs.iter().map(|it| match &it.details {
        Some((run, actions)) => [
            html! { (runs::link(run)) small { "for " bdi { (run.user) } } },
            runs::object(run),
            html! { (badge(it.status)) small { (if it.ends { whole } else { part }) } },
            if actions.is_empty() {
                html! { "None" }
            } else {
                calls(actions)
            },
        ],
        None => [
            html! { (it.agent) },
            html! { (it.id) },
            html! { (badge(it.status)) small { (if it.ends { whole } else { part }) } },
            html! { (it.action_count) " done or sent" },
        ],
    });
    html! {
        h2 { "Runs" @if affected.run_count > affected.runs.len() as u64 { ": the first " (affected.runs.len()) } }
        (table(["Run", "What", "Status", "Actions"], rows, "None."))
        h2 { "Standing delegations" @if affected.standing_count > affected.standing.len() as u64 { ": the first " (affected.standing.len()) } }
        (table(["Agent", "Id"], affected.standing.iter().map(|(id, agent)| [html! { (agent) }, html! { (id) }]), "None."))
    }
}
