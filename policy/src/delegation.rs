//! What a user may hand to a run or a standing delegation, and a run to a sub-agent.

use std::time::Duration;

use serde::Deserialize;
use surety_base::{Code, DataClass, Fault, Layer, PurposeName, Refusal, Timestamp, excerpt};
use surety_project::capability::Capability;
use surety_project::guardrail::Stage;
use surety_project::project::find;
use surety_project::purpose::Purpose;
use surety_protocol::api::bundle::BundleFormat;
use surety_protocol::authority::Authority;
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::authority::resource::ResourcePattern;
use surety_protocol::canonical::{MAX_SAFE_INTEGER, StrictJson};
use surety_protocol::runtime::reply::Fields;
use surety_protocol::{Narrowing, Risk};

use crate::layers::check_listed;
use crate::risk::confirmation_lasts;
use crate::{Agent, DecisionInput, Rules, User};

const MAX_ITEMS: usize = 1000;
const MAX_HOURS: usize = 32;
/// The argument in which a parent narrows what its sub-agent gets.
pub(crate) const NARROWING_ARGUMENT: &str = "delegation";

/// What a sub-agent's run starts with.
#[derive(Debug)]
pub struct Child {
    pub authority: Authority,
    pub trust: Fraction,
    pub input: StrictJson,
}

impl Rules {
    /// What a run gets from a user who is present, if that fits inside its purpose.
    pub fn delegate(
        &self,
        user: &User,
        agent: &Agent,
        name: &PurposeName,
        asked: &Narrowing,
        now: Timestamp,
    ) -> Result<Authority, Refusal> {
        let purpose = self.purpose_for(name, user, false)?;
        self.narrow_purpose(&self.for_one_run(purpose, name, agent, now)?, purpose, asked, now)
    }

    /// What all runs of a standing delegation get together, and its risk.
    pub fn delegate_standing(
        &self,
        user: &User,
        agent: &Agent,
        name: &PurposeName,
        asked: &Narrowing,
        now: Timestamp,
    ) -> Result<(Authority, Risk), Refusal> {
        let purpose = self.purpose_for(name, user, true)?;
        let mut available = self.for_one_run(purpose, name, agent, now)?;
        available.limits.clear();
        available.expires = now + Duration::MAX;
        let mut authority = self.narrow_purpose(&available, purpose, asked, now)?;
        let risks = authority
            .capabilities
            .iter()
            .filter_map(|name| Some((self.project.capabilities.get(name)?.risk, name)));
        let highest = risks.max();
        let risk = highest.map_or(Risk::R0, |(risk, _)| risk);
        let Some(lasts) = confirmation_lasts(risk) else {
            let message = format!(
                "{} has risk {risk}, which never runs unattended: list the others with `--capability`",
                quoted(highest.map(|(_, name)| name))
            );
            return Err(Refusal::new(Code::PolicyDenied, message).by(Layer::Risk, "unattended"));
        };
        authority.expires = authority.expires.min(now + lasts);
        Ok((authority, risk))
    }

    /// What one run gets from a standing delegation.
    pub fn delegate_unattended(
        &self,
        user: &User,
        agent: &Agent,
        name: &PurposeName,
        standing: &Authority,
        now: Timestamp,
    ) -> Result<Authority, Refusal> {
        if now >= standing.expires {
            let message =
                format!("the standing delegation ended at {}: confirm it again", standing.expires);
            return Err(
                Refusal::new(Code::DelegationExpired, message).by(Layer::Delegation, "seconds")
            );
        }
        Ok(standing.intersection(&self.for_one_run(
            self.purpose_for(name, user, true)?,
            name,
            agent,
            now,
        )?))
    }

