//! A key in the transit engine of Vault or OpenBao.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde_json::json;
use surety_base::Secret;
use surety_base::settings::SecretSource;
use surety_store::{KeyReply, KeyService, StoreError};
use url::Url;
use zeroize::Zeroizing;

use super::{Options, ask, failure, server_address};

#[derive(Clone, Debug)]
pub(super) struct Address {
    /// Of the engine's mount.
    pub(super) url: Url,
    name: String,
    pub(super) token: SecretSource,
    pub(super) ca: Option<String>,
    namespace: Option<String>,
}

pub(super) struct Transit {
    address: Address,
    http: Client,
    token: Secret,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    data: Data,
    errors: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Data {
    #[serde(rename = "ciphertext", alias = "plaintext")]
    text: Option<Secret>,
}

impl Address {
    pub(super) fn parse(key: &str, mut options: Options) -> Result<Self, String> {
        let parts = key.rsplit_once("/keys/").filter(|(mount, name)| {
            mount.contains("/v1/") && !name.is_empty() && !name.contains('/')
        });
        let (mount, name) = parts
            .ok_or("write it like `vault:https://vault.example.com:8200/v1/transit/keys/surety`")?;
        let address = Self {
            url: server_address(mount)?,
            name: name.to_owned(),
            token: options
                .secret("token")?
                .unwrap_or(SecretSource::Environment("VAULT_TOKEN".into())),
            ca: options.take("ca"),
            namespace: options.take("namespace"),
        };
        options.finish("`token`, `ca` and `namespace`").map(|()| address)
    }

    pub(super) fn transit(&self, http: Client, token: Secret) -> Transit {
        Transit { address: self.clone(), http, token }
    }
}

impl Transit {
    async fn call(
        &self,
        operation: &str,
        member: &str,
        value: Secret,
    ) -> Result<Secret, StoreError> {
        let Address { url, name, namespace, .. } = &self.address;
        let request =
            self.http.post(format!("{url}/{operation}/{name}")).bearer_auth(self.token.expose());
        let request =
            namespace.iter().fold(request, |it, name| it.header("x-vault-namespace", name));
        let request = request
            .header("x-vault-request", "true")
            .json(&json!({member: value.expose()}))
            .build();
        let unusable = |_| {
            StoreError::KeyServiceRefused(
                "the token or the namespace does not fit in a header".into(),
            )
        };
        let (status, reply) = ask(&self.http, request.map_err(unusable)?).await?;
        let Reply { data, errors } = serde_json::from_slice(&reply).unwrap_or_default();
        let said = errors.join("; ").split_whitespace().collect::<Vec<_>>().join(" ");
        match (status, data.text) {
            (StatusCode::OK, Some(text)) => Ok(text),
            (StatusCode::BAD_REQUEST, _) if said.contains("message authentication failed") => {
                Err(StoreError::WrongMasterKey)
            }
            _ => Err(failure(url, status, &said, &[self.token.clone(), value])),
        }
    }
}

impl KeyService for Transit {
    fn label(&self) -> &'static str {
        "vault"
    }

    fn encrypt<'a>(&'a self, plain: &'a [u8]) -> KeyReply<'a, Vec<u8>> {
        Box::pin(async move {
            let ciphertext = self
                .call("encrypt", "plaintext", Secret::new(BASE64_STANDARD.encode(plain)))
                .await?;
            Ok(ciphertext.expose().into())
        })
    }

    fn decrypt<'a>(&'a self, ciphertext: &'a [u8]) -> KeyReply<'a, Zeroizing<Vec<u8>>> {
        Box::pin(async move {
            let plain = self
                .call("decrypt", "ciphertext", Secret::new(String::from_utf8_lossy(ciphertext)))
                .await?;
            BASE64_STANDARD
                .decode(plain.expose())
                .map(Into::into)
                .map_err(|_| StoreError::WrongMasterKey)
        })
    }
}
