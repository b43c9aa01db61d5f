//! The decision on one call. Every layer can only narrow what the others allow.

use std::collections::BTreeSet;

use surety_protocol::authority::Purpose;
use surety_protocol::capability::Risk;
use surety_protocol::{Code, Digest, Name, PurposeName, Refusal};

use crate::delegation::quoted;
use crate::{Action, Agent, Counter, DecisionInput, Rules, User};

#[derive(Debug)]
pub enum Decision {
    Allow(Allowed),
    Deny(Refusal),
    /// Allowed once a person with each of `roles` approves.
    Wait {
        roles: BTreeSet<String>,
        rules: Vec<String>,
    },
    /// Ask again with this fact.
    NeedFact(Name),
}

/// Proof that every layer allowed the call. Only [`Rules::decide`] makes one.
#[derive(Debug)]
pub struct Allowed {
    action: Box<Action>,
    policy_version: Digest,
    rules: Vec<String>,
}

impl Allowed {
    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn policy_version(&self) -> Digest {
        self.policy_version
    }

    /// The policies that permitted the call.
    pub fn rules(&self) -> &[String] {
        &self.rules
    }
}

impl Rules {
    pub fn decide(&self, input: &DecisionInput, subject: &str) -> Decision {
        self.try_decide(input, subject).unwrap_or_else(Decision::Deny)
    }

    fn try_decide(&self, input: &DecisionInput, subject: &str) -> Result<Decision, Refusal> {
        let DecisionInput { user, agent, delegation, action, .. } = input;
        let (name, capability) = self.capability(action.capability.as_str())?;
        if !agent.capabilities.contains(name) {
            let message = format!("the manifest of `{}` does not declare `{name}`", agent.name);
            return Err(Refusal::new(Code::NotDeclared, message));
        }
        // Read afresh, so that narrowing a purpose narrows the runs already under way.
        let purpose = self.check_purpose(&delegation.purpose, user, agent, action)?;
        check_delegation(input)?;
        check_limits(purpose, input)?;
        if capability.risk == Risk::R4 {
            return Err(Refusal::new(Code::PolicyDenied, format!("`{name}` has risk R4")));
        }
        // Last, so that a call which is refused anyway makes no service see a lookup.
        if let Some(fact) = capability.facts.keys().find(|fact| !input.facts.contains_key(*fact)) {
            return Ok(Decision::NeedFact(fact.clone()));
        }
        let permit = self.policies.evaluate(input, subject, capability)?;
        let rules = permit.rules.into_iter().collect();
        if permit.approvals.is_empty() {
            let action = Box::new(action.clone());
            return Ok(Decision::Allow(Allowed { action, policy_version: self.version(), rules }));
        }
        Ok(Decision::Wait { roles: permit.approvals, rules })
    }

    /// The purpose, if it lets this user's agent take this action.
    fn check_purpose(
        &self,
        name: &PurposeName,
        user: &User,
        agent: &Agent,
        action: &Action,
    ) -> Result<&Purpose, Refusal> {
        let purpose = self.purpose_for(name, &user.roles, &agent.name)?;
        let covered = |resource| purpose.resources.iter().any(|pattern| pattern.matches(resource));
        let outside = if purpose.capabilities.contains(&action.capability) {
            action.resources.iter().find(|resource| !covered(resource)).map(|id| id.as_str())
        } else {
            Some(action.capability.as_str())
        };
        let Some(outside) = outside else { return Ok(purpose) };
        let message = format!("the purpose `{name}` does not cover `{outside}`");
        Err(Refusal::new(Code::OutsidePurpose, message))
    }
}

fn check_delegation(input: &DecisionInput) -> Result<(), Refusal> {
    let DecisionInput { delegation, action, now, .. } = input;
    if *now >= delegation.expires {
        let message = format!("the delegation ended at {}, and it is {now}", delegation.expires);
        return Err(Refusal::new(Code::DelegationExpired, message));
    }
    let covered = |resource| delegation.resources.iter().any(|pattern| pattern.matches(resource));
    let message = if !delegation.capabilities.contains(&action.capability) {
        format!("`{}` was not delegated to this run", action.capability)
    } else if let Some(resource) = action.resources.iter().find(|resource| !covered(resource)) {
        format!(
            "`{resource}` was not delegated to this run, only {}",
            quoted(&delegation.resources)
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::OutsideDelegation, message))
}

fn check_limits(purpose: &Purpose, input: &DecisionInput) -> Result<(), Refusal> {
    for (counter, total) in input.totals_after() {
        let Counter::Run { limit } = counter else { continue };
        let delegated = input.delegation.limits.get(limit.as_str()).copied();
        let allowed = purpose.limits.get(limit.as_str()).map(|most| most.get());
        if let Some(most) = delegated.into_iter().chain(allowed).min().filter(|most| total > *most)
        {
            let message = format!("this takes the run's `{limit}` to {total}; its limit is {most}");
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
    }
    Ok(())
}
