//! Standing delegations: made, confirmed again and listed here, and started in `firing.rs`.

mod firing;

use std::sync::Arc;

use surety_base::{Code, PersonId, StandingId, TenantId, Timestamp};
use surety_ledger::Event;
use surety_policy::User;
use surety_protocol::authority::Authority;
use surety_protocol::authority::delegation::{Edge, Fraction, Grantee};
use surety_protocol::canonical::{self, StrictJson};
use surety_protocol::{Standing, StandingPage, StandingParts, StandingRequest, StandingStatus};
use surety_store::{Change, Store, StoredStanding};

use crate::execution::runs::{Runs, unreadable};
use crate::execution::views::Views;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn};
use crate::paging::end_page;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::quotas::Quotas;
use crate::state::recorder::Recorder;
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;

const PAGE: u32 = 100;
const MAX_EACH: u64 = 1000;

pub(crate) struct StandingDelegations {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) releases: Arc<Releases>,
    pub(super) commits: Arc<Commits>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) quotas: Arc<Quotas>,
    pub(super) views: Arc<Views>,
    pub(super) runs: Arc<Runs>,
}

impl StandingDelegations {
    pub(crate) async fn create_standing(
        &self,
        user: &SignedIn,
        request: &StandingRequest,
    ) -> Result<Standing> {
        if request.schedule.is_some() == request.watch.is_some() {
            return refuse(
                Code::InvalidRequest,
                "give a standing delegation either a schedule or a watch",
            );
        }
        // `revoke grant` takes these ids and the ledger's.
        if request.id.as_str().starts_with("entry_") {
            return refuse(
                Code::InvalidRequest,
                "ids that start with `entry_` are the ledger's: use another",
            );
        }
        self.quotas.count_new_run(&user.account.tenant, &user.person)?;
        let tenant = &user.account.tenant;
        let stored = until_committed(|| async {
            if let Some(known) = self.store.standing(tenant, &request.id).await? {
                let is_repeat = known.sponsor == user.person
                    && canonical::to_string(&known.request).ok()
                        == canonical::to_string(request).ok();
                return if is_repeat {
                    Ok(known)
                } else {
                    refuse(
                        Code::WrongState,
                        format!("the id `{}` is taken: use a new one", request.id),
                    )
                };
            }
            if let Some(watch) = &request.watch
                && self.store.watch(tenant, watch).await?.is_some()
            {
                return refuse(
                    Code::WrongState,
                    format!("a watch named `{watch}` exists: revoke it, or use another name"),
                );
            }
            self.delegate_standing(user, request, None).await
        });
        self.describe_standing(tenant, stored.await?).await
    }

    /// The same request is judged afresh, with the roles and the project as they are now. Its totals go on.
    pub(crate) async fn confirm_standing(
        &self,
        user: &SignedIn,
        id: &StandingId,
    ) -> Result<Standing> {
        let stored = until_committed(|| async {
            let known = self.visible_standing(user, id).await?;
            if known.revoked {
                return refuse(
                    Code::Revoked,
                    "this standing delegation was revoked: make a new one",
                );
            }
            if !known.request.organisation && known.user.person != user.person {
                return refuse(
                    Code::MissingRole,
                    "only its own user can confirm a standing delegation",
                );
            }
            self.delegate_standing(user, &known.request, Some(&known)).await
        });
        self.describe_standing(&user.account.tenant, stored.await?).await
    }

