//! `surety audit calls`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use surety_base::{CapabilityName, Code, Digest, PersonId, RunId, Timestamp, random, visible};
use surety_cli::failure::{Failure, Result};
use surety_cli::output::{Output, notice, table};
use surety_client::Client;
use surety_ledger::{CallOutcome, CallRecord, Calls, Event, Names};
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::api::registry::RegistryQuery;
use surety_protocol::authority::resource::ResourcePattern;

use super::impact::check_names;
use super::read::Filter;
use super::{each, receipt};

const HEADER: [&str; 9] = [
    "time",
    "user",
    "agent",
    "capability",
    "resource",
    "amount",
    "currency",
    "approver",
    "outcome",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Of this capability
    #[arg(long, value_name = "NAME")]
    capability: Option<CapabilityName>,
    /// Print CSV, for a spreadsheet. Amounts are in minor units, such as cents
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Draw so many of the calls at random
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// The same seed draws the same sample of the same calls [default: a new one, which is printed]
    #[arg(long, requires = "sample", value_name = "TEXT")]
    seed: Option<String>,
    /// Write the receipt of each listed call's run into this folder
    #[arg(long, value_name = "DIR")]
    receipts: Option<PathBuf>,
    /// Replace receipts that are there already
    #[arg(long, requires = "receipts")]
    force: bool,
}

#[derive(Serialize)]
struct Row {
    time: Timestamp,
    run: RunId,
    step: u32,
    user: String,
    agent: String,
    capability: Option<String>,
    resources: Vec<String>,
    amounts: Vec<Amount>,
    approvers: Vec<String>,
    outcome: CallOutcome,
    status: Option<u16>,
}

#[derive(Serialize)]
struct Amount {
    name: String,
    minor_units: u64,
    currency: Option<String>,
}

/// A misspelt name would otherwise read as "nothing was paid".
async fn check_declared(client: &Client, name: &CapabilityName) -> Result<()> {
    let query = RegistryQuery { capability: Some(name.clone()), ..RegistryQuery::default() };
    if client.registry(&query).await?.agents.is_empty() {
        let why = format!(
            "no call matches, and no agent has the capability `{name}` now: check its spelling"
        );
        return Err(Failure::new(Code::NotFound, why));
    }
    Ok(())
}

pub(super) async fn execute(client: &Client, args: Args, output: Output) -> Result<()> {
    let mut query = LedgerQuery::from(args.filter);
    let pattern = query
        .resource
        .clone()
        .map(ResourcePattern::try_from)
        .transpose()
        .map_err(Failure::usage)?;
    query.resource.take_if(|it| it.contains('*'));
    check_names(client, &query).await?;
    // A vote's entry names no resource, so the two conditions together would not find it.
    query.resource.take_if(|_| query.user.is_some());
    let (Calls { records, runs }, names) = find(client, &query).await?;
    if let Some(name) = &args.capability
        && !records.values().any(|it| it.capability.as_deref() == Some(name.as_str()))
    {
        check_declared(client, name).await?;
    }
    let is_wanted = |call: &CallRecord| {
        let mut resources = call.action.iter().flat_map(|it| &it.resources);
        query.since.is_none_or(|since| since <= call.at)
            && query.until.is_none_or(|until| call.at < until)
            && args
                .capability
                .as_ref()
                .is_none_or(|name| call.capability.as_deref() == Some(name.as_str()))
            && pattern.as_ref().is_none_or(|pattern| resources.any(|id| pattern.matches_folded(id)))
    };
    let name = |person: &PersonId| names.get(person).cloned().unwrap_or_else(|| person.to_string());
    let row = |call: CallRecord| {
        let (user, agent) = runs
            .get(&call.run)
            .map(|(user, agent)| (name(user), agent.to_string()))
            .unwrap_or_default();
        let amenders = call.amenders.iter().map(|it| format!("{} (amended)", name(it)));
        let unexplained =
            call.unexplained.difference(&call.approvers).map(name).filter(|it| *it != user);
        let unexplained = unexplained.map(|it| format!("{it} (approved or asked)"));
        let approvers =
            call.approvers.iter().map(name).chain(unexplained).chain(amenders).collect();
        Row::of(&call, user, agent, approvers)
    };
    let mut rows: Vec<_> = records.into_values().filter(is_wanted).map(row).collect();
    let (matching, mut seed) = (rows.len(), args.seed);
    if let Some(count) = args.sample {
        let seed = seed.get_or_insert_with(|| hex::encode(random::bytes::<8>()));
        rows.sort_by_cached_key(|it| {
            Digest::of_fields(&[
                seed.as_bytes(),
                it.run.as_str().as_bytes(),
                &it.step.to_be_bytes(),
            ])
        });
        rows.truncate(count as usize);
        notice(&format!("Drew {} of {matching} calls, with the seed {seed}.", rows.len()));
    }
    rows.sort_by_key(|it| it.time);
    if let Some(folder) = &args.receipts {
        for run in rows.iter().map(|it| &it.run).collect::<BTreeSet<_>>() {
            receipt::write(client, run, &receipt::in_folder(folder, run), args.force).await?;
        }
    }
    if args.csv {
        return write_csv(&rows).map_err(Failure::unavailable);
    }
    output.result(&json!({"calls": rows, "matching": matching, "seed": seed}), || {
        match rows.is_empty() {
            true => "No call matches.".to_owned(),
            false => table(
                [
                    "TIME",
                    "USER",
                    "AGENT",
                    "CAPABILITY",
                    "RESOURCE",
                    "AMOUNT",
                    "CURRENCY",
                    "APPROVER",
                    "OUTCOME",
                ],
                rows.iter().map(Row::cells),
                None,
            ),
        }
    });
    Ok(())
}

