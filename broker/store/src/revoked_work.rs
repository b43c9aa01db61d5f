//! The runs and standing delegations that a revocation would reach, or did reach.

use surety_base::{RevocationId, TenantId};
use surety_protocol::{Revocation, Target};

use crate::driver::{Statement, spaced, sql};
use crate::{Change, Store, StoreError, StoredRun, StoredStanding};

/// Each kind with its full count, and some of them.
pub struct Work {
    pub runs: (u64, Vec<StoredRun>),
    pub standing: (u64, Vec<StoredStanding>),
}

const LIVE_RUNS: &str = "FROM runs WHERE tenant = $1 AND status IN ('queued', 'running', 'waiting') AND {position}(targets, $2) > 0";
const LIVE_STANDING: &str =
    "FROM standing WHERE tenant = $1 AND revoked = 0 AND {position}(targets, $2) > 0";
const MOST_SHOWN: u32 = 100;

impl Change {
    pub(crate) fn note_revoked_work(&mut self, revocation: &Revocation) {
        for (columns, source) in [("run, ''", LIVE_RUNS), ("'', id", LIVE_STANDING)] {
            let text = format!(
                "INSERT INTO revoked_work (tenant, revocation, run, standing) SELECT tenant, $3, {columns} {source} ON CONFLICT DO NOTHING"
            );
            self.commit.writes.push(sql!(
                text,
                &self.tenant,
                spaced([revocation.aim()]),
                &revocation.id
            ));
        }
    }
}

impl Store {
    /// What rests on `target` now.
    pub async fn work_resting_on(
        &self,
        tenant: &TenantId,
        target: &Target,
    ) -> Result<Work, StoreError> {
        let sources = [("run", LIVE_RUNS), ("id", LIVE_STANDING)];
        self.work(tenant, &spaced([target]), sources).await
    }

    /// What rested on its target when it was made, and has not been erased.
    pub async fn work_revoked_by(
        &self,
        tenant: &TenantId,
        id: &RevocationId,
    ) -> Result<Work, StoreError> {
        let sources = [
            ("run", "FROM revoked_work WHERE tenant = $1 AND revocation = $2 AND run <> ''"),
            ("standing", "FROM revoked_work WHERE tenant = $1 AND revocation = $2 AND run = ''"),
        ];
        self.work(tenant, id.as_str(), sources).await
    }

    /// Each source has its column of ids, and takes the tenant and `key` as its parameters.
    async fn work(
        &self,
        tenant: &TenantId,
        key: &str,
        [runs, standing]: [(&str, &str); 2],
    ) -> Result<Work, StoreError> {
        let count =
            |(_, source)| self.driver.count(sql!(format!("SELECT COUNT(*) {source}"), tenant, key));
        let ids = |(column, source)| -> Statement {
            sql!(
                format!("SELECT {column} {source} ORDER BY {column} LIMIT $3"),
                tenant,
                key,
                MOST_SHOWN
            )
        };
        let mut work = Work {
            runs: (count(runs).await?, Vec::new()),
            standing: (count(standing).await?, Vec::new()),
        };
        for id in self.driver.column(ids(runs)).await? {
            work.runs.1.extend(self.run(tenant, &id).await?);
        }
        for id in self.driver.column(ids(standing)).await? {
            work.standing.1.extend(self.standing(tenant, &id).await?);
        }
        Ok(work)
    }
}
