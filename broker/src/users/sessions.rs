//! Ending what a user began in sessions that are over, and nothing that they have begun since.

use surety_protocol::delegation::Grantee;
use surety_protocol::{PersonId, Scope, Target, TenantId, Timestamp};

use crate::Broker;
use crate::failure::Result;

const PAGE: u32 = 1000;

impl Broker {
    /// The person's live runs that they started by `time`. With `unattended`, also their standing
    /// delegations that were last confirmed by then, and with them those delegations' runs.
    pub(super) async fn work_begun_by(
        &self,
        (tenant, person): (&TenantId, &PersonId),
        time: Timestamp,
        unattended: bool,
    ) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for run in self.store.live_runs_of(tenant, person).await? {
            if run.charter.created <= time
                && run.charter.delegation.is_some_and(|it| it.ancestors.is_empty())
            {
                targets.push(Target::new(Scope::Run, run.id));
            }
        }
        let mut after = None;
        while unattended
            && let page @ [.., last] =
                &self.store.standing_page(tenant, Some(person), after.as_ref(), PAGE).await?[..]
        {
            let is_old = |to: &Grantee| matches!(to, Grantee::Standing { confirmed, .. } if *confirmed <= time);
            let old = page.iter().filter(|it| !it.revoked && is_old(&it.edge.to));
            targets.extend(old.map(|it| Target::new(Scope::Grant, &it.request.id)));
            after = Some(last.request.id.clone());
        }
        Ok(targets)
    }
}
