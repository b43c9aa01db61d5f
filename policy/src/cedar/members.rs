//! Which members of `context` some policies read. A request holds no others, since putting a value into Cedar's terms
//! takes longer than most policies do, and a model's arguments hold a whole conversation.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Default)]
pub(super) struct ContextMembers {
    named: BTreeSet<String>,
    /// Set if a policy uses `context` in any other way than to name a member.
    has_all: bool,
}

impl ContextMembers {
    /// Takes a policy in Cedar's JSON form, if it has one.
    pub(super) fn read_by(policy: Option<&Value>) -> Self {
        let mut members = Self { has_all: policy.is_none(), ..Self::default() };
        policy.into_iter().for_each(|json| members.collect(json));
        members
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.has_all |= other.has_all;
        self.named.extend(other.named.iter().cloned());
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.has_all || self.named.contains(name)
    }

    fn collect(&mut self, json: &Value) {
        let is_context = |it: &Value| it.get("Var").is_some_and(|name| name == "context");
        // `has` takes a path.
        let attribute = json.get("attr").and_then(|it| it.get(0).unwrap_or(it).as_str());
        match (json, attribute.filter(|_| json.get("left").is_some_and(is_context))) {
            (_, Some(name)) => drop(self.named.insert(name.to_owned())),
            _ if is_context(json) => self.has_all = true,
            (Value::Object(parts), _) => parts.values().for_each(|part| self.collect(part)),
            (Value::Array(parts), _) => parts.iter().for_each(|part| self.collect(part)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_left_out_only_if_no_policy_could_tell() {
        for (condition, reads_it) in [
            ("context.facts.a", true),
            (r#"context["f\u{61}cts"].a"#, true),
            ("context has facts", true),
            ("context has facts.a.b", true),
            ("[{a: context.facts}].isEmpty()", true),
            ("context == {}", true),
            ("(if true then context else context).other", true),
            (r#"{left: context, attr: "other"}.left.facts"#, true),
            (r#"{left: context, attr: ["other"]}.left.facts"#, true),
            ("context.other.facts", false),
            ("context has other.facts", false),
            ("principal.facts", false),
        ] {
            let text = format!("forbid (principal, action, resource) unless {{ {condition} }};");
            let json = text.parse::<cedar_policy::Policy>().unwrap().to_json().unwrap();
            let members = ContextMembers::read_by(Some(&json));
            assert_eq!(members.contains("facts"), reads_it, "{condition}");
        }
    }
}
