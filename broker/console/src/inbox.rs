//! What needs the viewer, and what they are waiting for.

use maud::{Markup, html};
use surety_base::excerpt;
use surety_protocol::api::review::ProposedChange;
use surety_protocol::{CallBrief, Part};

use crate::briefing::marks;
use crate::pieces::{call, prose};
use crate::{Listed, Viewer, paths};

const LINES_SHOWN: usize = 4;

#[derive(Default)]
pub struct Inbox {
    pub to_decide: Section<Listed>,
    pub to_answer: Section<Listed>,
    pub awaited: Section<Listed>,
    pub to_settle: Section<Unknown>,
    /// Of the viewer's own runs, which somebody else must settle.
    pub own_unknown: Section<Unknown>,
    pub to_review: Vec<ProposedChange>,
    pub own_changes: Vec<ProposedChange>,
    /// Whether there was more than the broker reads for one page.
    pub is_partial: bool,
    /// What came of the form that led here.
    pub news: Option<&'static str>,
}

pub struct Section<T> {
    pub count: usize,
    /// The first of them.
    pub shown: Vec<T>,
}

pub struct Unknown {
    pub call: CallBrief,
    pub user: String,
    pub idempotency_key: String,
}

impl<T> Default for Section<T> {
    fn default() -> Self {
        Self { count: 0, shown: Vec::new() }
    }
}

pub fn inbox(viewer: &Viewer, inbox: &Inbox) -> String {
    let Inbox {
        to_decide, to_answer, awaited, to_settle, own_unknown, to_review, own_changes, ..
    } = inbox;
    let waits =
        |it: &Section<Listed>| html! { @for listed in &it.shown { (wait_card(viewer, listed)) } };
    let unknown =
        |it: &Section<Unknown>| html! { @for unknown in &it.shown { (unknown_card(unknown)) } };
    let changes =
        |all: &[ProposedChange]| html! { @for change in all { (change_card(viewer, change)) } };
    let rest = |it: &Section<Listed>, part: Part| {
        html! {
            @if it.count > it.shown.len() { a.button href=(paths::query(paths::APPROVALS, &[("part", part.as_str())])) { "Search all " (it.count) } }
        }
    };
    let later = html! { @if to_settle.count > to_settle.shown.len() { small { "Older ones follow as these are settled." } } };
    let sections = [
        ("Unknown outcomes to settle", to_settle.count, unknown(to_settle), later),
        ("For you to decide", to_decide.count, waits(to_decide), rest(to_decide, Part::Decides)),
        ("Changes to review", to_review.len(), changes(to_review), html! {}),
        ("Questions for you", to_answer.count, waits(to_answer), rest(to_answer, Part::Answers)),
        (
            "You are waiting for",
            awaited.count + own_unknown.count + own_changes.len(),
            html! { (unknown(own_unknown)) (changes(own_changes)) (waits(awaited)) },
            rest(awaited, Part::Waits),
        ),
    ];
    viewer.page(paths::INBOX, "Inbox", &html! {
        h1 { "Inbox" }
        @if let Some(news) = inbox.news { p.card role="status" { (news) } }
        @if sections.iter().all(|(_, count, ..)| *count == 0) { p.empty { "Nothing waits for you. Calls that need your approval or answer will be here." } }
        @for (heading, count, cards, footer) in sections {
            @if count > 0 { section { h2 { (heading) " " span.badge { (count) @if inbox.is_partial { " or more" } } } div.cards { (cards) } (footer) } }
        }
    })
}

fn wait_card(viewer: &Viewer, Listed { wait, briefing, .. }: &Listed) -> Markup {
    html! {
        a.card href=(paths::with(paths::APPROVAL, &wait.id)) {
            h3 { (excerpt(briefing.title(wait), 100)) " " (marks(wait)) }
            p { (briefing.sentence(wait)) }
            div.arguments.brief { @for line in wait.preview.iter().take(LINES_SHOWN) { div { (excerpt(line, 200)) } } }
            small {
                @if wait.preview.len() > LINES_SHOWN { "And " (wait.preview.len() - LINES_SHOWN) " more arguments. " }
                code { (wait.capability) } " · until " (viewer.time(wait.expires))
            }
        }
    }
}

fn unknown_card(it: &Unknown) -> Markup {
    html! {
        a.card.attention href=(paths::with(paths::RUN, &it.call.run)) {
            h3 { "A call for " bdi { (it.user) } " may or may not have taken effect" }
            (call(&it.call))
            small { "Idempotency key " code { (it.idempotency_key) } }
        }
    }
}

fn change_card(viewer: &Viewer, change: &ProposedChange) -> Markup {
    html! {
        a.card href=(paths::with(paths::CHANGE, &change.id)) {
            h3 { "A change from " bdi { (change.by.as_deref().unwrap_or("somebody who was erased")) } }
            p { (prose(&excerpt(&change.widens.join("; "), 300))) "." }
            small { "until " (viewer.time(change.expires)) }
        }
    }
}
