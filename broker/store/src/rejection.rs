//! Recent rejections, as runs outside the rejected one's tree find them.

use surety_base::Timestamp;
use surety_protocol::Need;

use crate::driver::{list, row, sql};
use crate::{Reader, RunChange, Source, StoreError, StoredRun, record};

impl RunChange {
    pub fn remember_rejection(
        &mut self,
        keys: &[String],
        needs: &[Need],
        expires: Timestamp,
    ) -> Result<(), StoreError> {
        let text = "INSERT INTO rejections (tenant, scope, expires, record) VALUES ($1, $2, $3, $4) \
                    ON CONFLICT (tenant, scope) DO UPDATE SET expires = $3, record = $4 WHERE rejections.expires < $3";
        for scope in self.run.rejection_scopes(keys) {
            self.change.commit.writes.push(sql!(
                text,
                &self.run.tenant,
                scope,
                expires,
                record::encode(&needs)?
            ));
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// The approvers of a call that was rejected under any of `keys`, while that still counts.
    pub async fn recent_rejection(
        &self,
        run: &StoredRun,
        keys: &[String],
    ) -> Result<Option<Vec<Need>>, StoreError> {
        if self.source == Source::Cache {
            let text = "SELECT 1 FROM rejections WHERE tenant = $1 AND scope = $2 AND expires > $3";
            let (scopes, mut assumed) = (run.rejection_scopes(keys), self.assumed());
            scopes
                .into_iter()
                .for_each(|it| assumed.require_no_row(text, row![&run.tenant, it, run.now]));
            return Ok(None);
        }
        let text = "SELECT record FROM {each}($2{json}) {look_up} rejections \
                    WHERE tenant = $1 AND scope = value AND expires > $3 {end_look_up}";
        let select = sql!(text, &run.tenant, list(&run.rejection_scopes(keys))?, run.now);
        self.store.driver.record(select).await
    }
}

impl StoredRun {
    /// In order, so that two commits lock their rows alike.
    fn rejection_scopes(&self, keys: &[String]) -> Vec<String> {
        let mut scopes: Vec<_> = keys
            .iter()
            .map(|key| self.keyring.keyed_hash(&["rejection", self.tenant.as_str(), key]))
            .collect();
        scopes.sort();
        scopes.dedup();
        scopes
    }
}
