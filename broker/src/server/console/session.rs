//! Signing a browser in, and knowing it again. Each request checks the user's token afresh, as the API does.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use cookie::{Cookie, CookieBuilder, SameSite};
use serde::{Deserialize, Serialize};
use surety_base::{Code, Digest, Fault, Name, Refusal, Secret, Timestamp, excerpt};
use surety_console::{Fields, Viewer, paths};
use surety_net::oauth::client::OFFLINE_ACCESS;
use surety_net::oauth::code_flow::CodeFlow;
use surety_protocol::Zone;

use super::{Page, Problem, forms};
use crate::Broker;
use crate::failure::{Failure, refuse};
use crate::identity::users::{ADMIN_ROLE, RESPONDER_ROLE, SignedIn};
use crate::server::extract::{Id, Parameters, malformed, read_body, status_of};
use crate::server::routes::Shared;

const SESSION: &str = "surety-session";
const ATTEMPT: &str = "surety-sign-in";
const ZONE: &str = "surety-time-zone";
const ATTEMPT_LASTS: Duration = Duration::from_secs(600);

pub(super) struct Session {
    pub(super) user: SignedIn,
    pub(super) viewer: Viewer,
}

/// A form that one of this session's own pages sent.
pub(super) struct Posted(pub(super) Session, pub(super) Fields);

#[derive(Serialize, Deserialize)]
struct Attempt {
    issuer: Name,
    flow: CodeFlow,
    then: String,
    expires: Timestamp,
}

impl FromRequestParts<Arc<Broker>> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, broker: &Arc<Broker>) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or(paths::INBOX, |it| it.as_str());
        let (then, ended) = match parts.method {
            Method::GET => (here.to_owned(), "Your session has ended."),
            _ if here.starts_with(&paths::with(paths::APPROVAL, &"")) => (
                format!("{}?unsent=true", parts.uri.path()),
                "Your session has ended, so nothing was approved, rejected or sent.",
            ),
            _ => (paths::INBOX.to_owned(), "Your session has ended, so nothing was done."),
        };
        let why = match Self::resume(broker, &parts.headers).await.map_err(Refusal::from) {
            Ok(Some(session)) => return Ok(session),
            Ok(None) => (parts.method != Method::GET).then_some(ended),
            Err(why) if why.code.fault() == Fault::Unauthenticated => Some(ended),
            // A user who was revoked can still sign out.
            Err(why) => {
                let token = session_id(broker, &parts.headers)
                    .map(|id| broker.identity.browsers.form_token(&id));
                return Err((
                    status_of(&why),
                    Html(surety_console::problem(&why, token.as_deref())),
                )
                    .into_response());
            }
        };
        let issuers: Vec<_> =
            broker.identity.users.issuers.console_clients().map(|it| it.option.name).collect();
        Err((StatusCode::UNAUTHORIZED, Html(surety_console::sign_in(&issuers, &then, why)))
            .into_response())
    }
}

impl Session {
    async fn resume(broker: &Broker, headers: &HeaderMap) -> Result<Option<Self>, Failure> {
        let Some(id) = session_id(broker, headers) else {
            return Ok(None);
        };
        let Some(user) = broker.identity.browsers.session_user(&id).await? else { return Ok(None) };
        let viewer = Viewer {
            account: user.account.clone(),
            sees_all: user.sees_all(),
            is_admin: user.has_role(ADMIN_ROLE),
            responds: user.has_role(ADMIN_ROLE) || user.has_role(RESPONDER_ROLE),
            zone: read_cookie(broker, headers, ZONE)
                .and_then(|name| name.try_into().ok())
                .unwrap_or(Zone::UTC),
            refused: None,
            form_token: broker.identity.browsers.form_token(&id),
            simulated: broker
                .state
                .bundles
                .in_force(&user.account.tenant)
                .await?
                .is_some_and(|it| it.trusts_a_simulator()),
        };
        Ok(Some(Self { user, viewer }))
    }
}

impl FromRequest<Arc<Broker>> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, broker: &Arc<Broker>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let session = Session::from_request_parts(&mut parts, broker).await?;
        let form =
            read_form(broker, Request::from_parts(parts, body), &session.viewer.form_token).await;
        Ok(Self(session, form.map_err(|why| Problem::from(why).into_response())?))
    }
}

async fn read_form(broker: &Broker, request: Request, own_token: &str) -> Result<Fields, Failure> {
    let origin = request.headers().get(header::ORIGIN);
    let is_own_site = origin.is_none_or(|origin| *origin == broker.settings.console_origin());
    let body = read_body(request, 1).await?;
    let mut fields: Fields = serde_urlencoded::from_bytes(&body).map_err(malformed)?;
    let form_token = fields.remove("form_token").unwrap_or_default();
    if !is_own_site || Digest::of(form_token) != Digest::of(own_token) {
        return refuse(
            Code::WrongAudience,
            "this form did not come from your console page: load the page again",
        );
    }
    Ok(forms::tidied(fields))
}

fn session_id(broker: &Broker, headers: &HeaderMap) -> Option<Secret> {
    read_cookie(broker, headers, SESSION).map(Secret::new)
}

#[derive(Deserialize)]
pub(super) struct Start {
    #[serde(default)]
    then: String,
    #[serde(default)]
    afresh: bool,
}

