//! Recognising a tool server by its key. Only the hashes of keys are stored.

use serde::{Deserialize, Serialize};
use surety_base::{Code, Digest, Name, Secret, TenantId, Timestamp};
use surety_protocol::api::secrets::service_key_owner;
use surety_store::{Owner, SecretPlace, Store, StoredSecret};

use crate::failure::{Result, internal, refuse};

/// A tool server that has shown its key.
pub(crate) struct KnownService {
    pub(crate) tenant: TenantId,
    pub(crate) name: Name,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HashedKey {
    pub(crate) hash: Digest,
    pub(crate) until: Option<Timestamp>,
}

pub(crate) struct ServiceKeys {
    pub(super) store: Store,
}

impl ServiceKeys {
    pub(crate) async fn recognise(&self, key: &Secret) -> Result<KnownService> {
        if let Some((tenant, name)) = service_key_owner(key)
            && self
                .live_keys(&tenant, &name)
                .await?
                .0
                .iter()
                .any(|known| known.hash == Digest::of(key.expose()))
        {
            return Ok(KnownService { tenant, name });
        }
        refuse(
            Code::InvalidToken,
            "this is not a current service key: see `surety secrets service-key`",
        )
    }

    async fn live_keys(
        &self,
        tenant: &TenantId,
        service: &Name,
    ) -> Result<(Vec<HashedKey>, Timestamp)> {
        let place =
            SecretPlace { tenant: tenant.clone(), owner: Owner::Service, service: service.clone() };
        let (stored, now) = (self.store.secret(&place).await?, self.store.now().await?);
        Ok((unexpired_keys(stored.as_ref(), now)?, now))
    }
}

pub(crate) fn unexpired_keys(
    stored: Option<&StoredSecret>,
    now: Timestamp,
) -> Result<Vec<HashedKey>> {
    let keys = stored.map(|it| serde_json::from_str(it.record.content.0.expose()));
    let mut keys: Vec<HashedKey> = keys.transpose().map_err(internal)?.unwrap_or_default();
    keys.retain(|key| key.until.is_none_or(|until| now < until));
    Ok(keys)
}
