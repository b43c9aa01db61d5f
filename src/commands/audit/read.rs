//! `surety audit search`, `stream` and `export`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use surety_base::settings::Format;
use surety_base::settings::file::read_json;
use surety_base::{Code, Name, RunId};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{NewFile, write_json, wrong};
use surety_cli::output::{Output, notice, or_dash, table};
use surety_client::Client;
use surety_ledger::{LongParts, Opened};
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::{Conditions, DigestPrefix};

const PAUSE_IN_OUTAGE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Filter {
    #[command(flatten)]
    common: crate::search::Flags,
    /// The hash of an attested key, or its first 8 or more digits
    #[arg(long, value_name = "DIGEST")]
    workload: Option<DigestPrefix>,
    #[arg(long)]
    run: Option<RunId>,
    /// Of the runs of this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<Name>,
}

#[derive(clap::Args)]
pub(crate) struct Search {
    #[command(flatten)]
    filter: Box<Filter>,
    /// Such as `grant` or `denial`
    #[arg(long)]
    kind: Option<Name>,
    /// Go on from an earlier page
    #[arg(long, value_name = "POSITION")]
    before: Option<u64>,
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

#[derive(clap::Args)]
pub(crate) struct Stream {
    /// Leave out this many of the first entries
    #[arg(long, value_name = "COUNT")]
    after: Option<u64>,
    /// Keep that count in this file, and go on from it if it exists
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Wait for new entries, through any outage of the broker
    #[arg(long)]
    follow: bool,
    /// Include arguments and replies. No erasure reaches your copies
    #[arg(long)]
    private: bool,
}

#[derive(clap::Args)]
pub(crate) struct Export {
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Give each request to a model as its difference from an earlier one, so that a conversation takes about its own size
    #[arg(long)]
    compact: bool,
}

impl From<Filter> for LedgerQuery {
    fn from(Filter { common, workload, run, conversation }: Filter) -> Self {
        let Conditions { resource, agent, digest, user, issuer, since, until, .. } = common.into();
        Self {
            user,
            issuer,
            agent,
            digest,
            workload,
            run,
            conversation,
            resource,
            since,
            until,
            ..Self::default()
        }
    }
}

pub(super) async fn search(client: &Client, args: Search, output: Output) -> Result<()> {
    let mut query = LedgerQuery {
        kind: args.kind,
        before: args.before.or(Some(u64::MAX)),
        limit: Some(args.limit),
        ..(*args.filter).into()
    };
    let mut page = client.ledger(&query).await?;
    while page.entries.is_empty() && page.next.is_some() {
        query.before = page.next;
        page = client.ledger(&query).await?;
    }
    let opened = page.entries.iter().map(Opened::of).collect::<std::result::Result<Vec<_>, _>>()?;
    output.result(&page, || {
        let rows = opened.iter().zip(&page.entries).map(|(it, row)| {
            [
                it.position.to_string(),
                it.entry.at.to_string(),
                or_dash(it.entry.run.as_ref()),
                or_dash(page.parties(row).map(|it| format!("{} for {}", it.agent, it.user))),
                it.tell(&page.names),
            ]
        });
        let more =
            page.next.map(|next| format!("audit search --before {next}, with the same conditions"));
        if opened.is_empty() {
            "No entry matches.".to_owned()
        } else {
            table(["POSITION", "TIME", "RUN", "WHO", "WHAT"], rows, more)
        }
    });
    Ok(())
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Cursor {
    format: Format,
    /// Its origin, which a recovery changes.
    log: String,
    after: u64,
}

/// The cursor moves only after its lines are out, so a crash repeats some and loses none.
pub(super) async fn stream(client: &Client, args: Stream) -> Result<()> {
    let saved: Option<Cursor> = args.cursor.as_deref().map(read_json).transpose()?.flatten();
    let mut after = saved.as_ref().map(|it| it.after).or(args.after).unwrap_or(0);
    let mut log = saved.map(|it| it.log);
    let wait_ms = if args.follow { 20_000 } else { 0 };
    loop {
        let page = match client
            .ledger(&LedgerQuery {
                after: Some(after),
                limit: Some(1000),
                public_only: !args.private,
                wait_ms,
                ..LedgerQuery::default()
            })
            .await
        {
            Err(error) if args.follow && error.is_temporary() => {
                notice(&format!("warning: {error}"));
                tokio::time::sleep(PAUSE_IN_OUTAGE).await;
                continue;
            }
            page => page?,
        };
        let origin = page.checkpoint.lines().next().unwrap_or_default();
        if log.get_or_insert_with(|| origin.to_owned()) != origin {
            let fix = "delete the cursor, and give `--after` a position from before `surety audit search --kind recovery`";
            return Err(Failure::new(
                Code::Forked,
                format!("the ledger was recovered, or is another one: {fix}"),
            ));
        } else if page.size < after {
            return Err(Failure::new(
                Code::Truncated,
                format!(
                    "the cursor is at {after}, and the ledger has {} entries: it is another ledger, or was rolled back",
                    page.size
                ),
            ));
        }
        let mut out = std::io::stdout().lock();
        let write = |row| {
            serde_json::to_writer(&mut out, row).map_err(Into::into).and_then(|()| writeln!(out))
        };
        page.entries
            .iter()
            .try_for_each(write)
            .and_then(|()| out.flush())
            .map_err(Failure::unavailable)?;
        after = page.next.unwrap_or(page.size);
        args.cursor.iter().try_for_each(|path| {
            write_json(path, &Cursor { format: Format, log: origin.to_owned(), after })
        })?;
        if page.next.is_none() && !args.follow {
            return Ok(());
        }
    }
}

/// As far as the log had got at the start, with that checkpoint on the last line.
pub(super) async fn export(
    client: &Client,
    Export { out, force, compact }: &Export,
    output: Output,
) -> Result<()> {
    let (mut file, head) = (NewFile::at(out, *force)?, client.cosigned_log_head().await?);
    let (mut after, mut long_parts) = (Some(0), compact.then(LongParts::of_an_export));
    while after.is_some_and(|after| after == 0 || after < head.size) {
        let page = client
            .ledger(&LedgerQuery { after, limit: Some(1000), ..LedgerQuery::default() })
            .await?;
        for mut row in page.entries.into_iter().filter(|row| row.position < head.size) {
            if row.position + 1 == head.size {
                (row.checkpoint, row.cosigned) =
                    (Some(head.checkpoint.clone()), head.witnessing.cosigned.clone());
            }
            long_parts.iter_mut().for_each(|parts| parts.shorten(&mut row));
            file.write(&serde_json::to_vec(&row).map_err(wrong(out))?)?;
            file.write(b"\n")?;
        }
        after = page.next;
    }
    file.finish()?;
    super::warn_of_lacking(&head.witnessing, out);
    output.result(&json!({"out": out.to_string_lossy(), "entries": head.size}), || {
        format!("Wrote {} entries to {}.", head.size, out.display())
    });
    Ok(())
}
