//! The console's routes. Each asks the broker what the API would, as the same user, and has `surety-console` draw it.

mod actions;
mod briefing;
mod pages;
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
        .route(paths::INBOX, get(waits::inbox))
        .route(paths::APPROVAL, get(waits::approval).post(waits::respond))
        .route(paths::RUNS, get(pages::runs))
        .route(paths::RUN, get(pages::run))
        .route(paths::RECEIPT, get(pages::receipt))
        .route(paths::AUTHORITY, get(pages::authority))
        .route(paths::WORKLOADS, get(pages::workloads))
        .route(paths::EVIDENCE, get(pages::evidence))
        .route(paths::LEDGER, get(pages::ledger))
        .route(paths::AGENTS, get(pages::agents))
        .route(paths::IDENTITY, get(pages::identity))
        .route(paths::ITEMS, get(pages::items))
        .route(paths::ITEM, get(pages::item))
        .route(paths::REPORT, get(pages::report))
        .route(paths::REVOKE, post(actions::revoke))
        .route(paths::FORGET, post(actions::forget))
        .route(paths::LIFT, post(actions::lift))
        .route(paths::DISCONNECT, post(actions::disconnect))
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
