//! Issuing the keys that tool servers show to the broker.

use std::collections::BTreeSet;
use std::time::Duration;

use surety_base::{Carried, Digest, Name, Secret};
use surety_protocol::api::secrets::{
    IssuedServiceKey, SecretKind, SecretState, ServiceKeyRequest, new_service_key,
};
use surety_store::{Change, SecretRecord};

use crate::admin::secrets::{StoredSecrets, place_of, service_named, summary};
use crate::failure::{Result, internal, until_committed};
use crate::identity::service_keys::{HashedKey, unexpired_keys};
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
        let (key, place) =
            (new_service_key(tenant, name), place_of(user, name, SecretKind::ServiceKey, None));
        until_committed(|| async {
            let (stored, now) = (self.store.secret(&place).await?, self.store.now().await?);
            let mut keys = unexpired_keys(stored.as_ref(), now)?;
            let end = now + Duration::from_secs(request.overlap_seconds.into());
            keys.iter_mut()
                .for_each(|key| key.until = Some(key.until.map_or(end, |until| until.min(end))));
            keys.insert(0, HashedKey { hash: Digest::of(key.expose()), until: None });
            keys.truncate(MAX_KEYS);
            let record = SecretRecord {
                kind: SecretKind::ServiceKey,
                content: Carried(Secret::new(serde_json::to_string(&keys).map_err(internal)?)),
                destination,
                set: now,
                capabilities: BTreeSet::new(),
                lapses: None,
            };
            // Otherwise a key that is issued at the same moment would be lost.
            let mut change = Change::new(tenant);
            match &stored {
                Some(stored) => change.require_secret(stored),
                None => change.require_no_secret(&place),
            }
            self.store.set_secret(&mut change, &place, &record)?;
            let summary = summary(&place, &record, SecretState::Ready);
            self.commit_secret(change, user, summary, &place).await
        })
        .await?;
        Ok(IssuedServiceKey { key: Carried(key) })
    }
}
