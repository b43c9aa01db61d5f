//! The list of runs, and one run's timeline.

use maud::{Markup, html};
use surety_protocol::{Run, RunPage, Scope, preview};

use crate::pieces::{badge, digest, facts, lines, more, prose, run_link, table, time, trust};
use crate::{Found, Viewer, graph, paths};

const ENDS_IT: &str = "The run and its sub-agents end at once, and their credentials stop working.";

pub fn runs(viewer: &Viewer, page: &RunPage) -> String {
    let rows = page.runs.iter().map(|run| {
        [
            run_link(&run.run),
            agent_of(run),
            html! { bdi { (run.user) } },
            badge(run.status),
            time(run.created),
        ]
    });
    viewer.page(paths::RUNS, "Runs", &html! {
        h1 { "Runs" }
        (table(["Run", "Agent", "For", "Status", "Started"], rows, "No run yet. Start one with `surety run`."))
        (more(paths::RUNS, page.next.as_ref()))
    })
}

pub fn run(viewer: &Viewer, run: &Run, is_own: bool, found: &Found) -> String {
    let here = paths::with(paths::RUN, &run.run);
    let machine = found
        .entries
        .iter()
        .rev()
        .find_map(|it| it.decision())
        .map(|input| trust(&input.workload.trust, run.assurance));
    let result = html! {
        @if let Some(why) = &run.reason { code { (why.code) } ": " bdi { (why.message) } }
        @if let Some(output) = &run.output { (lines(&preview(&serde_json::json!({"output": output})))) }
    };
    let mut about = vec![
        (
            "Run",
            html! { (run.run) @if let Some(parent) = &run.parent { small { "Started by " (run_link(parent)) } } },
        ),
        ("Definition", digest(run.digest)),
        ("Machine", machine.unwrap_or_else(|| html! { "No call has been decided." })),
    ];
    about.extend((run.reason.is_some() || run.output.is_some()).then_some(("Result", result)));
    viewer.page(paths::RUNS, run.agent.as_str(), &html! {
        h1 { (run.agent) " " (badge(run.status)) @if found.entries.iter().any(|it| it.entry.simulated) { " " (badge("simulated")) } }
        p.lead { "For " bdi { b { (run.user) } } ", on " code { (run.purpose) } ", since " (time(run.created)) "." }
        section.card {
            (facts(&about))
            div.buttons {
                @if let Some(wait) = &run.wait { a.button.primary href=(paths::with(paths::APPROVAL, &wait.id)) { "Open the " (wait.kind) } }
                @if is_own || viewer.sees_all { a.button href=(paths::with(paths::RECEIPT, &run.run)) { "Download the receipt" } }
                @if is_own || viewer.is_admin { (revoke(viewer, run, &here)) }
            }
        }
        (graph::decisions(viewer, run, found))
        h2 { "Timeline" }
        ol.timeline {
            @for opened in &found.entries {
                li id=(opened.entry.id) { (time(opened.entry.at)) div { (prose(&opened.tell(&found.names))) } }
            }
        }
        (more(&here, found.next))
    })
}

pub(crate) fn agent_of(run: &Run) -> Markup {
    html! { (run.agent) small { (run.purpose) } }
}

pub(crate) fn revoke(viewer: &Viewer, run: &Run, then: &str) -> Markup {
    html! { @if !run.status.has_ended() { (viewer.revoke("Revoke", ENDS_IT,Scope::Run, &run.run, then)) } }
}
