//! The waits that concern the viewer, by what they can do about each.

use maud::{Markup, html};
use surety_base::{WaitId, excerpt};
use surety_protocol::Wait;

use crate::briefing::marks;
use crate::pieces::time;
use crate::{Briefing, Viewer, paths};

const LINES_SHOWN: usize = 4;

/// The viewer's part in a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Decides,
    Answers,
    HasVoted,
    /// They brought the call about.
    Waits,
    Watches,
}

pub struct Listed {
    pub wait: Wait,
    pub briefing: Briefing,
    pub part: Part,
}

pub fn inbox(viewer: &Viewer, waits: &[Listed], everybodys: bool, next: Option<&WaitId>) -> String {
    let sections: [(_, &[_]); 4] = [
        ("For you to decide", &[Part::Decides]),
        ("Questions for you", &[Part::Answers]),
        ("You are waiting for", &[Part::Waits, Part::HasVoted]),
        ("For others to decide", &[Part::Watches]),
    ];
    viewer.page(paths::INBOX, "Inbox", &html! {
        h1 { "Inbox" }
        @if waits.is_empty() { p.empty { "Nothing waits for you. Calls that need your approval or answer will be here." } }
        @for (heading, parts) in sections {
            @let own: Vec<_> = waits.iter().filter(|it| parts.contains(&it.part)).collect();
            @if !own.is_empty() {
                section { h2 { (heading) " " span.badge { (own.len()) @if next.is_some() { " on this page" } } } div.cards { @for it in own { (card(it)) } } }
            }
        }
        div.buttons {
            @if let Some(next) = next {
                a.button rel="next" href=(paths::query(paths::INBOX, &[("from", next.as_str()), ("all", &everybodys.to_string())])) { "More" }
            }
            @if viewer.sees_all && !everybodys { a.button href=(paths::query(paths::INBOX, &[("all", "true")])) { "Show everybody's" } }
        }
    })
}

fn card(Listed { wait, briefing, .. }: &Listed) -> Markup {
    html! {
        a.card href=(paths::with(paths::APPROVAL, &wait.id)) {
            h3 { (excerpt(briefing.title(wait), 100)) " " (marks(wait)) }
            p { (briefing.sentence(wait)) }
            div.arguments.brief { @for line in wait.preview.iter().take(LINES_SHOWN) { div { (excerpt(line, 200)) } } }
            small {
                @if wait.preview.len() > LINES_SHOWN { "And " (wait.preview.len() - LINES_SHOWN) " more arguments. " }
                code { (wait.capability) } " · until " (time(wait.expires))
            }
        }
    }
}
