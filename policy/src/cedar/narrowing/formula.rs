//! A policy's condition as a Boolean formula, and a search for a request that makes one true.
//!
//! Only comparisons with whole numbers are understood. Any other test is an atom that may be true or false whatever the
//! others are. So the search may find a request that cannot exist, but misses none that can.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

/// Past these the search gives up.
const MAX_STEPS: u64 = 50_000_000;
const MAX_CHOICES: usize = 200;

#[derive(Clone)]
pub(super) enum Formula {
    /// The term with this number is at most the bound.
    AtMost(usize, i128),
    /// Any other test. The search takes it for a term that is at most 0 when it holds.
    Atom(usize),
    Not(Box<Formula>),
    All(Vec<Formula>),
    Any(Vec<Formula>),
}

/// Gives each distinct expression a number.
#[derive(Default)]
pub(super) struct Terms(HashMap<String, usize>);

pub(super) struct Search {
    /// What each term may still be.
    ranges: HashMap<usize, RangeInclusive<i128>>,
    steps_left: u64,
}

enum Truth {
    Known(bool),
    /// It depends on whether this term is at most this bound.
    Open(usize, i128),
}

impl Formula {
    pub(super) fn compares_only_numbers(&self) -> bool {
        match self {
            Self::AtMost(..) => true,
            Self::Atom(_) => false,
            Self::Not(inner) => inner.compares_only_numbers(),
            Self::All(parts) | Self::Any(parts) => parts.iter().all(Self::compares_only_numbers),
        }
    }
}

impl std::ops::Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl Terms {
    /// `policy` is in Cedar's JSON form.
    pub(super) fn policy(&mut self, policy: &Value) -> Formula {
        let mut all = vec![self.action(&policy["action"])];
        for part in ["principal", "resource"].into_iter().filter(|it| policy[it]["op"] != "All") {
            all.push(self.atom(&json!({"scope": [part, policy[part]]})));
        }
        for clause in policy["conditions"].as_array().into_iter().flatten() {
            let body = self.expression(&clause["body"]);
            all.push(if clause["kind"] == "unless" { !body } else { body });
        }
        Formula::All(all)
    }

    pub(super) fn atom(&mut self, test: &Value) -> Formula {
        Formula::Atom(self.number(&json!({"test": test})))
    }

    /// A request has one action, so each is a value of one term.
    pub(super) fn action(&mut self, scope: &Value) -> Formula {
        let named = match (scope.get("entity"), scope["entities"].as_array()) {
            (Some(one), _) => std::slice::from_ref(one),
            (_, Some(all)) => all,
            _ if scope["op"] == "All" => return Formula::All(Vec::new()),
            _ => return self.atom(&json!({"action": scope})),
        };
        let each = named.iter().map(|action| {
            let number = self.number(action) as i128;
            self.exactly(&json!("action"), number)
        });
        Formula::Any(each.collect())
    }

    fn expression(&mut self, whole: &Value) -> Formula {
        let Some((operator, body)) = whole.as_object().and_then(|it| it.iter().next()) else {
            return self.atom(whole);
        };
        let (left, right) = (&body["left"], &body["right"]);
        match (operator.as_str(), body, left["Set"].as_array()) {
            ("Value", Value::Bool(true), _) => Formula::All(Vec::new()),
            ("Value", Value::Bool(false), _) => Formula::Any(Vec::new()),
            ("!", ..) => !self.expression(&body["arg"]),
            ("&&", ..) => Formula::All(vec![self.expression(left), self.expression(right)]),
            ("||", ..) => Formula::Any(vec![self.expression(left), self.expression(right)]),
            ("==", ..) => self.equal(left, right),
            ("!=", ..) => !self.equal(left, right),
            ("<=", ..) => self.ordered(left, right),
            (">=", ..) => self.ordered(right, left),
            (">", ..) => !self.ordered(left, right),
            ("<", ..) => !self.ordered(right, left),
            ("contains", _, Some(items)) => {
                Formula::Any(items.iter().map(|item| self.equal(right, item)).collect())
            }
            _ => self.atom(whole),
        }
    }

    fn equal(&mut self, left: &Value, right: &Value) -> Formula {
        match whole_number(right) {
            Some(number) => self.exactly(left, number),
            None => self.atom(&json!({"equal": [left, right]})),
        }
    }

    fn ordered(&mut self, lower: &Value, upper: &Value) -> Formula {
        match (whole_number(lower), whole_number(upper)) {
            (_, Some(bound)) => self.at_most(lower, bound),
            (Some(bound), _) => !self.at_most(upper, bound - 1),
            _ => self.atom(&json!({"ordered": [lower, upper]})),
        }
    }

    fn exactly(&mut self, term: &Value, number: i128) -> Formula {
        Formula::All(vec![self.at_most(term, number), !self.at_most(term, number - 1)])
    }

    fn at_most(&mut self, term: &Value, bound: i128) -> Formula {
        Formula::AtMost(self.number(term), bound)
    }

    fn number(&mut self, expression: &Value) -> usize {
        let next = self.0.len();
        *self.0.entry(expression.to_string()).or_insert(next)
    }
}

