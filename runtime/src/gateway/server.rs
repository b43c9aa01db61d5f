//! The gateway's listener, and the checks that every request meets.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use serde_json::json;
use surety_base::address::is_loopback;
use surety_base::{Code, Name, Refusal, Secret};
use surety_protocol::runtime::gateway::{CallCommand, CallStatus, GatewayIssuers};
use surety_protocol::runtime::trace::{TRACEPARENT, Trace};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::{Caller, Gateway, mcp, models};
use crate::http_call::refused;
use crate::{RuntimeError, listener};

const METADATA: &str = "/.well-known/oauth-protected-resource";
const MCP: &str = "/mcp";
const CALL: &str = "/calls/{run}";
const CONVERSATION_HEADER: &str = "surety-conversation";
/// Otherwise a client that sends half of a body would keep its connection, and so a place, for ever.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest message that a manifest can allow.
const MAX_BODY_BYTES: usize = 8 << 20;

impl Gateway {
    fn mcp_url(&self) -> String {
        format!("{}{MCP}", self.origin())
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let router = Router::new()
            .route(MCP, any(mcp::answer))
            .route(CALL, get(command).delete(command))
            .merge(models::router())
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(from_fn_with_state(self.clone(), authenticate))
            .route(METADATA, get(metadata))
            .route(&format!("{METADATA}{MCP}"), get(metadata))
            .fallback(async || {
                refused(Refusal::new(Code::NotFound, "this gateway has no such route"))
            })
            .layer(from_fn_with_state(self.clone(), check_origin))
            .with_state(self.clone());
        listener::serve(listener, self.0.config.tls.clone().map(TlsAcceptor::from), router).await
    }

    async fn issuers(&self) -> Result<GatewayIssuers, RuntimeError> {
        let (services, name) = (&self.0.services, &self.0.config.name);
        services
            .identities
            .ask(&services.own, |broker| async move { broker.issuers(Some(name)).await })
            .await
    }

    fn origin(&self) -> String {
        self.0.config.url.origin().ascii_serialization()
    }
}

/// Keeps out web pages, those that have pointed a name of their own at this address too.
async fn check_origin(State(gateway): State<Gateway>, request: Request, next: Next) -> Response {
    let own = &gateway.0.config.url;
    let is_own = |url: &str| {
        Url::parse(url).is_ok_and(|url| {
            url.origin() == own.origin() || (is_loopback(own) && is_loopback(&url))
        })
    };
    let host =
        format!("{}://{}", own.scheme(), text(request.headers(), "host").unwrap_or_default());
    if is_own(&host)
        && request
            .headers()
            .get(header::ORIGIN)
            .is_none_or(|origin| origin.to_str().is_ok_and(is_own))
    {
        return next.run(request).await;
    }
    refused(Refusal::new(
        Code::WrongAudience,
        format!("this gateway answers only as {}, and to no other site's pages", gateway.origin()),
    ))
}

/// The broker checks the token. No service ever sees it.
async fn authenticate(
    State(gateway): State<Gateway>,
    mut request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let bearer = text(headers, "authorization").and_then(Secret::from_bearer);
    // Anthropic's SDKs put their key here.
    let token = bearer.or_else(|| text(headers, "x-api-key").map(|key| Secret::new(key.trim())));
    let key = text(headers, "idempotency-key").map(str::to_owned);
    let trace = text(headers, TRACEPARENT).and_then(Trace::parse);
    let conversation = match text(headers, CONVERSATION_HEADER).map(conversation).transpose() {
        Ok(conversation) => conversation,
        Err(why) => return refused(why),
    };
    let admitted = match token {
        Some(token) => gateway.admit(token, key, trace).await,
        None => Err(Refusal::new(Code::NotSignedIn, "the request has no bearer token")),
    };
    let mut response = match admitted {
        Ok(caller) => {
            // The server drops this future when the caller hangs up.
            let connection = Arc::new(());
            request.extensions_mut().insert(Caller {
                connection: Arc::downgrade(&connection),
                conversation,
                ..caller
            });
            return match with_whole_body(request).await {
                Ok(request) => next.run(request).await,
                Err(refusal) => refusal,
            };
        }
        Err(why) => refused(why),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        // Clients ask their issuer for the scopes that this names.
        let scopes = gateway
            .issuers()
            .await
            .map(|it| Vec::from_iter(it.scopes).join(" "))
            .unwrap_or_default();
        let scope = if scopes.is_empty() { scopes } else { format!(", scope=\"{scopes}\"") };
        let challenge = HeaderValue::try_from(format!(
            "Bearer resource_metadata=\"{}{METADATA}{MCP}\"{scope}",
            gateway.origin()
        ));
        response
            .headers_mut()
            .extend(challenge.map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
    }
    response
}

async fn with_whole_body(request: Request) -> Result<Request, Response> {
    let (parts, body) = request.into_parts();
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(Request::from_parts(parts, body.into())),
        Ok(Err(_)) => Err(refused(Refusal::new(
            Code::TooLarge,
            "the request is over 8 MiB, or was cut short",
        ))),
        Err(_) => {
            let why = Refusal::new(
                Code::InvalidRequest,
                "the request's body took over 30 seconds to arrive",
            );
            Err((StatusCode::REQUEST_TIMEOUT, [(header::CONNECTION, "close")], refused(why))
                .into_response())
        }
    }
}

pub(super) fn conversation(id: &str) -> Result<Name, Refusal> {
    id.trim()
        .parse()
        .map_err(|why| Refusal::new(Code::InvalidRequest, format!("the conversation's id: {why}")))
}

/// `GET` gives a call's status, and `DELETE` withdraws it.
async fn command(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
    method: Method,
    Path(run): Path<String>,
) -> Result<Json<CallStatus>, Response> {
    let command =
        if method == Method::DELETE { CallCommand::Withdraw } else { CallCommand::Status };
    let mut call = caller.request(String::new(), String::new());
    call.run = Some(run.parse().map_err(|why| refused(Refusal::new(Code::InvalidRequest, why)))?);
    gateway.command(command, call).await.map(Json).map_err(refused)
}

/// RFC 9728.
async fn metadata(State(gateway): State<Gateway>) -> Response {
    let document = |GatewayIssuers { urls, scopes }| {
        Json(json!({
            "resource": gateway.mcp_url(),
            "resource_name": gateway.0.config.name,
            "authorization_servers": urls,
            "scopes_supported": scopes,
            "bearer_methods_supported": ["header"],
        }))
    };
    gateway.issuers().await.map(document).map_err(|error| refused(error.into())).into_response()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