    /// The label that a purpose's runs start with, if their input may be given to `agent`.
    pub fn admit_input(
        &self,
        name: &PurposeName,
        agent: &Agent,
        input: &StrictJson,
    ) -> Result<DataClass, Refusal> {
        self.guard(Stage::Input, name, None, input.text())?;
        let class = self.project.input_class(name);
        if class > agent.clearance {
            let message = format!(
                "the purpose's input is {class} data, and the agent is cleared for {}",
                agent.clearance
            );
            return Err(Refusal::new(Code::AboveClearance, message).by(Layer::Agent, "clearance"));
        }
        Ok(class)
    }

    pub(crate) fn delegate_to_child(
        &self,
        input: &DecisionInput,
        capability: &Capability,
        purpose: &Purpose,
        parent: &Authority,
    ) -> Result<Child, Refusal> {
        let DecisionInput { delegation, action, now, .. } = input;
        let agent = input.child.as_ref().ok_or_else(|| {
            Refusal::new(
                Code::NotReleased,
                format!("the agent {} has no release", quoted(capability.sub_agent())),
            )
            .by(Layer::Agent, "release")
        })?;
        check_listed(purpose, &delegation.purpose, &agent.name)?;
        let trust = delegation.own.trust.times(capability.trust_decay);
        if delegation.depth() as u64 >= purpose.max_depth.get() {
            let message = format!("the purpose allows sub-agents {} deep", purpose.max_depth.get());
            return Err(Refusal::new(Code::TooDeep, message).by(Layer::Delegation, "max_depth"));
        }
        if trust < capability.trust_floor {
            let message = format!(
                "the sub-agent's trust would be {}, and its floor is {}",
                f64::from(trust),
                f64::from(capability.trust_floor)
            );
            return Err(Refusal::new(Code::TooDeep, message).by(Layer::Delegation, "trust_floor"));
        }
        let mut available = within_manifest(parent.clone(), agent);
        available
            .capabilities
            .retain(|name| self.project.capabilities.get(name).is_some_and(|it| it.delegable));
        if !action.resources.is_empty() {
            available.resources = action.resources.iter().map(ResourcePattern::from).collect();
        }

        let wrong = |why: String| {
            Refusal::new(
                Code::InvalidArguments,
                format!("the argument `{NARROWING_ARGUMENT}` is wrong: {}", excerpt(&why, 300)),
            )
        };
        let mut arguments = action.arguments.value().clone();
        let asked =
            arguments.as_object_mut().and_then(|members| members.remove(NARROWING_ARGUMENT));
        let asked = asked
            .map(Narrowing::deserialize)
            .transpose()
            .map_err(|error| wrong(error.to_string()))?;
        let authority = self.narrow(&available, &asked.unwrap_or_default(), *now, |rule, what| {
            Refusal::new(
                Code::OutsideDelegation,
                format!("this run cannot hand {what} to `{}`", agent.name),
            )
            .by(Layer::Delegation, rule)
        });
        let authority = authority.map_err(|why| {
            if why.code.fault() == Fault::Invalid { wrong(why.message) } else { why }
        })?;
        let input =
            StrictJson::from_serializable(&arguments).map_err(|error| wrong(error.to_string()))?;
        self.guard(Stage::Input, &delegation.purpose, None, input.text())?;
        Ok(Child { authority, trust, input })
    }

