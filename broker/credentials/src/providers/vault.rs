//! Vault and OpenBao: a login for each lease, so that revoking its token revokes all that it read.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use surety_base::{Carried, Secret, Timestamp};
use surety_project::provider::{Algorithm, Vault};
use surety_protocol::runtime::credential::{Credential, check_secret};
use url::Url;

use super::http::{self, Clients, Reply};
use super::{Issuance, Obtained, Provider, Undo};
use crate::CredentialError;
use crate::error::{Result, refused};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Server {
    url: Url,
    ca: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Login {
    auth: Auth,
}

#[derive(Deserialize)]
struct Auth {
    client_token: Secret,
    lease_duration: u64,
}

#[derive(Deserialize)]
struct Read {
    #[serde(default)]
    lease_id: String,
    #[serde(default)]
    lease_duration: u64,
    data: Value,
}

#[derive(Default, Deserialize)]
struct Errors {
    errors: Vec<String>,
}

impl Provider for Vault {
    fn assertion(&self) -> Option<(&str, Algorithm)> {
        // What the JWT method takes unless it is told otherwise.
        Some((self.assertion_audience.as_deref().unwrap_or("vault"), Algorithm::Rs256))
    }

    async fn obtain(&self, request: &mut Issuance<'_>) -> Result<Obtained> {
        let server = Server {
            url: self.url.clone(),
            ca: request.call.provider_ca(),
            namespace: self.namespace.clone(),
        };
        let (clients, assertion) = (request.providers.clients.clone(), request.assertion()?);
        let path =
            format!("auth/{}/login", self.auth_mount.as_deref().unwrap_or("jwt").trim_matches('/'));
        let login = server
            .request(&clients, Method::POST, &path)?
            .json(&json!({"role": self.role, "jwt": assertion.expose()}));
        let (role, issuer, asked) = (self.role.clone(), server.clone(), request.call.run.now);
        let logging_in = async move {
            let Login { auth } =
                succeeded(http::send(login, &[&assertion]).await?, &path)?.json()?;
            let token = auth.client_token;
            // A batch token cannot be revoked, so neither could what it reads.
            if ["b.", "hvb."].iter().any(|prefix| token.expose().starts_with(prefix)) {
                return Err(refused(format!(
                    "the role `{role}` gives batch tokens: set its `token_type` to `service`"
                )));
            }
            let lasts_until =
                (auth.lease_duration > 0).then(|| asked + Duration::from_secs(auth.lease_duration));
            let undo = issuer.undo(&token, lasts_until, None);
            Ok(((token, lasts_until), Some(undo)))
        };
        let (token, token_ends) = request.obtain_revocable(logging_in).await?;

        let read = server.request(&clients, Method::GET, &self.path)?.bearer_auth(token.expose());
        let read: Read = succeeded(http::send(read, &[&token]).await?, &self.path)?.json()?;
        let secret_ends = (!read.lease_id.is_empty())
            .then(|| token_ends.into_iter().fold(request.after(read.lease_duration), Ord::min));
        if secret_ends.is_some() {
            request.prepare_undo(&server.undo(&token, token_ends, secret_ends)).await?;
        }
        let credential = match self.field.as_deref() {
            password if request.call.service.is_database() => Credential::Database {
                user: read.field("username")?.expose().to_owned(),
                password: read.secret(password.unwrap_or("password"))?,
            },
            field => Credential::Placed(self.send.clone(), read.secret(field.unwrap_or_default())?),
        };
        Ok(Obtained { credential, lasts_until: secret_ends })
    }
}

impl Read {
    fn field(&self, name: &str) -> Result<Secret> {
        // Version 2 of KV puts the fields one level down, beside their metadata.
        let nested = self
            .data
            .get("data")
            .filter(|_| self.data.get("metadata").is_some_and(Value::is_object));
        let value = nested.unwrap_or(&self.data).get(name).and_then(Value::as_str);
        value
            .map(Secret::new)
            .ok_or_else(|| refused(format!("the secret has no text in a field `{name}`")))
    }

    fn secret(&self, name: &str) -> Result<Carried> {
        let secret = Secret::new(self.field(name)?.expose().trim_end_matches(['\r', '\n']));
        check_secret(&secret).map_err(|why| refused(format!("the field `{name}` {why}")))?;
        Ok(Carried(secret))
    }
}

impl Server {
    fn undo(
        self,
        token: &Secret,
        lasts_until: Option<Timestamp>,
        secret_ends: Option<Timestamp>,
    ) -> Undo {
        Undo::Vault { server: self, token: Carried(token.clone()), lasts_until, secret_ends }
    }

    pub(super) async fn revoke(
        &self,
        clients: &Clients,
        token: &Secret,
        secret_ends: Option<Timestamp>,
    ) -> Result<()> {
        let path = "auth/token/revoke-self";
        let reply = http::send(
            self.request(clients, Method::POST, path)?.bearer_auth(token.expose()),
            &[token],
        )
        .await?;
        let said =
            if reply.status == StatusCode::FORBIDDEN { errors(&reply) } else { String::new() };
        if said.contains("invalid token") || said.contains("bad token") {
            return Ok(());
        }
        // OpenBao says only this of a token that it does not know, but also of one whose entity is disabled
        // or that is bound to another address. A policy's denial has "1 error occurred" in front.
        if said == "permission denied" {
            // Only the broker has the token, so what may outlive this is a dynamic secret.
            return secret_ends.map_or(Ok(()), |until| Err(CredentialError::Unconfirmed { until }));
        }
        succeeded(reply, path).map(drop)
    }

    fn request(&self, clients: &Clients, method: Method, path: &str) -> Result<RequestBuilder> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.trim_matches('/').split('/'));
        }
        let request = clients
            .to(&url, self.ca.clone())?
            .request(method, url)
            .header("x-vault-request", "true");
        Ok(self
            .namespace
            .iter()
            .fold(request, |request, name| request.header("x-vault-namespace", name)))
    }
}

fn succeeded(reply: Reply, path: &str) -> std::result::Result<Reply, CredentialError> {
    if reply.status.is_success() {
        Ok(reply)
    } else {
        Err(reply.failure(&format!("at `{path}` {}", errors(&reply))))
    }
}

fn errors(reply: &Reply) -> String {
    reply.json::<Errors>().unwrap_or_default().errors.join("; ")
}
