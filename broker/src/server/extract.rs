//! Who is asking, and what they sent. Except for evidence, a body is read only after its sender is known.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use surety_base::{Code, ErrorBody, Fault, Refusal, Secret, excerpt};
use surety_credentials::{PeerCertificate, VerifiedWorkload};
use surety_protocol::api::secrets::service_key_owner;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::trace::{TRACEPARENT, Trace};

use super::{Connection, admission};
use crate::Broker;
use crate::failure::{Failure, Result, refuse};
use crate::identity::service_keys::KnownService;
use crate::identity::users::{Endpoint, SignedIn};

pub(super) const INPUT_MIB: usize = 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

impl FromRequestParts<Arc<Broker>> for SignedIn {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        match presented(parts) {
            Some(token) => {
                let trace = parts
                    .headers
                    .get(TRACEPARENT)
                    .and_then(|value| Trace::parse(value.to_str().ok()?));
                let user = broker.identity.users.sign_in(&token, Endpoint::Api).await?;
                admission::enter(broker, parts, &user.account.tenant)?;
                Ok(Self { trace, ..user })
            }
            None => {
                refuse(Code::NotSignedIn, "the request has no bearer token: run `surety login`")
            }
        }
    }
}

impl FromRequestParts<Arc<Broker>> for KnownService {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        match presented(parts) {
            Some(key) => {
                let service = broker.identity.service_keys.recognise(&key).await?;
                admission::enter(broker, parts, &service.tenant).map(|()| service)
            }
            None => refuse(
                Code::NotSignedIn,
                "the request has no service key: see `surety secrets service-key`",
            ),
        }
    }
}

pub(super) enum FeedReader {
    User(SignedIn),
    Service(KnownService),
}

impl FromRequestParts<Arc<Broker>> for FeedReader {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        match presented(parts).as_ref().and_then(service_key_owner) {
            Some(_) => KnownService::from_request_parts(parts, broker).await.map(Self::Service),
            None => SignedIn::from_request_parts(parts, broker).await.map(Self::User),
        }
    }
}

/// A bearer token, or a service key as the password that OAuth clients send by HTTP Basic.
pub(super) fn presented(parts: &Parts) -> Option<Secret> {
    let authorization = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, value) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Secret::from_bearer(authorization);
    }
    let pair = Secret::new(String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?);
    let password = percent_decode_str(pair.expose().split_once(':')?.1).decode_utf8().ok()?;
    Some(Secret::new(password)).filter(|key| service_key_owner(key).is_some())
}

/// A workload whose identity holds for this request, however old its connection.
pub(super) struct Attested(pub(super) VerifiedWorkload);

impl FromRequestParts<Arc<Broker>> for Attested {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let certificate = admit_workload(parts, broker)?;
        broker.state.workloads.authenticate_now(&certificate).await.map(Self)
    }
}

/// The certificate of a workload that the broker knows. It is for the call path, which authenticates it with each round.
pub(super) struct Recognised(pub(super) PeerCertificate);

impl FromRequestParts<Arc<Broker>> for Recognised {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self> {
        let certificate = admit_workload(parts, broker)?;
        broker.state.workloads.recognise(&certificate).await.map(|()| Self(certificate))
    }
}

fn admit_workload(parts: &Parts, broker: &Broker) -> Result<PeerCertificate> {
    let connection = parts.extensions.get::<Arc<Connection>>();
    let Some(certificate) = connection.and_then(|connection| connection.certificate.as_ref())
    else {
        return refuse(
            Code::NoIdentity,
            "the connection presents no workload certificate: attest first",
        );
    };
    admission::enter(broker, parts, &certificate.tenant).map(|()| certificate.clone())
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

/// A JSON body that may be left out.
pub(super) struct OptionalBody<T>(pub(super) T);

impl<T: DeserializeOwned + Default, S: Send + Sync> FromRequest<S> for OptionalBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let given: Option<T> = match read_body(request, 1).await?.trim_ascii() {
            [] => None,
            json => serde_json::from_slice(json).map_err(malformed)?,
        };
        Ok(Self(given.unwrap_or_default()))
    }
}

/// A JSON body that holds a secret. The parser's message could quote it.
pub(super) struct Confidential<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Confidential<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = read_body(request, INPUT_MIB).await?;
        serde_json::from_slice(&body)
            .map(Self)
            .map_err(|_| malformed("it is not the expected JSON"))
    }
}

/// A JSON body that is read strictly, so that an agent gets what the sender's own parser saw.
pub(super) struct Exact<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Exact<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = read_body(request, INPUT_MIB).await?;
        let json =
            StrictJson::canonical(str::from_utf8(&body).map_err(malformed)?).map_err(malformed)?;
        T::deserialize(json.value()).map(Self).map_err(malformed)
    }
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
        let status = status_of(&error);
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let pause = (error.code == Code::Overloaded).then_some([(header::RETRY_AFTER, "1")]);
        (status, challenge, pause, axum::Json(ErrorBody { error })).into_response()
    }
}

pub(super) fn status_of(error: &Refusal) -> StatusCode {
    match (&error.code, error.code.fault()) {
        (Code::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (Code::RateLimited, _) => StatusCode::TOO_MANY_REQUESTS,
        (_, Fault::Unauthenticated) => StatusCode::UNAUTHORIZED,
        (_, Fault::Forbidden) => StatusCode::FORBIDDEN,
        (_, Fault::Invalid) => StatusCode::BAD_REQUEST,
        (_, Fault::NotFound) => StatusCode::NOT_FOUND,
        (_, Fault::Conflict) => StatusCode::CONFLICT,
        (_, Fault::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
    }
}
