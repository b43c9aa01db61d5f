//! What is around every page.

use maud::{DOCTYPE, Markup, html};
use surety_base::{Name, Refusal, visible};
use surety_protocol::Zone;
use surety_protocol::api::admin::Account;

use crate::pieces::{alert, prose};
use crate::{Fields, paths};

pub struct Viewer {
    pub account: Account,
    pub sees_all: bool,
    pub is_admin: bool,
    /// Whether they may revoke anything, and lift revocations.
    pub responds: bool,
    pub zone: Zone,
    /// Why the form that they have just sent was refused, and what they had typed in it.
    pub refused: Option<(Refusal, Fields)>,
    /// Every form carries it.
    pub form_token: String,
    /// Whether the tenant accepts a simulator.
    pub simulated: bool,
}

impl Viewer {
    /// `section` is the path of the tab that the page belongs to.
    pub(crate) fn page(&self, section: &str, title: &str, content: &Markup) -> String {
        let sees_incidents = self.sees_all || self.responds;
        let tabs = [
            (paths::INBOX, "Inbox", true),
            (paths::APPROVALS, "Approvals", true),
            (paths::RUNS, "Runs", true),
            (paths::AUTHORITY, "My authority", true),
            (paths::ITEMS, "Memory", true),
            (paths::AGENTS, "Agents", true),
            (paths::OVERVIEW, "Overview", self.sees_all),
            (paths::LEDGER, "Ledger", self.sees_all),
            (paths::REPORT, "Report", self.sees_all),
            (paths::WORKLOADS, "Workloads", sees_incidents),
            (paths::INCIDENTS, "Incidents", sees_incidents),
        ];
        let body = html! {
            @if self.simulated {
                p.banner role="note" { b { "Simulated hardware." } " This tenant accepts evidence that proves nothing about a machine." }
            }
            header {
                a.brand href=(paths::INBOX) { img src=(paths::ICON) alt=""; "Surety" }
                nav {
                    @for (path, name, _) in tabs.into_iter().filter(|(.., is_shown)| *is_shown) {
                        a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                    }
                }
                (self.form(paths::SIGN_OUT, &html! {
                    span.who { bdi { (self.account.subject) } " · " (self.account.tenant) }
                    a.who href=(paths::TIME_ZONE) title="Change the time zone" { (self.zone.name()) }
                    button.quiet { "Sign out" }
                }))
            }
            main { @if let Some((why, _)) = &self.refused { (alert(why)) } (content) }
        };
        document(title, &body)
    }

    /// What they had typed in this field of a form that was refused.
    pub(crate) fn typed(&self, name: &str) -> Option<&str> {
        self.refused.as_ref()?.1.get(name).map(String::as_str)
    }

    pub(crate) fn form(&self, action: &str, fields: &Markup) -> Markup {
        form(&self.form_token, action, fields)
    }
}

fn form(token: &str, action: &str, fields: &Markup) -> Markup {
    html! { form method="post" action=(action) { input type="hidden" name="form_token" value=(token); (fields) } }
}

pub fn time_zone(viewer: &Viewer) -> String {
    viewer.page("", "Time zone", &html! {
        h1 { "Time zone" }
        p.lead { "This browser will show times, and read the dates that you search for, in this zone." }
        section.card.narrow {
            (viewer.form(paths::TIME_ZONE, &html! {
                label { "Zone" input name="zone" list="zones" placeholder=(viewer.zone.name()) value=[viewer.typed("zone")] required autocapitalize="off"; }
                datalist #zones { @for name in Zone::all_names() { option value=(name) {} } }
                button.primary { "Use this zone" }
            }))
        }
    })
}

pub fn sign_in(issuers: &[Name], then: &str, notice: Option<&str>) -> String {
    alone(
        "Sign in",
        &html! {
            p { (notice.unwrap_or("Approve what agents ask for, and see what they did on whose authority.")) }
            @for issuer in issuers {
                a.button.primary href=(paths::query(&paths::with(paths::SIGN_IN, issuer), &[("then", then)])) { "Sign in with " (issuer) }
            }
            @if issuers.is_empty() { p { (prose("No issuer of this broker has a `client_id`. Its operator sets one in `broker.toml`.")) } }
        },
    )
}

/// With the `form_token` of a session, it offers to end that.
pub fn problem(why: &Refusal, form_token: Option<&str>) -> String {
    alone(
        "That did not work",
        &html! {
            (alert(why))
            div.buttons {
                a.button href=(paths::INBOX) { "Go to the inbox" }
                @if let Some(token) = form_token { (form(token, paths::SIGN_OUT, &html! { button { "Sign out" } })) }
            }
        },
    )
}

fn alone(title: &str, content: &Markup) -> String {
    document(
        title,
        &html! { main.alone { div.card { p.brand { img src=(paths::ICON) alt=""; "Surety" } h1 { (title) } (content) } } },
    )
}

/// Invisible characters are spelled out here, in the whole page, so that no field can be forgotten.
fn document(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Surety" }
                link rel="stylesheet" href=(paths::STYLE);
                link rel="icon" href=(paths::ICON);
            }
            body { (body) }
        }
    };
    visible(&page.into_string())
}
