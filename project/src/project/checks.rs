//! `surety.toml` as it is written, and the checks that make a [`Project`] of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use surety_base::settings::{Bounded, Format, SettingsError, Source, suggestion};
use surety_base::{AgentName, CapabilityName, Name, PurposeName};
use surety_protocol::agent::built_in::RESERVED_PREFIX;
use surety_protocol::agent::tool::Effect;
use surety_protocol::api::bundle::BundleFormat;
use surety_protocol::authority::{CALLS_LIMIT, RATE_LIMIT};

use super::{DevSettings, Project, find};
use crate::capability::raw::{Context, RawCapability, SchemaSetting};
use crate::capability::{Capability, RiskRise, Total, TotalScope};
use crate::guardrail::Guardrail;
use crate::mistake::Mistake;
use crate::money::Amount;
use crate::oversight::{AgentRecord, ScoringSettings};
use crate::publisher::Publisher;
use crate::purpose::Purpose;
use crate::service::Service;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawProject {
    #[serde(default, rename = "format")]
    _format: Format,
    #[serde(default)]
    pub(crate) services: BTreeMap<Name, Service>,
    #[serde(default)]
    pub(crate) capabilities: BTreeMap<CapabilityName, RawCapability>,
    #[serde(default)]
    schemas: BTreeMap<Name, SchemaSetting>,
    #[serde(default)]
    pub(crate) purposes: BTreeMap<PurposeName, Purpose>,
    #[serde(default)]
    pub(crate) guardrails: BTreeMap<Name, Guardrail>,
    #[serde(default)]
    pub(crate) agents: BTreeMap<AgentName, AgentRecord>,
    pub(crate) review: Option<ScoringSettings>,
    #[serde(default)]
    pub(crate) publishers: BTreeMap<Name, Publisher>,
    #[serde(default = "Bounded::of::<604_800>")]
    pub(crate) entitlement_seconds: Bounded<1, 31_536_000>,
    #[serde(default)]
    pub(crate) dev: DevSettings,
}

impl Project {
    pub(super) fn parse_as(
        source: &Source,
        bundle_format: BundleFormat,
    ) -> Result<Self, SettingsError> {
        let raw: RawProject = source.parse()?;
        let schemas =
            Arc::new(raw.schemas.into_iter().map(|(name, it)| (name.to_string(), it.0)).collect());
        let context = Context { format: bundle_format, services: &raw.services, schemas };
        let project = Self {
            capabilities: check_capabilities(raw.capabilities, source, &context)?,
            schemas: context.schemas,
            services: raw.services,
            purposes: raw.purposes,
            guardrails: raw.guardrails,
            agents: raw.agents,
            review: raw.review,
            publishers: raw.publishers,
            entitlement_seconds: raw.entitlement_seconds,
            dev: raw.dev,
            bundle_format,
        };
        for (name, service) in &project.services {
            service.check().map_err(|it| it.locate(source, &["services", name.as_str()]))?;
        }
        for (name, capability) in &project.capabilities {
            project
                .check_capability(capability)
                .map_err(|it| it.locate(source, &["capabilities", name.as_str()]))?;
        }
        for (name, purpose) in &project.purposes {
            project
                .check_purpose(purpose)
                .map_err(|it| it.locate(source, &["purposes", name.as_str()]))?;
        }
        for (name, guardrail) in &project.guardrails {
            project
                .check_guardrail(guardrail)
                .map_err(|it| it.locate(source, &["guardrails", name.as_str()]))?;
        }
        project
            .check_shared_totals()
            .map_err(|(name, why)| source.error(&["capabilities", name.as_str(), "totals"], why))?;
        project
            .review
            .iter()
            .try_for_each(ScoringSettings::check)
            .map_err(|it| it.locate(source, &["review"]))?;
        let listed: BTreeMap<_, _> = project
            .purposes
            .values()
            .flat_map(|it| &it.agents)
            .map(|name| (name.as_str(), ()))
            .collect();
        for name in project.agents.keys() {
            find(&listed, name.as_str(), "agent of any purpose")
                .map_err(|why| source.error(&["agents", name.as_str()], why))?;
        }
        if let Some(user) = &project.dev.default_user {
            find(&project.dev.users, user.as_str(), "user")
                .map_err(|why| source.error(&["dev", "default_user"], why))?;
        }
        if bundle_format != BundleFormat::V1 {
            project.check_settings_take_effect(source)?;
        }
        Ok(project)
    }

