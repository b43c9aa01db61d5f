//! The sign-in pages of `dev`'s issuer. They serve only a browser that has opened the link which `dev` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use cookie::{Cookie, SameSite};
use maud::{DOCTYPE, html};
use serde::Deserialize;
use serde_json::json;
use surety_base::sync::IgnorePoison;
use surety_base::{Digest, Name, Secret, random};
use surety_net::oauth::pkce;
use url::Url;

use super::issuer::Issuer;

pub(super) const AUTHORIZE: &str = "/authorize";
pub(super) const TOKEN: &str = "/token";
const COOKIE: &str = "surety-dev";

pub(super) struct SignIn {
    issuer: Issuer,
    users: BTreeMap<Name, BTreeSet<Name>>,
    console: String,
    /// Each code's token, and its challenge.
    codes: Mutex<BTreeMap<String, (String, String)>>,
}

#[derive(Deserialize)]
struct Entrance {
    key: String,
}

#[derive(Deserialize)]
struct Authorization {
    redirect_uri: Url,
    state: String,
    nonce: String,
    code_challenge: String,
    user: Option<Name>,
}

#[derive(Deserialize)]
struct Redemption {
    code: String,
    code_verifier: Secret,
}

impl SignIn {
    pub(super) fn link(issuer: &Issuer) -> String {
        format!("{}/enter?key={}", issuer.url, issuer.browser_key)
    }

    pub(super) fn router(
        issuer: Issuer,
        users: BTreeMap<Name, BTreeSet<Name>>,
        console: String,
    ) -> Router {
        let state = Arc::new(Self { issuer, users, console, codes: Mutex::default() });
        Router::new()
            .route("/enter", get(enter))
            .route(AUTHORIZE, get(authorize))
            .route(TOKEN, post(redeem))
            .with_state(state)
    }

    fn codes(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, (String, String)>> {
        self.codes.locked()
    }

    fn is_key(&self, text: &str) -> bool {
        Digest::of(text) == Digest::of(&self.issuer.browser_key)
    }
}

async fn enter(
    State(it): State<Arc<SignIn>>,
    Query(Entrance { key }): Query<Entrance>,
) -> Response {
    if !it.is_key(&key) {
        return locked();
    }
    let cookie =
        Cookie::build((COOKIE, key)).path(AUTHORIZE).http_only(true).same_site(SameSite::Lax);
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&it.console)).into_response()
}

async fn authorize(
    State(it): State<Arc<SignIn>>,
    uri: Uri,
    headers: HeaderMap,
    Query(mut asked): Query<Authorization>,
) -> Response {
    let mut cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(Cookie::split_parse)
        .flatten();
    if !cookies.any(|cookie| cookie.name() == COOKIE && it.is_key(cookie.value()))
        || !asked.redirect_uri.as_str().starts_with(&format!("{}/", it.console))
    {
        return locked();
    }
    let chosen = asked.user.and_then(|user| {
        it.issuer.token_with(&user, it.users.get(&user)?, Some(&asked.nonce)).ok()
    });
    let Some(token) = chosen else {
        let choices = html! {
            @for (user, roles) in &it.users {
                p { a.button href={ (uri) "&user=" (user) } { (user) } small { @for role in roles { (role) " " } } }
            }
        };
        let page = html! {
            (DOCTYPE) meta charset="utf-8"; meta name="viewport" content="width=device-width, initial-scale=1"; title { "Pick a user" }
            style { (maud::PreEscaped(surety_console::STYLE)) }
            main.alone { div.card { h1 { "Pick a user of " code { "surety dev" } } (choices) } }
        };
        return Html(page.into_string()).into_response();
    };
    let code = hex::encode(random::bytes::<16>());
    asked
        .redirect_uri
        .query_pairs_mut()
        .append_pair("code", &code)
        .append_pair("state", &asked.state);
    it.codes().insert(code, (token, asked.code_challenge));
    Redirect::to(asked.redirect_uri.as_str()).into_response()
}

async fn redeem(State(it): State<Arc<SignIn>>, Form(given): Form<Redemption>) -> Response {
    match it
        .codes()
        .remove(&given.code)
        .filter(|(_, challenge)| *challenge == pkce::challenge(&given.code_verifier))
    {
        Some((token, _)) => {
            Json(json!({"access_token": token, "id_token": token, "token_type": "Bearer"}))
                .into_response()
        }
        None => (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response(),
    }
}

fn locked() -> Response {
    (StatusCode::FORBIDDEN, "First open the console's link that `surety dev` printed. With --json it is `console_link`.").into_response()
}
