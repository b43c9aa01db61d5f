//! Reading revocations, and storing one that has been decided on.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{CapabilityName, EntryId, PersonId, RevocationId, TenantId};
use surety_ledger::Event;
use surety_project::Project;
use surety_project::capability::Capability;
use surety_protocol::agent::tool::Tool;
use surety_protocol::{FeedPage, Revocation, Scope, Target};
use surety_store::{Change, Lifetime, Reason, Store, StoredRevocation};

use crate::failure::{Result, internal, until_committed};
use crate::state::recorder::{Author, Recorder};
use crate::state::wakeups::Wakeups;

pub(crate) struct Revocations {
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) recorder: Arc<Recorder>,
}

impl Revocations {
    pub(crate) async fn covering(
        &self,
        tenant: &TenantId,
        targets: &[Target],
    ) -> Result<Option<Revocation>> {
        Ok(self.store.revocations_of(tenant, targets).await?.pop().map(|stored| stored.revocation))
    }

    pub(crate) async fn refuse_if_covered(
        &self,
        tenant: &TenantId,
        targets: &[Target],
    ) -> Result<()> {
        self.covering(tenant, targets).await?.map_or(Ok(()), |it| Err(it.refusal().into()))
    }

    /// Without `after`, it starts with the events that could concern a token which is still good.
    pub(crate) async fn feed(
        &self,
        tenant: &TenantId,
        after: Option<i64>,
        timeout: Duration,
    ) -> Result<FeedPage> {
        let after = match after {
            Some(after) => after,
            None => self.store.feed_position(tenant, FeedPage::MATTERS_FOR).await?,
        };
        let mut page = FeedPage::default();
        let read = || async { Ok(self.store.feed(tenant, after).await?) };
        page.events =
            self.wakeups.feed_grew.wait(tenant, timeout, read, |events| !events.is_empty()).await?;
        page.next = page.events.last().map_or(after, |event| event.sequence);
        page.now = Some(self.store.now().await?);
        Ok(page)
    }

    /// A revocation by the broker itself, with no author. It is safe to repeat.
    pub(crate) async fn revoke_grant(
        &self,
        tenant: &TenantId,
        grant: &EntryId,
        why: &str,
    ) -> Result<()> {
        let id = RevocationId::from_cause(
            self.store.secret_digest(&["grant revocation", grant.as_str()]),
        );
        let revocation = Revocation::new(
            id,
            Target::new(Scope::Grant, grant),
            Some(why.to_owned()),
            self.store.now().await?,
        );
        self.commit(
            tenant,
            &StoredRevocation { revocation, lifetime: Lifetime::Final, signalled: None },
            None,
            None,
        )
        .await
    }

    /// Does nothing if its id has been used.
    pub(crate) async fn commit(
        &self,
        tenant: &TenantId,
        stored: &StoredRevocation,
        by: Option<Author<'_>>,
        reason: Option<&Reason>,
    ) -> Result<()> {
        until_committed(|| async {
            if self.store.revocation(tenant, &stored.revocation.id).await?.is_some() {
                return Ok(());
            }
            let mut change = Change::new(tenant);
            change.revoke(stored)?;
            self.publish(change, tenant, &stored.revocation, by, None, reason).await
        })
        .await
    }

    pub(crate) async fn publish(
        &self,
        mut change: Change,
        tenant: &TenantId,
        revocation: &Revocation,
        by: Option<Author<'_>>,
        asked_by: Option<PersonId>,
        reason: Option<&Reason>,
    ) -> Result<()> {
        let mut revocation = revocation.clone();
        if revocation.scope == Scope::Run {
            revocation.target = self
                .store
                .ledger_id(tenant, &revocation.target.parse().map_err(internal)?)
                .await?
                .to_string();
        }
        let event =
            Event::Revocation { revocation, by: by.map(|user| user.person.clone()), asked_by };
        self.recorder.record_with_reason(&mut change, tenant, by, event, reason).await?;
        self.store.commit(change).await?;
        self.wakeups.feed_grew.wake(tenant);
        Ok(())
    }

    pub(crate) async fn unrevoked(
        &self,
        mut tools: Vec<Tool>,
        tenant: &TenantId,
        person: &PersonId,
        project: &Project,
    ) -> Result<Vec<Tool>> {
        let targets = |tool: &Tool| {
            project
                .capabilities
                .get_key_value(&tool.capability)
                .map(|(name, capability)| targets_of_call(name, capability, person))
                .unwrap_or_default()
        };
        let revoked = self
            .store
            .revocations_of(tenant, &tools.iter().flat_map(targets).collect::<Vec<_>>())
            .await?;
        tools.retain(|tool| revoked.iter().all(|it| !targets(tool).contains(&it.revocation.aim())));
        Ok(tools)
    }

    /// Wakes the feed's readers when another replica revokes something.
    pub(crate) async fn follow_other_replicas(&self) -> Result<()> {
        Ok(self.store.hear_of_feeds(|tenant| self.wakeups.feed_grew.wake(tenant)).await?)
    }
}

/// What any call of the capability rests on, for this person.
pub(crate) fn targets_of_call(
    name: &CapabilityName,
    capability: &Capability,
    person: &PersonId,
) -> Vec<Target> {
    let service = capability.service().into_iter().flat_map(|service| {
        [Target::new(Scope::Connection, service), Target::connection(service, person)]
    });
    [Target::new(Scope::Capability, name)].into_iter().chain(service).collect()
}
