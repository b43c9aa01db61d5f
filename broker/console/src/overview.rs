//! Calls, denials and the time to approval, by day.

use std::time::Duration;

use maud::{Markup, html};
use surety_base::Timestamp;

use crate::pieces::table;
use crate::{Viewer, paths};

/// In the chart's own units.
const BAR_WIDTH: usize = 24;
const BAR_HEIGHT: u64 = 100;

pub struct Overview {
    /// Oldest first.
    pub days: Vec<Day>,
    /// Set when earlier approvals were too many to read.
    pub approvals_since: Option<Timestamp>,
}

pub struct Day {
    pub date: String,
    pub allowed: u64,
    pub denied: u64,
    /// Of those that were asked for on this day.
    pub approvals: usize,
    pub median_wait: Option<Duration>,
}

pub fn overview(viewer: &Viewer, Overview { days, approvals_since }: &Overview) -> String {
    let rows = days.iter().rev().map(|it| {
        [
            html! { (it.date) },
            html! { (it.allowed) },
            html! { (it.denied) },
            html! { (it.approvals) },
            html! { @if let Some(time) = it.median_wait { (duration(time.as_millis() as u64)) } },
        ]
    });
    viewer.page(paths::OVERVIEW, "Overview", &html! {
        h1 { "Overview" }
        p.lead {
            "The last " (days.len()) " days in " (viewer.zone.name()) ". Calls include the lookups that policies needed, and requests to models."
            @if let Some(since) = approvals_since { " Only approvals since " (viewer.time(*since)) " are counted." }
        }
        div.cards {
            (chart("Calls allowed", "allowed", days, |it| it.allowed, |count| count.to_string()))
            (chart("Calls denied", "denied", days, |it| it.denied, |count| count.to_string()))
            (chart("Median time to approval", "waited", days, |it| it.median_wait.map_or(0, |time| time.as_millis() as u64), duration))
        }
        (table(["Day", "Allowed", "Denied", "Approved", "Median"], rows, ""))
    })
}

fn chart(
    title: &str,
    class: &str,
    days: &[Day],
    value: impl Fn(&Day) -> u64,
    words: impl Fn(u64) -> String,
) -> Markup {
    let (most, width) = (days.iter().map(&value).max().unwrap_or(0), days.len() * BAR_WIDTH);
    html! {
        section.card {
            h2 { (title) }
            small { @if most == 0 { "None in these days" } @else { "At most " (words(most)) " in a day" } }
            svg class={ "chart " (class) } viewBox={ "0 0 " (width) " " (BAR_HEIGHT + 16) } role="img" aria-label={ (title) ", by day, as in the table below" } {
                @for (index, day) in days.iter().enumerate() {
                    @let height = (value(day).saturating_mul(BAR_HEIGHT)).div_ceil(most.max(1));
                    rect x=(index * BAR_WIDTH + 2) y=(BAR_HEIGHT - height) width=(BAR_WIDTH - 4) height=(height) { title { (day.date) ": " (words(value(day))) } }
                    text x=(index * BAR_WIDTH + BAR_WIDTH / 2) y=(BAR_HEIGHT + 13) { (day.date.rsplit('-').next().unwrap_or_default()) }
                }
                path d={ "M0 " (BAR_HEIGHT) "h" (width) } {}
            }
        }
    }
}

fn duration(millis: u64) -> String {
    match millis.div_ceil(1000) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}
