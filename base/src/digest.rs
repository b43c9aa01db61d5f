use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize, Serializer};

use crate::InvalidValueError;

const PREFIX: &str = "sha256:";

/// A SHA-256 digest, written `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes.as_ref()).as_ref());
        Self(hash)
    }

    /// Hashes several fields so that no other list of fields gives the same input.
    #[doc(hidden)]
    pub fn of_fields(fields: &[&[u8]]) -> Self {
        Self::of(join_fields(fields))
    }

    /// The 32 bytes of the hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The 64 hex digits, without the `sha256:` prefix.
    pub fn to_hex(&self) -> String {
        self.with_text(|text| text.trim_start_matches(PREFIX).to_owned())
    }

    fn with_text<T>(&self, work: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; PREFIX.len() + 64];
        let (prefix, digits) = text.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX.as_bytes());
        // The sizes fit, and the digits are ASCII, so neither step can fail.
        let _ = hex::encode_to_slice(self.0, digits);
        work(str::from_utf8(&text).unwrap_or_default())
    }
}

/// Each field, preceded by its length as eight big-endian bytes.
pub fn join_fields(fields: &[&[u8]]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(fields.iter().map(|it| 8 + it.len()).sum());
    for field in fields {
        joined.extend_from_slice(&(field.len() as u64).to_be_bytes());
        joined.extend_from_slice(field);
    }
    joined
}

impl FromStr for Digest {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_ascii_lowercase();
        let mut hash = [0; 32];
        hex::decode_to_slice(lower.strip_prefix(PREFIX).unwrap_or(&lower), &mut hash).map_err(
            |_| InvalidValueError::new(text, "a digest", "write `sha256:` and 64 hex digits"),
        )?;
        Ok(Self(hash))
    }
}

impl TryFrom<String> for Digest {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.with_text(str::to_owned)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
