//! All that a provider is told about a call, and the stored secrets that it may use for it.

use surety_base::{Code, Digest, Name, PersonId, Refusal, TenantId, Timestamp};
use surety_project::Project;
use surety_project::provider::{Access, ClientAuthentication, ProviderSettings};
use surety_project::service::Service;
use surety_protocol::Target;
use surety_protocol::api::bundle::Bundle;
use surety_protocol::api::secrets::{SecretKind, SecretState};
use surety_protocol::authority::delegation::Delegation;
use surety_store::{
    CallGrant, Change, Owner, Reader, SecretPlace, StoredCall, StoredRun, StoredSecret,
};

use crate::error::Result;
use crate::{CredentialError, VerifiedWorkload};

/// An allowed call of an attested workload. No provider is asked without one.
pub struct CredentialRequest<'a> {
    pub(crate) workload: &'a VerifiedWorkload,
    pub(crate) run: &'a StoredRun,
    pub(crate) delegation: &'a Delegation,
    pub(crate) grant: CallGrant,
    /// What the call rests on, beyond what its run does.
    pub(crate) targets: Vec<Target>,
    pub(crate) service: &'a Service,
    pub(crate) access: &'a Access,
    pub(crate) bundle: &'a Bundle,
    pub(crate) secrets: Secrets,
    pub(crate) is_first_tenant: bool,
}

/// Those of one service, each known to be stored for its present destination.
#[derive(Clone, Default)]
pub struct Secrets {
    pub(crate) shared: Option<StoredSecret>,
    pub(crate) personal: Option<StoredSecret>,
}

impl<'a> CredentialRequest<'a> {
    pub async fn new(
        reader: &Reader<'_>,
        workload: &'a VerifiedWorkload,
        run: &'a StoredRun,
        call: &StoredCall,
        grant: CallGrant,
        project: &'a Project,
        bundle: &'a Bundle,
    ) -> Result<Self> {
        let delegation = run.spec.delegation.as_ref().filter(|_| workload.speaks_for(run));
        let delegation = delegation.ok_or(CredentialError::WrongWorkload)?;
        let (name, capability) = (&grant.service, &grant.action().capability);
        let found = project
            .services
            .get(name)
            .zip(project.capabilities.get(capability).and_then(|it| it.service_op()));
        let (service, settings) = found.ok_or(CredentialError::Encoding("a call's service"))?;
        let (store, mut secrets) = (reader.store(), Secrets::shared(reader, name, service).await?);
        if let (_, Some(kind)) = secret_kinds(service) {
            if run.spec.user.organisation {
                let message = format!(
                    "`{name}` takes a user's own {kind}, and this run acts for the organisation"
                );
                return Err(Refusal::new(Code::ConnectionRequired, message).into());
            }
            let stored = store.secret(&personal(&run.tenant, &run.spec.user.person, name)).await?;
            let why = match (secret_state(stored.as_ref(), service, run.now), &stored) {
                (SecretState::Ready, Some(it)) if it.record.capabilities.contains(capability) => {
                    None
                }
                (SecretState::Ready, _) => Some(format!("was not given for `{capability}`")),
                (SecretState::Missing, _) => Some("is missing".to_owned()),
                (SecretState::Moved, _) => Some("was made for another address".to_owned()),
                _ => Some("no longer works".to_owned()),
            };
            why.map_or(Ok(()), |why| Err(connection_required(name, kind, &why)))?;
            secrets.personal = stored;
        }
        Ok(Self {
            workload,
            run,
            delegation,
            grant,
            targets: call.targets.clone(),
            service,
            access: &settings.access,
            bundle,
            secrets,
            is_first_tenant: store.is_first_tenant(&run.tenant).await?,
        })
    }

    pub fn service(&self) -> (&Name, &Service) {
        (&self.grant.service, self.service)
    }

    pub fn into_grant(self) -> CallGrant {
        self.grant
    }

    /// Makes `change` depend on its secrets not being replaced or removed.
    pub fn require_secrets(&self, change: &mut Change) {
        self.secrets.all().for_each(|secret| change.require_secret(secret));
    }

    /// Equal for two requests that the same credential would satisfy.
    pub fn terms(&self) -> Vec<Digest> {
        let call = [
            self.grant.action().digest,
            self.grant.policy_version(),
            Digest::of(&self.grant.request.idempotency_key),
        ];
        call.into_iter().chain(self.secrets.all().map(|secret| secret.generation)).collect()
    }
}

impl Secrets {
    /// The one that an admin stores, if the service has one.
    pub async fn shared(reader: &Reader<'_>, name: &Name, service: &Service) -> Result<Self> {
        let (Some(kind), _) = secret_kinds(service) else { return Ok(Self::default()) };
        let why = match reader.shared_secret(name).await? {
            Some(it) if it.record.destination == service.destination() => {
                return Ok(Self { shared: Some(it), personal: None });
            }
            Some(_) => "was stored for another address",
            None => "is not stored",
        };
        let message =
            format!("the {kind} of `{name}` {why}: an admin runs `surety secrets set {name}`");
        Err(Refusal::new(Code::SecretMissing, message).into())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &StoredSecret> {
        self.shared.iter().chain(&self.personal)
    }
}

/// What an admin stores for the service, and what each user does.
pub fn secret_kinds(service: &Service) -> (Option<SecretKind>, Option<SecretKind>) {
    match &service.credential {
        ProviderSettings::ApiKey(_) => (Some(SecretKind::ApiKey), None),
        ProviderSettings::Postgres(_) => (Some(SecretKind::AdminPassword), None),
        ProviderSettings::Password(_) => (Some(SecretKind::Password), None),
        ProviderSettings::Session(_) => (None, Some(SecretKind::Session)),
        ProviderSettings::Connection(it) => {
            let confidential = it.client_authentication != ClientAuthentication::None;
            (confidential.then_some(SecretKind::ClientSecret), Some(SecretKind::Connection))
        }
        _ => (None, None),
    }
}

pub fn secret_state(
    stored: Option<&StoredSecret>,
    service: &Service,
    now: Timestamp,
) -> SecretState {
    match stored.map(|stored| &stored.record) {
        None => SecretState::Missing,
        Some(it) if it.kind == SecretKind::ServiceKey => SecretState::Ready,
        Some(it) if it.destination != service.destination() => SecretState::Moved,
        Some(it) if it.lapses.is_some_and(|lapses| lapses <= now) => SecretState::ConnectAgain,
        Some(_) => SecretState::Ready,
    }
}

pub(crate) fn personal(tenant: &TenantId, person: &PersonId, service: &Name) -> SecretPlace {
    SecretPlace {
        tenant: tenant.clone(),
        owner: Owner::Person(person.clone()),
        service: service.clone(),
    }
}

pub(crate) fn connection_required(service: &Name, kind: SecretKind, why: &str) -> CredentialError {
    let command = if kind == SecretKind::Session { "secrets set" } else { "connections connect" };
    let message =
        format!("the user's {kind} at `{service}` {why}: they run `surety {command} {service}`");
    Refusal::new(Code::ConnectionRequired, message).into()
}
