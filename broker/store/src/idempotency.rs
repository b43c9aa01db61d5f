//! The `Idempotency-Key` of an action.
//!
//! It comes from the run's seed, the action, and how often the run's tree has already done that action. So a
//! retry keeps its key, a deliberate repeat gets a new one, and a run that starts again after a restore
//! sends the keys that it sent before.

use surety_base::{Digest, EntryId};

use crate::driver::TotalKey;
use crate::{Reader, RunChange, RunSpec, StoreError, StoredRun};

impl Reader<'_> {
    pub async fn idempotency_key(
        &self,
        run: &StoredRun,
        action: Digest,
    ) -> Result<Digest, StoreError> {
        let successes: u64 =
            self.amounts(vec![run.success_counter(action)], self.source).await?.into_values().sum();
        let seed = run.spec.key_seed();
        Ok(Digest::of_fields(&[seed.as_bytes(), action.as_bytes(), &successes.to_be_bytes()]))
    }
}

impl RunChange {
    pub fn count_success(&mut self, action: Digest) {
        self.change.commit.totals.entry(self.run.success_counter(action)).or_default().adds += 1;
    }
}

impl RunSpec {
    pub fn key_seed(&self) -> Digest {
        self.seed.unwrap_or_else(|| Digest::of(self.delegation_entry.as_str()))
    }

    pub fn counted_with(&self) -> &EntryId {
        self.counts_with.as_ref().unwrap_or(&self.delegation_entry)
    }
}

impl StoredRun {
    fn success_counter(&self, action: Digest) -> TotalKey {
        let fields = ["successes", self.spec.counted_with().as_str(), &action.to_hex()];
        self.key_in_group(&fields, fields.len())
    }
}
