//! Runs, as users start and see them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use surety_base::{
    AgentName, Assurance, DataClass, Digest, Name, PurposeName, Refusal, RunId, StandingId,
    Timestamp, WaitId,
};

use crate::{Count, Narrowing, RunFilter, Wait};

/// Asks for a run, and says what the user delegates to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RunRequest {
    /// Sending the same request with the same id again starts nothing new.
    #[serde(default = "RunId::generate")]
    pub id: RunId,
    /// The agent, whose latest release will run.
    pub agent: AgentName,
    /// Why it runs.
    pub purpose: PurposeName,
    /// What it is given, within its purpose.
    #[serde(default)]
    pub delegation: Narrowing,
    /// The agent's input.
    pub input: Value,
    /// An id of your own that groups runs, for searching the ledger and for receipts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Name>,
    /// An earlier run of yours that has completed, with the same agent and purpose. The agent also gets what was said up to there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<RunId>,
    /// Whether the run's events have a model's text as it comes, and not only once its reply is whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stream: bool,
}

impl RunRequest {
    /// A request with a new id, no resources and the purpose's limits.
    pub fn new(agent: AgentName, purpose: PurposeName, input: Value) -> Self {
        Self {
            id: RunId::generate(),
            agent,
            purpose,
            delegation: Narrowing::default(),
            input,
            conversation: None,
            continues: None,
            stream: false,
        }
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// No runtime has claimed it yet.
    Queued,
    /// A runtime has claimed it.
    Running,
    /// It needs a person.
    Waiting,
    /// The agent returned its output.
    Completed,
    /// The agent failed, or the run was stopped.
    Failed,
    /// The delegation was refused, so the agent never ran.
    Denied,
}

impl RunStatus {
    /// Whether nothing more will happen.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Denied)
    }

    /// The status as it is written in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Denied => "denied",
        }
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A run and what has come of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Run {
    /// Its id.
    pub run: RunId,
    /// Where it stands.
    pub status: RunStatus,
    /// The agent's output, once it has completed: JSON, or else a string.
    pub output: Option<Value>,
    /// The approval that it, or its sub-agent, waits for.
    pub approval: Option<WaitId>,
    /// That approval or another wait, in full. A listing leaves it out.
    pub wait: Option<Wait>,
    /// The run that started it, for a sub-agent.
    pub parent: Option<RunId>,
    /// The standing delegation that it runs on.
    pub standing: Option<StandingId>,
    /// The conversation that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Name>,
    /// The highest class of data that it has been given.
    pub label: DataClass,
    /// How much of what decided its calls was attested.
    pub assurance: Assurance,
    /// Why it failed, was denied or waits.
    pub reason: Option<Refusal>,
    /// Set when it ended after an approver had rejected its call, or was cancelled or revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruption: Option<Interruption>,
    /// In a listing: up to 16 of the resources that it was given by name, or made calls on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// In a listing: up to three of its and its sub-agents' calls that had an amount, such as refunds. Those that took effect or may have
    /// come first. A search by resource gives only those on that resource.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub payments: Vec<CallBrief>,
    /// Set when it may have further such calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_payments: bool,
    /// In the reply to a cancellation: the actions that it or its sub-agents did, or may have done. Nothing undoes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<CallBrief>,
    /// The agent's name.
    pub agent: AgentName,
    /// The exact definition that runs.
    pub digest: Digest,
    /// Why it runs.
    pub purpose: PurposeName,
    /// The subject of the user whom it acts for.
    pub user: String,
    /// When it was asked for.
    pub created: Timestamp,
    /// The calls and lookups of its latest 200 steps, in order. A listing leaves them out.
    #[serde(default)]
    pub calls: Vec<CallSummary>,
    /// Set if it has earlier steps: the `before` with which to list their calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_calls: Option<u32>,
}

impl Run {
    #[doc(hidden)]
    pub fn new(
        run: RunId,
        status: RunStatus,
        agent: AgentName,
        digest: Digest,
        purpose: PurposeName,
        user: String,
        created: Timestamp,
    ) -> Self {
        let (output, approval, wait, parent, standing, reason, calls) = Default::default();
        Self {
            run,
            status,
            output,
            approval,
            wait,
            parent,
            standing,
            conversation: None,
            label: DataClass::Public,
            assurance: Assurance::Sandboxed,
            reason,
            agent,
            digest,
            purpose,
            user,
            created,
            calls,
            earlier_calls: None,
            interruption: None,
            resources: Vec::new(),
            payments: Vec::new(),
            has_more_payments: false,
            actions: Vec::new(),
        }
    }

    /// Its status for people to read, which tells a rejection, a cancellation or a revocation from other failures.
    pub fn status_word(&self) -> &'static str {
        let cause = self.interruption.as_ref().filter(|_| self.status == RunStatus::Failed);
        cause.map_or(self.status.as_str(), |it| it.kind.as_str())
    }
}

