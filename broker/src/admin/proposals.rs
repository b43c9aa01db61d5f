//! The two-person rule: one proposes a change, and another person lets it through.

use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, Digest, PersonId, Refusal, RevocationId, TenantId};
use surety_ledger::Event;
use surety_protocol::{Scope, Target};
use surety_store::{Change, Store, StoredProposal};

use crate::failure::{Failure, Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, REVIEWER_ROLE, SignedIn};
use crate::state::recorder::Recorder;

const LASTS: Duration = Duration::from_secs(7 * 86_400);
/// For each proposer, so that none can keep the others from proposing.
const MAX_WAITING: usize = 32;
const REASONS_IN_A_REFUSAL: usize = 8;

pub(crate) struct Proposals {
    pub(crate) store: Store,
    pub(crate) recorder: Arc<Recorder>,
}

/// A change that needs a second person.
pub(crate) struct Widening {
    pub(crate) id: Digest,
    pub(crate) reasons: Vec<String>,
    pub(crate) lifts: Option<RevocationId>,
}

impl Widening {
    pub(crate) fn refusal(&self) -> Refusal {
        let mut reasons: Vec<_> = self.reasons.iter().take(REASONS_IN_A_REFUSAL).cloned().collect();
        let more = self.reasons.len() - reasons.len();
        reasons.extend((more > 0).then(|| format!("and {more} more")));
        let (reasons, id) = (reasons.join("; "), self.id);
        let message = format!(
            "{reasons}. Nothing changes until another person, with the role `{REVIEWER_ROLE}` or `{ADMIN_ROLE}`, approves it after `surety changes show {id}`"
        );
        Refusal::new(Code::SecondPersonRequired, message)
    }
}

impl Proposals {
    /// If somebody else has proposed it and `user` may approve it, `change` closes the proposal. Returns who that was.
    pub(crate) async fn approve_if_allowed(
        &self,
        change: &mut Change,
        user: &SignedIn,
        id: Digest,
    ) -> Result<Option<PersonId>> {
        let proposal = self.approvable(&user.account.tenant, id).await?;
        let proposal = proposal.filter(|it| check_reviewer(user, it).is_ok());
        Ok(proposal.inspect(|it| change.close_proposal(it)).map(|it| it.by))
    }

    /// Keeps it for a reviewer, unless it waits already. Returns what its proposer is told.
    pub(crate) async fn propose(
        &self,
        user: &SignedIn,
        widening: Widening,
        content: Vec<u8>,
        event: Event,
    ) -> Result<Failure> {
        let (tenant, refusal) = (&user.account.tenant, widening.refusal().into());
        let Widening { id, reasons: widens, lifts } = widening;
        if self.approvable(tenant, id).await?.is_some() {
            return Ok(refusal);
        }
        if self.store.proposals(tenant).await?.iter().filter(|it| user.is(&it.by)).count()
            >= MAX_WAITING
        {
            return refuse(
                Code::TooLarge,
                format!(
                    "{MAX_WAITING} of your changes wait for review: withdraw some with `surety changes reject`"
                ),
            );
        }
        let (at, mut change) = (self.store.now().await?, Change::new(tenant));
        let proposal =
            StoredProposal { id, by: user.person.clone(), at, expires: at + LASTS, widens, lifts };
        change.propose(&proposal, content)?;
        self.recorder.record_for_tenant(&mut change, tenant, Some(user.author()), event).await?;
        self.store.commit(change).await?;
        Ok(refusal)
    }

    pub(crate) async fn discard(&self, tenant: &TenantId, id: Digest) -> Result<()> {
        until_committed(|| async {
            let Some(proposal) = self.store.proposal(tenant, id).await? else { return Ok(()) };
            let mut change = Change::new(tenant);
            change.close_proposal(&proposal);
            Ok(self.store.commit(change).await.map(drop)?)
        })
        .await
    }

    /// `None` while its proposer is revoked.
    pub(super) async fn approvable(
        &self,
        tenant: &TenantId,
        id: Digest,
    ) -> Result<Option<StoredProposal>> {
        let Some(proposal) = self.store.proposal(tenant, id).await? else { return Ok(None) };
        let proposer = [Target::new(Scope::Subject, &proposal.by)];
        let revocations = self.store.revocations_of(tenant, &proposer).await?;
        Ok(revocations.is_empty().then_some(proposal))
    }
}

pub(super) fn check_reviewer(user: &SignedIn, proposal: &StoredProposal) -> Result<()> {
    user.require_role(&[REVIEWER_ROLE, ADMIN_ROLE], "approving a change")?;
    user.require_person()?;
    if user.is(&proposal.by) {
        return refuse(
            Code::SeparationOfDuties,
            "you proposed this change, so somebody else must approve it",
        );
    }
    Ok(())
}

pub(crate) fn unknown<T>(id: Digest) -> Result<T> {
    refuse(Code::NotFound, format!("no change {id} waits for review: see `surety changes list`"))
}
