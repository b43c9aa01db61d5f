//! Counting a request against its tenant, from when its sender is known until it is answered.

use std::sync::{Arc, OnceLock};

use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use surety_base::TenantId;
use surety_protocol::routes;
use tokio::sync::OwnedSemaphorePermit;

use crate::Broker;
use crate::failure::Result;
use crate::server::load::Demand;

/// These end work or keep it from being lost, so load is no reason to refuse them.
const NEVER_SHED: [&str; 6] = [
    routes::REVOCATIONS,
    routes::RUN_CANCEL,
    routes::OUTCOMES,
    routes::RENEWALS,
    routes::LOSSES,
    routes::HANDBACKS,
];
const CAN_WAIT: [&str; 3] = [routes::RUN, routes::FEED, routes::LEDGER];

#[derive(Clone)]
pub(super) struct Ticket(Demand, Arc<OnceLock<Vec<OwnedSemaphorePermit>>>);

pub(super) async fn track(route: MatchedPath, mut request: Request, next: Next) -> Response {
    let route = route.as_str();
    if request.method() == Method::POST && NEVER_SHED.contains(&route) {
        return next.run(request).await;
    }
    let asks_to_wait = |pair: &str| pair.strip_prefix("wait_ms=").is_some_and(|time| time != "0");
    let waits = CAN_WAIT.contains(&route)
        && request.uri().query().unwrap_or_default().split('&').any(asks_to_wait);
    let demand = if waits || [routes::WORK, routes::WATCHES, routes::RUN_EVENTS].contains(&route) {
        Demand::Waiting
    } else {
        Demand::Work
    };
    let ticket = Ticket(demand, Arc::default());
    request.extensions_mut().insert(ticket.clone());
    next.run(request).await
}

pub(super) fn enter(broker: &Broker, parts: &Parts, tenant: &TenantId) -> Result<()> {
    if let Some(Ticket(demand, places)) = parts.extensions.get() {
        let _ = places.set(broker.load.admit(tenant, *demand)?);
    }
    Ok(())
}
