//! OpenID Connect discovery.

use serde::Deserialize;
use surety_base::address::is_loopback;
use surety_protocol::routes::OIDC_METADATA;
use url::Url;

use crate::{ClientError, outbound};

#[derive(Debug, Deserialize)]
pub struct Discovery {
    issuer: String,
    pub jwks_uri: Url,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub device_authorization_endpoint: Option<Url>,
    /// The `iss` of AD FS's access tokens.
    pub access_token_issuer: Option<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    #[serde(default)]
    subject_types_supported: Vec<String>,
}

impl Discovery {
    /// Whether every client gets its own `sub` for a person. Keycloak lists both kinds, and is public unless it is told otherwise.
    pub fn is_pairwise(&self) -> bool {
        self.subject_types_supported == ["pairwise"]
    }

    pub async fn fetch(http: &reqwest::Client, issuer: &str) -> Result<Self, ClientError> {
        let url = format!("{}{OIDC_METADATA}", issuer.trim_end_matches('/'));
        let (_, found): (_, Self) = outbound::document(http.get(&url)).await?;
        if found.issuer != issuer {
            let why =
                format!("{url} names the issuer {:?}: use exactly that as `url`", found.issuer);
            return Err(ClientError::Unusable(why));
        }
        let endpoints = [
            &found.authorization_endpoint,
            &found.token_endpoint,
            &found.device_authorization_endpoint,
        ];
        let plain_issuer = issuer.starts_with("http:");
        let safe = |url: &Url| url.scheme() == "https" || (plain_issuer && is_loopback(url));
        let plain = endpoints.into_iter().flatten().chain([&found.jwks_uri]).find(|url| !safe(url));
        match plain {
            Some(plain) => {
                Err(ClientError::Unusable(format!("{url} lists {plain}, which is not HTTPS")))
            }
            None => Ok(found),
        }
    }
}
