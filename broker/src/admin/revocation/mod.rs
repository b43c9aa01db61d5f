//! Revoking, and lifting. Once a revocation is acknowledged no grant that rests on its target commits.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, Digest, PersonId, Refusal, RevocationId, TenantId};
use surety_ledger::Event;
use surety_protocol::{FeedPage, Revocation, RevocationPage, RevocationRequest, Scope, Target};
use surety_store::{Change, Lifetime, Reason, Store, StoredRevocation};

use crate::admin::proposals::{Proposals, Widening, unknown};
use crate::admin::revocation::target::Aim;
use crate::audit::search::Search;
use crate::audit::sequencer::Sequencer;
use crate::execution::reconciler::Reconciler;
use crate::execution::views::Views;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{
    ADMIN_ROLE, AUDITOR_ROLE, FEED_ROLE, INCIDENT_READERS, RESPONDER_ROLE, RESPONDERS, SignedIn,
    Users,
};
use crate::paging::end_page;
use crate::settings::{ChangeReview, Settings};
use crate::state::bundles::Bundles;
use crate::state::recorder::check_reason;
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;

mod effect;
mod target;

const PAGE: u32 = 1000;

pub(crate) struct Revoker {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) releases: Arc<Releases>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) proposals: Arc<Proposals>,
    pub(super) users: Arc<Users>,
    pub(super) views: Arc<Views>,
    pub(super) reconciler: Arc<Reconciler>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) search: Arc<Search>,
}

impl Revoker {
    pub(crate) async fn revoke(
        &self,
        user: &SignedIn,
        request: &RevocationRequest,
    ) -> Result<Revocation> {
        check_reason(request.reason.as_deref())?;
        let Aim { target, about } = self.aim(user, request).await?;
        let lifetime = lifetime_of(target.scope);
        let id = RevocationId::generate();
        let revocation = Revocation::new(id.clone(), target.clone(), None, self.store.now().await?);
        let reason = request.reason.clone().map(|text| Reason {
            text,
            explains: id.to_string(),
            about,
            author: user.person.clone(),
        });
        let mut made = revocation.clone();
        let tenants = self.reach(user, target.scope).await?;
        for tenant in &tenants {
            let known = self
                .store
                .revocations_of(tenant, std::slice::from_ref(&target))
                .await?
                .into_iter()
                .find(|it| it.signalled.is_none() && it.lifetime != Lifetime::Momentary);
            if let Some(known) = &known {
                // It was proposed without knowing of this new cause.
                self.proposals.discard(tenant, proposal_to_lift(&known.revocation.id)).await?;
            }
            made = known.map_or(revocation.clone(), |known| known.revocation);
            let stored = StoredRevocation { revocation: made.clone(), lifetime, signalled: None };
            self.revocations
                .commit(
                    tenant,
                    &stored,
                    Some(user.author()).filter(|_| *tenant == user.account.tenant),
                    reason.as_ref(),
                )
                .await?;
        }
        if target.scope == Scope::Subject {
            self.end_work_under_other_pseudonyms(user, &parsed(&target.id)?).await?;
        }
        futures_util::future::join_all(
            tenants.iter().map(|tenant| self.reconciler.reconcile_soon(tenant)),
        )
        .await;
        self.describe_revocation(&user.account.tenant, made).await
    }

    /// The bar on one pseudonym already stops every sign-in, and stays the only one to lift.
    async fn end_work_under_other_pseudonyms(
        &self,
        user: &SignedIn,
        person: &PersonId,
    ) -> Result<()> {
        let tenant = &user.account.tenant;
        for other in self.store.other_pseudonyms(tenant, person).await? {
            let id = RevocationId::generate();
            let revocation = Revocation::new(
                id,
                Target::new(Scope::Subject, &other),
                None,
                self.store.now().await?,
            );
            let stored =
                StoredRevocation { revocation, lifetime: Lifetime::Momentary, signalled: None };
            self.revocations.commit(tenant, &stored, Some(user.author()), None).await?;
        }
        Ok(())
    }

