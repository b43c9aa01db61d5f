//! Searching the ledger.

use maud::html;
use surety_base::Refusal;
use surety_ledger::{Names, Opened};
use surety_protocol::api::audit::Parties;

use crate::pieces::{alert, badge, prose, run_link, table};
use crate::search::{self, Inputs};
use crate::{Fields, Viewer, paths};

const MORE_CONDITIONS: &Inputs =
    &[("run", "Run", "text"), ("workload", "Workload", "text"), ("kind", "Kind", "text")];

pub struct Found {
    pub entries: Vec<Opened>,
    pub names: Names,
    pub next: Option<u64>,
}

pub struct LedgerResults {
    /// Newest first, each with who acted in its run.
    pub entries: Vec<(Opened, Option<Parties>)>,
    pub names: Names,
    pub newer: Option<u64>,
    pub older: Option<u64>,
}

pub fn ledger(viewer: &Viewer, typed: &Fields, found: Result<&LedgerResults, &Refusal>) -> String {
    viewer.page(paths::LEDGER, "Ledger", &html! {
        h1 { "Ledger" }
        (search::form(paths::LEDGER, typed, &html! {}, &[search::CONDITIONS, MORE_CONDITIONS].concat()))
        @match found {
            Err(why) => (alert(why)),
            Ok(found) => {
                @let rows = found.entries.iter().map(|(it, parties)| [
                    html! { (viewer.time(it.entry.at)) small { "position " (it.position) } },
                    html! { @if let Some(parties) = parties { span.name { (parties.agent) } small { "for " bdi { (parties.user) } } } },
                    html! {
                        (prose(&it.tell(&found.names)))
                        small { @if it.entry.simulated { (badge("simulated")) " " } @if let Some(run) = &it.entry.run { (run_link(run)) } }
                    },
                ]);
                (table(["When", "Who", "What"], rows, if found.older.is_some() { "No match so far. Older entries may have one." } else { "No entry matches." }))
                (search::pages(paths::LEDGER, typed, [("Newer", "after", found.newer), ("Older", "before", found.older)]))
            }
        }
    })
}
