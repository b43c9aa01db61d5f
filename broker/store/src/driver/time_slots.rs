//! How replicas take turns on a busy total.
//!
//! Each of a broker's queued calls counts on the one before, so one charge by another broker fails them all. A broker
//! that keeps losing in that way books a short time slot in the total's row, after any slot that is booked already.
//! Slots only save work: no commit depends on one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use surety_base::sync::IgnorePoison;
use surety_base::{TenantId, Timestamp};

use super::total_rows::GroupId;
use super::{Driver, Row, Statement, TotalKey, row, sql};
use crate::StoreError;

/// One lost batch only shows that the cache was stale.
const LOST_BATCHES: u32 = 2;
const SHORTEST_SLOT: Duration = Duration::from_millis(15);
const FOR_EACH_CALL: Duration = Duration::from_millis(2);
const LONGEST_SLOT: Duration = Duration::from_millis(120);
/// A booking that ends later than this was made before the database's clock was set back.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const TRIES: usize = 5;

/// Only for the groups that brokers have lately competed for.
#[derive(Default)]
pub(crate) struct TimeSlots(Mutex<HashMap<GroupId, Contention>>);

#[derive(Default)]
struct Contention {
    /// Since this broker last charged it.
    lost_batches: u32,
    /// Lost or decided since this broker last booked. It sets the length of the next slot.
    calls: u32,
    /// The end of the last slot, whoever booked it.
    booked_until: Option<Timestamp>,
    own: Option<Slot>,
    noted: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The rest of the slot is for the commits of the calls that were decided.
    decides_until: Timestamp,
    ends: Timestamp,
}

/// What a batch found of one group.
#[derive(Default)]
pub(super) struct GroupResult {
    pub(super) stale_commits: u32,
    pub(super) has_won: bool,
    /// `None` unless that is still to come.
    pub(super) booked_until: Option<Timestamp>,
}

impl TimeSlots {
    pub(super) fn note(&self, results: BTreeMap<GroupId, GroupResult>) {
        let mut all = self.lock();
        for (id, result) in results {
            let has_lost = result.stale_commits > 0 && !result.has_won;
            if !has_lost && result.booked_until.is_none() && !all.contains_key(&id) {
                continue;
            }
            let group = all.entry(id).or_default();
            (group.booked_until, group.noted) = (result.booked_until, Some(Instant::now()));
            group.calls = group.calls.saturating_add(result.stale_commits);
            if has_lost {
                group.lost_batches = group.lost_batches.saturating_add(1);
            } else if result.has_won {
                group.lost_batches = 0;
            }
            if group.lost_batches == 0 && group.booked_until.is_none() {
                all.remove(&id);
            }
        }
    }

    pub(crate) fn forget_unused(&self) {
        self.lock().retain(|_, it| it.noted.is_some_and(|at| at.elapsed() < REMEMBERED_FOR));
    }

    /// Counts a call. Returns the length of the slot that it needs, unless it may be decided now.
    fn needed(&self, keys: &[TotalKey], now: Timestamp) -> Option<(BTreeSet<GroupId>, Duration)> {
        let mut all = self.lock();
        let contended: BTreeSet<_> =
            keys.iter().map(|key| key.group).filter(|id| all.contains_key(id)).collect();
        let mut most_calls = None;
        for id in &contended {
            let Some(group) = all.get_mut(id) else { continue };
            group.calls = group.calls.saturating_add(1);
            most_calls = most_calls.max(group.needs_a_slot(now).then_some(group.calls));
        }
        Some((contended, (SHORTEST_SLOT + FOR_EACH_CALL * most_calls?).min(LONGEST_SLOT)))
    }

    fn note_own(&self, groups: &BTreeSet<GroupId>, slot: Slot) {
        let booked = || Contention {
            booked_until: Some(slot.ends),
            own: Some(slot),
            noted: Some(Instant::now()),
            ..Default::default()
        };
        self.lock().extend(groups.iter().map(|id| (*id, booked())));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<GroupId, Contention>> {
        self.0.locked()
    }
}

impl Contention {
    fn needs_a_slot(&self, now: Timestamp) -> bool {
        if self.own.is_some_and(|own| now < own.decides_until) {
            return false;
        }
        let free_from = self.own.map_or(now, |own| own.ends.max(now));
        self.lost_batches >= LOST_BATCHES || self.booked_until.is_some_and(|it| free_from < it)
    }
}

impl Driver {
    /// For a call that holds this broker's turn on these totals. Returns whether it waited, so that they may have changed.
    pub(crate) async fn wait_for_time_slot(
        &self,
        tenant: &TenantId,
        keys: &[TotalKey],
    ) -> Result<bool, StoreError> {
        let Some(now) = self.known.clock.estimate() else { return Ok(false) };
        let Some((groups, length)) = self.known.time_slots.needed(keys, now) else {
            return Ok(false);
        };
        for _ in 0..TRIES {
            match Box::pin(self.book(tenant, &groups, length)).await {
                Ok(starts) => {
                    let (decides_until, ends) = (starts + length * 3 / 4, starts + length);
                    self.known.time_slots.note_own(&groups, Slot { decides_until, ends });
                    let now = self.known.clock.estimate().unwrap_or(starts);
                    tokio::time::sleep(starts.since(now).min(LONGEST_WAIT)).await;
                    break;
                }
                // Another broker booked at the same moment.
                Err(StoreError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// Returns when the slot starts.
    async fn book(
        &self,
        tenant: &TenantId,
        groups: &BTreeSet<GroupId>,
        length: Duration,
    ) -> Result<Timestamp, StoreError> {
        let select = Statement::for_each(
            "SELECT booked_until FROM total_groups WHERE tenant = $1 AND id = $2",
            groups.iter().map(|id| row![tenant, id.to_vec()]),
        );
        let mut booked = vec![None; groups.len()];
        Row::fill(booked.iter_mut(), self.by_key(select).await?, |row| row.time().map(Some))?;
        let now = self.known.clock.estimate().ok_or(StoreError::Conflict)?;
        let ends = booked.iter().flatten().copied().filter(|it| *it <= now + LONGEST_WAIT);
        let starts = ends.fold(now, Timestamp::max);
        let update = |(id, before): (&GroupId, Option<Timestamp>)| {
            let text = "UPDATE total_groups SET booked_until = $1 WHERE tenant = $2 AND id = $3 AND booked_until = $4";
            Some(sql!(text, starts + length, tenant, id.to_vec(), before?).required())
        };
        self.commit(groups.iter().zip(booked).filter_map(update).collect()).await?;
        Ok(starts)
    }
}
