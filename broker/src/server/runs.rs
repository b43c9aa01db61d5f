//! Starting, following and settling runs.

use std::time::Duration;

use axum::Json;
use serde::Deserialize;
use surety_base::RunId;
use surety_protocol::{
    CallPage, CallQuery, Cancellation, Resolution, Run, RunPage, RunQuery, RunRequest, Transcript,
    Until, routes,
};

use super::extract::{Body, Exact, INPUT_MIB, Id, OptionalBody, Parameters};
use super::openapi::Api;
use super::routes::{LONGEST_WAIT, Shared};
use crate::failure::Result;
use crate::identity::users::SignedIn;

pub(super) fn routes(api: Api) -> Api {
    api.get(routes::RUNS, "Search runs, newest first", list_runs)
        .post(routes::RUNS, "Delegate to an agent. It takes a `traceparent` header", start_run)
        .get(routes::RUN, "Show a run, or wait for it", show_run)
        .get(routes::RUN_CALLS, "List a run's calls, or show one step's in full", list_calls)
        .get(routes::RUN_TRANSCRIPT, "What a run's model said and its calls returned", transcript)
        .get(
            routes::RUN_EVENTS,
            "Follow a run, as server-sent events. It takes a `Last-Event-ID` header",
            super::events::follow,
        )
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

async fn list_runs(
    broker: Shared,
    user: SignedIn,
    Parameters(query): Parameters<RunQuery>,
) -> Result<Json<RunPage>> {
    broker.audit.search.list_runs(&user, &query).await.map(Json)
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

#[derive(Deserialize, schemars::JsonSchema)]
struct After {
    after: Option<u32>,
}

async fn transcript(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    Parameters(page): Parameters<After>,
) -> Result<Json<Transcript>> {
    broker.execution.views.transcript(&user, &id, page.after.unwrap_or(0)).await.map(Json)
}

async fn cancel(
    broker: Shared,
    user: SignedIn,
    Id(id): Id<RunId>,
    OptionalBody(body): OptionalBody<Cancellation>,
) -> Result<Json<Run>> {
    broker.execution.runs.cancel(&user, &id, body.reason.as_deref()).await.map(Json)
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
