//! Searching the runs that a user may see.

use std::ops::ControlFlow;

use surety_base::{Code, TenantId};
use surety_protocol::authority::resource::ResourcePattern;
use surety_protocol::{RunFilter, RunPage, RunQuery, RunStatus};
use surety_store::{Direction, RunSelection, StoredRun, Viewer};

use crate::audit::search::Search;
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;
use crate::paging::{self, Listing};

pub(super) const PAGE: u32 = 100;

struct Runs<'a> {
    search: &'a Search,
    tenant: &'a TenantId,
    selection: RunSelection,
    /// What the database cannot check.
    status: Option<RunFilter>,
    resource: Option<ResourcePattern>,
}

impl Search {
    pub(crate) async fn list_runs(&self, user: &SignedIn, query: &RunQuery) -> Result<RunPage> {
        let (common, pattern) = self.select(user, &query.conditions).await?;
        let resource = pattern.clone().filter(|_| common.among.is_none());
        let (statuses, is_exact) = query.status.map_or((Vec::new(), true), stored_as);
        let selection = RunSelection {
            common,
            viewer: self.views.viewer(user).await?,
            statuses,
            unsettled: false,
            rejected: query.status == Some(RunFilter::Rejected),
        };
        let status = query.status.filter(|_| !is_exact);
        let runs = Runs { search: self, tenant: &user.account.tenant, selection, status, resource };
        let cursor = match one_cursor(query.before.as_ref(), query.after.as_ref())? {
            Some((id, direction)) => Some((self.views.visible_run(user, id).await?, direction)),
            None => None,
        };
        let (found, mut page) = (paging::page(&runs, cursor, PAGE).await?, RunPage::default());
        (page.next, page.previous, page.count) =
            (found.next.map(|it| it.id), found.previous.map(|it| it.id), found.count);
        for run in &found.rows {
            page.runs.push(self.views.summarise(run, pattern.as_ref()).await?);
        }
        Ok(page)
    }

    /// The user's own latest runs, whatever else they may see.
    pub(crate) async fn own_runs(&self, user: &SignedIn, most: u32) -> Result<Vec<StoredRun>> {
        let selection = RunSelection {
            viewer: Viewer::Person(user.person.clone(), Vec::new()),
            ..Default::default()
        };
        Ok(self.store.runs(&user.account.tenant, &selection, None, Direction::Onward, most).await?)
    }

    /// The newest that the user may see, of those that may have an unknown outcome. Also says whether there are more.
    pub(crate) async fn unsettled_runs(&self, user: &SignedIn) -> Result<(Vec<StoredRun>, bool)> {
        let selection = RunSelection {
            viewer: self.views.viewer(user).await?,
            unsettled: true,
            ..Default::default()
        };
        let (listing, mut runs) = (
            Runs {
                search: self,
                tenant: &user.account.tenant,
                selection,
                status: None,
                resource: None,
            },
            Vec::new(),
        );
        let gave_up_at = paging::scan(&listing, None, Direction::Onward, |run| {
            runs.push(run.clone());
            ControlFlow::Continue(())
        })
        .await?;
        Ok((runs, gave_up_at.is_some()))
    }
}

impl Listing for Runs<'_> {
    type Row = StoredRun;

    async fn read(
        &self,
        from: Option<&StoredRun>,
        direction: Direction,
        limit: u32,
    ) -> Result<Vec<StoredRun>> {
        Ok(self.search.store.runs(self.tenant, &self.selection, from, direction, limit).await?)
    }

    async fn count(&self, most: u32) -> Result<Option<u64>> {
        if self.status.is_some() || self.resource.is_some() {
            return Ok(None);
        }
        Ok(Some(self.search.store.count_runs(self.tenant, &self.selection, most).await?))
    }

    async fn matches(&self, run: &StoredRun) -> Result<bool> {
        let Search { store, views, .. } = self.search;
        if let Some(pattern) = &self.resource
            && !store.concerns(run, pattern).await?
        {
            return Ok(false);
        }
        Ok(match self.status {
            None => true,
            Some(wanted) if run.state.status().has_ended() => {
                views.interruption(run).await?.is_some_and(|it| it.kind == wanted)
            }
            Some(wanted) => views.outline(run).await?.0.status.as_str() == wanted.as_str(),
        })
    }
}

/// The stored statuses of such runs, and whether every run with one of those matches.
fn stored_as(filter: RunFilter) -> (Vec<RunStatus>, bool) {
    match filter {
        RunFilter::Queued => (vec![RunStatus::Queued], true),
        // A parent shows its sub-agent's status.
        RunFilter::Running | RunFilter::Waiting => {
            (vec![RunStatus::Running, RunStatus::Waiting], false)
        }
        RunFilter::Completed => (vec![RunStatus::Completed], true),
        RunFilter::Denied => (vec![RunStatus::Denied], true),
        RunFilter::Rejected => (vec![RunStatus::Failed, RunStatus::Completed], false),
        other => (vec![RunStatus::Failed], other == RunFilter::Failed),
    }
}

pub(super) fn one_cursor<T>(onward: Option<T>, back: Option<T>) -> Result<Option<(T, Direction)>> {
    match (onward, back) {
        (Some(_), Some(_)) => {
            refuse(Code::InvalidRequest, "give `before` or `after`, and not both")
        }
        (onward, back) => {
            Ok(onward.map(|it| (it, Direction::Onward)).or(back.map(|it| (it, Direction::Back))))
        }
    }
}
