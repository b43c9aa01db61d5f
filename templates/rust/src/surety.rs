//! Surety's SDK for Rust.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::surety::agent::host::{Failure, call as call_text, file, prompt};

wit_bindgen::generate!({ world: "agent", pub_export_macro: true });

/// Asks for one action, and reads the service's JSON reply. It returns after any approval, however long that takes.
pub fn call<Reply: DeserializeOwned>(
    capability: &str,
    arguments: &impl Serialize,
) -> Result<Reply, Failure> {
    let reply = call_text(capability, &serde_json::to_string(arguments)?)?;
    Ok(serde_json::from_str(if reply.is_empty() { "null" } else { &reply })?)
}

/// The capabilities that this run could use.
pub fn tools() -> Result<Vec<serde_json::Value>, Failure> {
    call("surety.tools", &serde_json::Map::new())
}

/// Gives `handler` the run's input, and makes its result the run's.
pub fn run<Input: DeserializeOwned, Output: Serialize>(
    input: &str,
    handler: impl FnOnce(Input) -> Result<Output, Failure>,
) -> Result<String, String> {
    let output = || Ok(serde_json::to_string(&handler(serde_json::from_str(input)?)?)?);
    output().map_err(|Failure { code, message }| format!("{code}: {message}"))
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self { code: "invalid_json".to_owned(), message: error.to_string() }
    }
}
