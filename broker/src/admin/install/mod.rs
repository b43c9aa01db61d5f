//! Installing a bundle and releasing definitions, as one ledgered change.

mod pieces;
mod proposal;
mod release_checks;

use std::collections::BTreeSet;
use std::sync::Arc;

use surety_base::{Code, EntryId, Environment, Refusal, TenantId};
use surety_credentials::{CredentialError, Secrets};
use surety_ledger::{Draft, Event};
use surety_project::definition::Definition;
use surety_project::project::find;
use surety_protocol::api::admin::{Difference, Installation, Installed};
use surety_protocol::api::bundle::{Bundle, PROJECT_FILE};
use surety_store::{Change, Dependency, Store};
use url::Url;

use crate::admin::install::proposal::Proposal;
use crate::admin::install::release_checks::ReleaseChecks;
use crate::admin::revocation::Revoker;
use crate::execution::reconciler::Reconciler;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn};
use crate::settings::Settings;
use crate::state::bundles::{Bundles, CompiledBundle, PlatformProfile};
use crate::state::recorder::Recorder;
use crate::state::revocations::Revocations;

pub(crate) struct Installer {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) reconciler: Arc<Reconciler>,
    pub(super) revoker: Arc<Revoker>,
}

impl Installer {
    pub(crate) async fn install(
        &self,
        user: &SignedIn,
        installation: Installation,
    ) -> Result<Installed> {
        user.require_role(&[ADMIN_ROLE], "installing")?;
        if installation.unreviewed && self.settings.environment != Environment::Development {
            return refuse(
                Code::InvalidRequest,
                "only the broker of `surety dev` takes an unreviewed installation",
            );
        }
        let production = self.settings.is_production();
        let proposal =
            tokio::task::spawn_blocking(move || Proposal::check(installation, production))
                .await??;
        if let Some(compiled) = &proposal.compiled {
            let (project, source) = (compiled.rules.project(), compiled.source.project_source());
            let check = |setting: &[&str], urls: Vec<Url>| {
                self.settings.check_hosts(&urls).map_err(|why| invalid(source.error(setting, why)))
            };
            for (name, service) in &project.services {
                check(&["services", name.as_str(), "credential"], service.provider_urls())?;
                check(
                    &["services", name.as_str(), "policy"],
                    service.policy_endpoint().map(|(url, _)| url).into_iter().collect(),
                )?;
            }
            check(
                &["review", "scorer"],
                project.review.iter().flat_map(|it| &it.scorer).map(|it| it.url.clone()).collect(),
            )?;
        }
        if !proposal.dry_run {
            for definition in &proposal.definitions {
                self.check_pieces(&user.account.tenant, definition).await?;
            }
        }
        let installed = until_committed(|| self.try_install(user, &proposal)).await?;
        if let Some(compiled) = proposal.compiled.filter(|_| installed.applied) {
            self.bundles.keep(&user.account.tenant, compiled);
        }
        self.reconciler.reconcile_soon(&user.account.tenant).await;
        Ok(installed)
    }

    async fn try_install(&self, user: &SignedIn, proposal: &Proposal) -> Result<Installed> {
        let tenant = &user.account.tenant;
        // Read first: if another installation lands after this, the commit conflicts.
        let head = self.store.tenant(tenant).await?;
        let current = self.bundles.in_force(tenant).await?;
        let Some(next) = proposal.compiled.as_ref().or(current.as_ref()) else {
            return refuse(
                Code::WrongState,
                "no project is installed yet: run `surety broker apply`",
            );
        };
        let mut changes =
            file_changes(current.as_ref().map(|current| &current.source), &next.source);
        let (id, mut change) = (EntryId::generate(), Change::new(tenant));
        let projects: Vec<_> = current.iter().chain([next]).map(|it| it.rules.project()).collect();
        let losses = current
            .iter()
            .flat_map(|current| proposal.unconfirmed_losses(current, next))
            .collect::<Vec<_>>();
        if !losses.is_empty() && !proposal.unreviewed {
            return refuse(
                Code::InvalidProject,
                format!("nothing was applied: {}", losses.join("; ")),
            );
        }
        let mut checks = ReleaseChecks::default();
        // No second person is needed for a tenant's first installation, or under `surety dev`.
        let is_reviewed = head.is_some() && self.settings.environment != Environment::Development;
        if let Some(current) = current.as_ref().filter(|_| is_reviewed) {
            self.check_guards(&mut checks, &mut change, user, [&current.rules, &next.rules])
                .await?;
        }
        for definition in &proposal.definitions {
            let (agent, digest) = (definition.manifest().name.clone(), definition.digest());
            let latest = self.store.latest_release(tenant, &agent).await?;
            if latest.as_ref().is_none_or(|latest| latest.agent.digest != digest) {
                if !proposal.unreviewed {
                    checks.check_signature(definition, &proposal.signatures, &projects)?;
                }
                if is_reviewed {
                    self.check_gains(
                        &mut checks,
                        &mut change,
                        user,
                        definition,
                        latest.as_ref(),
                        &projects,
                    )
                    .await?;
                }
                change.release(definition, &id)?;
                changes.push(Difference::Released { agent, digest });
            }
        }
        let mut warnings = self.warnings(tenant, next, &proposal.definitions).await?;
        warnings.extend(proposal.policy_warnings.iter().cloned().chain(losses));
        match checks.outstanding() {
            Some(needed) if proposal.dry_run => warnings.push(needed.message),
            Some(needed) => {
                return self.record_request(user, &checks).await.and(Err(needed.into()));
            }
            None => {}
        }
        let applied = !proposal.dry_run && !changes.is_empty();
        if applied {
            if head.is_none() {
                self.revoker.refuse_while_everything_is_revoked().await?;
            }
            change.install(head, &next.source)?;
            change.flag_runs(&Dependency::Policy);
            self.store.remember(&mut change, &user.person, &user.account.subject)?;
            let (by, bundle) = (user.person.clone(), next.version());
            let ReleaseChecks { signatures, asked_by, .. } = checks;
            let event =
                Event::Installation { by, bundle, changes: changes.clone(), signatures, asked_by };
            let draft = Draft::new(self.store.now().await?, next.trusts_a_simulator(), event);
            change.record(Draft { id, ..draft })?;
            self.store.commit(change).await?;
        }
        Ok(Installed { policy_version: next.version(), changes, applied, warnings })
    }

