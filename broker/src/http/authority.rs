//! The routes for approvals, standing delegations and revocations.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use surety_protocol::{
    Code, Fault, Name, Refusal, RevocationId, RunId, StandingId, WaitId, WaitKind, routes,
};

use super::extract::{Body, FeedReader, Id, Parameters, read_exactly};
use super::routes::{LONGEST_WAIT, Shared};
use crate::Broker;
use crate::failure::Failure;
use crate::users::SignedIn;

const MAX_SIGNAL_BYTES: usize = 64 << 10;
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Page<T> {
    after: Option<T>,
    before: Option<T>,
    #[serde(default)]
    wait_ms: u64,
}

pub(super) fn router() -> Router<Arc<Broker>> {
    let waits = |kinds: &'static [WaitKind]| {
        get(async move |broker: Shared, user: SignedIn, Parameters::<Page<WaitId>>(page)| {
            broker.list_waits(&user, kinds, page.after.as_ref()).await.map(Json)
        })
    };
    Router::new()
        .route(routes::WAITS, waits(WaitKind::ALL))
        .route(routes::APPROVALS, waits(&[WaitKind::Approval]))
        .route(
            routes::APPROVAL,
            get(async |broker: Shared, user: SignedIn, Id::<WaitId>(id)| {
                broker.show_wait(&user, &id).await.map(Json)
            })
            .post(
                async |broker: Shared, user: SignedIn, Id::<WaitId>(id), request: Request| {
                    broker.respond(&user, &id, &read_exactly(request).await?).await.map(Json)
                },
            ),
        )
        .route(
            routes::RUN_ANSWER,
            post(async |broker: Shared, user: SignedIn, Id::<RunId>(id), request: Request| {
                broker.answer(&user, &id, &read_exactly(request).await?).await.map(Json)
            }),
        )
        .route(
            routes::STANDING_DELEGATIONS,
            get(async |broker: Shared, user: SignedIn, Parameters::<Page<StandingId>>(page)| {
                broker.list_standing(&user, page.after.as_ref()).await.map(Json)
            })
            .post(async |broker: Shared, user: SignedIn, request: Request| {
                broker.create_standing(&user, &read_exactly(request).await?).await.map(Json)
            }),
        )
        .route(
            routes::STANDING_DELEGATION,
            get(async |broker: Shared, user: SignedIn, Id::<StandingId>(id)| {
                broker.show_standing(&user, &id).await.map(Json)
            }),
        )
        .route(
            routes::STANDING_CONFIRM,
            post(async |broker: Shared, user: SignedIn, Id::<StandingId>(id)| {
                broker.confirm_standing(&user, &id).await.map(Json)
            }),
        )
        .route(
            routes::WATCH,
            post(async |broker: Shared, user: SignedIn, Id::<Name>(watch), request: Request| {
                broker.trigger(&user, &watch, &read_exactly(request).await?).await.map(Json)
            }),
        )
        .route(
            routes::REVOCATIONS,
            get(async |broker: Shared, user: SignedIn, Parameters::<Page<RevocationId>>(page)| {
                broker.list_revocations(&user, page.after.as_ref()).await.map(Json)
            })
            .post(async |broker: Shared, user: SignedIn, Body::<_>(request)| {
                broker.revoke(&user, &request).await.map(Json)
            }),
        )
        .route(
            routes::REVOCATION_LIFT,
            post(async |broker: Shared, user: SignedIn, Id::<RevocationId>(id)| {
                broker.lift(&user, &id).await.map(Json)
            }),
        )
        .route(
            routes::FEED,
            get(async |broker: Shared, reader: FeedReader, Parameters::<Page<i64>>(page)| {
                let patience = Duration::from_millis(page.wait_ms).min(LONGEST_WAIT);
                match reader {
                    FeedReader::User(user) => broker.feed_for(&user, page.after, patience).await,
                    FeedReader::Service(service) => {
                        broker.feed(&service.tenant, page.after, patience).await
                    }
                }
                .map(Json)
            }),
        )
        .route(
            routes::ALERTS,
            get(async |broker: Shared, user: SignedIn, Parameters::<Page<i64>>(page)| {
                broker.list_alerts(&user, page.before).await.map(Json)
            }),
        )
        .route(
            routes::ENTITLEMENTS,
            post(async |broker: Shared, user: SignedIn, Body::<_>(renewal)| {
                broker.renew_entitlements(&user, &renewal).await.map(Json)
            }),
        )
        // Anyone: a signal carries its own signature.
        .route(routes::SIGNALS, post(signal))
}

/// Answers as RFC 8935 says.
async fn signal(broker: Shared, request: Request) -> Response {
    let body = tokio::time::timeout(
        SIGNAL_TIMEOUT,
        axum::body::to_bytes(request.into_body(), MAX_SIGNAL_BYTES),
    )
    .await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let Err(failure) =
        broker.receive_signal(str::from_utf8(&body).unwrap_or_default().trim()).await
    else {
        return StatusCode::ACCEPTED.into_response();
    };
    let refusal = Refusal::from(failure);
    tracing::warn!(reason = ?refusal.message, "a signal was not taken");
    let error = match refusal.code {
        _ if refusal.code.fault() == Fault::Unavailable => {
            return Failure::from(refusal).into_response();
        }
        Code::UntrustedRoot => "invalid_issuer",
        Code::WrongIdentity => "invalid_audience",
        Code::BadSignature => "invalid_key",
        _ => "invalid_request",
    };
    (
        StatusCode::BAD_REQUEST,
        [("content-language", "en")],
        Json(json!({"err": error, "description": refusal.message})),
    )
        .into_response()
}
