//! What a request to revoke is aimed at. A misspelt target would be acknowledged and stop nothing,
//! so each must exist. Users may revoke what is their own, and incident responders and admins anything.

use surety_base::{Code, PersonId, Refusal, excerpt};
use surety_ledger::Event;
use surety_project::project::find;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::{RevocationRequest, Scope, Target};
use surety_store::IndexKey;

use crate::admin::revocation::{Revoker, parsed};
use crate::failure::{Result, refuse};
use crate::identity::users::{RESPONDER_ROLE, RESPONDERS, SignedIn};

pub(super) struct Aim {
    pub(super) target: Target,
    /// The person whose authority or work it is.
    pub(super) about: Option<PersonId>,
}

impl Revoker {
    pub(super) async fn aim(&self, user: &SignedIn, request: &RevocationRequest) -> Result<Aim> {
        let (tenant, scope) = (&user.account.tenant, request.scope);
        let bundle = self.bundles.installed(tenant).await?;
        let project = bundle.rules.project();
        let name = request.target.as_deref().unwrap_or_default().trim();
        let unknown = |why: String| Refusal::new(Code::NotFound, why);
        let admin = || user.require_role(&RESPONDERS, &format!("revoking this {scope}"));
        let (id, about) = match scope {
            Scope::Tenant | Scope::Everything => {
                admin()?;
                if !name.is_empty() && (scope, name) != (Scope::Tenant, tenant.as_str()) {
                    return refuse(
                        Code::InvalidRequest,
                        format!("`{scope}` takes no id, and you are in the tenant `{tenant}`"),
                    );
                }
                (String::new(), None)
            }
            _ if name.is_empty() => {
                return refuse(Code::InvalidRequest, format!("name the {scope} to revoke"));
            }
            Scope::Run => {
                let run = match self.store.run(tenant, &parsed(name)?).await? {
                    Some(run) if user.has_role(RESPONDER_ROLE) => run,
                    _ => self.views.visible_run(user, &parsed(name)?).await?,
                };
                let person = run.spec.user.person.clone();
                if person != user.person {
                    admin()?;
                }
                (name.to_owned(), Some(person))
            }
            Scope::Grant => self.find_grant(user, name).await?,
            Scope::Connection => {
                let (service, subject) = name
                    .split_once('/')
                    .map_or((name, None), |(service, subject)| (service, Some(subject)));
                if self
                    .users
                    .person_if_named(user, request.issuer.as_ref(), subject)
                    .await?
                    .as_ref()
                    != Some(&user.person)
                {
                    admin()?;
                }
                find(&project.services, service, "service").map_err(unknown)?;
                match subject {
                    Some(subject) => {
                        let person = self.find_subject(user, request, subject).await?;
                        (Target::connection(&parsed(service)?, &person).id, Some(person))
                    }
                    None => (name.to_owned(), None),
                }
            }
            Scope::Subject => {
                admin()?;
                let person = self.find_subject(user, request, name).await?;
                if user.is(&person) {
                    return refuse(
                        Code::WrongState,
                        "you could not sign in to lift this: ask another admin",
                    );
                }
                (person.to_string(), Some(person))
            }
            Scope::Agent => {
                admin()?;
                (
                    self.releases.released(tenant, &parsed(name)?).await?.1.agent.name.to_string(),
                    None,
                )
            }
            Scope::Capability => {
                admin()?;
                find(&project.capabilities, name, "capability").map_err(unknown)?;
                (name.to_owned(), None)
            }
            Scope::Digest | Scope::Workload => {
                admin()?;
                let digest = self.search.whole_digest(tenant, scope, &parsed(name)?).await?;
                let term = if scope == Scope::Digest {
                    IndexKey::digest(digest)
                } else {
                    IndexKey::workload(digest)
                };
                let query =
                    LedgerQuery { limit: Some(1), public_only: true, ..LedgerQuery::default() };
                let (entries, _) = self
                    .store
                    .search(
                        tenant,
                        &self.sequencer.fresh_head(tenant).await?,
                        &[term.into()],
                        &query,
                    )
                    .await?;
                if entries.is_empty() && !request.unseen {
                    return unseen(scope, name);
                }
                (digest.to_string(), None)
            }
            _ => return refuse(Code::InvalidRequest, "this broker does not know that scope"),
        };
        Ok(Aim { target: Target::new(scope, id), about })
    }

    async fn find_subject(
        &self,
        user: &SignedIn,
        request: &RevocationRequest,
        subject: &str,
    ) -> Result<PersonId> {
        let (tenant, issuer) =
            (&user.account.tenant, self.users.issuer_named(user, request.issuer.as_ref())?);
        match self.users.find_person(user, request.issuer.as_ref(), subject).await? {
            Some(person) => Ok(person),
            None if request.unseen => Ok(self.store.person(tenant, issuer, subject).await?),
            None => unseen(Scope::Subject, subject),
        }
    }

    /// A standing delegation, an item or a call's grant, and whose it is.
    async fn find_grant(&self, user: &SignedIn, name: &str) -> Result<(String, Option<PersonId>)> {
        let tenant = &user.account.tenant;
        let owner = match self.store.standing(tenant, &parsed(name)?).await? {
            Some(standing) => Some(standing.user.person),
            None => self
                .store
                .item_of(tenant, &user.person, &parsed(name)?)
                .await?
                .map(|_| user.person.clone()),
        };
        if owner.as_ref() != Some(&user.person) {
            user.require_role(&RESPONDERS, "revoking this grant")?;
        }
        if owner.is_some() {
            return Ok((name.to_owned(), owner));
        }
        self.sequencer.sequence(tenant).await?;
        let entry = self.store.entries(tenant, &[&parsed(name)?]).await?.pop();
        let run = match entry.as_ref().and_then(|it| it.run.as_ref()) {
            Some(id) => self.store.run_in_ledger(tenant, id).await?,
            None => None,
        };
        let id = match entry.map(|entry| entry.event) {
            Some(Event::Grant { .. } | Event::Access { .. }) => name.to_owned(),
            Some(Event::Regrant { grant, .. }) => grant.to_string(),
            _ => {
                let fix = run.map(|run| format!(": to end its run, use `revoke run {}`", run.id));
                let what = "is neither a standing delegation, an item nor a call's grant";
                return refuse(
                    Code::NotFound,
                    format!("`{name}` {what}{}", fix.unwrap_or_default()),
                );
            }
        };
        Ok((id, run.map(|run| run.spec.user.person.clone())))
    }
}

fn unseen<T>(scope: Scope, name: &str) -> Result<T> {
    let fix = "check its spelling, or add `--unseen` to bar it in advance";
    refuse(
        Code::NotFound,
        format!(
            "the broker has never seen the {scope} {:?}, so nothing was revoked: {fix}",
            excerpt(name, 255)
        ),
    )
}
