//! Signing in from a browser: OpenID Connect's authorization code flow, with PKCE (RFC 7636).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use surety_base::{Carried, Digest, Secret, random};
use url::Url;

use super::client::{OAuthClient, Session, not_signed_in};
use super::discovery::Discovery;
use super::pkce;
use crate::ClientError;

/// What one attempt must remember until the browser comes back.
#[derive(Serialize, Deserialize)]
pub struct CodeFlow {
    state: String,
    nonce: String,
    verifier: Carried,
    redirect_uri: String,
    token_endpoint: Url,
}

impl CodeFlow {
    /// Returns where to send the browser. With `afresh`, the issuer must not rely on a session that it has.
    pub fn start(
        client: &OAuthClient,
        found: Discovery,
        redirect_uri: String,
        afresh: bool,
    ) -> Result<(Self, Url), ClientError> {
        let endpoints = found.authorization_endpoint.zip(found.token_endpoint);
        let (mut page, token_endpoint) = endpoints
            .ok_or_else(|| not_signed_in("the issuer has no authorization endpoint".to_owned()))?;
        let [state, nonce] = [(); 2].map(|()| BASE64_URL_SAFE_NO_PAD.encode(random::bytes::<32>()));
        let verifier = pkce::verifier();
        let fields = [
            ("response_type", "code"),
            ("redirect_uri", &redirect_uri),
            ("state", &state),
            ("nonce", &nonce),
        ];
        page.query_pairs_mut()
            .extend_pairs(fields)
            .extend_pairs(client.sign_in_parameters())
            .extend_pairs(pkce::parameters(&verifier))
            .extend_pairs(afresh.then_some(("max_age", "0")));
        Ok((Self { state, nonce, verifier: Carried(verifier), redirect_uri, token_endpoint }, page))
    }

    pub fn state(&self) -> &str {
        &self.state
    }

    pub async fn finish(
        self,
        client: &OAuthClient,
        state: &str,
        code: &Secret,
    ) -> Result<Session, ClientError> {
        if Digest::of(state) != Digest::of(&self.state) {
            return Err(not_signed_in(
                "this answer is not for the sign-in that this browser began".to_owned(),
            ));
        }
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", self.verifier.0.expose()),
        ];
        let tokens = client.ask_for_tokens(&self.token_endpoint, &fields).await?.given()?;
        let has_nonce = |token: &Secret| {
            jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token.expose())
                .is_ok_and(|claims| claims.get("nonce").is_some_and(|it| *it == self.nonce))
        };
        match tokens.id_token.iter().all(has_nonce) {
            true => client.session(tokens, &self.token_endpoint),
            false => Err(not_signed_in("the ID token is for another sign-in".to_owned())),
        }
    }
}
