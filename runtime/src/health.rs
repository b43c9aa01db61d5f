//! A runtime's health, readiness and metrics, for an orchestrator. The answers hold nothing of any run.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use surety_base::{Code, Refusal};
use surety_protocol::routes;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::{Runtime, Services, listener};

const READY_WITHIN: Duration = Duration::from_secs(2);

impl Runtime {
    pub fn serve_health(
        &self,
        socket: TcpListener,
    ) -> impl Future<Output = std::convert::Infallible> + use<> {
        let router = Router::new()
            .route(routes::HEALTH, get(async || Json(json!({"status": "alive"}))))
            .route(routes::READINESS, get(readiness))
            .route(routes::METRICS, get(metrics));
        listener::serve(socket, None, router.with_state(self.services.clone()))
    }
}

async fn readiness(State(services): State<Arc<Services>>) -> (StatusCode, Json<Value>) {
    match obstacle(&services).await {
        None => (StatusCode::OK, Json(json!({"status": "ready"}))),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": why}))),
    }
}

async fn metrics(State(services): State<Arc<Services>>) -> Result<impl IntoResponse, StatusCode> {
    let (used, most) = (services.capacity.usage(), services.capacity.limits);
    let mut registry = Registry::with_prefix("surety_runtime");
    for (name, help, value) in [
        ("busy_workers", "Workers that a run holds", used.workers),
        ("workers", "The setting `workers`", most.workers),
        ("held_runs", "Runs that it holds, with or without a worker", used.runs),
        (
            "waiting_memory_bytes",
            "Memory of the runs that wait without a worker",
            used.waiting_bytes,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

/// It asks the broker each time, and never the device, which a prober could otherwise wear out.
async fn obstacle(services: &Services) -> Option<Refusal> {
    if services.steps.try_read().is_err() {
        return Some(Refusal::new(Code::Unavailable, "the runtime is stopping"));
    }
    let Some(broker) = services.own.client() else {
        return Some(Refusal::new(
            Code::IdentityExpired,
            "the runtime has no identity, and is trying to attest",
        ));
    };
    match timeout(READY_WITHIN, broker.issuers(None)).await {
        Ok(answer) => answer.err().map(Refusal::from),
        Err(_) => Some(Refusal::new(Code::Unavailable, "the broker does not answer")),
    }
}
