//! What an installation would do, for its reviewer and for a dry run.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::{Digest, TenantId};
use surety_ledger::{Event, Opened, Private};
use surety_policy::{Comparison, Rules, Verdict};
use surety_project::diff::unified;
use surety_protocol::Need;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::api::bundle::Bundle;
use surety_protocol::api::definition::DefinitionFiles;
use surety_protocol::api::review::{ChangedDecision, Effect, FileDiff, RecentDecisions};

use super::Installer;
use super::plan::Plan;
use crate::failure::{Result, internal};
use crate::identity::users::{REVIEWER_ROLE, SignedIn};

const MOST_DECISIONS: u32 = 1000;
const MOST_PAGES: usize = 40;
const PAGE: u32 = 250;
const MOST_EXAMPLES: usize = 50;

type Files = BTreeMap<String, Vec<u8>>;

impl Installer {
    pub(super) async fn effect(&self, user: &SignedIn, plan: &Plan<'_>) -> Result<Effect> {
        let tenant = &user.account.tenant;
        let mut before: Files =
            plan.current.iter().flat_map(|it| files_of_bundle(&it.source)).collect();
        let mut after: Files = files_of_bundle(&plan.next.source).collect();
        for (definition, latest) in &plan.releases {
            let name = definition.manifest().name.as_str();
            after.extend(files_of_agent(name, definition.contents()));
            if let Some(latest) = latest {
                let stored = self.releases.artifact(tenant, latest.agent.digest).await?;
                before.extend(files_of_agent(
                    name,
                    &serde_json::from_slice(&stored).map_err(internal)?,
                ));
            }
        }
        let diffs = tokio::task::spawn_blocking(move || diffs(&before, &after)).await?;
        // With trial policies, even a count would let a deployer search the calls' arguments.
        let may_see = user.sees_all() || user.has_role(REVIEWER_ROLE);
        let decisions = match plan.current.as_ref().filter(|_| may_see && plan.changes_files()) {
            Some(current) => {
                Some(self.decide_again(tenant, &current.rules, &plan.next.rules).await?)
            }
            None => None,
        };
        Ok(Effect { diffs, decisions })
    }

    async fn decide_again(
        &self,
        tenant: &TenantId,
        current: &Rules,
        next: &Rules,
    ) -> Result<RecentDecisions> {
        let (head, mut recent) =
            (self.sequencer.fresh_head(tenant).await?, RecentDecisions::default());
        let mut query =
            LedgerQuery { before: Some(u64::MAX), limit: Some(PAGE), ..LedgerQuery::default() };
        for _ in 0..MOST_PAGES {
            let rows;
            (rows, query.before) = self.store.search(tenant, &head, &[], &query).await?;
            for row in &rows {
                let Opened { entry, private, .. } = Opened::of(row)?;
                // A call that waited has been counted at its wait.
                let was_approved =
                    entry.event.allowance().is_some_and(|(_, approval)| approval.is_some());
                let is_a_call = !matches!(entry.event, Event::Preflight { .. }) && !was_approved;
                let Some(Private::Decision { input, .. }) = private.filter(|_| is_a_call) else {
                    continue;
                };
                let subject =
                    self.store.subject(tenant, &input.user.person).await?.unwrap_or_default();
                let [in_force, candidate] =
                    [current, next].map(|it| Verdict::from(&it.decide_again(&input, &subject)));
                let comparison = Comparison { in_force, candidate };
                recent.compared += 1;
                recent.differing += u32::from(comparison.differs());
                if comparison.differs() && recent.examples.len() < MOST_EXAMPLES {
                    recent.examples.push(ChangedDecision {
                        at: entry.at,
                        run: entry.run,
                        capability: input.action.capability,
                        in_force: outline(&comparison.in_force),
                        proposed: outline(&comparison.candidate),
                    });
                }
                if recent.compared == MOST_DECISIONS {
                    return Ok(recent);
                }
            }
            if query.before.is_none() {
                break;
            }
        }
        Ok(recent)
    }
}

/// A refusal's message and a score can quote the call, which a reviewer may not read.
fn outline(verdict: &Verdict) -> String {
    let what = match verdict {
        Verdict::Allow { .. } => "allow".to_owned(),
        Verdict::Wait { obligations, .. } => {
            format!("wait for {}", Need::describe(&obligations.needs))
        }
        Verdict::Deny { reason } => format!("deny as {}", reason.code),
        Verdict::NeedFact { .. } | Verdict::NeedExternalDecision => return verdict.to_string(),
    };
    match verdict.rules().as_slice() {
        [] => what,
        rules => format!("{what}, by {}", rules.join(", ")),
    }
}

fn files_of_bundle(bundle: &Bundle) -> impl Iterator<Item = (String, Vec<u8>)> {
    bundle.files().iter().map(|(path, text)| (path.clone(), text.clone().into_bytes()))
}

/// Under a name that no file of a bundle can have.
fn files_of_agent(agent: &str, DefinitionFiles { manifest, files }: &DefinitionFiles) -> Files {
    let own = files
        .iter()
        .map(|(path, bytes)| (format!("/agents/{agent}/{}", path.as_str()), bytes.0.clone()));
    own.chain([(format!("/agents/{agent} (manifest)"), manifest.clone().into_bytes())]).collect()
}

fn diffs(before: &Files, after: &Files) -> Vec<FileDiff> {
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    let diff = |path: &String| {
        let [old, new] = [before, after].map(|files| {
            let bytes = files.get(path).map_or(&[][..], Vec::as_slice);
            let text = std::str::from_utf8(bytes).ok();
            text.map_or_else(
                || format!("{} ({} bytes)\n", Digest::of(bytes), bytes.len()),
                str::to_owned,
            )
        });
        FileDiff { file: path.trim_start_matches('/').to_owned(), diff: unified(&old, &new) }
    };
    changed.map(diff).collect()
}
