//! The sample payments service. It checks each token as a real service should, and moves no money.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, Request, State};
use axum::http::HeaderMap;
use axum::middleware::map_request_with_state;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use surety_base::Digest;
use surety_base::sync::IgnorePoison;
use surety_client::{Authorized, Verifier};

#[derive(Default)]
pub(crate) struct Payments {
    requests: AtomicU64,
    refunds: AtomicU64,
    last_refund: Mutex<Option<Authorized>>,
}

#[derive(Deserialize)]
struct Refund {
    payment_id: String,
    amount: u64,
    currency: String,
}

impl Payments {
    pub(super) fn router(self: Arc<Self>, verifier: &Verifier) -> Router {
        Router::new()
            .route(
                "/payments/{id}",
                get(payment).layer(verifier.layer("payments.get").with_path("/payments/{id}")),
            )
            .route("/refunds", post(refund).layer(verifier.layer("payments.refund")))
            .layer(map_request_with_state(self.clone(), count))
            .with_state(self)
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Ordering::SeqCst)
    }

    pub(crate) fn refunds(&self) -> u64 {
        self.refunds.load(Ordering::SeqCst)
    }

    pub(crate) fn last_refund(&self) -> Option<Authorized> {
        self.last_refund.locked().clone()
    }
}

async fn count(service: State<Arc<Payments>>, request: Request) -> Request {
    service.requests.fetch_add(1, Ordering::SeqCst);
    request
}

/// Every id is a payment of 500.00 US dollars.
async fn payment(Path(id): Path<String>) -> Json<Value> {
    Json(json!({"id": id, "amount": 50_000, "currency": "USD"}))
}

async fn refund(
    service: State<Arc<Payments>>,
    Extension(call): Extension<Authorized>,
    headers: HeaderMap,
    Json(refund): Json<Refund>,
) -> Json<Value> {
    let Refund { payment_id, amount, currency } = refund;
    let key = headers.get("idempotency-key").map(|key| key.as_bytes()).unwrap_or_default();
    let id = format!("re_{:.12}", Digest::of(key).to_hex());
    service.refunds.fetch_add(1, Ordering::SeqCst);
    tracing::info!(payment = ?payment_id, amount, "the sample service made a refund");
    *service.last_refund.locked() = Some(call);
    Json(
        json!({"id": id, "payment_id": payment_id, "amount": amount, "currency": currency, "status": "refunded"}),
    )
}
