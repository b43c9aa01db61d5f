//! Running totals: what a call adds to each, and whether they have room.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surety_base::{Code, Layer, Name, PersonId, Refusal, RunId, Timestamp};
use surety_project::capability::TotalScope;
use surety_project::model::TOKENS;
use surety_protocol::Zone;
use surety_protocol::authority::delegation::{Delegation, Grantee, Window};
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::authority::{CALLS_LIMIT, RATE_LIMIT};

use crate::{Action, DecisionInput, Rules};

/// A rate is counted in ticks. The current one and the six before it span any minute that ends now.
const TICK_SECONDS: i64 = 10;
const EARLIER_TICKS: i64 = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    /// What everything below one edge of a chain has used of a limit.
    Edge { edge: String, limit: String },
    /// The calls below one edge during one tick.
    Rate { edge: String, tick: i64 },
    /// A capability's total, for whichever of these it is kept apart by.
    Total {
        name: Name,
        run: Option<RunId>,
        resource: Option<ResourceId>,
        person: Option<PersonId>,
        day: Option<String>,
        /// Set on the total's companions: see [`crate::currency`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        currency: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub counter: Counter,
    pub amount: u64,
    /// A model's tokens, which its reply corrects.
    pub estimated: bool,
    /// The same counter in a gateway's previous window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Counter>,
    /// The same total under the resource's exact spelling, where a bundle of format 1 counted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfolded: Option<Counter>,
    /// It counts calls, and so stands even if the service refuses this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_calls: bool,
}

impl Charge {
    fn new(counter: Counter, amount: u64, window: Option<&Window>) -> Self {
        let carried = window.and_then(|Window { id, previous }| {
            let mut before = counter.clone();
            match &mut before {
                Counter::Edge { edge, .. } | Counter::Rate { edge, .. }
                    if *edge == Window::key(id) =>
                {
                    *edge = Window::key(previous)
                }
                Counter::Total { run: Some(run), .. } => run.clone_from(previous),
                _ => return None,
            }
            Some(before)
        });
        Self { counter, amount, carried, estimated: false, unfolded: None, counts_calls: false }
    }

    /// The counters that are added to its own when it is judged.
    pub fn earlier(&self) -> Vec<Counter> {
        let carried =
            self.carried.iter().flat_map(|it| it.earlier().into_iter().chain([it.clone()]));
        self.counter.earlier().into_iter().chain(carried).chain(self.unfolded.clone()).collect()
    }
}

impl Counter {
    /// What names it in the store, for good.
    pub fn key(&self) -> Vec<String> {
        fn text(part: Option<&impl ToString>) -> String {
            part.map(ToString::to_string).unwrap_or_default()
        }
        match self {
            Self::Edge { edge, limit } => vec!["edge".into(), edge.clone(), limit.clone()],
            Self::Rate { edge, tick } => vec!["rate".into(), edge.clone(), tick.to_string()],
            Self::Total { name, run, resource, person, day, currency } => {
                let parts = [
                    "total".into(),
                    name.to_string(),
                    text(run.as_ref()),
                    text(resource.as_ref()),
                    text(person.as_ref()),
                    text(day.as_ref()),
                ];
                parts.into_iter().chain(currency.clone()).collect()
            }
        }
    }

    /// The limit or total, as settings name it.
    pub fn name(&self) -> &str {
        match self {
            Self::Edge { limit, .. } => limit,
            Self::Rate { .. } => RATE_LIMIT,
            Self::Total { name, .. } => name.as_str(),
        }
    }

    /// For a rate, when calls begin to count in the next tick.
    pub fn ends(&self) -> Option<Timestamp> {
        let Self::Rate { tick, .. } = self else { return None };
        Some(Timestamp::from_unix_seconds((tick + 1) * TICK_SECONDS))
    }

    fn earlier(&self) -> Vec<Self> {
        let Self::Rate { edge, tick } = self else { return Vec::new() };
        (tick - EARLIER_TICKS..*tick).map(|tick| Self::Rate { edge: edge.clone(), tick }).collect()
    }

    /// A call that had no effect gives its amounts back, but not its turn.
    pub fn is_refundable(&self) -> bool {
        !matches!(self, Self::Rate { .. })
    }
}

