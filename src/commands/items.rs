//! `surety items`.

use std::path::PathBuf;

use serde_json::json;
use surety_base::{EntryId, excerpt};
use surety_cli::failure::{Exit, Result};
use surety_cli::files::NewFile;
use surety_cli::output::{Output, table};

use crate::connection::Connected;

pub(crate) type Args = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Your items, newest first. With `--json`, each with its sources
    List {
        /// Start before this one, for the next page
        #[arg(long, value_name = "ID")]
        before: Option<EntryId>,
    },
    /// Save an artifact, or a memory's value
    Download {
        id: EntryId,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Erase an item and all that agents made from it, also from the runs that held it
    Forget { id: EntryId },
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client().await?;
    match args.command {
        Command::List { before } => {
            let page = client.items(before.as_ref()).await?;
            let rows = page.items.iter().map(|it| {
                let until = it.unavailable_reason().map_or(it.expires.to_string(), str::to_owned);
                [
                    it.id.to_string(),
                    it.kind.to_string(),
                    it.class.to_string(),
                    until,
                    it.agent.to_string(),
                    excerpt(&it.name, 80),
                ]
            });
            let more = page.next.as_ref().map(|next| format!("items list --before {next}"));
            output.result(&page, || {
                table(["ID", "KIND", "CLASS", "UNTIL", "AGENT", "NAME"], rows, more)
            });
        }
        Command::Download { id, out, force } => {
            let (file, bytes) = (NewFile::at(&out, force)?, client.item_content(&id).await?);
            file.finish_with(&bytes)?;
            output.result(&json!({"out": out.to_string_lossy(), "bytes": bytes.len()}), || {
                format!("Wrote {}.", out.display())
            });
        }
        Command::Forget { id } => {
            let revocation = client.forget_item(&id).await?;
            output.result(&revocation, || {
                format!("Erased {id}, its earlier versions, and what runs made from it.")
            });
        }
    }
    Ok(Exit::Done)
}
