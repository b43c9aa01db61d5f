//! What several pages show.

use std::fmt::Display;

use maud::{Markup, html};
use surety_base::{Assurance, Digest, Refusal, RunId, Timestamp, Trust, excerpt};
use surety_protocol::authority::Authority;
use surety_protocol::{CallBrief, Scope};

use crate::{Viewer, paths};

/// Its word is also its class.
pub(crate) fn badge(word: impl Display) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

pub(crate) fn digest(digest: Digest) -> Markup {
    html! { code title=(digest) { (format!("{:.12}…", digest.to_hex())) } }
}

pub(crate) fn run_link(id: &RunId) -> Markup {
    html! { a href=(paths::with(paths::RUN, id)) { (id) } }
}

/// Names between backticks are set as code. What is between quotes is somebody's own text, and stays as it is.
pub(crate) fn prose(text: &str) -> Markup {
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some((plain, marked)) =
        rest.find(['`', '"']).and_then(|start| rest.split_at_checked(start))
    {
        let (is_name, mut escaped) = (marked.starts_with('`'), false);
        let closes = |&(_, c): &(usize, char)| {
            let was_escaped = escaped;
            escaped = c == '\\' && !was_escaped;
            marked.starts_with(c) && !was_escaped
        };
        let end =
            marked.char_indices().skip(1).find(closes).map_or(marked.len(), |(end, _)| end + 1);
        let part;
        (part, rest) = marked.split_at_checked(end).unwrap_or((marked, ""));
        parts.push(html! { (plain) @if is_name { code { (part.trim_matches('`')) } } @else { bdi { (part) } } });
    }
    html! { @for part in parts { (part) } (rest) }
}

/// A refusal's advice for the command line, which follows its cause, is of no use on a page.
pub(crate) fn alert(why: &Refusal) -> Markup {
    let advice = ["`surety ", "`--"].iter().filter_map(|start| why.message.find(start)).min();
    let cause = advice.and_then(|at| why.message.get(..why.message.get(..at)?.rfind([';', ':'])?));
    html! { p.alert role="alert" { (prose(cause.unwrap_or(&why.message))) "." small { code { (why.code) } } } }
}

pub(crate) fn lines(lines: &[String]) -> Markup {
    html! { div.arguments { @for line in lines { div { (line) } } @if lines.is_empty() { "None" } } }
}

pub(crate) fn trust(trust: &Trust, assurance: Assurance) -> Markup {
    html! {
        @if trust.simulated { (badge("simulated")) " " }
        (trust.platform) ", measurement " code title=(trust.measurement) { (format!("{:.12}…", trust.measurement)) }
        small {
            (if trust.memory_encrypted { "Memory is encrypted. " } else { "Memory is not encrypted. " })
            (if trust.host_trusted { "The host is not ruled out." } else { "The host is ruled out." })
            @if assurance == Assurance::Contained { b { " Contained: this machine runs processes, which only its kernel confines." } }
            @if assurance == Assurance::Gateway { b { " Only the gateway is attested, and not the agent behind it." } }
        }
    }
}

pub(crate) fn facts(pairs: &[(&str, Markup)]) -> Markup {
    html! { dl { @for (name, value) in pairs { dt { (name) } dd { (value) } } } }
}

/// On a narrow screen each row becomes a card, with the headings as labels.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() { p.empty { (prose(if_empty)) } } @else {
            table {
                thead { tr { @for heading in headings { th { (heading) } } } }
                tbody { @for row in rows { tr { @for (heading, cell) in headings.iter().zip(row) { td data-label=(heading) { div { (cell) } } } } } }
            }
        }
    }
}

pub(crate) fn codes(names: impl IntoIterator<Item = impl Display>) -> Markup {
    html! { @for (index, name) in names.into_iter().enumerate() { @if index > 0 { ", " } code { (name) } } }
}

/// How much, on what, and what came of it.
pub(crate) fn call(call: &CallBrief) -> Markup {
    html! {
        @if !call.amounts.is_empty() { b.money { (call.amounts.join(" and ")) } " " }
        (badge(&call.outcome))
        small { code { (call.capability) } @if !call.resources.is_empty() { " on " bdi { (excerpt(&call.resources.join(", "), 200)) } } }
    }
}

pub(crate) fn calls(calls: &[CallBrief]) -> Markup {
    html! { ul.calls { @for it in calls { li { (call(it)) } } } }
}

/// What a delegation allows.
pub(crate) fn allowance(viewer: &Viewer, authority: &Authority) -> Markup {
    html! {
        "May call " @if authority.capabilities.is_empty() { "nothing" } (codes(&authority.capabilities))
        @if !authority.resources.is_empty() { " on " (codes(&authority.resources)) }
        small {
            @for (name, most) in &authority.limits { code { (name) } " up to " (most) ". " }
            @for (name, fields) in &authority.fields { "Of " code { (name) } ", only " (codes(&fields.0)) ". " }
            @for list in &authority.hours { "Only during " (codes(list)) ". " }
            "Data up to " (authority.clearance) ". Until " (viewer.time(authority.expires)) "."
        }
    }
}

pub(crate) fn more(path: &str, next: Option<impl Display>) -> Markup {
    html! { @if let Some(next) = next { p { a.button rel="next" href=(paths::query(path, &[("from", &next.to_string())])) { "More" } } } }
}

impl Viewer {
    /// A button that asks once more before it acts.
    pub(crate) fn confirm(
        &self,
        label: &str,
        effect: &str,
        action: &str,
        fields: &Markup,
    ) -> Markup {
        html! {
            details.confirm {
                summary.button.danger { (label) }
                (self.form(action, &html! { p { (effect) } (fields) button.danger.primary { "Yes, " (label.to_lowercase()) } }))
            }
        }
    }

    pub(crate) fn time(&self, at: Timestamp) -> Markup {
        html! { time datetime=(at) { (self.zone.clock(at)) } }
    }
}

/// It leads to a preview, and revokes nothing yet.
pub(crate) fn revoke_link(label: &str, scope: Scope, target: impl Display) -> Markup {
    let address =
        paths::query(paths::REVOKE, &[("scope", scope.as_str()), ("target", &target.to_string())]);
    html! { a.button.danger href=(address) { (label) "…" } }
}