    /// What is allowed, but would keep runs from working.
    async fn warnings(
        &self,
        tenant: &TenantId,
        next: &CompiledBundle,
        definitions: &[Definition],
    ) -> Result<Vec<String>> {
        let project = next.rules.project();
        let mut warnings = Vec::new();
        if !next.profiles.values().any(|known| known.profile.serves(tenant)) {
            warnings.push(format!(
                "no platform profile lists the tenant `{tenant}`, so no runtime can attest"
            ));
        }
        for (profile, known) in &next.profiles {
            let listed = known.profile.capabilities().into_iter().flatten();
            let unknown = listed
                .filter_map(|name| find(&project.capabilities, name.as_str(), "capability").err());
            warnings.extend(unknown.map(|why| format!("the profile `{profile}` lists an {why}")));
        }
        for manifest in definitions.iter().map(Definition::manifest) {
            let model = manifest.model.as_ref().filter(|name| {
                project.capabilities.get(*name).is_some_and(|it| it.model().is_none())
            });
            warnings.extend(model.map(|name| {
                format!(
                    "the `model` of the agent `{}` is `{name}`, which is no model",
                    manifest.name
                )
            }));
            let runs_processes =
                |it: &PlatformProfile| it.profile.serves(tenant) && it.profile.runs_processes();
            if manifest.process.is_some() && !next.profiles.values().any(runs_processes) {
                warnings.push(format!("`{}` is a process agent, and no profile has `processes = true`, so no runtime can run it", manifest.name));
            }
            let declared = manifest.declared();
            let unknown = declared
                .iter()
                .filter_map(|name| find(&project.capabilities, name.as_str(), "capability").err());
            warnings.extend(
                unknown.map(|why| format!("the agent `{}` declares an {why}", manifest.name)),
            );
        }
        let vague =
            next.profiles.iter().filter(|(_, it)| it.profile.has_one_minimum_for_all_products());
        warnings.extend(vague.map(|(name, _)| {
            format!("the profile `{name}` has one `minimum_tcb` for every processor, which an unpatched one of another product can meet: name the product, as in `minimum_tcb.genoa`")
        }));
        for (name, service) in &project.services {
            if let Err(CredentialError::Provider(why)) = Secrets::shared(
                &self.store.reader(tenant, surety_store::Source::Database),
                name,
                service,
            )
            .await
            {
                warnings.push(why.message);
            }
        }
        if self.settings.is_production() && project.publishers.is_empty() {
            warnings.push(
                "the project lists no `[publishers]`, so its releases need no signature".to_owned(),
            );
        }
        let listed: BTreeSet<_> =
            project.purposes.values().flat_map(|purpose| &purpose.agents).collect();
        let included: BTreeSet<_> = definitions.iter().map(|it| &it.manifest().name).collect();
        for agent in listed {
            if !included.contains(agent)
                && self.store.latest_release(tenant, agent).await?.is_none()
            {
                warnings.push(format!("a purpose lists the agent `{agent}`, which has no release"));
            }
        }
        Ok(warnings)
    }
}

fn file_changes(current: Option<&Bundle>, next: &Bundle) -> Vec<Difference> {
    let empty = Bundle::default();
    let is_upgrade = current.is_some_and(|it| it.format() != next.format());
    let (before, after) = (current.unwrap_or(&empty).files(), next.files());
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).cloned().collect();
    let changes =
        paths.into_iter().filter_map(|file| match (before.get(&file), after.get(&file)) {
            (None, _) => Some(Difference::Added { file }),
            (_, None) => Some(Difference::Removed { file }),
            // The same settings mean something else in a later format.
            (old, new) => (old != new || (file == PROJECT_FILE && is_upgrade))
                .then_some(Difference::Changed { file }),
        });
    changes.collect()
}

fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidProject, why)
}
