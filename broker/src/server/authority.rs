//! The routes for approvals, standing delegations and revocations.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use surety_base::{Code, Fault, Name, Refusal, RevocationId, RunId, StandingId, WaitId};
use surety_protocol::{WaitKind, WaitQuery, routes};

use super::extract::{Body, Exact, FeedReader, Id, Parameters};
use super::openapi::Api;
use super::routes::{LONGEST_WAIT, Shared};
use crate::failure::Failure;
use crate::identity::users::SignedIn;

const MAX_SIGNAL_BYTES: usize = 64 << 10;
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize, JsonSchema)]
struct After<T> {
    after: Option<T>,
}

#[derive(Deserialize, JsonSchema)]
struct Before {
    before: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct Following {
    after: Option<i64>,
    #[serde(default)]
    wait_ms: u64,
}

pub(super) fn routes(api: Api) -> Api {
    let waits = |kinds: &'static [WaitKind]| {
        async move |broker: Shared, user: SignedIn, Parameters::<WaitQuery>(query)| {
            broker.audit.search.list_waits(&user, kinds, &query).await.map(Json)
        }
    };
    api.get(routes::WAITS, "List all that waits for a person", waits(WaitKind::ALL))
        .get(
            routes::APPROVALS,
            "Search approvals: by default, the pending ones",
            waits(&[WaitKind::Approval]),
        )
        .get(
            routes::APPROVAL,
            "Show an approval or another wait",
            async |broker: Shared, user: SignedIn, Id::<WaitId>(id)| {
                broker.execution.views.show_wait(&user, &id).await.map(Json)
            },
        )
        .post(
            routes::APPROVAL,
            "Approve, reject, ask or amend",
            async |broker: Shared, user: SignedIn, Id::<WaitId>(id), Exact::<_>(body)| {
                broker.execution.waits.respond(&user, &id, &body).await.map(Json)
            },
        )
        .post(
            routes::RUN_ANSWER,
            "Answer a run that waits for a person",
            async |broker: Shared, user: SignedIn, Id::<RunId>(id), Exact::<_>(body)| {
                broker.execution.waits.answer(&user, &id, &body).await.map(Json)
            },
        )
        .get(
            routes::STANDING_DELEGATIONS,
            "List standing delegations",
            async |broker: Shared, user: SignedIn, Parameters::<After<StandingId>>(page)| {
                broker.execution.standing.list_standing(&user, page.after.as_ref()).await.map(Json)
            },
        )
        .post(
            routes::STANDING_DELEGATIONS,
            "Make a standing delegation",
            async |broker: Shared, user: SignedIn, Exact::<_>(body)| {
                broker.execution.standing.create_standing(&user, &body).await.map(Json)
            },
        )
        .get(
            routes::STANDING_DELEGATION,
            "Show a standing delegation",
            async |broker: Shared, user: SignedIn, Id::<StandingId>(id)| {
                broker.execution.standing.show_standing(&user, &id).await.map(Json)
            },
        )
        .post(
            routes::STANDING_CONFIRM,
            "Confirm a standing delegation again",
            async |broker: Shared, user: SignedIn, Id::<StandingId>(id)| {
                broker.execution.standing.confirm_standing(&user, &id).await.map(Json)
            },
        )
        .post(
            routes::WATCH,
            "Send an event to a watch",
            async |broker: Shared, user: SignedIn, Id::<Name>(watch), Exact::<_>(body)| {
                broker.execution.standing.trigger(&user, &watch, &body).await.map(Json)
            },
        )
        .get(
            routes::REVOCATIONS,
            "List the revocations that can be lifted",
            async |broker: Shared, user: SignedIn, Parameters::<After<RevocationId>>(page)| {
                broker.admin.revoker.list_revocations(&user, page.after.as_ref()).await.map(Json)
            },
        )
        .post(
            routes::REVOCATIONS,
            "Revoke",
            async |broker: Shared, user: SignedIn, Body::<_>(request)| {
                broker.admin.revoker.revoke(&user, &request).await.map(Json)
            },
        )
        .post(
            routes::REVOCATION_LIFT,
            "Lift a revocation",
            async |broker: Shared, user: SignedIn, Id::<RevocationId>(id)| {
                broker.admin.revoker.lift(&user, &id).await.map(Json)
            },
        )
        .get(
            routes::FEED,
            "Follow the revocation feed",
            async |broker: Shared, reader: FeedReader, Parameters::<Following>(page)| {
                let timeout = Duration::from_millis(page.wait_ms).min(LONGEST_WAIT);
                match reader {
                    FeedReader::User(user) => {
                        broker.admin.revoker.feed_for(&user, page.after, timeout).await
                    }
                    FeedReader::Service(service) => {
                        broker.state.revocations.feed(&service.tenant, page.after, timeout).await
                    }
                }
                .map(Json)
            },
        )
        .get(
            routes::ALERTS,
            "List alerts",
            async |broker: Shared, user: SignedIn, Parameters::<Before>(page)| {
                broker.execution.alerts.list_alerts(&user, page.before).await.map(Json)
            },
        )
        .post(
            routes::ENTITLEMENTS,
            "Confirm a user's roles",
            async |broker: Shared, user: SignedIn, Body::<_>(renewal)| {
                broker.admin.accounts.renew_entitlements(&user, &renewal).await.map(Json)
            },
        )
        // Anyone: a signal carries its own signature.
        .post(routes::SIGNALS, "Push a security event token, as in RFC 8935", signal)
}

/// Answers as RFC 8935 says.
async fn signal(broker: Shared, request: Request) -> Response {
    let body = tokio::time::timeout(
        SIGNAL_TIMEOUT,
        axum::body::to_bytes(request.into_body(), MAX_SIGNAL_BYTES),
    )
    .await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let Err(failure) = broker
        .admin
        .accounts
        .receive_signal(str::from_utf8(&body).unwrap_or_default().trim())
        .await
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
