//! Getting a call's credential from its provider, and what becomes of a call that gets none.
//!
//! An outside provider is asked before anything is charged: a lease is recorded, the provider answers, and
//! the call is decided afresh. So an outage or a crash leaves nothing to give back but the lease.

use std::time::Duration;

use surety_base::{Code, Digest, EntryId, Name, Refusal, RunId};
use surety_credentials::{CredentialRequest, Issued, Opening};
use surety_ledger::Event;
use surety_protocol::runtime::call::Next;
use surety_protocol::{CallState, LeaseState, WaitStatus};
use surety_store::{Blocker, Committed, RunChange, StoredCall, StoredLease};

use crate::execution::calls::CallPath;
use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::{Failure, Result, refuse};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A request to an outside provider, which may be sent once its lease is on disk.
pub(super) struct CredentialFetch<'a> {
    wanted: CredentialRequest<'a>,
    opening: Opening,
}

/// An outside provider's answer.
#[derive(Clone)]
pub(super) struct Fetched {
    /// Identifies the request that it answers: see [`CredentialRequest::terms`].
    terms: Vec<Digest>,
    pub(super) result: std::result::Result<Issued, Refusal>,
}

impl CallPath {
    pub(super) async fn fetch(
        &self,
        CredentialFetch { wanted, opening }: CredentialFetch<'_>,
        committed: &Committed,
    ) -> Fetched {
        let lease = opening.lease.clone();
        let result = self
            .providers
            .fetch(&wanted, opening, committed)
            .await
            .map_err(|error| Refusal::from(Failure::from(error)));
        if let Err(why) = &result {
            let run = lease.record.run.as_ref().map(RunId::as_str);
            tracing::warn!(run, why = why.to_string(), "a call got no credential");
            self.abandon(&lease).await;
        }
        Fetched { terms: wanted.terms(), result }
    }

    /// Revokes a credential that no grant came to use.
    pub(super) async fn discard(&self, fetched: Option<Fetched>) {
        if let Some(unused) = fetched.and_then(|it| it.result.ok()) {
            self.abandon(&unused.lease).await;
        }
    }

    async fn abandon(&self, lease: &StoredLease) {
        // If this fails, the lease's own deadline does the same later.
        if self.store.queue_lease(&lease.tenant, &lease.id, LeaseState::Opening).await.is_ok() {
            self.wakeups.lease_queued.notify_one();
        }
    }
}

impl Step<'_> {
    /// What a provider has answered in an earlier round, if this is still the same request.
    pub(super) fn fetched(&self, wanted: &CredentialRequest<'_>) -> Result<Option<Issued>> {
        let Some(fetched) =
            self.progress.credential.as_ref().filter(|it| it.terms == wanted.terms())
        else {
            return Ok(None);
        };
        let issued = fetched.result.clone()?;
        if self.run.now >= issued.reference.expires {
            let why = format!(
                "the credential for `{}` expired before it could be used",
                wanted.service().0
            );
            return refuse(Code::ProviderUnavailable, why);
        }
        Ok(Some(issued))
    }

    /// `context` is absent for a call that was allowed in an earlier request.
    pub(super) fn plan_fetch<'s>(
        &'s self,
        wanted: CredentialRequest<'s>,
        opening: Opening,
        call: &StoredCall,
        context: Option<&DecisionContext>,
    ) -> Result<Plan<'s>> {
        // The operator may have disallowed the host since the project was installed.
        let hosts = self.path.settings.check_hosts(&wanted.service().1.provider_urls());
        hosts.map_err(|why| Refusal::new(Code::ProviderRefused, why))?;
        let mut change = match context {
            Some(context) => self.authorised_for(context)?,
            None => self.authorised(&call.targets)?,
        };
        wanted.require_secrets(&mut change.change);
        self.record_opening(&mut change, &opening, call, context)?;
        Ok(Plan::FetchCredential(Box::new(change), Box::new(CredentialFetch { wanted, opening })))
    }

    fn record_opening(
        &self,
        change: &mut RunChange,
        opening: &Opening,
        call: &StoredCall,
        context: Option<&DecisionContext>,
    ) -> Result<()> {
        let event = Event::Lease {
            call: call.reference(),
            actor: self.actor(),
            delegation: self.run.spec.delegation_entry.clone(),
            bundle: self.bundle.version(),
            lease: opening.lease.id.clone(),
            service: opening.lease.service.clone(),
            provider: opening.lease.record.kind,
            assertion: opening.assertion,
        };
        change.record(
            EntryId::generate(),
            event,
            context.map(|context| self.decision_record(context, None)),
        )?;
        Ok(self.path.store.add_lease(&mut change.change, &opening.lease, opening.deadline)?)
    }

    /// For a call that got no credential. The agent is told why, but an approved call waits and is tried again, so that its
    /// approval is not lost.
    pub(super) fn plan_without_credential(
        &self,
        context: &DecisionContext,
        service: Name,
        why: Refusal,
    ) -> Result<Plan<'_>> {
        let mut call = self.new_call(context, CallState::Unsent);
        let mut change = self.record_no_credential(&call, service, &why)?;
        if let Some(approved) = self.stored(None).filter(|_| self.is_approved()) {
            return self.await_provider(change, approved.clone(), why);
        }
        if call.fact.is_none() {
            self.close_approval(&mut change, WaitStatus::Withdrawn)?;
        }
        call.reason = Some(why);
        self.conclude(change, call)
    }

    pub(super) fn record_no_credential(
        &self,
        call: &StoredCall,
        service: Name,
        why: &Refusal,
    ) -> Result<RunChange> {
        let mut change = self.change();
        let event = Event::NoCredential {
            call: call.reference(),
            actor: self.actor(),
            service,
            reason: why.code.clone(),
        };
        change.record(EntryId::generate(), event, None)?;
        Ok(change)
    }

    pub(super) fn is_approved(&self) -> bool {
        self.approval.as_ref().is_some_and(|wait| wait.status == WaitStatus::Approved)
    }

    /// Suspends the run, and has it try the step's call again later.
    pub(super) fn await_provider(
        &self,
        mut change: RunChange,
        mut call: StoredCall,
        reason: Refusal,
    ) -> Result<Plan<'_>> {
        let retry = self.run.now
            + Duration::from_secs(2u64.saturating_pow(call.waited.outages)).min(LONGEST_PAUSE);
        call.waited.outages = call.waited.outages.saturating_add(1);
        call.waited.claim = self.claim();
        change.put_call(&call)?;
        let state = &mut change.run.state;
        state.due = state.due.into_iter().chain([retry]).min();
        state.blocker = Some(Blocker::Provider { reason, retry });
        Ok(Plan::commit(change, Next::Wait))
    }
}

/// Whether the call was allowed, and only its credential was lacking.
pub(super) fn is_about_credential(why: &Refusal) -> bool {
    matches!(
        why.code,
        Code::ProviderUnavailable
            | Code::ProviderRefused
            | Code::SecretMissing
            | Code::ConnectionRequired
    )
}
