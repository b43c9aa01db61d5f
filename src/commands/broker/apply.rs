//! `surety broker apply`.

use std::path::PathBuf;

use surety_base::Name;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::warning;
use surety_cli::output::{Output, one_line};
use surety_client::Client;
use surety_project::folder::ProjectFolder;
use surety_project::overrides::Override;
use surety_protocol::api::admin::{Difference, Installation};

use crate::commands::agent::upload;
use crate::commands::changes::describe_effect;
use crate::commands::policy::require_passing_tests;
use crate::connection::Connection;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds `surety.toml`
    dir: PathBuf,
    /// Check everything and show what a reviewer would see, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// A platform profile that is kept outside the project's `profiles` folder
    #[arg(long = "profile", value_name = "FILE")]
    profiles: Vec<PathBuf>,
    /// Change a setting of `surety.toml`, like `services.payments.url=https://...`
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<Override>,
    /// Accept that this total, or the limits on this amount, start again from zero
    #[arg(long = "reset-total", value_name = "NAME")]
    reset_totals: Vec<Name>,
    /// Accept that this profile, which is in force, is removed
    #[arg(long = "drop-profile", value_name = "NAME")]
    drop_profiles: Vec<Name>,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let project = ProjectFolder::load(&args.dir, &args.overrides)?;
    let mut project = require_passing_tests(&args.dir, project)?;
    args.profiles.iter().try_for_each(|path| project.add_profile(path))?;
    let mut installation = project.installation(args.dry_run);
    installation.reset_totals.extend(args.reset_totals);
    installation.drop_profiles.extend(args.drop_profiles);
    let client = args.connection.client().await?;
    if !args.dry_run {
        upload(&client, &project.definitions, &project.pieces).await?;
    }
    install(&client, &installation, output).await
}

pub(crate) async fn install(
    client: &Client,
    installation: &Installation,
    output: Output,
) -> Result<Exit> {
    let installed = client.install(installation).await?;
    installed.warnings.iter().for_each(warning);
    output.result(&installed, || {
        let widens = installed.widens.iter().flatten();
        let review: String =
            widens.map(|it| format!("It needs a second person: {}.\n", one_line(it))).collect();
        let effect = installed.effect.as_ref().map(describe_effect).unwrap_or_default();
        let changes = installed.changes.iter().map(|change| describe_change(change) + "\n");
        let verdict = match (installed.applied, installed.changes.is_empty()) {
            (true, _) => "Applied. The policy version is",
            (false, true) => "Nothing differs. The policy version is",
            (false, false) => "This was a dry run. The policy version would be",
        };
        format!(
            "{}{effect}{review}{verdict} {}.",
            changes.collect::<String>(),
            installed.policy_version
        )
    });
    Ok(Exit::Done)
}

pub(crate) fn describe_change(change: &Difference) -> String {
    match change {
        Difference::Added { file } => format!("add      {file}"),
        Difference::Changed { file } => format!("change   {file}"),
        Difference::Removed { file } => format!("remove   {file}"),
        Difference::Released { agent, digest } => format!("release  {agent} {digest}"),
    }
}
