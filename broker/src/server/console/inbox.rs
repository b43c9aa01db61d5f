//! Gathering what needs a user.

use std::ops::ControlFlow;

use axum::response::Html;
use serde::Deserialize;
use surety_console::{Inbox, Section, Unknown};
use surety_protocol::{Part, WaitKind, WaitQuery};
use surety_store::Direction;

use super::Page;
use super::session::Session;
use super::waits::listed;
use crate::Broker;
use crate::execution::waits::part_of;
use crate::failure::Result;
use crate::identity::users::SignedIn;
use crate::paging::scan;
use crate::server::extract::Parameters;
use crate::server::routes::Shared;

/// In each section.
const MOST_SHOWN: usize = 24;

#[derive(Deserialize)]
pub(super) struct Arrival {
    change: Option<String>,
}

pub(super) async fn inbox(
    broker: Shared,
    it: Session,
    Parameters(arrival): Parameters<Arrival>,
) -> Page {
    let news = arrival.change.map(|word| match word.as_str() {
        "approved" => "You approved the change. It is in force.",
        "rejected" => "The change was rejected. Nothing has changed.",
        _ => {
            "That change no longer waits. It has been approved or rejected already, or has lapsed."
        }
    });
    let mut inbox = Inbox { news, ..Inbox::default() };
    add_waits(&broker, &it.user, &mut inbox).await?;
    add_unknown_outcomes(&broker, &it.user, &mut inbox).await?;
    for (change, part) in broker.admin.reviews.concerning(&it.user).await? {
        if part == Part::Decides { &mut inbox.to_review } else { &mut inbox.own_changes }
            .push(change);
    }
    Ok(Html(surety_console::inbox(&it.viewer, &inbox)))
}

async fn add_waits(broker: &Broker, user: &SignedIn, inbox: &mut Inbox) -> Result<()> {
    let waits = broker
        .audit
        .search
        .waits(user, WaitKind::ALL, &WaitQuery::default())
        .await?
        .of_own_runs_and_roles();
    let [mut to_decide, mut to_answer, mut awaited] = [(); 3].map(|()| Section::default());
    let gave_up_at = scan(&waits, None, Direction::Onward, |found| {
        match part_of(user, &found.0, &found.1) {
            Part::Decides => add(&mut to_decide, || found.clone()),
            Part::Answers => add(&mut to_answer, || found.clone()),
            Part::Waits | Part::HasVoted => add(&mut awaited, || found.clone()),
            _ => {}
        }
        ControlFlow::Continue(())
    })
    .await?;
    inbox.is_partial |= gave_up_at.is_some();
    for (section, Section { count, shown }) in [
        (&mut inbox.to_decide, to_decide),
        (&mut inbox.to_answer, to_answer),
        (&mut inbox.awaited, awaited),
    ] {
        *section = Section { count, shown: listed(broker, shown).await? };
    }
    Ok(())
}

async fn add_unknown_outcomes(broker: &Broker, user: &SignedIn, inbox: &mut Inbox) -> Result<()> {
    let (views, (runs, has_more)) =
        (&broker.execution.views, broker.audit.search.unsettled_runs(user).await?);
    inbox.is_partial |= has_more;
    for run in runs {
        let section = match views.may_settle(user, &run).await? {
            true => &mut inbox.to_settle,
            false if user.is(&run.spec.user.person) => &mut inbox.own_unknown,
            false => continue,
        };
        for (call, idempotency_key) in views.unknown_outcomes(&run).await? {
            add(section, || Unknown { call, idempotency_key, user: run.subject.clone() });
        }
    }
    Ok(())
}

fn add<T>(section: &mut Section<T>, item: impl FnOnce() -> T) {
    section.count += 1;
    section.shown.extend((section.count <= MOST_SHOWN).then(item));
}
