//! A run as it is stored, and reading it back.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surety_base::Name;
use surety_base::{
    Assurance, DataClass, Digest, EntryId, PersonId, PurposeName, Refusal, RunId, TenantId,
    Timestamp, WaitId,
};
use surety_policy::{Agent, Rejection, User};
use surety_protocol::authority::delegation::Delegation;
use surety_protocol::authority::lineage::Lineage;
use surety_protocol::runtime::call::McpSession;
use surety_protocol::runtime::claim::{RunMode, RunStart};
use surety_protocol::runtime::journal::{JournalEntry, JournalHead, MAX_JOURNAL_BYTES};
use surety_protocol::runtime::limits::Limits;
use surety_protocol::runtime::trace::Trace;
use surety_protocol::{RunStatus, Scope, Target, WaitKind};

use crate::call::OpenCalls;
use crate::dependency::Dependency;
use crate::driver::{Row, sql};
use crate::run_record::{RecordId, unpack};
use crate::sealing::{Keyring, SealingKey};
use crate::{Activity, GatewayCall, OpenSteps, Store, StoreError, record};

/// What is fixed when a run is asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSpec {
    /// As they were then.
    pub user: User,
    /// Who else brought the run about, and so cannot approve its calls.
    pub instigators: BTreeSet<PersonId>,
    /// What the calls that started it, down from the first run, rested on.
    pub inherited: Vec<Target>,
    pub agent: Agent,
    pub purpose: PurposeName,
    /// Absent when the run was denied.
    pub delegation: Option<Delegation>,
    pub delegation_entry: EntryId,
    /// The hash of the request, to tell a retry from a reused id.
    pub request: Digest,
    pub limits: Limits,
    /// Set when it is one call through a gateway.
    #[serde(rename = "visit")]
    pub gateway_call: Option<GatewayCall>,
    /// Set for the sub-agents of such a call.
    #[serde(rename = "visit_above")]
    pub gateway_call_above: Option<GatewayCall>,
    pub trace: Trace,
    /// What its idempotency keys are made from. Runs of format 1 have none.
    #[serde(default)]
    pub seed: Option<Digest>,
    /// The delegation entry of the run whose count of successful actions it shares, if not its own.
    #[serde(default)]
    pub counts_with: Option<EntryId>,
    /// Whether the ledger knows the run by an alias, because its user chose its id.
    #[serde(default)]
    pub has_alias: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Name>,
    #[serde(flatten)]
    pub mode: RunMode,
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunState {
    pub(crate) status: RunStatus,
    /// The number of the latest claim, and the workload that took it.
    pub claim: u32,
    pub holder: Option<Digest>,
    /// The id of the runtime that hosts that workload, so that revoking the runtime ends the run too.
    #[serde(default)]
    pub runtime: Option<Digest>,
    /// When a gateway's caller was first given the run's result.
    #[serde(default)]
    pub received: Option<Timestamp>,
    /// Whether its input, journal and output were erased with an item that its user forgot.
    #[serde(default)]
    pub forgotten: bool,
    /// Claims that lapsed since the journal last grew.
    pub crashes: u32,
    /// Whether a simulated workload has ever held it.
    pub simulated: bool,
    /// See [`Delegation::assurance`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub contained: bool,
    /// Set for a process agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallel: Option<OpenSteps>,
    /// Whether a person has settled any of its calls.
    pub resolved: bool,
    pub journal: JournalHead,
    /// The size of its results so far, and of what its long arguments have added to earlier ones.
    pub journal_bytes: usize,
    pub output: Option<String>,
    pub reason: Option<Refusal>,
    pub label: DataClass,
    /// Kept only where its purpose has memory or artifacts. It travels as the label does.
    pub lineage: Lineage,
    /// Only one run of a tree is at work at a time, so these travel with it.
    pub rejections: Vec<Rejection>,
    /// The sub-agents of its tree that have failed. They travel as the rejections do.
    #[serde(default)]
    pub failed_subagents: Vec<RunId>,
    /// By each service's name and address, so that no session goes to a server that has replaced its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_sessions: BTreeMap<String, McpSession>,
    pub blocker: Option<Blocker>,
    /// What the open steps rest on. A change to any of it flags the run.
    #[serde(rename = "step_targets")]
    pub dependencies: BTreeSet<Dependency>,
    /// When the current step's wait runs out.
    pub due: Option<Timestamp>,
    /// The earliest and the latest time of its ledger entries, which spare an erasure the rest of the log. Runs of format 1 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recorded: Option<(Timestamp, Timestamp)>,
    /// Runs of format 1 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) activity: Option<Activity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Stopped>,
    /// The items that it or its sub-agents kept. A chat's later turns may hold their content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items_kept: Vec<EntryId>,
}

