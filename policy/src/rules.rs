use surety_base::Digest;
use surety_base::Refusal;
use surety_base::settings::{SettingsError, Source};
use surety_project::Project;
use surety_protocol::api::bundle::{Bundle, POLICY_FOLDER, SHADOW_FOLDER};

use crate::action::Action;
use crate::cedar::Policies;
use crate::guardrails::Guardrails;
use crate::validators::{Validators, check_schemas};
use crate::{Comparison, Decision, DecisionInput, Verdict};

/// One bundle's project and policies, checked and ready to decide with.
pub struct Rules {
    pub(crate) project: Project,
    pub(crate) validators: Validators,
    pub(crate) policies: Policies,
    shadow: Option<Policies>,
    pub(crate) guardrails: Guardrails,
    version: Digest,
}

impl Rules {
    pub fn compile(bundle: &Bundle) -> Result<Self, SettingsError> {
        let project = Project::from_bundle(bundle)?;
        let validators = Validators::of(&project);
        let policies = Policies::parse(bundle, POLICY_FOLDER, &project)?;
        let shadow = bundle
            .folder(SHADOW_FOLDER)
            .next()
            .map(|_| Policies::parse(bundle, SHADOW_FOLDER, &project))
            .transpose()?;
        let guardrails = Guardrails::compile(&project, &bundle.project_source())?;
        Ok(Self { project, validators, policies, shadow, guardrails, version: bundle.digest() })
    }

    /// Checks the schemas in the project's `source`, and the policies' types against them. Returns warnings.
    /// This is for a bundle that is proposed: one that is in force must open in any later release.
    pub fn validate(&self, source: &Source) -> Result<Vec<String>, SettingsError> {
        check_schemas(&self.project, source)?;
        let sets = [Some(&self.policies), self.shadow.as_ref()].into_iter().flatten();
        Ok(sets.map(|set| set.validate(&self.project)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn decide(&self, input: &DecisionInput, subject: &str) -> Decision {
        self.decide_with(&self.policies, input, subject)
    }

    /// The action that these rules derive from a recorded one's capability and arguments.
    pub fn action_again(&self, recorded: &Action) -> Result<Action, Refusal> {
        let action = self.action(recorded.capability.as_str(), recorded.arguments.text())?;
        Ok(Action { lookup_for: recorded.lookup_for.clone(), ..action })
    }

    /// What these rules make of an input that was recorded under others, before any approval.
    pub fn decide_again(&self, input: &DecisionInput, subject: &str) -> Decision {
        match self.action_again(&input.action) {
            Ok(action) => {
                self.decide(&DecisionInput { action, approval: None, ..input.clone() }, subject)
            }
            Err(reason) => Decision::Deny(reason),
        }
    }

    /// What the policies in force and the candidates each make of a call, before any approval. `None` without candidates.
    pub fn compare(&self, input: &DecisionInput, subject: &str) -> Option<Comparison> {
        let candidates = self.shadow.as_ref()?;
        let input = DecisionInput { approval: None, ..input.clone() };
        let verdict = |policies| Verdict::from(&self.decide_with(policies, &input, subject));
        Some(Comparison { in_force: verdict(&self.policies), candidate: verdict(candidates) })
    }

    /// Empty if the policies of `next` are shown to allow nothing more, and to ask for nothing less.
    pub fn widened_by(&self, next: &Self) -> Vec<String> {
        self.policies.widenings(&next.policies, self.project.review.as_ref().map(|it| &it.role))
    }

    /// How many policies are in force, and how many are candidates.
    pub fn count(&self) -> (usize, usize) {
        (self.policies.count(), self.shadow.as_ref().map_or(0, Policies::count))
    }

    /// A policy's file and line, and on the following lines its text.
    pub fn quote(&self, rule: &str) -> Option<String> {
        self.policies.quote(rule)
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    pub fn version(&self) -> Digest {
        self.version
    }
}
