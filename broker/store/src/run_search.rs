//! Finding runs: for runtimes to claim, and for users to list.

use surety_protocol::{Digest, PersonId, PurposeName, RunId, TenantId};

use crate::driver::sql;
use crate::run::select_runs;
use crate::{Store, StoreError, StoredRun};

/// Whose runs a listing shows.
pub enum Viewer<'a> {
    Everyone,
    /// One person's, and everyone's with these purposes.
    Person(&'a PersonId, Vec<&'a PurposeName>),
}

/// Which runs a runtime may be given.
#[derive(Clone, Copy)]
pub struct Claimable<'a> {
    pub replay_version: u32,
    /// Runs that it holds already.
    pub held: &'a [RunId],
    /// Whether runs with a lapsed claim count, besides queued ones.
    pub takeovers: bool,
}

impl Store {
    /// The digests that have a run to claim.
    pub async fn digests_with_work(
        &self,
        tenant: &TenantId,
        wanted: Claimable<'_>,
    ) -> Result<Vec<Digest>, StoreError> {
        let select = sql!(
            "SELECT digest FROM runs WHERE tenant = $1 AND status IN ('queued', 'running') \
             AND claim_expires <= {now} AND (status = 'queued' OR $2 = 1) AND replay_version = $3 \
             AND run NOT IN (SELECT value FROM {each}($4{json})) GROUP BY digest ORDER BY MIN(created)",
            tenant,
            u32::from(wanted.takeovers),
            wanted.replay_version,
            list(wanted.held)?,
        );
        self.driver.rows(select).await?.iter_mut().map(|row| row.text()).collect()
    }

    /// The oldest run of `digest` to claim.
    pub async fn claimable_run(
        &self,
        tenant: &TenantId,
        digest: Digest,
        wanted: Claimable<'_>,
    ) -> Result<Option<StoredRun>, StoreError> {
        let text = select_runs!(
            "status IN ('queued', 'running') AND claim_expires <= {now} \
             AND (status = 'queued' OR $2 = 1) AND replay_version = $3 \
             AND run NOT IN (SELECT value FROM {each}($4{json})) AND digest = $5 ORDER BY created LIMIT 1"
        );
        let Claimable { takeovers, replay_version, held } = wanted;
        let select = sql!(text, tenant, u32::from(takeovers), replay_version, list(held)?, digest);
        self.driver.row(select).await?.map(|row| self.read_run(tenant, row)).transpose()
    }

    /// Up to `limit` runs older than `before`, newest first.
    pub async fn runs(
        &self,
        tenant: &TenantId,
        viewer: Viewer<'_>,
        before: Option<&StoredRun>,
        limit: u32,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let (created, id) = before
            .map_or((i64::MAX, ""), |run| (run.charter.created.unix_millis(), run.id.as_str()));
        let select = match viewer {
            Viewer::Everyone => {
                let text = select_runs!(
                    "(created, run) < ($2, $3) ORDER BY created DESC, run DESC LIMIT $4"
                );
                sql!(text, tenant, created, id, limit)
            }
            Viewer::Person(person, purposes) => {
                let text = select_runs!(
                    "(created, run) < ($2, $3) AND (person = $5 OR purpose IN (SELECT value FROM {each}($6{json}))) \
                     ORDER BY created DESC, run DESC LIMIT $4"
                );
                sql!(text, tenant, created, id, limit, person, list(&purposes)?)
            }
        };
        self.driver.rows(select).await?.into_iter().map(|row| self.read_run(tenant, row)).collect()
    }
}

/// A list as one parameter, for `{each}`.
fn list(names: &[impl serde::Serialize]) -> Result<String, StoreError> {
    serde_json::to_string(names).map_err(|_| StoreError::Corrupt("a list"))
}
