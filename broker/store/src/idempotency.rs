//! The `Idempotency-Key` of an action.
//!
//! It comes from the run's seed, the action, and how often the run has already done that action. So a
//! retry keeps its key, a deliberate repeat gets a new one, and a run that starts again after a restore
//! sends the keys that it sent before.

use surety_protocol::Digest;

use crate::driver::sql;
use crate::{RunChange, Store, StoreError, StoredRun};

impl Store {
    pub async fn idempotency_key(
        &self,
        run: &StoredRun,
        action: Digest,
    ) -> Result<Digest, StoreError> {
        let text = "SELECT amount FROM totals WHERE tenant = $1 AND counter = $2";
        let row =
            self.driver.by_key(sql!(text, &run.tenant, run.success_counter(action))).await?.pop();
        let successes = row.map_or(Ok(0), |mut row| row.integer())?;
        let seed =
            run.charter.seed.unwrap_or_else(|| Digest::of(run.charter.delegation_entry.as_str()));
        Ok(Digest::of_fields(&[seed.as_bytes(), action.as_bytes(), &successes.to_be_bytes()]))
    }
}

impl RunChange {
    /// The run's version guards this count, since no other run changes it.
    pub fn count_success(&mut self, action: Digest) {
        let text = "INSERT INTO totals (tenant, counter, amount) VALUES ($1, $2, 1) \
                    ON CONFLICT (tenant, counter) DO UPDATE SET amount = totals.amount + 1";
        self.change.writes.push(sql!(text, &self.run.tenant, self.run.success_counter(action)));
    }
}

impl StoredRun {
    fn success_counter(&self, action: Digest) -> String {
        self.keyring.keyed_hash(&[
            "successes",
            self.charter.delegation_entry.as_str(),
            &action.to_hex(),
        ])
    }
}