/// A search may find only some of a call's entries. The runs of such calls are read whole.
async fn find(client: &Client, query: &LedgerQuery) -> Result<(Calls, Names)> {
    let (mut found, mut voted) = (Calls::default(), BTreeSet::new());
    let mut names = each(client, query.clone(), |opened| {
        found.note(&opened);
        if let (Event::WaitChange { wait, by: Some(_), .. }, Some(run)) =
            (opened.entry.event, opened.entry.run)
        {
            voted.insert((run, wait));
        }
    })
    .await?;
    let open = found.records.values().filter(|it| it.outcome.is_open()).map(|it| &it.run);
    let all = found.records.keys().map(|(run, _)| run).chain(voted.iter().map(|(run, _)| run));
    // An amendment may have moved a call from another resource.
    let partial: BTreeSet<_> = all
        .filter(|run| query.resource.is_some() || !found.runs.contains_key(*run))
        .chain(open)
        .cloned()
        .collect();
    for run in partial {
        let (mut whole, query) =
            (Calls::default(), LedgerQuery { run: Some(run), ..LedgerQuery::default() });
        names.extend(each(client, query, |opened| whole.note(&opened)).await?);
        whole.records.retain(|key, it| {
            found.records.contains_key(key)
                || it.waits.iter().any(|wait| voted.contains(&(it.run.clone(), wait.clone())))
        });
        found.records.extend(whole.records);
        found.runs.extend(whole.runs);
    }
    Ok((found, names))
}

impl Row {
    fn of(call: &CallRecord, user: String, agent: String, approvers: Vec<String>) -> Self {
        let action = call.action.as_ref();
        let amounts = action.into_iter().flat_map(|action| {
            action.amounts.iter().map(|(name, units)| Amount {
                name: name.to_string(),
                minor_units: *units,
                currency: action.currencies.get(name).map(ToString::to_string),
            })
        });
        Self {
            time: call.at,
            run: call.run.clone(),
            step: call.step,
            capability: call.capability.clone(),
            resources: action
                .iter()
                .flat_map(|it| &it.resources)
                .map(ToString::to_string)
                .collect(),
            amounts: amounts.collect(),
            outcome: call.outcome,
            status: call.status,
            user,
            agent,
            approvers,
        }
    }

    fn cells(&self) -> [String; 9] {
        // A bare number is money, so that a column's sum leaves out a model's tokens.
        let amount = |it: &Amount| match self.amounts.len() == 1
            && it.name != surety_project::model::TOKENS
        {
            true => it.minor_units.to_string(),
            false => format!("{}={}", it.name, it.minor_units),
        };
        let currencies: Vec<_> = self.amounts.iter().filter_map(|it| it.currency.clone()).collect();
        [
            self.time.to_string(),
            self.user.clone(),
            self.agent.clone(),
            self.capability.clone().unwrap_or_default(),
            self.resources.join("; "),
            self.amounts.iter().map(amount).collect::<Vec<_>>().join("; "),
            currencies.join("; "),
            self.approvers.join("; "),
            self.outcome.to_string(),
        ]
    }
}

fn write_csv(rows: &[Row]) -> csv::Result<()> {
    // Some spreadsheets also split at `;`, which would start a new cell inside one that is not quoted.
    let mut out = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(std::io::stdout().lock());
    std::io::Write::write_all(
        &mut std::io::stdout(),
        format!("{}\n", HEADER.join(",")).as_bytes(),
    )?;
    for row in rows {
        let cells = HEADER.into_iter().zip(row.cells());
        out.write_record(cells.map(|(column, cell)| {
            if matches!(column, "time" | "amount") { cell } else { as_text(&cell) }
        }))?;
    }
    Ok(out.flush()?)
}

/// A spreadsheet would run a formula, and would round a long number or read it as a date.
fn as_text(cell: &str) -> String {
    let cell = visible(cell).replace('\n', "\\n");
    let starts_plainly = cell.chars().next().is_none_or(char::is_alphabetic);
    if starts_plainly { cell } else { format!("'{cell}") }
}