    async fn delegate_standing(
        &self,
        by: &SignedIn,
        request: &StandingRequest,
        earlier: Option<&StoredStanding>,
    ) -> Result<StoredStanding> {
        let tenant = &by.account.tenant;
        let (bundle, release) = self.releases.released(tenant, &request.agent).await?;
        let now = self.store.now().await?;
        let mut change = Change::new(tenant);
        let mut user = by.as_of(now);
        if request.organisation {
            by.require_role(&[ADMIN_ROLE], "delegating for the organisation")?;
            user = User {
                person: self.store.organisation(tenant),
                roles: [].into(),
                organisation: true,
                ..user
            };
            self.store.remember(&mut change, &user.person, &format!("organisation:{tenant}"))?;
        }
        if earlier.is_none() && self.store.count_standing(tenant, &user.person).await? >= MAX_EACH {
            return refuse(
                Code::TooLarge,
                format!(
                    "a user, or the organisation, may have {MAX_EACH} standing delegations: revoke one"
                ),
            );
        }
        let (authority, risk) = bundle.rules.delegate_standing(
            &user,
            &release.agent,
            &request.purpose,
            &request.delegation,
            now,
        )?;
        let input = StrictJson::from_serializable(&request.input).map_err(unreadable)?;
        if input.text().len() > release.limits.message_bytes() {
            return refuse(Code::TooLarge, "the input is over the agent's `limits.message_kib`");
        }
        bundle.rules.admit_input(&request.purpose, &release.agent, &input)?;
        let event = Event::Standing {
            standing: request.id.clone(),
            by: by.person.clone(),
            acts_for: user.person.clone(),
            agent: request.agent.clone(),
            bundle: bundle.version(),
            expires: authority.expires,
        };
        let entry =
            self.recorder.record_for_tenant(&mut change, tenant, Some(by.author()), event).await?;
        let to = Grantee::Standing { id: request.id.clone(), confirmed: now };
        let stored = StoredStanding {
            request: request.clone(),
            user,
            sponsor: by.person.clone(),
            sponsors: earlier
                .iter()
                .flat_map(|it| &it.sponsors)
                .chain([&by.person])
                .cloned()
                .collect(),
            edge: Edge { to, entry, authority, trust: Fraction::of::<1000>() },
            risk,
            due: earlier
                .and_then(|it| it.due)
                .or_else(|| request.schedule.as_ref()?.next_after(now)),
            last_run: earlier.and_then(|it| it.last_run.clone()),
            revoked: false,
            version: earlier.map_or(0, |it| it.version),
        };
        self.revocations.refuse_if_covered(tenant, &stored.targets()).await?;
        change.require_bundle(bundle.version());
        change.require_unrevoked(&stored.targets());
        self.store.put_standing(&mut change, &stored)?;
        self.store.commit(change).await?;
        Ok(stored)
    }

    pub(crate) async fn show_standing(&self, user: &SignedIn, id: &StandingId) -> Result<Standing> {
        self.describe_standing(&user.account.tenant, self.visible_standing(user, id).await?).await
    }

    pub(crate) async fn list_standing(
        &self,
        user: &SignedIn,
        after: Option<&StandingId>,
    ) -> Result<StandingPage> {
        let (person, mut page) =
            ((!user.sees_all()).then_some(&user.person), StandingPage::default());
        let (found, next) = self.standing_of(&user.account.tenant, person, after).await?;
        (page.delegations, page.next) =
            (found.into_iter().map(|(standing, _)| standing).collect(), next);
        Ok(page)
    }

    /// A page of one person's, or of everyone's, each with what it allows. Also returns the next page's cursor.
    pub(crate) async fn standing_of(
        &self,
        tenant: &TenantId,
        person: Option<&PersonId>,
        after: Option<&StandingId>,
    ) -> Result<(Vec<(Standing, Authority)>, Option<StandingId>)> {
        let mut stored = self.store.standing_page(tenant, person, after, PAGE + 1).await?;
        let (next, mut shown) =
            (end_page(&mut stored, PAGE).map(|last| last.request.id.clone()), Vec::new());
        for standing in stored {
            let authority = standing.edge.authority.clone();
            shown.push((self.describe_standing(tenant, standing).await?, authority));
        }
        Ok((shown, next))
    }

    async fn visible_standing(&self, user: &SignedIn, id: &StandingId) -> Result<StoredStanding> {
        match self.store.standing(&user.account.tenant, id).await? {
            Some(standing) if standing.user.person == user.person || user.sees_all() => {
                Ok(standing)
            }
            _ => refuse(
                Code::NotFound,
                format!("there is no standing delegation `{id}` that you may see"),
            ),
        }
    }

    async fn describe_standing(
        &self,
        tenant: &TenantId,
        stored: StoredStanding,
    ) -> Result<Standing> {
        let expires: Timestamp = stored.edge.authority.expires;
        let status = match (stored.revoked, self.store.now().await? < expires) {
            (true, _) => StandingStatus::Revoked,
            (false, true) => StandingStatus::Active,
            (false, false) => StandingStatus::Expired,
        };
        let confirmed_by = self
            .store
            .subject(tenant, &stored.sponsor)
            .await?
            .unwrap_or_else(|| stored.sponsor.to_string());
        let next_run = stored.due.filter(|_| status == StandingStatus::Active);
        Ok(StandingParts {
            request: stored.request,
            status,
            confirmed_by,
            risk: stored.risk,
            expires,
            next_run,
            last_run: stored.last_run,
        }
        .into())
    }
}
