//! Counting entries by period, from the search index alone.

use surety_base::{TenantId, Timestamp};

use super::postings::BLOCK;
use crate::driver::sql;
use crate::{Head, IndexKey, Store, StoreError};

const BLOCKS_AT_ONCE: usize = 8;

impl Store {
    /// How many entries have any of `terms`, between each of `bounds` and the next. A period begins at the first entry
    /// that reaches its time, so one that took long to commit may count in the next.
    pub async fn count_by_period(
        &self,
        tenant: &TenantId,
        head: &Head,
        terms: &[IndexKey],
        bounds: &[Timestamp],
    ) -> Result<Vec<u64>, StoreError> {
        let (size, mut starts) = (head.tree.size(), Vec::new());
        for bound in bounds {
            starts.push(self.first_to_reach(tenant, *bound).await?.map_or(size, |it| it.min(size)));
        }
        let (Some(first), Some(end)) = (starts.first(), starts.last()) else {
            return Ok(Vec::new());
        };
        let (mut counts, terms) = (vec![0; starts.len() - 1], terms.iter().copied().collect());
        for blocks in
            (first / BLOCK..end.div_ceil(BLOCK)).collect::<Vec<_>>().chunks(BLOCKS_AT_ONCE)
        {
            for position in self.positions_with(tenant, size, blocks, &terms).await? {
                let period = starts.partition_point(|start| *start <= position).checked_sub(1);
                period.and_then(|it| counts.get_mut(it)).into_iter().for_each(|count| *count += 1);
            }
        }
        Ok(counts)
    }

    async fn first_to_reach(
        &self,
        tenant: &TenantId,
        time: Timestamp,
    ) -> Result<Option<u64>, StoreError> {
        let text = "SELECT position FROM segments WHERE tenant = $1 AND latest >= $2 ORDER BY latest, position LIMIT 1";
        let Some(mut row) = self.driver.row(sql!(text, tenant, time)).await? else {
            return Ok(None);
        };
        let Some(segment) = self.segment(tenant, row.count()?).await? else { return Ok(None) };
        let reaches =
            |position: &u64| segment.get(*position).is_some_and(|(at, _)| at >= time.unix_millis());
        Ok((segment.first..segment.end()).find(reaches))
    }
}
