//! The decision on one call. Every layer can only narrow what the others allow.

use serde::{Deserialize, Serialize};
use surety_base::{Code, Digest, Layer, Name, Refusal, WaitId};
use surety_project::capability::Capability;
use surety_project::guardrail::Stage;
use surety_protocol::api::bundle::BundleFormat;
use surety_protocol::authority::Authority;
use surety_protocol::canonical::parse_reply;
use surety_protocol::runtime::reply::ReplyLimits;
use surety_protocol::{Risk, Score};

use crate::action::JSON_FORMAT;
use crate::cedar::{Policies, Query};
use crate::{Action, Child, DecisionInput, Obligations, Question, Rules, layers, risk, schema};

#[derive(Debug)]
pub enum Decision {
    Allow(Box<Allowed>),
    Deny(Refusal),
    /// Allowed once people have met the terms' needs.
    Wait(Box<Terms>),
    /// Nothing can be decided until the user's roles are confirmed.
    Stale(Refusal),
    /// Ask again with this fact.
    NeedFact(Name),
    /// Ask again with the answer to this.
    NeedExternalDecision(Question),
}

/// On what terms the layers allow a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub risk: Risk,
    /// The policies that matched.
    pub rules: Vec<String>,
    pub obligations: Obligations,
    /// The delegation, within the purpose as it is now.
    pub authority: Authority,
    pub reply: ReplyLimits,
    pub score: Option<Score>,
}

/// Proof that every layer allowed the call. Only a decision makes one.
#[derive(Debug)]
pub struct Allowed {
    action: Action,
    policy_version: Digest,
    terms: Terms,
    approval: Option<WaitId>,
    child: Option<Child>,
}

impl Decision {
    pub fn for_a_lookup(self) -> Result<Box<Allowed>, Refusal> {
        match self {
            Self::Allow(allowed) => Ok(allowed),
            Self::Deny(reason) | Self::Stale(reason) => Err(reason),
            Self::Wait(_) | Self::NeedFact(_) | Self::NeedExternalDecision(_) => {
                let message =
                    "a lookup cannot wait for an approval: exempt `context has lookup_for`";
                Err(Refusal::new(Code::ApprovalRequired, message).by(Layer::Policy, "approval"))
            }
        }
    }
}

/// Why a call is refused whose lookup was refused, or failed.
pub fn unavailable(fact: &Name, why: &Refusal) -> Refusal {
    let message = format!("the fact `{fact}` could not be read: {}: {}", why.code, why.message);
    let rule = why.rule.as_deref().map_or(format!("facts.{fact}"), str::to_owned);
    Refusal::new(Code::FactUnavailable, message).by(why.layer.unwrap_or(Layer::Policy), rule)
}

impl Allowed {
    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn policy_version(&self) -> Digest {
        self.policy_version
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The approval that it uses up.
    pub fn approval(&self) -> Option<&WaitId> {
        self.approval.as_ref()
    }

    /// What the sub-agent that it starts is given.
    pub fn child(&self) -> Option<&Child> {
        self.child.as_ref()
    }
}

impl Rules {
    pub(crate) fn decide_with(
        &self,
        policies: &Policies,
        input: &DecisionInput,
        subject: &str,
    ) -> Decision {
        self.try_decide(policies, input, subject).unwrap_or_else(Decision::Deny)
    }

    fn check_facts(&self, input: &DecisionInput, capability: &Capability) -> Result<(), Refusal> {
        for (name, lookup) in
            capability.facts.iter().filter(|_| self.project.bundle_format != BundleFormat::V1)
        {
            let shape = self
                .project
                .capabilities
                .get(&lookup.capability)
                .and_then(|it| Some(it.reply.as_ref()?.shape()));
            let value = input.facts.get(name).and_then(|reply| parse_reply(reply).ok());
            if let Some(why) = shape
                .zip(value)
                .and_then(|(shape, value)| schema::mistyped(&shape, &value, name.as_str()))
            {
                let message = format!(
                    "the fact `{name}` does not fit the `reply` schema of `{}`: {why}",
                    lookup.capability
                );
                return Err(Refusal::new(Code::FactUnavailable, message)
                    .by(Layer::Policy, format!("facts.{name}")));
            }
        }
        Ok(())
    }

