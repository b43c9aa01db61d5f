//! Writing what a source offers into a project, and finding what has changed since the last import.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use surety_base::settings::{Source, suggestion};
use surety_base::{CapabilityName, Name};
use surety_protocol::api::bundle::PROJECT_FILE;
use surety_protocol::runtime::http::HttpOperation;
use toml_edit::{DocumentMut, Table};

use super::draft::as_reviewed;
use super::text::{group, schema_text, set_all, table};
use super::{Catalogue, Import, Offered, Report, Request, names};
use crate::Project;
use crate::capability::Capability;
use crate::diff::unified;
use crate::error::{ProjectError, Result};
use crate::provider::ProviderSettings;
use crate::schema::{DEFINITION_PREFIX, Schema, SharedSchemas, references};

/// A service of the catalogue, as the project has it or would get it.
struct ServiceDraft {
    table: Table,
    credential: ProviderSettings,
}

/// The capabilities that earlier imports made, by what they came from.
#[derive(Default)]
struct Earlier<'a> {
    by_tool: BTreeMap<&'a str, Vec<&'a CapabilityName>>,
    by_route: BTreeMap<String, Vec<&'a CapabilityName>>,
}

impl Import<'_> {
    /// Writes the catalogue's tools into `document`, which is the text of the project.
    pub fn merge(&self, mut catalogue: Catalogue, document: &mut DocumentMut) -> Result<Report> {
        self.check_choice(&catalogue)?;
        let services = self.services(&catalogue, document)?;
        let mut earlier = self.earlier(&catalogue, &services, document);
        let is_first = earlier.is_empty();
        let is_wanted = |tool: &String, is_known: bool| {
            self.tools.contains(tool) || (self.tools.is_empty() && (is_first || is_known))
        };
        let mut report = Report::default();
        for (tool, why) in &catalogue.unusable {
            if is_wanted(tool, earlier.by_tool.contains_key(tool.as_str())) {
                report.skipped.push(format!("{tool}: {why}"));
            }
        }
        let shared = Arc::new(std::mem::take(&mut catalogue.schemas));
        let mut taken = self.project.capabilities.keys().map(CapabilityName::tool_name).collect();
        let (mut of_known, mut of_added) = (Vec::new(), Vec::new());
        for tool in &catalogue.tools {
            let known = earlier.take(tool);
            let Some(service) = services.get(&tool.service) else { continue };
            if !is_wanted(&tool.name, !known.is_empty()) {
                continue;
            }
            let alone = Schema::new(tool.arguments.clone(), shared.clone()).self_contained(0);
            let checked = (self.check_schema)(&alone)
                .and_then(|()| tool.check_alone(&service.table, &service.credential, &alone));
            let outcome = match checked {
                Ok(_) if known.is_empty() => {
                    of_added.push(&tool.arguments);
                    self.add(tool, service, &mut taken, document)?.map(|it| report.added.push(it))
                }
                Ok(offered) => {
                    of_known.push(&tool.arguments);
                    report.losses.extend(self.moved(&known, tool, &catalogue));
                    report.changed.extend(self.update(&known, tool, &offered, document)?);
                    Ok(())
                }
                Err(why) => {
                    report.gone.extend(known.into_iter().cloned());
                    Err(why)
                }
            };
            match outcome {
                Ok(()) => report
                    .losses
                    .extend(tool.losses.iter().map(|it| format!("{}: {it}", tool.name))),
                Err(why) => report.skipped.push(format!("{}: {why}", tool.name)),
            }
        }
        // With `--tool`, the service may have tools from other sources too.
        if self.tools.is_empty() {
            report.gone.extend(earlier.into_remaining().cloned());
            report.gone.sort();
            report.gone.dedup();
        }
        if report.added.is_empty() && of_known.is_empty() && report.gone.is_empty() {
            return Err(nothing_imported(&report.skipped));
        }
        self.merge_schemas(&catalogue, &shared, (&of_known, &of_added), document, &mut report)?;
        if !self.project.services.contains_key(self.service) {
            report.notes = catalogue.notes;
        }
        Ok(report)
    }

    /// Writes the shared schemas that the known and the added tools' arguments lead to.
    fn merge_schemas(
        &self,
        catalogue: &Catalogue,
        shared: &SharedSchemas,
        (of_known, of_added): (&[&Value], &[&Value]),
        document: &mut DocumentMut,
        report: &mut Report,
    ) -> Result<()> {
        let in_use = reached(of_known, shared);
        for (name, schema) in reached(&[of_known, of_added].concat(), shared) {
            let losses = catalogue.schema_losses.get(name).into_iter().flatten();
            report.losses.extend(losses.map(|it| format!("schemas.{name}: {it}")));
            let old = self.project.schemas.get(name);
            if old != Some(schema) {
                let text = schema_text(schema);
                if old.is_some() || in_use.contains_key(name) {
                    let diff = unified(&old.map(schema_text).unwrap_or_default(), &text);
                    report.changed.push((format!("schemas.{name}"), diff));
                }
                set_all(group(document, "schemas")?, [(name.as_str(), text.into())]);
            }
        }
        Ok(())
    }

    /// A loss to report, if the source now has the tool at another server than its capabilities use.
    fn moved(
        &self,
        known: &[&CapabilityName],
        tool: &Offered,
        catalogue: &Catalogue,
    ) -> Option<String> {
        let mut services =
            known.iter().filter_map(|it| self.project.capabilities.get(*it)?.service());
        let address =
            catalogue.addresses.get(&tool.service).map(ToString::to_string).unwrap_or_default();
        services
            .any(|it| *it != tool.service)
            .then(|| format!("{}: the document has it at another server: {address}", tool.name))
    }

    fn check_choice(&self, catalogue: &Catalogue) -> Result<()> {
        if self.project.services.get(self.service).is_some_and(|it| it.is_database()) {
            let why = format!("`{}` is a database: name another service", self.service);
            return Err(ProjectError::Edit(why));
        }
        let unusable = catalogue.unusable.iter().map(|(name, _)| name.as_str());
        let offered = catalogue.tools.iter().map(|tool| tool.name.as_str()).chain(unusable);
        match self.tools.iter().find(|name| offered.clone().all(|known| known != *name)) {
            Some(unknown) => Err(ProjectError::NoSuchTool(format!(
                "there is no tool `{unknown}`: {}",
                suggestion(unknown, offered)
            ))),
            None => Ok(()),
        }
    }

    fn services(
        &self,
        catalogue: &Catalogue,
        document: &DocumentMut,
    ) -> Result<BTreeMap<Name, ServiceDraft>> {
        let mut drafts = DocumentMut::new();
        let names: BTreeSet<_> = catalogue.addresses.keys().chain([self.service]).collect();
        for name in &names {
            let own = document.get("services").and_then(|all| all.get(name.as_str()));
            let draft = table(&mut drafts, "services", name.as_str())?;
            match own.and_then(|it| it.clone().into_table().ok()) {
                Some(own) => *draft = own,
                None => set_all(
                    draft,
                    [
                        ("url", json!(catalogue.addresses.get(*name))),
                        ("credential", json!(catalogue.credential)),
                    ],
                ),
            }
        }
        let source = Source::new("the imported service", &drafts.to_string());
        let services = Project::parse(&source)?.services.into_iter().map(|(name, service)| {
            let table = table(&mut drafts, "services", name.as_str())?.clone();
            Ok((name, ServiceDraft { table, credential: service.credential }))
        });
        services.collect()
    }

    fn earlier(
        &self,
        catalogue: &Catalogue,
        services: &BTreeMap<Name, ServiceDraft>,
        document: &DocumentMut,
    ) -> Earlier<'_> {
        let offered: BTreeSet<_> = catalogue.tools.iter().map(|it| it.name.as_str()).collect();
        let mut earlier = Earlier::default();
        for (name, capability) in &self.project.capabilities {
            let Some(op) = capability.service_op().filter(|it| services.contains_key(&it.service))
            else {
                continue;
            };
            let tool = capability.mcp().map(|it| it.tool.as_str()).or(op.imported.as_deref());
            // Format 1 has no `imported`. Its imports wrote their schemas as text, which people seldom do.
            let written = document
                .get("capabilities")
                .and_then(|all| all.get(name.as_str())?.get("arguments"));
            let is_unmarked_import = tool.is_none() && written.is_some_and(|it| it.is_str());
            if let Some(tool) = tool {
                earlier.by_tool.entry(tool).or_default().push(name);
            }
            // An operation that its source has renamed is known by its route.
            if let Some(http) = op.http()
                && (is_unmarked_import || tool.is_some_and(|it| !offered.contains(it)))
            {
                earlier.by_route.entry(route(http)).or_default().push(name);
            }
        }
        earlier
    }

    /// The inner error is why the tool must be left out. `taken` has the names by which models know capabilities.
    fn add(
        &self,
        tool: &Offered,
        service: &ServiceDraft,
        taken: &mut BTreeSet<String>,
        document: &mut DocumentMut,
    ) -> Result<std::result::Result<CapabilityName, String>> {
        let names = names::for_a_capability(self.service.as_str(), &tool.short_name, &tool.name);
        let mut names = names.into_iter().filter_map(|it| it.parse::<CapabilityName>().ok());
        let Some(name) = names.find(|it| taken.insert(it.tool_name())) else {
            return Ok(Err("no name is left for it: give the service a shorter one".to_owned()));
        };
        let services = group(document, "services")?;
        if !services.contains_key(tool.service.as_str()) {
            services.insert(tool.service.as_str(), service.table.clone().into());
        }
        let settings =
            tool.drafted(&service.credential).into_iter().chain(tool.pinned(&tool.arguments));
        set_all(table(document, "capabilities", name.as_str())?, settings);
        Ok(Ok(name))
    }

    /// Returns the diff of each capability that differs from what is `offered`.
    fn update(
        &self,
        known: &[&CapabilityName],
        tool: &Offered,
        offered: &Capability,
        document: &mut DocumentMut,
    ) -> Result<Vec<(String, String)>> {
        let (mut diffs, new) = (Vec::new(), as_reviewed(offered, &tool.arguments));
        let marker = |it: &Capability| it.service_op().and_then(|op| op.imported.clone());
        for (name, own) in
            known.iter().filter_map(|it| self.project.capabilities.get_key_value(*it))
        {
            // The order of a schema's members does not count.
            let is_same = *own.arguments.root() == tool.arguments;
            let old =
                as_reviewed(own, if is_same { &tool.arguments } else { own.arguments.root() });
            let outdated = tool.outdated_in(own);
            let redrafted: String =
                outdated.iter().map(|(key, value)| format!("+{key} = {value}\n")).collect();
            if old != new || marker(own) != marker(offered) {
                let settings = tool.pinned(&tool.arguments).into_iter().chain(outdated);
                set_all(table(document, "capabilities", name.as_str())?, settings);
            }
            diffs
                .extend((old != new).then(|| (name.to_string(), unified(&old, &new) + &redrafted)));
        }
        Ok(diffs)
    }
}

