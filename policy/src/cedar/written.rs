//! A policy kept as its text, until a call meets it. Parsed, even a short one takes some 20 KB.

use std::sync::OnceLock;

use cedar_policy::{Policy, PolicyId, PolicySet};

use super::MAX_DEPTH;

pub(super) struct Written {
    id: PolicyId,
    pub(super) text: String,
    parsed: OnceLock<Option<Box<Policy>>>,
}

impl Written {
    pub(super) fn of(policy: &Policy) -> Self {
        Self { id: policy.id().clone(), text: policy.to_string(), parsed: OnceLock::new() }
    }

    /// It has been parsed before, so this should never be `None`.
    pub(super) fn parse(&self) -> Option<Policy> {
        let set = PolicySet::from_str_with_depth_limit(&self.text, MAX_DEPTH).ok()?;
        Some(set.policies().next()?.new_id(self.id.clone()))
    }

    pub(super) fn parse_once(&self) -> Option<&Policy> {
        self.parsed.get_or_init(|| self.parse().map(Box::new)).as_deref()
    }
}

/// `None` if any is missing: no set may lack a `forbid`.
pub(super) fn set_of(policies: impl Iterator<Item = Option<Policy>>) -> Option<PolicySet> {
    PolicySet::from_policies(policies.collect::<Option<Vec<_>>>()?).ok()
}
