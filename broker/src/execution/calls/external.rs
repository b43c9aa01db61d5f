//! Asking a tool owner's policy, or an outside scorer, when a decision needs it.

use std::time::Duration;

use serde_json::{Value, json};
use surety_base::{Digest, Name};
use surety_credentials::ExternalEndpoint;
use surety_policy::{Action, ExternalDecisions, OutsideScore, OwnerAnswer, Question};
use surety_project::oversight::PolicyApi;

use crate::execution::calls::context::DecisionContext;
use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::{Result, internal};

pub(super) struct Consultation {
    question: Question,
    /// What has been answered about the same action so far.
    so_far: ExternalAnswers,
}

/// Outside servers' answers. They hold only for this action, under this bundle.
#[derive(Clone)]
pub(super) struct ExternalAnswers {
    action: Digest,
    bundle: Digest,
    external: ExternalDecisions,
}

impl Step<'_> {
    pub(super) fn external_decisions_on(&self, action: &Action) -> ExternalDecisions {
        let is_about_it = |it: &&ExternalAnswers| {
            (it.action, it.bundle) == (action.digest, self.bundle.version())
        };
        self.progress
            .decisions
            .iter()
            .rfind(is_about_it)
            .map(|it| it.external.clone())
            .unwrap_or_default()
    }

    pub(super) fn consultation(
        &self,
        DecisionContext { input, .. }: &DecisionContext,
        question: Question,
    ) -> Plan<'_> {
        let so_far = ExternalAnswers {
            action: input.action.digest,
            bundle: self.bundle.version(),
            external: input.external.clone(),
        };
        Plan::Ask(Box::new(Consultation { question, so_far }))
    }

    pub(super) async fn ask(
        &self,
        Consultation { question, mut so_far }: Consultation,
    ) -> Result<ExternalAnswers> {
        match question {
            Question::Owner(service, evaluations) => {
                so_far.external.owner = Some(self.ask_owner(&service, evaluations).await?)
            }
            Question::Scorer(question) => {
                so_far.external.scorer = Some(self.ask_scorer(question).await?)
            }
        }
        Ok(so_far)
    }

    async fn ask_owner(
        &self,
        name: &Name,
        mut questions: Vec<Value>,
    ) -> Result<std::result::Result<Vec<OwnerAnswer>, String>> {
        let service = self.bundle.rules.project().services.get(name);
        let found = service.and_then(|it| it.policy.as_ref().zip(it.policy_endpoint()));
        let (policy, (url, ca)) =
            found.ok_or_else(|| internal("an outside policy has no address"))?;
        if policy.api == PolicyApi::Opa {
            questions = questions.into_iter().map(|input| json!({"input": input})).collect();
        }
        let (ca, timeout) =
            (self.bundle.source.named_file(ca), Duration::from_secs(policy.timeout_seconds.get()));
        let answers = self.consult(ExternalEndpoint { url, ca, timeout }, &questions).await;
        Ok(answers.and_then(|all| all.iter().map(|it| OwnerAnswer::read(policy.api, it)).collect()))
    }

    async fn ask_scorer(
        &self,
        question: Value,
    ) -> Result<std::result::Result<OutsideScore, String>> {
        let scorer = self.bundle.rules.project().review.as_ref().and_then(|it| it.scorer.as_ref());
        let scorer = scorer.ok_or_else(|| internal("there is no scorer to ask"))?;
        let (ca, timeout) = (
            self.bundle.source.named_file(scorer.ca.as_ref()),
            Duration::from_secs(scorer.timeout_seconds.get()),
        );
        let answers = self
            .consult(ExternalEndpoint { url: scorer.url.clone(), ca, timeout }, &[question])
            .await;
        Ok(answers.and_then(|all| OutsideScore::read(all.first().unwrap_or(&Value::Null))))
    }

    async fn consult(
        &self,
        endpoint: ExternalEndpoint,
        questions: &[Value],
    ) -> std::result::Result<Vec<Value>, String> {
        // The operator may have disallowed the host since the project was installed.
        self.path.settings.check_hosts(std::slice::from_ref(&endpoint.url))?;
        let answers =
            self.path.providers.consult(&self.run.tenant, self.run.now, endpoint, questions).await;
        answers.inspect_err(|why| tracing::warn!(run = %self.run.id, why, "an outside policy or scorer gave no answer"))
    }
}
