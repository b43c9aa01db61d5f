//! What the runs of one caller at a gateway know of each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surety_policy::Rejection;
use surety_protocol::{DataClass, Digest, TenantId, Timestamp};

use crate::driver::sql;
use crate::run::select_runs;
use crate::{Store, StoreError, StoredRun};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    /// One user, through one OAuth client, at one gateway.
    pub caller: Digest,
    /// The same for that caller's identical requests.
    pub action: Digest,
    pub window: Duration,
}

impl Store {
    /// The latest run for the action, and when it last changed.
    pub async fn latest_visit(
        &self,
        tenant: &TenantId,
        visit: &Visit,
    ) -> Result<Option<(StoredRun, Timestamp)>, StoreError> {
        let text = "SELECT run, touched FROM runs WHERE tenant = $1 AND action <> '' AND action = $2 ORDER BY created DESC LIMIT 1";
        let Some(mut row) = self.driver.row(sql!(text, tenant, visit.action.to_hex())).await?
        else {
            return Ok(None);
        };
        let (id, touched) = (row.text()?, row.time()?);
        Ok(self.run(tenant, &id).await?.map(|run| (run, touched)))
    }

    /// The highest class of data that the caller was given within the window, and what people rejected in it.
    ///
    /// No lock is needed: a label is on disk before its data leaves, and so before any call that could carry that data.
    pub async fn marks_of(
        &self,
        run: &StoredRun,
        visit: &Visit,
    ) -> Result<(DataClass, Vec<Rejection>), StoreError> {
        let since = run
            .now
            .unix_millis()
            .saturating_sub(i64::try_from(visit.window.as_millis()).unwrap_or(i64::MAX));
        let mut label = run.state.label;
        for class in DataClass::ALL.iter().rev().take_while(|class| **class > run.state.label) {
            let text = "SELECT run FROM runs WHERE tenant = $1 AND caller <> '' AND caller = $2 AND label = $3 AND touched > $4 LIMIT 1";
            if self
                .driver
                .row(sql!(text, &run.tenant, visit.caller.to_hex(), *class as u32, since))
                .await?
                .is_some()
            {
                label = *class;
                break;
            }
        }
        let text = select_runs!("caller <> '' AND rejections > 0 AND caller = $2 AND touched > $3");
        let mut rejections = Vec::new();
        for row in self.driver.rows(sql!(text, &run.tenant, visit.caller.to_hex(), since)).await? {
            rejections.extend(self.read_run(&run.tenant, row)?.state.rejections);
        }
        rejections.sort();
        rejections.dedup();
        Ok((label, rejections))
    }
}
