//! Erasing a person or old runs, a batch for each request.

mod forget;

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, PersonId, Refusal, TenantId, Timestamp};
use surety_ledger::Event;
use surety_protocol::api::audit::{Erased, ErasureRequest};
use surety_protocol::{Scope, Target};
use surety_store::{Change, Owner, Store, StoreError, StoredHold, StoredRun};

use crate::admin::revocation::Revoker;
use crate::admin::secrets::StoredSecrets;
use crate::audit::holds::Holds;
use crate::audit::sequencer::Sequencer;
use crate::execution::items::Items;
use crate::failure::{Failure, Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn, Users};
use crate::state::recorder::Recorder;
use crate::state::revocations::Revocations;

const PAUSE_AFTER_RECOVERY: Duration = Duration::from_secs(7 * 86_400);
const SHORTEST_RETENTION_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETENTION_PAUSE: Duration = Duration::from_secs(600);

pub(crate) struct Erasure {
    pub(super) store: Store,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) users: Arc<Users>,
    pub(super) items: Arc<Items>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) holds: Arc<Holds>,
    pub(super) revoker: Arc<Revoker>,
    pub(super) secrets: Arc<StoredSecrets>,
}

impl Erasure {
    pub(crate) async fn erase(&self, user: &SignedIn, request: &ErasureRequest) -> Result<Erased> {
        user.require_role(&[ADMIN_ROLE], "erasing")?;
        let tenant = &user.account.tenant;
        match request {
            ErasureRequest::EndedBefore(time) => {
                until_committed(|| self.prune(tenant, Some(user), *time, 0)).await
            }
            ErasureRequest::Person { subject, issuer } => {
                let person = self.users.person_named(user, issuer.as_ref(), subject).await?;
                until_committed(|| self.erase_person(user, &person)).await
            }
        }
    }

    /// Prunes whatever is older than `retention_days`, in every tenant.
    pub(crate) async fn keep_pruning(&self, retention: Duration) {
        loop {
            for tenant in self.store.tenants().await.unwrap_or_default() {
                if let Err(why) = self.prune_all(&tenant, retention).await {
                    tracing::debug!(%tenant, "old runs were not pruned: {}", Refusal::from(why));
                }
            }
            tokio::time::sleep(
                (retention / 10).clamp(SHORTEST_RETENTION_PAUSE, LONGEST_RETENTION_PAUSE),
            )
            .await;
        }
    }

    async fn prune_all(&self, tenant: &TenantId, retention: Duration) -> Result<()> {
        let now = self.store.now().await?.unix_millis();
        // A restore may have lost a legal hold, so pruning pauses while an admin places it again. The epoch is the time of the
        // last recovery.
        let since_recovery =
            now.unsigned_abs().saturating_sub(self.store.head(tenant).await?.epoch);
        let is_stopped =
            self.revocations.covering(tenant, &[Target::new(Scope::Tenant, "")]).await?.is_some();
        if is_stopped || Duration::from_millis(since_recovery) < PAUSE_AFTER_RECOVERY {
            return Ok(());
        }
        let before = Timestamp::from_unix_millis(
            now.saturating_sub_unsigned(retention.as_millis() as u64).max(0),
        );
        let mut kept = 0;
        loop {
            let erased = until_committed(|| self.prune(tenant, None, before, kept)).await?;
            if erased.done {
                return Ok(());
            }
            kept = erased.kept;
        }
    }

    async fn erase_person(&self, user: &SignedIn, person: &PersonId) -> Result<Erased> {
        let tenant = &user.account.tenant;
        let holds = self.store.holds(tenant).await?;
        let formers = self.store.formers(tenant, person).await?;
        let is_theirs = |held: &PersonId| held == person || formers.contains(held);
        if user.is(person) {
            return refuse(Code::WrongState, "the ledger must name who erased: ask another admin");
        } else if holds.iter().any(|hold| hold.person.as_ref().is_none_or(is_theirs)) {
            return refuse(
                Code::LegalHold,
                "a legal hold covers this person: see `surety audit holds`",
            );
        }
        let mut erased = None;
        for pseudonym in formers.iter().chain([person]) {
            if self.store.subject(tenant, pseudonym).await?.is_some() {
                let step = erased.insert(self.erase_pseudonym(user, pseudonym, &holds).await?);
                if !step.done {
                    break;
                }
            }
        }
        let unknown = "nobody with that subject is known: check it, or they have been erased";
        erased.map_or_else(|| refuse(Code::NotFound, unknown), Ok)
    }

