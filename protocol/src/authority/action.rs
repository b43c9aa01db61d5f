use serde::Serialize;
use serde_json::Value;
use surety_base::Digest;

use crate::canonical::{self, JsonError};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct HashedAction<'a> {
    format: u32,
    capability: &'a str,
    arguments: &'a Value,
}

/// Names one exact call. The broker puts it in a token, and a tool server computes it again from the request.
pub fn action_digest(capability: &str, arguments: &Value) -> Result<Digest, JsonError> {
    canonical::to_string(&HashedAction { format: FORMAT, capability, arguments }).map(Digest::of)
}