    fn check_capability(&self, capability: &Capability) -> Result<(), Mistake> {
        if let Some(op) = capability.service_op() {
            find(&self.services, op.service.as_str(), "service")
                .map_err(Mistake::at("service"))?
                .check_op(op, self.bundle_format)?;
        }
        if let Some((key, why)) = capability.http().and_then(|http| http.mistake()) {
            return Err(Mistake::new("http", format!("`{key}`: {why}")));
        }
        let declared: BTreeSet<_> =
            capability.arguments.shape().member_names().into_iter().collect();
        for (key, name) in capability.argument_uses() {
            if !declared.contains(name) {
                let fix = suggestion(name, declared);
                return Err(Mistake::new(
                    key,
                    format!("`{name}` is not in `arguments.properties`: {fix}"),
                ));
            }
        }
        if let Some(name) = [CALLS_LIMIT, RATE_LIMIT]
            .into_iter()
            .find(|name| capability.amounts.contains_key(*name))
        {
            return Err(Mistake::new(
                "amounts",
                format!("`{name}` is built in: choose another name"),
            ));
        }
        capability.amounts.values().try_for_each(Amount::check).map_err(Mistake::at("amounts"))?;
        capability
            .totals
            .values()
            .try_for_each(|total| check_total(capability, total))
            .map_err(Mistake::at("totals"))?;
        capability
            .risk_rises
            .iter()
            .try_for_each(|rise| check_rise(capability, rise))
            .map_err(Mistake::at("risk_rises"))?;
        for lookup in capability.facts.values() {
            let name = lookup.capability.as_str();
            let reader =
                find(&self.capabilities, name, "capability").map_err(Mistake::at("facts"))?;
            if reader.effect != Effect::Read
                || !reader.facts.is_empty()
                || reader.service().is_none()
            {
                let fix = "use a service's, with `effect = \"read\"` and no facts of its own";
                return Err(Mistake::new(
                    "facts",
                    format!("`{name}` cannot look up a fact: {fix}"),
                ));
            }
        }
        Ok(())
    }

    fn check_purpose(&self, purpose: &Purpose) -> Result<(), Mistake> {
        for name in &purpose.capabilities {
            let capability = find(&self.capabilities, name.as_str(), "capability")
                .map_err(Mistake::at("capabilities"))?;
            if let Some(agent) =
                capability.sub_agent().filter(|agent| !purpose.agents.contains(*agent))
            {
                return Err(Mistake::new(
                    "agents",
                    format!("`{name}` starts the agent `{agent}`: list that too"),
                ));
            }
            let mut readers = capability.facts.values().map(|lookup| &lookup.capability);
            if let Some(reader) = readers.find(|reader| !purpose.capabilities.contains(*reader)) {
                let why = format!("`{name}` looks up a fact with `{reader}`: list that too");
                return Err(Mistake::new("capabilities", why));
            }
        }
        if let Some(name) = purpose.fields.keys().find(|name| !purpose.capabilities.contains(*name))
        {
            let fix =
                suggestion(name.as_str(), purpose.capabilities.iter().map(CapabilityName::as_str));
            return Err(Mistake::new(
                "fields",
                format!("`{name}` is not in `capabilities`: {fix}"),
            ));
        }
        for name in purpose.limits.keys() {
            self.check_limit(name.as_str(), &purpose.capabilities)
                .map_err(Mistake::at("limits"))?;
        }
        let covered = |narrow| purpose.resources.iter().any(|wide| wide.covers(narrow));
        match purpose.default_resources.iter().find(|default| !covered(default)) {
            Some(wide) => Err(Mistake::new(
                "default_resources",
                format!("`{wide}` is outside `resources`: narrow it"),
            )),
            None => Ok(()),
        }
    }

