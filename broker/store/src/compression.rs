//! Zstandard, with a dictionary for records that are too short to repeat themselves.

use std::cell::RefCell;

use zstd_safe::{CCtx, DCtx};

use crate::StoreError;

/// The quickest of the usual levels, since every call pays for it.
const LEVEL: i32 = 1;
/// Above anything that the store writes.
const MOST_BYTES: u64 = 1 << 30;
const DAMAGED: StoreError = StoreError::Corrupt("a compressed value");

thread_local! {
    // Making one takes longer than a record does.
    static CONTEXTS: RefCell<(CCtx<'static>, DCtx<'static>)> = RefCell::default();
}

pub(crate) fn compress(plain: &[u8], dictionary: &[u8]) -> Result<Vec<u8>, StoreError> {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(plain.len()));
    let written = CONTEXTS
        .with_borrow_mut(|(it, _)| it.compress_using_dict(&mut frame, plain, dictionary, LEVEL));
    written.map(|_| frame).map_err(|_| DAMAGED)
}

pub(crate) fn decompress(frame: &[u8], dictionary: &[u8]) -> Result<Vec<u8>, StoreError> {
    let size = zstd_safe::get_frame_content_size(frame).ok().flatten();
    let mut plain =
        Vec::with_capacity(size.filter(|it| *it <= MOST_BYTES).ok_or(DAMAGED)? as usize);
    let read =
        CONTEXTS.with_borrow_mut(|(_, it)| it.decompress_using_dict(&mut plain, frame, dictionary));
    read.map(|_| plain).map_err(|_| DAMAGED)
}