view! {
    /// Who ended a run early, and why.
    Interruption from InterruptionParts {
        /// `rejected`, `cancelled` or `revoked`.
        kind: RunFilter,
        /// The subject of the person who rejected or cancelled, if it is known.
        by: Option<String>,
        /// Their words.
        comment: Option<String>,
        /// The approval that was rejected.
        approval: Option<WaitId>,
    }
}

view! {
    /// A call, for people to read.
    CallBrief from CallBriefParts {
        /// The run that made it.
        run: RunId,
        /// Its step.
        step: u32,
        /// What it calls.
        capability: String,
        /// What it touches.
        resources: Vec<String>,
        /// As money, such as `68.00 USD`.
        amounts: Vec<String>,
        /// A call's state, or else `rejected` by an approver, `withdrawn` while it waited, `refused` by the service, or `failed` with another error.
        outcome: String,
    }
}

impl fmt::Display for CallBrief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |word, items: &[String]| match items {
            [] => String::new(),
            items => format!(" {word} {}", items.join(", ")),
        };
        write!(
            f,
            "{}{}{}: {}",
            self.capability,
            part("of", &self.amounts),
            part("on", &self.resources),
            self.outcome
        )
    }
}

/// What a request to cancel may say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Cancellation {
    /// For whoever may see the run. The agent does not get it.
    pub reason: Option<String>,
}

/// One page of runs, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<Run>,
    /// Pass this as `before` for the next page.
    pub next: Option<RunId>,
    /// Pass this as `after` for the page of newer runs.
    pub previous: Option<RunId>,
    /// How many runs match.
    #[serde(default)]
    pub count: Count,
}

/// What a request for a run waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Until {
    /// The run has ended, or needs a person.
    Settled,
    /// The run has ended.
    Ended,
}

impl Until {
    /// Whether a run with `status` has got there.
    #[doc(hidden)]
    pub fn reached(self, status: RunStatus) -> bool {
        status.has_ended() || (self == Self::Settled && status == RunStatus::Waiting)
    }
}

/// Where a call stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallState {
    /// It was refused, and no credential was issued.
    Denied,
    /// It waits for a person or a sub-agent.
    Waiting,
    /// A credential was issued, and no outcome has come yet.
    Granted,
    /// The service answered.
    Done,
    /// It never reached the service.
    Unsent,
    /// It may or may not have taken effect.
    Unknown,
}

impl fmt::Display for CallState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Denied => "denied",
            Self::Waiting => "waiting",
            Self::Granted => "granted",
            Self::Done => "done",
            Self::Unsent => "unsent",
            Self::Unknown => "unknown",
        })
    }
}

/// One call of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CallSummary {
    /// The step, counted from 0.
    pub step: u32,
    /// Set when this is the lookup of a fact for the step.
    pub fact: Option<Name>,
    /// The capability that was asked for.
    pub capability: String,
    /// The canonical arguments, if they could be parsed.
    pub arguments: Option<Value>,
    /// Set when the arguments are left out for their length. Ask for the step alone to get them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_long_arguments: bool,
    /// Where it stands.
    pub state: CallState,
    /// Set for an action whose outcome is unknown, until a person has resolved it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_resolving: bool,
    /// Why it did not succeed.
    pub reason: Option<Refusal>,
    /// The `Idempotency-Key` that the service got, for finding the request there.
    pub idempotency_key: Option<String>,
    /// The id of its grant, as in its token.
    pub grant: Option<String>,
    /// The sub-agent's run that it started.
    pub child: Option<RunId>,
    /// The latest approval or other wait that it had.
    pub wait: Option<WaitId>,
}

/// Which of a run's calls to show. Without either member, those of its latest steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CallQuery {
    /// Those of the 200 steps before this one.
    pub before: Option<u32>,
    /// Those of this step alone, with their arguments however long.
    pub step: Option<u32>,
}

/// Some of a run's calls, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CallPage {
    /// Each step's lookups come before its call.
    pub calls: Vec<CallSummary>,
    /// The `before` of the next page, if there are earlier steps.
    pub next: Option<u32>,
}

impl CallSummary {
    #[doc(hidden)]
    pub fn new(step: u32, capability: String, state: CallState) -> Self {
        let (fact, arguments, reason, idempotency_key, grant, child, wait) = Default::default();
        Self {
            step,
            fact,
            capability,
            arguments,
            has_long_arguments: false,
            needs_resolving: false,
            state,
            reason,
            idempotency_key,
            grant,
            child,
            wait,
        }
    }
}

/// What a person found when they looked into a call with an unknown outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "outcome", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Resolution {
    /// It took effect. It stays charged, and the agent gets `reply`.
    #[non_exhaustive]
    Done {
        /// What the service would have answered.
        reply: Value,
    },
    /// It did not. Its charge is released, and the agent is told.
    Unsent,
}

impl Resolution {
    /// It took effect, and the service would have answered `reply`.
    pub fn done(reply: Value) -> Self {
        Self::Done { reply }
    }
}
