//! What runtimes ask: the handshake, and then everything that takes an attested identity.

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use surety_attestation::tpm;
use surety_base::{AgentName, Digest};
use surety_protocol::routes;
use surety_protocol::runtime::call::{CallRequest, Next, OutcomeReport};
use surety_protocol::runtime::claim::{
    Claim, ClaimId, ClaimRequest, Prerequisite, SignedHandback, Work, WorkQuery,
};
use surety_protocol::runtime::handshake::{Challenge, Submission, Verdicts};
use surety_protocol::runtime::process::{CallKey, SpelledCall, Watch, Watched};

use super::Connection;
use super::extract::{Attested, Body, Confidential, Id, Recognised, read_body};
use super::routes::Shared;
use crate::Broker;
use crate::failure::Result;

/// The largest message that a manifest can allow is 8 MiB, and JSON can make it six times as long.
const MESSAGE_MIB: usize = 50;
const SMALL_SUBMISSION_BYTES: u64 = 32 << 10;

pub(super) fn router() -> Router<Arc<Broker>> {
    Router::new()
        // Anyone.
        .route(routes::CHALLENGE, post(challenge))
        .route(routes::ACTIVATION, post(activation))
        .route(routes::EVIDENCE, post(evidence))
        // Attested workloads.
        .route(routes::WORK, post(work))
        .route(routes::DEFINITION, get(definition))
        .route(routes::LATEST_RELEASE, get(latest_release))
        .route(routes::CLAIMS, post(claim))
        .route(routes::RENEWALS, post(renew))
        .route(routes::LOSSES, post(losses))
        .route(routes::RUNTIME_PIECE, get(piece))
        .route(routes::WATCHES, post(watch))
        .route(routes::CALL_KEYS, post(call_key))
        .route(routes::CALLS, post(call))
        .route(
            routes::LIVE_TEXT,
            post(async |broker: Shared, Attested(workload), Body::<_>(piece)| {
                broker.execution.claims.take_text(&workload, &piece).await.map(Json)
            }),
        )
        .route(routes::OUTCOMES, post(report))
        .route(routes::HANDBACKS, post(take_back))
        .route(
            routes::GATEWAY_TOOLS,
            post(async |broker: Shared, Attested(workload), Confidential::<_>(gateway_user)| {
                broker.execution.gateway.offer(&workload, &gateway_user).await.map(Json)
            }),
        )
        .route(
            routes::GATEWAY_CALLS,
            post(async |broker: Shared, Attested(workload), Body::<_, MESSAGE_MIB>(call)| {
                broker.execution.gateway.relay(&workload, &call).await.map(Json)
            }),
        )
        .route(
            routes::GATEWAY_COMMANDS,
            post(async |broker: Shared, Attested(workload), Confidential::<_>(request)| {
                broker.execution.gateway.command(&workload, &request).await.map(Json)
            }),
        )
        .route(
            routes::ISSUERS,
            post(async |broker: Shared, Attested(workload), Body::<Option<AgentName>>(gateway)| {
                // A runtime names no gateway when it only checks that it is ready.
                let users = &broker.identity.users;
                Json(gateway.map(|it| users.issuers_of(&it, workload.tenant())).unwrap_or_default())
            }),
        )
}

async fn challenge(connection: Extension<Arc<Connection>>) -> Json<Challenge> {
    Json(connection.handshake.challenge())
}

async fn evidence(
    broker: Shared,
    connection: Extension<Arc<Connection>>,
    request: Request,
) -> Result<Json<Verdicts>> {
    let submission = Submission::from_cbor(&read_anonymous(&broker, request).await?)?;
    let Ok(_place) = broker.load.pending_attestations.try_acquire() else {
        return broker.metrics.shed("too many machines are attesting at once");
    };
    broker.identity.attestation.attest(&connection.handshake, &submission).await.map(Json)
}

