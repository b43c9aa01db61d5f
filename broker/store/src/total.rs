//! Running totals.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use surety_policy::{Charge, Counter, Spent};

use crate::driver::{TotalKey, TotalRows, sql};
use crate::{Reader, RunChange, Source, Store, StoreError, StoredRun};

impl Reader<'_> {
    /// Each total as it will be once this broker's queued commits are made. Other calls on them wait until the change that
    /// takes this reader's conditions is queued too, so a busy total costs no conflict.
    pub async fn totals(
        &self,
        run: &StoredRun,
        charges: &[Charge],
    ) -> Result<Vec<Spent>, StoreError> {
        // A rate adds the ticks before its own.
        let keys_of = |charge: &Charge| -> Vec<_> {
            charge.earlier().iter().chain([&charge.counter]).map(|it| run.total_key(it)).collect()
        };
        let keys: Vec<_> = charges.iter().map(keys_of).collect();
        let all = keys.concat();
        let (driver, mut source) = (&self.store.driver, self.source);
        // A second turn could deadlock with the first.
        if !self.assumed().turn.is_held() {
            let turn = driver.known.totals.take_turn(&all).await;
            self.assumed().turn = turn;
            if driver.wait_for_time_slot(self.tenant, &all).await? {
                source = Source::Database;
            }
        }
        let amounts = self.amounts(all, source).await?;
        // It has not read the next tick or window, so it must commit before any call can count there.
        let window = run.spec.caller().map(|it| it.window_end(run.now));
        let ends =
            charges.iter().flat_map(|it| [it.counter.ends(), it.carried.as_ref().and(window)]);
        ends.flatten().for_each(|end| self.assumed().require_before(end));
        let spent = |(charge, keys): (&Charge, Vec<_>)| {
            let before = keys
                .iter()
                .filter_map(|key| amounts.get(key))
                .copied()
                .fold(0, u64::saturating_add);
            Spent { charge: charge.clone(), before }
        };
        Ok(charges.iter().zip(keys).map(spent).collect())
    }

    /// Each is a condition, whatever its source.
    pub(crate) async fn amounts(
        &self,
        keys: Vec<TotalKey>,
        source: Source,
    ) -> Result<BTreeMap<TotalKey, u64>, StoreError> {
        let known = &self.store.driver.known.totals;
        let (mut amounts, mut unknown) = (BTreeMap::new(), Vec::new());
        for key in keys {
            let read_before = self.assumed().totals.get(&key).and_then(|it| it.expects);
            let amount = read_before.or_else(|| known.after_queue(&key));
            let amount =
                amount.or_else(|| (source == Source::Cache).then(|| known.last_seen(&key)));
            unknown.extend(amount.is_none().then_some(key));
            amounts.insert(key, amount.unwrap_or(0));
        }
        if !unknown.is_empty() {
            let (driver, mut stored) = (&self.store.driver, TotalRows::unread(unknown));
            let [groups, old] =
                stored.select(self.tenant, false, driver.known.has_totals_of_format_1());
            stored.read([driver.by_key(groups).await?, driver.by_key(old).await?])?;
            amounts.extend(stored.amounts);
        }
        let mut assumed = self.assumed();
        for (key, amount) in &amounts {
            assumed.totals.entry(*key).or_default().expects = Some(*amount);
        }
        Ok(amounts)
    }
}

impl RunChange {
    /// Adds `amount(charge)` to each charge's total, which stays above zero. By itself this rests on nothing, and never conflicts.
    pub fn add_to_totals<'a>(
        &mut self,
        charges: impl IntoIterator<Item = &'a Charge>,
        amount: impl Fn(i128) -> i128,
    ) {
        let each = charges
            .into_iter()
            .map(|it| (self.run.total_key(&it.counter), amount(it.amount.into())));
        for (key, amount) in each.collect::<BTreeMap<_, _>>() {
            self.change.commit.totals.entry(key).or_default().adds += amount;
        }
    }
}

impl Store {
    /// Without any, a commit has one query less.
    pub(crate) async fn look_for_totals_of_format_1(&self) -> Result<(), StoreError> {
        let has_any = self.driver.row(sql!("SELECT 1 FROM totals LIMIT 1")).await?.is_some();
        self.driver.known.may_have_old_totals.store(has_any, Ordering::Relaxed);
        Ok(())
    }
}

impl StoredRun {
    fn total_key(&self, counter: &Counter) -> TotalKey {
        let parts = counter.key();
        let fields = [self.tenant.as_str()].into_iter().chain(parts.iter().map(String::as_str));
        let fields: Vec<_> = fields.collect();
        // The limits of one edge, or a total with its companions for each currency.
        let shared = match counter {
            Counter::Edge { .. } | Counter::Total { currency: Some(_), .. } => fields.len() - 1,
            Counter::Rate { .. } | Counter::Total { currency: None, .. } => fields.len(),
        };
        self.key_in_group(&fields, shared)
    }

    /// Totals whose first `shared` fields are the same are one group.
    pub(crate) fn key_in_group(&self, fields: &[&str], shared: usize) -> TotalKey {
        let counter = self.keyring.keyed_bytes(fields);
        let group = fields.get(..shared).filter(|it| it.len() < fields.len());
        let group = group.map_or(counter, |it| self.keyring.keyed_bytes(it));
        TotalKey { group: group.first_chunk().copied().unwrap_or_default(), counter }
    }
}