    async fn erase_pseudonym(
        &self,
        user: &SignedIn,
        person: &PersonId,
        holds: &[StoredHold],
    ) -> Result<Erased> {
        let tenant = &user.account.tenant;
        let runs = self.store.some_runs_of(tenant, person).await?;
        if self.store.has_live_work(tenant, person).await?
            || runs.iter().any(|run| !run.state.status().has_ended())
        {
            return refuse(
                Code::WrongState,
                "they have a run or a standing delegation under way: end those with `surety revoke subject`",
            );
        } else if !runs.is_empty() {
            for run in &runs {
                self.holds.reason_to_keep(run, holds).await?.map_or(Ok(()), Err)?;
            }
            return self.erase_runs(tenant, Some(user), runs, 0, holds).await;
        }
        for secret in self.store.secrets_of(tenant, &Owner::Person(person.clone())).await? {
            self.secrets
                .remove_secret(
                    user,
                    &secret.place.service,
                    Some(secret.record.kind),
                    Some(person.clone()),
                )
                .await?;
        }
        self.store
            .erase_reasons_of(tenant, person, self.recorder.drafts_for(tenant).await?)
            .await?;
        let mut change = Change::new(tenant);
        change.erase_person(person);
        // They would come back under a new pseudonym, and could approve these themselves.
        let proposals = self.store.proposals(tenant).await?;
        proposals.iter().filter(|it| it.by == *person).for_each(|it| change.close_proposal(it));
        self.store.unlink(&mut change, person).await?;
        self.recorder
            .record_for_tenant(
                &mut change,
                tenant,
                Some(user.author()),
                Event::PersonErasure { by: user.person.clone(), person: person.clone() },
            )
            .await?;
        self.store.commit(change).await?;
        Ok(Erased { runs: 0, kept: 0, done: true })
    }

    /// One batch, after the `kept` oldest runs.
    async fn prune(
        &self,
        tenant: &TenantId,
        by: Option<&SignedIn>,
        before: Timestamp,
        mut kept: u64,
    ) -> Result<Erased> {
        let mut runs = Vec::new();
        let holds = self.store.holds(tenant).await?;
        if holds.iter().any(|hold| hold.person.is_none()) {
            return refuse(
                Code::LegalHold,
                "a legal hold covers everyone: see `surety audit holds`",
            );
        }
        self.store
            .erase_reasons_before(tenant, before, self.recorder.drafts_for(tenant).await?)
            .await?;
        while runs.is_empty() {
            let ids = self.store.runs_ended_before(tenant, before, kept).await?;
            if ids.is_empty() {
                break;
            }
            for id in ids {
                let run = self.store.run(tenant, &id).await?.ok_or(Failure::Conflict)?;
                match self.holds.reason_to_keep(&run, &holds).await? {
                    Some(_) => kept += 1,
                    None => runs.push(run),
                }
            }
        }
        self.erase_runs(tenant, by, runs, kept, &holds).await
    }

    async fn erase_runs(
        &self,
        tenant: &TenantId,
        by: Option<&SignedIn>,
        runs: Vec<StoredRun>,
        kept: u64,
        holds: &[StoredHold],
    ) -> Result<Erased> {
        if let Some(user) = by {
            let mut change = Change::new(tenant);
            self.store.remember(&mut change, &user.person, &user.account.subject)?;
            self.store.commit(change).await?;
        }
        self.sequencer.sequence(tenant).await?;
        // Newest first, since a later request of a conversation is stored as its difference from an earlier one.
        for (erased, run) in (0..).zip(runs.iter().rev()) {
            match self.store.erase_run(run, by.map(|user| user.person.clone()), holds).await {
                // Trying the batch again would not count those that are gone, so the next batch takes the rest.
                Err(StoreError::Conflict) if erased > 0 => {
                    return Ok(Erased { runs: erased, kept: 0, done: false });
                }
                result => result?,
            }
        }
        Ok(Erased { runs: runs.len() as u64, kept, done: runs.is_empty() })
    }

    pub(crate) async fn delete_expired(&self) -> Result<()> {
        Ok(self.store.delete_expired().await?)
    }
}