    fn check_guardrail(&self, guardrail: &Guardrail) -> Result<(), Mistake> {
        for name in guardrail.capabilities.iter().flatten() {
            find(&self.capabilities, name.as_str(), "capability")
                .map_err(Mistake::at("capabilities"))?;
        }
        for name in guardrail.purposes.iter().flatten() {
            find(&self.purposes, name.as_str(), "purpose").map_err(Mistake::at("purposes"))?;
        }
        if guardrail.on.is_empty() || (guardrail.deny.is_empty() && guardrail.max_bytes.is_none()) {
            return Err(Mistake::new(
                "on",
                "this would refuse nothing: set `on`, and `deny` or `max_bytes`",
            ));
        }
        Ok(())
    }

    /// Capabilities that share a total must define it alike, or one could get round the other's limit.
    fn check_shared_totals(&self) -> Result<(), (&CapabilityName, String)> {
        let mut seen = BTreeMap::new();
        for (owner, capability) in &self.capabilities {
            for (name, total) in &capability.totals {
                let terms = (&total.per, total.max, &total.zone, &total.currency);
                let has_currency = capability.has_currency(total.amount.as_str());
                let (first, known, had_currency) =
                    seen.entry(name).or_insert((owner, terms, has_currency));
                if *known != terms {
                    return Err((
                        owner,
                        format!(
                            "`{first}` has the total `{name}` too: give both the same `per`, `max`, `zone` and `currency`"
                        ),
                    ));
                } else if *had_currency != has_currency && self.bundle_format != BundleFormat::V1 {
                    let why = format!(
                        "`{first}` has the total `{name}` too, and only one of their amounts has a `currency`: give both one, or a total each"
                    );
                    return Err((owner, why));
                }
            }
        }
        Ok(())
    }
}

fn check_capabilities(
    raw: BTreeMap<CapabilityName, RawCapability>,
    source: &Source,
    context: &Context,
) -> Result<BTreeMap<CapabilityName, Capability>, SettingsError> {
    let (mut checked, mut tool_names) = (BTreeMap::new(), BTreeMap::new());
    for (name, capability) in raw {
        let table = ["capabilities", name.as_str()];
        let capability = capability.check(context).map_err(|it| it.locate(source, &table))?;
        if name.as_str().starts_with(RESERVED_PREFIX) {
            let why =
                format!("names that start with `{RESERVED_PREFIX}` are built in: choose another");
            return Err(source.error(&table, why));
        } else if let Some(other) = tool_names.insert(name.tool_name(), name.clone()) {
            let why = format!(
                "to a model, this and `{other}` are both `{}`: rename one",
                name.tool_name()
            );
            return Err(source.error(&table, why));
        }
        checked.insert(name, capability);
    }
    Ok(checked)
}

fn check_total(capability: &Capability, total: &Total) -> Result<(), String> {
    let known = || capability.amount_names().chain([CALLS_LIMIT]);
    if known().all(|name| name != total.amount.as_str()) {
        return Err(format!(
            "unknown amount `{}`: {}",
            total.amount,
            suggestion(total.amount.as_str(), known())
        ));
    }
    if total.currency.is_some() && !capability.has_currency(total.amount.as_str()) {
        return Err(format!(
            "a total in one currency needs `currency` in `amounts.{}`: add it",
            total.amount
        ));
    }
    if total.per.contains(&TotalScope::Resource) && capability.resources.is_empty() {
        return Err("a total per resource needs `resources`: add it".into());
    }
    Ok(())
}

fn check_rise(capability: &Capability, rise: &RiskRise) -> Result<(), String> {
    match (&rise.total, &rise.argument, rise.above, &rise.among, &rise.unless_among) {
        (Some(total), None, Some(_), None, None) => find(&capability.totals, total.as_str(), "total").map(drop),
        (None, Some(_), Some(_), None, None) | (None, Some(_), None, Some(_), None) | (None, Some(_), None, None, Some(_)) => Ok(()),
        _ => Err("write a `total` with `above`, or an `argument` with one of `above`, `among` and `unless_among`".into()),
    }
}
