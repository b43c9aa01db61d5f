//! From an allowed call to a credential, which leaves only after its ledger entry is on disk.

use surety_ledger::{CredentialRef, Event, Private};
use surety_policy::Allowed;
use surety_protocol::call::{Grant, Next, ServiceRequest};
use surety_protocol::capability::Performer;

use surety_protocol::{CallState, Digest, EntryId, Scope, Target};
use surety_store::{CallGrant, FactSlot, Holder, RunChange, StoredCall};

use super::{Inquiry, Step, reference, reply_room};
use crate::failure::{Result, internal};
use crate::runs::POLICY_TARGET;

impl Step<'_> {
    pub(super) async fn grant(&self, allowed: &Allowed, inquiry: Inquiry) -> Result<Next> {
        let (request, audience) = self.service_request(allowed, inquiry.fact.as_ref())?;
        let grant = CallGrant::new(allowed, &inquiry.input, request, audience);
        let mut call = self.new_call(&inquiry, CallState::Granted);
        call.targets.push(Target::new(Scope::Grant, &grant.entry));
        let votes = inquiry.input.approval.iter().flat_map(|approval| &approval.votes);
        call.targets.extend(votes.map(|vote| Target::new(Scope::Subject, &vote.person)));
        let mut change = self.spend(allowed, &inquiry)?;
        if grant.input.is_some() {
            change.run.state.step_targets.insert(POLICY_TARGET.to_owned());
        }
        let (id, place) = (grant.entry.clone(), reference(&call));
        self.issue(change, call, grant, |credential| {
            let event = Event::Grant {
                call: place,
                actor: self.actor(),
                delegation: self.run.charter.delegation_entry.clone(),
                bundle: allowed.policy_version(),
                rules: allowed.terms().rules.clone(),
                risk: allowed.terms().risk,
                approval: allowed.approval().cloned(),
                credential,
            };
            (id, event, Some(self.decision_record(inquiry, None)))
        })
        .await
    }

    /// A fresh credential for a call that is already allowed and charged.
    pub(super) async fn regrant(&self, call: StoredCall, grant: CallGrant) -> Result<Next> {
        let (place, first) = (reference(&call), grant.entry.clone());
        self.issue(self.authorised(&call.targets)?, call, grant, |credential| {
            (
                EntryId::generate(),
                Event::Regrant { call: place, actor: self.actor(), grant: first, credential },
                None,
            )
        })
        .await
    }

    async fn issue(
        &self,
        mut change: RunChange,
        mut call: StoredCall,
        mut grant: CallGrant,
        entry: impl FnOnce(CredentialRef) -> (EntryId, Event, Option<Private>),
    ) -> Result<Next> {
        let broker = self.broker;
        let (token, credential) =
            broker.signer.mint(&broker.terms, self.workload, &change.run, &grant)?;
        let lifetime = credential.expires.since(self.run.now);
        grant.holders.push(Holder {
            claim: self.request.claim.number,
            workload: self.workload.id(),
            reported: false,
        });
        grant.in_flight_until = Some(credential.expires);
        let (request, fact) = (grant.request.clone(), reference(&call).fact);
        call.grant = Some(grant);

        let (id, event, private) = entry(credential);
        change.record(id, event, private)?;
        change.put_call(&call)?;
        let committed = broker.commit(change).await?;

        let credential = token.release(&committed)?;
        Ok(Next::Send(Box::new(Grant {
            fact,
            request,
            credential,
            lifetime_ms: lifetime.as_millis() as u64,
        })))
    }

    /// Where and how the executor sends the action, and the audience of its token.
    fn service_request(
        &self,
        allowed: &Allowed,
        fact: Option<&FactSlot>,
    ) -> Result<(ServiceRequest, String)> {
        let action = allowed.action();
        let (_, capability) = self.governance.rules.capability(action.capability.as_str())?;
        let unusable = || {
            internal(format!(
                "the installed capability `{}` has no service with an address",
                action.capability
            ))
        };
        let Some(Performer::Service(name, http)) = capability.performer() else {
            return Err(unusable());
        };
        let service = self.governance.rules.project().services.get(name).ok_or_else(unusable)?;
        let url = service.url.clone().ok_or_else(unusable)?;
        let mut max_reply_bytes =
            usize::try_from(service.max_reply_kib.get() << 10).unwrap_or(usize::MAX);
        if fact.is_none() {
            max_reply_bytes = max_reply_bytes.min(reply_room(&self.run));
        }
        // From a ledger id, which users cannot choose as they can a run's.
        let run = self.run.charter.delegation_entry.as_str();
        let slot = fact.map(|fact| format!("{}@{}", fact.name, fact.claim)).unwrap_or_default();
        let key =
            Digest::of_fields(&[run.as_bytes(), &self.request.step.to_be_bytes(), slot.as_bytes()]);
        let request = ServiceRequest {
            url,
            ca: service.ca.as_ref().map(|path| {
                self.governance.bundle.files().get(path.as_str()).cloned().unwrap_or_default()
            }),
            operation: http.clone(),
            arguments: action.arguments.clone(),
            effect: capability.effect,
            idempotency_key: key.to_hex().chars().take(32).collect(),
            timeout_ms: service.timeout_seconds.get() * 1000,
            max_reply_bytes,
            reply: allowed.terms().reply.clone(),
        };
        Ok((request, service.audience.clone().unwrap_or_else(|| name.to_string())))
    }
}
