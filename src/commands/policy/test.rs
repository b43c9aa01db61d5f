//! `surety policy test`: the cases in `tests/*.toml`.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use surety_base::settings::Format;
use surety_base::settings::file::read_source;
use surety_base::{Code, Layer, Name, Refusal};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::wrong;
use surety_cli::output::{Output, labelled, listed};
use surety_policy::Verdict;
use surety_project::folder::{ProjectFolder, files};
use surety_protocol::Risk;
use surety_protocol::api::bundle::Folder;

use super::Checked;
use super::scenario::Scenario;

const TEST_FOLDER: Folder = Folder { prefix: "tests/", extension: ".toml" };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, rename = "format")]
    _format: Format,
    case: Vec<toml::Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    given: Scenario,
    expect: Expectation,
}

/// What is left out is not compared.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectation {
    decision: Outcome,
    /// One of the policies that matched, or the rule that denied.
    rule: Option<String>,
    approvers: Option<BTreeSet<Name>>,
    risk: Option<Risk>,
    layer: Option<Layer>,
    code: Option<Code>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Allow,
    Wait,
    Deny,
}

#[derive(Serialize)]
struct Tested {
    name: String,
    passed: bool,
    /// The keys of `expect` that were not met.
    unmet: Vec<&'static str>,
    verdict: Verdict,
}

/// Gives the project back unless one of its tests fails. It need not have any.
pub(crate) fn require_passing_tests(dir: &Path, project: ProjectFolder) -> Result<ProjectFolder> {
    if files(dir, TEST_FOLDER)?.is_empty() {
        return Ok(project);
    }
    let checked = Checked::of(project)?;
    let cases = run(dir, &checked)?;
    let failed: Vec<_> = cases.iter().filter(|it| !it.passed).map(Tested::failure).collect();
    let message =
        format!("nothing was applied, since the project's tests fail: {}", failed.join("; "));
    if failed.is_empty() {
        Ok(checked.project)
    } else {
        Err(Refusal::new(Code::InvalidProject, message).into())
    }
}

fn run(dir: &Path, checked: &Checked) -> Result<Vec<Tested>> {
    let mut cases = Vec::new();
    for path in files(dir, TEST_FOLDER)? {
        let source = read_source(&path)?;
        for case in source.parse::<File>()?.case {
            let (start, Case { name, given, expect }) = (case.span().start, case.into_inner());
            let verdict = given
                .decide(checked)
                .map_err(|why| Failure::from(source.error_at(start, why)))?
                .verdict;
            let unmet = expect.unmet(&verdict);
            cases.push(Tested { name, passed: unmet.is_empty(), unmet, verdict });
        }
    }
    Ok(cases)
}

pub(super) fn execute(dir: &Path, output: Output) -> Result<Exit> {
    let cases = run(dir, &Checked::load(dir, &[])?)?;
    if cases.is_empty() {
        return Err(wrong(dir)(
            "there is nothing to test: add a `[[case]]` to `tests/policy.toml`",
        ));
    }
    let failed = cases.iter().filter(|case| !case.passed).count();
    let passed = cases.len() - failed;
    let status = if failed == 0 { "passed" } else { "failed" };
    output.result(
        &json!({"status": status, "passed": passed, "failed": failed, "cases": cases}),
        || {
            let lines = cases.iter().map(|case| match case.passed {
                true => ("ok", case.name.clone()),
                false => ("FAILED", case.failure()),
            });
            format!("{}{passed} passed, {failed} failed.", labelled(lines))
        },
    );
    Ok(if failed == 0 { Exit::Done } else { Exit::Refused })
}

impl Tested {
    fn failure(&self) -> String {
        format!("{}: not the expected {}; it is {}", self.name, listed(&self.unmet), self.verdict)
    }
}

impl Expectation {
    fn unmet(&self, verdict: &Verdict) -> Vec<&'static str> {
        let (outcome, terms, reason) = match verdict {
            Verdict::Allow { risk, obligations, .. } => {
                (Some(Outcome::Allow), Some((risk, obligations)), None)
            }
            Verdict::Wait { risk, obligations, .. } => {
                (Some(Outcome::Wait), Some((risk, obligations)), None)
            }
            Verdict::Deny { reason } => (Some(Outcome::Deny), None, Some(reason)),
            Verdict::NeedFact { .. } | Verdict::NeedExternalDecision => (None, None, None),
        };
        let approvers: BTreeSet<_> =
            terms.iter().flat_map(|(_, it)| &it.needs).map(|need| need.role.clone()).collect();
        let met = [
            ("decision", outcome == Some(self.decision)),
            ("rule", self.rule.as_deref().is_none_or(|rule| verdict.rules().contains(&rule))),
            ("approvers", self.approvers.as_ref().is_none_or(|roles| *roles == approvers)),
            ("risk", self.risk.is_none() || self.risk == terms.map(|(risk, _)| *risk)),
            ("layer", self.layer.is_none() || self.layer == reason.and_then(|it| it.layer)),
            ("code", self.code.is_none() || self.code.as_ref() == reason.map(|it| &it.code)),
        ];
        met.into_iter().filter(|(_, met)| !met).map(|(key, _)| key).collect()
    }
}
