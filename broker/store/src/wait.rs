//! Approvals and other waits. They change only with their run, whose version guards them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surety_base::{Name, PersonId, RunId, TenantId, Timestamp, WaitId};
use surety_policy::{Approval, DecisionInput};
use surety_protocol::runtime::reply::ReplyLimits;
use surety_protocol::{Need, Risk, Score, WaitKind, WaitStatus};

use crate::driver::{spaced, sql};
use crate::{RunChange, Store, StoreError, StoredRun};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredWait {
    pub kind: WaitKind,
    pub status: WaitStatus,
    pub step: u32,
    /// Its id and what it is bound to. Only an approval gets votes.
    pub approval: Approval,
    /// Of the decision that opened it.
    pub input: Box<DecisionInput>,
    pub risk: Risk,
    pub score: Option<Score>,
    pub rules: Vec<String>,
    pub needs: Vec<Need>,
    /// Whose holders may approve or answer. With none, the run's user answers.
    pub roles: BTreeSet<Name>,
    /// Who may not approve or review.
    pub barred: BTreeSet<PersonId>,
    pub notes: Vec<StoredNote>,
    /// What of an answer the agent may have.
    pub reply: ReplyLimits,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredNote {
    pub by: PersonId,
    pub at: Timestamp,
    pub act: NoteAct,
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
}

/// What a person did on a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteAct {
    Approve,
    Reject,
    Ask,
    Amend,
    Answer,
}

impl NoteAct {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Reject => "reject",
            Self::Ask => "ask",
            Self::Amend => "amend",
            Self::Answer => "answer",
        }
    }
}

impl StoredWait {
    pub fn id(&self) -> &WaitId {
        &self.approval.id
    }

    /// Lower for more risk. Without a score, each tier counts a quarter.
    pub(crate) fn rank(&self) -> u32 {
        let thousandths = self
            .score
            .as_ref()
            .map_or(self.risk as u32 * 250, |score| (score.value * 1000.0).round() as u32);
        1000_u32.saturating_sub(thousandths)
    }

    /// Whether it could still let its call go on.
    pub fn is_open(&self) -> bool {
        matches!(self.status, WaitStatus::Pending | WaitStatus::Approved)
    }
}

impl RunChange {
    pub fn put_wait(&mut self, wait: &StoredWait) -> Result<(), StoreError> {
        if !matches!(wait.status, WaitStatus::Pending | WaitStatus::Used) {
            self.ended_waits.push((wait.id().clone(), wait.kind, wait.status));
        }
        let run = &self.run;
        let people = [run.spec.user.person.to_string()].into_iter();
        self.change.commit.writes.push(sql!(
            "INSERT INTO waits (tenant, wait, run, kind, status, created, audience, \
             sealed_wait, rank) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) \
             ON CONFLICT (tenant, wait) DO UPDATE SET status = $5, sealed_wait = $8, rank = $9",
            &run.tenant,
            wait.id(),
            &run.id,
            wait.kind.as_str(),
            wait.status.as_str(),
            wait.input.now,
            spaced(people.chain(wait.roles.iter().map(|role| format!("role:{role}")))),
            run.key.seal_record(&["wait", wait.id().as_str()], wait)?,
            wait.rank(),
        ));
        Ok(())
    }
}

impl Store {
    pub async fn wait(&self, run: &StoredRun, id: &WaitId) -> Result<StoredWait, StoreError> {
        let row = self
            .driver
            .row(sql!(
                "SELECT sealed_wait FROM waits WHERE tenant = $1 AND wait = $2",
                &run.tenant,
                id
            ))
            .await?;
        run.key.open_record(
            &["wait", id.as_str()],
            &row.ok_or(StoreError::Corrupt("a wait"))?.bytes()?,
        )
    }

    /// The run is read first, so that a change to it depends on the wait being no older.
    pub async fn find_wait(
        &self,
        tenant: &TenantId,
        id: &WaitId,
    ) -> Result<Option<(StoredRun, StoredWait)>, StoreError> {
        let select = sql!("SELECT run FROM waits WHERE tenant = $1 AND wait = $2", tenant, id);
        let Some(mut row) = self.driver.row(select).await? else { return Ok(None) };
        let Some(run) = self.run(tenant, &row.text::<RunId>()?).await? else { return Ok(None) };
        let wait = self.wait(&run, id).await?;
        Ok(Some((run, wait)))
    }
}
