//! Each route, and who may use it. A handler only unpacks the request.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use surety_attestation::tpm;
use surety_protocol::admin::Installed;
use surety_protocol::call::{CallRequest, Next, OutcomeReport};

use surety_protocol::claim::{Claim, ClaimId, ClaimRequest, SignedHandback, Work, WorkQuery};
use surety_protocol::handshake::{Challenge, Submission, Verdicts};
use surety_protocol::{
    AgentName, Code, Digest, Resolution, Run, RunId, RunPage, RunRequest, TenantId, Until, routes,
};

use super::extract::{
    Attested, Body, Confidential, Exact, INPUT_MIB, Id, Parameters, malformed, read_body,
};
use super::openapi::Api;
use super::{
    Connection, admission, audit, authority, console, credentials, fleet, monitoring, oauth,
};
use crate::Broker;
use crate::failure::{Result, refuse};
use crate::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The largest message that a manifest can allow is 8 MiB, and JSON can make it six times as long.
const MESSAGE_MIB: usize = 50;
const SMALL_SUBMISSION_BYTES: u64 = 32 << 10;

const INSTALLATION_MIB: usize = 512;

pub(super) type Shared = State<Arc<Broker>>;

pub(super) fn router(broker: Arc<Broker>) -> Router {
    let api = Api::new()
        .get(routes::ACCOUNT, "How the broker reads your token", async |user: SignedIn| {
            Json(user.account)
        })
        .get(routes::RUNS, "List runs, newest first", list_runs)
        .post(routes::RUNS, "Delegate to an agent. It takes a `traceparent` header", start_run)
        .get(routes::RUN, "Show a run, or wait for it", show_run)
        .post(routes::RUN_CANCEL, "Cancel a run", cancel)
        .post(routes::RUN_RESOLVE, "Settle an unknown outcome", resolve);
    let parts = [
        authority::routes,
        credentials::routes,
        audit::routes,
        fleet::routes,
        oauth::routes,
        monitoring::routes,
    ];
    parts
        .into_iter()
        .fold(api, |api, add| add(api))
        .finish()
        .merge(internal_router())
        .merge(fleet::did_router())
        .merge(console::router())
        .route_layer(from_fn(admission::hold))
        .route_layer(from_fn_with_state(broker.clone(), monitoring::time))
        .fallback(async || refuse::<()>(Code::NotFound, "this broker has no such route"))
        .method_not_allowed_fallback(async || {
            refuse::<()>(Code::NotFound, "this route has no such method")
        })
        .with_state(broker)
}

/// Between Surety's own parts.
fn internal_router() -> Router<Arc<Broker>> {
    Router::new()
        // Anyone.
        .route(
            routes::LOGIN_OPTIONS,
            get(async |broker: Shared| Json(broker.issuers.login_options())),
        )
        .route(routes::CHALLENGE, post(challenge))
        .route(routes::ACTIVATION, post(activation))
        .route(routes::EVIDENCE, post(evidence))
        // Users.
        .route(routes::INSTALLATIONS, post(install))
        .route(routes::AGENT, get(released_definition))
        .route(
            routes::RUN_RECORDING,
            get(async |broker: Shared, user: SignedIn, Id::<RunId>(id)| {
                broker.recording(&user, &id).await.map(Json)
            }),
        )
        .merge(credentials::consent_router())
        // Attested workloads.
        .route(routes::WORK, post(work))
        .route(routes::DEFINITION, get(definition))
        .route(routes::LATEST_RELEASE, get(latest_release))
        .route(routes::CLAIMS, post(claim))
        .route(routes::RENEWALS, post(renew))
        .route(routes::CALLS, post(call))
        .route(routes::OUTCOMES, post(report))
        .route(routes::HANDBACKS, post(take_back))
        .route(
            routes::GATEWAY_TOOLS,
            post(async |broker: Shared, Attested(workload), Confidential::<_>(visitor)| {
                broker.offer(&workload, &visitor).await.map(Json)
            }),
        )
        .route(
            routes::GATEWAY_CALLS,
            post(async |broker: Shared, Attested(workload), Body::<_, MESSAGE_MIB>(call)| {
                broker.relay(&workload, &call).await.map(Json)
            }),
        )
        .route(
            routes::ISSUERS,
            get(async |broker: Shared, Attested(workload)| {
                Json(serde_json::json!(broker.issuers.urls_for(workload.tenant())))
            }),
        )
}

async fn challenge(connection: Extension<Arc<Connection>>) -> Json<Challenge> {
    Json(connection.session.challenge())
}

async fn evidence(
    broker: Shared,
    connection: Extension<Arc<Connection>>,
    request: Request,
) -> Result<Json<Verdicts>> {
    let submission = Submission::from_cbor(&read_anonymous(&broker, request).await?)?;
    let Ok(_place) = broker.pending_attestations.try_acquire() else {
        return broker.shed("too many machines are attesting at once");
    };
    broker.attest(&connection.session, &submission).await.map(Json)
}

async fn activation(
    broker: Shared,
    connection: Extension<Arc<Connection>>,
    request: Request,
) -> Result<Json<tpm::Challenge>> {
    connection.session.begin_activation(&read_anonymous(&broker, request).await?).map(Json)
}

