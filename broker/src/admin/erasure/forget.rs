//! `items forget`: an item is closed for good, and its content is erased wherever Surety holds it.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::{Code, EntryId, RunId};
use surety_protocol::api::item::Item;
use surety_protocol::{Revocation, RevocationRequest, Scope, Target};
use surety_store::{Change, ItemVersion, StoredRun};

use crate::admin::erasure::Erasure;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::SignedIn;

const PAGE: u32 = 500;

impl Erasure {
    /// Safe to repeat. The item stays closed even if its content cannot be erased yet.
    pub(crate) async fn forget(&self, user: &SignedIn, id: &EntryId) -> Result<Revocation> {
        let item = self.items.own_item(user, id).await?.item;
        let revocation = self
            .revoker
            .revoke(user, &RevocationRequest::new(Scope::Grant, Some(id.to_string())))
            .await?;
        until_committed(|| self.erase_everywhere(user, &item)).await?;
        Ok(revocation)
    }

    async fn erase_everywhere(&self, user: &SignedIn, item: &Item) -> Result<()> {
        let tenant = &user.account.tenant;
        let not_yet = |code, why: &str| {
            refuse(
                code,
                format!("the item is closed, but its content is not erased, because {why}"),
            )
        };
        let holds = self.store.holds(tenant).await?;
        if holds.iter().any(|hold| hold.person.as_ref().is_none_or(|held| user.is(held))) {
            return not_yet(Code::LegalHold, "a legal hold covers it");
        }
        let versions = self.store.versions_of(tenant, item).await?;
        let sources = versions.iter().map(|it| Target::new(Scope::Grant, &it.id)).collect();
        let runs = self.runs_that_held(user, &versions, &sources).await?;
        for run in runs.values() {
            if !run.state.status().has_ended() {
                return not_yet(
                    Code::WrongState,
                    &format!(
                        "the run {} has it and has not ended: cancel that or wait, and forget it again",
                        run.id
                    ),
                );
            } else if let Some(why) = self.holds.reason_to_keep(run, &holds).await? {
                return not_yet(why.code, &why.message);
            }
        }
        // Erasing reads a run's calls from the log, so its entries must be sequenced first.
        self.sequencer.sequence(tenant).await?;
        for run in runs.into_values().filter(|run| !run.state.forgotten) {
            self.store.forget_in_run(run, &item.id).await?;
        }

        let (mut change, mut before) = (Change::new(tenant), None);
        while let page @ [.., last] =
            &self.store.items_of(tenant, &user.person, before.as_ref(), PAGE).await?[..]
        {
            for made_from_it in page.iter().filter(|it| !it.lineage.targets.is_disjoint(&sources)) {
                // An item that was made from an earlier version of the note is not covered by the revocation, so close it now.
                if !made_from_it.lineage.targets.contains(&Target::new(Scope::Grant, &item.id)) {
                    let why = "it was made from a note that its user forgot";
                    self.revocations.revoke_grant(tenant, &made_from_it.item.id, why).await?;
                }
                change.erase_content(&user.person, &made_from_it.item.id);
            }
            before = Some(last.item.clone());
        }
        Ok(self.store.commit(change).await.map(drop)?)
    }

    /// The runs that wrote or read any of the versions, with all runs of their trees.
    async fn runs_that_held(
        &self,
        user: &SignedIn,
        versions: &[ItemVersion],
        sources: &BTreeSet<Target>,
    ) -> Result<BTreeMap<RunId, StoredRun>> {
        let (tenant, mut after) = (&user.account.tenant, None);
        let mut pending: Vec<_> = versions.iter().map(|it| it.run.clone()).collect();
        let since = versions.iter().map(|it| it.created).min();
        while let Some(since) = since
            && let page @ [.., last] = &self
                .store
                .runs_changed_since(tenant, &user.person, since, after.as_ref())
                .await?[..]
        {
            let readers = page.iter().filter(|run| !run.state.lineage.targets.is_disjoint(sources));
            pending.extend(readers.map(|run| run.id.clone()));
            after = Some(last.id.clone());
        }
        let mut found = BTreeMap::new();
        while let Some(id) = pending.pop() {
            if !found.contains_key(&id)
                && let Some(run) = self.store.run(tenant, &id).await?
            {
                let calls = self.store.calls_of_note(&run).await?;
                pending.extend(calls.into_iter().filter_map(|call| Some(call.waited.child?.0)));
                pending.extend(run.spec.delegation.iter().filter_map(|it| it.parent().cloned()));
                found.insert(id, run);
            }
        }
        Ok(found)
    }
}