    pub(super) async fn describe_revocation(
        &self,
        tenant: &TenantId,
        mut revocation: Revocation,
    ) -> Result<Revocation> {
        revocation.reason =
            self.store.reason(tenant, revocation.id.as_str()).await?.or(revocation.reason);
        let person = revocation.target.rsplit('/').next().and_then(|last| last.parse().ok());
        if let Some(person) =
            person.filter(|_| matches!(revocation.scope, Scope::Subject | Scope::Connection))
        {
            revocation.subject = self.store.subject(tenant, &person).await?;
        }
        Ok(revocation)
    }

    pub(crate) async fn lift(&self, user: &SignedIn, id: &RevocationId) -> Result<Revocation> {
        user.require_role(&RESPONDERS, "lifting a revocation")?;
        self.lift_or_propose(user, id, None).await
    }

    /// `reviewed` is the proposal that `user` approves. They need no other role for that.
    pub(crate) async fn lift_or_propose(
        &self,
        user: &SignedIn,
        id: &RevocationId,
        reviewed: Option<Digest>,
    ) -> Result<Revocation> {
        let own = &user.account.tenant;
        let Some(stored) = self.store.revocation(own, id).await? else {
            return refuse(
                Code::NotFound,
                format!("there is no revocation `{id}`: see `surety revocations list`"),
            );
        };
        if stored.lifetime == Lifetime::Final {
            return refuse(
                Code::WrongState,
                format!("a revoked {} never comes back: start a new one", stored.revocation.scope),
            );
        }
        let tenants = self.reach(user, stored.revocation.scope).await?;
        // What other tenants hold against the same target is then a later revocation.
        if stored.revocation.lifted.is_some() {
            self.proposals.discard(own, proposal_to_lift(id)).await?;
            return self.describe_revocation(own, stored.revocation).await;
        }
        let proposal = match self.settings.change_review() {
            ChangeReview::Widening => Some(self.seek_second(user, &stored.revocation).await?),
            _ => reviewed,
        };
        for tenant in tenants.iter().filter(|tenant| *tenant != own) {
            for other in self.store.revocations_of(tenant, &[stored.revocation.aim()]).await? {
                self.commit_lift(tenant, &other.revocation.id, None).await?;
            }
        }
        let lifted =
            self.commit_lift(own, id, Some((user, proposal))).await?.unwrap_or(stored.revocation);
        self.describe_revocation(own, lifted).await
    }

    /// Returns the id of another's proposal to lift it, which `user` may approve. Otherwise it makes one.
    async fn seek_second(&self, user: &SignedIn, revocation: &Revocation) -> Result<Digest> {
        let (tenant, id) = (&user.account.tenant, proposal_to_lift(&revocation.id));
        // Only a check: the lift's own commit closes the proposal.
        if self.proposals.approve_if_allowed(&mut Change::new(tenant), user, id).await?.is_some() {
            return Ok(id);
        }
        let target = format!("{} {}", revocation.scope, revocation.target);
        let reasons =
            vec![format!("it lifts {}, the revocation of {}", revocation.id, target.trim_end())];
        let widening = Widening { id, reasons, lifts: Some(revocation.id.clone()) };
        let event = Event::LiftRequest {
            by: user.person.clone(),
            revocation: revocation.id.clone(),
            proposal: id,
        };
        Err(self.proposals.propose(user, widening, Vec::new(), event).await?)
    }

    pub(crate) async fn list_revocations(
        &self,
        user: &SignedIn,
        after: Option<&RevocationId>,
    ) -> Result<RevocationPage> {
        user.require_role(&INCIDENT_READERS, "listing revocations")?;
        let mut stored =
            self.store.liftable_revocations(&user.account.tenant, after, PAGE + 1).await?;
        let mut page = RevocationPage::default();
        page.next = end_page(&mut stored, PAGE).map(|last| last.revocation.id.clone());
        for stored in stored {
            page.revocations
                .push(self.describe_revocation(&user.account.tenant, stored.revocation).await?);
        }
        Ok(page)
    }

