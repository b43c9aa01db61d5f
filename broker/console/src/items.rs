//! What agents have kept for a user.

use maud::html;
use surety_protocol::api::item::ItemPage;

use crate::pieces::{badge, more, run_link, table};
use crate::{Viewer, paths};

const ERASES_IT: &str = "Its content is erased, and so is anything that agents made from it.";

pub fn items(viewer: &Viewer, page: &ItemPage) -> String {
    let rows = page.items.iter().map(|it| {
        [
            html! {
                @if it.closed { bdi { (it.name) } } @else { a href=(paths::with(paths::ITEM, &it.id)) { bdi { (it.name) } } }
                @if let Some(word) = it.unavailable_reason() { " " (badge(word)) }
                small { (it.kind) @if let Some(space) = &it.space { " in " (space) } }
                @if it.closed && !it.forgotten {
                    small { "It is still stored. " (if it.blocked { "Nobody can read it until a revocation is lifted." } else { "Nobody can ever read it again." }) }
                }
            },
            badge(it.class),
            html! {
                (it.agent) ", in " (run_link(&it.run))
                details { summary { "Its sources" } @for source in it.resources.iter().chain(&it.sources) { small { (source) } } }
            },
            viewer.time(it.expires),
            html! { @if !it.forgotten { (viewer.confirm("Forget", ERASES_IT, &paths::with(paths::FORGET, &it.id), &html! {})) } },
        ]
    });
    viewer.page(paths::ITEMS, "Memory", &html! {
        h1 { "Memory" }
        p.lead { "What agents have kept for you. No other user's run can read it." }
        (table(["Item", "Class", "Kept by", "Until", ""], rows, "No agent has kept anything for you."))
        (more(paths::ITEMS, page.next.as_ref()))
    })
}
