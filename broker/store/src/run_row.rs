//! Writing a run's own row: its sealed state, and the columns by which it is found.

use std::time::Duration;

use surety_base::{RunId, Timestamp};

use crate::dependency::Dependency;
use crate::driver::{Commit, row, spaced};
use crate::run_record::pack;
use crate::{StoreError, StoredRun};

macro_rules! update_run {
    ($more:literal) => {
        concat!(
            "UPDATE runs SET ", $more, " version = $3, claim = $5, holder = $6, sealed_state = $7, label = $8, targets = $9, \
             flagged = flagged * $10, due = $11, touched = {now}, rejections = $12, \
             claim_expires = CASE WHEN $4 <> 'running' THEN 0 WHEN $13 < 0 THEN claim_expires ELSE {now} + $13 END \
             {from_rows} WHERE tenant = $1 AND run = $2"
        )
    };
}

pub(crate) struct RunRow<'a> {
    pub(crate) run: &'a StoredRun,
    pub(crate) version: i64,
    pub(crate) reconciled: bool,
    pub(crate) claim_lifetime: Option<Duration>,
}

impl RunRow<'_> {
    pub(crate) fn insert(
        &self,
        replay_version: u32,
        commit: &mut Commit,
    ) -> Result<(), StoreError> {
        let StoredRun { tenant, id, spec, state, key, keyring, .. } = self.run;
        commit.write_row(
            "INSERT INTO runs (tenant, run, person, purpose, digest, replay_version, created, version, status, \
             claim, holder, claim_expires, sealed_key, sealed_charter, sealed_state, label, targets, \
             flagged, due, caller, action, touched, rejections, is_process, gateway, alias) {values}",
            row![
                tenant, id, &spec.user.person, &spec.purpose, spec.agent.digest, replay_version, spec.created,
                self.version, state.status.as_str(), 0_u32, "", 0_u32,
                keyring.wrapping.wrap(&["run", tenant.as_str(), id.as_str()], key)?,
                pack(key, &[], &["charter"], &self.run.spec_json)?,
                key.seal_record(&["state"], state)?,
                state.label as u32, self.targets(), 0_u32, self.due(),
                spec.caller().map(|call| call.caller.to_hex()).unwrap_or_default(),
                spec.gateway_call.as_ref().map(|call| call.action.to_hex()).unwrap_or_default(),
                spec.created, u32::from(!state.rejections.is_empty()), u32::from(spec.agent.is_process),
                spec.gateway_call.as_ref().map_or("", |_| spec.agent.name.as_str()),
                spec.has_alias.then(|| self.run.ledger_id()).as_ref().map_or("", RunId::as_str),
            ],
        );
        Ok(())
    }

    pub(crate) fn update(&self, commit: &mut Commit) -> Result<(), StoreError> {
        let StoredRun { tenant, id, state, key, stored_status, .. } = self.run;
        commit.write_row(
            // SQLite rewrites the indexes of every column that is set, even to the same value.
            if *stored_status == state.status {
                update_run!("")
            } else {
                update_run!("status = $4,")
            },
            row![
                tenant,
                id,
                self.version,
                state.status.as_str(),
                state.claim,
                state.holder.map(String::from).unwrap_or_default(),
                key.seal_record(&["state"], state)?,
                state.label as u32,
                self.targets(),
                u32::from(self.is_alive() && !self.reconciled),
                self.due(),
                u32::from(!state.rejections.is_empty()),
                self.claim_lifetime.map_or(-1, |it| i64::try_from(it.as_millis()).unwrap_or(0)),
            ],
        );
        Ok(())
    }

    fn is_alive(&self) -> bool {
        !self.run.state.status.has_ended()
    }

    fn targets(&self) -> String {
        let own = self.run.targets().into_iter().map(Dependency::Revocable);
        spaced(own.chain(self.run.state.dependencies.iter().cloned()).filter(|_| self.is_alive()))
    }

    fn due(&self) -> i64 {
        let due = self.run.state.due.or(self.run.abandoned_at());
        due.filter(|_| self.is_alive()).map_or(0, Timestamp::unix_millis)
    }
}
