//! The binary form of the log's rows: numbers in little-endian order, and byte strings after their lengths.

use crate::StoreError;

pub(super) const DAMAGED: StoreError = StoreError::Corrupt("the ledger");

/// The bytes that are left to read.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn number(&mut self) -> Result<i64, StoreError> {
        self.array().map(i64::from_le_bytes)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], StoreError> {
        self.take(N)?.try_into().map_err(|_| DAMAGED)
    }

    pub(super) fn string(&mut self) -> Result<&'a [u8], StoreError> {
        let length = u32::from_le_bytes(self.array()?);
        self.take(length as usize)
    }

    pub(super) fn take(&mut self, length: usize) -> Result<&'a [u8], StoreError> {
        self.0.split_off(..length).ok_or(DAMAGED)
    }

    /// Reads one item after another, to the end.
    pub(super) fn all<T>(
        mut self,
        item: impl Fn(&mut Self) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect()
    }
}

pub(super) fn push_string(bytes: &mut Vec<u8>, string: &[u8]) {
    bytes.extend((string.len() as u32).to_le_bytes());
    bytes.extend(string);
}
