//! `surety tools import`. It writes capabilities into `surety.toml`, where they do nothing until a purpose lists them and a policy permits them.

mod openapi;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use surety_client::mcp::{Session, transport};
use surety_client::outside;
use surety_policy::Rules;
use surety_protocol::bundle::Bundle;
use surety_protocol::project::{PROJECT_FILE, Project};
use surety_protocol::settings::{SecretSource, Source, suggestion};
use surety_protocol::tool::pin;
use surety_protocol::{CapabilityName, Code, Digest, Name};
use toml_edit::{DocumentMut, Item, Table};
use url::Url;

use super::agent::unified;
use super::mcp::MAX_MESSAGE_BYTES;
use crate::failure::{Exit, Failure, Result};
use crate::files::{read_secret, read_source, read_text, write_public, wrong};
use crate::output::{Output, listed, notice, one_line};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add a service's tools to a project, or review how they have changed
    Import(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An MCP server's address, or an OpenAPI 3 file in JSON or YAML
    source: String,
    /// The service's name, with which its capabilities' names start
    #[arg(long)]
    service: Name,
    /// The folder that holds `surety.toml`
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Only this tool or operation [default: those imported before, or else all]
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Take the changes that were shown with this code, and no others
    #[arg(long, value_name = "CODE")]
    accept: Option<String>,
    /// A bearer token for the MCP server: `env:NAME` or `file:PATH`
    #[arg(long, value_name = "SOURCE")]
    bearer: Option<String>,
    /// Certificates that replace the system's roots for the MCP server
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,
}

/// What a source offers.
struct Catalogue {
    url: Option<Url>,
    tools: Vec<Found>,
    /// Each with its reason.
    skipped: Vec<String>,
}

