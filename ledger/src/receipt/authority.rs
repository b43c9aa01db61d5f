//! That the chain only narrows, and that the policies give each decision again.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use surety_base::{Refusal, WaitId};
use surety_policy::{Decision, DecisionInput, ExternalDecisions, Rules};
use surety_protocol::authority::delegation::{Delegation, Grantee};
use surety_protocol::{Response, WaitKind, WaitStatus};

use super::{Audit, require, unsound};
use crate::long_parts::{LongParts, is_long};
use crate::{Event, Opened, Private};

impl<'a> Audit<'a> {
    pub(super) fn check_chain(&mut self) -> Result<(), Refusal> {
        let Some((opened, delegation)) = self.delegation() else { return Ok(()) };
        for (wider, narrower) in delegation.edges().zip(delegation.edges().skip(1)) {
            let narrows = narrower.authority.excess_over(&wider.authority).is_none()
                && narrower.trust <= wider.trust;
            require(narrows, opened, "has a delegation that is wider than the one before it")?;
        }
        let Event::Delegation { by: user, .. } = &opened.entry.event else { return Ok(()) };
        let mut before = None;
        for edge in delegation.edges() {
            let recorded = self.entry(&edge.entry)?;
            let holds = match (&edge.to, &recorded.entry.event) {
                (Grantee::Standing { id, .. }, Event::Standing { standing, acts_for, .. }) => {
                    (id, user, before) == (standing, acts_for, None)
                }
                (
                    Grantee::Run { id, digest, .. },
                    Event::Delegation { digest: named, parent, by, refused: None, .. },
                ) => {
                    let is_as_given = |it: &Private| matches!(it, Private::Delegation { delegation: Some(given), .. } if same(&given.own, edge) && given.purpose == delegation.purpose);
                    (Some(id), digest, before, user)
                        == (recorded.entry.run.as_ref(), named, parent.as_ref(), by)
                        && recorded.private.iter().all(is_as_given)
                }
                _ => false,
            };
            before = Some(&edge.entry);
            require(holds, opened, "has a chain that the ledger does not record")?;
        }
        require(delegation.own.entry == opened.entry.id, opened, "has another run's delegation")?;
        self.proves(
            1,
            format!("The chain of delegations, {} long, only narrows.", delegation.edges().count()),
        );
        self.asserts(delegation.standing().is_some(), "The terms of the standing delegation.");
        Ok(())
    }

