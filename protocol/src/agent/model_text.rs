//! The text in a model's reply, for people to read.

use serde_json::Value;

/// `reply` is the JSON or the event stream of Chat Completions, Responses or Messages. Reasoning and tool calls are left out.
pub fn text_of(reply: &str) -> String {
    if let Ok(whole) = serde_json::from_str::<Value>(reply) {
        let message = whole.pointer("/choices/0/message");
        let holders = [&whole].into_iter().chain(message).chain(items(&whole, "output"));
        let texts: Vec<_> =
            holders.filter(|it| !is_a(it, "reasoning")).flat_map(texts_in).collect();
        return texts.join("\n");
    }
    let events = event_data(reply).filter_map(|it| serde_json::from_str::<Value>(it).ok());
    events.filter_map(|event| piece_in(&event).map(str::to_owned)).collect()
}

/// The data of each server-sent event. Model APIs keep it to one line.
pub fn event_data(stream: &str) -> impl Iterator<Item = &str> {
    stream.lines().filter_map(|line| line.strip_prefix("data:"))
}

fn texts_in(message: &Value) -> impl Iterator<Item = &str> {
    let parts =
        items(message, "content").flat_map(|part| ["text", "refusal"].map(|it| part.get(it)));
    ["content", "refusal"]
        .map(|it| message.get(it))
        .into_iter()
        .chain(parts)
        .filter_map(|it| it?.as_str())
}

fn piece_in(event: &Value) -> Option<&str> {
    if is_a(event, "response.output_text.delta") || is_a(event, "response.refusal.delta") {
        return event.get("delta")?.as_str();
    }
    let places = ["/choices/0/delta/content", "/choices/0/delta/refusal", "/delta/text"];
    places.iter().find_map(|place| event.pointer(place)?.as_str())
}

fn items<'a>(value: &'a Value, member: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.get(member).and_then(Value::as_array).into_iter().flatten()
}

fn is_a(value: &Value, kind: &str) -> bool {
    value.get("type").is_some_and(|it| it == kind)
}