impl Rules {
    /// What the action adds to running totals if it is allowed. The agent did not choose to make a lookup, so that adds nothing.
    pub(crate) fn charges(
        &self,
        action: &Action,
        delegation: &Delegation,
        person: &PersonId,
        now: Timestamp,
    ) -> Vec<Charge> {
        let capability = self.project.capabilities.get(&action.capability);
        let Some(capability) = capability.filter(|_| action.lookup_for.is_none()) else {
            return Vec::new();
        };
        let amounts = || {
            action
                .amounts
                .iter()
                .map(|(name, amount)| (name.as_str(), *amount))
                .chain([(CALLS_LIMIT, 1)])
        };
        let purpose = self.project.purposes.get(&delegation.purpose);
        let (window, mut charges) = (delegation.window(), Vec::new());
        let charge = |counter, (name, amount): (&str, u64)| Charge {
            estimated: capability.model().is_some() && name == TOKENS,
            counts_calls: name == CALLS_LIMIT,
            ..Charge::new(counter, amount, window)
        };
        let companions = |counter: &Counter, (name, amount): (&str, u64)| {
            let currency = match counter {
                Counter::Edge { .. } => self.currency_for_limits(action, name),
                _ => action.currencies.get(name).cloned(),
            };
            let each = currency.map(|currency| counter.companions(&currency));
            each.into_iter().flatten().map(move |counter| Charge::new(counter, amount, window))
        };
        for edge in delegation.edges() {
            for amount in amounts() {
                let counter = Counter::Edge { edge: edge.to.key(), limit: amount.0.to_owned() };
                charges.push(charge(counter.clone(), amount));
                charges.extend(companions(&counter, amount));
            }
            if edge.authority.limits.contains_key(RATE_LIMIT)
                || purpose.is_some_and(|it| it.limits.contains_key(RATE_LIMIT))
            {
                let counter =
                    Counter::Rate { edge: edge.to.key(), tick: now.unix_seconds() / TICK_SECONDS };
                charges.push(Charge::new(counter, 1, window));
            }
        }
        let root = window.map(|it| &it.id).or(delegation.runs().next().map(|(root, ..)| root));
        for (name, total) in &capability.totals {
            let Some(mut amount) = amounts().find(|(name, _)| *name == total.amount.as_str())
            else {
                continue;
            };
            if total.currency.is_some()
                && total.currency.as_ref() != action.currencies.get(&total.amount)
            {
                // Policies still read the total of another currency.
                amount.1 = 0;
            }
            let per = |scope| total.per.contains(&scope);
            let counter = |resource: Option<&ResourceId>| Counter::Total {
                name: name.clone(),
                run: root.filter(|_| per(TotalScope::Run)).cloned(),
                resource: resource.cloned(),
                person: per(TotalScope::User).then(|| person.clone()),
                day: per(TotalScope::Day)
                    .then(|| total.zone.as_ref().unwrap_or(&Zone::UTC).day(now)),
                currency: None,
            };
            let spellings: BTreeMap<_, _> = match per(TotalScope::Resource) {
                true => action
                    .resources
                    .iter()
                    .map(|id| (Some(self.project.counted_as(id)), Some(id)))
                    .collect(),
                false => [(None, None)].into(),
            };
            for (counted, exact) in spellings {
                let own = counter(counted.as_ref());
                let unfolded = Some(counter(exact)).filter(|it| *it != own);
                charges.push(Charge { unfolded, ..charge(own.clone(), amount) });
                charges.extend(companions(&own, amount).filter(|_| total.currency.is_none()));
            }
        }
        charges
    }

    /// The limits of the purpose, or of each edge, or the capability's budgets: whichever are `layer`'s.
    pub(crate) fn check_totals(
        &self,
        input: &DecisionInput,
        charges: &[Charge],
        layer: Layer,
    ) -> Result<(), Refusal> {
        let delegation = &*input.charged_delegation();
        self.check_currencies(input, delegation, layer)?;
        let (_, capability) = self.capability(input.action.capability.as_str())?;
        let edges: Vec<_> = delegation.edges().map(|edge| (edge.to.key(), edge)).collect();
        for charge in charges {
            let limit = charge.counter.name();
            let (key, code) = match &charge.counter {
                Counter::Edge { edge, .. } => (Some(edge), Code::LimitExceeded),
                Counter::Rate { edge, .. } => (Some(edge), Code::RateExceeded),
                Counter::Total { currency: None, .. } => (None, Code::LimitExceeded),
                Counter::Total { .. } => continue,
            };
            let edge = edges.iter().find(|(own, _)| Some(own) == key).map(|(_, edge)| *edge);
            let most = match (layer, edge) {
                (Layer::Budget, None) => {
                    capability.totals.get(limit).and_then(|total| total.max).map(|most| most.get())
                }
                (Layer::Delegation, Some(edge)) => edge.authority.limits.get(limit).copied(),
                // A purpose's limits are for one run, and a standing delegation has many.
                (Layer::Purpose, Some(edge)) if matches!(edge.to, Grantee::Run { .. }) => self
                    .project
                    .purposes
                    .get(&delegation.purpose)
                    .and_then(|it| it.limits.get(limit))
                    .map(|most| most.get()),
                _ => None,
            };
            let total = input.total_after(charge);
            if let Some(most) = most.filter(|most| total > *most) {
                let (whose, table) = match edge.map(|edge| &edge.to) {
                    None => ("the total", "totals"),
                    Some(Grantee::Standing { .. }) => ("the standing delegation's", "limits"),
                    Some(_) if key == Some(&delegation.own.to.key()) => ("the run's", "limits"),
                    Some(_) => ("a parent run's", "limits"),
                };
                let hint = if most == 0 && layer == Layer::Delegation {
                    ": where one amount is limited, each other needs a limit of its own"
                } else {
                    ""
                };
                let message =
                    format!("this takes {whose} `{limit}` to {total}; its limit is {most}{hint}");
                return Err(Refusal::new(code, message).by(layer, format!("{table}.{limit}")));
            }
        }
        Ok(())
    }
}
