//! Taking a credential back. A lease holds all that this needs, whatever has become of the project.

use serde::{Deserialize, Serialize};
use surety_base::{Carried, Digest, Secret, Timestamp};
use surety_store::{Owner, SecretPlace, StoredLease};
use url::Url;

use super::Providers;
use super::http::LONGEST_REQUEST;
use super::oauth::OAuthClient;
use super::postgres::Role;
use super::vault::Server;
use crate::CredentialError;
use crate::error::{Result, unavailable};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Undo {
    /// With a destination, the client has a stored secret.
    OAuth {
        client: OAuthClient,
        destination: Option<Digest>,
        url: Url,
        token: Carried,
        lasts_until: Option<Timestamp>,
    },
    Vault {
        server: Server,
        token: Carried,
        lasts_until: Option<Timestamp>,
        /// Of the dynamic secret that the token has read, if any.
        #[serde(default)]
        secret_ends: Option<Timestamp>,
    },
    Role {
        role: Role,
        destination: Digest,
    },
}

impl Undo {
    pub(super) fn encode(&self) -> Result<Carried> {
        carry(self)
    }
}

impl Providers {
    /// The longest that [`Self::undo`] takes.
    pub const UNDO_TIMEOUT: std::time::Duration = LONGEST_REQUEST;

    /// Revokes the lease's credential at its provider. It is safe to repeat.
    pub async fn undo(&self, lease: &StoredLease) -> Result<()> {
        let Some(undo) = &lease.record.undo else { return Ok(()) };
        let undoing =
            tokio::time::timeout(Self::UNDO_TIMEOUT, self.run_undo(lease, uncarry(undo)?)).await;
        undoing.unwrap_or_else(|_| Err(unavailable("no answer in time")))
    }

    async fn run_undo(&self, lease: &StoredLease, undo: Undo) -> Result<()> {
        // A stored secret may have been rotated since.
        let newer = async |destination: Option<Digest>| {
            let place = SecretPlace {
                tenant: lease.tenant.clone(),
                owner: Owner::Admin,
                service: lease.service.clone(),
            };
            let stored = self.store.secret(&place).await?;
            Result::Ok(
                stored
                    .filter(|it| Some(it.record.destination) == destination)
                    .map(|it| it.record.content),
            )
        };
        let (result, lasts_until) = match undo {
            Undo::OAuth { mut client, destination, url, token, lasts_until } => {
                client.secret = newer(destination).await?.or(client.secret);
                (client.revoke(&self.clients, &url, &token.0).await, lasts_until)
            }
            Undo::Vault { server, token, lasts_until, secret_ends } => {
                match server.revoke(&self.clients, &token.0, secret_ends).await {
                    Err(CredentialError::Unconfirmed { until })
                        if until <= self.store.now().await? =>
                    {
                        (Ok(()), None)
                    }
                    result => (result, lasts_until),
                }
            }
            Undo::Role { mut role, destination } => {
                role.admin_password =
                    newer(Some(destination)).await?.unwrap_or(role.admin_password);
                (role.drop_with_sessions().await, None)
            }
        };
        match lasts_until {
            // Counted from before it was asked for, so it may have lasted one request longer.
            Some(end) if result.is_err() && end + LONGEST_REQUEST <= self.store.now().await? => {
                Ok(())
            }
            _ => result,
        }
    }
}

/// A provider's own record, as the store keeps it.
pub(super) fn carry(value: &impl Serialize) -> Result<Carried> {
    serde_json::to_string(value)
        .map(|text| Carried(Secret::new(text)))
        .map_err(|_| CredentialError::Encoding("a provider's record"))
}

pub(super) fn uncarry<T: serde::de::DeserializeOwned>(carried: &Carried) -> Result<T> {
    serde_json::from_str(carried.0.expose())
        .map_err(|_| CredentialError::Encoding("a provider's record"))
}
