//! A run id that a user chose may name a person, and ledger entries can never change. So entries
//! hold an alias, whose salt comes from the run's key and is destroyed with it.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::{RunId, TenantId};
use surety_protocol::api::audit::ChosenId;
use surety_protocol::{Scope, Target};

use crate::driver::{Statement, row, sql};
use crate::run::select_runs;
use crate::{Change, Store, StoreError, StoredRun, record};

const SALT: &str = "surety run alias v1";

impl StoredRun {
    /// What ledger entries call it.
    pub fn ledger_id(&self) -> RunId {
        if self.spec.has_alias { self.id.alias(self.key.derive(SALT)) } else { self.id.clone() }
    }

    /// The id behind its alias, if it has one.
    pub(crate) fn chosen_id(&self) -> Option<ChosenId> {
        self.spec.has_alias.then(|| ChosenId { run: self.id.clone(), salt: self.key.derive(SALT) })
    }
}

impl Store {
    /// The run that an entry calls so, unless it has been erased.
    pub async fn run_in_ledger(
        &self,
        tenant: &TenantId,
        id: &RunId,
    ) -> Result<Option<StoredRun>, StoreError> {
        Ok(self.runs_in_ledger(tenant, [id].into()).await?.remove(id))
    }

    /// By what entries call them.
    pub async fn runs_in_ledger(
        &self,
        tenant: &TenantId,
        mut ids: BTreeSet<&RunId>,
    ) -> Result<BTreeMap<RunId, StoredRun>, StoreError> {
        let mut runs = BTreeMap::new();
        for text in
            [select_runs!("run = $2 AND alias = ''"), select_runs!("alias <> '' AND alias = $2")]
        {
            let select = Statement::for_each(text, ids.iter().map(|id| row![tenant, *id]));
            for mut row in self.driver.rows(select).await? {
                let run = row.asked_by().and_then(|_| self.read_run(tenant, row))?;
                runs.insert(run.ledger_id(), run);
            }
            ids.retain(|id| !runs.contains_key(*id));
        }
        Ok(runs)
    }

    /// What ledger entries call the run with this id.
    pub async fn ledger_id(&self, tenant: &TenantId, id: &RunId) -> Result<RunId, StoreError> {
        let run = if id.is_chosen() { self.run(tenant, id).await? } else { None };
        Ok(run.map_or_else(|| id.clone(), |run| run.ledger_id()))
    }

    /// Whether a run has had this id or alias, though it may have been erased.
    pub async fn is_run_id_taken(
        &self,
        tenant: &TenantId,
        run: &RunId,
    ) -> Result<bool, StoreError> {
        let text = "SELECT '' WHERE EXISTS (SELECT 1 FROM runs WHERE tenant = $1 AND run = $2) \
                    OR EXISTS (SELECT 1 FROM runs WHERE tenant = $1 AND alias <> '' AND alias = $2) \
                    OR EXISTS (SELECT 1 FROM erased_ids WHERE tenant = $1 AND id = $3)";
        Ok(self.driver.row(sql!(text, tenant, run, self.erased_id(tenant, run))).await?.is_some())
    }

    /// Keeps an erased run's id from being used again, and takes a chosen one out of every row that outlives the run.
    pub(crate) async fn retire_id(
        &self,
        change: &mut Change,
        run: &StoredRun,
    ) -> Result<(), StoreError> {
        let (tenant, id, alias) = (&run.tenant, &run.id, run.ledger_id());
        for name in BTreeSet::from([id, &alias]) {
            let text = "INSERT INTO erased_ids (tenant, id) {values} ON CONFLICT DO NOTHING";
            change.commit.write_row(text, row![tenant, self.erased_id(tenant, name)]);
        }
        if !run.spec.has_alias {
            return Ok(());
        }
        for mut stored in self.revocations_of(tenant, &[Target::new(Scope::Run, id)]).await? {
            stored.revocation.target = alias.to_string();
            let (revocation, target) = (&stored.revocation, stored.revocation.aim().to_string());
            change.commit.writes.extend([
                sql!(
                    "UPDATE revocations SET target = $3, record = $4 WHERE tenant = $1 AND id = $2",
                    tenant,
                    &revocation.id,
                    target,
                    record::encode(&stored)?
                ),
                sql!(
                    "UPDATE feed SET record = $3 WHERE tenant = $1 AND revocation = $2",
                    tenant,
                    &revocation.id,
                    record::encode(revocation)?
                ),
            ]);
        }
        change.commit.writes.push(sql!(
            "DELETE FROM alerts WHERE tenant = $1 AND run = $2",
            tenant,
            id
        ));
        Ok(())
    }

    pub(crate) fn erased_id(&self, tenant: &TenantId, run: &RunId) -> String {
        self.keyring.keyed_hash(&["erased id", tenant.as_str(), run.as_str()])
    }
}
