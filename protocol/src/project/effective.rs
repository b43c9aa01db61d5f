//! Refusing a project in which a setting, or a user's flag, would be accepted and do nothing.

use serde_json::{Map, Value};

use super::{Mistake, Project};
use crate::capability::Capability;
use crate::settings::{SettingsError, Source};

impl Project {
    pub(super) fn check_settings_take_effect(&self, source: &Source) -> Result<(), SettingsError> {
        for (name, service) in &self.services {
            if service.policy.as_ref().is_some_and(|policy| policy.narrows.is_some()) {
                let why = "an owner's conditions are always obeyed: remove `narrows`";
                return Err(source.error(&["services", name.as_str(), "policy", "narrows"], why));
            }
        }
        for (name, capability) in &self.capabilities {
            check_capability(capability)
                .map_err(|(key, why)| source.error(&["capabilities", name.as_str(), key], why))?;
        }
        Ok(())
    }
}

fn check_capability(capability: &Capability) -> Result<(), Mistake> {
    if capability.service.is_some() && capability.model.is_none() && capability.resources.is_none()
    {
        let why = "the setting `resources` is missing, so `--resource` would not limit this capability: \
                   add `resources = [\"kind/{argument}\"]`, or `resources = []` if it touches none";
        return Err(("resources", why.into()));
    }
    if !capability.not_done.is_empty() && capability.http.is_none() && capability.mcp.is_none() {
        return Err((
            "not_done",
            "this lists HTTP statuses, and goes with `http` or `mcp`: remove it".into(),
        ));
    }
    let Some(name) = capability.unsent_argument(&every_argument(&capability.arguments)) else {
        return Ok(());
    };
    let (key, places) = match capability.sql {
        Some(_) => ("sql", "`sql.parameters`"),
        None => ("http", "the `path`, `query`, `headers` or `body` of `http`"),
    };
    Err((
        key,
        format!(
            "the argument `{name}` is never sent, though policies and approvers see it: put it in {places}, or remove it from `arguments`"
        ),
    ))
}

/// Arguments that have each member which `schema` lists.
fn every_argument(schema: &Value) -> Value {
    let listed = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    listed
        .map(|(name, member)| (name.clone(), every_argument(member)))
        .collect::<Map<_, _>>()
        .into()
}
