//! `surety changes`.

use serde_json::json;
use surety_base::Digest;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::{Output, labelled, one_line, or_dash, table};
use surety_protocol::api::review::{Effect, ProposedChange, RecentDecisions};

use crate::commands::revoke::describe_target;
use crate::connection::Connected;

pub(crate) type Args = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The changes that wait for a second person
    List,
    /// Why a change waits, its diff, and the recent decisions that it would have changed
    Show { id: Digest },
    /// Put a change that somebody else proposed in force
    Approve { id: Digest },
    /// Turn a change down, or withdraw your own
    Reject { id: Digest },
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client().await?;
    match args.command {
        Command::List => {
            let changes = client.changes().await?;
            let rows = changes.iter().map(|it| {
                let more = if it.widens.len() > 1 { ", and more" } else { "" };
                [
                    it.id.to_string(),
                    or_dash(it.by.as_ref()),
                    it.at.to_string(),
                    or_dash(it.widens.first()) + more,
                ]
            });
            output.result(&json!({"changes": changes}), || {
                table(["ID", "BY", "SINCE", "WHY IT WAITS"], rows, None)
            });
        }
        Command::Show { id } => {
            let shown = client.change(id).await?;
            output.result(&shown, || {
                let lifts = shown.lifts.iter().flat_map(|it| {
                    [
                        ("lifts", format!("{}, revoked at {}", describe_target(it), it.at)),
                        ("reason", or_dash(it.reason.as_ref())),
                    ]
                });
                let warnings = shown.warnings.iter().map(|it| ("warning", it.clone()));
                let effect = labelled(lifts.chain(warnings)) + &describe_effect(&shown.effect);
                format!(
                    "{}{effect}\nTo put it in force: surety changes approve {id}",
                    describe(&shown.change)
                )
            });
        }
        Command::Approve { id } => {
            let change = client.approve_change(id).await?;
            output.result(&change, || format!("{}Approved. It is in force.", describe(&change)));
        }
        Command::Reject { id } => {
            let change = client.reject_change(id).await?;
            output
                .result(&change, || format!("{}Rejected. Nothing has changed.", describe(&change)));
        }
    }
    Ok(Exit::Done)
}

fn describe(ProposedChange { by, at, expires, widens, .. }: &ProposedChange) -> String {
    let proposed = ("by", format!("{}, at {at}. It lapses at {expires}", or_dash(by.as_ref())));
    labelled([proposed].into_iter().chain(widens.iter().map(|it| ("widens", it.clone()))))
}

pub(crate) fn describe_effect(Effect { diffs, decisions }: &Effect) -> String {
    let diffs = diffs.iter().map(|it| format!("\n=== {}\n{}", one_line(&it.file), it.diff));
    let decisions = decisions.iter().map(|RecentDecisions { compared, differing, examples }| {
        let each = examples.iter().map(|it| {
            let call =
                format!("{}, in the run {}, at {}", it.capability, or_dash(it.run.as_ref()), it.at);
            labelled([("call", &call), ("in force", &it.in_force), ("proposed", &it.proposed)])
        });
        format!(
            "\n{differing} of the last {compared} decisions would have been different.\n{}",
            each.collect::<String>()
        )
    });
    diffs.chain(decisions).collect()
}
