//! `surety.toml`: a project's services, capabilities and purposes.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::authority::{CALLS_LIMIT, RATE_LIMIT};
use crate::bundle::BundleFormat;
use crate::capability::{Capability, Effect, Performer, RiskRise, Total, TotalScope};
use crate::guardrail::Guardrail;
use crate::manifest::RelativePath;
use crate::money::{Amount, Currency};
use crate::oversight::{AgentRecord, Review};
use crate::publisher::Publisher;
use crate::purpose::Purpose;
use crate::resource::ResourceId;
use crate::service::Service;
use crate::settings::{Bounded, Format, SettingsError, Source, suggestion};
use crate::tool::RESERVED_PREFIX;
use crate::{AgentName, CapabilityName, DataClass, Name, PurposeName};

mod effective;

pub const PROJECT_FILE: &str = "surety.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    #[serde(default)]
    pub format: Format,
    #[serde(default)]
    pub services: BTreeMap<Name, Service>,
    #[serde(default)]
    pub capabilities: BTreeMap<CapabilityName, Capability>,
    #[serde(default)]
    pub purposes: BTreeMap<PurposeName, Purpose>,
    #[serde(default)]
    pub guardrails: BTreeMap<Name, Guardrail>,
    #[serde(default)]
    pub agents: BTreeMap<AgentName, AgentRecord>,
    pub review: Option<Review>,
    /// With any, each release needs the signature of one.
    #[serde(default)]
    pub publishers: BTreeMap<Name, Publisher>,
    /// How long a user's roles count after their last sign-in.
    #[serde(default = "Bounded::of::<604_800>")]
    pub entitlement_seconds: Bounded<1, 31_536_000>,
    #[serde(default)]
    pub dev: DevSettings,
    #[serde(skip)]
    pub bundle_format: BundleFormat,
}

/// Read by `surety dev` alone.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DevSettings {
    /// Each user's roles.
    #[serde(default)]
    pub users: BTreeMap<Name, BTreeSet<Name>>,
    pub default_user: Option<Name>,
    /// The `amr` of their tokens.
    #[serde(default)]
    pub sign_in: BTreeSet<String>,
}

impl Project {
    /// Parses the file, and checks that every name in it refers to something.
    pub fn parse(source: &Source) -> Result<Self, SettingsError> {
        Self::parse_as(source, BundleFormat::default())
    }