/// The person who ended a run, and their words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stopped {
    pub by: PersonId,
    pub comment: Option<String>,
}

/// What keeps the current step from going on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Blocker {
    Person {
        wait: WaitId,
        kind: WaitKind,
        reason: Refusal,
    },
    Child(RunId),
    /// A sub-agent has ended with a call whose outcome is unknown.
    Unsettled {
        run: RunId,
        reason: Refusal,
    },
    /// An approved call found no credential. It keeps its approval, and is tried again.
    Provider {
        reason: Refusal,
        retry: Timestamp,
    },
}

impl Blocker {
    /// What the run's user is told. A sub-agent at work is no reason to give.
    pub fn reason(self) -> Option<Refusal> {
        match self {
            Self::Person { reason, .. }
            | Self::Unsettled { reason, .. }
            | Self::Provider { reason, .. } => Some(reason),
            Self::Child(_) => None,
        }
    }
}

impl RunSpec {
    /// The call through a gateway that it serves.
    pub fn caller(&self) -> Option<&GatewayCall> {
        self.gateway_call.as_ref().or(self.gateway_call_above.as_ref())
    }

    pub fn assurance(&self, contained: bool) -> Assurance {
        match &self.delegation {
            Some(delegation) => delegation.assurance(contained),
            None if self.gateway_call.is_some() => Assurance::Gateway,
            None if contained => Assurance::Contained,
            None => Assurance::Sandboxed,
        }
    }

    /// All whose revocation ends the run.
    pub fn targets(&self) -> Vec<Target> {
        let mut targets = [Target::behind(&self.user.person), self.inherited.clone()].concat();
        let Some(delegation) = &self.delegation else { return targets };
        targets.extend(delegation.standing().map(|(id, _)| Target::new(Scope::Grant, id)));
        for (run, agent, digest) in delegation.runs() {
            targets.extend([
                Target::new(Scope::Run, run),
                Target::new(Scope::Agent, agent),
                Target::new(Scope::Digest, digest),
            ]);
        }
        targets
    }
}

impl StoredRun {
    pub fn assurance(&self) -> Assurance {
        self.spec.assurance(self.state.contained)
    }

    /// When it fails if no runtime has ever claimed it, or if its caller never comes back to a gateway.
    /// Until then, the agent itself is told that its time is over.
    pub fn abandoned_at(&self) -> Option<Timestamp> {
        let delegation = self
            .spec
            .delegation
            .as_ref()
            .filter(|_| self.state.claim == 0 || self.spec.gateway_call.is_some())?;
        Some(delegation.expires() + std::time::Duration::from_secs(60))
    }

    /// `None` for a run that a call would not find there.
    pub(crate) fn size_in_cache(&self) -> Option<usize> {
        let calls = self.open_calls.as_ref().filter(|_| self.state.status == RunStatus::Running)?;
        Some(
            size_of::<Self>()
                + 3 * self.spec_json.len()
                + calls.values().map(|it| it.len()).sum::<usize>(),
        )
    }

    /// The size of the largest reply that the run can still be given.
    pub fn reply_room(&self) -> usize {
        let left = MAX_JOURNAL_BYTES.saturating_sub(self.state.journal_bytes);
        self.spec.limits.message_bytes().min(left)
    }

    /// The spec's, and the workload that last held it.
    pub fn targets(&self) -> Vec<Target> {
        let mut targets = self.spec.targets();
        let keys = self.state.holder.into_iter().chain(self.state.runtime);
        targets.extend(keys.map(|key| Target::new(Scope::Workload, key)));
        targets
    }
}

impl RunState {
    /// For `mcp_sessions`. A service that has moved gets a new session.
    pub fn session_key(service: &Name, url: impl std::fmt::Display) -> String {
        format!("{service} {url}")
    }

    pub fn queued(start: &RunStart, agent: &Agent) -> Self {
        let (claim, holder, crashes, simulated, journal_bytes, output, reason) = Default::default();
        let journal = JournalHead::start(&start.seed, &start.input);
        Self {
            status: RunStatus::Queued,
            contained: agent.is_process,
            parallel: agent.is_process.then(OpenSteps::default),
            resolved: false,
            runtime: None,
            received: None,
            forgotten: false,
            label: DataClass::Public,
            lineage: Lineage::default(),
            rejections: Vec::new(),
            failed_subagents: Vec::new(),
            blocker: None,
            dependencies: BTreeSet::new(),
            mcp_sessions: Default::default(),
            due: None,
            recorded: Some((start.at, start.at)),
            activity: Some(Activity::default()),
            stopped: None,
            items_kept: Vec::new(),
            claim,
            holder,
            crashes,
            simulated,
            journal,
            journal_bytes,
            output,
            reason,
        }
    }
}

