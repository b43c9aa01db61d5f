//! Stored records: JSON after one byte that gives its format.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::StoreError;

pub(crate) const FORMAT: u8 = 1;
const UNREADABLE: StoreError = StoreError::Corrupt("a record");

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.push(FORMAT);
    serde_json::to_writer(&mut bytes, value).map_err(|_| UNREADABLE)?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    let [FORMAT, json @ ..] = bytes else { return Err(UNREADABLE) };
    from_json(json)
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let mut json = Vec::with_capacity(4096);
    serde_json::to_writer(&mut json, value).map_err(|_| UNREADABLE)?;
    Ok(json)
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(json).map_err(|_| UNREADABLE)
}
