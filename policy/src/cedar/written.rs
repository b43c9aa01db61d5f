//! A policy kept as its text, until a call meets it. Parsed, even a short one takes some 20 KB.

use std::sync::OnceLock;

use cedar_policy::{ParseErrors, Policy, PolicyId, PolicySet};

/// Cedar recurses once for each level, and a stack that overflows ends the process.
const MAX_DEPTH: usize = 128;
/// Unoptimised, a level takes some 60 KB.
const PARSER_STACK_BYTES: usize = 16 << 20;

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
        let set = parse_text(&self.text).ok()?;
        Some(set.policies().next()?.new_id(self.id.clone()))
    }

    pub(super) fn parse_once(&self) -> Option<&Policy> {
        self.parsed.get_or_init(|| self.parse().map(Box::new)).as_deref()
    }
}

/// So that the deepest policy can be parsed from anywhere, even deep in a call.
pub(super) fn with_stack_to_parse<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(PARSER_STACK_BYTES, PARSER_STACK_BYTES, work)
}

pub(super) fn parse_text(text: &str) -> Result<PolicySet, Box<ParseErrors>> {
    with_stack_to_parse(|| PolicySet::from_str_with_depth_limit(text, MAX_DEPTH).map_err(Box::new))
}

/// `None` if any is missing: no set may lack a `forbid`.
pub(super) fn set_of(policies: impl Iterator<Item = Option<Policy>>) -> Option<PolicySet> {
    PolicySet::from_policies(policies.collect::<Option<Vec<_>>>()?).ok()
}
