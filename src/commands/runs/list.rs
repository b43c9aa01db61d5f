//! `surety runs list`.

use surety_base::{RunId, excerpt};
use surety_cli::failure::Result;
use surety_cli::output::{Output, listed, table};
use surety_client::Client;
use surety_protocol::{Run, RunFilter, RunQuery};

use crate::search;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// queued, running, waiting, completed, denied or failed; or rejected, cancelled or revoked
    #[arg(long)]
    status: Option<RunFilter>,
    #[command(flatten)]
    conditions: search::Flags,
    /// Start after this run, for the next page
    #[arg(long, value_name = "RUN")]
    before: Option<RunId>,
    /// End before this run, for the previous page
    #[arg(long, value_name = "RUN", conflicts_with = "before")]
    after: Option<RunId>,
}

pub(super) async fn execute(client: &Client, args: Args, output: Output) -> Result<()> {
    let mut query = RunQuery::default();
    (query.status, query.conditions, query.before, query.after) =
        (args.status, args.conditions.into(), args.before, args.after);
    let mut page = client.search_runs(&query).await?;
    // The broker opens only so many runs for one request.
    while page.runs.is_empty() && (page.next.is_some() || page.previous.is_some()) {
        (query.before, query.after) = (page.next, page.previous);
        page = client.search_runs(&query).await?;
    }
    output.result(&page, || {
        let heading = ["RUN", "STATUS", "CREATED", "AGENT", "PURPOSE", "USER", "WHAT"];
        let cursors = [
            page.previous.as_ref().map(|id| format!("--after {id}")),
            page.next.as_ref().map(|id| format!("--before {id}")),
        ];
        format!(
            "{}\n{}",
            table(heading, page.runs.iter().map(row), None).trim_end(),
            search::footer(page.count, cursors)
        )
    });
    Ok(())
}

fn row(run: &Run) -> [String; 7] {
    let payments = run.payments.iter().map(|it| {
        format!("{} on {} ({})", it.amounts.join(" and "), it.resources.join(", "), it.outcome)
    });
    let mut what: Vec<_> =
        if run.payments.is_empty() { run.resources.clone() } else { payments.collect() };
    what.extend(run.has_more_payments.then(|| "and more".to_owned()));
    [
        run.run.to_string(),
        run.status_word().to_owned(),
        run.created.to_string(),
        run.agent.to_string(),
        run.purpose.to_string(),
        run.user.clone(),
        excerpt(&listed(what), 200),
    ]
}
