//! A change that waits for a second person.

use maud::{Markup, html};
use surety_protocol::Part;
use surety_protocol::api::review::{ChangeUnderReview, RecentDecisions};

use crate::pieces::{digest, prose, run_link, table};
use crate::{Viewer, paths};

pub fn change(viewer: &Viewer, shown: &ChangeUnderReview, part: Part) -> String {
    let ChangeUnderReview { change, effect, warnings, lifts } = shown;
    let buttons = html! {
        div.buttons {
            @if part == Part::Decides { button.primary name="act" value="approve" { "Approve the change" } }
            button.danger name="act" value="reject" { (if part == Part::Decides { "Reject" } else { "Withdraw" }) }
        }
    };
    viewer.page(paths::INBOX, "A change", &html! {
        h1 { "A change " (digest(change.id)) }
        p.lead {
            "Proposed by " bdi { b { (change.by.as_deref().unwrap_or("somebody who was erased")) } } " at " (viewer.time(change.at))
            ". It lapses at " (viewer.time(change.expires)) "."
        }
        section.card {
            h2 { "Why it needs a second person" }
            ul { @for reason in &change.widens { li { (prose(reason)) } } }
            @if let Some(it) = lifts {
                p.note {
                    "The revocation of " (crate::incidents::target(it)) " was made at " (viewer.time(it.at)) "."
                    @if let Some(reason) = &it.reason { q { (reason) } }
                }
            }
            @for warning in warnings { p.alert role="note" { (prose(warning)) } }
        }
        @for file in &effect.diffs {
            section.card {
                h2 { bdi { (file.file) } }
                div.arguments { @for line in file.diff.split('\n') { div.added[line.starts_with('+')].removed[line.starts_with('-')] { (line) } } }
            }
        }
        @if let Some(decisions) = &effect.decisions { (changed(viewer, decisions)) }
        @if part != Part::Decides { p.empty { "Another person, who reviews changes, must approve it." } }
        @if part != Part::Watches { (viewer.form(&paths::with(paths::CHANGE, &change.id), &buttons)) }
    })
}

fn changed(viewer: &Viewer, decisions: &RecentDecisions) -> Markup {
    let rows = decisions.examples.iter().map(|it| [
        html! { (viewer.time(it.at)) @if let Some(run) = it.run.as_ref().filter(|_| viewer.sees_all) { small { (run_link(run)) } } },
        html! { code { (it.capability) } },
        prose(&it.in_force),
        prose(&it.proposed),
    ]);
    html! {
        h2 { (decisions.differing) " of " (decisions.compared) " recent decisions would have changed" }
        @if decisions.differing > 0 { (table(["When", "Call", "Now", "With it"], rows, "")) }
    }
}
