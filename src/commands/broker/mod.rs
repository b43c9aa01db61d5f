//! `surety broker`.

mod apply;
mod database;
mod init;
mod keys;
mod provider;
mod setup;

use std::path::PathBuf;

use futures_util::FutureExt;
use serde_json::json;
use surety_base::settings::file::{folder_of, read_source};
use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_cli::serving::{listen, serve_gracefully};

pub(crate) use apply::{describe_change, install};
pub(crate) use setup::Setup;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Write a broker's settings, and set up its database and keys
    Init(Box<init::Args>),
    /// Serve until stopped
    Serve(SettingsFile),
    /// Install a project and release its agents, as one ledgered change
    Apply(apply::Args),
    /// Rotate each of the broker's keys, while brokers serve
    Keys(keys::Args),
    #[command(flatten)]
    Database(database::Command),
}

#[derive(clap::Args)]
pub(crate) struct SettingsFile {
    /// The broker's settings. Paths in them are relative to this file
    #[arg(long, global = true, default_value = "broker.toml", value_name = "FILE")]
    config: PathBuf,
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Init(args) => init::execute(*args, output).await,
        Command::Serve(file) => serve(file, output).await,
        Command::Keys(args) => keys::execute(args, output).await,
        Command::Database(command) => database::execute(command, output).await,
        Command::Apply(args) => apply::execute(args, output).await,
    }
}

impl SettingsFile {
    fn setup(&self) -> Result<Setup> {
        Setup::read(&read_source(&self.config)?, folder_of(&self.config))
    }
}

async fn serve(file: SettingsFile, output: Output) -> Result<Exit> {
    let setup = file.setup()?;
    let (url, address, environment) =
        (setup.settings.origin(), setup.settings.listen, setup.settings.environment);
    let console = format!("{}{}", setup.settings.console_origin(), surety_console::paths::INBOX);
    let for_console = match setup.settings.console.listen {
        Some(address) => Some(listen(address).await?),
        None => None,
    };
    let broker = setup.open(&file.config).await?;
    let listener = listen(address).await?;
    let ready = || {
        output.result(
        &json!({"url": url, "listen": address, "environment": environment, "console": console}),
        || {
            format!(
                "The {} broker at {url} is listening on {address}. Its console is at {console}.",
                environment.as_str()
            )
        },
    )
    };
    serve_gracefully(|stop| broker.serve(listener, for_console, stop).map(Ok), ready).await
}
