//! Searching runs.

use maud::{Markup, html};
use surety_base::{Refusal, excerpt};
use surety_protocol::{Run, RunFilter, RunPage};

use crate::pieces::{alert, badge, call, table};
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

/// Its latest payment, or else its resources.
pub(crate) fn object(run: &Run) -> Markup {
    html! {
        @if let Some(payment) = &run.payment {
            (call(payment))
            @if let Some(earlier @ 1..) = run.earlier_payments { small { "and " (earlier) " earlier" } }
        } @else { bdi { (excerpt(&run.resources.join(", "), 120)) } }
    }
}

pub(crate) fn state(run: &Run) -> Markup {
    html! { (badge(run.status_word())) @if let Some(by) = run.interruption.as_ref().and_then(|it| it.by.as_ref()) { small { "by " bdi { (by) } } } }
}
