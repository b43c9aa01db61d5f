/// `rows` were read with room for one more than a page. Drops that one, and returns the page's last row if another page follows.
pub(crate) fn end_page<T>(rows: &mut Vec<T>, size: u32) -> Option<&T> {
    let has_more = rows.len() > size as usize;
    rows.truncate(size as usize);
    rows.last().filter(|_| has_more)
}