    pub(crate) async fn feed_for(
        &self,
        user: &SignedIn,
        after: Option<i64>,
        timeout: Duration,
    ) -> Result<FeedPage> {
        user.require_role(
            &[FEED_ROLE, RESPONDER_ROLE, ADMIN_ROLE, AUDITOR_ROLE],
            "reading the revocation feed",
        )?;
        self.revocations.feed(&user.account.tenant, Some(after.unwrap_or(0)), timeout).await
    }

    /// Ends every run that the revocation covers before lifting it, so that none of them resumes.
    /// `by` has the proposal that they approve, if it needs one.
    pub(crate) async fn commit_lift(
        &self,
        tenant: &TenantId,
        id: &RevocationId,
        by: Option<(&SignedIn, Option<Digest>)>,
    ) -> Result<Option<Revocation>> {
        until_committed(|| async {
            let Some(mut stored) = self.store.revocation(tenant, id).await? else {
                return Ok(None);
            };
            if stored.revocation.lifted.is_none() {
                // A failure here is safe to ignore: the commit conflicts while a covered run is still alive.
                let _ = self.reconciler.reconcile_flagged(tenant).await;
                stored.revocation.lifted = Some(self.store.now().await?);
                let mut change = Change::new(tenant);
                change.lift(&stored)?;
                // A revocation of format 1 holds its reason in plain text, which must not enter the ledger again.
                let mut recorded = stored.revocation.clone();
                recorded.reason = None;
                let asked_by = match by {
                    Some((user, Some(proposal))) => Some(
                        self.proposals
                            .approve_if_allowed(&mut change, user, proposal)
                            .await?
                            .map_or_else(|| unknown(proposal), Ok)?,
                    ),
                    _ => None,
                };
                let by = by.map(|(user, _)| user.author());
                self.revocations.publish(change, tenant, &recorded, by, asked_by, None).await?;
            }
            Ok(Some(stored.revocation))
        })
        .await
    }

    /// Otherwise a tenant that is first installed during a revocation of `everything` would escape it.
    pub(crate) async fn refuse_while_everything_is_revoked(&self) -> Result<()> {
        let Some(operator) = self.settings.operator_tenant() else { return Ok(()) };
        self.revocations.refuse_if_covered(operator, &[Target::new(Scope::Everything, "")]).await
    }

    /// The tenants that `user` reaches with this scope, their own last.
    async fn reach(&self, user: &SignedIn, scope: Scope) -> Result<Vec<TenantId>> {
        let own = &user.account.tenant;
        if scope != Scope::Everything {
            return Ok(vec![own.clone()]);
        }
        if self.settings.operator_tenant() != Some(own) {
            return refuse(
                Code::MissingRole,
                "`everything` takes an admin of the broker's `operator_tenant`: for your own, use `tenant`",
            );
        }
        Ok(self
            .store
            .tenants()
            .await?
            .into_iter()
            .filter(|tenant| tenant != own)
            .chain([own.clone()])
            .collect())
    }

    /// Lifts those that were made only to end what existed at that moment.
    pub(crate) async fn lift_momentary(&self) -> Result<()> {
        // One that fails must not keep other users barred.
        let mut result = Ok(());
        for (tenant, id) in self.store.momentary_revocations().await? {
            result = result.and(self.commit_lift(&tenant, &id, None).await.map(drop));
        }
        result
    }
}

fn lifetime_of(scope: Scope) -> Lifetime {
    if matches!(scope, Scope::Run | Scope::Grant) { Lifetime::Final } else { Lifetime::Liftable }
}

pub(crate) fn proposal_to_lift(revocation: &RevocationId) -> Digest {
    Digest::of_fields(&[b"lift", revocation.as_str().as_bytes()])
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T> {
    Ok(text.parse().map_err(|why| Refusal::new(Code::InvalidRequest, why))?)
}
