//! What a tool owner's policy or an outside scorer is asked about a call. Their answers can only narrow it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use surety_base::{Code, Layer, Name, Refusal, excerpt};
use surety_project::capability::Capability;
use surety_project::oversight::{PolicyApi, trust_level};
use surety_protocol::authority::delegation::{Fraction, Grantee};
use surety_protocol::runtime::reply::Fields;
use surety_protocol::{Risk, Score};

use crate::{Counter, DecisionInput, Obligations, Rules};

const MAX_FACTORS: usize = 16;

/// Whom a decision must hear before it can go on, and what to ask. Every question must be answered.
#[derive(Debug)]
pub enum Question {
    /// One for each resource, as AuthZEN spells an evaluation.
    Owner(Name, Vec<Value>),
    Scorer(Value),
}

/// An error says why there was no usable answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExternalDecisions {
    pub owner: Option<Result<Vec<OwnerAnswer>, String>>,
    pub scorer: Option<Result<OutsideScore, String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnerAnswer {
    allow: bool,
    reason: Option<String>,
    fields: Option<Fields>,
    max_result_bytes: Option<u64>,
    #[serde(default)]
    limits: BTreeMap<Name, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutsideScore {
    pub(crate) score: Fraction,
    #[serde(default)]
    pub(crate) factors: BTreeMap<Name, Fraction>,
}

impl ExternalDecisions {
    /// The least that the owner allows of each.
    pub fn owner_limits(&self) -> BTreeMap<&Name, u64> {
        let mut least = BTreeMap::new();
        for (name, most) in self.owner.iter().flatten().flatten().flat_map(|it| &it.limits) {
            least.entry(name).and_modify(|it: &mut u64| *it = (*it).min(*most)).or_insert(*most);
        }
        least
    }
}

impl OwnerAnswer {
    pub fn read(api: PolicyApi, reply: &Value) -> Result<Self, String> {
        let (allow, details) = match (api, reply.get("result")) {
            (PolicyApi::Opa, None) => {
                return Err("its rule is undefined for this call, or has another path".to_owned());
            }
            (PolicyApi::Opa, Some(result)) => (result.get("allow").or(Some(result)), Some(result)),
            _ => (reply.get("decision"), reply.get("context")),
        };
        let allow = allow
            .and_then(Value::as_bool)
            .ok_or("its answer has no decision that is true or false")?;
        let detail = |name: &str| details?.get(name);
        let reason = detail("reason").and_then(Value::as_str).map(|text| excerpt(text, 300));
        if !allow {
            return Ok(Self { allow, reason, ..Self::default() });
        }
        let limits = detail("limits").cloned().unwrap_or(json!({}));
        let whole = json!({"allow": true, "fields": detail("fields"), "max_result_bytes": detail("max_result_bytes"), "limits": limits});
        serde_json::from_value(whole)
            .map_err(|_| "its `fields`, `max_result_bytes` or `limits` cannot be read".to_owned())
    }
}

impl OutsideScore {
    pub fn read(reply: &Value) -> Result<Self, String> {
        let read = Self::deserialize(reply).ok().filter(|it| it.factors.len() <= MAX_FACTORS);
        read.ok_or_else(|| {
            format!(
                "its answer is not a `score` and up to {MAX_FACTORS} `factors`, each from 0 to 1"
            )
        })
    }
}

impl Rules {
    /// The conditions of the service's owner, or what they must be asked first.
    pub(crate) fn owner_conditions(
        &self,
        input: &DecisionInput,
        subject: &str,
        capability: &Capability,
        risk: Risk,
    ) -> Result<Result<Obligations, Question>, Refusal> {
        let owned = capability
            .service()
            .filter(|name| self.project.services.get(*name).is_some_and(|it| it.policy.is_some()));
        let Some(service) = owned else { return Ok(Ok(Obligations::default())) };
        let refuse = |code, why: String| {
            Refusal::new(code, format!("the policy of `{service}` {why}")).by(Layer::Owner, service)
        };
        let answers = match &input.external.owner {
            None => {
                return Ok(Err(Question::Owner(
                    service.clone(),
                    self.evaluations(input, subject, service, risk),
                )));
            }
            Some(Err(why)) => {
                return Err(refuse(Code::PolicyUnavailable, format!("gave no answer: {why}")));
            }
            Some(Ok(answers)) => answers,
        };
        // Its words and figures are the service's data, and a refusal raises no label.
        let may_tell = capability.data_class <= input.label;
        let mut conditions = Obligations::default();
        for answer in answers {
            if !answer.allow {
                let reason = answer.reason.iter().filter(|_| may_tell);
                return Err(refuse(
                    Code::PolicyDenied,
                    format!(
                        "refuses this call{}",
                        reason.map(|it| format!(": {it:?}")).collect::<String>()
                    ),
                ));
            }
            for (name, most) in answer.limits.iter().filter(|_| input.action.lookup_for.is_none()) {
                match tree_total(input, name) {
                    Some(Sum::Of(total)) if total <= *most => {}
                    Some(Sum::Mixed) => {
                        return Err(refuse(
                            Code::LimitExceeded,
                            format!(
                                "limits the run's `{name}`, which has been charged in another currency"
                            ),
                        ));
                    }
                    Some(Sum::Of(total)) => {
                        let most = if may_tell { most.to_string() } else { "less".to_owned() };
                        return Err(refuse(
                            Code::LimitExceeded,
                            format!(
                                "limits the run's `{name}` to {most}, and this takes it to {total}"
                            ),
                        ));
                    }
                    None if self.counts(service, name) => {}
                    // A misspelt limit would otherwise limit nothing.
                    None => {
                        return Err(refuse(
                            Code::PolicyUnavailable,
                            format!("limits `{name}`, which none of its capabilities counts"),
                        ));
                    }
                }
            }
            conditions.add(&Obligations {
                fields: answer.fields.clone(),
                max_result_bytes: answer.max_result_bytes,
                ..Obligations::default()
            });
        }
        Ok(Ok(conditions))
    }

    fn counts(&self, service: &Name, amount: &Name) -> bool {
        let own = self.project.capabilities.values().filter(|it| it.service() == Some(service));
        own.flat_map(Capability::amount_names).any(|name| name == amount.as_str())
    }

    /// The owner gets what their service would, and no other service's facts.
    fn evaluations(
        &self,
        input: &DecisionInput,
        subject: &str,
        service: &Name,
        risk: Risk,
    ) -> Vec<Value> {
        let DecisionInput { user, action, .. } = input;
        let kind = if user.organisation { "organisation" } else { "user" };
        let evaluation = |resource: Value| {
            json!({
                "subject": {"type": kind, "id": subject, "properties": {"issuer": user.issuer, "roles": user.roles}},
                "action": {"name": action.capability, "properties": {"arguments": action.arguments.value(), "amounts": action.amounts, "currencies": action.currencies}},
                "resource": resource,
                "context": self.circumstances(input, risk),
            })
        };
        let named = action.resources.iter().map(|resource| {
            let (kind, id) =
                resource.as_str().split_once('/').unwrap_or(("resource", resource.as_str()));
            json!({"type": kind, "id": id})
        });
        let whole = action.resources.is_empty().then(|| json!({"type": "service", "id": service}));
        named.chain(whole).map(evaluation).collect()
    }

    /// The scorer hears of every call, so it gets no arguments.
    pub(crate) fn question_for_scorer(
        &self,
        input: &DecisionInput,
        risk: Risk,
        own: &Score,
    ) -> Question {
        let action = &input.action;
        Question::Scorer(json!({
            "person": input.user.person, "capability": action.capability, "resources": action.resources, "amounts": action.amounts,
            "currencies": action.currencies,
            "context": self.circumstances(input, risk), "score": own.value, "factors": own.factors,
        }))
    }

    fn circumstances(&self, input: &DecisionInput, risk: Risk) -> Value {
        let delegation = &input.delegation;
        json!({
            "time": input.now, "environment": input.environment, "purpose": delegation.purpose, "agent": self.agent_facts(input),
            "assurance": input.assurance(), "attestation": input.workload.trust, "risk": risk, "label": input.label,
            "depth": delegation.depth(), "unattended": delegation.standing().is_some(), "lookup_for": input.action.lookup_for,
        })
    }

    /// As policies see them, here and outside.
    pub(crate) fn agent_facts(
        &self,
        input @ DecisionInput { agent, now, .. }: &DecisionInput,
    ) -> Value {
        let record = self.project.agents.get(&agent.name);
        let audit = record.and_then(|it| it.audit(agent.digest, *now));
        json!({
            "name": agent.name, "digest": agent.digest,
            "owner": record.map(|it| &it.owner), "region": record.map(|it| &it.region),
            "trust_level": trust_level(input.assurance(), audit),
            "audit": audit.map(|it| json!({"report": it.report, "age_days": now.since(it.date).as_secs() / 86_400})),
        })
    }
}

/// With this call, over the first run and all below it, so that a sub-agent gets round no limit.
fn tree_total(input: &DecisionInput, name: &Name) -> Option<Sum> {
    let delegation = input.charged_delegation();
    let root = delegation.edges().find(|edge| matches!(edge.to, Grantee::Run { .. }))?;
    let counter = Counter::Edge { edge: root.to.key(), limit: name.to_string() };
    input.spent.iter().find(|it| it.charge.counter == counter).map(|it| {
        match input.would_mix_currencies(&counter, name) {
            true => Sum::Mixed,
            false => Sum::Of(input.total_after(&it.charge)),
        }
    })
}

enum Sum {
    Of(u64),
    /// Another currency has been charged.
    Mixed,
}