    pub(super) fn check_decisions(&mut self) -> Result<(), Refusal> {
        let (mut compiled, mut made_again) = (BTreeMap::new(), 0);
        let (mut parts, mut own) =
            (LongParts::of_a_receipt(), self.own.clone().into_iter().peekable());
        for included in &self.receipt.entries {
            let with_arguments =
                is_long(&included.row).then(|| parts.open(&included.row)).transpose()?;
            let Some(opened) = own.next_if(|it| it.position == included.row.position) else {
                continue;
            };
            let opened = with_arguments.as_ref().unwrap_or(opened);
            if let Event::Outcome { grant, .. }
            | Event::Regrant { grant, .. }
            | Event::Resolution { grant, .. } = &opened.entry.event
            {
                require(
                    matches!(self.entry(grant)?.entry.event, Event::Grant { .. }),
                    opened,
                    "follows no grant",
                )?;
                self.asserts(true, "What services answered, as the runtime reported it.");
            }
            let Some((input, bundle)) = opened.decision().zip(opened.entry.event.bundle()) else {
                continue;
            };
            let rules = match compiled.entry(bundle) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(Rules::compile(self.bundle(bundle)?).map_err(unsound)?)
                }
            };
            self.check_input(opened, input, rules)?;
            made_again += usize::from(self.decide_again(opened, input, rules)?);
            let ExternalDecisions { owner, scorer } = &input.external;
            self.asserts(
                owner.is_some() || scorer.is_some(),
                "What outside policies and scorers answered.",
            );
            self.asserts(
                rules.project().review.is_some(),
                "How the agent's earlier calls had gone.",
            );
            self.asserts(!input.facts.is_empty(), "The facts that were looked up.");
            self.asserts(
                !input.spent.is_empty(),
                "How much of each budget had been spent, and that nothing had been revoked.",
            );
        }
        self.proves(
            made_again,
            format!("Deciding again under the policies of that time reproduces all {made_again} decisions."),
        );
        Ok(())
    }

    /// A user's receipt has the votes, but not the decisions that counted them.
    pub(super) fn note_unproved_approvers(&mut self) {
        if self.receipt.redaction.is_none() {
            return;
        }
        let used: BTreeSet<_> =
            self.own.iter().filter_map(|it| it.entry.event.allowance()?.1).collect();
        for opened in &self.own {
            if let Event::WaitChange { wait, by: Some(by), .. } = &opened.entry.event
                && let Some(Private::Response { response: Response::Approve { .. }, .. }) =
                    opened.private
                && used.contains(wait)
            {
                self.found
                    .approvers
                    .insert(self.receipt.names.get(by).cloned().unwrap_or_else(|| by.to_string()));
            }
        }
        self.asserts(
            true,
            "What each call was, that the policies allowed it, and which profile was in force.",
        );
    }

    fn delegation(&self) -> Option<(&'a Opened, &'a Delegation)> {
        let first = *self.own.first()?;
        match &first.private {
            Some(Private::Delegation { delegation: Some(delegation), .. }) => {
                Some((first, delegation))
            }
            _ => None,
        }
    }

    fn check_input(
        &self,
        opened: &Opened,
        input: &DecisionInput,
        rules: &Rules,
    ) -> Result<(), Refusal> {
        let is_for_the_user = |first: &&Opened| matches!(&first.entry.event, Event::Delegation { by, .. } if *by == input.user.person);
        // Forgetting an item erases the delegation's entry, and leaves the decisions on actions.
        let is_as_given = match self.delegation() {
            Some((_, given)) => same(given, &input.delegation),
            None => self.own.iter().any(|it| matches!(it.entry.event, Event::Forgetting { .. })),
        };
        let is_own = is_as_given && self.own.first().is_some_and(is_for_the_user);
        require(
            is_own && input.agent.digest == self.found.digest,
            opened,
            "was decided for another user, agent or delegation",
        )?;
        let follows = rules.action_again(&input.action).is_ok_and(|it| same(&it, &input.action));
        let is_refused =
            matches!(opened.entry.event, Event::Denial { .. } | Event::Preflight { .. });
        require(
            follows || is_refused,
            opened,
            "has resources or amounts that its arguments do not give",
        )
    }

    /// A refusal needs no proof: the broker also refuses for reasons outside the policies.
    fn decide_again(
        &mut self,
        opened: &Opened,
        input: &DecisionInput,
        rules: &Rules,
    ) -> Result<bool, Refusal> {
        let subject = self
            .receipt
            .names
            .get(&input.user.person)
            .ok_or_else(|| unsound("it does not name the user"))?;
        let decision = rules.decide(input, subject);
        let holds = match (&opened.entry.event, &decision) {
            (event, Decision::Allow(allowed))
                if let Some((rules, approval)) = event.allowance() =>
            {
                approval.iter().try_for_each(|id| self.check_votes(opened, input, id))?;
                let same_risk =
                    !matches!(event, Event::Grant { risk, .. } if *risk != allowed.terms().risk);
                same_risk && (rules, approval) == (&allowed.terms().rules, allowed.approval())
            }
            (Event::Preflight { .. }, _) => return Ok(false),
            (Event::Wait { waits_for: WaitKind::Approval, .. }, decision) => {
                matches!(decision, Decision::Wait(_))
            }
            (Event::Wait { waits_for: WaitKind::Entitlements, .. }, decision) => {
                matches!(decision, Decision::Stale(_))
            }
            (Event::Wait { .. } | Event::Lease { .. }, Decision::Allow(_)) => true,
            (Event::Denial { reason, .. }, Decision::Deny(why)) if *reason == why.code => true,
            (Event::Denial { .. }, _) => {
                self.asserts(true, "A refusal for a reason outside the policies.");
                return Ok(false);
            }
            _ => false,
        };
        require(holds, opened, "is not what the policies decide").map(|()| true)
    }

    fn check_votes(
        &mut self,
        opened: &Opened,
        input: &DecisionInput,
        id: &WaitId,
    ) -> Result<(), Refusal> {
        let earlier = || self.own.iter().take_while(|it| it.position < opened.position);
        let asks = |it: &&Opened| {
            matches!(&it.entry.event, Event::Wait { wait, call, .. } if wait == id && opened.entry.event.call().is_some_and(|own| own.step == call.step))
                && it.decision().is_some_and(|shown| shown.action.digest == input.action.digest)
        };
        require(
            earlier().any(asks),
            opened,
            "uses an approval that was not asked for this action",
        )?;
        let ends = |it: &&Opened| match &it.entry.event {
            Event::WaitChange { wait, status, .. } => {
                wait == id
                    && ![WaitStatus::Pending, WaitStatus::Approved, WaitStatus::Used]
                        .contains(status)
            }
            other => other.allowance().is_some_and(|(_, approval)| approval == Some(id)),
        };
        require(!earlier().any(ends), opened, "uses an approval that had been used, or had ended")?;
        for vote in input.approval.iter().flat_map(|approval| &approval.votes) {
            let casts = |it: &&Opened| {
                matches!(&it.entry.event, Event::WaitChange { wait, by: Some(by), .. } if (wait, by) == (id, &vote.person))
                    && matches!(
                        it.private,
                        Some(Private::Response { response: Response::Approve { .. }, .. })
                    )
            };
            require(
                self.own.iter().take_while(|it| it.position < opened.position).any(casts),
                opened,
                "counts an approval that nobody gave",
            )?;
            self.found.approvers.insert(
                self.receipt
                    .names
                    .get(&vote.person)
                    .cloned()
                    .unwrap_or_else(|| vote.person.to_string()),
            );
        }
        self.asserts(true, "That the approvers did approve: they signed in, and signed nothing.");
        Ok(())
    }
}

fn same<T: Serialize>(one: &T, other: &T) -> bool {
    serde_json::to_vec(one).ok() == serde_json::to_vec(other).ok()
}
