//! Storing, listing and removing secrets. No route ever gives one back.

mod connections;
mod service_keys;

use std::collections::BTreeSet;
use std::sync::Arc;

use surety_base::settings::suggestion;
use surety_base::{CapabilityName, Carried, Code, LeaseId, Name, PersonId, Refusal, Secret};
use surety_credentials::{Providers, read_session, secret_kinds, secret_state};
use surety_ledger::Event;
use surety_project::Project;
use surety_project::project::find;
use surety_project::provider::ProviderSettings;
use surety_project::service::Service;
use surety_protocol::api::secrets::{
    NewSecret, SecretKind, SecretList, SecretState, SecretSummary,
};
use surety_protocol::runtime::credential::check_secret;
use surety_protocol::{CredentialKind, LeaseState};
use surety_store::{Change, LeaseRecord, Owner, SecretPlace, SecretRecord, Store, StoredLease};

use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SECRETS_ROLE, SignedIn};
use crate::settings::Settings;
use crate::state::bundles::Bundles;
use crate::state::recorder::Recorder;
use crate::state::wakeups::Wakeups;

pub(crate) struct StoredSecrets {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) providers: Arc<Providers>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) recorder: Arc<Recorder>,
}

impl StoredSecrets {
    /// The user's own, and for admins and auditors the tenant's too. Those that the project needs and lacks are listed as well.
    pub(crate) async fn list_secrets(&self, user: &SignedIn) -> Result<SecretList> {
        let (tenant, now) = (&user.account.tenant, self.store.now().await?);
        let bundle = self.bundles.installed(tenant).await?;
        let services = &bundle.rules.project().services;
        let shared = [Owner::Admin, Owner::Service]
            .into_iter()
            .filter(|_| user.sees_all() || user.has_role(SECRETS_ROLE));
        let mut secrets = Vec::new();
        for owner in shared.chain([Owner::Person(user.person.clone())]) {
            let stored = self.store.secrets_of(tenant, &owner).await?;
            for (name, service) in services
                .iter()
                .filter(|(name, _)| stored.iter().all(|it| it.place.service != **name))
            {
                let needed = match owner {
                    Owner::Admin => secret_kinds(service).0,
                    Owner::Person(_) => secret_kinds(service).1,
                    Owner::Service => None,
                };
                let (service, state, capabilities) =
                    (name.clone(), SecretState::Missing, BTreeSet::new());
                secrets.extend(needed.map(|kind| SecretSummary {
                    service,
                    kind,
                    state,
                    set: None,
                    capabilities,
                }));
            }
            secrets.extend(stored.iter().map(|it| {
                let state = services
                    .get(&it.place.service)
                    .map_or(SecretState::Moved, |service| secret_state(Some(it), service, now));
                summary(&it.place, &it.record, state)
            }));
        }
        secrets.sort_by(|a, b| (&a.service, a.kind).cmp(&(&b.service, b.kind)));
        Ok(SecretList { secrets })
    }

    /// The next call uses it. Calls under way finish with the one before.
    pub(crate) async fn set_secret(
        &self,
        user: &SignedIn,
        name: &Name,
        new: NewSecret,
    ) -> Result<SecretSummary> {
        let (bundle, now) =
            (self.bundles.installed(&user.account.tenant).await?, self.store.now().await?);
        let project = bundle.rules.project();
        let service = service_named(project, name)?;
        let (kind, content, capabilities, lapses) = match (
            &service.credential,
            secret_kinds(service),
            &service.url,
        ) {
            (ProviderSettings::Session(settings), (_, Some(kind)), Some(url)) => {
                if new.capabilities.is_empty() {
                    let fix =
                        suggestion("", capabilities_at(project, name).map(CapabilityName::as_str));
                    return refuse(
                        Code::InvalidRequest,
                        format!("say with `--capability` what the session may be used for: {fix}"),
                    );
                }
                let (cookies, lapses) = read_session(&new.value.0, settings, url, now)?;
                (kind, cookies, chosen(project, name, new.capabilities)?, lapses)
            }
            (_, (Some(kind), _), _) => {
                user.require_role(&[SECRETS_ROLE, ADMIN_ROLE], "storing a service's secret")?;
                if !new.capabilities.is_empty() {
                    return refuse(
                        Code::InvalidRequest,
                        "`--capability` is for a browser session: leave it out",
                    );
                }
                let value = Secret::new(new.value.0.expose().trim_start_matches('\u{feff}').trim());
                check_secret(&value).map_err(|why| {
                    Refusal::new(Code::InvalidRequest, format!("the secret {why}"))
                })?;
                (kind, Carried(value), BTreeSet::new(), None)
            }
            _ => {
                let kind = service.credential.kind();
                return refuse(
                    Code::InvalidRequest,
                    format!(
                        "`{name}` has a credential of the kind `{kind}`, which takes no stored secret"
                    ),
                );
            }
        };
        let record = SecretRecord {
            kind,
            content,
            destination: service.destination(),
            set: now,
            capabilities,
            lapses,
        };
        self.store_secret(user, name, &record).await
    }

