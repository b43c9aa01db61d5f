//! From an OIDC token to a user.

mod claims;
pub(crate) mod entitlements;
pub(crate) mod issuers;
mod machines;
pub(crate) mod signals;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use surety_base::{
    AgentName, Code, Environment, Name, PersonId, Refusal, Secret, TenantId, Timestamp,
};
use surety_net::oauth::client::OFFLINE_ACCESS;
use surety_policy::User;
use surety_protocol::api::admin::Account;
use surety_protocol::runtime::gateway::GatewayIssuers;
use surety_protocol::runtime::trace::Trace;
use surety_store::{Identified, Names, Store};

use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::issuers::Issuers;
use crate::settings::Settings;
use crate::state::bundles::Bundles;
use crate::state::recorder::{Author, Recorder};
use crate::state::revocations::Revocations;

pub const ADMIN_ROLE: &str = "admin";
pub(crate) use entitlements::EntitlementsCause;

pub(crate) const AUDITOR_ROLE: &str = "auditor";
/// For monitors, which need the revocation feed and nothing else.
pub(crate) const FEED_ROLE: &str = "revocation_reader";
pub(crate) const DEPLOYER_ROLE: &str = "deployer";
pub(crate) const REVIEWER_ROLE: &str = "change_reviewer";
pub(crate) const SECRETS_ROLE: &str = "secret_manager";
pub(crate) const RESPONDER_ROLE: &str = "incident_responder";
/// Who may revoke anything, and manage leases.
pub(crate) const RESPONDERS: [&str; 2] = [RESPONDER_ROLE, ADMIN_ROLE];
/// Who may list revocations, workloads, leases and alerts.
pub(crate) const INCIDENT_READERS: [&str; 3] = [RESPONDER_ROLE, ADMIN_ROLE, AUDITOR_ROLE];
const BUILT_IN_ROLES: [&str; 7] = [
    ADMIN_ROLE,
    AUDITOR_ROLE,
    FEED_ROLE,
    DEPLOYER_ROLE,
    REVIEWER_ROLE,
    SECRETS_ROLE,
    RESPONDER_ROLE,
];
/// Marks every token of the issuer built into `surety dev`.
pub const DEVELOPMENT_CLAIM: &str = "surety_development";

/// A user whose token has been checked.
pub(crate) struct SignedIn {
    pub(crate) account: Account,
    pub(crate) person: PersonId,
    /// Other pseudonyms that turned out to be theirs.
    pub(crate) formerly: BTreeSet<PersonId>,
    /// The token's `amr` and `acr`.
    pub(crate) methods: BTreeSet<String>,
    pub(crate) authenticated: Option<Timestamp>,
    /// The OAuth client that the token was issued to, if it says.
    pub(crate) client: String,
    /// The one that their request is part of.
    pub(crate) trace: Option<Trace>,
}

impl SignedIn {
    pub(crate) fn author(&self) -> Author<'_> {
        Author { person: &self.person, subject: &self.account.subject }
    }

    /// For rules that need somebody else.
    pub(crate) fn is(&self, person: &PersonId) -> bool {
        self.person == *person || self.formerly.contains(person)
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.account.roles.contains(role)
    }

    pub(crate) fn sees_all(&self) -> bool {
        self.has_role(ADMIN_ROLE) || self.has_role(AUDITOR_ROLE)
    }

    pub(crate) fn as_of(&self, confirmed: Timestamp) -> User {
        let Account { issuer, roles, .. } = self.account.clone();
        User { person: self.person.clone(), issuer, roles, confirmed, organisation: false }
    }

    pub(crate) fn has_any_of(&self, roles: &BTreeSet<Name>) -> bool {
        !self.account.roles.is_disjoint(roles)
    }

    pub(crate) fn require_person(&self) -> std::result::Result<(), Refusal> {
        let why =
            "this token is a machine's, and only a person can approve: sign in with `surety login`";
        (!self.account.machine)
            .then_some(())
            .ok_or_else(|| Refusal::new(Code::SeparationOfDuties, why))
    }

    pub(crate) fn require_role(&self, roles: &[&str], action: &str) -> Result<()> {
        if roles.iter().any(|role| self.has_role(role)) {
            return Ok(());
        }
        refuse(Code::MissingRole, format!("{action} needs the role `{}`", roles.join("` or `")))
    }
}

/// Where a token is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint<'a> {
    Api,
    Gateway(&'a AgentName),
}

pub(crate) struct Users {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
    pub(crate) issuers: Issuers,
}

