//! What a run's model said, and what each call returned.

use maud::{Markup, html};
use surety_base::{RunId, excerpt};
use surety_protocol::{Transcript, preview};

use crate::pieces::{badge, more, prose, run_link};
use crate::{Viewer, paths};

/// Of each text. `runs show --transcript` gives all of it.
const MOST_CHARS: usize = 8000;

pub fn transcript(viewer: &Viewer, run: &RunId, page: &Transcript) -> String {
    viewer.page(paths::RUNS, "Transcript", &html! {
        h1 { "Transcript" }
        p.lead { "Of " (run_link(run)) "." }
        @if page.steps.is_empty() { p.empty { "No further step has ended." } } @else { (steps(run, page)) }
    })
}

pub(crate) fn steps(run: &RunId, page: &Transcript) -> Markup {
    html! {
        ol.timeline.transcript {
            @for step in &page.steps {
                li {
                    small { "Step " (step.step) }
                    div.note {
                        code { (step.capability) } @if step.said.is_some() { " " span.badge { "written by a model" } }
                        @if let Some(arguments) = &step.arguments { small { (excerpt(&preview(arguments).join(", "), 500)) } }
                        @match step.said.as_deref() {
                            Some("") => small { "It gave no text, as when it only asks for calls." },
                            Some(said) => q { (excerpt(said, MOST_CHARS)) },
                            None => {},
                        }
                        @if let Some(reply) = &step.reply { pre.arguments { (excerpt(reply, MOST_CHARS)) } }
                        @if let Some(why) = &step.failure { div { (badge("failed")) " " bdi { (prose(&excerpt(&why.message, MOST_CHARS))) } } }
                        @else if step.withheld { small { "The output rules withhold its text from you." } }
                    }
                }
            }
        }
        (more(&paths::with(paths::TRANSCRIPT, run), page.next))
    }
}