fn whole_number(expression: &Value) -> Option<i128> {
    expression["Value"].as_i64().map(i128::from)
}

impl Search {
    pub(super) fn new() -> Self {
        Self { ranges: HashMap::new(), steps_left: MAX_STEPS }
    }

    /// Whether it could show that no request makes them all true.
    pub(super) fn rules_out(&mut self, all: &[&Formula]) -> bool {
        self.rules_out_within(all, MAX_CHOICES)
    }

    fn rules_out_within(&mut self, all: &[&Formula], choices_left: usize) -> bool {
        let (term, bound) = match self.truth_of_all(all.iter().copied(), true) {
            Truth::Known(holds) => return !holds,
            Truth::Open(..) if choices_left == 0 || self.steps_left == 0 => return false,
            Truth::Open(term, bound) => (term, bound),
        };
        let whole = self.range(term);
        let is_ruled_out =
            [*whole.start()..=bound, bound + 1..=*whole.end()].into_iter().all(|half| {
                self.ranges.insert(term, half);
                self.rules_out_within(all, choices_left - 1)
            });
        self.ranges.insert(term, whole);
        is_ruled_out
    }

    fn range(&self, term: usize) -> RangeInclusive<i128> {
        self.ranges.get(&term).cloned().unwrap_or(i128::MIN..=i128::MAX)
    }

    fn truth(&mut self, formula: &Formula) -> Truth {
        self.steps_left = self.steps_left.saturating_sub(1);
        match formula {
            Formula::AtMost(term, bound) => match self.range(*term) {
                range if range.end() <= bound => Truth::Known(true),
                range if range.start() > bound => Truth::Known(false),
                _ => Truth::Open(*term, *bound),
            },
            Formula::Atom(term) => self.truth(&Formula::AtMost(*term, 0)),
            Formula::Not(inner) => match self.truth(inner) {
                Truth::Known(holds) => Truth::Known(!holds),
                open => open,
            },
            Formula::All(parts) => self.truth_of_all(parts.iter(), true),
            Formula::Any(parts) => self.truth_of_all(parts.iter(), false),
        }
    }

    /// `usual` if every part is, and its opposite if any part is not.
    fn truth_of_all<'a>(&mut self, parts: impl Iterator<Item = &'a Formula>, usual: bool) -> Truth {
        let mut first_open = None;
        for part in parts {
            match self.truth(part) {
                Truth::Known(holds) if holds != usual => return Truth::Known(holds),
                Truth::Known(_) => {}
                open => first_open = first_open.or(Some(open)),
            }
        }
        first_open.unwrap_or(Truth::Known(usual))
    }
}

#[cfg(test)]
mod tests {
    use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{Rng, SeedableRng};

    use super::*;

    fn any_condition(random: &mut ChaCha8Rng, depth: u32) -> String {
        let mut pick = |from: &[&'static str]| from[random.next_u32() as usize % from.len()];
        let (term, number) = (pick(&["context.a", "context.b"]), pick(&["-1", "0", "1"]));
        let (operator, joint) = (pick(&["<", "<=", ">", ">=", "==", "!="]), pick(&["&&", "||"]));
        match random.next_u32() % (4 + 2 * depth) {
            0 => format!("{term} {operator} {number}"),
            1 => format!("{number} {operator} {term}"),
            2 => format!("context.a {operator} context.b"),
            3 => format!("[{number}, 1].contains({term})"),
            4 => format!("!({})", any_condition(random, depth - 1)),
            _ => {
                let [left, right] = [(); 2].map(|()| any_condition(random, depth - 1));
                format!("({left}) {joint} ({right})")
            }
        }
    }

    #[test]
    fn cedar_permits_no_request_under_a_policy_that_is_ruled_out() {
        let (mut random, mut ruled_out) = (ChaCha8Rng::seed_from_u64(1), 0);
        for _ in 0..600 {
            let [when, unless] = [(); 2].map(|()| any_condition(&mut random, 2));
            let text = format!(
                "permit (principal, action, resource) when {{ {when} }} unless {{ {unless} }};"
            );
            let set: PolicySet = text.parse().unwrap();
            let formula =
                Terms::default().policy(&set.policies().next().unwrap().to_json().unwrap());
            if !Search::new().rules_out(&[&formula]) {
                continue;
            }
            ruled_out += 1;
            for (a, b) in (-3..=3).flat_map(|a| (-3..=3).map(move |b| (a, b))) {
                let [user, action, resource] = ["User", "Action", "Resource"]
                    .map(|it| format!("{it}::\"x\"").parse().unwrap());
                let context = Context::from_json_value(json!({"a": a, "b": b}), None).unwrap();
                let request = Request::new(user, action, resource, context, None).unwrap();
                let response = Authorizer::new().is_authorized(&request, &set, &Entities::empty());
                assert_eq!(response.decision(), Decision::Deny, "{text} with {a} and {b}");
            }
        }
        assert!((40..400).contains(&ruled_out), "{ruled_out}");
    }
}
