//! Users' roles between sign-ins, for the runs that go on without them.

use std::collections::BTreeSet;
use std::time::Duration;

use surety_base::{Name, PersonId, TenantId, Timestamp};
use surety_ledger::Event;
use surety_policy::User;
use surety_protocol::api::admin::Account;
use surety_protocol::{Scope, Target};
use surety_store::{Change, Entitlements};

use super::invalid;
use crate::failure::{Result, until_committed};
use crate::identity::users::{SignedIn, Users};

/// A sign-in is stored at most this often, or ten times in the project's `entitlement_seconds`.
const CONFIRMATION_INTERVAL: Duration = Duration::from_secs(60);

/// A run's user, with the roles that they have now.
pub(crate) fn entitled(user: &User, entitlements: &Entitlements) -> User {
    let confirmed = entitlements.confirmed.unwrap_or(Timestamp::from_unix_millis(0));
    User { roles: entitlements.roles.clone(), confirmed, ..user.clone() }
}

fn check_session(known: &Entitlements, issued: Option<Timestamp>) -> Result<()> {
    if known.sessions_ended.is_some() && issued <= known.sessions_ended {
        return Err(invalid("its session has been ended: run `surety login`").into());
    }
    Ok(())
}

/// Why a person's entitlements are stored. The ledger records all but a renewal.
#[derive(Clone, Copy)]
pub(crate) enum EntitlementsCause<'a> {
    /// Their roles stay as they were.
    Renewal,
    Issuer,
    Admin(&'a SignedIn),
}

impl Users {
    pub(super) async fn check_not_barred(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        formerly: &BTreeSet<PersonId>,
        issued: Option<Timestamp>,
    ) -> Result<()> {
        let targets: Vec<_> =
            formerly.iter().chain([person]).map(|it| Target::new(Scope::Subject, it)).collect();
        self.revocations.refuse_if_covered(tenant, &targets).await?;
        for former in formerly {
            check_session(&self.store.entitlements(tenant, former).await?, issued)?;
        }
        Ok(())
    }

    /// Returns the roles that count for this token. A token that is older than the last change of roles cannot add any.
    pub(super) async fn note_sign_in(
        &self,
        account: &Account,
        person: &PersonId,
        issued: Option<Timestamp>,
    ) -> Result<BTreeSet<Name>> {
        let tenant = &account.tenant;
        until_committed(|| async {
            let mut known = self.store.entitlements(tenant, person).await?;
            check_session(&known, issued)?;
            if issued < known.stated {
                return Ok(&account.roles & &known.roles);
            }
            let now = self.store.now().await?;
            let lasts =
                self.bundles.in_force(tenant).await?.map(|it| {
                    Duration::from_secs(it.rules.project().entitlement_seconds.get()) / 10
                });
            let is_recent = known.confirmed.is_some_and(|at| {
                now.since(at) < lasts.into_iter().fold(CONFIRMATION_INTERVAL, Ord::min)
            });
            if !(is_recent && known.roles == account.roles && issued == known.stated) {
                let differs = known.confirmed.is_some() && known.roles != account.roles;
                (known.roles, known.stated, known.confirmed) =
                    (account.roles.clone(), issued, Some(now));
                self.store_entitlements(
                    tenant,
                    person,
                    &known,
                    if differs { EntitlementsCause::Issuer } else { EntitlementsCause::Renewal },
                )
                .await?;
            }
            Ok(account.roles.clone())
        })
        .await
    }

    pub(crate) async fn store_entitlements(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        entitlements: &Entitlements,
        cause: EntitlementsCause<'_>,
    ) -> Result<()> {
        let mut change = Change::new(tenant);
        change.put_entitlements(person, entitlements)?;
        if !matches!(cause, EntitlementsCause::Renewal) {
            let by = if let EntitlementsCause::Admin(admin) = cause { Some(admin) } else { None };
            let event = Event::Entitlements {
                person: person.clone(),
                by: by.map(|admin| admin.person.clone()),
                roles: entitlements.roles.clone(),
            };
            self.recorder
                .record_for_tenant(&mut change, tenant, by.map(SignedIn::author), event)
                .await?;
        }
        self.store.commit(change).await?;
        Ok(())
    }
}
