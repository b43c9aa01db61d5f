//! Listing and downloading memories and artifacts. Only an item's own user can, whoever has its link.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use surety_base::{Code, EntryId, Refusal, TenantId};
use surety_ledger::Event;
use surety_protocol::api::item::{Item, ItemKind, ItemPage};
use surety_store::{Change, Lifetime, Store, StoredItem};

use crate::failure::{Result, internal, refuse, until_committed};
use crate::identity::users::SignedIn;
use crate::paging::end_page;
use crate::state::bundles::Bundles;
use crate::state::recorder::Recorder;
use crate::state::revocations::Revocations;

const PAGE: u32 = 100;

/// An artifact's content, from the arguments that it was written with.
pub(crate) fn artifact_bytes(arguments: &Value) -> Option<Vec<u8>> {
    let content = arguments.get("content")?.as_str()?;
    match arguments.get("encoding").and_then(Value::as_str) {
        Some("base64") => BASE64_STANDARD.decode(content).ok(),
        _ => Some(content.into()),
    }
}

pub(crate) struct Items {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
}

impl Items {
    /// Why nobody may have it now, if so.
    pub(crate) async fn why_closed(
        &self,
        tenant: &TenantId,
        stored: &StoredItem,
    ) -> Result<Option<Refusal>> {
        let targets = stored.lineage.closing_targets();
        if let Some(revocation) = self.revocations.covering(tenant, &targets).await? {
            return Ok(Some(revocation.refusal()));
        }
        let is_erased = self.store.has_an_erased_source(tenant, &stored.lineage).await?;
        Ok(is_erased
            .then(|| Refusal::new(Code::UnknownRun, "a run that it came from has been erased")))
    }

    async fn could_reopen(&self, tenant: &TenantId, stored: &StoredItem) -> Result<bool> {
        let revocations =
            self.store.revocations_of(tenant, &stored.lineage.closing_targets()).await?;
        Ok(revocations.iter().all(|it| it.lifetime != Lifetime::Final)
            && !self.store.has_an_erased_source(tenant, &stored.lineage).await?)
    }

    pub(crate) async fn list_items(
        &self,
        user: &SignedIn,
        before: Option<&EntryId>,
    ) -> Result<ItemPage> {
        let tenant = &user.account.tenant;
        let before = match before {
            Some(id) => Some(self.own_item(user, id).await?.item),
            None => None,
        };
        let mut items = Vec::new();
        for stored in self.store.items_of(tenant, &user.person, before.as_ref(), PAGE + 1).await? {
            let closed = self.why_closed(tenant, &stored).await?.is_some();
            items.push(Item {
                closed,
                blocked: closed && self.could_reopen(tenant, &stored).await?,
                sources: stored
                    .lineage
                    .targets
                    .iter()
                    .filter(|it| !it.id.is_empty())
                    .map(ToString::to_string)
                    .collect(),
                resources: stored.lineage.resources.iter().map(ToString::to_string).collect(),
                ..stored.item
            });
        }
        Ok(ItemPage { next: end_page(&mut items, PAGE).map(|last| last.id.clone()), items })
    }

    /// The item with its bytes, once the ledger says who took them.
    pub(crate) async fn download(&self, user: &SignedIn, id: &EntryId) -> Result<(Item, Vec<u8>)> {
        let tenant = &user.account.tenant;
        until_committed(|| async {
            let stored = self.own_item(user, id).await?;
            self.why_closed(tenant, &stored).await?.map_or(Ok(()), Err)?;
            let bundle = self.bundles.installed(tenant).await?;
            if let Some(purpose) =
                bundle.rules.project().lost_purpose(&stored.lineage, &user.account.roles)
            {
                return refuse(
                    Code::MissingRole,
                    format!("it was kept for the purpose `{purpose}`, which you may no longer use"),
                );
            }
            let arguments: Value =
                serde_json::from_slice(&self.store.item_content(tenant, &stored.item).await?)
                    .map_err(|_| internal("an item is not JSON"))?;
            let bytes = match stored.item.kind {
                ItemKind::Artifact => artifact_bytes(&arguments),
                _ => arguments.get("value").map(|value| value.to_string().into()),
            };
            let mut change = Change::new(tenant);
            change.require_open(&stored);
            self.recorder
                .record_for_tenant(
                    &mut change,
                    tenant,
                    Some(user.author()),
                    Event::Download { by: user.person.clone(), item: id.clone() },
                )
                .await?;
            self.store.commit(change).await?;
            Ok((stored.item, bytes.unwrap_or_default()))
        })
        .await
    }

    pub(crate) async fn own_item(&self, user: &SignedIn, id: &EntryId) -> Result<StoredItem> {
        match self.store.item_of(&user.account.tenant, &user.person, id).await? {
            Some(stored) => Ok(stored),
            None => refuse(
                Code::NotFound,
                format!(
                    "you have no item `{id}`: it may be another user's, or have been replaced, or have expired"
                ),
            ),
        }
    }
}
