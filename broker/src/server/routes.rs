//! Every route, gathered from the files beside this one. A handler only unpacks the request.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use axum::{Json, Router};
use surety_base::Digest;
use surety_base::{AgentName, Code, RunId};
use surety_project::archive::piece;
use surety_protocol::api::admin::Installed;
use surety_protocol::routes;

use super::extract::Body;
use super::extract::{INPUT_MIB, Id, malformed, read_body};
use super::openapi::Api;
use super::{
    admission, audit, authority, changes, console, credentials, fleet, monitoring, oauth, runs,
    runtime,
};
use crate::Broker;
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, DEPLOYER_ROLE, REVIEWER_ROLE, SignedIn};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);
const INSTALLATION_MIB: usize = 512;
const RELEASE_READERS: [&str; 4] = [DEPLOYER_ROLE, REVIEWER_ROLE, AUDITOR_ROLE, ADMIN_ROLE];

pub(super) type Shared = State<Arc<Broker>>;

pub(super) fn router(broker: Arc<Broker>) -> Router {
    let api = Api::new().get(
        routes::ACCOUNT,
        "How the broker reads your token",
        async |user: SignedIn| Json(user.account),
    );
    let parts = [
        runs::routes,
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
        .merge(oauth::tenant_metadata_router())
        .merge(console::router())
        .route_layer(from_fn(admission::track))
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
            get(async |broker: Shared| Json(broker.identity.users.issuers.login_options())),
        )
        // Users.
        .route(routes::INSTALLATIONS, post(install))
        .route(routes::MISSING_PIECES, post(missing_pieces))
        .route(routes::PIECE, get(piece).put(put_piece))
        .route(routes::AGENT, get(released_definition))
        .route(
            routes::RUN_RECORDING,
            get(async |broker: Shared, user: SignedIn, Id::<RunId>(id)| {
                broker.audit.search.recording(&user, &id).await.map(Json)
            }),
        )
        .merge(changes::router())
        .merge(credentials::consent_router())
        .merge(runtime::router())
}

async fn install(broker: Shared, user: SignedIn, request: Request) -> Result<Json<Installed>> {
    // Only those who may install can make the broker hold this much.
    let most = if user.has_role(ADMIN_ROLE) || user.has_role(DEPLOYER_ROLE) {
        INSTALLATION_MIB
    } else {
        INPUT_MIB
    };
    let installation =
        serde_json::from_slice(&read_body(request, most).await?).map_err(malformed)?;
    broker.admin.installer.install(&user, installation).await.map(Json)
}

async fn released_definition(
    broker: Shared,
    user: SignedIn,
    Id(name): Id<AgentName>,
) -> Result<Vec<u8>> {
    user.require_role(&RELEASE_READERS, "reading a release")?;
    let (_, release) = broker.state.releases.released(&user.account.tenant, &name).await?;
    broker.state.releases.artifact(&user.account.tenant, release.agent.digest).await
}

async fn missing_pieces(
    broker: Shared,
    user: SignedIn,
    Body(digests): Body<Vec<Digest>, INPUT_MIB>,
) -> Result<Json<Vec<Digest>>> {
    broker.admin.installer.missing_pieces(&user, &digests).await.map(Json)
}

async fn put_piece(
    broker: Shared,
    user: SignedIn,
    Id(digest): Id<Digest>,
    request: Request,
) -> Result<Json<()>> {
    // Compression can make a piece a little larger.
    let body = async { Ok(read_body(request, piece::MAX_MIB + 1).await?.into()) };
    broker.admin.installer.put_piece(&user, digest, body).await.map(Json)
}

async fn piece(broker: Shared, user: SignedIn, Id(digest): Id<Digest>) -> Result<Vec<u8>> {
    user.require_role(&RELEASE_READERS, "reading a release")?;
    broker.state.releases.piece(&user.account.tenant, digest).await
}