    /// Without a `kind`, it is whichever one of the service's the user would set.
    pub(crate) async fn remove_secret(
        &self,
        user: &SignedIn,
        name: &Name,
        kind: Option<SecretKind>,
        person: Option<PersonId>,
    ) -> Result<SecretSummary> {
        let bundle = self.bundles.installed(&user.account.tenant).await?;
        let takes_session = bundle
            .rules
            .project()
            .services
            .get(name)
            .is_some_and(|it| secret_kinds(it).1 == Some(SecretKind::Session));
        let usual = if takes_session
            || person.is_some()
            || !(user.has_role(ADMIN_ROLE) || user.has_role(SECRETS_ROLE))
        {
            SecretKind::Session
        } else {
            SecretKind::ApiKey
        };
        let place = place_of(user, name, kind.unwrap_or(usual), person);
        if place.owner != Owner::Person(user.person.clone()) {
            user.require_role(
                &[SECRETS_ROLE, ADMIN_ROLE],
                "removing a secret that is not your own",
            )?;
        }
        until_committed(|| async {
            let Some(stored) = self.store.secret(&place).await? else {
                return refuse(
                    Code::NotFound,
                    format!(
                        "nothing of that kind is stored for `{name}`: see `surety secrets list`"
                    ),
                );
            };
            let mut change = Change::new(&place.tenant);
            change.remove_secret(&stored);
            self.queue_revocation(&mut change, &place, &stored.record).await?;
            self.commit_secret(
                change,
                user,
                summary(&place, &stored.record, SecretState::Missing),
                &place,
            )
            .await
        })
        .await
    }

    async fn store_secret(
        &self,
        user: &SignedIn,
        name: &Name,
        record: &SecretRecord,
    ) -> Result<SecretSummary> {
        let place = place_of(user, name, record.kind, None);
        until_committed(|| async {
            let mut change = Change::new(&place.tenant);
            let mut record = record.clone();
            let earlier = self
                .store
                .secret(&place)
                .await?
                .filter(|it| it.record.kind == SecretKind::Connection);
            if let Some(earlier) = earlier {
                // This waits for a refresh that is under way, whose new token would otherwise be lost.
                change.remove_secret(&earlier);
                match record.kind {
                    SecretKind::Connection => Providers::revoke_with(&mut record, &earlier.record)?,
                    _ => self.queue_revocation(&mut change, &place, &earlier.record).await?,
                }
            }
            let record = &record;
            self.store.set_secret(&mut change, &place, record)?;
            self.commit_secret(change, user, summary(&place, record, SecretState::Ready), &place)
                .await
        })
        .await
    }

    async fn commit_secret(
        &self,
        mut change: Change,
        user: &SignedIn,
        summary: SecretSummary,
        place: &SecretPlace,
    ) -> Result<SecretSummary> {
        let owner =
            if let Owner::Person(person) = &place.owner { Some(person.clone()) } else { None };
        let by = Some(user.person.clone());
        let event = Event::Secret {
            service: summary.service.clone(),
            secret: summary.kind,
            owner,
            by,
            state: summary.state,
        };
        self.recorder
            .record_for_tenant(&mut change, &place.tenant, Some(user.author()), event)
            .await?;
        if self.store.commit(change).await?.queued_a_lease {
            self.wakeups.lease_queued.notify_one();
        }
        Ok(summary)
    }

    /// A removed connection becomes a lease, so that the queue tells its provider.
    async fn queue_revocation(
        &self,
        change: &mut Change,
        place: &SecretPlace,
        secret: &SecretRecord,
    ) -> Result<()> {
        if secret.kind != SecretKind::Connection {
            return Ok(());
        }
        let (now, simulated) = (
            self.store.now().await?,
            self.bundles.installed(&place.tenant).await?.trusts_a_simulator(),
        );
        for undo in Providers::undos_of_connection(secret)? {
            let record = LeaseRecord {
                kind: CredentialKind::Connection,
                run: None,
                created: secret.set,
                expires: now,
                simulated,
                undo: Some(undo),
                error: None,
            };
            let SecretPlace { tenant, service, .. } = place.clone();
            let lease = StoredLease {
                tenant,
                id: LeaseId::generate(),
                service,
                state: LeaseState::Ending,
                attempts: 0,
                record,
            };
            self.store.add_lease(change, &lease, now)?;
        }
        Ok(())
    }
}

fn place_of(
    user: &SignedIn,
    service: &Name,
    kind: SecretKind,
    person: Option<PersonId>,
) -> SecretPlace {
    let owner = match kind {
        SecretKind::Session | SecretKind::Connection => {
            Owner::Person(person.unwrap_or_else(|| user.person.clone()))
        }
        SecretKind::ServiceKey => Owner::Service,
        _ => Owner::Admin,
    };
    SecretPlace { tenant: user.account.tenant.clone(), owner, service: service.clone() }
}

fn summary(place: &SecretPlace, record: &SecretRecord, state: SecretState) -> SecretSummary {
    let (service, capabilities) = (place.service.clone(), record.capabilities.clone());
    SecretSummary { service, kind: record.kind, state, set: Some(record.set), capabilities }
}

fn service_named<'a>(project: &'a Project, name: &Name) -> Result<&'a Service> {
    Ok(find(&project.services, name.as_str(), "service")
        .map_err(|why| Refusal::new(Code::NotFound, why))?)
}

fn capabilities_at<'a>(
    project: &'a Project,
    service: &'a Name,
) -> impl Iterator<Item = &'a CapabilityName> {
    project
        .capabilities
        .iter()
        .filter(move |(_, it)| it.service() == Some(service))
        .map(|(name, _)| name)
}

/// The `named` capabilities, which must be the service's. With none named, all of them.
fn chosen(
    project: &Project,
    service: &Name,
    named: BTreeSet<CapabilityName>,
) -> Result<BTreeSet<CapabilityName>> {
    let all: BTreeSet<_> = capabilities_at(project, service).cloned().collect();
    if let Some(unknown) = named.difference(&all).next() {
        let fix = suggestion(unknown.as_str(), all.iter().map(CapabilityName::as_str));
        return refuse(
            Code::InvalidRequest,
            format!("`{service}` has no capability `{unknown}`: {fix}"),
        );
    }
    Ok(if named.is_empty() { all } else { named })
}
