//! The steps of a run that have not ended. A process agent has several at once, and any other agent has one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surety_protocol::runtime::process::{CallClass, CallKey, ParallelStep};

use crate::RunState;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenSteps {
    /// A step has no key while only a later one has reached the broker.
    open: BTreeMap<u32, OpenStep>,
    next: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct OpenStep {
    key: Option<CallKey>,
    overlapped: bool,
    twins: u32,
}

impl OpenSteps {
    /// The lowest number that no step has had.
    pub fn next(&self) -> u32 {
        self.next
    }

    pub fn key(&self, step: u32) -> Option<CallKey> {
        self.open.get(&step)?.key
    }

    /// How many would be open once `step` has begun.
    pub fn count_with(&self, step: u32) -> usize {
        self.open.len() + step.saturating_add(1).saturating_sub(self.next) as usize
    }

    /// Does nothing if it has begun already.
    pub fn begin(&mut self, step: u32, key: CallKey) {
        if self.key(step).is_some() {
            return;
        }
        self.open.extend((self.next..step).map(|earlier| (earlier, OpenStep::default())));
        self.next = self.next.max(step.saturating_add(1));
        let mut overlapped = false;
        for other in self.open.values_mut() {
            if matches!(key.class, CallClass::Model { .. })
                && other.key.is_some_and(|it| it.class == key.class)
            {
                (other.overlapped, overlapped) = (true, true);
            }
        }
        self.open.insert(step, OpenStep { key: Some(key), overlapped, twins: 0 });
    }

    /// See [`ParallelStep::twins`].
    pub fn note_twins(&mut self, step: u32, twins: u32) {
        self.open.entry(step).and_modify(|it| it.twins = it.twins.max(twins));
    }

    /// Closes all but these, with no journal entry.
    pub fn keep_only(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.open.retain(|step, _| is_kept(*step));
    }

    pub(crate) fn end(&mut self, step: u32, position: u32, was_refused: bool) -> ParallelStep {
        let OpenStep { key, overlapped, twins } = self.open.remove(&step).unwrap_or_default();
        let class = key.map_or(CallClass::Action, |it| it.class);
        ParallelStep {
            step,
            position,
            class,
            may_have_acted: class == CallClass::Action && !was_refused,
            overlapped,
            twins,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

impl RunState {
    /// Those that may have a stored call, in order.
    pub fn open_steps(&self) -> Vec<u32> {
        match &self.parallel {
            Some(steps) => steps
                .open
                .iter()
                .filter(|(_, it)| it.key.is_some())
                .map(|(step, _)| *step)
                .collect(),
            None => vec![self.journal.steps],
        }
    }

    /// No later step than this has a call.
    pub fn last_step(&self) -> u32 {
        self.parallel.as_ref().map_or(self.journal.steps, OpenSteps::next)
    }

    pub fn has_ended_step(&self, step: u32) -> bool {
        match &self.parallel {
            Some(steps) => step < steps.next && !steps.open.contains_key(&step),
            None => step < self.journal.steps,
        }
    }
}
