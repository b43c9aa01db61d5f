//! A loopback OIDC issuer, so that `dev` signs users in the way production does.

use std::collections::BTreeSet;
use std::path::Path;

use axum::routing::get;
use axum::{Json, Router};
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use surety_base::key::SigningKey;
use surety_base::settings::file::read_bytes;
use surety_base::{Digest, Name, Timestamp};
use surety_broker::DEVELOPMENT_CLAIM;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_private, wrong};
use surety_protocol::routes::OIDC_METADATA;

use super::sign_in::{AUTHORIZE, TOKEN};

pub(super) const AUDIENCE: &str = "surety-dev";
const TOKEN_SECONDS: i64 = 30 * 86_400;

#[derive(Clone)]
pub(super) struct Issuer {
    pub(super) url: String,
    /// What a browser must show to be signed in.
    pub(super) browser_key: String,
    /// The `iat` of all its tokens, so that none makes another outdated.
    started: i64,
    key: EncodingKey,
    /// The `amr` of its tokens.
    methods: BTreeSet<String>,
}

impl Issuer {
    pub(super) fn open(state: &Path, url: String, methods: BTreeSet<String>) -> Result<Self> {
        let path = state.join("issuer.key");
        if !path.exists() {
            write_private(
                &path,
                SigningKey::generate().and_then(|key| key.to_pkcs8()).map_err(wrong(&path))?,
            )?;
        }
        let key = read_bytes(&path).map_err(wrong(&path))?;
        let browser_key = format!("{:.32}", Digest::of_fields(&[b"browser", &key]).to_hex());
        Ok(Self {
            url,
            browser_key,
            started: Timestamp::now().unix_seconds(),
            methods,
            key: EncodingKey::from_ec_der(&key),
        })
    }

    pub(super) fn token(&self, user: &Name, roles: &BTreeSet<Name>) -> Result<String> {
        self.token_with(user, roles, None)
    }

    pub(super) fn token_with(
        &self,
        user: &Name,
        roles: &BTreeSet<Name>,
        nonce: Option<&str>,
    ) -> Result<String> {
        let now = Timestamp::now().unix_seconds();
        let claims = json!({
            "iss": self.url,
            "sub": user,
            "aud": AUDIENCE,
            "iat": self.started,
            "nonce": nonce,
            "auth_time": now,
            "amr": self.methods,
            "exp": now + TOKEN_SECONDS,
            "roles": roles,
            DEVELOPMENT_CLAIM: true,
        });
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.key)
            .map_err(Failure::unavailable)
    }

    pub(super) fn router(&self) -> Result<Router> {
        let key =
            Jwk::from_encoding_key(&self.key, Algorithm::ES256).map_err(Failure::unavailable)?;
        let keys = Json(JwkSet { keys: vec![key] });
        let at = |path| format!("{}{path}", self.url);
        let discovery = Json(
            json!({"issuer": self.url, "jwks_uri": at("/jwks"), "authorization_endpoint": at(AUTHORIZE), "token_endpoint": at(TOKEN)}),
        );
        Ok(Router::new().route(OIDC_METADATA, get(discovery)).route("/jwks", get(keys)))
    }
}
