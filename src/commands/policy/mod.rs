//! `surety policy`. It decides with the same code as a broker.

mod explain;
mod recorded;
mod scenario;
mod test;

use std::path::{Path, PathBuf};

use serde_json::json;
use surety_base::Timestamp;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_cli::output::warning;
use surety_policy::Rules;
use surety_project::folder::ProjectFolder;
use surety_project::overrides::Override;
use surety_protocol::api::registry::Report;

use crate::connection::Connection;

pub(crate) use test::require_passing_tests;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Check the policies' syntax, names and types against the capabilities' schemas
    Check {
        /// The folder that holds `surety.toml`
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Change a setting of `surety.toml`, as `broker apply` will be told to
        #[arg(long = "set", value_name = "KEY=VALUE")]
        overrides: Vec<Override>,
    },
    /// Decide each case in the project's `tests` folder, and compare it with what is expected
    Test {
        /// The folder that holds `surety.toml`
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Show why a call would be allowed, wait or be denied, or why a run's calls were
    Explain(Box<explain::Args>),
    /// List the recorded calls that the candidates in `shadow/` would have decided differently
    Shadow {
        #[command(flatten)]
        connection: Connection,
    },
    /// Suggest rules from people's decisions, and name capabilities that were granted and never used
    Report {
        /// In RFC 3339 [default: 30 days ago]
        #[arg(long, value_name = "TIME")]
        since: Option<Timestamp>,
        #[command(flatten)]
        connection: Connection,
    },
}

/// A project whose policies a broker would accept.
struct Checked {
    project: ProjectFolder,
    rules: Rules,
    warnings: Vec<String>,
}

impl Checked {
    fn of(project: ProjectFolder) -> Result<Self> {
        project.bundle.check_size()?;
        let rules = Rules::compile(&project.bundle)?;
        let warnings = rules.validate(&project.source)?;
        Ok(Self { project, rules, warnings })
    }

    fn load(dir: &Path, overrides: &[Override]) -> Result<Self> {
        let checked = Self::of(ProjectFolder::load(dir, overrides)?)?;
        checked.warnings.iter().for_each(warning);
        Ok(checked)
    }
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Check { dir, overrides } => {
            let Checked { project, rules, warnings } = Checked::load(&dir, &overrides)?;
            project.settings.check_addresses(&project.source, true)?;
            let (policies, candidates) = rules.count();
            let document = json!({"status": "valid", "policies": policies, "candidates": candidates, "warnings": warnings});
            output.result(&document, || {
                format!("Valid: {policies} policies, and {candidates} candidates in shadow/.")
            });
            Ok(Exit::Done)
        }
        Command::Test { dir } => test::execute(&dir, output),
        Command::Explain(args) => explain::execute(*args, output).await,
        Command::Report { since, connection } => {
            let report = connection.client().await?.report(since).await?;
            output.result(&report, || describe(&report));
            Ok(Exit::Done)
        }
        Command::Shadow { connection } => {
            recorded::shadow(&connection.client().await?, output).await
        }
    }
}

fn describe(Report { since, suggestions, unused }: &Report) -> String {
    let suggestions = suggestions.iter().map(|it| {
        let rule: String = it.rule.iter().map(|rule| format!("{rule}\n")).collect();
        format!(
            "\n`{}` calling `{}`: {} approved, {} rejected. {}\n{rule}",
            it.agent, it.capability, it.approved, it.rejected, it.advice
        )
    });
    let unused = unused.iter().map(|it| {
        format!("\n`{}` had `{}` in {} runs, and never used it.", it.agent, it.capability, it.runs)
    });
    let findings =
        Some(suggestions.chain(unused).collect::<String>()).filter(|text| !text.is_empty());
    format!("Since {since}:{}", findings.as_deref().unwrap_or(" nothing to suggest."))
}
