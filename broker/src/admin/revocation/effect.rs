//! What a revocation would end, and afterwards who made it and what it ended.

use surety_base::{Code, RevocationId};
use surety_console::{Affected, AffectedRun, Aftermath, Preview};
use surety_ledger::{Event, Opened};
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::{Revocation, RevocationRequest, Scope, Target};
use surety_store::{IndexKey, Lifetime, Work};

use crate::admin::revocation::{INCIDENT_READERS, Revoker, lifetime_of, parsed};
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;

const RECENT: u32 = 50;

impl Revoker {
    /// It is refused for the same reasons as the revocation itself. Only the user's own tenant is looked at.
    pub(crate) async fn preview(
        &self,
        user: &SignedIn,
        request: &RevocationRequest,
    ) -> Result<Preview> {
        let (tenant, target) = (&user.account.tenant, self.aim(user, request).await?.target);
        let work = self.store.work_resting_on(tenant, &target).await?;
        Ok(Preview {
            other_tenants: self.reach(user, target.scope).await?.len() - 1,
            is_final: lifetime_of(target.scope) == Lifetime::Final,
            in_force: self
                .revocations
                .covering(tenant, std::slice::from_ref(&target))
                .await?
                .map(|it| it.id),
            affected: self.affected(user, &target, work).await?,
        })
    }

    pub(crate) async fn aftermath(&self, user: &SignedIn, id: &RevocationId) -> Result<Aftermath> {
        user.require_role(&INCIDENT_READERS, "reading a revocation")?;
        let tenant = &user.account.tenant;
        let Some(stored) = self.store.revocation(tenant, id).await? else {
            return refuse(Code::NotFound, format!("there is no revocation `{id}`"));
        };
        let (target, work) =
            (stored.revocation.aim(), self.store.work_revoked_by(tenant, id).await?);
        let named = match target.scope {
            Scope::Run => self.store.ledger_id(tenant, &parsed(&target.id)?).await?.to_string(),
            _ => target.id.clone(),
        };
        let terms =
            [IndexKey::revoked(target.scope, &named), IndexKey::kind("revocation")].map(Into::into);
        let query = LedgerQuery {
            since: Some(stored.revocation.at),
            limit: Some(1000),
            public_only: true,
            ..LedgerQuery::default()
        };
        let (mut by, mut lifted_by) = (Vec::new(), Vec::new());
        for row in self
            .store
            .search(tenant, &self.sequencer.fresh_head(tenant).await?, &terms, &query)
            .await?
            .0
        {
            let event = Opened::of(&row)?.entry.event;
            let Event::Revocation { revocation, .. } = &event else { continue };
            for person in event.people().into_iter().filter(|_| revocation.id == *id) {
                let name =
                    self.store.subject(tenant, person).await?.unwrap_or_else(|| person.to_string());
                if revocation.lifted.is_some() { &mut lifted_by } else { &mut by }.push(name);
            }
        }
        Ok(Aftermath {
            affected: self.affected(user, &target, work).await?,
            is_final: stored.lifetime == Lifetime::Final,
            revocation: self.describe_revocation(tenant, stored.revocation).await?,
            by,
            lifted_by,
        })
    }

    /// The latest that were made or lifted, of those that are not waiting to be lifted.
    pub(crate) async fn past_revocations(&self, user: &SignedIn) -> Result<Vec<Revocation>> {
        user.require_role(&INCIDENT_READERS, "listing revocations")?;
        let (tenant, mut past) = (&user.account.tenant, Vec::new());
        for revocation in self.store.latest_revocations(tenant, RECENT).await? {
            if revocation.lifted.is_some() || lifetime_of(revocation.scope) == Lifetime::Final {
                past.push(self.describe_revocation(tenant, revocation).await?);
            }
        }
        Ok(past)
    }

    /// An incident responder reads no run's data, so they are told only which runs, and how many actions each has done.
    async fn affected(&self, user: &SignedIn, target: &Target, work: Work) -> Result<Affected> {
        let (mut runs, (run_count, stored), (standing_count, standing)) =
            (Vec::new(), work.runs, work.standing);
        for run in stored {
            let actions = self.views.lasting_actions(&run).await?;
            let is_visible = user.sees_all() || user.is(&run.spec.user.person);
            let shown = self.views.summarise(&run, None).await?;
            runs.push(AffectedRun {
                id: run.id.clone(),
                agent: run.spec.agent.name.clone(),
                status: shown.status_word(),
                ends: run.targets().contains(target),
                action_count: actions.len(),
                details: is_visible.then_some((shown, actions)),
            });
        }
        runs.sort_by_key(|it| it.action_count == 0);
        let standing = standing.into_iter().map(|it| (it.request.id, it.request.agent)).collect();
        Ok(Affected { run_count, runs, standing_count, standing })
    }
}
