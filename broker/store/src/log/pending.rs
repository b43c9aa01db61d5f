//! Entries that have committed, and have no place in the log yet. A transaction writes all of its own as one row.

use surety_base::TenantId;

use super::IndexKey;
use super::encoding::{Fields, push_string};
use crate::StoreError;
use crate::compression::{compress, decompress};
use crate::driver::{Statement, sql};

/// For each entry: its time, its search terms and its exact bytes.
#[derive(Default)]
pub(crate) struct Pending {
    count: u32,
    bytes: Vec<u8>,
}

pub(crate) struct NewEntry {
    pub(crate) at: i64,
    pub(crate) terms: Vec<IndexKey>,
    pub(crate) bytes: Vec<u8>,
}

impl Pending {
    pub(crate) fn push(&mut self, entry: &NewEntry) {
        self.count += 1;
        self.bytes.extend(entry.at.to_le_bytes());
        push_string(&mut self.bytes, &IndexKey::encode_all(&entry.terms));
        push_string(&mut self.bytes, &entry.bytes);
    }

    pub(crate) fn extend(&mut self, later: &Self) {
        self.count += later.count;
        self.bytes.extend(&later.bytes);
    }

    /// `None` if there is no entry.
    pub(crate) fn insert(&self, tenant: &TenantId) -> Result<Option<Statement>, StoreError> {
        let text = "INSERT INTO pending (tenant, entries, content) VALUES ($1, $2, $3)";
        let insert = || Ok(sql!(text, tenant, self.count, compress(&self.bytes, &[])?));
        (self.count > 0).then(insert).transpose()
    }

    pub(super) fn read(content: &[u8]) -> Result<Vec<NewEntry>, StoreError> {
        Fields(&decompress(content, &[])?).all(|fields| {
            let (at, terms) = (fields.number()?, IndexKey::decode_all(fields.string()?));
            Ok(NewEntry { at, terms, bytes: fields.string()?.to_vec() })
        })
    }
}
