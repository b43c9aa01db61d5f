use surety_base::Refusal;

use crate::check::malformed;
use crate::reader::Reader;
use crate::x509::certificates_in;

const MAX_ENTRIES: usize = 32;

/// The certificates in the table that a host gives with a report, as concatenated DER.
/// Hosts disagree on the GUIDs' byte order, so entries are known by their contents.
pub fn certificates_in_table(table: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut entries = Reader::new("the certificate table", table);
    let mut certificates = Vec::new();
    for _ in 0..MAX_ENTRIES {
        if entries.rest.is_empty() || entries.take(16)? == [0; 16] {
            return Ok(certificates);
        }
        let (offset, length) = (entries.u32()? as usize, entries.u32()? as usize);
        let entry = table.get(offset..).and_then(|rest| rest.get(..length));
        let entry =
            entry.ok_or_else(|| malformed("an entry lies outside the certificate table"))?;
        certificates.extend(certificates_in(entry));
    }
    Err(malformed(format!("the certificate table has more than {MAX_ENTRIES} entries")))
}
