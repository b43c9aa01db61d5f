//! Reading the ledger, and finding runs and waits with its help.

mod conditions;
mod patterns;
mod runs;
pub(crate) mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use surety_base::{Code, PersonId, RunId, TenantId};
use surety_ledger::{Entry, Event, Names, Opened};
use surety_protocol::api::audit::{LedgerPage, LedgerQuery, LedgerRow, Parties, Recording};
use surety_protocol::{DigestPrefix, Scope};
use surety_store::{Head, IndexKey, Store};

use crate::audit::sequencer::Sequencer;
use crate::execution::views::Views;
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn, Users};
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;

pub(crate) struct Search {
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) users: Arc<Users>,
    pub(super) views: Arc<Views>,
    pub(super) sequencer: Arc<Sequencer>,
}

impl Search {
    pub(crate) async fn search(
        &self,
        user: &SignedIn,
        query: &LedgerQuery,
        timeout: Duration,
    ) -> Result<LedgerPage> {
        user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "reading the ledger")?;
        let tenant = &user.account.tenant;
        let person =
            self.users.person_if_named(user, query.issuer.as_ref(), query.user.as_deref()).await?;
        let pattern = query.resource.as_deref().map(conditions::pattern).transpose()?;
        let resource = pattern.as_ref().and_then(|it| it.exact());
        let whole = async |scope, start: &Option<DigestPrefix>| match start {
            Some(start) => self.whole_digest(tenant, scope, start).await.map(Some),
            None => Ok(None),
        };
        let run = match &query.run {
            Some(id) => Some(self.store.run_term(tenant, id).await?),
            None => None,
        };
        let kind = query.kind.as_ref().map(|kind| kind.as_str().to_ascii_lowercase());
        kind.iter()
            .try_for_each(|kind| Event::check_kind(kind))
            .or_else(|why| refuse(Code::InvalidRequest, why))?;
        let rarest = [
            run,
            query.conversation.as_ref().map(|id| self.store.conversation_term(tenant, id)),
            resource.as_ref().map(|id| self.store.resource_term(tenant, id.as_str())),
        ];
        let commoner = [
            whole(Scope::Workload, &query.workload).await?.map(IndexKey::workload),
            person.as_ref().map(IndexKey::person),
            whole(Scope::Digest, &query.digest).await?.map(IndexKey::digest),
            query.agent.as_ref().map(IndexKey::agent),
            kind.as_deref().map(IndexKey::kind),
        ];
        self.sequencer.sequence(tenant).await?;
        let read = || async { Ok(self.store.head(tenant).await?) };
        let head = self
            .wakeups
            .log_grew
            .wait(tenant, timeout, read, |head| head.tree.size() > query.after.unwrap_or(0))
            .await?;
        let terms: Vec<_> = rarest
            .into_iter()
            .flatten()
            .chain(commoner.into_iter().flatten().map(Into::into))
            .collect();
        let (entries, next) = match pattern.filter(|_| resource.is_none()) {
            Some(pattern) => {
                self.search_for_pattern((tenant, &head), &terms, query, &pattern).await?
            }
            None => self.store.search(tenant, &head, &terms, query).await?,
        };
        let (names, runs) = if query.public_only {
            Default::default()
        } else {
            self.parties_in(tenant, &entries).await?
        };
        Ok(LedgerPage {
            names,
            runs,
            entries,
            next,
            size: head.tree.size(),
            checkpoint: self.sequencer.checkpoint(tenant, &head)?,
        })
    }

    async fn parties_in(
        &self,
        tenant: &TenantId,
        rows: &[LedgerRow],
    ) -> Result<(Names, BTreeMap<RunId, Parties>)> {
        let (mut people, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for row in rows {
            let Ok(entry) = serde_json::from_str::<Entry>(row.entry.get()) else { continue };
            people.extend(entry.event.people().into_iter().cloned());
            // Only the private part says who had approved.
            if let Some((_, Some(_))) = entry.event.allowance()
                && let Ok(opened) = Opened::of(row)
            {
                people.extend(voters(&opened).cloned());
            }
            ids.extend(entry.run);
        }
        let runs = self.store.runs_in_ledger(tenant, ids.iter().collect()).await?.into_iter();
        let parties = runs.map(|(id, run)| {
            (id, Parties { agent: run.spec.agent.name.clone(), user: run.subject })
        });
        Ok((self.names_of(tenant, people).await?, parties.collect()))
    }

    /// A page of the entries of a run that the user may see.
    pub(crate) async fn timeline(
        &self,
        user: &SignedIn,
        id: &RunId,
        after: Option<u64>,
    ) -> Result<(Vec<Opened>, Option<u64>)> {
        let run = self.views.visible_run(user, id).await?;
        let (tenant, term) = (&run.tenant, self.store.run_term(&run.tenant, id).await?);
        let query = LedgerQuery { after, limit: Some(500), ..LedgerQuery::default() };
        let (rows, next) = self
            .store
            .search(tenant, &self.sequencer.fresh_head(tenant).await?, &[term], &query)
            .await?;
        let mut entries =
            rows.iter().map(Opened::of).collect::<std::result::Result<Vec<_>, _>>()?;
        if !user.sees_all() {
            self.redact(&mut entries, &run).await?;
        }
        Ok((entries, next))
    }

    /// Without their private parts.
    pub(super) async fn rows_of_run(
        &self,
        tenant: &TenantId,
        head: &Head,
        id: &RunId,
    ) -> Result<Vec<LedgerRow>> {
        let (terms, mut rows) = ([self.store.run_term(tenant, id).await?], Vec::new());
        let mut query = LedgerQuery {
            after: Some(0),
            limit: Some(1000),
            public_only: true,
            ..LedgerQuery::default()
        };
        while query.after.is_some() {
            let page;
            (page, query.after) = self.store.search(tenant, head, &terms, &query).await?;
            rows.extend(page);
        }
        Ok(rows)
    }

    pub(crate) async fn names_in(&self, tenant: &TenantId, entries: &[Opened]) -> Result<Names> {
        let people =
            entries.iter().flat_map(|it| it.entry.event.people().into_iter().chain(voters(it)));
        self.names_of(tenant, people.cloned().collect()).await
    }

    async fn names_of(&self, tenant: &TenantId, people: BTreeSet<PersonId>) -> Result<Names> {
        let mut names = Names::new();
        for person in people {
            names.extend(
                self.store.subject(tenant, &person).await?.map(|subject| (person, subject)),
            );
        }
        Ok(names)
    }

    pub(crate) async fn recording(&self, user: &SignedIn, id: &RunId) -> Result<Recording> {
        user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "replaying a run")?;
        let run = self.views.visible_run(user, id).await?;
        if run.state.forgotten {
            return refuse(
                Code::WrongState,
                "the run's journal was erased with an item that its user forgot",
            );
        }
        Ok(Recording {
            start: self.store.run_start(&run).await?,
            journal: self.store.journal(&run, 0).await?,
        })
    }
}

fn voters(opened: &Opened) -> impl Iterator<Item = &PersonId> {
    opened
        .decision()
        .into_iter()
        .flat_map(|it| &it.approval)
        .flat_map(|it| &it.votes)
        .map(|vote| &vote.person)
}
