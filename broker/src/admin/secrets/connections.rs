//! A user connects their account: authorization code with PKCE, redirected to their own machine (RFC 8252).
//!
//! Both halves need the same signed-in user, so nobody can be lured into connecting their account to another's name.

use std::collections::BTreeSet;
use std::time::Duration;

use surety_base::{CapabilityName, Code, Name, Refusal, random};
use surety_credentials::{Authorization, Providers, Secrets};
use surety_project::Project;
use surety_project::provider::{Connection, ProviderSettings};
use surety_project::service::Service;
use surety_protocol::api::secrets::{
    Consent, ConsentGiven, ConsentRequest, SecretKind, SecretSummary, Ticket,
};
use surety_store::{Change, SecretRecord};

use crate::admin::secrets::{StoredSecrets, chosen, place_of, service_named};
use crate::failure::{Result, internal, refuse, until_committed};
use crate::identity::users::SignedIn;

const CONSENT_TIME: Duration = Duration::from_secs(900);

impl StoredSecrets {
    pub(crate) async fn redirect_port(&self, user: &SignedIn, name: &Name) -> Result<Option<u16>> {
        Ok(connectable(self.bundles.installed(&user.account.tenant).await?.rules.project(), name)?
            .1
            .redirect_port)
    }

    pub(crate) async fn ask_consent(
        &self,
        user: &SignedIn,
        name: &Name,
        request: ConsentRequest,
    ) -> Result<Consent> {
        let bundle = self.bundles.installed(&user.account.tenant).await?;
        let project = bundle.rules.project();
        let (service, _) = connectable(project, name)?;
        Secrets::shared(
            &self.store.reader(&user.account.tenant, surety_store::Source::Database),
            name,
            service,
        )
        .await?;
        let ticket = Ticket {
            nonce: hex::encode(random::bytes::<16>()),
            expires: self.store.now().await? + CONSENT_TIME,
            port: request.port,
            capabilities: chosen(project, name, request.capabilities)?,
        };
        let state = self.consent_state(user, name, service, &ticket)?;
        let url = self.providers.consent_url(&authorization(project, name, &ticket, &state)?);
        Ok(Consent { url, ticket, state })
    }

    pub(crate) async fn connect(
        &self,
        user: &SignedIn,
        name: &Name,
        ConsentGiven { ticket, state, code }: ConsentGiven,
    ) -> Result<SecretSummary> {
        let (bundle, now) =
            (self.bundles.installed(&user.account.tenant).await?, self.store.now().await?);
        let project = bundle.rules.project();
        let (service, _) = connectable(project, name)?;
        let expected = self.consent_state(user, name, service, &ticket)?;
        // Compare hashes, so that the time taken reveals nothing about the expected state.
        if surety_base::Digest::of(expected) != surety_base::Digest::of(&state)
            || now >= ticket.expires
        {
            return refuse(
                Code::InvalidRequest,
                "this consent is too old, or was not asked of you for this service: connect again",
            );
        }
        self.settings
            .check_hosts(&service.provider_urls())
            .map_err(|why| Refusal::new(Code::ProviderRefused, why))?;
        let secrets = Secrets::shared(
            &self.store.reader(&user.account.tenant, surety_store::Source::Database),
            name,
            service,
        )
        .await?;
        let ca = bundle.source.named_file(service.provider_ca.as_ref());
        let asked = authorization(project, name, &ticket, &state)?;
        let (content, given) = self.providers.connect(asked, ca, &secrets, &code.0).await?;
        // A user may leave some of the provider's boxes unticked.
        let mut capabilities = ticket.capabilities;
        capabilities.retain(|capability| scopes_of(project, [capability]).is_subset(&given));
        let record = SecretRecord {
            kind: SecretKind::Connection,
            content,
            destination: service.destination(),
            set: now,
            capabilities,
            lapses: None,
        };
        if !record.capabilities.is_empty() {
            return self.store_secret(user, name, &record).await;
        }
        let place = place_of(user, name, record.kind, None);
        until_committed(|| async {
            let mut change = Change::new(&place.tenant);
            match self
                .store
                .secret(&place)
                .await?
                .filter(|it| it.record.kind == SecretKind::Connection)
            {
                // At some providers an earlier connection shares this one's grant, and would end with it.
                Some(mut earlier) => {
                    change.remove_secret(&earlier);
                    Providers::revoke_with(&mut earlier.record, &record)?;
                    self.store.set_secret(&mut change, &place, &earlier.record)?;
                }
                None => self.queue_revocation(&mut change, &place, &record).await?,
            }
            Ok(self.store.commit(change).await?)
        })
        .await?;
        refuse(
            Code::ProviderRefused,
            "the scopes that were given are enough for no capability: connect again, and allow them",
        )
    }

    fn consent_state(
        &self,
        user: &SignedIn,
        name: &Name,
        service: &Service,
        ticket: &Ticket,
    ) -> Result<String> {
        let ticket = serde_json::to_string(ticket).map_err(internal)?;
        Ok(self
            .store
            .secret_digest(&[
                "consent",
                user.person.as_str(),
                name.as_str(),
                &service.destination().to_hex(),
                &ticket,
            ])
            .to_hex())
    }
}

fn connectable<'a>(project: &'a Project, name: &Name) -> Result<(&'a Service, &'a Connection)> {
    let service = service_named(project, name)?;
    match &service.credential {
        ProviderSettings::Connection(settings) => Ok((service, settings)),
        other => refuse(
            Code::InvalidRequest,
            format!(
                "`{name}` has a credential of the kind `{}`, which takes no connection",
                other.kind()
            ),
        ),
    }
}

fn authorization<'a>(
    project: &'a Project,
    name: &Name,
    ticket: &Ticket,
    state: &'a str,
) -> Result<Authorization<'a>> {
    Ok(Authorization {
        settings: connectable(project, name)?.1,
        scopes: scopes_of(project, &ticket.capabilities),
        resource: project.oauth_resource(name),
        redirect_uri: ticket.redirect_uri(),
        state,
    })
}

fn scopes_of<'a>(
    project: &Project,
    capabilities: impl IntoIterator<Item = &'a CapabilityName>,
) -> BTreeSet<String> {
    let known = capabilities.into_iter().filter_map(|name| project.capabilities.get(name));
    known.filter_map(|it| it.service_op()).flat_map(|op| op.access.scopes()).collect()
}
