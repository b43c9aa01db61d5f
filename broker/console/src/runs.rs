//! Searching runs.

use maud::{Markup, html};
use surety_base::{Refusal, excerpt};
use surety_protocol::{Run, RunFilter, RunPage};

use crate::pieces::{alert, badge, calls, table};
use crate::{Fields, Viewer, paths, search};

pub fn runs(viewer: &Viewer, typed: &Fields, found: Result<&RunPage, &Refusal>) -> String {
    let status = search::select(
        "status",
        "Status",
        typed.get("status").map(String::as_str),
        Some("any"),
        RunFilter::ALL,
    );
    viewer.page(paths::RUNS, "Runs", &html! {
        h1 { "Runs" }
        (search::form(paths::RUNS, typed, &status, search::CONDITIONS))
        @match found {
            Err(why) => (alert(why)),
            Ok(page) => {
                @let rows = page.runs.iter().map(|run| [link(run), object(run), html! { bdi { (run.user) } }, state(run), viewer.time(run.created)]);
                @let none = match (&page.next, typed.is_empty()) {
                    (Some(_), _) => "No match so far. Older runs may have one.",
                    (None, true) => "No run yet.",
                    (None, false) => "No run matches.",
                };
                (search::count(page.count, "run"))
                (table(["Run", "What", "For", "Status", "Started"], rows, none))
                (search::pages(paths::RUNS, typed, [("Newer", "after", page.previous.as_ref()), ("Older", "before", page.next.as_ref())]))
            }
        }
    })
}

pub(crate) fn link(run: &Run) -> Markup {
    html! { a href=(paths::with(paths::RUN, &run.run)) title=(run.run) { (run.agent) } small { (run.purpose) } }
}

/// Its payments, or else its resources.
pub(crate) fn object(run: &Run) -> Markup {
    html! {
        @if run.payments.is_empty() { bdi { (excerpt(&run.resources.join(", "), 120)) } } @else { (calls(&run.payments)) }
        @if run.has_more_payments { small { "It has further calls." } }
    }
}

pub(crate) fn state(run: &Run) -> Markup {
    let by = run.interruption.as_ref().and_then(|it| Some((it.kind, it.by.as_ref()?)));
    html! { (badge(run.status_word())) @if let Some((kind, by)) = by { small { (kind) " by " bdi { (by) } } } }
}
