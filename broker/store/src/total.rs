//! Running totals.

use surety_policy::{Charge, Counter};

use crate::driver::{Statement, sql};
use crate::{Store, StoreError, StoredRun};

/// A total as it was read, with what one call adds to it.
#[derive(Clone, Debug)]
pub struct Total {
    pub charge: Charge,
    pub spent: u64,
    pub(crate) key: String,
}

impl Store {
    pub async fn totals(
        &self,
        run: &StoredRun,
        charges: &[Charge],
    ) -> Result<Vec<Total>, StoreError> {
        let mut totals = Vec::new();
        for charge in charges {
            let tenant = run.tenant.as_str();
            let key = self.keyring.keyed_hash(&match &charge.counter {
                Counter::Run { limit } => ["run", tenant, run.id.as_str(), limit],
                Counter::Resource { total, resource } => {
                    ["resource", tenant, resource.as_str(), total.as_str()]
                }
            });
            let text = "SELECT amount FROM totals WHERE tenant = $1 AND counter = $2";
            let row = self.driver.row(sql!(text, tenant, key.as_str())).await?;
            let spent = row.map_or(Ok(0), |mut row| row.integer())?.unsigned_abs();
            totals.push(Total { charge: charge.clone(), spent, key });
        }
        Ok(totals)
    }
}

impl Total {
    /// Sets it to `amount` if it is still as it was read. An absent row reads as zero, and none is ever deleted.
    pub(crate) fn update(&self, run: &StoredRun, amount: u64) -> Statement {
        let stored = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        let upsert = sql!(
            "INSERT INTO totals VALUES ($1, $2, $3) ON CONFLICT (tenant, counter) \
             DO UPDATE SET amount = $3 WHERE totals.amount = $4",
            &run.tenant,
            self.key.as_str(),
            stored(amount),
            stored(self.spent),
        );
        upsert.required()
    }
}
