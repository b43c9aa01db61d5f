//! Searching approvals and other waits.

use surety_protocol::authority::resource::ResourcePattern;
use surety_protocol::{Part, WaitFilter, WaitKind, WaitPage, WaitQuery, WaitStatus};
use surety_store::{Direction, StoredRun, StoredWait, WaitSelection};

use crate::audit::search::Search;
use crate::audit::search::runs::{PAGE, one_cursor};
use crate::execution::views::waits::unknown_wait;
use crate::execution::waits::part_of;
use crate::failure::Result;
use crate::identity::users::SignedIn;
use crate::paging::{self, Listing, Page};

pub(crate) type FoundWait = (StoredRun, StoredWait);

pub(crate) struct WaitListing<'a> {
    search: &'a Search,
    user: &'a SignedIn,
    selection: WaitSelection,
    resource: Option<ResourcePattern>,
    /// If there are any, the user must have one of them in the wait.
    pub(crate) parts: &'a [Part],
}

impl Search {
    /// Those that the user may see: of their own runs and roles, or for an auditor or admin all.
    pub(crate) async fn waits<'a>(
        &'a self,
        user: &'a SignedIn,
        kinds: &[WaitKind],
        query: &WaitQuery,
    ) -> Result<WaitListing<'a>> {
        let (common, resource) = self.select(user, &query.conditions).await?;
        let statuses = match query.status.unwrap_or(WaitFilter::Pending) {
            WaitFilter::Approved => vec![WaitStatus::Approved, WaitStatus::Used],
            filter => WaitStatus::ALL
                .iter()
                .copied()
                .filter(|it| it.as_str() == filter.as_str())
                .collect(),
        };
        let audience =
            (!user.sees_all()).then(|| (user.person.clone(), user.account.roles.clone()));
        let selection = WaitSelection { common, audience, kinds: kinds.to_vec(), statuses };
        Ok(WaitListing { search: self, user, selection, resource, parts: &[] })
    }

    pub(crate) async fn list_waits(
        &self,
        user: &SignedIn,
        kinds: &[WaitKind],
        query: &WaitQuery,
    ) -> Result<WaitPage> {
        let (found, mut page) =
            (self.waits(user, kinds, query).await?.page(query).await?, WaitPage::default());
        let id = |(_, wait): FoundWait| wait.id().clone();
        (page.next, page.previous, page.count) =
            (found.next.map(id), found.previous.map(id), found.count);
        for (run, wait) in found.rows {
            page.waits.push(self.views.describe_wait(&run, wait).await?);
        }
        Ok(page)
    }
}

impl WaitListing<'_> {
    /// Leaves out those that only an auditor or admin would see.
    pub(crate) fn of_own_runs_and_roles(mut self) -> Self {
        self.selection.audience = Some((self.user.person.clone(), self.user.account.roles.clone()));
        self
    }

    pub(crate) async fn page(&self, query: &WaitQuery) -> Result<Page<FoundWait>> {
        let cursor = match one_cursor(query.after.as_ref(), query.before.as_ref())? {
            Some((id, direction)) => {
                match self.search.store.find_wait(&self.user.account.tenant, id).await? {
                    Some(found) => Some((found, direction)),
                    None => return unknown_wait(id),
                }
            }
            None => None,
        };
        paging::page(self, cursor, PAGE).await
    }
}

impl Listing for WaitListing<'_> {
    type Row = FoundWait;

    async fn read(
        &self,
        from: Option<&FoundWait>,
        direction: Direction,
        limit: u32,
    ) -> Result<Vec<FoundWait>> {
        let from = from.map(|(_, wait)| wait);
        Ok(self
            .search
            .store
            .waits(&self.user.account.tenant, &self.selection, from, direction, limit)
            .await?)
    }

    async fn count(&self, most: u32) -> Result<Option<u64>> {
        if self.resource.is_some() || !self.parts.is_empty() {
            return Ok(None);
        }
        Ok(Some(
            self.search.store.count_waits(&self.user.account.tenant, &self.selection, most).await?,
        ))
    }

    async fn matches(&self, (run, wait): &FoundWait) -> Result<bool> {
        let mut resources = wait.input.action.resources.iter();
        Ok(self
            .resource
            .as_ref()
            .is_none_or(|pattern| resources.any(|id| pattern.matches_folded(id)))
            && (self.parts.is_empty() || self.parts.contains(&part_of(self.user, run, wait))))
    }
}
