//! Reviewing a change.

use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;
use surety_base::{Code, Digest, Refusal};
use surety_console::paths;
use surety_protocol::Part;

use super::session::{Posted, Session};
use super::{Page, forms};
use crate::server::extract::Id;
use crate::server::routes::Shared;

pub(super) async fn change(broker: Shared, it: Session, Id(id): Id<Digest>) -> Page {
    let reviews = &broker.admin.reviews;
    let shown = reviews.show(&it.user, id).await?;
    let own = reviews.concerning(&it.user).await?.into_iter().find(|(change, _)| change.id == id);
    Ok(Html(surety_console::change(
        &it.viewer,
        &shown,
        own.map_or(Part::Watches, |(_, part)| part),
    )))
}

#[derive(Deserialize)]
#[serde(tag = "act", rename_all = "snake_case")]
enum Act {
    Approve,
    Reject,
}

pub(super) async fn decide(
    broker: Shared,
    Id(id): Id<Digest>,
    Posted(session, typed): Posted,
) -> Page<Response> {
    let reviews = &broker.admin.reviews;
    let decided = match forms::parse(&typed)? {
        Act::Approve => reviews.approve(&session.user, id).await.map(|_| "approved"),
        Act::Reject => reviews.reject(&session.user, id).await.map(|_| "rejected"),
    };
    let word = match decided.map_err(Refusal::from) {
        Ok(word) => word,
        // As after a double tap.
        Err(why) if why.code == Code::NotFound => "gone",
        Err(why) => {
            return forms::again(session, why, typed, |it| change(broker, it, Id(id))).await;
        }
    };
    Ok(Redirect::to(&format!("{}?change={word}", paths::INBOX)).into_response())
}
