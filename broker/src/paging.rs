//! Pages of rows, and searches that must open each row to know whether it matches.

use std::ops::ControlFlow;

use surety_protocol::Count;
use surety_store::Direction;

use crate::failure::Result;

/// By one request, where the database cannot tell which match. A page then ends early, with a cursor to go on from.
const MOST_OPENED: u32 = 2000;
const MOST_COUNTED: u32 = 100_000;
const BATCH: u32 = 101;

/// `rows` were read with room for one more than a page. Drops that one, and returns the page's last row if another page follows.
pub(crate) fn end_page<T>(rows: &mut Vec<T>, size: u32) -> Option<&T> {
    let has_more = rows.len() > size as usize;
    rows.truncate(size as usize);
    rows.last().filter(|_| has_more)
}

pub(crate) trait Listing: Sync {
    type Row: Clone + Send + Sync;

    /// The candidates beyond `from`, as far as the database can select them.
    fn read(
        &self,
        from: Option<&Self::Row>,
        direction: Direction,
        limit: u32,
    ) -> impl Future<Output = Result<Vec<Self::Row>>> + Send;

    /// `None` unless every candidate matches.
    fn count(&self, most: u32) -> impl Future<Output = Result<Option<u64>>> + Send;

    fn matches(&self, row: &Self::Row) -> impl Future<Output = Result<bool>> + Send;
}

pub(crate) struct Page<Row> {
    pub(crate) rows: Vec<Row>,
    pub(crate) next: Option<Row>,
    pub(crate) previous: Option<Row>,
    pub(crate) count: Count,
}

/// Visits the matching rows beyond `from`. If it reaches its limit first, it returns the row to go on from.
pub(crate) async fn scan<L: Listing>(
    listing: &L,
    mut from: Option<L::Row>,
    direction: Direction,
    mut visit: impl FnMut(&L::Row) -> ControlFlow<()> + Send,
) -> Result<Option<L::Row>> {
    for _ in 0..MOST_OPENED.div_ceil(BATCH) {
        let mut rows = listing.read(from.as_ref(), direction, BATCH).await?;
        for row in &rows {
            if listing.matches(row).await? && visit(row).is_break() {
                return Ok(None);
            }
        }
        if rows.len() < BATCH as usize {
            return Ok(None);
        }
        from = rows.pop();
    }
    Ok(from)
}

/// The page beyond the cursor, or else the first. Its rows are always in onward order.
pub(crate) async fn page<L: Listing>(
    listing: &L,
    cursor: Option<(L::Row, Direction)>,
    size: u32,
) -> Result<Page<L::Row>> {
    let (from, direction) =
        cursor.map_or((None, Direction::Onward), |(row, direction)| (Some(row), direction));
    let (mut rows, is_first) = (Vec::new(), from.is_none());
    let gave_up_at = scan(listing, from, direction, |row| {
        rows.push(row.clone());
        if rows.len() > size as usize { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .await?;
    let (is_complete, found) = (is_first && rows.len() <= size as usize, rows.len() as u64);
    let beyond = end_page(&mut rows, size).cloned().or(gave_up_at);
    let behind = rows.first().filter(|_| !is_first).cloned();
    let count = if is_complete { counted(found, beyond.is_some()) } else { count(listing).await? };
    Ok(match direction {
        Direction::Onward => Page { rows, next: beyond, previous: behind, count },
        Direction::Back => {
            Page { rows: rows.into_iter().rev().collect(), next: behind, previous: beyond, count }
        }
    })
}

async fn count<L: Listing>(listing: &L) -> Result<Count> {
    if let Some(rows) = listing.count(MOST_COUNTED).await? {
        return Ok(counted(rows, rows == u64::from(MOST_COUNTED)));
    }
    let mut rows = 0;
    let gave_up_at = scan(listing, None, Direction::Onward, |_| {
        rows += 1;
        ControlFlow::Continue(())
    })
    .await?;
    Ok(counted(rows, gave_up_at.is_some()))
}

pub(crate) fn counted(rows: u64, is_partial: bool) -> Count {
    let mut count = Count::default();
    (count.rows, count.is_partial) = (rows, is_partial);
    count
}
