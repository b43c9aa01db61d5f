//! Reviewing the changes that wait for a second person.

use std::sync::Arc;

use surety_base::{Code, Digest, TenantId};
use surety_ledger::Event;
use surety_protocol::Part;
use surety_protocol::api::admin::Installation;
use surety_protocol::api::review::{ChangeUnderReview, Effect, ProposedChange};
use surety_store::{Change, Store, StoredProposal};

use crate::admin::install::Installer;
use crate::admin::proposals::{Proposals, check_reviewer, unknown};
use crate::admin::revocation::Revoker;
use crate::failure::{Failure, Result, internal, refuse, until_committed};
use crate::identity::users::{
    ADMIN_ROLE, AUDITOR_ROLE, DEPLOYER_ROLE, RESPONDER_ROLE, REVIEWER_ROLE, SignedIn,
};
use crate::state::recorder::Recorder;

const READERS: [&str; 5] = [REVIEWER_ROLE, DEPLOYER_ROLE, RESPONDER_ROLE, AUDITOR_ROLE, ADMIN_ROLE];

pub(crate) struct Reviews {
    pub(super) store: Store,
    pub(super) recorder: Arc<Recorder>,
    pub(super) proposals: Arc<Proposals>,
    pub(super) installer: Arc<Installer>,
    pub(super) revoker: Arc<Revoker>,
}

impl Reviews {
    pub(crate) async fn list(&self, user: &SignedIn) -> Result<Vec<ProposedChange>> {
        user.require_role(&READERS, "listing changes")?;
        let (tenant, mut all) = (&user.account.tenant, Vec::new());
        for proposal in self.store.proposals(tenant).await? {
            all.push(self.describe(tenant, proposal).await?);
        }
        Ok(all)
    }

    /// Those that the user may approve, or has proposed.
    pub(crate) async fn concerning(&self, user: &SignedIn) -> Result<Vec<(ProposedChange, Part)>> {
        let (tenant, mut all) = (&user.account.tenant, Vec::new());
        for proposal in self.store.proposals(tenant).await? {
            let part = match check_reviewer(user, &proposal) {
                Ok(()) => Part::Decides,
                Err(_) if user.is(&proposal.by) => Part::Waits,
                Err(_) => continue,
            };
            all.push((self.describe(tenant, proposal).await?, part));
        }
        Ok(all)
    }

    pub(crate) async fn show(&self, user: &SignedIn, id: Digest) -> Result<ChangeUnderReview> {
        let (tenant, proposal) = (&user.account.tenant, self.find(user, id).await?);
        let (mut effect, mut warnings, mut lifts) = (Effect::default(), Vec::new(), None);
        if let Some(revocation) = &proposal.lifts {
            if let Some(stored) = self.store.revocation(tenant, revocation).await? {
                lifts = Some(self.revoker.describe_revocation(tenant, stored.revocation).await?);
            }
        } else {
            let installation =
                Installation { dry_run: true, ..self.installation(tenant, id).await? };
            match self.installer.submit(user, installation, Some(id)).await {
                Ok(it) => (effect, warnings) = (it.effect.unwrap_or_default(), it.warnings),
                // A proposal that is out of date must still be shown, so that it can be rejected.
                Err(Failure::Refused(why)) if why.code == Code::WrongState => {
                    warnings.push(why.message)
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(ChangeUnderReview {
            change: self.describe(tenant, proposal).await?,
            effect,
            warnings,
            lifts,
        })
    }

    pub(crate) async fn approve(&self, user: &SignedIn, id: Digest) -> Result<ProposedChange> {
        let (tenant, proposal) = (&user.account.tenant, self.find(user, id).await?);
        check_reviewer(user, &proposal)?;
        if self.proposals.approvable(tenant, id).await?.is_none() {
            return refuse(
                Code::Revoked,
                "its proposer has been revoked: reject it, or have it proposed again",
            );
        }
        match &proposal.lifts {
            Some(revocation) => {
                drop(self.revoker.lift_or_propose(user, revocation, Some(id)).await?)
            }
            None => drop(
                self.installer.submit(user, self.installation(tenant, id).await?, Some(id)).await?,
            ),
        }
        self.describe(tenant, proposal).await
    }

    /// Its proposer may withdraw it in this way.
    pub(crate) async fn reject(&self, user: &SignedIn, id: Digest) -> Result<ProposedChange> {
        let tenant = &user.account.tenant;
        until_committed(|| async {
            let (proposal, mut change) = (self.find(user, id).await?, Change::new(tenant));
            if !user.is(&proposal.by) {
                user.require_role(&[REVIEWER_ROLE, ADMIN_ROLE], "rejecting another's change")?;
            }
            change.close_proposal(&proposal);
            let event = Event::ChangeRejection { by: user.person.clone(), proposal: id };
            self.recorder
                .record_for_tenant(&mut change, tenant, Some(user.author()), event)
                .await?;
            self.store.commit(change).await?;
            self.describe(tenant, proposal).await
        })
        .await
    }

    async fn find(&self, user: &SignedIn, id: Digest) -> Result<StoredProposal> {
        user.require_role(&READERS, "reading a change")?;
        self.store.proposal(&user.account.tenant, id).await?.map_or_else(|| unknown(id), Ok)
    }

    async fn installation(&self, tenant: &TenantId, id: Digest) -> Result<Installation> {
        let Some(content) = self.store.proposed_content(tenant, id).await? else {
            return unknown(id);
        };
        serde_json::from_slice(&content).map_err(internal)
    }

    async fn describe(
        &self,
        tenant: &TenantId,
        proposal: StoredProposal,
    ) -> Result<ProposedChange> {
        let StoredProposal { id, by, at, expires, widens, .. } = proposal;
        Ok(ProposedChange { id, by: self.store.subject(tenant, &by).await?, at, expires, widens })
    }
}
