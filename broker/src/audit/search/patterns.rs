//! Searching the ledger for a pattern of resources. The index holds only keyed hashes, so entries must be opened.

use std::collections::{BTreeMap, BTreeSet};

use surety_base::TenantId;
use surety_ledger::{Event, Opened, Private};
use surety_protocol::api::audit::{LedgerQuery, LedgerRow};
use surety_protocol::authority::resource::{ResourceId, ResourcePattern};
use surety_store::{Head, SearchTerm, StoredRun};

use crate::audit::search::Search;
use crate::failure::Result;

const AT_ONCE: u32 = 250;
/// A page then ends early, with a cursor to go on from.
const MOST_ROUNDS: usize = 20;
const PAGE_BYTES: usize = 4 << 20;

impl Search {
    /// As [`surety_store::Store::search`].
    pub(super) async fn search_for_pattern(
        &self,
        (tenant, head): (&TenantId, &Head),
        terms: &[SearchTerm],
        query: &LedgerQuery,
        pattern: &ResourcePattern,
    ) -> Result<(Vec<LedgerRow>, Option<u64>)> {
        let (limit, backwards) =
            (query.limit.unwrap_or(100).clamp(1, 1000) as usize, query.before.is_some());
        let mut round = LedgerQuery { limit: Some(AT_ONCE), public_only: true, ..query.clone() };
        let (mut found, mut bytes, mut next) = (Vec::new(), 0, None);
        for _ in 0..MOST_ROUNDS {
            let rows;
            (rows, next) = self.store.search(tenant, head, terms, &round).await?;
            let entries =
                rows.iter().map(|row| Ok(Opened::of(row)?.entry)).collect::<Result<Vec<_>>>()?;
            let mut runs = BTreeMap::new();
            for (id, run) in self
                .store
                .runs_in_ledger(
                    tenant,
                    entries.iter().flat_map(|it| &it.run).collect::<BTreeSet<_>>(),
                )
                .await?
            {
                runs.extend(self.store.concerns(&run, pattern).await?.then_some((id, run)));
            }
            for (mut row, entry) in rows.into_iter().zip(&entries) {
                let Some(run) = entry.run.as_ref().and_then(|id| runs.get(id)) else { continue };
                if found.len() >= limit || bytes >= PAGE_BYTES {
                    return Ok((found, Some(row.position + u64::from(backwards))));
                }
                self.store.add_private_parts(tenant, std::slice::from_mut(&mut row)).await?;
                if self
                    .resources_of(run, &Opened::of(&row)?)
                    .await?
                    .iter()
                    .any(|id| pattern.matches_folded(id))
                {
                    bytes += row.private.as_ref().map_or(0, |it| it.get().len());
                    found.push(if query.public_only {
                        LedgerRow { private: None, chosen: None, ..row }
                    } else {
                        row
                    });
                }
            }
            *if backwards { &mut round.before } else { &mut round.after } = next;
            if next.is_none() {
                break;
            }
        }
        Ok((found, next))
    }

    async fn resources_of(&self, run: &StoredRun, opened: &Opened) -> Result<Vec<ResourceId>> {
        Ok(match &opened.entry.event {
            Event::Outcome { call, grant, .. } | Event::Resolution { call, grant, .. } => {
                let calls = self.store.call_outlines(run, call.step..=call.step).await?;
                let own = calls
                    .into_iter()
                    .filter_map(|it| it.call.grant)
                    .filter(|it| it.entry == *grant);
                own.flat_map(|it| it.action().resources.clone()).collect()
            }
            Event::Stop { .. } => run.state.resources(),
            Event::WaitChange { wait, .. } => {
                let found = self.store.find_wait(&run.tenant, wait).await?;
                found.into_iter().flat_map(|(_, it)| it.input.action.resources).collect()
            }
            _ => opened.private.iter().flat_map(Private::resources).collect(),
        })
    }
}
