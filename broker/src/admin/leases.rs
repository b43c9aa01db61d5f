//! Listing leases, and the queue that revokes them. A lease stays until its provider has taken it back.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use surety_base::{Code, LeaseId, Name, Refusal, TenantId};
use surety_credentials::{CredentialError, Providers};
use surety_ledger::{Draft, Event};
use surety_protocol::{Lease, LeasePage, LeaseParts, LeaseState};
use surety_store::{Change, Store, StoredLease};

use crate::failure::{Failure, Result, refuse};
use crate::identity::users::{INCIDENT_READERS, RESPONDERS, SignedIn};
use crate::paging::end_page;
use crate::state::wakeups::Wakeups;

const PAGE: u32 = 100;
const MAX_SERVICES: usize = 256;
const CONCURRENT_PER_SERVICE: u32 = 4;
/// How often the queue is read when nothing announces a lease.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const STUCK_AFTER: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(crate) struct Leases {
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) providers: Arc<Providers>,
}

impl Leases {
    pub(crate) async fn list_leases(
        &self,
        user: &SignedIn,
        stuck: bool,
        after: Option<&LeaseId>,
    ) -> Result<LeasePage> {
        user.require_role(&INCIDENT_READERS, "listing leases")?;
        let mut stored = self
            .store
            .leases(&user.account.tenant, if stuck { STUCK_AFTER } else { 0 }, after, PAGE + 1)
            .await?;
        let mut page = LeasePage::default();
        page.next = end_page(&mut stored, PAGE).map(|last| last.id.clone());
        page.leases = stored.into_iter().map(view).collect();
        Ok(page)
    }

    pub(crate) async fn retry_lease(&self, user: &SignedIn, id: &LeaseId) -> Result<Lease> {
        let lease = self.failing_lease(user, id).await?;
        self.store.queue_lease(&lease.tenant, id, LeaseState::Ending).await?;
        self.wakeups.lease_queued.notify_one();
        Ok(view(lease))
    }

    /// For a credential that an admin has dealt with at its provider.
    pub(crate) async fn forget_lease(&self, user: &SignedIn, id: &LeaseId) -> Result<Lease> {
        let lease = self.failing_lease(user, id).await?;
        self.end_lease(&lease, Some(user)).await?;
        Ok(view(lease))
    }

    async fn failing_lease(&self, user: &SignedIn, id: &LeaseId) -> Result<StoredLease> {
        user.require_role(&RESPONDERS, "changing a lease")?;
        match self.store.lease(&user.account.tenant, id).await? {
            Some(lease) if lease.record.error.is_some() => Ok(lease),
            Some(_) => refuse(
                Code::WrongState,
                "no try at revoking it has failed: to end it now, revoke its run",
            ),
            None => refuse(
                Code::NotFound,
                format!("there is no lease `{id}`: it may have just been revoked"),
            ),
        }
    }

    /// Each service is drained by its own task, so that a provider which hangs delays no other service's revocations.
    pub(crate) async fn clean_up_leases(&self) -> Infallible {
        let (mut busy, mut draining) = (HashSet::new(), FuturesUnordered::new());
        let look = |pause| async move {
            let _ = tokio::time::timeout(pause, self.wakeups.lease_queued.notified()).await;
            self.store.services_with_due_leases().await.unwrap_or_default()
        };
        let mut looking = Box::pin(look(Duration::ZERO));
        loop {
            tokio::select! {
                Some(service) = draining.next() => drop(busy.remove(&service)),
                due = &mut looking => {
                    for (tenant, name) in due {
                        if busy.len() < MAX_SERVICES && busy.insert((tenant.clone(), name.clone())) {
                            draining.push(self.drain(tenant, name));
                        }
                    }
                    looking.set(look(POLL_INTERVAL));
                }
            }
        }
    }

    async fn drain(&self, tenant: TenantId, service: Name) -> (TenantId, Name) {
        loop {
            let due = self
                .store
                .due_leases(&tenant, &service, CONCURRENT_PER_SERVICE)
                .await
                .unwrap_or_default();
            if !join_all(due.iter().map(|lease| self.clean_up(lease)))
                .await
                .iter()
                .any(Result::is_ok)
            {
                return (tenant, service);
            }
        }
    }

    async fn clean_up(&self, due: &StoredLease) -> Result<()> {
        let mut lease =
            self.store.take_lease(due, Providers::UNDO_TIMEOUT + Duration::from_secs(5)).await?;
        let Err(why) = self.providers.undo(&lease).await else {
            return self.end_lease(&lease, None).await;
        };
        let backoff = Duration::from_secs(2u64.saturating_pow(lease.attempts.saturating_sub(1)));
        let (why, pause) = match why {
            // It is most likely gone, so it waits for its expiry and does not become stuck.
            CredentialError::Unconfirmed { until } if lease.attempts > 1 => {
                (why.to_string(), until.since(self.store.now().await?))
            }
            CredentialError::Unconfirmed { .. } => (why.to_string(), backoff),
            _ => (Refusal::from(Failure::from(why)).message, backoff.min(LONGEST_PAUSE)),
        };
        tracing::warn!(lease = %lease.id, service = %lease.service, why, "try {} at revoking a lease failed", lease.attempts);
        lease.record.error = Some(why);
        Ok(self.store.update_lease(&lease, Some(pause)).await?)
    }

    async fn end_lease(&self, lease: &StoredLease, forgotten_by: Option<&SignedIn>) -> Result<()> {
        let mut change = Change::new(&lease.tenant);
        change.delete_lease(&lease.id);
        if let Some(user) = forgotten_by {
            self.store.remember(&mut change, &user.person, &user.account.subject)?;
        }
        if lease.record.undo.is_some() {
            let forgotten_by = forgotten_by.map(|user| user.person.clone());
            let event = Event::LeaseEnd {
                lease: lease.id.clone(),
                service: lease.service.clone(),
                forgotten_by,
            };
            change.record(Draft::new(self.store.now().await?, lease.record.simulated, event))?;
        }
        Ok(self.store.commit(change).await.map(drop)?)
    }
}

fn view(StoredLease { id, service, state, attempts, record, .. }: StoredLease) -> Lease {
    LeaseParts {
        id,
        service,
        kind: record.kind,
        state: if attempts >= STUCK_AFTER { LeaseState::Stuck } else { state },
        run: record.run,
        created: record.created,
        expires: record.expires,
        revocable: record.undo.is_some(),
        attempts,
        error: record.error,
    }
    .into()
}
