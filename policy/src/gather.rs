//! The one way to build a decision's input. The broker fills [`Readings`] from its store, and `policy test` from a scenario.

use std::collections::BTreeMap;

use surety_base::{AgentName, DataClass, Environment, Name, Refusal, Timestamp};
use surety_protocol::Revocation;
use surety_protocol::authority::delegation::{Delegation, Window};

use crate::{
    Action, Agent, Approval, Charge, DecisionInput, Escalation, Experience, ExternalDecisions,
    Rejection, Rules, Spent, User, Workload,
};

/// The run that makes a call. It is the same for the call and for each of its lookups.
#[derive(Clone)]
pub struct CallingRun {
    pub now: Timestamp,
    pub environment: Environment,
    pub user: User,
    pub agent: Agent,
    pub workload: Workload,
    pub delegation: Delegation,
    pub window: Option<Window>,
    pub contained: bool,
    pub label: DataClass,
    pub rejections: Vec<Rejection>,
}

/// What must be read before an action can be decided on.
pub struct Reads<'a> {
    /// The totals that it would charge.
    pub charges: Vec<Charge>,
    /// The sub-agent that it would start.
    pub sub_agent: Option<&'a AgentName>,
    /// Whether it gets a risk score, which needs the agent's experience.
    pub is_scored: bool,
}

/// What was read. See the fields of the same names in [`DecisionInput`].
#[derive(Default)]
pub struct Readings {
    pub spent: Vec<Spent>,
    pub child: Option<Agent>,
    pub experience: Experience,
    pub facts: BTreeMap<Name, String>,
    pub external: ExternalDecisions,
    pub approval: Option<Approval>,
    pub escalation: Option<Escalation>,
    pub revocation: Option<Revocation>,
}

impl Rules {
    pub fn reads(&self, caller: &CallingRun, action: &Action) -> Result<Reads<'_>, Refusal> {
        let (_, capability) = self.capability(action.capability.as_str())?;
        let delegation = caller.delegation.in_window(caller.window.as_ref());
        Ok(Reads {
            charges: self.charges(action, &delegation, &caller.user.person, caller.now),
            sub_agent: capability.sub_agent(),
            is_scored: self.scoring_of(action).is_some(),
        })
    }
}

impl DecisionInput {
    pub fn new(caller: CallingRun, action: Action, mut readings: Readings) -> Self {
        // These are about the call that needs a lookup, and must not decide the lookup itself.
        if action.lookup_for.is_some() {
            (readings.facts, readings.approval, readings.escalation) = Default::default();
        }
        let CallingRun {
            now,
            environment,
            user,
            agent,
            workload,
            delegation,
            window,
            contained,
            label,
            rejections,
        } = caller;
        let Readings {
            spent,
            child,
            experience,
            facts,
            external,
            approval,
            escalation,
            revocation,
        } = readings;
        Self {
            now,
            environment,
            user,
            agent,
            workload,
            delegation,
            action,
            facts,
            spent,
            label,
            rejections,
            approval,
            revocation,
            child,
            experience,
            external,
            escalation,
            window,
            contained,
        }
    }
}
