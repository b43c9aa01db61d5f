//! `surety audit`.

mod calls;
mod erase;
mod impact;
mod read;
mod receipt;
mod replay;
mod verify;

use std::path::Path;

use serde_json::json;
use surety_base::RunId;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::{Output, notice};
use surety_client::Client;
use surety_ledger::{Names, Opened};
use surety_protocol::api::audit::{LedgerQuery, Witnessing};

use crate::connection::Connected;

pub(crate) type Args = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write one file that proves what a run did
    Receipt(receipt::Args),
    /// Check receipts or an export, offline
    Verify(verify::Args),
    /// Print the key that verifies your tenant's log
    Key {
        /// The key that signs now, for a witness. It verifies nothing from before the last rotation
        #[arg(long)]
        current: bool,
    },
    /// Print the log's latest signed checkpoint
    Checkpoint,
    /// Write your tenant's whole ledger as JSON Lines, with arguments and replies
    Export(read::Export),
    /// Find entries, newest first
    Search(read::Search),
    /// Print entries as JSON Lines from a cursor, for a SIEM
    Stream(read::Stream),
    /// List the calls of a digest, workload or user, unknown outcomes first
    Impact(Box<read::Filter>),
    /// List calls with their users, approvers and outcomes, or draw a sample of them
    Calls(Box<calls::Args>),
    /// Run the agent again from its journal, with no side effect
    Replay { run: RunId },
    /// Destroy a person's name and the data of their runs
    Erase(erase::Person),
    /// Destroy the data of everyone's old runs
    Prune(erase::Prune),
    /// Keep a person's data, or everyone's, from being erased
    Hold(erase::Hold),
    /// List the legal holds
    Holds,
}

pub(crate) async fn execute(Args { command, connection }: Args, output: Output) -> Result<Exit> {
    let client = || connection.client();
    match command {
        Command::Verify(args) => return verify::execute(&args, output),
        Command::Replay { run } => return replay::execute(&client().await?, &run, output).await,
        Command::Receipt(args) => receipt::execute(&client().await?, args, output).await?,
        Command::Key { current } => {
            let head = client().await?.log_head().await?;
            let key = if current { head.current_key } else { head.key };
            output.result(&json!({"key": key}), || key.clone());
        }
        Command::Checkpoint => client()
            .await?
            .log_head()
            .await
            .map(|head| output.result(&head, || head.checkpoint.clone()))?,
        Command::Export(args) => read::export(&client().await?, &args, output).await?,
        Command::Search(args) => read::search(&client().await?, args, output).await?,
        Command::Stream(args) => read::stream(&client().await?, args).await?,
        Command::Impact(filter) => {
            impact::execute(&client().await?, (*filter).into(), output).await?
        }
        Command::Calls(args) => calls::execute(&client().await?, *args, output).await?,
        Command::Erase(person) => erase::execute(&client().await?, &person.into(), output).await?,
        Command::Prune(prune) => erase::execute(&client().await?, &prune.into(), output).await?,
        Command::Hold(hold) => {
            erase::show_holds(&client().await?.hold(&hold.into()).await?, output)
        }
        Command::Holds => erase::show_holds(&client().await?.holds().await?, output),
    }
    Ok(Exit::Done)
}

fn warn_of_lacking(witnessing: &Witnessing, file: &Path) {
    for witness in &witnessing.lacking {
        let fix = "get the file again once that witness answers the broker";
        notice(&format!("warning: {} has no cosignature from {witness}: {fix}", file.display()));
    }
}

/// Every entry that matches, oldest first. Returns the names of the people in them.
pub(crate) async fn each(
    client: &Client,
    mut query: LedgerQuery,
    mut visit: impl FnMut(Opened),
) -> Result<Names> {
    let mut names = Names::new();
    (query.after, query.limit) = (Some(0), Some(1000));
    while query.after.is_some() {
        let page = client.ledger(&query).await?;
        page.entries.iter().try_for_each(|row| Opened::of(row).map(&mut visit))?;
        query.after = page.next;
        names.extend(page.names);
    }
    Ok(names)
}
