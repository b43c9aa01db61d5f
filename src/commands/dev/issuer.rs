//! A loopback OIDC issuer, so that `dev` signs users in the way production does.

use std::collections::BTreeSet;
use std::path::Path;

use axum::routing::get;
use axum::{Json, Router};
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use surety_broker::DEVELOPMENT_CLAIM;
use surety_client::discovery::DISCOVERY_PATH;
use surety_protocol::key::SigningKey;
use surety_protocol::{Name, Timestamp};

use crate::failure::{Failure, Result};
use crate::files::{read_bytes, write_private, wrong};

pub(super) const AUDIENCE: &str = "surety-dev";
const TOKEN_SECONDS: i64 = 30 * 86_400;

pub(super) struct Issuer {
    pub(super) url: String,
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
        Ok(Self {
            url,
            methods,
            key: EncodingKey::from_ec_der(&read_bytes(&path).map_err(wrong(&path))?),
        })
    }

    pub(super) fn token(&self, user: &Name, roles: &BTreeSet<Name>) -> Result<String> {
        let now = Timestamp::now().unix_seconds();
        let claims = json!({
            "iss": self.url,
            "sub": user,
            "aud": AUDIENCE,
            "iat": now,
            "auth_time": now,
            "amr": self.methods,
            "exp": now + TOKEN_SECONDS,
            "roles": roles,
            DEVELOPMENT_CLAIM: true,
        });
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.key)
            .map_err(Failure::unavailable)
    }

    /// It publishes its key and nothing else: tokens come only from the state folder.
    pub(super) fn router(&self) -> Result<Router> {
        let key =
            Jwk::from_encoding_key(&self.key, Algorithm::ES256).map_err(Failure::unavailable)?;
        let keys = Json(JwkSet { keys: vec![key] });
        let discovery = Json(json!({"issuer": self.url, "jwks_uri": format!("{}/jwks", self.url)}));
        Ok(Router::new().route(DISCOVERY_PATH, get(discovery)).route("/jwks", get(keys)))
    }
}
