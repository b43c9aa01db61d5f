//! The input of a run that continues an earlier one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
pub struct Chat {
    /// Oldest first.
    pub history: Vec<Exchange>,
    pub input: Value,
}

/// What one run was asked, and what it answered.
#[derive(Serialize, Deserialize)]
pub struct Exchange {
    pub input: Value,
    pub output: String,
}
