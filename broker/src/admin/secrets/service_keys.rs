//! Issuing the keys that tool servers show to the broker.

use std::collections::BTreeSet;
use std::time::Duration;

use surety_base::{Carried, Digest, Name, Secret};
use surety_protocol::api::secrets::{
    IssuedServiceKey, SecretKind, ServiceKeyRequest, new_service_key,
};
use surety_store::SecretRecord;

use crate::admin::secrets::{StoredSecrets, service_named};
use crate::failure::{Result, internal};
use crate::identity::service_keys::HashedKey;
use crate::identity::users::{ADMIN_ROLE, SECRETS_ROLE, SignedIn};

const MAX_KEYS: usize = 16;

impl StoredSecrets {
    pub(crate) async fn issue_service_key(
        &self,
        user: &SignedIn,
        name: &Name,
        request: &ServiceKeyRequest,
    ) -> Result<IssuedServiceKey> {
        user.require_role(&[SECRETS_ROLE, ADMIN_ROLE], "making a service key")?;
        let tenant = &user.account.tenant;
        let destination =
            service_named(self.bundles.installed(tenant).await?.rules.project(), name)?
                .destination();
        let (mut keys, now) = self.service_keys.live_keys(tenant, name).await?;
        let end = now + Duration::from_secs(request.overlap_seconds.into());
        keys.iter_mut()
            .for_each(|key| key.until = Some(key.until.map_or(end, |until| until.min(end))));
        let key = new_service_key(tenant, name);
        keys.insert(0, HashedKey { hash: Digest::of(key.expose()), until: None });
        keys.truncate(MAX_KEYS);
        let content = Carried(Secret::new(serde_json::to_string(&keys).map_err(internal)?));
        let record = SecretRecord {
            kind: SecretKind::ServiceKey,
            content,
            destination,
            set: now,
            capabilities: BTreeSet::new(),
            lapses: None,
        };
        self.store_secret(user, name, &record).await?;
        Ok(IssuedServiceKey { key: Carried(key) })
    }
}
