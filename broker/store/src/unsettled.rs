//! Keeping the list of runs that have a call whose outcome a person must settle.

use surety_base::{RunId, TenantId};

use crate::change::new_version;
use crate::driver::sql;
use crate::{RunChange, Store, StoreError, StoredCall, StoredRun};

impl RunChange {
    pub(crate) fn list_as_unsettled(&mut self) {
        let text = "INSERT INTO unsettled (tenant, run, checked) VALUES ($1, $2, $3) ON CONFLICT (tenant, run) DO UPDATE SET checked = $3";
        self.change.commit.writes.push(sql!(text, &self.run.tenant, &self.run.id, new_version()));
    }
}

impl Store {
    /// No run goes past an unknown outcome, so only its open steps can have one.
    pub async fn unknown_calls(&self, run: &StoredRun) -> Result<Vec<StoredCall>, StoreError> {
        let mut calls = Vec::new();
        for step in run.state.open_steps() {
            calls.extend(
                self.calls(run, step).await?.into_iter().filter(StoredCall::needs_a_person),
            );
        }
        Ok(calls)
    }

    /// Looks at some listed runs that have changed since their last check, and drops those that are settled.
    pub async fn drop_settled_runs(&self) -> Result<(), StoreError> {
        let text = "SELECT tenant, run, checked FROM unsettled WHERE checked <> \
                    (SELECT version FROM runs WHERE runs.tenant = unsettled.tenant AND runs.run = unsettled.run) LIMIT 500";
        let mut writes = Vec::new();
        for mut row in self.driver.rows(sql!(text)).await? {
            let (tenant, id, checked): (TenantId, RunId, _) =
                (row.text()?, row.text()?, row.integer()?);
            let Some(run) = self.run(&tenant, &id).await? else { continue };
            // A further unknown outcome changes `checked`, so neither statement can lose one.
            writes.push(if self.unknown_calls(&run).await?.is_empty() {
                sql!("DELETE FROM unsettled WHERE tenant = $1 AND run = $2 AND checked = $3", &tenant, &id, checked)
            } else {
                let text = "UPDATE unsettled SET checked = $4 WHERE tenant = $1 AND run = $2 AND checked = $3";
                sql!(text, &tenant, &id, checked, run.version.unwrap_or(0))
            });
        }
        if writes.is_empty() { Ok(()) } else { self.driver.commit(writes).await }
    }
}
