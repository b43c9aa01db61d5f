//! A run that continues an earlier one gets what was said, and with it that run's label and lineage.

use surety_base::{Code, DataClass, Layer, Refusal, RunId};
use surety_protocol::agent::chat::{Chat, Exchange};
use surety_protocol::authority::Authority;
use surety_protocol::authority::lineage::Lineage;
use surety_protocol::{RunRequest, RunStatus, Scope, Target};

use crate::execution::runs::Runs;
use crate::execution::views::unknown_run;
use crate::failure::{Result, internal, refuse};
use crate::identity::users::SignedIn;

pub(crate) struct Continuation {
    /// The agent's input, as a [`Chat`].
    pub(super) input: String,
    pub(super) lineage: Lineage,
    label: DataClass,
    /// To the turn before.
    given: Authority,
}

impl Runs {
    pub(super) async fn continuation(
        &self,
        user: &SignedIn,
        request: &RunRequest,
        id: &RunId,
    ) -> Result<Continuation> {
        let found = self.store.run(&user.account.tenant, id).await?;
        let Some(earlier) = found.filter(|it| it.spec.user.person == user.person) else {
            return unknown_run(id);
        };
        let (spec, state) = (&earlier.spec, &earlier.state);
        if (&spec.agent.name, &spec.purpose) != (&request.agent, &request.purpose) {
            let why = format!(
                "a chat keeps its agent and purpose, which are `{}` and `{}`",
                spec.agent.name, spec.purpose
            );
            return refuse(Code::InvalidRequest, why);
        }
        let output = match (&state.output, state.status()) {
            (Some(output), _) => output.clone(),
            (None, RunStatus::Completed) => {
                return refuse(
                    Code::WrongState,
                    "that run's text was erased with an item that you forgot: start a new chat",
                );
            }
            (None, status) => {
                return refuse(
                    Code::WrongState,
                    format!("the run `{id}` is {status}: continue the last one that completed"),
                );
            }
        };
        let start = self.store.run_start(&earlier).await?;
        let Chat { mut history, input } = match start.mode.continues {
            true => serde_json::from_str(&start.input).map_err(internal)?,
            false => Chat {
                history: Vec::new(),
                input: serde_json::from_str(&start.input).map_err(internal)?,
            },
        };
        history.push(Exchange { input, output });
        let input = serde_json::to_string(&Chat { history, input: request.input.clone() })
            .map_err(internal)?;
        let (mut lineage, kept) = (
            state.lineage.clone(),
            state.items_kept.iter().map(|id| Target::new(Scope::Grant, id)),
        );
        lineage.note(&earlier.targets().into_iter().chain(kept).collect::<Vec<_>>(), []);
        // Only runs of format 1 have no seed, and they have not noted the items that they kept.
        let given =
            spec.delegation.as_ref().filter(|_| spec.seed.is_some() && !lineage.has_overflowed());
        let Some(given) = given.map(|it| it.own.authority.clone()) else {
            return refuse(
                Code::WrongState,
                "what that run has read can no longer be traced, as it is too much or too old: start a new chat",
            );
        };
        Ok(Continuation { input, lineage, label: state.label, given })
    }
}

impl Continuation {
    /// Checks that the new run may have all that the chat may hold. Returns its label, given that its own input is of the class `own`.
    pub(super) fn admit(
        &self,
        own: DataClass,
        agent: DataClass,
        authority: &Authority,
    ) -> std::result::Result<DataClass, Refusal> {
        let Authority { resources, fields, .. } = self.given.clone();
        if let Some((setting, what)) =
            (Authority { resources, fields, ..authority.clone() }).excess_over(authority)
        {
            let why = format!(
                "the chat may hold data of {what}: delegate that to this turn too, or start a new chat"
            );
            return Err(Refusal::new(Code::OutsideDelegation, why).by(Layer::Delegation, setting));
        }
        let clearance = agent.min(authority.clearance);
        if self.label <= clearance {
            return Ok(own.max(self.label));
        }
        let why =
            format!("the chat holds {} data, and this run is cleared for {clearance}", self.label);
        Err(Refusal::new(Code::AboveClearance, why).by(Layer::Agent, "clearance"))
    }
}
