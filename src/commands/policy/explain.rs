//! `surety policy explain`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use surety_base::{
    AgentName, CapabilityName, DataClass, Layer, Name, PurposeName, RunId, Timestamp, excerpt,
};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::{Output, labelled, listed};
use surety_client::Client;
use surety_ledger::Private;
use surety_policy::{Counter, DecisionInput, Rules, Verdict};

use super::scenario::{Decided, Scenario};
use super::{Checked, recorded};
use crate::commands::run::{parse_json, parse_object};
use crate::connection::Connection;
use crate::delegation::parse_named;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds `surety.toml`
    #[arg(default_value = ".", conflicts_with = "run")]
    dir: PathBuf,
    /// Explain this run's recorded decisions, under the policies of their time (auditors and admins)
    #[arg(long, conflicts_with = "Imagined", required_unless_present = "capability")]
    run: Option<RunId>,
    #[command(flatten)]
    imagined: Imagined,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "An imagined call, which needs no broker")]
struct Imagined {
    #[arg(long)]
    capability: Option<CapabilityName>,
    /// The call's arguments, or `@FILE`
    #[arg(long, value_name = "JSON")]
    arguments: Option<String>,
    /// The service's reply to a lookup
    #[arg(long = "fact", value_name = "NAME=JSON")]
    facts: Vec<String>,
    /// What a total or limit stands at before the call
    #[arg(long, value_name = "NAME=N", value_parser = parse_named)]
    spent: Vec<(Name, u64)>,
    /// [default: the only one that has the capability]
    #[arg(long)]
    agent: Option<AgentName>,
    /// [default: the only one that has the capability]
    #[arg(long)]
    purpose: Option<PurposeName>,
    /// The user's subject. One of `[dev.users]` brings its roles
    #[arg(id = "subject", long = "user", value_name = "SUBJECT")]
    user: Option<String>,
    /// One of the user's roles
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<Name>,
    /// What is delegated [default: all of the purpose's]
    #[arg(long = "resource", value_name = "RESOURCE")]
    resources: Vec<String>,
    /// The highest class of data that the run has read
    #[arg(long)]
    label: Option<DataClass>,
    /// The time of the call [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

#[derive(Serialize)]
struct Explanation {
    step: Option<u32>,
    #[serde(flatten)]
    verdict: Verdict,
    /// The file, line and text of each policy behind the verdict.
    policies: Vec<String>,
    candidate: Option<Verdict>,
    input: Option<DecisionInput>,
}

pub(super) async fn execute(args: Args, output: Output) -> Result<Exit> {
    if let Some(run) = &args.run {
        let decisions = recorded_decisions(&args.connection.client().await?, run).await?;
        output.result(&json!({"run": run, "decisions": decisions}), || {
            match decisions.as_slice() {
                [] => "The run has made no call.".to_owned(),
                all => all.iter().map(|it| it.describe() + "\n").collect(),
            }
        });
    } else {
        let checked = Checked::load(&args.dir, &[])?;
        let explanation =
            Explanation::of(args.imagined.scenario()?.decide(&checked)?, &checked.rules, None);
        output.result(&explanation, || explanation.describe());
    }
    Ok(Exit::Done)
}

/// Each is made again from its recorded input and bundle.
async fn recorded_decisions(client: &Client, id: &RunId) -> Result<Vec<Explanation>> {
    let (mut records, mut bundles, mut decisions) = (Vec::new(), BTreeMap::new(), Vec::new());
    recorded::each(client, Some(id), |record| records.push(record)).await?;
    let run = client.run(id).await?;
    for record in records {
        let rules = match bundles.entry(record.bundle) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Rules::compile(&client.bundle(record.bundle).await?)?),
        };
        let decided = match record.private {
            Private::Decision { input, reason, shadow } => {
                let verdict = reason.map_or_else(
                    || (&rules.decide(&input, &run.user)).into(),
                    |reason| Verdict::Deny { reason },
                );
                Decided { input: Some(*input), verdict, candidate: shadow.map(|it| it.candidate) }
            }
            Private::Unreadable { reason, .. } => {
                Decided { input: None, verdict: Verdict::Deny { reason }, candidate: None }
            }
            _ => continue,
        };
        decisions.push(Explanation::of(decided, rules, Some(record.call.step)));
    }
    Ok(decisions)
}

