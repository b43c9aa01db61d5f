//! `surety agent`.

mod build;
mod diff;
mod init;
mod list;
mod new;
mod sign;
mod system;
mod tool;
mod upload;

use std::path::PathBuf;

use serde_json::json;
use surety_base::AgentName;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_project::archive::local::LocalPieces;
use surety_project::folder::{load_definition, load_signature, load_with_pieces};
use surety_protocol::api::admin::Installation;

use super::broker::install;
use crate::connection::Connection;

pub(crate) use system::build_outdated;
pub(crate) use upload::upload;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Start an agent from a template, and a project around it if there is none here
    New(new::Args),
    /// Write the manifest for a Python or Node program that you already have
    Init(Folder),
    /// Build an agent's component, or a process agent's archive, with its language's own tools
    Build(Folder),
    /// Print the digest that names a definition
    Digest(Folder),
    /// Show what a definition changes: capabilities, model, prompt, code and packages
    Diff(diff::Args),
    /// Make a publisher's key
    Keygen {
        /// Where the private key goes
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Sign a definition as its publisher
    Sign {
        #[command(flatten)]
        folder: Folder,
        /// `file:PATH` or `env:NAME`
        #[arg(long, value_name = "SOURCE")]
        key: String,
    },
    /// Search the released agents
    List(list::Args),
    /// Print a short-lived Verifiable Credential that says who an attested agent is
    Identity {
        name: AgentName,
        #[command(flatten)]
        connection: Connection,
    },
    /// Admit a definition at the broker, and make it the one that new runs use
    Release {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub(crate) struct Folder {
    /// The folder that holds `agent.toml`
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::New(args) => new::execute(&args, output)?,
        Command::Init(Folder { dir }) => init::execute(&dir, output)?,
        Command::Build(Folder { dir }) => build::execute(&dir, output)?,
        Command::Digest(Folder { dir }) => {
            let definition = load_definition(&dir)?;
            let digest = definition.digest();
            output.result(&json!({"agent": definition.manifest().name, "digest": digest}), || {
                digest.to_string()
            });
        }
        Command::Diff(args) => diff::execute(args, output).await?,
        Command::List(args) => list::execute(args, output).await?,
        Command::Identity { name, connection } => {
            let identity = connection.client().await?.identity(&name).await?;
            output.result(&identity, || identity.credential.clone());
        }
        Command::Keygen { out } => sign::generate_key(&out, output)?,
        Command::Sign { folder, key } => sign::sign(&folder.dir, key, output)?,
        Command::Release { folder: Folder { dir }, connection } => {
            let mut pieces = LocalPieces::default();
            let definition = load_with_pieces(&dir, &mut pieces)?;
            let (definitions, signatures) =
                (vec![definition.contents().clone()], Vec::from_iter(load_signature(&dir)?));
            let client = connection.client().await?;
            upload(&client, &[definition], &pieces).await?;
            return install(
                &client,
                &Installation { definitions, signatures, ..Installation::default() },
                output,
            )
            .await;
        }
    }
    Ok(Exit::Done)
}
