//! The routes of `surety changes`.

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Json, Router};
use surety_base::Digest;
use surety_protocol::routes;

use super::extract::Id;
use super::routes::Shared;
use crate::Broker;
use crate::identity::users::SignedIn;

pub(super) fn router() -> Router<Arc<Broker>> {
    Router::new()
        .route(
            routes::CHANGES,
            get(async |broker: Shared, user: SignedIn| {
                broker.admin.reviews.list(&user).await.map(Json)
            }),
        )
        .route(
            routes::CHANGE,
            get(async |broker: Shared, user: SignedIn, Id::<Digest>(id)| {
                broker.admin.reviews.show(&user, id).await.map(Json)
            }),
        )
        .route(
            routes::CHANGE_APPROVAL,
            post(async |broker: Shared, user: SignedIn, Id::<Digest>(id)| {
                broker.admin.reviews.approve(&user, id).await.map(Json)
            }),
        )
        .route(
            routes::CHANGE_REJECTION,
            post(async |broker: Shared, user: SignedIn, Id::<Digest>(id)| {
                broker.admin.reviews.reject(&user, id).await.map(Json)
            }),
        )
}
