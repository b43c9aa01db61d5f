//! `surety audit receipt`.

use std::path::{Path, PathBuf};

use serde_json::json;
use surety_base::{Code, Name, RunId};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::NewFile;
use surety_cli::output::Output;
use surety_client::Client;
use surety_protocol::api::audit::{LedgerQuery, Witnessing};

use super::{each, warn_of_lacking};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required_unless_present = "conversation")]
    run: Option<RunId>,
    /// Write a receipt for each run of this conversation, into a folder. It takes an auditor or an admin
    #[arg(long, value_name = "ID", conflicts_with = "run")]
    conversation: Option<Name>,
    /// [default: RUN.receipt.json, or the folder ID.receipts]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(serde::Deserialize)]
struct File {
    receipt: Body,
}

#[derive(serde::Deserialize)]
struct Body {
    #[serde(default)]
    witnessing: Witnessing,
}

pub(super) async fn execute(
    client: &Client,
    Args { run, conversation, out, force }: Args,
    output: Output,
) -> Result<()> {
    let check = |file: &dyn std::fmt::Display| {
        format!("surety audit verify {file} --key \"$(surety audit key)\"")
    };
    if let Some(run) = run {
        let out = out.unwrap_or_else(|| format!("{run}.receipt.json").into());
        write(client, &run, &out, force).await?;
        output.result(&json!({"run": run, "out": out.to_string_lossy()}), || {
            format!("Wrote {}. Check it with: {}", out.display(), check(&out.display()))
        });
    } else if let Some(id) = conversation {
        let (folder, runs) =
            (out.unwrap_or_else(|| format!("{id}.receipts").into()), runs_of(client, &id).await?);
        for run in &runs {
            write(client, run, &in_folder(&folder, run), force).await?;
        }
        output.result(
            &json!({"conversation": id, "runs": runs, "out": folder.to_string_lossy()}),
            || {
                format!(
                    "Wrote {} receipts into {}. Check them with: {}",
                    runs.len(),
                    folder.display(),
                    check(&folder.display())
                )
            },
        );
    }
    Ok(())
}

pub(super) fn in_folder(folder: &Path, run: &RunId) -> PathBuf {
    folder.join(format!("{run}.receipt.json"))
}

pub(super) async fn write(client: &Client, run: &RunId, path: &Path, force: bool) -> Result<()> {
    let receipt = client.receipt(run).await?;
    let File { receipt: Body { witnessing } } =
        serde_json::from_str(&receipt).map_err(Failure::unavailable)?;
    NewFile::at(path, force)?.finish_with(receipt).inspect(|()| warn_of_lacking(&witnessing, path))
}

async fn runs_of(client: &Client, conversation: &Name) -> Result<Vec<RunId>> {
    let (kind, mut runs) = ("delegation".parse().ok(), Vec::new());
    let query = LedgerQuery {
        conversation: Some(conversation.clone()),
        kind,
        public_only: true,
        ..LedgerQuery::default()
    };
    each(client, query, |opened| runs.extend(opened.entry.run)).await?;
    match runs.is_empty() {
        true => Err(Failure::new(
            Code::NotFound,
            format!("no run belongs to the conversation `{conversation}`"),
        )),
        false => Ok(runs),
    }
}
