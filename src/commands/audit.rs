//! `surety audit`.

use std::path::PathBuf;

use serde_json::json;

use crate::connection::Connection;
use crate::failure::{Exit, Result};
use crate::files::{NewFile, wrong};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write your tenant's ledger as JSON Lines, with arguments and replies
    Export {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn execute(
    Command::Export { out, connection }: Command,
    output: Output,
) -> Result<Exit> {
    let client = connection.client()?;
    let mut file = NewFile::at(&out)?;
    let (mut entries, mut next) = (0, Some(0));
    while let Some(after) = next {
        let page = client.ledger(None, after).await?;
        for row in &page.entries {
            file.write(&serde_json::to_vec(row).map_err(wrong(&out))?)?;
            file.write(b"\n")?;
        }
        entries += page.entries.len();
        next = page.next;
    }
    file.finish()?;
    output.result(&json!({"out": out.to_string_lossy(), "entries": entries}), || {
        format!("Wrote {entries} entries to {}.", out.display())
    });
    Ok(Exit::Done)
}
