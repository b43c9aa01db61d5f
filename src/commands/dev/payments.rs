//! The sample payments service. It checks each token as a real service should, and moves no money.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::{get, post};
use axum::{Json, Router};
use jsonwebtoken::{Algorithm, Validation};
use serde::Deserialize;
use serde_json::{Value, json};
use surety_client::key_set::{KeySet, KeySource};
use surety_client::outside;
use surety_protocol::{Digest, routes};
use url::Url;

use super::TENANT;
use crate::failure::{Failure, Result};

type Answer<T = Json<Value>> = std::result::Result<T, (StatusCode, Json<Value>)>;

pub(crate) struct Payments {
    keys: KeySet,
    validation: Validation,
    requests: AtomicU64,
    refunds: AtomicU64,
    last_token: Mutex<Option<SeenToken>>,
}

/// A token that the service has verified.
#[derive(Clone)]
pub(crate) struct SeenToken {
    pub(crate) fingerprint: Digest,
    pub(crate) claims: Value,
}

#[derive(Deserialize)]
struct Refund {
    payment_id: String,
    amount: u64,
    currency: String,
}

impl Payments {
    pub(super) fn new(broker: &str, ca_pem: &str, audience: &str) -> Result<Arc<Self>> {
        let jwks = Url::parse(&format!("{broker}{}", routes::JWKS)).map_err(Failure::usage)?;
        let keys = KeySet::new(outside::client(&jwks, Some(ca_pem))?, KeySource::Jwks(jwks));
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_issuer(&[broker]);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        validation.leeway = 0;
        Ok(Arc::new(Self {
            keys,
            validation,
            requests: AtomicU64::default(),
            refunds: AtomicU64::default(),
            last_token: Mutex::default(),
        }))
    }

    pub(super) fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/payments/{id}", get(payment))
            .route("/refunds", post(refund))
            .with_state(self)
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Ordering::SeqCst)
    }

    pub(crate) fn refunds(&self) -> u64 {
        self.refunds.load(Ordering::SeqCst)
    }

    pub(crate) fn last_token(&self) -> Option<SeenToken> {
        self.last_token.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The token's claims, if it is good and is for this very action on this very payment.
    async fn authorise(&self, headers: &HeaderMap, action: &str, payment: &str) -> Answer<Value> {
        self.requests.fetch_add(1, Ordering::SeqCst);
        let seen = self.verify(headers).await;
        let seen = seen
            .ok_or_else(|| error(StatusCode::UNAUTHORIZED, "the token is missing or not valid"))?;
        let granted = |name: &str| seen.claims.pointer(&format!("/authorization_details/0/{name}"));
        if seen.claims.get("tenant") != Some(&TENANT.into())
            || granted("actions") != Some(&json!([action]))
            || granted("resources") != Some(&json!([format!("payment/{payment}")]))
        {
            return Err(error(StatusCode::FORBIDDEN, "the token is for another call"));
        }
        *self.last_token.lock().unwrap_or_else(PoisonError::into_inner) = Some(seen.clone());
        Ok(seen.claims)
    }

    async fn verify(&self, headers: &HeaderMap) -> Option<SeenToken> {
        let token = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.typ.as_deref() == Some("at+jwt"))?;
        let keys = self.keys.candidates(header.kid.as_deref()).await.ok()?;
        let verified =
            keys.iter().find_map(|key| jsonwebtoken::decode(token, key, &self.validation).ok())?;
        Some(SeenToken { fingerprint: Digest::of(token), claims: verified.claims })
    }
}

/// Every id is a payment of 500.00 US dollars.
async fn payment(
    service: State<Arc<Payments>>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Answer {
    service.authorise(&headers, "payments.get", &id).await?;
    Ok(Json(json!({"id": id, "amount": 50_000, "currency": "USD"})))
}

async fn refund(
    service: State<Arc<Payments>>,
    headers: HeaderMap,
    Json(refund): Json<Refund>,
) -> Answer {
    let Refund { payment_id, amount, currency } = refund;
    let claims = service.authorise(&headers, "payments.refund", &payment_id).await?;
    if claims.pointer("/authorization_details/0/amounts/amount") != Some(&amount.into()) {
        return Err(error(StatusCode::FORBIDDEN, "the token is for another amount"));
    }
    let key = headers.get("idempotency-key").map(|key| key.as_bytes()).unwrap_or_default();
    let id = format!("re_{}", Digest::of(key).to_hex().chars().take(12).collect::<String>());
    service.refunds.fetch_add(1, Ordering::SeqCst);
    tracing::info!(payment = ?payment_id, amount, "the sample service made a refund");
    Ok(Json(
        json!({"id": id, "payment_id": payment_id, "amount": amount, "currency": currency, "status": "refunded"}),
    ))
}

fn error(status: StatusCode, message: &str) -> (StatusCode, Json<Value>) {
    (status, Json(json!({"error": message})))
}
