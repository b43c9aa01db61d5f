//! `surety agent`.

use std::path::PathBuf;

use serde_json::json;
use surety_protocol::admin::Installation;

use super::broker::install;
use crate::connection::Connection;
use crate::failure::{Exit, Result};
use crate::output::Output;
use crate::project::load_definition;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the digest that names a definition
    Digest {
        /// The folder that holds `agent.toml`
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Admit a definition at the broker, and make it the one that new runs use
    Release {
        /// The folder that holds `agent.toml`
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Digest { dir } => {
            let definition = load_definition(&dir)?;
            let digest = definition.digest();
            output.result(&json!({"agent": definition.manifest().name, "digest": digest}), || {
                digest.to_string()
            });
            Ok(Exit::Done)
        }
        Command::Release { dir, connection } => {
            let definitions = vec![load_definition(&dir)?.contents().clone()];
            install(
                &connection,
                &Installation { bundle: None, definitions, dry_run: false },
                output,
            )
            .await
        }
    }
}
