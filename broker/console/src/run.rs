//! One run.

use std::collections::BTreeMap;

use maud::{Markup, html};
use surety_protocol::{CallBrief, Interruption, Run, RunFilter, RunStatus, Transcript, preview};

use crate::approvals::request;
use crate::pieces::{badge, call, calls, digest, facts, lines, more, prose, run_link, trust};
use crate::{Asked, Found, Viewer, graph, paths, transcript};

pub struct RunContext {
    pub is_own: bool,
    pub may_settle: bool,
    pub asked: Option<Asked>,
    /// Those that took effect or may have, its sub-agents' included.
    pub actions: Vec<CallBrief>,
    /// Each with its idempotency key.
    pub unknown: Vec<(CallBrief, String)>,
    /// Its first page, if the viewer may read it.
    pub transcript: Option<Transcript>,
    /// The text of each policy that refused a call, by its name.
    pub policies: BTreeMap<String, String>,
    pub found: Found,
}

pub fn run(viewer: &Viewer, run: &Run, context: &RunContext) -> String {
    let RunContext { is_own, found, .. } = context;
    let machine = found.entries.iter().rev().find_map(|it| it.decision()).map(|input| {
        let page = paths::with(paths::WORKLOAD, &input.workload.id);
        html! { (trust(&input.workload.trust, run.assurance)) @if viewer.sees_all { a href=(page) { "Its workload" } } }
    });
    let result = html! {
        @if let Some(why) = &run.reason { bdi { (prose(&why.message)) } small { code { (why.code) } } }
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
    about.extend((!context.actions.is_empty()).then(|| ("Actions", calls(&context.actions))));
    let label = if run.status == RunStatus::Waiting { "Waits because" } else { "Result" };
    about.extend((run.reason.is_some() || run.output.is_some()).then_some((label, result)));
    viewer.page(paths::RUNS, run.agent.as_str(), &html! {
        h1 { (run.agent) " " (badge(run.status_word())) @if found.entries.iter().any(|it| it.entry.simulated) { " " (badge("simulated")) } }
        p.lead { "For " bdi { b { (run.user) } } ", on " code { (run.purpose) } ", since " (viewer.time(run.created)) "." }
        @if let Some(it) = &run.interruption { (interruption(viewer, run, it)) }
        @for (brief, key) in &context.unknown { (unknown_outcome(viewer, brief, key, context.may_settle)) }
        section.card {
            (facts(&about))
            @if let Some(asked) = &context.asked { (request(asked)) }
            div.buttons {
                @if let Some(wait) = &run.wait { a.button.primary href=(paths::with(paths::APPROVAL, &wait.id)) { "Open the " (wait.kind) } }
                @if *is_own || viewer.sees_all { a.button href=(paths::with(paths::RECEIPT, &run.run)) { "Download the receipt" } }
                @if (*is_own || viewer.is_admin) && !run.status.has_ended() { (cancel(viewer, run, &context.actions)) }
            }
        }
        @if let Some(page) = context.transcript.as_ref().filter(|it| !it.steps.is_empty()) { h2 { "Transcript" } (transcript::steps(&run.run, page)) }
        (graph::decisions(viewer, run, context))
        h2 { "Timeline" }
        ol.timeline {
            @for opened in &found.entries {
                li id=(opened.entry.id) { (viewer.time(opened.entry.at)) div { (prose(&opened.tell(&found.names))) } }
            }
        }
        (more(&paths::with(paths::RUN, &run.run), found.next))
    })
}

fn interruption(viewer: &Viewer, run: &Run, it: &Interruption) -> Markup {
    let by = html! { @if let Some(by) = &it.by { bdi { b { (by) } } } @else { "A person" } };
    let revocation =
        run.reason.as_ref().and_then(|why| why.rule.as_ref()).filter(|_| viewer.sees_all);
    html! {
        p.card.note role="status" {
            @match it.kind {
                RunFilter::Rejected => {
                    (by) " rejected "
                    @if let Some(id) = &it.approval { a href=(paths::with(paths::APPROVAL, id)) { "its call" } } @else { "such a call" }
                    ", and the run then " (run.status) "."
                },
                RunFilter::Cancelled => { (by) " cancelled this run." },
                _ => { @if let Some(id) = revocation { a href=(paths::with(paths::REVOCATION, id)) { "A revocation" } } @else { "A revocation" } " ended this run." },
            }
            @if let Some(words) = &it.comment { q { (words) } }
        }
    }
}

fn unknown_outcome(viewer: &Viewer, brief: &CallBrief, key: &str, may_settle: bool) -> Markup {
    let fields = html! {
        input type="hidden" name="step" value=(brief.step);
        label { "If it took effect: the service's reply as JSON, which the agent gets" textarea.code name="reply" rows="2" spellcheck="false" { (viewer.typed("reply").unwrap_or("{}")) } }
        div.buttons {
            button name="outcome" value="done" { "It took effect" }
            button name="outcome" value="unsent" { "It took no effect" }
        }
        small { "“No effect” frees the amount, so the same payment can be made again." }
    };
    html! {
        section.card.attention {
            h2 { "Nobody knows whether this call took effect" }
            (call(brief))
            p { "Look for it at the service, by its idempotency key: " code.key { (key) } }
            @if may_settle { (viewer.form(&paths::with(paths::SETTLE, &brief.run), &fields)) }
            @else { small { "An admin, or somebody else who resolves this purpose's calls, settles it." } }
        }
    }
}

fn cancel(viewer: &Viewer, run: &Run, actions: &[CallBrief]) -> Markup {
    let moves_money = actions.iter().any(|it| !it.amounts.is_empty());
    let fields = html! {
        @if !actions.is_empty() {
            div.alert role="note" {
                b { (if moves_money { "Money has moved, or may have." } else { "It has acted, or may have." }) } " Cancelling undoes none of this:"
                (calls(actions))
            }
        }
        label { "Reason" input name="reason" value=[viewer.typed("reason")]; }
    };
    let effect = "The run and its sub-agents end, and get no further credential. A call that it has made meanwhile is not undone.";
    viewer.confirm("Cancel the run", effect, &paths::with(paths::CANCEL, &run.run), &fields)
}