    fn try_decide(
        &self,
        policies: &Policies,
        input: &DecisionInput,
        subject: &str,
    ) -> Result<Decision, Refusal> {
        let DecisionInput { user, delegation, action, .. } = input;
        let (name, capability) = self.capability(action.capability.as_str())?;
        input.revocation.iter().try_for_each(|revocation| Err(revocation.refusal()))?;
        if let Some(why) =
            self.staleness(user, input.now).filter(|_| input.now < delegation.expires())
        {
            return Ok(Decision::Stale(why));
        }
        // Read afresh, so that narrowing a purpose narrows the runs already under way.
        let purpose =
            self.purpose_for(&delegation.purpose, user, delegation.standing().is_some())?;
        layers::check_agent(input, capability)?;
        layers::check_purpose(input, purpose)?;
        let charges = self.charges(action, &input.charged_delegation(), &user.person, input.now);
        self.check_totals(input, &charges, Layer::Purpose)?;
        layers::check_delegation(input, capability)?;
        self.check_totals(input, &charges, Layer::Delegation)?;
        let authority =
            delegation.own.authority.intersection(&purpose.authority(delegation.expires()));
        let child = capability
            .sub_agent()
            .map(|_| self.delegate_to_child(input, capability, purpose, &authority))
            .transpose()?;
        layers::check_workload(input, capability)?;
        self.check_totals(input, &charges, Layer::Budget)?;
        self.check_destination(input, capability)?;
        self.guard(Stage::Arguments, &delegation.purpose, Some(name), action.arguments.text())?;
        self.guard_stream(input, capability)?;
        let risk = risk::assess(capability, input, self.project.bundle_format)?;
        self.check_rejections(input)?;
        // Only now, so that a call which is refused anyway makes no service see a lookup.
        if let Some(fact) = capability.facts.keys().find(|fact| !input.facts.contains_key(*fact)) {
            return Ok(Decision::NeedFact(fact.clone()));
        }
        self.check_facts(input, capability)?;
        let agent = &self.agent_facts(input);
        let mut permit = policies.evaluate(&Query {
            project: &self.project,
            input,
            subject,
            capability,
            risk,
            agent,
        })?;
        match self.owner_conditions(input, subject, capability, risk)? {
            Ok(conditions) => permit.obligations.add(&conditions),
            Err(question) => return Ok(Decision::NeedExternalDecision(question)),
        }

        let reply = reply_limits(action, &authority, &permit.obligations);
        let mut terms = Terms {
            risk,
            rules: permit.rules.into_iter().collect(),
            obligations: permit.obligations,
            authority,
            reply,
            score: None,
        };
        if let Some(question) =
            self.add_score(input, capability, &mut terms, !permit.is_unsettled)?
        {
            return Ok(Decision::NeedExternalDecision(question));
        }
        if let Some(escalation) =
            input.escalation.as_ref().filter(|_| terms.obligations.needs.is_empty())
        {
            terms.obligations.needs.clone_from(&escalation.needs);
            terms.rules.push(escalation.rule.clone());
        }
        let needs = &terms.obligations.needs;
        let approval = input
            .approval
            .as_ref()
            .filter(|it| !needs.is_empty() && it.allows(input, self.version(), needs));
        if !needs.is_empty() && approval.is_none() {
            return Ok(Decision::Wait(terms.into()));
        }
        let approval = approval.map(|approval| approval.id.clone());
        Ok(Decision::Allow(
            Allowed {
                action: action.clone(),
                policy_version: self.version(),
                terms,
                approval,
                child,
            }
            .into(),
        ))
    }
}

/// The agent never gets a lookup's reply, and the policy needs it whole.
fn reply_limits(action: &Action, authority: &Authority, obligations: &Obligations) -> ReplyLimits {
    if action.lookup_for.is_some() {
        return ReplyLimits::default();
    }
    let fields = authority.fields.get(&action.capability).into_iter().chain(&obligations.fields);
    ReplyLimits {
        fields: fields.cloned().reduce(|one, other| one.intersection(&other)),
        max_bytes: authority.max_result_bytes.into_iter().chain(obligations.max_result_bytes).min(),
        json_only: authority.formats.is_some() && action.format == JSON_FORMAT,
    }
}
