//! Finding runs: for runtimes to claim, and for the broker to reconcile.

use std::collections::BTreeSet;

use surety_base::{AgentName, DataClass, Digest, PersonId, RunId, TenantId, Timestamp};
use surety_policy::Agent;
use surety_protocol::runtime::claim::Prerequisite;

use crate::driver::{Row, Statement, list, row, sql};
use crate::revocation::IS_REVOKED;
use crate::run::select_runs;
use crate::{Store, StoreError, StoredRun};

/// Which runs a runtime may be given.
#[derive(Clone, Copy)]
pub struct Claimable<'a> {
    /// The newest that the runtime has. It can replay each earlier version too.
    pub replay_version: u32,
    /// Runs that it holds already.
    pub held: &'a [RunId],
    /// Whether runs with a lapsed claim count, besides queued ones.
    pub takeovers: bool,
    /// Its profile's. A run's journal holds data up to the run's label.
    pub clearance: DataClass,
    pub agents: AgentKinds,
    /// Those that it serves.
    pub gateways: &'a [AgentName],
    /// People whose runs it does not want.
    pub users_at_limit: &'a [PersonId],
}

/// Which agents a machine may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentKinds {
    Processes,
    AllButProcesses,
    All,
}

impl AgentKinds {
    pub fn includes(self, agent: &Agent) -> bool {
        u32::from(agent.is_process) != self.excluded()
    }

    /// The value of the column `is_process` that it must not get.
    fn excluded(self) -> u32 {
        match self {
            Self::Processes => 0,
            Self::AllButProcesses => 1,
            Self::All => 2,
        }
    }
}

/// The conditions of [`Claimable`]. A gateway's call is its caller's to start, and is offered once it has waited.
const CLAIMABLE: &str = "status IN ('queued', 'running') AND claim_expires <= {now} AND (status = 'queued' OR $2 = 1) \
    AND run NOT IN (SELECT value FROM {each}($4{json})) AND label <= $5 \
    AND person NOT IN (SELECT value FROM {each}($8{json})) \
    AND (replay_version BETWEEN 1 AND $3 AND is_process <> $6 \
         OR gateway IN (SELECT value FROM {each}($7{json})) AND claim > CASE status WHEN 'queued' THEN 0 ELSE 1 END)";

impl Claimable<'_> {
    /// `text` holds [`CLAIMABLE`].
    fn select(self, tenant: &TenantId, text: String) -> Result<Statement, StoreError> {
        let Self { takeovers, replay_version, held, clearance, agents, gateways, users_at_limit } =
            self;
        Ok(sql!(
            text,
            tenant,
            u32::from(takeovers),
            replay_version,
            list(held)?,
            clearance as u32,
            agents.excluded(),
            list(gateways)?,
            list(users_at_limit)?
        ))
    }
}

impl Store {
    /// The digests that have a run to claim, or are summoned.
    pub async fn digests_with_work(
        &self,
        tenant: &TenantId,
        wanted: Claimable<'_>,
    ) -> Result<Vec<Digest>, StoreError> {
        let text = format!(
            "SELECT digest FROM (SELECT digest, created FROM runs WHERE tenant = $1 AND {CLAIMABLE} \
             UNION ALL SELECT digest, expires FROM summons WHERE tenant = $1 AND expires > {{now}} AND is_process <> $6) AS wanted \
             GROUP BY digest ORDER BY MIN(created)"
        );
        self.driver.column(wanted.select(tenant, text)?).await
    }

    /// The oldest run of `digest` to claim.
    pub async fn claimable_run(
        &self,
        tenant: &TenantId,
        digest: Digest,
        wanted: Claimable<'_>,
    ) -> Result<Option<StoredRun>, StoreError> {
        let mut select = wanted.select(
            tenant,
            format!("{} AND {CLAIMABLE} ORDER BY created LIMIT 1", select_runs!("digest = $9")),
        )?;
        select.values.push(digest.into());
        self.driver.row(select).await?.map(|row| self.read_run(tenant, row)).transpose()
    }

    /// Flagged runs after `after`, oldest first, so that a parent comes before its sub-agent.
    pub async fn flagged_runs(
        &self,
        tenant: &TenantId,
        after: Option<&(Timestamp, RunId)>,
    ) -> Result<Vec<(Timestamp, RunId)>, StoreError> {
        let (created, id) =
            after.map_or((-1, ""), |(created, id)| (created.unix_millis(), id.as_str()));
        let text = "SELECT created, run FROM runs WHERE tenant = $1 AND flagged = 1 AND (created, run) > ($2, $3) ORDER BY created, run LIMIT 64";
        self.driver
            .rows(sql!(text, tenant, created, id))
            .await?
            .iter_mut()
            .map(|row| Ok((row.time()?, row.text()?)))
            .collect()
    }

    /// How many runs each tenant has in each status, of those that have not ended.
    pub async fn count_live_runs(&self) -> Result<Vec<(TenantId, String, u64)>, StoreError> {
        let text = "SELECT tenant, status, COUNT(*) FROM runs WHERE status IN ('queued', 'running', 'waiting') GROUP BY tenant, status";
        let mut rows = self.driver.rows(sql!(text)).await?;
        rows.iter_mut().map(|row| Ok((row.text()?, row.text()?, row.count()?))).collect()
    }

    /// The claims among `all` that are no longer held, and the targets that are revoked.
    pub async fn lost(
        &self,
        tenant: &TenantId,
        all: Vec<Prerequisite>,
    ) -> Result<Vec<Prerequisite>, StoreError> {
        let (mut claims, mut targets) = (Vec::new(), Vec::new());
        all.into_iter().for_each(|it| match it {
            Prerequisite::Claim(claim) => claims.push(claim),
            Prerequisite::Target(target) => targets.push(target),
        });
        let found = async |select| {
            let mut rows = self.driver.rows(select).await?;
            rows.iter_mut().map(Row::asked_by).collect::<Result<BTreeSet<_>, _>>()
        };
        let held = found(Statement::for_each(
            "SELECT 1 FROM runs WHERE tenant = $1 AND run = $2 AND claim = $3 AND status = 'running'",
            claims.iter().map(|it| row![tenant, &it.run, it.number]),
        ))
        .await?;
        let revoked = found(Statement::for_each(
            IS_REVOKED,
            targets.iter().map(|it| row![tenant, String::from(it)]),
        ))
        .await?;
        let claims = (0..).zip(claims).filter(|(index, _)| !held.contains(index));
        let targets = (0..).zip(targets).filter(|(index, _)| revoked.contains(index));
        let claims = claims.map(|(_, it)| Prerequisite::Claim(it));
        Ok(claims.chain(targets.map(|(_, it)| Prerequisite::Target(it))).collect())
    }

    pub async fn tenants_with_flagged_runs(&self) -> Result<Vec<TenantId>, StoreError> {
        self.driver.column(sql!("SELECT DISTINCT tenant FROM runs WHERE flagged = 1")).await
    }

    /// Some of the runs whose wait has run out.
    pub async fn due_runs(&self) -> Result<Vec<(TenantId, RunId)>, StoreError> {
        let select = sql!(
            "SELECT tenant, run FROM runs WHERE due > 0 AND due <= (SELECT {now}) ORDER BY due LIMIT 256"
        );
        self.driver.pairs(select).await
    }
}