struct Found {
    name: String,
    /// The settings that come from the source. The others are the project's own, and no import changes them.
    pinned: Vec<(&'static str, Value)>,
    only_reads: bool,
}

#[derive(Default, serde::Serialize)]
struct Report {
    added: Vec<CapabilityName>,
    /// Each with its diff.
    changed: Vec<(CapabilityName, String)>,
    /// Imported before, and no longer offered.
    gone: Vec<CapabilityName>,
    skipped: Vec<String>,
    /// What `--accept` takes.
    review: String,
    written: bool,
}

pub(crate) async fn execute(Command::Import(args): Command, output: Output) -> Result<Exit> {
    let path = args.dir.join(PROJECT_FILE);
    let source = read_source(&path)?;
    let (project, mut document) =
        (Project::parse(&source)?, source.text().parse::<DocumentMut>().map_err(wrong(&path))?);
    let catalogue =
        match Url::parse(&args.source).ok().filter(|url| url.scheme().starts_with("http")) {
            Some(url) => tokio::time::timeout(PATIENCE, list_mcp(url, &args))
                .await
                .map_err(|_| Failure::unavailable("the MCP server did not answer in time"))??,
            None => openapi::read(&read_text(Path::new(&args.source))?)
                .map_err(wrong(Path::new(&args.source)))?,
        };
    if !project.services.contains_key(&args.service) {
        let service = table(&mut document, "services", args.service.as_str())?;
        service.extend(catalogue.url.iter().map(|url| ("url", toml_edit::value(url.as_str()))));
    }
    let mut report = args.merge(catalogue, &project, &mut document)?;
    let text = document.to_string();
    Project::parse(&Source::new(format!("{} as it would be", path.display()), &text))?;
    report.review = format!("{:.16}", Digest::of(&text).to_hex());
    let is_accepted = report.changed.is_empty()
        || args
            .accept
            .as_ref()
            .is_some_and(|code| code.trim().eq_ignore_ascii_case(&report.review));
    report.written = is_accepted && text != source.text();
    if report.written {
        write_public(&path, text)?;
    }
    report.skipped.iter().for_each(|why| notice(&format!("warning: left out {}", one_line(why))));
    output.result(&report, || report.describe());
    if is_accepted {
        return Ok(Exit::Done);
    }
    notice(&format!(
        "{}: nothing was written. To take these changes, add `--accept {}`",
        Code::ToolChanged,
        report.review
    ));
    Ok(Exit::Waiting)
}

async fn list_mcp(url: Url, args: &Args) -> Result<Catalogue> {
    let client =
        outside::client(&url, args.server_ca.as_deref().map(read_text).transpose()?.as_deref())?;
    let mut like = client.post(url.clone());
    if let Some(source) = args.bearer.clone() {
        let source =
            SecretSource::try_from(source).map_err(|why| Failure::usage(why).within("--bearer"))?;
        like = like.bearer_auth(read_secret(&source, Path::new("."))?.expose());
    }
    let session =
        Session::open(transport(client, &like.build().map_err(Failure::usage)?, MAX_MESSAGE_BYTES))
            .await?;
    let found = |tool: rmcp::model::Tool| {
        let pin = pin(&json!(tool)).map_err(Failure::unavailable)?;
        let pinned = vec![
            ("description", json!(tool.description)),
            ("mcp", json!({"tool": tool.name, "pin": pin})),
            ("arguments", schema_text(&json!(tool.input_schema))),
        ];
        // This only drafts `effect`, which a person reviews. No later import changes it.
        let only_reads = tool.annotations.and_then(|it| it.read_only_hint) == Some(true);
        Ok(Found { name: tool.name.into_owned(), pinned, only_reads })
    };
    Ok(Catalogue {
        url: Some(url),
        tools: session.tools().await?.into_iter().map(found).collect::<Result<_>>()?,
        skipped: Vec::new(),
    })
}

impl Args {
    fn merge(
        &self,
        catalogue: Catalogue,
        project: &Project,
        document: &mut DocumentMut,
    ) -> Result<Report> {
        let offered = || catalogue.tools.iter().map(|tool| tool.name.as_str());
        if let Some(unknown) = self.tools.iter().find(|name| offered().all(|known| known != *name))
        {
            return Err(Failure::new(
                Code::NotFound,
                format!("there is no tool `{unknown}`: {}", suggestion(unknown, offered())),
            ));
        }
        let own = project
            .capabilities
            .iter()
            .filter(|(_, it)| it.service.as_ref() == Some(&self.service));
        let mut before: BTreeSet<_> = own.map(|(name, _)| name.clone()).collect();
        let (is_first, mut seen) = (before.is_empty(), BTreeSet::new());
        let mut report = Report { skipped: catalogue.skipped, ..Report::default() };
        for Found { name: original, pinned, only_reads } in catalogue.tools {
            let plain = original.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let name = format!("{}.{plain}", self.service).parse::<CapabilityName>().ok();
            let Some(name) = name.filter(|name| {
                seen.insert(name.clone())
                    && (before.contains(name) || !project.capabilities.contains_key(name))
            }) else {
                report.skipped.push(format!(
                    "{original}: its name is taken, or over 64 characters with the service's"
                ));
                continue;
            };
            let is_known = before.remove(&name);
            if !(self.tools.contains(&original)
                || (self.tools.is_empty() && (is_first || is_known)))
            {
                continue;
            }
            if let Err(why) = check_alone(&pinned) {
                report.skipped.push(format!("{original}: {why}"));
                continue;
            }
            let table = table(document, "capabilities", name.as_str())?;
            let old = table.to_string();
            if !is_known {
                let (effect, risk) = if only_reads { ("read", "R1") } else { ("once", "R2") };
                table.extend(
                    [("service", self.service.as_str()), ("effect", effect), ("risk", risk)]
                        .map(|(key, text)| (key, toml_edit::value(text))),
                );
                table.insert("resources", toml_edit::value(toml_edit::Array::new()));
            }
            for (key, value) in pinned {
                match as_toml(&value) {
                    Some(value) => drop(table.insert(key, value.into())),
                    None => drop(table.remove(key)),
                }
            }
            match table.to_string() {
                _ if !is_known => report.added.push(name),
                new if new != old => report.changed.push((name, unified(&old, &new))),
                _ => {}
            }
        }
        report.gone = before.into_iter().collect();
        Ok(report)
    }
}

impl Report {
    fn describe(&self) -> String {
        let changes = self.changed.iter().map(|(name, diff)| format!("changed {name}:\n{diff}"));
        let added = (self.written && !self.added.is_empty()).then(|| {
            let next = "Read each one's description and schema, and set its `risk`, `effect` and `resources`. Then list it in a purpose, and permit it in a policy.";
            format!("added   {}\n{next}\n", listed(&self.added))
        });
        let gone =
            (!self.gone.is_empty()).then(|| format!("no longer offered: {}\n", listed(&self.gone)));
        Some(changes.chain(gone).chain(added).collect::<String>())
            .filter(|text| !text.is_empty())
            .unwrap_or("Nothing has changed.".to_owned())
    }
}

/// So that one tool which no project could hold spoils no other.
fn check_alone(pinned: &[(&str, Value)]) -> std::result::Result<(), String> {
    let settings =
        pinned.iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", as_toml(value)?)));
    let head = "services.it.url = 'https://service.invalid'\n[capabilities.it]\nservice = 'it'\nrisk = 'R2'\nresources = []\n";
    let mut bundle = Bundle::default();
    bundle.insert(PROJECT_FILE, &format!("{head}{}", settings.collect::<String>()));
    Rules::compile(&bundle).map(drop).map_err(|why| why.message().to_owned())
}

/// `[group.name]`, made if there is none.
fn table<'a>(document: &'a mut DocumentMut, group: &str, name: &str) -> Result<&'a mut Table> {
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let found = document
        .entry(group)
        .or_insert(Item::Table(implicit))
        .as_table_mut()
        .and_then(|all| all.entry(name).or_insert(toml_edit::table()).as_table_mut());
    found.ok_or_else(|| Failure::usage(format!("`{group}` is written inline in {PROJECT_FILE}: write it as `[{group}.\"{name}\"]` tables")))
}

/// As text, since a schema may hold nulls.
fn schema_text(schema: &Value) -> Value {
    format!("{schema:#}\n").into()
}

fn as_toml(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::String(text) => Some(text.as_str().into()),
        Value::Array(items) => Some(items.iter().filter_map(as_toml).collect()),
        Value::Object(members) => {
            Some(members.iter().filter_map(|(key, member)| Some((key, as_toml(member)?))).collect())
        }
        _ => None,
    }
}
