//! Installing a bundle and releasing definitions, as one ledgered change.

mod effect;
mod pieces;
mod plan;
mod submission;
mod widening;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use surety_base::{Code, Digest, EntryId, Environment, Refusal, TenantId};
use surety_credentials::{CredentialError, Secrets};
use surety_ledger::{Draft, Event, Exemption};
use surety_project::definition::Definition;
use surety_project::project::find;
use surety_protocol::api::admin::{Installation, Installed};
use surety_store::{Change, Dependency, Store};
use url::Url;

use self::plan::{Consent, Plan};
use self::submission::Submission;
use crate::admin::proposals::{Proposals, Widening, unknown};
use crate::admin::revocation::Revoker;
use crate::audit::sequencer::Sequencer;
use crate::execution::reconciler::Reconciler;
use crate::failure::{Failure, Result, internal, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, DEPLOYER_ROLE, SignedIn};
use crate::settings::{ChangeReview, Settings};
use crate::state::bundles::{Bundles, CompiledBundle, PlatformProfile};
use crate::state::releases::Releases;

pub(crate) struct Installer {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) releases: Arc<Releases>,
    pub(super) proposals: Arc<Proposals>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) reconciler: Arc<Reconciler>,
    pub(super) revoker: Arc<Revoker>,
}

impl Installer {
    pub(crate) async fn install(
        &self,
        user: &SignedIn,
        installation: Installation,
    ) -> Result<Installed> {
        user.require_role(&[DEPLOYER_ROLE, ADMIN_ROLE], "installing")?;
        self.submit(user, installation, None).await
    }

