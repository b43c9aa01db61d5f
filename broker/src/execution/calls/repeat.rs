//! A step that was asked for before: after a lost answer, a resend or a crash. It charges nothing.

use surety_base::{Code, Refusal};
use surety_credentials::VerifiedWorkload;
use surety_protocol::CallState;
use surety_protocol::agent::tool::Effect;
use surety_protocol::runtime::call::{Grant, Next, Outcome};
use surety_protocol::runtime::claim::ClaimId;
use surety_store::{Blocker, CallGrant, RunChange, Source, StoredCall, StoredRun};

use crate::execution::calls::CallPath;
use crate::execution::calls::credential::is_about_credential;
use crate::execution::calls::plan::{Plan, Progress};
use crate::execution::calls::step::{AgentRequest, Step};
use crate::execution::claims::has_claim;
use crate::execution::lifecycle::step::{presume_unknown, record_outcome};
use crate::execution::outcomes::settlement::Settlement;
use crate::failure::{Failure, Result, internal, refuse};

/// Limit on credentials for one call. A runtime gets a new one each time it asks again.
const MAX_CREDENTIALS: usize = 32;

impl CallPath {
    /// A new token for a granted call, for the workload that holds its run.
    pub(crate) async fn renew_credential(
        &self,
        workload: &VerifiedWorkload,
        run: StoredRun,
        call: StoredCall,
    ) -> Result<Box<Grant>> {
        let claim = ClaimId { run: run.id.clone(), number: run.state.claim };
        let is_current = has_claim(workload, &claim, &run) && run.now < run.claim_expires;
        let Some(grant) = call.grant.clone().filter(|_| is_current) else {
            return refuse(Code::ClaimLost, "this workload no longer holds the run");
        };
        if grant.request.effect == Effect::Once {
            return refuse(
                Code::WrongState,
                "a call that must act at most once has one token: no service could tell two apart",
            );
        }
        let bundle = self.bundles.for_workload(workload).await?;
        let reader = &self.store.reader(workload.tenant(), Source::Database);
        let step = self
            .step_of(
                reader,
                workload,
                bundle,
                run,
                AgentRequest {
                    step: call.step,
                    digest: call.request,
                    key: None,
                    twins: 0,
                    built_in: None,
                },
            )
            .await?;
        step.obstacle(&grant).map_or(Ok(()), Err)?;
        // Only Surety's own tokens can be exchanged, and they need no outside provider.
        let Plan::Commit(change, reply) = step.regrant(call, grant).await? else {
            return Err(internal("a token's renewal needs an outside provider"));
        };
        match reply.release(&self.commit(*change, reader).await?, &mut Progress::default())? {
            Next::Send(grant) => Ok(grant),
            _ => Err(internal("a token's renewal gave no grant")),
        }
    }
}

impl Step<'_> {
    pub(super) async fn repeat(&self, mut call: StoredCall) -> Result<Plan<'_>> {
        if call.needs_a_person()
            || matches!(
                self.run.state.blocker,
                Some(Blocker::Provider { .. } | Blocker::Unsettled { .. })
            )
        {
            return Ok(Plan::Reply(Next::Wait));
        }
        let Some(mut grant) = call.grant.clone().filter(|_| call.state == CallState::Granted)
        else {
            return self.conclude(self.change(), call);
        };
        // The same claim asks again only before it sends, or after it has reported. So only an earlier claim's send can be
        // unknown.
        let claim = self.claim();
        let maybe_sent =
            grant.holders.last().is_some_and(|last| last.claim != claim && !last.reported);
        let revocation = self.revocation_behind(&call.targets).await?;
        let obstacle = revocation.map(|it| it.refusal()).or_else(|| self.obstacle(&grant));
        let mut change = self.change();
        if maybe_sent && (grant.request.effect == Effect::Once || obstacle.is_some()) {
            presume_unknown(&mut change, &mut call)?;
            return self.conclude(change, call);
        }
        if let Some(obstacle) = obstacle {
            return self.give_up(change, call, grant, obstacle).await;
        }
        grant.unknown_sends += u32::from(maybe_sent);
        let why = match self.regrant(call.clone(), grant.clone()).await {
            Err(Failure::Refused(why)) if is_about_credential(&why) => why,
            plan => return plan,
        };
        let change = self.record_no_credential(&call, grant.service.clone(), &why)?;
        if grant.approval().is_some() {
            // If this claim was given a credential earlier, it has not used it, so that send is not unknown.
            grant.holders.iter_mut().for_each(|holder| holder.reported |= holder.claim == claim);
            call.grant = Some(grant);
            return self.await_provider(change, call, why);
        }
        match self.stored(None).filter(|_| self.is_approved()) {
            Some(approved) => self.await_provider(change, approved.clone(), why),
            None => self.give_up(change, call, grant, why).await,
        }
    }

    /// Ends a granted call that gets no further credential.
    async fn give_up(
        &self,
        mut change: RunChange,
        mut call: StoredCall,
        mut grant: CallGrant,
        why: Refusal,
    ) -> Result<Plan<'_>> {
        let outcome = Outcome::Unsent { reason: why.to_string() };
        grant.holders.iter_mut().for_each(|holder| holder.reported |= holder.claim == self.claim());
        let settlement = match Settlement::of(&outcome, &call, &grant) {
            Settlement::Unsent(_) if is_about_credential(&why) => Settlement::Unsent(why),
            other => other,
        };
        self.path.outcomes.settle(&mut change, &mut call, &mut grant, settlement, false)?;
        record_outcome(&mut change, &call, None, Some(outcome), false)?;
        self.conclude(change, call)
    }

    /// Why the call, though once allowed, gets no further credential.
    fn obstacle(&self, grant: &CallGrant) -> Option<Refusal> {
        let expired = self
            .run
            .spec
            .delegation
            .as_ref()
            .is_none_or(|delegation| self.run.now >= delegation.expires());
        if grant.revoked.is_some() {
            grant.revoked.clone()
        } else if !self.run.spec.user.organisation
            && !grant.roles.is_subset(&self.entitlements.roles)
        {
            Some(Refusal::new(Code::MissingRole, "the user has lost a role since it was allowed"))
        } else if expired {
            Some(Refusal::new(Code::DelegationExpired, "the delegation has ended"))
        } else if !grant
            .terms()
            .authority
            .hours
            .iter()
            .all(|list| list.iter().any(|hours| hours.contains(self.run.now)))
        {
            Some(Refusal::new(Code::OutsideDelegation, "the delegated hours are over"))
        } else if grant.policy_version() != self.bundle.version() {
            Some(Refusal::new(Code::PolicyDenied, "the project has changed since it was allowed"))
        } else if grant.holders.len() >= MAX_CREDENTIALS {
            Some(Refusal::new(Code::LimitExceeded, "it has had too many credentials"))
        } else {
            None
        }
    }
}