async fn activation(
    broker: Shared,
    connection: Extension<Arc<Connection>>,
    request: Request,
) -> Result<Json<tpm::Challenge>> {
    connection.handshake.begin_activation(&read_anonymous(&broker, request).await?).map(Json)
}

async fn read_anonymous(broker: &Broker, request: Request) -> Result<axum::body::Bytes> {
    let length = hyper::body::Body::size_hint(request.body()).exact();
    let large = length.is_none_or(|length| length > SMALL_SUBMISSION_BYTES);
    let Ok(_place) = broker.load.large_submissions.try_acquire_many(large.into()) else {
        return broker.metrics.shed("too much evidence is arriving at once");
    };
    read_body(request, 1).await
}

async fn definition(
    broker: Shared,
    Attested(workload): Attested,
    Id(digest): Id<Digest>,
) -> Result<Vec<u8>> {
    broker.state.releases.definition(workload.tenant(), digest).await
}

async fn latest_release(
    broker: Shared,
    Attested(workload): Attested,
    Id(name): Id<AgentName>,
) -> Result<Json<Digest>> {
    broker.state.releases.latest_digest(workload.tenant(), &name).await.map(Json)
}

async fn work(
    broker: Shared,
    Attested(workload): Attested,
    Body(query): Body<WorkQuery>,
) -> Result<Json<Work>> {
    broker.execution.claims.find_work(&workload, &query).await.map(Json)
}

async fn claim(
    broker: Shared,
    Attested(workload): Attested,
    Body(request): Body<ClaimRequest>,
) -> Result<Json<Option<Claim>>> {
    broker.execution.claims.claim(&workload, &request).await.map(Json)
}

async fn renew(
    broker: Shared,
    Attested(workload): Attested,
    Body(claim): Body<ClaimId>,
) -> Result<Json<()>> {
    broker.execution.claims.renew(&workload, &claim).await.map(Json)
}

async fn losses(
    broker: Shared,
    Attested(workload): Attested,
    Body(all): Body<Vec<Prerequisite>, MESSAGE_MIB>,
) -> Result<Json<Vec<Prerequisite>>> {
    broker.execution.claims.lost(&workload, all).await.map(Json)
}

async fn call(
    broker: Shared,
    Recognised(certificate): Recognised,
    Body(request): Body<CallRequest, MESSAGE_MIB>,
) -> Result<Json<Next>> {
    // Its future is large, and each layer of the router would otherwise copy it.
    Box::pin(broker.execution.calls.call(&certificate, &request)).await.map(Json)
}

async fn report(
    broker: Shared,
    Recognised(certificate): Recognised,
    Body(report): Body<OutcomeReport, MESSAGE_MIB>,
) -> Result<Json<Next>> {
    let execution = &broker.execution;
    match Box::pin(execution.calls.report_and_call(&certificate, &report)).await {
        Some(next) => Ok(Json(next)),
        None => Box::pin(execution.outcomes.report(&certificate, &report)).await.map(Json),
    }
}

async fn take_back(
    broker: Shared,
    Attested(workload): Attested,
    Body(signed): Body<SignedHandback, MESSAGE_MIB>,
) -> Result<Json<()>> {
    broker.execution.claims.take_back(&workload, &signed).await.map(Json)
}

async fn piece(
    broker: Shared,
    Attested(workload): Attested,
    Id(digest): Id<Digest>,
) -> Result<Vec<u8>> {
    broker.state.releases.piece(workload.tenant(), digest).await
}

async fn watch(
    broker: Shared,
    Attested(workload): Attested,
    Body(watch): Body<Watch>,
) -> Result<Json<Watched>> {
    broker.execution.claims.watch(&workload, &watch).await.map(Json)
}

async fn call_key(
    broker: Shared,
    Attested(workload): Attested,
    Body(call): Body<SpelledCall, MESSAGE_MIB>,
) -> Result<Json<CallKey>> {
    broker.execution.claims.call_key(&workload, &call).await.map(Json)
}
