//! Changes to a user's roles and sessions that come from an admin or from their identity provider.

mod sessions;
mod signals;

use std::sync::Arc;

use crate::identity::users::EntitlementsCause;
use surety_base::Code;
use surety_protocol::api::admin::{Account, Renewal};
use surety_store::Store;

use crate::admin::revocation::Revoker;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::reconciler::Reconciler;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn, Users};
use crate::state::bundles::Bundles;
use crate::state::revocations::Revocations;

pub(crate) struct Accounts {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) users: Arc<Users>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) reconciler: Arc<Reconciler>,
    pub(super) revoker: Arc<Revoker>,
}

impl Accounts {
    /// An admin can confirm roles and take them away. Only the identity provider gives any.
    pub(crate) async fn renew_entitlements(
        &self,
        admin: &SignedIn,
        renewal: &Renewal,
    ) -> Result<Account> {
        admin.require_role(&[ADMIN_ROLE], "renewing entitlements")?;
        let tenant = &admin.account.tenant;
        let person =
            self.users.person_named(admin, renewal.issuer.as_ref(), &renewal.subject).await?;
        let roles = until_committed(|| async {
            let mut known = self.store.entitlements(tenant, &person).await?;
            if known.confirmed.is_none() {
                return refuse(Code::NotFound, "nobody with that subject has signed in");
            }
            if let Some(role) = renewal.without.difference(&known.roles).next() {
                return refuse(Code::NotFound, format!("they do not have the role `{role}`"));
            }
            known.confirmed = Some(self.store.now().await?);
            if !renewal.without.is_empty() {
                (known.roles, known.stated) = (&known.roles - &renewal.without, known.confirmed);
            }
            self.users
                .store_entitlements(tenant, &person, &known, EntitlementsCause::Admin(admin))
                .await?;
            Ok(known.roles)
        });
        let roles = roles.await?;
        self.reconciler.reconcile_soon(tenant).await;
        let issuer = renewal.issuer.clone().unwrap_or_else(|| admin.account.issuer.clone());
        Ok(Account {
            subject: renewal.subject.clone(),
            issuer,
            tenant: tenant.clone(),
            roles,
            machine: false,
        })
    }
}
