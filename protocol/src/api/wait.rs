//! Approvals, and the other waits for a person.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use surety_base::{
    AgentName, CapabilityName, Digest, Name, PurposeName, RunId, Timestamp, Trust, WaitId, words,
};

use crate::{Count, Risk};

words! {
    /// What a run waits for. Only an approval lets a call go ahead.
    WaitKind {
        /// Approvers decide on a call.
        Approval = "approval",
        /// The agent asks for a value.
        Input = "input",
        /// The agent asks whether its work is acceptable.
        Review = "review",
        /// The agent asks a person to do something themselves, such as sign in.
        Takeover = "takeover",
        /// The user must sign in again, or an admin confirm their roles.
        Entitlements = "entitlements",
    }
}

words! {
    /// Where a wait stands.
    WaitStatus {
        /// It needs a person.
        Pending = "pending",
        /// It has all its approvers, and the call has not been made yet.
        Approved = "approved",
        /// The call was granted with it.
        Used = "used",
        /// An approver said no.
        Rejected = "rejected",
        /// An approver changed the arguments, which made a new action.
        Amended = "amended",
        /// It got its answer.
        Answered = "answered",
        /// Its time ran out.
        Expired = "expired",
        /// Its run ended, or what it rested on was changed or revoked.
        Withdrawn = "withdrawn",
    }
}

words! {
    /// A person's part in a pending wait.
    Part {
        Decides = "decides",
        Answers = "answers",
        /// They have approved, and it needs others too.
        HasVoted = "has_voted",
        /// They brought the call about.
        Waits = "waits",
        Watches = "watches",
    }
}

/// The approvers that one role must supply. No person counts towards two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Need {
    /// The role.
    pub role: Name,
    /// How many people.
    pub quorum: u8,
    /// What their token's `amr` or `acr` must hold.
    pub sign_in: BTreeSet<String>,
    /// How recently they must have signed in.
    pub sign_in_seconds: Option<u64>,
}

impl Need {
    #[doc(hidden)]
    pub fn of(role: Name) -> Self {
        Self { role, quorum: 1, sign_in: BTreeSet::new(), sign_in_seconds: None }
    }

    #[doc(hidden)]
    pub fn describe(needs: &[Self]) -> String {
        let each = needs.iter().map(|need| {
            let mut text = format!("{} of `{}`", need.quorum, need.role);
            text.extend(need.sign_in.iter().map(|method| format!(", signed in with `{method}`")));
            text.extend(
                need.sign_in_seconds.map(|seconds| format!(", signed in within {seconds} s")),
            );
            text
        });
        each.collect::<Vec<_>>().join(" and ")
    }
}

/// How risky a call looks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Score {
    /// From 0 to 1.
    pub value: f64,
    /// Each from 0 to 1, before it is weighted. An outside scorer's start with `outside`.
    pub factors: BTreeMap<String, f64>,
}

impl Score {
    #[doc(hidden)]
    pub fn new(value: f64, factors: BTreeMap<String, f64>) -> Self {
        Self { value, factors }
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let factors: Vec<_> =
            self.factors.iter().map(|(name, value)| format!("{name} {value}")).collect();
        write!(f, "{} ({})", self.value, factors.join(", "))
    }
}

/// Something that a person did or said.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Note {
    /// Their subject.
    pub by: String,
    /// When.
    pub at: Timestamp,
    /// `approve`, `reject`, `ask`, `amend` or `answer`.
    pub act: String,
    /// Their words.
    pub text: Option<String>,
    /// For a review or a takeover, or an input that was declined: the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
    /// An approval that no longer counts, because the policies changed or an approver was revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub void: bool,
}

impl Note {
    #[doc(hidden)]
    pub fn new(by: String, at: Timestamp, act: String, text: Option<String>) -> Self {
        Self { by, at, act, text, accepted: None, void: false }
    }

    /// What the person did, in the past tense.
    #[doc(hidden)]
    pub fn act_in_words(&self) -> &str {
        match (self.act.as_str(), self.accepted) {
            ("approve", _) if self.void => "approved, which no longer counts",
            ("approve", _) => "approved",
            ("reject", _) => "rejected",
            ("ask", _) => "asked",
            ("amend", _) => "changed the arguments",
            (_, Some(true)) => "accepted",
            (_, Some(false)) => "declined",
            _ => "answered",
        }
    }
}