pub(super) async fn start(
    broker: Shared,
    Id(issuer): Id<Name>,
    Parameters(start): Parameters<Start>,
) -> Page<Response> {
    let mut client = broker.identity.users.issuers.console_client(&issuer)?;
    // A session keeps no refresh token.
    client.option.scopes.retain(|it| it != OFFLINE_ACCESS);
    // One address for each issuer, so that none can pass another's code off as its own.
    let redirect_uri =
        format!("{}{}", broker.settings.console_origin(), paths::with(paths::CALLBACK, &issuer));
    let found = client.discover().await.map_err(Refusal::from)?;
    let (flow, page) =
        CodeFlow::start(&client, found, redirect_uri, start.afresh).map_err(Refusal::from)?;
    let attempt = Attempt {
        issuer,
        flow,
        then: own_page(&start.then).to_owned(),
        expires: Timestamp::now() + ATTEMPT_LASTS,
    };
    let cookie = set_cookie(&broker, ATTEMPT, &broker.identity.browsers.seal_cookie(&attempt)?);
    Ok((AppendHeaders([cookie]), Redirect::to(page.as_str())).into_response())
}

#[derive(Deserialize)]
pub(super) struct Callback {
    #[serde(default)]
    state: String,
    code: Option<Secret>,
    #[serde(default)]
    error: String,
}

pub(super) async fn finish(
    broker: Shared,
    Id(issuer): Id<Name>,
    headers: HeaderMap,
    Parameters(answer): Parameters<Callback>,
) -> Page<Response> {
    let failed = |why: String| Refusal::new(Code::NotSignedIn, why);
    let attempt = read_cookie(&broker, &headers, ATTEMPT)
        .and_then(|text| broker.identity.browsers.open_cookie::<Attempt>(&text));
    let attempt = attempt.filter(|it| it.issuer == issuer && Timestamp::now() < it.expires);
    let attempt = attempt.ok_or_else(|| {
        failed("this browser began no such sign-in in the last ten minutes: start again".to_owned())
    })?;
    let code = answer
        .code
        .ok_or_else(|| failed(format!("the issuer answered {:?}", excerpt(&answer.error, 40))))?;
    let client = broker.identity.users.issuers.console_client(&issuer)?;
    let session =
        attempt.flow.finish(&client, &answer.state, &code).await.map_err(Refusal::from)?;
    let id = broker.identity.browsers.open_session(session.token).await?;
    let cookies = [set_cookie(&broker, SESSION, id.expose()), set_cookie(&broker, ATTEMPT, "")];
    Ok((AppendHeaders(cookies), Redirect::to(&attempt.then)).into_response())
}

pub(super) async fn time_zone(session: Session) -> Page {
    Ok(Html(surety_console::time_zone(&session.viewer)))
}

pub(super) async fn set_time_zone(
    broker: Shared,
    Posted(session, typed): Posted,
) -> Page<Response> {
    match Zone::try_from(typed.get("zone").cloned().unwrap_or_default()) {
        Ok(zone) => {
            let cookie = cookie(&broker, ZONE, zone.name()).permanent().to_string();
            Ok((AppendHeaders([(header::SET_COOKIE, cookie)]), Redirect::to(paths::INBOX))
                .into_response())
        }
        Err(why) => forms::again(session, forms::invalid(why), typed, time_zone).await,
    }
}

/// It asks nothing of the session's user, whose token may have expired or been revoked.
pub(super) async fn sign_out(broker: Shared, request: Request) -> Page<Response> {
    let Some(id) = session_id(&broker, request.headers()) else {
        return Ok(Redirect::to(paths::INBOX).into_response());
    };
    read_form(&broker, request, &broker.identity.browsers.form_token(&id)).await?;
    broker.identity.browsers.close_session(&id).await?;
    Ok((AppendHeaders([set_cookie(&broker, SESSION, "")]), Redirect::to(paths::INBOX))
        .into_response())
}

/// So that no link can send a user elsewhere.
fn own_page(path: &str) -> &str {
    let is_own = path.starts_with("/console/")
        && path.len() <= 1000
        && path.bytes().all(|byte| byte.is_ascii_graphic())
        && !path.contains("..");
    if is_own { path } else { paths::INBOX }
}

fn is_secure(broker: &Broker) -> bool {
    broker.settings.console_origin().starts_with("https:")
}

fn cookie_name(broker: &Broker, name: &str) -> String {
    format!("{}{name}", if is_secure(broker) { "__Host-" } else { "" })
}

fn read_cookie(broker: &Broker, headers: &HeaderMap, name: &str) -> Option<String> {
    let all = headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    let found = all
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == cookie_name(broker, name));
    found.map(|cookie| cookie.value().to_owned())
}

/// An empty value removes it.
fn set_cookie(broker: &Broker, name: &str, value: &str) -> (header::HeaderName, String) {
    let cookie = cookie(broker, name, value);
    (header::SET_COOKIE, if value.is_empty() { cookie.removal() } else { cookie }.to_string())
}

fn cookie<'a>(broker: &Broker, name: &str, value: &'a str) -> CookieBuilder<'a> {
    Cookie::build((cookie_name(broker, name), value))
        .path("/")
        .http_only(true)
        .secure(is_secure(broker))
        .same_site(SameSite::Lax)
}
