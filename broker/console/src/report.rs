//! What past decisions suggest.

use maud::html;
use surety_protocol::api::registry::Report;

use crate::pieces::{prose, table};
use crate::{Viewer, paths};

pub fn report(viewer: &Viewer, report: &Report) -> String {
    let unused = report
        .unused
        .iter()
        .map(|it| [html! { (it.agent) }, html! { code { (it.capability) } }, html! { (it.runs) }]);
    viewer.page(paths::REPORT, "Report", &html! {
        h1 { "Report" }
        p.lead { "From the decisions since " (viewer.time(report.since)) ". Nothing changes until an admin edits the project." }
        h2 { "Suggested rules" }
        @if report.suggestions.is_empty() { p.empty { "People's decisions show no pattern yet." } }
        @for it in &report.suggestions {
            section.card {
                h2 { (it.agent) " calling " (it.capability) }
                p { (it.approved) " approved, " (it.rejected) " rejected. " (prose(&it.advice)) }
                @if let Some(rule) = &it.rule { pre { (rule) } }
            }
        }
        h2 { "Granted and never used" }
        (table(["Agent", "Capability", "Runs that had it"], unused, "Every capability that runs were given has been used."))
    })
}
