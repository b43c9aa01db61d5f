//! Surety as an issuer's client: what each way of signing in says to its endpoints, and hears from them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use surety_base::{Carried, Code, Refusal, Secret, excerpt};
use surety_protocol::api::admin::{LoginOption, TokenKind};
use surety_protocol::runtime::http::encode;
use url::Url;

use crate::oauth::discovery::Discovery;
use crate::{ClientError, outbound};

/// The scope that asks for a refresh token.
pub const OFFLINE_ACCESS: &str = "offline_access";

pub struct OAuthClient {
    pub http: reqwest::Client,
    pub option: LoginOption,
    /// That of a confidential client.
    pub secret: Option<Secret>,
}

/// What signing in gives.
pub struct Session {
    /// The one that is meant for the broker, which has yet to check it.
    pub token: Secret,
    pub refresh: Option<Refresh>,
}

/// What gets a session its next token.
#[derive(Serialize, Deserialize)]
pub struct Refresh {
    token: Carried,
    token_endpoint: Url,
    option: LoginOption,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Answer<T> {
    Refused {
        // Google's name for it when a quota is passed.
        #[serde(alias = "error_code")]
        error: String,
        error_description: Option<String>,
    },
    Given(T),
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    access_token: Option<Secret>,
    pub(super) id_token: Option<Secret>,
    refresh_token: Option<Secret>,
}

impl OAuthClient {
    /// For a command line, which obeys its user's environment.
    pub fn public(option: LoginOption) -> Result<Self, ClientError> {
        let issuer = Url::parse(&option.issuer).map_err(ClientError::unusable)?;
        Ok(Self { http: outbound::client(&issuer, option.ca.as_deref())?, option, secret: None })
    }

    pub async fn discover(&self) -> Result<Discovery, ClientError> {
        Discovery::fetch(&self.http, &self.option.issuer).await
    }

    /// What both flows begin with.
    pub(super) fn sign_in_parameters(&self) -> Vec<(&str, String)> {
        let own = self.option.parameters.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let named = self.names().map(|(name, value)| (name, value.to_owned()));
        named.chain([("scope", self.option.scopes.join(" "))]).chain(own).collect()
    }

    fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let resource = self.option.resource.as_deref().map(|resource| ("resource", resource));
        [("client_id", self.option.client_id.as_str())].into_iter().chain(resource)
    }

    pub(super) async fn ask_for_tokens(
        &self,
        endpoint: &Url,
        fields: &[(&str, &str)],
    ) -> Result<Answer<Tokens>, ClientError> {
        let public = self.option.public_secret.as_ref().map(|it| ("client_secret", it.0.expose()));
        let form: Vec<_> = fields.iter().copied().chain(self.names()).chain(public).collect();
        let request =
            self.secret.iter().fold(self.http.post(endpoint.clone()), |request, secret| {
                request.basic_auth(encode(&self.option.client_id), Some(encode(secret.expose())))
            });
        answer(request.form(&form)).await
    }

    /// An ID token's audience is always the client, and an access token's is usually the API.
    pub(super) fn session(
        &self,
        tokens: Tokens,
        token_endpoint: &Url,
    ) -> Result<Session, ClientError> {
        let option = &self.option;
        let usual =
            if option.audience == option.client_id { TokenKind::Id } else { TokenKind::Access };
        let token = match option.token.unwrap_or(usual) {
            TokenKind::Access => tokens.access_token.ok_or("no access token"),
            TokenKind::Id => {
                tokens.id_token.ok_or("no ID token: add `openid` to the issuer's `scopes`")
            }
        };
        let token = token.map_err(|what| not_signed_in(format!("the issuer gave {what}")))?;
        let refresh = tokens.refresh_token.map(|token| Refresh {
            token: Carried(token),
            token_endpoint: token_endpoint.clone(),
            option: option.clone(),
        });
        Ok(Session { token, refresh })
    }
}

impl Refresh {
    /// Returns the next token. Save `self` even after an error: an issuer may have replaced the refresh token, and ends the
    /// session if the old one is sent again.
    pub async fn redeem(&mut self) -> Result<Secret, ClientError> {
        let client = OAuthClient::public(self.option.clone())?;
        let first = self.redeem_with(&client, None).await?;
        // Okta gives an ID token only when the scopes are repeated. Others refuse a scope that they did not grant.
        let session = match client.session(first, &self.token_endpoint) {
            Ok(session) => session,
            Err(_) => {
                let second =
                    self.redeem_with(&client, Some(&client.option.scopes.join(" "))).await?;
                client.session(second, &self.token_endpoint)?
            }
        };
        Ok(session.token)
    }

    /// Whether both give tokens of the same table of the broker's settings.
    pub fn is_like(&self, other: &Self) -> bool {
        self.option.name == other.option.name
    }

    async fn redeem_with(
        &mut self,
        client: &OAuthClient,
        scope: Option<&str>,
    ) -> Result<Tokens, ClientError> {
        let mut fields =
            vec![("grant_type", "refresh_token"), ("refresh_token", self.token.0.expose())];
        fields.extend(scope.map(|it| ("scope", it)));
        let mut tokens = client.ask_for_tokens(&self.token_endpoint, &fields).await?.given()?;
        if let Some(next) = tokens.refresh_token.take() {
            self.token = Carried(next);
        }
        Ok(tokens)
    }
}

impl<T> Answer<T> {
    pub(super) fn given(self) -> Result<T, ClientError> {
        match self {
            Self::Given(it) => Ok(it),
            Self::Refused { error, error_description } => {
                let description = error_description.map(|it| format!(" ({})", excerpt(&it, 500)));
                let (error, description) = (excerpt(&error, 100), description.unwrap_or_default());
                Err(not_signed_in(format!("the issuer answered `{error}`{description}")))
            }
        }
    }

    pub(super) fn error(&self) -> Option<&str> {
        match self {
            Self::Refused { error, .. } => Some(error),
            Self::Given(_) => None,
        }
    }
}

/// Issuers refuse with many statuses, so the body decides.
pub(super) async fn answer<T: DeserializeOwned>(
    request: reqwest::RequestBuilder,
) -> Result<Answer<T>, ClientError> {
    match outbound::document(request).await? {
        (status, Answer::Given(_)) if !status.is_success() => {
            Err(ClientError::Unreachable(format!("the issuer answered {status}")))
        }
        (_, answer) => Ok(answer),
    }
}

pub(super) fn not_signed_in(message: String) -> ClientError {
    ClientError::Refused(Refusal::new(Code::NotSignedIn, message))
}
