//! Showing that new policies allow no more than the old ones, and ask for no less.
//!
//! Cedar's own analysis needs an outside SMT solver, and compares only permit and deny. It would pass the removal of an
//! approval, which is an annotation.

#![expect(clippy::indexing_slicing, reason = "a JSON value gives null for a missing member")]

mod formula;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use surety_base::Name;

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
    action: Formula,
    condition: Formula,
    /// The condition, and that no other spelling of the resource is one of the rule's exceptions.
    applies: Formula,
}

impl Policies {
    /// For each rule that keeps it from showing that `next` only narrows, a sentence.
    /// `score_approver` is the role that a risk score calls for where no rule asks for one.
    pub(crate) fn widenings(&self, next: &Self, score_approver: Option<&Name>) -> Vec<String> {
        if self.texts() == next.texts() {
            return Vec::new();
        }
        with_stack_to_parse(|| {
            let mut terms = Terms::default();
            match self.analysed(next, &mut terms).zip(next.analysed(self, &mut terms)) {
                Some((old, new)) => compare(&old, &new, score_approver),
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
                action: terms.action(&policy["action"]),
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

fn compare(old: &[Analysed], new: &[Analysed], score_approver: Option<&Name>) -> Vec<String> {
    let none_of = |rules: &[Analysed], counts: &dyn Fn(&Analysed) -> bool| {
        !Formula::Any(rules.iter().filter(|it| counts(it)).map(|it| it.applies.clone()).collect())
    };
    let (not_permitted_before, not_settled_before) =
        (none_of(old, &|it| it.permits()), none_of(old, &|it| it.rule.settles));
    let (permitted, not_forbidden) =
        (!none_of(new, &|it| it.permits()), none_of(new, &|it| it.forbids));
    let (mut search, mut found) = (Search::new(), Vec::new());
    for added in new.iter().filter(|it| it.differs) {
        let Analysed { name, rule, applies, .. } = added;
        if added.permits() && !search.rules_out(&[applies, &not_permitted_before]) {
            found.push(format!("the rule `{name}` may permit a call that none did"));
        }
        if rule.settles && !search.rules_out(&[applies, &not_settled_before]) {
            found.push(format!("the rule `{name}` may spare a call its risk score"));
        }
        for role in rule.obligations.needs.iter().map(|it| &it.role) {
            if !search.rules_out(&[applies, &out_of_reach(old, role, score_approver)]) {
                found.push(format!(
                    "the rule `{name}` lets `{role}` decide on calls that were not theirs"
                ));
            }
        }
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

/// The calls on which it would be a gain for `role` to be asked. An approver sees the call, can amend it, and takes the
/// place of the one whom a risk score would call for. Those who approve a capability may take on its calls that needed nobody.
fn out_of_reach(old: &[Analysed], role: &Name, score_approver: Option<&Name>) -> Formula {
    let any = |rules: &[&Analysed], part: fn(&Analysed) -> Formula| {
        Formula::Any(rules.iter().map(|it| part(it)).collect())
    };
    let approvals: Vec<_> = old.iter().filter(|it| !it.rule.obligations.needs.is_empty()).collect();
    let mut own = approvals.clone();
    own.retain(|it| it.rule.obligations.needs.iter().any(|need| need.role == *role));
    let mut reach = vec![any(&own, |it| it.applies.clone())];
    if score_approver.is_none_or(|it| it == role) {
        reach.push(Formula::All(vec![
            any(&own, |it| it.action.clone()),
            !any(&approvals, |it| it.condition.clone()),
        ]));
    }
    !Formula::Any(reach)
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