    /// `reviewed` is its proposal's id, if `user` is reading or approving a proposal.
    pub(super) async fn submit(
        &self,
        user: &SignedIn,
        installation: Installation,
        reviewed: Option<Digest>,
    ) -> Result<Installed> {
        if installation.unreviewed && self.settings.environment != Environment::Development {
            return refuse(
                Code::InvalidRequest,
                "only the broker of `surety dev` takes an unreviewed installation",
            );
        }
        let production = self.settings.is_production();
        let submission =
            tokio::task::spawn_blocking(move || Submission::check(installation, production))
                .await??;
        if let Some(compiled) = &submission.compiled {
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
        if !submission.dry_run {
            for definition in &submission.definitions {
                self.check_pieces(&user.account.tenant, definition).await?;
            }
        }
        let installed = until_committed(|| self.try_install(user, &submission, reviewed)).await?;
        if let Some(compiled) = submission.compiled.filter(|_| installed.applied) {
            self.bundles.keep(&user.account.tenant, compiled);
        }
        self.reconciler.reconcile_soon(&user.account.tenant).await;
        Ok(installed)
    }

    async fn try_install(
        &self,
        user: &SignedIn,
        submission: &Submission,
        reviewed: Option<Digest>,
    ) -> Result<Installed> {
        let tenant = &user.account.tenant;
        // Read first: if another installation lands after this, the commit conflicts.
        let head = self.store.tenant(tenant).await?;
        let plan = self.plan(tenant, submission).await?;
        if reviewed.is_some_and(|id| id != plan.id()) {
            return refuse(
                Code::WrongState,
                "what it would replace has changed since it was proposed: reject it, and have it proposed again",
            );
        }
        let losses: Vec<_> = plan
            .current
            .iter()
            .flat_map(|it| submission.unconfirmed_losses(it, &plan.next))
            .collect();
        if !losses.is_empty() && !submission.unreviewed {
            return refuse(
                Code::InvalidProject,
                format!("nothing was applied: {}", losses.join("; ")),
            );
        }
        let (signatures, consent) = match submission.unreviewed {
            true => (Vec::new(), Consent::Exempt(Exemption::ReviewOff)),
            false => (
                plan.signatures(&submission.signatures)?,
                plan.consent(self.settings.change_review()).await?,
            ),
        };
        let mut warnings = self.warnings(tenant, &plan.next, &submission.definitions).await?;
        warnings.extend(submission.policy_warnings.iter().cloned().chain(losses));
        let (policy_version, changes) = (plan.next.version(), plan.changes());
        let mut installed = Installed {
            policy_version,
            changes,
            applied: false,
            warnings,
            widens: None,
            effect: None,
        };
        if submission.dry_run {
            installed.effect = Some(self.effect(user, &plan).await?);
            installed.widens = Some(match consent {
                Consent::Exempt(_) => Vec::new(),
                Consent::Needed(widening) => widening.reasons,
            });
        } else if !installed.changes.is_empty() {
            let (id, mut change) = (EntryId::generate(), Change::new(tenant));
            let (asked_by, exempt) = match (consent, reviewed) {
                (Consent::Exempt(exemption), None) => (BTreeMap::new(), Some(exemption)),
                (consent, _) => {
                    let Some(proposer) =
                        self.proposals.approve_if_allowed(&mut change, user, plan.id()).await?
                    else {
                        return match (consent, reviewed) {
                            (Consent::Needed(widening), None) => {
                                Err(self.propose(user, submission, &plan, widening).await?)
                            }
                            _ => unknown(plan.id()),
                        };
                    };
                    let name = self.store.subject(tenant, &proposer).await?.unwrap_or_default();
                    installed.warnings.push(format!(
                        "you have approved this change, which {name:?} had proposed"
                    ));
                    (plan.new_digests().map(|it| (it, proposer.clone())).collect(), None)
                }
            };
            if head.is_none() {
                self.check_first_installation(user).await?;
            }
            plan.releases.iter().try_for_each(|(definition, _)| change.release(definition, &id))?;
            change.install(head, &plan.next.source)?;
            change.flag_runs(&Dependency::Policy);
            self.store.remember(&mut change, &user.person, &user.account.subject)?;
            let (by, changes) = (user.person.clone(), installed.changes.clone());
            let event = Event::Installation {
                by,
                bundle: policy_version,
                changes,
                signatures,
                asked_by,
                exempt,
            };
            let draft = Draft::new(self.store.now().await?, plan.next.trusts_a_simulator(), event);
            change.record(Draft { id, ..draft })?;
            self.store.commit(change).await?;
            installed.applied = true;
        }
        Ok(installed)
    }

    /// Returns what the proposer is told.
    async fn propose(
        &self,
        user: &SignedIn,
        submission: &Submission,
        plan: &Plan<'_>,
        widening: Widening,
    ) -> Result<Failure> {
        let (by, digests) = (user.person.clone(), plan.new_digests().collect());
        let event = Event::ReleaseRequest { by, digests, proposal: Some(widening.id) };
        let content = serde_json::to_vec(&submission.installation()).map_err(internal)?;
        self.proposals.propose(user, widening, content, event).await
    }

    async fn plan<'a>(&self, tenant: &TenantId, submission: &'a Submission) -> Result<Plan<'a>> {
        let current = self.bundles.in_force(tenant).await?;
        let Some(next) = submission.compiled.clone().or(current.clone()) else {
            return refuse(
                Code::WrongState,
                "no project is installed yet: run `surety broker apply`",
            );
        };
        let mut releases = Vec::new();
        for definition in &submission.definitions {
            let latest = self.store.latest_release(tenant, &definition.manifest().name).await?;
            if latest.as_ref().is_none_or(|it| it.agent.digest != definition.digest()) {
                releases.push((definition, latest));
            }
        }
        Ok(Plan { current, next, releases })
    }

    /// Nobody reviews it, and it sets every control.
    async fn check_first_installation(&self, user: &SignedIn) -> Result<()> {
        let is_trusted = user.has_role(ADMIN_ROLE) && !user.account.machine;
        if self.settings.change_review() == ChangeReview::Widening && !is_trusted {
            return refuse(
                Code::MissingRole,
                "a tenant's first installation takes a person with the role `admin`",
            );
        }
        self.revoker.refuse_while_everything_is_revoked().await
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

fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidProject, why)
}
