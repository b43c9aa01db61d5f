//! From an allowed call to a credential, which leaves only after its ledger entry is on disk.

use std::time::Duration;

use surety_base::EntryId;
use surety_credentials::CredentialRequest;
use surety_ledger::{CredentialRef, Event, Private};
use surety_policy::Allowed;
use surety_protocol::{CallState, Scope, Target};
use surety_store::{CallGrant, Dependency, Holder, RunChange, StoredCall};

use super::plan::Reply;
use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::credential::is_about_credential;
use crate::execution::calls::plan::{PendingGrant, Plan};
use crate::execution::calls::step::Step;
use crate::failure::{Failure, Result};

impl Step<'_> {
    pub(super) async fn grant(
        &self,
        allowed: &Allowed,
        context: DecisionContext,
    ) -> Result<Plan<'_>> {
        let (request, service) = self.service_request(allowed, context.kind.fact()).await?;
        let grant = CallGrant::new(allowed, &context.input, request, service.clone());
        let mut call = self.new_call(&context, CallState::Granted);
        call.targets.push(Target::new(Scope::Grant, &grant.entry));
        let votes = context.input.approval.iter().flat_map(|approval| &approval.votes);
        call.targets.extend(votes.map(|vote| Target::new(Scope::Subject, &vote.person)));
        let mut change = self.spend(allowed, &context)?;
        if !context.kind.is_lookup() {
            self.note_sources(&mut change, &call.targets, []);
        }
        if grant.input.is_some() {
            change.run.state.dependencies.insert(Dependency::Policy);
        }
        let (id, place) = (grant.entry.clone(), call.reference());
        let entry = |credential| {
            let event = Event::Grant {
                call: place,
                actor: self.actor(),
                delegation: self.run.spec.delegation_entry.clone(),
                bundle: allowed.policy_version(),
                rules: allowed.terms().rules.clone(),
                risk: allowed.terms().risk,
                assurance: self.run.assurance(),
                approval: allowed.approval().cloned(),
                credential,
            };
            (id, event, Some(self.decision_record(&context, None)))
        };
        match self.issue(change, call, grant, Some(&context), entry).await {
            Err(Failure::Refused(why)) if is_about_credential(&why) => {
                self.plan_without_credential(&context, service, why)
            }
            plan => plan,
        }
    }

    /// A fresh credential for a call that is already allowed and charged.
    pub(super) async fn regrant(&self, call: StoredCall, grant: CallGrant) -> Result<Plan<'_>> {
        let (place, first) = (call.reference(), grant.entry.clone());
        let entry = |credential| {
            (
                EntryId::generate(),
                Event::Regrant { call: place, actor: self.actor(), grant: first, credential },
                None,
            )
        };
        self.issue(self.authorised(&call.targets)?, call, grant, None, entry).await
    }

    async fn issue(
        &self,
        mut change: RunChange,
        mut call: StoredCall,
        grant: CallGrant,
        context: Option<&DecisionContext>,
        entry: impl FnOnce(CredentialRef) -> (EntryId, Event, Option<Private>),
    ) -> Result<Plan<'_>> {
        let (project, files) = (self.bundle.rules.project(), &self.bundle.source);
        let wanted = CredentialRequest::new(
            self.reader,
            self.workload,
            &self.run,
            &call,
            grant,
            project,
            files,
        )
        .await?;
        let issued = match self.fetched(&wanted)? {
            Some(issued) => issued,
            None => match self.path.providers.open(&wanted)? {
                Some(opening) => return self.plan_fetch(wanted, opening, &call, context),
                None => self.path.providers.make(&wanted).await?,
            },
        };
        wanted.require_secrets(&mut change.change);
        let (mut grant, expires) = (wanted.into_grant(), issued.reference.expires);
        // A request that starts in time may run to its end.
        let due = expires + Duration::from_millis(grant.request.timeout_ms);
        self.path.store.activate_lease(&mut change, &call, &mut grant, &issued.lease, due)?;
        grant.holders.push(Holder {
            claim: self.claim(),
            workload: self.workload.id(),
            reported: false,
        });
        grant.in_flight_until = Some(expires);
        let (request, fact) = (grant.request.clone(), call.reference().fact);
        call.grant = Some(grant);

        let (id, event, private) = entry(issued.reference.clone());
        change.record(id, event, private)?;
        change.put_call(&call)?;
        let targets = if request.can_be_dropped() { call.targets } else { Vec::new() };
        let pending = PendingGrant { fact, request, issued, at: self.run.now, targets };
        Ok(Plan::commit(change, Reply::Grant(Box::new(pending))))
    }
}
