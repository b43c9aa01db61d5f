//! Searching approvals and questions.

use maud::html;
use surety_base::{Refusal, WaitId, excerpt};
use surety_protocol::{Count, Part, Wait, WaitFilter};

use crate::briefing::marks;
use crate::pieces::{alert, badge, table};
use crate::{Briefing, Fields, Viewer, paths, search};

pub struct Listed {
    pub wait: Wait,
    pub briefing: Briefing,
    /// Of the call that used it.
    pub outcome: Option<String>,
}

pub struct WaitResults {
    pub waits: Vec<Listed>,
    pub count: Count,
    pub previous: Option<WaitId>,
    pub next: Option<WaitId>,
}

pub fn waits(viewer: &Viewer, typed: &Fields, found: Result<&WaitResults, &Refusal>) -> String {
    let chosen = |name| typed.get(name).map(String::as_str);
    let selects = html! {
        (search::select("status", "Status", chosen("status"), None, WaitFilter::ALL))
        label {
            "Your part"
            select name="part" {
                option value="" { "any" }
                @for (part, words) in [(Part::Decides, "you decide"), (Part::Answers, "you answer"), (Part::Waits, "you wait")] {
                    option value=(part) selected[chosen("part") == Some(part.as_str())] { (words) }
                }
            }
        }
    };
    viewer.page(paths::APPROVALS, "Approvals", &html! {
        h1 { "Approvals" }
        (search::form(paths::APPROVALS, typed, &selects, search::CONDITIONS))
        @match found {
            Err(why) => (alert(why)),
            Ok(page) => {
                @let rows = page.waits.iter().map(|Listed { wait, briefing, outcome }| [
                    html! { a href=(paths::with(paths::APPROVAL, &wait.id)) { (excerpt(briefing.title(wait), 100)) } small { (wait.agents.last().map_or("", |it| it.as_str())) } },
                    html! { b.money { (briefing.amounts.join(" and ")) } small { bdi { (excerpt(&briefing.resources.join(", "), 120)) } } },
                    html! { bdi { (wait.user) } },
                    html! { @if let Some(outcome) = outcome { "approved, then " (badge(outcome)) } @else { (badge(wait.status)) } " " (marks(wait)) },
                    viewer.time(wait.created),
                ]);
                (search::count(page.count, "request"))
                (table(["Request", "What", "For", "Status", "Asked"], rows, if page.next.is_some() { "No match so far. The next page may have one." } else { "No request matches." }))
                (search::pages(paths::APPROVALS, typed, [("Previous", "before", page.previous.as_ref()), ("Next", "after", page.next.as_ref())]))
            }
        }
    })
}