#[derive(Clone)]
pub struct StoredRun {
    pub tenant: TenantId,
    pub id: RunId,
    pub spec: Arc<RunSpec>,
    pub state: RunState,
    /// The user's subject at their issuer.
    pub subject: String,
    pub claim_expires: Timestamp,
    /// The database's clock when the run was read.
    pub now: Timestamp,
    /// A new run has none.
    pub(crate) version: Option<i64>,
    /// The spec as it is stored, which the run's other records are compressed against.
    pub(crate) spec_json: Arc<[u8]>,
    /// Set if they are all known.
    pub(crate) open_calls: Option<OpenCalls>,
    /// The status as it was read, to tell whether a change moves it.
    pub(crate) stored_status: RunStatus,
    pub(crate) stored_label: DataClass,
    pub(crate) key: SealingKey,
    pub(crate) keyring: Arc<Keyring>,
}

/// What [`Store::read_run`] reads, from `runs` and `people`.
macro_rules! run_columns {
    () => {
        "run, version, claim_expires, {now}, runs.sealed_key, sealed_charter, sealed_state, people.sealed_key, sealed_subject"
    };
}
pub(crate) use run_columns;

/// A query for whole runs, ending in the given conditions.
macro_rules! select_runs {
    ($conditions:literal) => {
        concat!(
            "SELECT ",
            $crate::run::run_columns!(),
            " FROM runs JOIN people USING (tenant, person) WHERE tenant = $1 AND ",
            $conditions
        )
    };
}
pub(crate) use select_runs;

impl Store {
    pub async fn run(
        &self,
        tenant: &TenantId,
        id: &RunId,
    ) -> Result<Option<StoredRun>, StoreError> {
        let row = self.driver.by_key(sql!(select_runs!("run = $2"), tenant, id)).await?.pop();
        row.map(|row| self.read_run(tenant, row)).transpose()
    }

    pub async fn run_start(&self, run: &StoredRun) -> Result<RunStart, StoreError> {
        let text = "SELECT sealed_start FROM run_starts WHERE tenant = $1 AND run = $2";
        let row = self.driver.row(sql!(text, &run.tenant, &run.id)).await?;
        self.read_record(run, &RecordId::Start, &row.ok_or(StoreError::Corrupt("a run"))?.bytes()?)
            .await
    }

    /// The entries from step `first` on, as far as the run had got when it was read.
    pub async fn journal(
        &self,
        run: &StoredRun,
        first: u32,
    ) -> Result<Vec<JournalEntry>, StoreError> {
        self.journal_part(run, first..run.state.journal.steps).await
    }

    pub async fn journal_part(
        &self,
        run: &StoredRun,
        positions: std::ops::Range<u32>,
    ) -> Result<Vec<JournalEntry>, StoreError> {
        let select = sql!(
            "SELECT step, sealed_entry FROM journal \
             WHERE tenant = $1 AND run = $2 AND step >= $3 AND step < $4 ORDER BY step",
            &run.tenant,
            &run.id,
            positions.start,
            positions.end,
        );
        let mut entries = Vec::new();
        for mut row in self.driver.rows(select).await? {
            let record_id = RecordId::Journal(row.count()? as u32);
            entries.push(self.read_record(run, &record_id, &row.bytes()?).await?);
        }
        Ok(entries)
    }

    pub(crate) fn read_run(
        &self,
        tenant: &TenantId,
        mut row: Row,
    ) -> Result<StoredRun, StoreError> {
        let id: RunId = row.text()?;
        let (version, claim_expires, now) = (row.integer()?, row.time()?, row.time()?);
        let key = self.run_key(tenant, &id, &row.bytes()?)?;
        let spec_json: Arc<[u8]> = unpack(&key, &[], &["charter"], &row.bytes()?)?.into();
        let spec: Arc<RunSpec> = Arc::new(record::from_json(&spec_json)?);
        let state: RunState = key.open_record(&["state"], &row.bytes()?)?;
        let subject = self.open_subject(tenant, &spec.user.person, &mut row)?;
        let tenant = tenant.clone();
        Ok(StoredRun {
            tenant,
            id,
            spec,
            spec_json,
            open_calls: (state.claim == 0).then(OpenCalls::new),
            stored_status: state.status,
            stored_label: state.label,
            state,
            subject,
            claim_expires,
            now,
            version: Some(version),
            key,
            keyring: self.keyring.clone(),
        })
    }

    pub(crate) fn run_key(
        &self,
        tenant: &TenantId,
        id: &RunId,
        sealed: &[u8],
    ) -> Result<SealingKey, StoreError> {
        self.keyring.wrapping.unwrap_key(&["run", tenant.as_str(), id.as_str()], sealed)
    }
}