impl<'a> Earlier<'a> {
    fn is_empty(&self) -> bool {
        self.by_tool.is_empty() && self.by_route.is_empty()
    }

    fn into_remaining(self) -> impl Iterator<Item = &'a CapabilityName> {
        self.by_tool.into_values().chain(self.by_route.into_values()).flatten()
    }

    fn take(&mut self, tool: &Offered) -> Vec<&'a CapabilityName> {
        let mut known = self.by_tool.remove(tool.name.as_str()).unwrap_or_default();
        if let Request::Http(http) = &tool.request
            && !self.by_route.is_empty()
            && let Ok(http) = serde_json::from_value(http.clone())
            && let Some(renamed) = self.by_route.remove(&route(&http))
        {
            self.by_tool.values_mut().for_each(|names| names.retain(|it| !renamed.contains(it)));
            known.extend(renamed);
        }
        known
    }
}

fn route(http: &HttpOperation) -> String {
    format!("{} {}", http.method.as_str(), http.path.outline())
}

/// The shared schemas that any of `roots` leads to.
fn reached<'a>(roots: &[&'a Value], shared: &'a SharedSchemas) -> BTreeMap<&'a String, &'a Value> {
    let (mut found, mut pending) = (BTreeMap::new(), roots.to_vec());
    while let Some(schema) = pending.pop() {
        let names =
            references(schema).into_iter().filter_map(|it| it.strip_prefix(DEFINITION_PREFIX));
        for (name, next) in names.filter_map(|name| shared.get_key_value(name)) {
            pending.extend(found.insert(name, next).is_none().then_some(next));
        }
    }
    found
}

fn nothing_imported(skipped: &[String]) -> ProjectError {
    const SHOWN: usize = 5;
    ProjectError::Edit(match skipped.len() {
        0 => format!(
            "nothing was imported into {PROJECT_FILE}: the source has no operations or tools"
        ),
        count => format!(
            "nothing was imported into {PROJECT_FILE}, and {count} left out. {}",
            skipped.iter().take(SHOWN).cloned().collect::<Vec<_>>().join("; ")
        ),
    })
}
