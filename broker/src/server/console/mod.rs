//! The console's routes. Each asks the broker what the API would, as the same user, and has `surety-console` draw it.

mod auditing;
mod authority;
mod briefing;
mod changes;
mod forms;
mod inbox;
mod incidents;
mod runs;
mod session;
mod waits;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{any, get, post};
use surety_base::{Code, Refusal};
use surety_console::paths;

use super::extract::status_of;
use crate::Broker;
use crate::failure::Failure;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a form's `Origin` would be null.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

type Page<T = Html<String>> = Result<T, Problem>;

/// A refusal, as a page.
struct Problem(Refusal);

/// Where a page that only goes onward starts.
#[derive(serde::Deserialize)]
struct Start<T> {
    from: Option<T>,
}

pub(super) fn router() -> Router<Arc<Broker>> {
    let asset =
        |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(Redirect::to(paths::INBOX)))
        .route("/console/", get(Redirect::to(paths::INBOX)))
        .route(paths::STYLE, asset("text/css; charset=utf-8", surety_console::STYLE))
        .route(paths::ICON, asset("image/svg+xml", surety_console::ICON))
        .route(paths::SIGN_IN, get(session::start))
        .route(paths::CALLBACK, get(session::finish))
        .route(paths::SIGN_OUT, post(session::sign_out))
        .route(paths::TIME_ZONE, get(session::time_zone).post(session::set_time_zone))
        .route(paths::INBOX, get(inbox::inbox))
        .route(paths::APPROVALS, get(waits::search))
        .route(paths::APPROVAL, get(waits::approval).post(waits::respond))
        .route(paths::CHANGE, get(changes::change).post(changes::decide))
        .route(paths::RUNS, get(runs::search))
        .route(paths::RUN, get(runs::run))
        .route(paths::TRANSCRIPT, get(runs::transcript))
        .route(paths::RECEIPT, get(runs::receipt))
        .route(paths::CANCEL, post(runs::cancel))
        .route(paths::SETTLE, post(runs::settle))
        .route(paths::AUTHORITY, get(authority::authority))
        .route(paths::DISCONNECT, post(authority::disconnect))
        .route(paths::ITEMS, get(authority::items))
        .route(paths::ITEM, get(authority::item))
        .route(paths::FORGET, post(authority::forget))
        .route(paths::INCIDENTS, get(incidents::incidents))
        .route(paths::REVOKE, get(incidents::preview).post(incidents::revoke))
        .route(paths::REVOCATION, get(incidents::revocation).post(incidents::lift))
        .route(paths::WORKLOADS, get(incidents::workloads))
        .route(paths::WORKLOAD, get(incidents::workload))
        .route(paths::EVIDENCE, get(auditing::evidence))
        .route(paths::OVERVIEW, get(auditing::overview))
        .route(paths::LEDGER, get(auditing::ledger))
        .route(paths::AGENTS, get(auditing::agents))
        .route(paths::IDENTITY, get(auditing::identity))
        .route(paths::REPORT, get(auditing::report))
        .route(
            "/console/{*unknown}",
            any(async || {
                Problem(Refusal::new(Code::NotFound, "the console has no page at this address"))
            }),
        )
        .layer(map_response(async |mut response: Response| {
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        }))
}

/// An agent may have chosen `name`, so only its plainest characters are kept.
fn download(name: &str, body: impl IntoResponse) -> Response {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-'), "_");
    let disposition = format!("attachment; filename=\"{name}\"");
    (
        [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, &disposition),
        ],
        body,
    )
        .into_response()
}

impl<E: Into<Failure>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.into().into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (status_of(&self.0), Html(surety_console::problem(&self.0, None))).into_response()
    }
}
