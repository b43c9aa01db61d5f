//! A run's events, as server-sent events.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use surety_base::RunId;
use surety_protocol::RunEvent;
use tokio::time::Instant;

use super::admission::Ticket;
use super::extract::{Id, malformed};
use super::routes::Shared;
use crate::execution::views::events::{Cursor, Events};
use crate::failure::Result;
use crate::identity::users::SignedIn;

/// The follower then connects again, so that its token is checked again.
const LONGEST_STREAM: Duration = Duration::from_secs(20);
const RECONNECT_AFTER: Duration = Duration::from_millis(100);

pub(super) async fn follow(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    request: Request,
) -> Result<Response> {
    let last = request
        .headers()
        .get("last-event-id")
        .map(|it| String::from_utf8_lossy(it.as_bytes()).parse());
    let cursor: Cursor = last.transpose().map_err(malformed)?.unwrap_or_default();
    // Read before the reply begins, so that a refusal has its own status.
    let first = broker.execution.views.events(&user, &id, &cursor, Duration::ZERO).await?;
    // The stream keeps the request's place among those that wait.
    let held = Arc::new((broker, user, id, request.extensions().get::<Ticket>().cloned()));
    let end = Instant::now() + LONGEST_STREAM;
    let later = stream::unfold(cursor_after(&first), move |cursor| {
        let held = held.clone();
        async move {
            let ((broker, user, id, _), left) =
                (&*held, end.checked_duration_since(Instant::now())?);
            let new = broker.execution.views.events(user, id, &cursor?, left).await.ok()?;
            let cursor = cursor_after(&new);
            Some((new, cursor))
        }
    });
    let events = stream::iter([first]).chain(later).flat_map(|new| stream::iter(new.events));
    let events = events.map(|(event, id)| Event::default().id(id).json_data(event));
    let opening = stream::iter([Ok(Event::default().retry(RECONNECT_AFTER))]);
    // Otherwise nginx holds the events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(opening.chain(events))).into_response())
}

/// `None` if the stream is over: the run has ended, the time is up, or the broker is stopping.
fn cursor_after(new: &Events) -> Option<Cursor> {
    new.events
        .last()
        .filter(|(event, _)| !matches!(event, RunEvent::End { .. }))
        .map(|_| new.cursor.clone())
}
