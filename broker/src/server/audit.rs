//! The routes for the ledger.

use std::time::Duration;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use surety_base::{Digest, Refusal, RunId};
use surety_protocol::api::audit::{LedgerQuery, LogHeadQuery};
use surety_protocol::routes;

use super::extract::{Body, Id, Parameters};
use super::openapi::Api;
use super::routes::{LONGEST_WAIT, Shared};
use crate::failure::Result;
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};

pub(super) fn routes(api: Api) -> Api {
    api.get(
        routes::LEDGER,
        "Search or follow the ledger",
        async |broker: Shared, user: SignedIn, Parameters::<LedgerQuery>(query)| {
            broker
                .audit
                .search
                .search(&user, &query, Duration::from_millis(query.wait_ms).min(LONGEST_WAIT))
                .await
                .map(Json)
        },
    )
    .get(
        routes::CHECKPOINT,
        "The log's key, and its latest checkpoint",
        async |broker: Shared, user: SignedIn, Parameters::<LogHeadQuery>(query)| {
            broker.audit.cosignatures.log_head(&user, &query).await.map(Json)
        },
    )
    .get(
        routes::RUN_RECEIPT,
        "A run's receipt. Keep it byte for byte",
        async |broker: Shared, user: SignedIn, Id::<RunId>(id)| {
            let body = receipt_body(&broker, &user, &id).await;
            body.map(|body| ([(CONTENT_TYPE, "application/json")], body).into_response())
        },
    )
    .get(routes::ARTIFACT, "The evidence, bundle or definition that an entry names", artifact)
    .get(routes::HOLDS, "List the legal holds", async |broker: Shared, user: SignedIn| {
        broker.audit.holds.list_holds(&user).await.map(Json)
    })
    .post(
        routes::HOLDS,
        "Place or lift a legal hold",
        async |broker: Shared, user: SignedIn, Body::<_>(request)| {
            broker.audit.holds.hold(&user, &request).await.map(Json)
        },
    )
    .post(
        routes::ERASURES,
        "Erase a person, or old runs",
        async |broker: Shared, user: SignedIn, Body::<_>(request)| {
            broker.admin.erasure.erase(&user, &request).await.map(Json)
        },
    )
}

pub(super) async fn receipt_body(
    broker: &Shared,
    user: &SignedIn,
    id: &RunId,
) -> Result<axum::body::Body> {
    let pieces = broker.audit.receipts.clone().receipt(user, id).await?;
    Ok(axum::body::Body::from_stream(pieces.map_err(Refusal::from)))
}

pub(super) async fn artifact(
    broker: Shared,
    user: SignedIn,
    Id(digest): Id<Digest>,
) -> Result<Vec<u8>> {
    user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "reading the ledger")?;
    broker.state.releases.artifact(&user.account.tenant, digest).await
}
