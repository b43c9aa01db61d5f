//! A model that asks a gateway again seldom spells its call the same. Taken as new, such a call would be paid twice.

use surety_base::{Code, Refusal, RunId};
use surety_protocol::runtime::gateway::REPEAT_ARGUMENT;
use surety_store::StoredCall;

use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::Result;

impl Step<'_> {
    /// Denies a call while a nearly identical one stands. If the caller has marked it as new, only one with the same mark
    /// counts. If two near-duplicates are decided at once, one commit conflicts and is decided again.
    pub(super) async fn unless_near_duplicate<'s, F: Future<Output = Result<Plan<'s>>>>(
        &'s self,
        context: DecisionContext,
        go_ahead: impl FnOnce(DecisionContext) -> F,
    ) -> Result<Plan<'s>> {
        let is_first_decision = self.stored(None).is_none();
        let call = self.run.spec.gateway_call.as_ref().filter(|_| is_first_decision);
        // The hashes under which near-duplicates will find this call, each with the run that it points to until then.
        let mut taken = Vec::new();
        for likeness in call.into_iter().flat_map(|it| &it.likenesses) {
            let latest = self.path.store.latest_alike(&self.run.tenant, *likeness).await?;
            match self.refusal_because_of(latest.as_ref()).await? {
                Some(why) if taken.is_empty() => return self.deny(context, why),
                Some(_) => {}
                None => taken.push((*likeness, latest)),
            }
        }
        let mut plan = go_ahead(context).await?;
        if let Plan::Commit(change, _) = &mut plan {
            taken.iter().for_each(|(it, before)| change.note_likeness(*it, before.as_ref()));
        }
        Ok(plan)
    }

    async fn refusal_because_of(&self, alike: Option<&RunId>) -> Result<Option<Refusal>> {
        let (tenant, Some(id)) = (&self.run.tenant, alike.filter(|it| **it != self.run.id)) else {
            return Ok(None);
        };
        let Some(first) = self.path.store.run(tenant, id).await? else { return Ok(None) };
        let stands = if first.state.status().has_ended() {
            let actions =
                self.path.lifecycle.actions_below(tenant, std::slice::from_ref(id)).await?;
            let any = |is: fn(&StoredCall) -> bool| actions.iter().any(|(_, call)| is(call));
            let has_acted = first.state.output.is_some()
                || any(|call| call.grant.as_ref().is_some_and(|it| it.charged));
            if first.state.output.is_none() && any(StoredCall::needs_a_person) {
                "may or may not have taken effect, which a person must settle"
            } else if has_acted && first.has_an_uncollected_result() {
                "has been approved and made. Make exactly that call again for its result"
            } else {
                return Ok(None);
            }
        } else {
            "has not ended"
        };
        let message = format!(
            "nothing new was asked for, since your nearly identical call {id} {stands}. \
             If you mean a second action, add the argument \"{REPEAT_ARGUMENT}\": \"{id}\""
        );
        Ok(Some(Refusal::new(Code::NearDuplicate, message)))
    }
}