    pub(crate) fn parse_as(
        source: &Source,
        bundle_format: BundleFormat,
    ) -> Result<Self, SettingsError> {
        let mut project = Self { bundle_format, ..source.parse()? };
        let mut tool_names = BTreeMap::new();
        for (name, capability) in &mut project.capabilities {
            let wrong =
                |(key, why): Mistake| source.error(&["capabilities", name.as_str(), key], why);
            capability.complete().map_err(wrong)?;
            if name.as_str().starts_with(RESERVED_PREFIX) {
                return Err(wrong((
                    "",
                    format!(
                        "names that start with `{RESERVED_PREFIX}` are built in: choose another"
                    ),
                )));
            } else if let Some(other) = tool_names.insert(name.tool_name(), name.clone()) {
                return Err(wrong((
                    "",
                    format!(
                        "to a model, this and `{other}` are both `{}`: rename one",
                        name.tool_name()
                    ),
                )));
            }
        }
        for (name, service) in &project.services {
            service
                .check()
                .map_err(|(key, why)| source.error(&["services", name.as_str(), key], why))?;
        }
        for (name, capability) in &project.capabilities {
            project
                .check_capability(capability)
                .map_err(|(key, why)| source.error(&["capabilities", name.as_str(), key], why))?;
        }
        for (name, purpose) in &project.purposes {
            project
                .check_purpose(purpose)
                .map_err(|(key, why)| source.error(&["purposes", name.as_str(), key], why))?;
        }
        for (name, guardrail) in &project.guardrails {
            project
                .check_guardrail(guardrail)
                .map_err(|(key, why)| source.error(&["guardrails", name.as_str(), key], why))?;
        }
        project
            .check_shared_totals()
            .map_err(|(name, why)| source.error(&["capabilities", name.as_str(), "totals"], why))?;
        project
            .review
            .iter()
            .try_for_each(Review::check)
            .map_err(|(key, why)| source.error(&["review", key], why))?;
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

    /// The label that the purpose's runs start with.
    pub fn input_class(&self, purpose: &PurposeName) -> DataClass {
        let stated = self.purposes.get(purpose).and_then(|it| it.input_class);
        stated.unwrap_or(match self.bundle_format {
            BundleFormat::V1 => DataClass::Public,
            BundleFormat::V2 => DataClass::Internal,
        })
    }

    /// The name under which totals and rejections count the resource.
    pub fn counted_as(&self, resource: &ResourceId) -> ResourceId {
        match self.bundle_format {
            BundleFormat::V1 => resource.clone(),
            BundleFormat::V2 => resource.folded(),
        }
    }

    pub fn is_core(&self, resource: &ResourceId) -> bool {
        self.review.iter().flat_map(|it| &it.core).any(|pattern| match self.bundle_format {
            BundleFormat::V1 => pattern.matches(resource),
            BundleFormat::V2 => pattern.matches_folded(resource),
        })
    }

    /// Each file of certificates, with the path of the setting that names it.
    pub fn certificate_files(&self) -> Vec<([&str; 3], &RelativePath)> {
        let of_services = self.services.iter().flat_map(|(name, service)| {
            let of_policy = service.policy.as_ref().and_then(|policy| policy.ca.as_ref());
            [
                ("ca", service.ca.as_ref()),
                ("provider_ca", service.provider_ca.as_ref()),
                ("policy", of_policy),
            ]
            .map(|(key, file)| (["services", name.as_str(), key], file))
        });
        let of_scorer = self.review.as_ref().and_then(|review| review.scorer.as_ref()?.ca.as_ref());
        let all = of_services.chain([(["review", "scorer", "ca"], of_scorer)]);
        all.filter_map(|(setting, file)| Some((setting, file?))).collect()
    }

    /// Whether any capability is a memory or an artifact.
    pub fn has_items(&self) -> bool {
        self.capabilities.values().any(|it| matches!(it.performer(), Some(Performer::Broker(..))))
    }

    /// Whether runs with this purpose need their lineage.
    pub fn keeps_items(&self, purpose: &PurposeName) -> bool {
        let listed = self.purposes.get(purpose).into_iter().flat_map(|it| &it.capabilities);
        listed
            .filter_map(|name| self.capabilities.get(name)?.performer())
            .any(|it| matches!(it, Performer::Broker(..)))
    }

    /// Says why a limit of this name would limit nothing in a run with these capabilities.
    pub fn check_limit(
        &self,
        limit: &str,
        capabilities: &BTreeSet<CapabilityName>,
    ) -> Result<(), String> {
        let known = || capabilities.iter().filter_map(|name| self.capabilities.get(name));
        let names: BTreeSet<_> =
            known().flat_map(Capability::amount_names).chain([CALLS_LIMIT, RATE_LIMIT]).collect();
        let has_a_currency = |amount| known().any(|it| it.has_currency(amount));
        if names.contains(limit) || Currency::amount_of(limit).is_some_and(has_a_currency) {
            return Ok(());
        }
        let in_one_currency = names.iter().find(|name| has_a_currency(name));
        let hint =
            in_one_currency.map(|name| format!("; for one currency, write it like `{name}.USD`"));
        Err(format!(
            "unknown limit `{limit}`, which none of the run's capabilities counts: {}{}",
            suggestion(limit, names.iter().copied()),
            hint.unwrap_or_default()
        ))
    }

    fn check_capability(&self, capability: &Capability) -> Result<(), Mistake> {
        if capability.performer().is_none() {
            let mend = "set `service` with `http`, `sql`, `mcp` or `model`, or `agent`, `memory` or `artifact`, or `ask` to \"input\", \"review\" or \"takeover\"";
            return Err(("service", format!("exactly one thing must perform it: {mend}")));
        }
        if let Some(service) = &capability.service {
            find(&self.services, service.as_str(), "service")
                .map_err(at("service"))?
                .check_capability(capability)?;
        }
        if !capability.answered_by.is_empty() && capability.ask.is_none() {
            return Err((
                "answered_by",
                "this goes with `ask`: for an approval, use `@approval` in a policy".into(),
            ));
        }
        if let Some((key, why)) = capability.http.as_ref().and_then(|http| http.mistake()) {
            return Err(("http", format!("`{key}`: {why}")));
        }
        let properties = capability.arguments.get("properties").and_then(|all| all.as_object());
        let declared = || properties.into_iter().flatten().map(|(name, _)| name.as_str());
        for (key, name) in capability.argument_uses() {
            if !declared().any(|known| known == name) {
                let mend = suggestion(name, declared());
                return Err((key, format!("`{name}` is not in `arguments.properties`: {mend}")));
            }
        }
        if let Some(name) = [CALLS_LIMIT, RATE_LIMIT]
            .into_iter()
            .find(|name| capability.amounts.contains_key(*name))
        {
            return Err(("amounts", format!("`{name}` is built in: choose another name")));
        }
        capability.amounts.values().try_for_each(Amount::check).map_err(at("amounts"))?;
        capability
            .totals
            .values()
            .try_for_each(|total| check_total(capability, total))
            .map_err(at("totals"))?;
        capability
            .risk_rises
            .iter()
            .try_for_each(|rise| check_rise(capability, rise))
            .map_err(at("risk_rises"))?;
        for lookup in capability.facts.values() {
            let name = lookup.capability.as_str();
            let reader = find(&self.capabilities, name, "capability").map_err(at("facts"))?;
            if reader.effect != Effect::Read || !reader.facts.is_empty() || reader.service.is_none()
            {
                let mend = "use a service's, with `effect = \"read\"` and no facts of its own";
                return Err(("facts", format!("`{name}` cannot look up a fact: {mend}")));
            }
        }
        Ok(())
    }

    fn check_purpose(&self, purpose: &Purpose) -> Result<(), Mistake> {
        for name in &purpose.capabilities {
            let capability = find(&self.capabilities, name.as_str(), "capability")
                .map_err(at("capabilities"))?;
            if let Some(agent) =
                capability.agent.as_ref().filter(|agent| !purpose.agents.contains(*agent))
            {
                return Err((
                    "agents",
                    format!("`{name}` starts the agent `{agent}`: list that too"),
                ));
            }
            let mut readers = capability.facts.values().map(|lookup| &lookup.capability);
            if let Some(reader) = readers.find(|reader| !purpose.capabilities.contains(*reader)) {
                let why = format!("`{name}` looks up a fact with `{reader}`: list that too");
                return Err(("capabilities", why));
            }
        }
        if let Some(name) = purpose.fields.keys().find(|name| !purpose.capabilities.contains(*name))
        {
            let mend =
                suggestion(name.as_str(), purpose.capabilities.iter().map(CapabilityName::as_str));
            return Err(("fields", format!("`{name}` is not in `capabilities`: {mend}")));
        }
        for name in purpose.limits.keys() {
            self.check_limit(name.as_str(), &purpose.capabilities).map_err(at("limits"))?;
        }
        let covered = |narrow| purpose.resources.iter().any(|wide| wide.covers(narrow));
        match purpose.default_resources.iter().find(|default| !covered(default)) {
            Some(wide) => {
                Err(("default_resources", format!("`{wide}` is outside `resources`: narrow it")))
            }
            None => Ok(()),
        }
    }

    fn check_guardrail(&self, guardrail: &Guardrail) -> Result<(), Mistake> {
        for name in guardrail.capabilities.iter().flatten() {
            find(&self.capabilities, name.as_str(), "capability").map_err(at("capabilities"))?;
        }
        for name in guardrail.purposes.iter().flatten() {
            find(&self.purposes, name.as_str(), "purpose").map_err(at("purposes"))?;
        }
        if guardrail.on.is_empty() || (guardrail.deny.is_empty() && guardrail.max_bytes.is_none()) {
            return Err((
                "on",
                "this would refuse nothing: set `on`, and `deny` or `max_bytes`".into(),
            ));
        }
        Ok(())
    }

    /// Otherwise a second capability would get round the first one's budget.
    fn check_shared_totals(&self) -> Result<(), (&CapabilityName, String)> {
        let mut seen = BTreeMap::new();
        for (owner, capability) in &self.capabilities {
            for (name, total) in &capability.totals {
                let terms = (&total.per, total.max, &total.zone, &total.currency);
                let (first, known) = seen.entry(name).or_insert((owner, terms));
                if *known != terms {
                    return Err((
                        owner,
                        format!(
                            "`{first}` has the total `{name}` too: give both the same `per`, `max`, `zone` and `currency`"
                        ),
                    ));
                }
            }
        }
        Ok(())
    }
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
    if total.per.contains(&TotalScope::Resource) && capability.resources().is_empty() {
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

/// The key that is wrong, and why.
pub(crate) type Mistake = (&'static str, String);

fn at(key: &'static str) -> impl Fn(String) -> Mistake {
    move |why| (key, why)
}

/// Looks `name` up, or says which names exist.
pub fn find<'a, K: Borrow<str> + Ord, V>(
    known: &'a BTreeMap<K, V>,
    name: &str,
    kind: &str,
) -> Result<&'a V, String> {
    known.get(name).ok_or_else(|| {
        let mend = suggestion(name, known.keys().map(Borrow::borrow));
        format!("unknown {kind} `{name}`: {mend}")
    })
}