impl Users {
    pub(crate) async fn sign_in(&self, token: &Secret, endpoint: Endpoint<'_>) -> Result<SignedIn> {
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(token.expose())
            .map_err(|_| {
                invalid("it is not a signed JWT; an issuer may need `resource` to give one")
            })?;
        let environment = self.settings.environment;
        if unverified.claims.get(DEVELOPMENT_CLAIM).is_some()
            && environment != Environment::Development
        {
            let message = format!(
                "the token is from `surety dev`, and this is a {} broker",
                environment.as_str()
            );
            return refuse(Code::DevelopmentIssuer, message);
        }
        let issuer = self.issuers.named_by(&unverified.claims, endpoint).await?;
        let claims = issuer.verify(token, &unverified.header).await?;
        issuer.check_endpoint(endpoint, environment)?;
        issuer.check_subject(&claims).await?;
        let mut account = claims::account(&issuer.name, &issuer.settings, &claims)?;
        let names = Names {
            issuer: &issuer.identifier,
            subject: &account.subject,
            sub: claims.get("sub").and_then(Value::as_str).filter(|it| *it != account.subject),
            emails: claims::emails(&claims),
            is_for_a_gateway: endpoint != Endpoint::Api,
        };
        let Identified { person, formerly } =
            until_committed(|| async { Ok(self.store.identify(&account.tenant, &names).await?) })
                .await?;
        let issued = claims::time(&claims, "iat");
        self.check_not_barred(&account.tenant, &person, &formerly, issued).await?;
        account.roles = self.note_sign_in(&account, &person, issued).await?;
        let methods = ["amr", "acr"]
            .into_iter()
            .flat_map(|claim| claims::strings(claims.get(claim)))
            .map(str::to_owned)
            .collect();
        Ok(SignedIn {
            account,
            person,
            formerly,
            methods,
            client: claims::client(&claims).to_owned(),
            trace: None,
            authenticated: claims::time(&claims, "auth_time"),
        })
    }

    /// The issuers whose tokens `gateway` takes. MCP leaves `offline_access` to the client.
    pub(crate) fn issuers_of(&self, gateway: &AgentName, tenant: &TenantId) -> GatewayIssuers {
        let accepted = self.issuers.0.iter().filter(|it| {
            it.settings.tenants().contains(tenant)
                && it.check_endpoint(Endpoint::Gateway(gateway), self.settings.environment).is_ok()
        });
        let scopes = accepted.clone().flat_map(|it| &it.settings.scopes);
        GatewayIssuers {
            urls: accepted.map(|it| it.settings.url.exact.clone()).collect(),
            scopes: scopes.filter(|it| *it != OFFLINE_ACCESS).cloned().collect(),
        }
    }

    /// Someone in the caller's tenant, at `issuer` or else at the caller's own. A subject that the
    /// broker has never met gets a pseudonym under which nothing is found.
    pub(crate) async fn person_named(
        &self,
        caller: &SignedIn,
        issuer: Option<&Name>,
        subject: &str,
    ) -> Result<PersonId> {
        Ok(self.find_person(caller, issuer, subject).await?.unwrap_or_else(PersonId::generate))
    }

    /// By their subject, or by a `sub` that their tokens have had.
    pub(crate) async fn find_person(
        &self,
        caller: &SignedIn,
        issuer: Option<&Name>,
        name: &str,
    ) -> Result<Option<PersonId>> {
        let (tenant, issuer) = (&caller.account.tenant, self.issuer_named(caller, issuer)?);
        if let Some(person) = self.store.find_person(tenant, issuer, name).await? {
            return Ok(Some(person));
        }
        let mut people = self.store.people_with_alias(tenant, issuer, name).await?;
        if people.len() > 1 {
            return refuse(
                Code::InvalidRequest,
                "several people have had this `sub`: name one by their subject",
            );
        }
        Ok(people.pop())
    }

    pub(crate) async fn person_if_named(
        &self,
        caller: &SignedIn,
        issuer: Option<&Name>,
        subject: Option<&str>,
    ) -> Result<Option<PersonId>> {
        let Some(subject) = subject else { return Ok(None) };
        self.person_named(caller, issuer, subject).await.map(Some)
    }

    /// What pseudonyms know `issuer` by, or else the caller's own.
    pub(crate) fn issuer_named(&self, caller: &SignedIn, issuer: Option<&Name>) -> Result<&str> {
        let issuer = issuer.unwrap_or(&caller.account.issuer);
        match self.issuers.0.iter().find(|known| known.name == *issuer) {
            Some(issuer) => Ok(&issuer.identifier),
            None => refuse(Code::NotFound, format!("the broker has no issuer `{issuer}`")),
        }
    }
}

fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidToken, format!("the token is refused: {why}"))
}