view! {
    /// An approval, or another wait for a person.
    Wait from WaitParts {
        /// Its id.
        id: WaitId,
        /// What it waits for.
        kind: WaitKind,
        /// Where it stands.
        status: WaitStatus,
        /// The run that waits.
        run: RunId,
        /// The step that waits.
        step: u32,
        /// The subject of the user whom the run acts for.
        user: String,
        /// The agents from the first run down to this one.
        agents: Vec<AgentName>,
        /// The exact definition that asks.
        digest: Digest,
        /// What the runtime that asked had proved.
        attestation: Trust,
        /// Whether that covers the agent, or only a gateway.
        assurance: surety_base::Assurance,
        /// Why it runs.
        purpose: PurposeName,
        /// What it calls.
        capability: CapabilityName,
        /// The canonical arguments.
        arguments: Value,
        /// The same, a line for each value, with invisible characters spelled out.
        preview: Vec<String>,
        /// The hash of the capability and those arguments, as in the token.
        action_digest: Digest,
        /// The bundle that it is bound to.
        policy_version: Digest,
        /// The call's risk, with these arguments.
        risk: Risk,
        /// Where the project has `[review]`.
        score: Option<Score>,
        /// The policies that matched.
        rules: Vec<String>,
        /// The approvers that it needs.
        needs: Vec<Need>,
        /// How many of them are still missing.
        missing: usize,
        /// What people have done and said, in order.
        notes: Vec<Note>,
        /// When it began.
        created: Timestamp,
        /// When it can no longer be given or used.
        expires: Timestamp,
    }
}

/// One page of waits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WaitPage {
    /// The waits.
    pub waits: Vec<Wait>,
    /// Pass this as `after` for the next page.
    pub next: Option<WaitId>,
    /// Pass this as `before` for the page before.
    pub previous: Option<WaitId>,
    /// How many waits match.
    #[serde(default)]
    pub count: Count,
}

/// What an approver does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "act", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Response {
    /// Approves these exact arguments.
    #[non_exhaustive]
    Approve {
        /// For the record.
        comment: Option<String>,
    },
    /// Rejects this operation on these resources, for the whole tree of runs.
    #[non_exhaustive]
    Reject {
        /// For the record. The agent does not get it.
        comment: Option<String>,
    },
    /// Asks the run's user something. The approval stays pending.
    #[non_exhaustive]
    Ask {
        /// The question.
        question: String,
    },
    /// Replaces the arguments. That is a new action, which is decided afresh and which they cannot approve.
    #[non_exhaustive]
    Amend {
        /// All of the new arguments.
        arguments: Value,
    },
}

impl Response {
    /// An approval.
    pub fn approve(comment: Option<String>) -> Self {
        Self::Approve { comment }
    }

    /// A rejection.
    pub fn reject(comment: Option<String>) -> Self {
        Self::Reject { comment }
    }

    /// A question.
    pub fn ask(question: String) -> Self {
        Self::Ask { question }
    }

    /// An amendment.
    pub fn amend(arguments: Value) -> Self {
        Self::Amend { arguments }
    }
}

/// A person's answer to a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Answer {
    /// The wait that it is meant for, so that it cannot reach a later one.
    pub wait: Option<WaitId>,
    /// The input, a review's comment, or the answer to an approver's question. A takeover takes none.
    pub value: Option<Value>,
    /// A review's verdict. For an input or a takeover, `false` declines.
    pub accept: Option<bool>,
}

/// A line for each value. Nothing is cut, and no text can pose as another line or hide.
pub fn preview(arguments: &Value) -> Vec<String> {
    fn walk(path: &str, value: &Value, lines: &mut Vec<String>) {
        match value {
            Value::Object(members) if !members.is_empty() && path.len() < 200 => {
                members.iter().for_each(|(key, member)| {
                    let is_plain = !key.is_empty()
                        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    let key = if is_plain { key.clone() } else { format!("{key:?}") };
                    walk(
                        &if path.is_empty() { key } else { format!("{path}.{key}") },
                        member,
                        lines,
                    );
                })
            }
            // Rust's debug form escapes whatever is not printable.
            Value::String(text) => lines.push(format!("{path} = {text:?}")),
            other if !path.is_empty() => {
                let mut line = format!("{path} = ");
                for c in other.to_string().chars() {
                    if c.is_ascii() { line.push(c) } else { line.extend(c.escape_debug()) }
                }
                lines.push(line);
            }
            _ => {}
        }
    }
    let mut lines = Vec::new();
    walk("", arguments, &mut lines);
    lines.iter().map(|line| surety_base::visible(line)).collect()
}
