//! How many tokens a call is charged.

use std::collections::BTreeMap;

use serde_json::Value;
use surety_protocol::agent::model_text::event_data;

/// English takes about four.
const BYTES_PER_TOKEN: usize = 3;
const COUNTS: [&str; 6] = [
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
];

/// What a call is charged until its reply says what it used.
pub(super) fn estimate(request: &str, max_output: u64) -> u64 {
    max_output.saturating_add(request.len().div_ceil(BYTES_PER_TOKEN) as u64)
}

/// The tokens that a whole reply, or a stream of events, says it used.
pub fn usage(reply: &str) -> Option<u64> {
    let events = event_data(reply).filter(|data| data.contains("\"usage\""));
    // In a stream each count is a running total.
    let mut counts = BTreeMap::new();
    for document in
        events.chain([reply]).filter_map(|text| serde_json::from_str::<Value>(text).ok())
    {
        let usage = ["/usage", "/message/usage", "/response/usage"]
            .iter()
            .find_map(|it| document.pointer(it));
        counts.extend(COUNTS.iter().filter_map(|name| Some((name, usage?.get(name)?.as_u64()?))));
    }
    // A server that does not count says zero.
    Some(counts.into_values().fold(0, u64::saturating_add)).filter(|sum| *sum > 0)
}
