//! A step that was asked for before: after a lost answer, a resend or a crash. It charges nothing.

use surety_protocol::call::{Next, Outcome};
use surety_protocol::capability::Effect;
use surety_protocol::{CallState, Code, Refusal};
use surety_store::{CallGrant, StoredCall};

use super::outcome::{presume_unknown, record};
use super::settlement::Settlement;
use super::{Step, needs_a_person};
use crate::failure::Result;

/// Each lost answer costs one credential, so a runtime cannot ask for ever.
const MAX_CREDENTIALS: usize = 32;

impl Step<'_> {
    pub(super) async fn repeat(&self, mut call: StoredCall) -> Result<Next> {
        if needs_a_person(&call) {
            return Ok(Next::Wait);
        }
        let Some(mut grant) = call.grant.clone().filter(|_| call.state == CallState::Granted)
        else {
            return self.conclude(self.change(), call).await;
        };
        // A runtime asks again only before it sends, or after it has reported.
        let claim = self.request.claim.number;
        let maybe_sent =
            grant.holders.last().is_some_and(|last| last.claim != claim && !last.reported);
        let revocation = self
            .broker
            .revocation_of(&self.run.tenant, &[self.run.targets(), call.targets.clone()].concat())
            .await?;
        let obstacle = revocation.map(|it| it.refusal()).or_else(|| self.obstacle(&grant));
        let mut change = self.change();
        if maybe_sent && (grant.request.effect == Effect::Once || obstacle.is_some()) {
            presume_unknown(&mut change, &mut call)?;
            return self.conclude(change, call).await;
        }
        if let Some(obstacle) = obstacle {
            let outcome = Outcome::Unsent { reason: obstacle.to_string() };
            grant.holders.iter_mut().for_each(|holder| holder.reported |= holder.claim == claim);
            let settlement = Settlement::of(&outcome, &call, &grant);
            self.broker.settle(&mut change, &mut call, &mut grant, settlement, false).await?;
            record(&mut change, &call, None, Some(outcome), false)?;
            return self.conclude(change, call).await;
        }
        grant.doubts += u32::from(maybe_sent);
        self.regrant(call, grant).await
    }

    /// Why the call, though once allowed, gets no further credential.
    fn obstacle(&self, grant: &CallGrant) -> Option<Refusal> {
        let expired = self
            .run
            .charter
            .delegation
            .as_ref()
            .is_none_or(|delegation| self.run.now >= delegation.expires());
        if grant.revoked.is_some() {
            grant.revoked.clone()
        } else if !self.run.charter.user.organisation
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
        } else if grant.policy_version() != self.governance.version() {
            Some(Refusal::new(Code::PolicyDenied, "the project has changed since it was allowed"))
        } else if grant.holders.len() >= MAX_CREDENTIALS {
            Some(Refusal::new(Code::LimitExceeded, "it has had too many credentials"))
        } else {
            None
        }
    }
}
