//! Who is asking, and what they sent. Except for evidence, a body is read only after its sender is known.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use surety_credentials::VerifiedWorkload;
use surety_protocol::canonical::CanonicalJson;
use surety_protocol::{Code, ErrorBody, Fault, Refusal, Scope, Secret, Target, excerpt};

use super::Connection;
use crate::Broker;
use crate::failure::{Failure, Result, refuse};
use crate::users::SignedIn;

pub(super) const INPUT_MIB: usize = 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

impl FromRequestParts<Arc<Broker>> for SignedIn {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let header = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                broker.sign_in(&Secret::new(token.trim())).await
            }
            _ => refuse(Code::NotSignedIn, "the request has no bearer token: run `surety login`"),
        }
    }
}

/// A workload whose identity holds for this request, however old its connection.
pub(super) struct Attested(pub(super) VerifiedWorkload);

impl FromRequestParts<Arc<Broker>> for Attested {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let connection = parts.extensions.get::<Arc<Connection>>();
        let Some(certificate) = connection.and_then(|connection| connection.certificate.as_ref())
        else {
            return refuse(
                Code::NoIdentity,
                "the connection presents no workload certificate: attest first",
            );
        };
        let Some(workload) = certificate.verify(&broker.store).await? else {
            let message =
                format!("this identity was valid until {}: attest again", certificate.expires);
            return refuse(Code::IdentityExpired, message);
        };
        broker.governance_over(&workload).await?;
        if let Some(revocation) = broker
            .revocation_of(workload.tenant(), &[Target::new(Scope::Workload, workload.id())])
            .await?
        {
            return Err(revocation.refusal().into());
        }
        Ok(Self(workload))
    }
}

/// The `{id}` of a route.
pub(super) struct Id<T>(pub(super) T);

impl<T: FromStr<Err: std::fmt::Display>, S: Send + Sync> FromRequestParts<S> for Id<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(text) =
            Path::<String>::from_request_parts(parts, state).await.map_err(malformed)?;
        text.parse().map(Self).map_err(malformed)
    }
}

pub(super) struct Parameters<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Query::try_from_uri(&parts.uri).map(|Query(value)| Self(value)).map_err(malformed)
    }
}

/// A JSON body of up to `MIB` mebibytes.
pub(super) struct Body<T, const MIB: usize = 1>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync, const MIB: usize> FromRequest<S> for Body<T, MIB> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        serde_json::from_slice(&read_body(request, MIB).await?).map(Self).map_err(malformed)
    }
}

/// Strictly, so that an agent gets what the sender's own parser saw.
pub(super) async fn read_exactly<T: DeserializeOwned>(request: Request) -> Result<T> {
    let body = read_body(request, INPUT_MIB).await?;
    let json =
        CanonicalJson::parse(str::from_utf8(&body).map_err(malformed)?).map_err(malformed)?;
    T::deserialize(json.value()).map_err(malformed)
}

pub(super) async fn read_body(request: Request, most_mib: usize) -> Result<Bytes> {
    let too_large =
        || refuse(Code::TooLarge, format!("the request is over {most_mib} MiB, or was cut short"));
    let body = request.into_body();
    if hyper::body::Body::size_hint(&body).lower() > (most_mib << 20) as u64 {
        return too_large();
    }
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most_mib << 20)).await {
        Ok(read) => read.or_else(|_| too_large()),
        Err(_) => refuse(Code::InvalidRequest, "the request took over two minutes to arrive"),
    }
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Failure {
    Refusal::new(
        Code::InvalidRequest,
        format!("the request is malformed: {}", excerpt(&why.to_string(), 500)),
    )
    .into()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = Refusal::from(self);
        let status = match (&error.code, error.code.fault()) {
            (Code::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Code::RateLimited, _) => StatusCode::TOO_MANY_REQUESTS,
            (_, Fault::Unauthenticated) => StatusCode::UNAUTHORIZED,
            (_, Fault::Forbidden) => StatusCode::FORBIDDEN,
            (_, Fault::Invalid) => StatusCode::BAD_REQUEST,
            (_, Fault::NotFound) => StatusCode::NOT_FOUND,
            (_, Fault::Conflict) => StatusCode::CONFLICT,
            (_, Fault::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, axum::Json(ErrorBody { error })).into_response()
    }
}
