//! `surety audit erase`, `prune` and `hold`.

use surety_base::{Name, Timestamp};
use surety_cli::failure::Result;
use surety_cli::output::{Output, or_dash, table};
use surety_client::Client;
use surety_protocol::api::audit::{Erased, ErasureRequest, HoldRequest, LegalHolds};

#[derive(clap::Args)]
pub(crate) struct Person {
    subject: String,
    /// The issuer that knows them [default: your own]
    #[arg(long, value_name = "NAME")]
    issuer: Option<Name>,
}

#[derive(clap::Args)]
pub(crate) struct Prune {
    /// Such as 2026-01-31T00:00:00Z
    #[arg(long, value_name = "TIME")]
    ended_before: Timestamp,
}

#[derive(clap::Args)]
pub(crate) struct Hold {
    #[arg(required_unless_present = "everyone")]
    subject: Option<String>,
    /// The whole tenant
    #[arg(long, conflicts_with = "subject")]
    everyone: bool,
    /// The issuer that knows them [default: your own]
    #[arg(long, value_name = "NAME")]
    issuer: Option<Name>,
    /// Such as a case number
    #[arg(long)]
    reason: Option<String>,
    /// End the hold
    #[arg(long)]
    lift: bool,
}

impl From<Person> for ErasureRequest {
    fn from(Person { subject, issuer }: Person) -> Self {
        Self::Person { subject, issuer }
    }
}

impl From<Prune> for ErasureRequest {
    fn from(prune: Prune) -> Self {
        Self::EndedBefore(prune.ended_before)
    }
}

impl From<Hold> for HoldRequest {
    fn from(Hold { subject, issuer, reason, lift, .. }: Hold) -> Self {
        Self { subject, issuer, reason, lift }
    }
}

pub(super) async fn execute(
    client: &Client,
    request: &ErasureRequest,
    output: Output,
) -> Result<()> {
    let mut total = Erased { runs: 0, kept: 0, done: false };
    while !total.done {
        let batch = client.erase(request).await?;
        total = Erased { runs: total.runs + batch.runs, ..batch };
    }
    let name = if matches!(request, ErasureRequest::Person { .. }) {
        "the person's name and "
    } else {
        ""
    };
    if total.kept > 0 {
        output.narrate(&format!("Kept {} runs that have an unknown outcome, or in which somebody under a hold took part.", total.kept));
    }
    output.result(&total, || {
        format!(
            "Erased {name}the data of {} runs. Backups, exports and receipts keep their copies.",
            total.runs
        )
    });
    Ok(())
}

pub(super) fn show_holds(all: &LegalHolds, output: Output) {
    output.result(all, || {
        let rows = all.holds.iter().map(|it| {
            [
                it.subject.as_ref().map_or("everyone".to_owned(), |it| format!("{it:?}")),
                it.since.to_string(),
                or_dash(it.reason.as_ref()),
            ]
        });
        if all.holds.is_empty() {
            "There is no legal hold.".to_owned()
        } else {
            table(["ON", "SINCE", "REASON"], rows, None)
        }
    });
}
