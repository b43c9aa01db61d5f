//! `surety revoke` and `surety revocations`.

use std::time::{Duration, Instant};

use surety_base::{Name, RevocationId};
use surety_cli::duration::parse_duration;
use surety_cli::failure::{Exit, Result};
use surety_cli::output::{Output, notice, one_line, or_dash, table};
use surety_protocol::{Revocation, RevocationRequest, Scope};

use crate::connection::{Connected, Connection};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// grant, run, agent, digest, workload, subject, connection, capability, tenant or everything
    scope: Scope,
    /// Which one. A grant may be a standing delegation, and a connection is SERVICE or SERVICE/SUBJECT
    id: Option<String>,
    /// The issuer that knows the subject [default: your own]
    #[arg(long, value_name = "NAME")]
    issuer: Option<Name>,
    /// Bar a subject, digest or workload that the broker has never seen
    #[arg(long)]
    unseen: bool,
    /// For the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) type RevocationsArgs = Connected<Command>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// The revocations that are in force and can be lifted
    List {
        /// Start after this one, for the next page
        #[arg(long, value_name = "ID")]
        after: Option<RevocationId>,
    },
    /// Let new work start. What the revocation ended stays ended
    Lift { id: RevocationId },
    /// Each revocation as it was made or lifted, in order
    Feed {
        /// The last sequence number that you have
        #[arg(long, value_name = "N", default_value = "0")]
        after: i64,
        /// How long to wait when there is nothing new
        #[arg(long, default_value = "0", value_parser = parse_duration, value_name = "TIME")]
        timeout: Duration,
    },
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let mut request = RevocationRequest::new(args.scope, args.id);
    (request.issuer, request.reason, request.unseen) = (args.issuer, args.reason, args.unseen);
    let revocation = args.connection.client().await?.revoke(&request).await?;
    if revocation.scope == Scope::Workload {
        notice(
            "note: a restarted runtime has new keys. To keep its machine out, change its profile",
        );
    }
    output.result(&revocation, || {
        let undo = match revocation.scope {
            Scope::Run | Scope::Grant => "That is final.".to_owned(),
            _ => format!(
                "To allow new work again, which may take a second person: surety revocations lift {}",
                revocation.id
            ),
        };
        format!("Revoked: {}. {undo}", describe_target(&revocation))
    });
    Ok(Exit::Done)
}

pub(crate) async fn revocations(args: RevocationsArgs, output: Output) -> Result<Exit> {
    let client = args.connection.client().await?;
    match args.command {
        Command::List { after } => {
            let page = client.revocations(after.as_ref()).await?;
            let rows = page.revocations.iter().map(|it| {
                [
                    it.id.to_string(),
                    it.at.to_string(),
                    describe_target(it),
                    or_dash(it.reason.as_ref()),
                ]
            });
            let more = page.next.as_ref().map(|next| format!("revocations list --after {next}"));
            output.result(&page, || table(["ID", "SINCE", "TARGET", "REASON"], rows, more));
        }
        Command::Lift { id } => {
            let revocation = client.lift(&id).await?;
            output.result(&revocation, || {
                format!("Lifted: {}. What it ended stays ended.", describe_target(&revocation))
            });
        }
        Command::Feed { after, timeout } => {
            let started = Instant::now();
            let page = loop {
                let page = client.feed(after, timeout.saturating_sub(started.elapsed())).await?;
                if !page.events.is_empty() || started.elapsed() >= timeout {
                    break page;
                }
            };
            let rows = page.events.iter().map(|event| {
                let it = &event.revocation;
                let (act, at) = it.lifted.map_or(("revoked", it.at), |at| ("lifted", at));
                [
                    event.sequence.to_string(),
                    at.to_string(),
                    act.to_owned(),
                    it.id.to_string(),
                    describe_target(it),
                ]
            });
            let more = Some(format!("revocations feed --after {}", page.next));
            output.result(&page, || table(["N", "AT", "EVENT", "ID", "TARGET"], rows, more));
        }
    }
    Ok(Exit::Done)
}

pub(crate) fn describe_target(revocation: &Revocation) -> String {
    let subject = revocation.subject.iter().map(|subject| format!("({})", one_line(subject)));
    format!("{} {} {}", revocation.scope, revocation.target, subject.collect::<String>())
        .trim_end()
        .to_owned()
}
