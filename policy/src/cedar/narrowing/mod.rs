//! Showing that new policies allow no more than the old ones, and ask for no less.
//!
//! Cedar's own analysis needs an outside SMT solver, and compares only permit and deny. It would pass the removal of an
//! approval, which is an annotation.

#![expect(clippy::indexing_slicing, reason = "a JSON value gives null for a missing member")]

mod formula;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::formula::{Formula, Search, Terms};
use super::written::with_stack_to_parse;
use super::{Policies, Rule};
use crate::Obligations;

/// Once a policy has been validated, these cannot fail. Arithmetic can overflow, and a function can refuse its argument.
const INFALLIBLE: [&str; 22] = [
    "Value",
    "Var",
    "Set",
    "Record",
    "!",
    "&&",
    "||",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "in",
    "is",
    "has",
    "like",
    ".",
    "contains",
    "containsAll",
    "containsAny",
    "if-then-else",
];

struct Analysed<'a> {
    name: String,
    rule: &'a Rule,
    /// Whether the other policies lack it.
    differs: bool,
    forbids: bool,
    can_fail: bool,
    condition: Formula,
    /// The condition, and that no other spelling of the resource is one of the rule's exceptions.
    applies: Formula,
}

impl Policies {
    /// For each rule that keeps it from showing that `next` only narrows, a sentence.
    pub(crate) fn widenings(&self, next: &Self) -> Vec<String> {
        if self.texts() == next.texts() {
            return Vec::new();
        }
        with_stack_to_parse(|| {
            let mut terms = Terms::default();
            match self.analysed(next, &mut terms).zip(next.analysed(self, &mut terms)) {
                Some((old, new)) => compare(&old, &new),
                None => vec!["the policies change, and one cannot be analysed".to_owned()],
            }
        })
    }

    fn texts(&self) -> BTreeSet<&str> {
        self.rules.values().map(|it| it.written.text.as_str()).collect()
    }

    /// Those that differ come first, so that the search tries their tests first.
    fn analysed(&self, other: &Self, terms: &mut Terms) -> Option<Vec<Analysed<'_>>> {
        let (others, mut all) = (other.texts(), Vec::new());
        let mut rules: Vec<_> = self.rules.iter().collect();
        rules.sort_by_key(|(_, rule)| (others.contains(rule.written.text.as_str()), &rule.place));
        for (id, rule) in rules {
            let policy = rule.written.parse()?.to_json().ok()?;
            let condition = terms.policy(&policy);
            let is_no_exception = rule.excepts_spellings().then(|| {
                terms.atom(&json!({"no exception": [policy["resource"], policy["conditions"]]}))
            });
            all.push(Analysed {
                name: id.to_string(),
                rule,
                differs: !others.contains(rule.written.text.as_str()),
                forbids: policy["effect"] == "forbid",
                can_fail: policy["conditions"].as_array()?.iter().any(|it| can_fail(&it["body"])),
                applies: Formula::All(
                    [condition.clone()].into_iter().chain(is_no_exception).collect(),
                ),
                condition,
            });
        }
        Some(all)
    }
}

impl Rule {
    fn excepts_spellings(&self) -> bool {
        self.exceptions.as_ref().is_some_and(|it| !it.is_empty())
    }
}

impl Analysed<'_> {
    fn permits(&self) -> bool {
        !self.forbids && self.rule.permits
    }

    fn asks_for(&self, obligations: &Obligations) -> bool {
        let mut both = self.rule.obligations.clone();
        both.add(obligations);
        both == self.rule.obligations
    }
}

fn compare(old: &[Analysed], new: &[Analysed]) -> Vec<String> {
    let none_of = |rules: &[Analysed], counts: &dyn Fn(&Analysed) -> bool| {
        !Formula::Any(rules.iter().filter(|it| counts(it)).map(|it| it.applies.clone()).collect())
    };
    let (not_permitted_before, not_settled_before) =
        (none_of(old, &|it| it.permits()), none_of(old, &|it| it.rule.settles));
    let (permitted, not_forbidden) =
        (!none_of(new, &|it| it.permits()), none_of(new, &|it| it.forbids));
    let approvers: BTreeSet<_> =
        old.iter().flat_map(|it| &it.rule.obligations.needs).map(|it| &it.role).collect();
    let (mut search, mut found) = (Search::new(), Vec::new());
    for added in new.iter().filter(|it| it.differs) {
        let Analysed { name, rule, applies, .. } = added;
        if added.permits() && !search.rules_out(&[applies, &not_permitted_before]) {
            found.push(format!("the rule `{name}` may permit a call that none did"));
        }
        if rule.settles && !search.rules_out(&[applies, &not_settled_before]) {
            found.push(format!("the rule `{name}` may spare a call its risk score"));
        }
        // An approver sees the call, and can amend it.
        let strangers = rule.obligations.needs.iter().filter(|it| !approvers.contains(&it.role));
        found.extend(
            strangers.map(|it| format!("the rule `{name}` makes `{}` an approver", it.role)),
        );
    }
    for Analysed { name, rule, condition, forbids, can_fail, .. } in
        old.iter().filter(|it| it.differs)
    {
        let is_still_obliged = |search: &mut Search| {
            let unobliged = none_of(new, &|it| it.asks_for(&rule.obligations));
            if condition.compares_only_numbers() {
                return search.rules_out(&[condition, &unobliged, &permitted, &not_forbidden]);
            }
            // It may have matched another spelling of the resource than the one that is permitted.
            search.rules_out(&[condition, &unobliged])
                || (!rule.excepts_spellings()
                    && search.rules_out(&[condition, &permitted, &not_forbidden]))
        };
        if *can_fail {
            found.push(format!("the rule `{name}` changes, and denied any call on which its arithmetic or functions failed"));
        } else if *forbids && !search.rules_out(&[condition, &not_forbidden]) {
            found.push(format!("a call that the rule `{name}` forbade may be allowed"));
        } else if rule.obligations != Obligations::default() && !is_still_obliged(&mut search) {
            let what = if rule.obligations.needs.is_empty() { "obligations" } else { "approval" };
            found.push(format!("a call may no longer need the {what} of the rule `{name}`"));
        }
    }
    found
}

fn can_fail(expression: &Value) -> bool {
    expression.as_object().into_iter().flatten().any(|(operator, body)| match body {
        _ if !INFALLIBLE.contains(&operator.as_str()) => true,
        _ if operator == "Value" => false,
        Value::Array(items) => items.iter().any(can_fail),
        Value::Object(parts) => parts.values().any(can_fail),
        _ => false,
    })
}
