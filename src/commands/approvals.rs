//! `surety approvals`, and how any command shows a wait.

use serde_json::json;
use surety_base::{Assurance, WaitId, excerpt};
use surety_cli::failure::{Exit, Result};
use surety_cli::output::{Output, labelled, listed, table};
use surety_protocol::{
    Need, Response, Wait, WaitFilter, WaitKind, WaitPage, WaitQuery, WaitStatus,
};

use super::run::parse_json;
use crate::connection::Connected;
use crate::search;

pub(crate) type Args = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The pending approvals that you asked for or have a role for, riskiest first
    List {
        /// pending, approved, rejected, amended, expired, withdrawn or any. All but pending ones come newest first [default: pending]
        #[arg(long)]
        status: Option<WaitFilter>,
        #[command(flatten)]
        conditions: Box<search::Flags>,
        /// Start after this approval, for the next page
        #[arg(long, value_name = "ID")]
        after: Option<WaitId>,
        /// End before this approval, for the previous page
        #[arg(long, value_name = "ID", conflicts_with = "after")]
        before: Option<WaitId>,
    },
    /// Who asks for what, with every argument in full
    Show { id: WaitId },
    /// Approve these exact arguments, for one use
    Approve {
        id: WaitId,
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Reject this operation on this resource, for the run and its whole tree
    Reject {
        id: WaitId,
        /// For the record: the agent does not get it
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Ask the run's user something, which they answer with `surety runs answer`
    Ask { id: WaitId, question: String },
    /// Replace the arguments, which makes a new action that you cannot approve
    Amend {
        id: WaitId,
        /// All of the new arguments, or `@FILE`
        #[arg(long, value_name = "JSON")]
        arguments: String,
    },
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client().await?;
    let (id, response) = match args.command {
        Command::List { status, conditions, after, before } => {
            let mut query = WaitQuery::default();
            (query.status, query.conditions, query.after, query.before) =
                (status, (*conditions).into(), after, before);
            let mut page = client.search_approvals(&query).await?;
            // The broker opens only so many approvals for one request.
            while page.waits.is_empty() && (page.next.is_some() || page.previous.is_some()) {
                (query.after, query.before) = (page.next, page.previous);
                page = client.search_approvals(&query).await?;
            }
            let json = json!({"approvals": page.waits, "next": page.next, "previous": page.previous, "count": page.count});
            output.result(&json, || table_of(&page, page.previous.as_ref()));
            return Ok(Exit::Done);
        }
        Command::Show { id } => return Ok(report(&client.approval(&id).await?, output)),
        Command::Approve { id, comment } => (id, Response::approve(comment)),
        Command::Reject { id, comment } => (id, Response::reject(comment)),
        Command::Ask { id, question } => (id, Response::ask(question)),
        Command::Amend { id, arguments } => {
            (id, Response::amend(parse_json("--arguments", &arguments)?))
        }
    };
    Ok(report(&client.respond(&id, &response).await?, output))
}

pub(super) fn report(wait: &Wait, output: Output) -> Exit {
    output.result(wait, || describe(wait));
    Exit::Done
}

fn describe(wait: &Wait) -> String {
    let agents: Vec<_> = wait.agents.iter().map(|agent| agent.as_str()).collect();
    let outside = if wait.assurance == Assurance::Gateway {
        "; that is a gateway, and its caller is not attested"
    } else {
        ""
    };
    let simulated = if wait.attestation.simulated { "simulated " } else { "" };
    let mut lines = vec![
        ("id", wait.id.to_string()),
        ("status", wait.status.to_string()),
        ("run", format!("{}, step {}", wait.run, wait.step)),
        ("for", format!("{}, purpose {}", wait.user, wait.purpose)),
        (
            "agent",
            format!(
                "{} {}, on {simulated}{}{outside}",
                agents.join(" > "),
                wait.digest,
                wait.attestation.platform
            ),
        ),
        ("call", format!("{}, risk {}", wait.capability, wait.risk)),
    ];
    lines.extend(wait.preview.iter().map(|line| ("", format!("  {line}"))));
    if wait.kind == WaitKind::Approval {
        lines.push(("needs", format!("{}; {} missing", Need::describe(&wait.needs), wait.missing)));
        lines.push(("rules", listed(&wait.rules)));
    }
    lines.extend(wait.score.iter().map(|score| ("score", score.to_string())));
    lines.push(("expires", wait.expires.to_string()));
    labelled(lines) + &notes(wait) + &next_step(wait)
}

pub(super) fn notes(wait: &Wait) -> String {
    labelled(wait.notes.iter().map(|note| {
        let text = note.text.as_ref().map(|text| format!(": {text:?}")).unwrap_or_default();
        (&note.act, format!("{} {}, at {}{text}", note.by, note.act_in_words(), note.at))
    }))
}

pub(super) fn next_step(wait: &Wait) -> String {
    let Wait { id, run, .. } = wait;
    let answer = |how| format!("surety runs answer {run} --wait {id} {how}");
    let is_asked = wait.notes.last().is_some_and(|note| note.act == "ask");
    let next = match wait.kind {
        _ if wait.status != WaitStatus::Pending => return String::new(),
        WaitKind::Approval if is_asked => answer("--text ANSWER"),
        WaitKind::Approval => format!("surety approvals show|approve|reject {id}"),
        WaitKind::Input => answer("--text TEXT|--value JSON|--decline"),
        WaitKind::Review | WaitKind::Takeover => answer("--accept|--decline"),
        _ => "the user signs in, or an admin runs `surety entitlements renew`".to_owned(),
    };
    labelled([("next", next)])
}

pub(super) fn table_of(page: &WaitPage, previous: Option<&WaitId>) -> String {
    let rows = page.waits.iter().map(|wait| {
        [
            wait.id.to_string(),
            wait.status.to_string(),
            wait.score
                .as_ref()
                .map_or(wait.risk.to_string(), |score| format!("{} {}", wait.risk, score.value)),
            wait.user.clone(),
            wait.expires.to_string(),
            wait.capability.to_string(),
            excerpt(&wait.preview.join(", "), 80),
        ]
    });
    let cursors = [
        previous.map(|id| format!("--before {id}")),
        page.next.as_ref().map(|id| format!("--after {id}")),
    ];
    let rows = table(["ID", "STATUS", "RISK", "FOR", "EXPIRES", "CALL", "ARGUMENTS"], rows, None);
    format!("{}\n{}", rows.trim_end(), search::footer(page.count, cursors))
}
