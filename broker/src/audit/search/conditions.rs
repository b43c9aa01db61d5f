//! From the conditions that people type to what the store selects by.

use surety_base::{Code, Digest, Refusal, RunId, TenantId};
use surety_ledger::Opened;
use surety_protocol::api::audit::LedgerQuery;
use surety_protocol::authority::resource::ResourcePattern;
use surety_protocol::{Conditions, DigestPrefix, Scope};
use surety_store::Selection;

use crate::audit::search::Search;
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;

/// Of a thousand entries each. The runs of a busier resource are found by opening runs, newest first.
const MOST_INDEX_PAGES: usize = 10;

impl Search {
    /// Also returns the resource that each selected row must still be checked for.
    pub(super) async fn select(
        &self,
        user: &SignedIn,
        conditions: &Conditions,
    ) -> Result<(Selection, Option<ResourcePattern>)> {
        let Conditions { resource, agent, digest, since, until, .. } = conditions;
        let tenant = &user.account.tenant;
        let person = self
            .users
            .person_if_named(user, conditions.issuer.as_ref(), conditions.user.as_deref())
            .await?;
        let mut selection =
            Selection { person, since: *since, until: *until, ..Selection::default() };
        if agent.is_some() || digest.is_some() {
            let mut agents = self.store.released_agents(tenant).await?;
            agents.retain(|it| {
                agent.iter().all(|name| *name == it.name)
                    && digest.iter().all(|start| start.matches(it.digest))
            });
            selection.digests = Some(agents.iter().map(|it| it.digest).collect());
        }
        let pattern = resource.as_deref().map(pattern).transpose()?;
        if let Some(resource) = pattern.as_ref().and_then(ResourcePattern::exact) {
            selection.among = self.runs_on(tenant, resource.as_str()).await?;
        }
        Ok((selection, pattern))
    }

    /// `None` if they are too many.
    async fn runs_on(&self, tenant: &TenantId, resource: &str) -> Result<Option<Vec<RunId>>> {
        let (head, terms) = (
            self.sequencer.fresh_head(tenant).await?,
            [self.store.resource_term(tenant, resource)],
        );
        let mut query =
            LedgerQuery { limit: Some(1000), public_only: true, ..LedgerQuery::default() };
        let mut runs = std::collections::BTreeSet::new();
        for _ in 0..MOST_INDEX_PAGES {
            let rows;
            (rows, query.after) = self.store.search(tenant, &head, &terms, &query).await?;
            for row in &rows {
                runs.extend(Opened::of(row)?.entry.run);
            }
            if query.after.is_none() {
                return Ok(Some(runs.into_iter().collect()));
            }
        }
        Ok(None)
    }

    /// The one workload, or else definition, whose digest starts so.
    pub(crate) async fn whole_digest(
        &self,
        tenant: &TenantId,
        scope: Scope,
        start: &DigestPrefix,
    ) -> Result<Digest> {
        let found: Vec<_> = match (start.whole(), scope) {
            (Some(whole), _) => return Ok(whole),
            (_, Scope::Workload) => {
                self.store.workloads_starting(tenant, &start.to_string()).await?
            }
            _ => self
                .store
                .released_agents(tenant)
                .await?
                .iter()
                .map(|it| it.digest)
                .filter(|it| start.matches(*it))
                .collect(),
        };
        match found[..] {
            [only] => Ok(only),
            [] => refuse(
                Code::NotFound,
                format!("no known {scope} starts with {start}: check it, or give all 64 digits"),
            ),
            _ => refuse(
                Code::InvalidRequest,
                format!("more than one {scope} starts with {start}: give more digits"),
            ),
        }
    }
}

pub(super) fn pattern(text: &str) -> Result<ResourcePattern> {
    Ok(text.trim().to_owned().try_into().map_err(|why| Refusal::new(Code::InvalidRequest, why))?)
}
