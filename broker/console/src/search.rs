//! A search's form, and the links to its other pages.

use std::collections::BTreeMap;
use std::fmt::Display;

use maud::{Markup, html};
use surety_protocol::Count;

use crate::paths;

/// A form's fields, by name, as they were typed.
pub type Fields = BTreeMap<String, String>;

/// Each one's name, label and type.
pub(crate) type Inputs<'a> = [(&'a str, &'a str, &'a str)];

pub(crate) const CONDITIONS: &Inputs = &[
    ("resource", "Resource or pattern", "text"),
    ("user", "User", "text"),
    ("agent", "Agent", "text"),
    ("digest", "Digest", "text"),
    ("since", "From", "date"),
    ("until", "To", "date"),
];
const CURSORS: [&str; 2] = ["before", "after"];

/// Conditions that came with a link and have no input are kept.
pub(crate) fn form(path: &str, typed: &Fields, first: &Markup, inputs: &Inputs) -> Markup {
    html! {
        form.card.search action=(path) role="search" {
            (first)
            @for (name, label, kind) in inputs {
                // A field for a date would drop a time.
                @let is_a_time = *kind == "date" && typed.get(*name).is_some_and(|it| it.len() > "2026-01-31".len());
                label { (label) input name=(name) type=(if is_a_time { "text" } else { kind }) value=[typed.get(*name)] autocapitalize="off"; }
            }
            @if let Some(issuer) = typed.get("issuer") { input type="hidden" name="issuer" value=(issuer); }
            button.primary { "Search" }
        }
    }
}

/// `blank` labels a first option that has no value.
pub(crate) fn select(
    name: &str,
    label: &str,
    chosen: Option<&str>,
    blank: Option<&str>,
    options: &[impl Display],
) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                @if let Some(blank) = blank { option value="" { (blank) } }
                @for option in options.iter().map(ToString::to_string) { option selected[chosen == Some(&option)] { (option) } }
            }
        }
    }
}

pub(crate) fn count(count: Count, one: &str) -> Markup {
    html! { p.count role="status" { (count) " " (one) @if count.rows != 1 || count.is_partial { "s" } } }
}

/// Each link's label and parameter, and its cursor if there is such a page.
pub(crate) fn pages(
    path: &str,
    typed: &Fields,
    links: [(&str, &str, Option<impl Display>); 2],
) -> Markup {
    let kept = typed.iter().filter(|(name, _)| !CURSORS.contains(&name.as_str()));
    let kept: Vec<_> = kept.map(|(name, value)| (name.as_str(), value.as_str())).collect();
    html! {
        div.buttons {
            @for ((label, name, cursor), rel) in links.into_iter().zip(["prev", "next"]) {
                @if let Some(cursor) = cursor {
                    a.button rel=(rel) href=(paths::query(path, &[&kept[..], &[(name, &cursor.to_string())]].concat())) { (label) }
                }
            }
        }
    }
}
