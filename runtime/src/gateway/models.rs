//! The gateway's models, at the paths that `OPENAI_BASE_URL` and `ANTHROPIC_BASE_URL` lead to.

use std::fmt::Display;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use surety_base::{Code, Refusal};
use surety_protocol::agent::model::{Endpoint, RequestOptions};
use surety_protocol::agent::tool::model_for;
use surety_protocol::runtime::head::ReplyHead;
use tokio::sync::mpsc;

use super::{Caller, Gateway, explain};
use crate::http_call::{refused, respond_in_pieces};

#[derive(Deserialize)]
struct Named {
    model: Option<String>,
}

pub(super) fn router() -> Router<Gateway> {
    let routes = Endpoint::ALL.iter().fold(Router::new(), |router, endpoint| {
        router.route(
            &format!("/v1/{endpoint}"),
            post(
                async move |State(gateway), Extension(caller), headers: HeaderMap, body: String| {
                    ask(gateway, caller, *endpoint, &headers, &body).await.unwrap_or_else(refused)
                },
            ),
        )
    });
    routes.route("/v1/models", get(list))
}

async fn list(Extension(caller): Extension<Caller>) -> Json<Value> {
    let models = caller.tools.iter().filter_map(|tool| tool.model.as_ref());
    let each = models.map(|model| json!({"id": model.name, "object": "model", "type": "model", "created": 0, "owned_by": "surety"}));
    Json(json!({"object": "list", "data": each.collect::<Value>(), "has_more": false}))
}

async fn ask(
    gateway: Gateway,
    caller: Caller,
    endpoint: Endpoint,
    headers: &HeaderMap,
    body: &str,
) -> Result<Response, Refusal> {
    let malformed = |why: &dyn Display| {
        Refusal::new(Code::InvalidRequest, format!("the request is malformed: {why}"))
    };
    let header = |name: &str| {
        let values: Vec<_> =
            headers.get_all(name).iter().filter_map(|it| it.to_str().ok()).collect();
        Some(values.join(",")).filter(|it| !it.is_empty())
    };
    let arguments =
        RequestOptions::of(endpoint, header).attach_to(body).map_err(|why| malformed(&why))?;
    let Named { model } = serde_json::from_str(body).map_err(|why| malformed(&why))?;
    let tool = model_for(&caller.tools, endpoint.api(), model.as_deref());
    let capability = tool.map(|tool| tool.capability.to_string());
    let capability = capability.ok_or_else(|| {
        Refusal::new(Code::NotFound, "you have no such model here: `/v1/models` lists yours")
    })?;

    let (tap, pieces) = mpsc::unbounded_channel();
    let ended = async move {
        match gateway.relay(caller, capability, arguments, Some(tap)).await {
            Ok((told, head)) => (explain(told), head),
            Err(why) => (Err(why), ReplyHead::default()),
        }
    };
    Ok(respond_in_pieces(pieces, ended).await)
}
