//! Starting, following and settling runs.

use std::time::Duration;

use axum::Json;
use serde::Deserialize;
use surety_base::RunId;
use surety_protocol::{CallPage, CallQuery, Resolution, Run, RunPage, RunRequest, Until, routes};

use super::extract::{Body, Exact, INPUT_MIB, Id, Parameters};
use super::openapi::Api;
use super::routes::{LONGEST_WAIT, Shared};
use crate::failure::Result;
use crate::identity::users::SignedIn;

pub(super) fn routes(api: Api) -> Api {
    api.get(routes::RUNS, "List runs, newest first", list_runs)
        .post(routes::RUNS, "Delegate to an agent. It takes a `traceparent` header", start_run)
        .get(routes::RUN, "Show a run, or wait for it", show_run)
        .get(routes::RUN_CALLS, "List a run's calls, or show one step's in full", list_calls)
        .post(routes::RUN_CANCEL, "Cancel a run", cancel)
        .post(routes::RUN_RESOLVE, "Settle an unknown outcome", resolve)
}

async fn start_run(
    broker: Shared,
    user: SignedIn,
    Exact(request): Exact<RunRequest>,
) -> Result<Json<Run>> {
    broker.execution.runs.start_run(&user, &request).await.map(Json)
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
    broker.execution.views.list_runs(&user, listing.before.as_ref()).await.map(Json)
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
    let timeout = Duration::from_millis(waiting.wait_ms).min(LONGEST_WAIT);
    broker
        .execution
        .views
        .show_run(&user, &id, waiting.until.unwrap_or(Until::Settled), timeout)
        .await
        .map(Json)
}

async fn list_calls(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    Parameters(query): Parameters<CallQuery>,
) -> Result<Json<CallPage>> {
    broker.execution.views.list_calls(&user, &id, &query).await.map(Json)
}

async fn cancel(broker: Shared, user: SignedIn, Id(id): Id<RunId>) -> Result<Json<Run>> {
    broker.execution.runs.cancel(&user, &id).await.map(Json)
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
    broker.execution.outcomes.resolve(&user, &id, choice.step, &resolution).await.map(Json)
}
