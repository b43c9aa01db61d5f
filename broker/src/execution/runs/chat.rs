//! A run that continues an earlier one gets what was said, and with it that run's label and lineage.

use surety_base::{Code, DataClass, Layer, Refusal, RunId};
use surety_protocol::agent::chat::{Chat, Exchange};
use surety_protocol::authority::Authority;
use surety_protocol::authority::lineage::Lineage;
use surety_protocol::{RunRequest, RunStatus};

use crate::execution::runs::Runs;
use crate::execution::views::unknown_run;
use crate::failure::{Result, internal, refuse};
use crate::identity::users::SignedIn;

pub(crate) struct Continuation {
    /// The agent's input, as a [`Chat`].
    pub(super) input: String,
    pub(super) lineage: Lineage,
    label: DataClass,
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
        let mut lineage = state.lineage.clone();
        // It is empty where the purpose keeps no items.
        if !lineage.targets.is_empty() {
            lineage.note(&earlier.targets(), []);
        }
        Ok(Continuation { input, lineage, label: state.label })
    }
}

impl Continuation {
    /// The new run's label, whose own input is of the class `own`.
    pub(super) fn label(
        &self,
        own: DataClass,
        agent: DataClass,
        authority: &Authority,
    ) -> std::result::Result<DataClass, Refusal> {
        let clearance = agent.min(authority.clearance);
        if self.label <= clearance {
            return Ok(own.max(self.label));
        }
        let why =
            format!("the chat holds {} data, and this run is cleared for {clearance}", self.label);
        Err(Refusal::new(Code::AboveClearance, why).by(Layer::Agent, "clearance"))
    }
}