async fn read_anonymous(broker: &Broker, request: Request) -> Result<axum::body::Bytes> {
    let length = hyper::body::Body::size_hint(request.body()).exact();
    let large = length.is_none_or(|length| length > SMALL_SUBMISSION_BYTES);
    let Ok(_place) = broker.large_submissions.try_acquire_many(large.into()) else {
        return broker.shed("too much evidence is arriving at once");
    };
    read_body(request, 1).await
}

async fn start_run(
    broker: Shared,
    user: SignedIn,
    Exact(request): Exact<RunRequest>,
) -> Result<Json<Run>> {
    broker.start_run(&user, &request).await.map(Json)
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Listing {
    before: Option<RunId>,
}

async fn list_runs(
    broker: Shared,
    user: SignedIn,
    Parameters(listing): Parameters<Listing>,
) -> Result<Json<RunPage>> {
    broker.list_runs(&user, listing.before.as_ref()).await.map(Json)
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Waiting {
    until: Option<Until>,
    #[serde(default)]
    wait_ms: u64,
}

async fn show_run(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    Parameters(waiting): Parameters<Waiting>,
) -> Result<Json<Run>> {
    let patience = Duration::from_millis(waiting.wait_ms).min(LONGEST_WAIT);
    broker.show_run(&user, &id, waiting.until.unwrap_or(Until::Settled), patience).await.map(Json)
}

async fn cancel(broker: Shared, user: SignedIn, Id(id): Id<RunId>) -> Result<Json<Run>> {
    broker.cancel(&user, &id).await.map(Json)
}

#[derive(Deserialize, schemars::JsonSchema)]
struct StepChoice {
    step: Option<u32>,
}

async fn resolve(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    Parameters(choice): Parameters<StepChoice>,
    Body(resolution): Body<Resolution, INPUT_MIB>,
) -> Result<Json<Run>> {
    broker.resolve(&user, &id, choice.step, &resolution).await.map(Json)
}

async fn install(broker: Shared, user: SignedIn, request: Request) -> Result<Json<Installed>> {
    // Only an admin may make the broker hold this much.
    let most = if user.has_role(ADMIN_ROLE) { INSTALLATION_MIB } else { INPUT_MIB };
    let installation =
        serde_json::from_slice(&read_body(request, most).await?).map_err(malformed)?;
    broker.install(&user, installation).await.map(Json)
}

async fn released_definition(
    broker: Shared,
    user: SignedIn,
    Id(name): Id<AgentName>,
) -> Result<Vec<u8>> {
    user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "reading a release")?;
    let (_, release) = broker.released(&user.account.tenant, &name).await?;
    stored_bytes(&broker, &user.account.tenant, release.agent.digest).await
}

async fn definition(
    broker: Shared,
    Attested(workload): Attested,
    Id(digest): Id<Digest>,
) -> Result<Vec<u8>> {
    if broker.store.release(workload.tenant(), digest).await?.is_none() {
        return refuse(Code::NotReleased, format!("{digest} has not been released"));
    }
    stored_bytes(&broker, workload.tenant(), digest).await
}

pub(super) async fn stored_bytes(
    broker: &Broker,
    tenant: &TenantId,
    digest: Digest,
) -> Result<Vec<u8>> {
    match broker.store.artifact(tenant, digest).await? {
        Some(bytes) => Ok(bytes),
        None => refuse(Code::NotFound, format!("nothing is stored under {digest}")),
    }
}

async fn latest_release(
    broker: Shared,
    Attested(workload): Attested,
    Id(name): Id<AgentName>,
) -> Result<Json<Digest>> {
    match broker.store.latest_release(workload.tenant(), &name).await? {
        Some(release) => Ok(Json(release.agent.digest)),
        None => refuse(Code::NotReleased, format!("the agent `{name}` has no release")),
    }
}

async fn work(
    broker: Shared,
    Attested(workload): Attested,
    Body(query): Body<WorkQuery>,
) -> Result<Json<Work>> {
    broker.find_work(&workload, &query).await.map(Json)
}

async fn claim(
    broker: Shared,
    Attested(workload): Attested,
    Body(request): Body<ClaimRequest>,
) -> Result<Json<Option<Claim>>> {
    broker.claim(&workload, &request).await.map(Json)
}

async fn renew(
    broker: Shared,
    Attested(workload): Attested,
    Body(claim): Body<ClaimId>,
) -> Result<Json<()>> {
    broker.renew(&workload, &claim).await.map(Json)
}

async fn call(
    broker: Shared,
    Attested(workload): Attested,
    Body(request): Body<CallRequest, MESSAGE_MIB>,
) -> Result<Json<Next>> {
    broker.call(&workload, &request).await.map(Json)
}

async fn report(
    broker: Shared,
    Attested(workload): Attested,
    Body(report): Body<OutcomeReport, MESSAGE_MIB>,
) -> Result<Json<Next>> {
    broker.report(&workload, &report).await.map(Json)
}

async fn take_back(
    broker: Shared,
    Attested(workload): Attested,
    Body(signed): Body<SignedHandback, MESSAGE_MIB>,
) -> Result<Json<()>> {
    broker.take_back(&workload, &signed).await.map(Json)
}
