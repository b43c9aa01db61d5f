//! What several pages show.

use std::collections::BTreeMap;
use std::fmt::Display;

use maud::{Markup, html};
use surety_base::{Assurance, Digest, Refusal, RunId, Timestamp, Trust};
use surety_protocol::Scope;

use crate::{Viewer, paths};

/// Its word is also its class.
pub(crate) fn badge(word: impl Display) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

pub(crate) fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (format!("{at:.19}", at = at.to_string()).replace('T', " ")) " UTC" } }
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

/// Each field's name, label and type, with what was typed.
pub(crate) fn search_fields(
    fields: &[(&str, &str, &str)],
    typed: &BTreeMap<String, String>,
) -> Markup {
    html! { @for (name, label, kind) in fields { label { (label) input name=(name) type=(kind) value=[typed.get(*name)] autocapitalize="off"; } } }
}

/// The same search, from another place.
pub(crate) fn search_from(
    path: &str,
    typed: &BTreeMap<String, String>,
    cursor: &str,
    place: &str,
) -> String {
    let kept = typed
        .iter()
        .filter(|(name, _)| *name != cursor)
        .map(|(name, value)| (name.as_str(), value.as_str()));
    paths::query(path, &kept.chain([(cursor, place)]).collect::<Vec<_>>())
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

    pub(crate) fn revoke(
        &self,
        label: &str,
        effect: &str,
        scope: Scope,
        target: impl Display,
        then: &str,
    ) -> Markup {
        self.confirm(
            label,
            effect,
            paths::REVOKE,
            &html! {
                input type="hidden" name="scope" value=(scope);
                input type="hidden" name="target" value=(target);
                input type="hidden" name="then" value=(then);
                label { "Reason" input name="reason" maxlength="120"; }
            },
        )
    }
}