    fn for_one_run(
        &self,
        purpose: &Purpose,
        name: &PurposeName,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<Authority, Refusal> {
        check_listed(purpose, name, &agent.name)?;
        Ok(within_manifest(
            purpose.authority(now + Duration::from_secs(purpose.delegation_seconds.get())),
            agent,
        ))
    }

    fn narrow_purpose(
        &self,
        available: &Authority,
        purpose: &Purpose,
        asked: &Narrowing,
        now: Timestamp,
    ) -> Result<Authority, Refusal> {
        let mut authority = self.narrow(available, asked, now, |rule, what| {
            let only = if rule == "resources" {
                format!(", only {}", quoted(&purpose.resources))
            } else {
                String::new()
            };
            Refusal::new(
                Code::OutsidePurpose,
                format!("the purpose and the agent do not cover {what}{only}"),
            )
            .by(Layer::Purpose, rule)
        })?;
        if asked.resources.is_empty() {
            if purpose.default_resources.is_empty() && !purpose.resources.is_empty() {
                let fix = format!(
                    "name what the run may touch (`--resource`), within {}",
                    quoted(&purpose.resources)
                );
                return Err(Refusal::new(
                    Code::OutsideDelegation,
                    format!("no resource is delegated: {fix}"),
                )
                .by(Layer::Delegation, "resources"));
            }
            authority.resources = purpose.default_resources.clone();
        }
        Ok(authority)
    }

    /// Ignoring a misspelt name would leave the run wider than was meant, so each must be known.
    pub(crate) fn narrow(
        &self,
        available: &Authority,
        asked: &Narrowing,
        now: Timestamp,
        too_wide: impl Fn(&'static str, String) -> Refusal,
    ) -> Result<Authority, Refusal> {
        let fields = asked.fields.values().map(|names| names.len()).sum::<usize>();
        if asked.resources.len().max(fields).max(asked.formats.iter().flatten().count()) > MAX_ITEMS
            || asked.hours.len() > MAX_HOURS
        {
            return Err(invalid(format!(
                "a delegation lists at most {MAX_ITEMS} resources, fields or formats, and {MAX_HOURS} sets of hours"
            )));
        }
        for name in asked.capabilities.iter().flatten().chain(asked.fields.keys()) {
            find(&self.project.capabilities, name.as_str(), "capability").map_err(invalid)?;
        }
        let counting = match self.project.bundle_format {
            BundleFormat::V1 => &self.project.capabilities.keys().cloned().collect(),
            BundleFormat::V2 => asked.capabilities.as_ref().unwrap_or(&available.capabilities),
        };
        for (name, most) in &asked.limits {
            self.project.check_limit(name.as_str(), counting).map_err(invalid)?;
            if *most > MAX_SAFE_INTEGER {
                return Err(invalid(format!("the limit `{name}` is over {MAX_SAFE_INTEGER}")));
            }
        }

        let mut wanted = available.clone();
        wanted.capabilities = asked.capabilities.clone().unwrap_or(wanted.capabilities);
        if !asked.resources.is_empty() {
            wanted.resources = asked
                .resources
                .iter()
                .cloned()
                .map(TryInto::try_into)
                .collect::<Result<_, _>>()
                .map_err(invalid)?;
        }
        wanted.limits.extend(asked.limits.clone());
        for (name, fields) in &asked.fields {
            wanted.fields.insert(
                name.clone(),
                Fields::parse(fields.iter().map(String::as_str)).map_err(invalid)?,
            );
        }
        if self.project.bundle_format != BundleFormat::V1 {
            let others =
                self.project.amounts_left_unlimited(&asked.limits, &available.limits, counting);
            wanted.limits.extend(others.into_iter().map(|amount| (amount.clone(), 0)));
        }
        wanted.max_result_bytes = asked.max_result_bytes.or(wanted.max_result_bytes);
        wanted.formats = asked.formats.clone().or(wanted.formats);
        wanted.hours.extend(Some(asked.hours.clone()).filter(|hours| !hours.is_empty()));
        wanted.expires = asked.seconds.map_or(wanted.expires, |seconds| {
            wanted.expires.min(now + Duration::from_secs(seconds))
        });
        wanted.excess_over(available).map_or(Ok(wanted), |(rule, what)| Err(too_wide(rule, what)))
    }
}

fn within_manifest(authority: Authority, agent: &Agent) -> Authority {
    Authority {
        capabilities: &authority.capabilities & &agent.capabilities,
        clearance: authority.clearance.min(agent.clearance),
        ..authority
    }
}

pub(crate) fn quoted(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut all = items.into_iter().fuse();
    let mut items: Vec<_> = all.by_ref().take(20).map(|item| format!("`{item}`")).collect();
    items.extend(all.next().map(|_| "…".to_owned()));
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

fn invalid(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}
