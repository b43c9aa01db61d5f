//! Signing in from a terminal (RFC 8628).

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use surety_base::Secret;
use surety_protocol::template::scalar_text;
use tokio::time::{Instant, sleep};
use url::Url;

use super::client::{Answer, OAuthClient, OFFLINE_ACCESS, Session, answer, not_signed_in};
use super::discovery::Discovery;
use super::pkce;
use crate::ClientError;

const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// RFC 8628's default interval, and what `slow_down` adds to it.
const INTERVAL_SECONDS: u64 = 5;

pub struct DeviceFlow {
    client: OAuthClient,
    token_endpoint: Url,
    /// The fields of each poll that this issuer needs beyond RFC 8628's.
    further: Option<(&'static str, Secret)>,
    pub prompt: Prompt,
}

/// What the user must do in a browser.
#[derive(Deserialize)]
pub struct Prompt {
    // Google's and Entra v1's name for it.
    #[serde(alias = "verification_url")]
    pub verification_uri: String,
    pub verification_uri_complete: Option<String>,
    pub user_code: String,
    device_code: Secret,
    expires_in: Seconds,
    interval: Option<Seconds>,
}

/// Entra v1 sends its numbers as text.
#[derive(Clone, Copy)]
struct Seconds(u64);

impl DeviceFlow {
    pub async fn start(mut client: OAuthClient, found: Discovery) -> Result<Self, ClientError> {
        let endpoints = found.device_authorization_endpoint.zip(found.token_endpoint);
        let (endpoint, token_endpoint) = endpoints.ok_or_else(|| {
            not_signed_in(format!("{} offers no device flow", client.option.issuer))
        })?;
        // Keycloak requires PKCE here too of a client that must use it. Others may refuse a verifier that they did not expect.
        let verifier = endpoint.path().contains("/protocol/openid-connect/").then(pkce::verifier);
        let ask = async |client: &OAuthClient| {
            let mut form = client.sign_in_parameters();
            form.extend(
                verifier.iter().flat_map(|it| -> [(&str, String); 2] { pkce::parameters(it) }),
            );
            answer::<Prompt>(client.http.post(endpoint.clone()).form(&form)).await
        };
        // Settings that name no scopes get a refresh token where the client may have one.
        let tries_offline = client.option.scopes == ["openid"]
            && found.scopes_supported.iter().any(|it| it == OFFLINE_ACCESS);
        client.option.scopes.extend(tries_offline.then(|| OFFLINE_ACCESS.to_owned()));
        let mut asked = ask(&client).await?;
        if tries_offline && asked.error().is_some() {
            client.option.scopes.pop();
            asked = ask(&client).await?;
        }
        let prompt = asked.given()?;
        // Microsoft's older endpoints want the device code as `code`.
        let is_microsofts = endpoint.path().trim_end_matches('/').ends_with("/devicecode");
        let as_code = is_microsofts.then(|| ("code", prompt.device_code.clone()));
        let further = verifier.map(|it| ("code_verifier", it)).or(as_code);
        Ok(Self { client, token_endpoint, further, prompt })
    }

    /// Polls until the user has answered.
    pub async fn finish(self) -> Result<Session, ClientError> {
        let started = Instant::now();
        let mut interval = self.prompt.interval.map_or(INTERVAL_SECONDS, |it| it.0).clamp(1, 60);
        let mut fields =
            vec![("grant_type", GRANT_TYPE), ("device_code", self.prompt.device_code.expose())];
        fields.extend(self.further.iter().map(|(name, value)| (*name, value.expose())));
        let mut last_failure = None;
        while started.elapsed().as_secs() < self.prompt.expires_in.0 {
            sleep(Duration::from_secs(interval)).await;
            let answer = self.client.ask_for_tokens(&self.token_endpoint, &fields).await;
            match answer.as_ref().map(Answer::error) {
                Ok(Some("authorization_pending")) => {}
                Ok(Some("slow_down")) | Err(_) => interval += INTERVAL_SECONDS,
                Ok(_) => return self.client.session(answer?.given()?, &self.token_endpoint),
            }
            last_failure = answer.err();
        }
        let expired = || not_signed_in("the code has expired: run `surety login` again".to_owned());
        Err(last_failure.unwrap_or_else(expired))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar_text(&Value::deserialize(deserializer)?).map_err(de::Error::custom)?;
        text.parse().map(Self).map_err(de::Error::custom)
    }
}