impl Imagined {
    fn scenario(self) -> Result<Scenario> {
        let facts = self.facts.iter().map(|fact| {
            let named = fact
                .split_once('=')
                .and_then(|(name, reply)| Some((name.trim().parse().ok()?, reply)));
            let (name, reply) = named
                .ok_or_else(|| Failure::usage("write `--fact` as NAME=JSON, or NAME=@FILE"))?;
            Ok((name, parse_json("--fact", reply)?))
        });
        let mut scenario = Scenario {
            capability: self.capability,
            arguments: parse_object("--arguments", self.arguments.as_deref().unwrap_or("{}"))?,
            facts: facts.collect::<Result<_>>()?,
            spent: self.spent.into_iter().collect(),
            agent: self.agent,
            purpose: self.purpose,
            user: self.user,
            roles: (!self.roles.is_empty()).then(|| self.roles.into_iter().collect()),
            label: self.label,
            at: self.at,
            ..Scenario::default()
        };
        scenario.delegation.resources = self.resources;
        Ok(scenario)
    }
}

impl Explanation {
    fn of(
        Decided { input, verdict, candidate }: Decided,
        rules: &Rules,
        step: Option<u32>,
    ) -> Self {
        let is_a_setting =
            matches!(&verdict, Verdict::Deny { reason } if reason.layer != Some(Layer::Policy));
        let policies = verdict
            .rules()
            .into_iter()
            .filter(|_| !is_a_setting)
            .filter_map(|rule| rules.quote(rule))
            .collect();
        Self { step, verdict, policies, candidate, input }
    }

    fn describe(&self) -> String {
        let mut lines: Vec<_> = self.step.iter().map(|step| ("step", step.to_string())).collect();
        lines.extend(self.input.iter().flat_map(circumstances));
        if let Verdict::Allow { risk, .. } | Verdict::Wait { risk, .. } = self.verdict {
            lines.push(("risk", risk.to_string()));
        }
        lines.push(("decision", self.verdict.to_string()));
        lines.extend(self.candidate.iter().map(|verdict| ("shadow", verdict.to_string())));
        for policy in &self.policies {
            let labels = ["policy"].into_iter().chain(std::iter::repeat(""));
            lines.extend(labels.zip(policy.lines().map(|line| line.trim_end().to_owned())));
        }
        labelled(lines)
    }
}

fn circumstances(input: &DecisionInput) -> Vec<(&'static str, String)> {
    let action = &input.action;
    let lookup = action.lookup_for.as_ref().map(|call| format!(", a lookup for {call}"));
    let totals = input.spent.iter().filter(|it| matches!(it.charge.counter, Counter::Total { .. }));
    let totals = totals
        .map(|it| format!("{} {} + {}", it.charge.counter.name(), it.before, it.charge.amount));
    let mut lines = vec![
        (
            "call",
            format!(
                "{} {}{}",
                action.capability,
                excerpt(action.arguments.text(), 500),
                lookup.unwrap_or_default()
            ),
        ),
        ("touches", listed(&action.resources)),
        (
            "by",
            format!(
                "{}, purpose {}, label {}",
                input.agent.name, input.delegation.purpose, input.label
            ),
        ),
        ("roles", listed(&input.user.roles)),
        ("totals", listed(totals)),
    ];
    lines.extend(
        input.facts.iter().map(|(name, reply)| ("fact", format!("{name} {}", excerpt(reply, 500)))),
    );
    lines.extend(input.approval.iter().map(|approval| ("approval", approval.id.to_string())));
    lines
}
