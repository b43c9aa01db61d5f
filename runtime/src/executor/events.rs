//! Joining the events of a model's stream before it is recorded.
//!
//! A provider sends each token in an event of some 300 bytes. Neighbours that differ only in their piece of text say the same
//! as one event with both pieces, and every SDK reads that alike.

use serde_json::Value;
use surety_protocol::agent::model_text::event_data;

/// Where Chat Completions, Responses and Messages put the next piece of a text.
const PIECES: [&str; 9] = [
    "/choices/0/delta/content",
    "/choices/0/delta/reasoning_content",
    "/choices/0/delta/reasoning",
    "/choices/0/delta/refusal",
    "/choices/0/delta/tool_calls/0/function/arguments",
    "/delta",
    "/delta/text",
    "/delta/thinking",
    "/delta/partial_json",
];
/// Members that differ in each event, and say nothing about its text.
const INCIDENTAL: [&str; 3] = ["sequence_number", "obfuscation", "created"];
/// A shorter stream stays exactly as it came.
const FEWEST_EVENTS: usize = 32;

/// An event that carries a piece of text.
struct TextEvent<'a> {
    /// Its lines before its data, and the data's field name.
    head: &'a str,
    data: Value,
    place: &'static str,
    text: String,
    /// As it came, until another is joined to it.
    original: Option<&'a str>,
}

pub(super) fn join_pieces(stream: String) -> String {
    let separator = if stream.contains("\r\n\r\n") { "\r\n\r\n" } else { "\n\n" };
    if stream.matches(separator).nth(FEWEST_EVENTS).is_none() {
        return stream;
    }
    let (mut joined, mut open) = (String::new(), None::<TextEvent>);
    for event in stream.split_inclusive(separator) {
        match (&mut open, TextEvent::of(event).filter(|_| event.ends_with(separator))) {
            (Some(last), Some(next)) if last.is_continued_by(&next) => {
                last.text += &next.text;
                last.original = None;
            }
            (_, next) => {
                joined.extend(open.take().map(|it| it.write(separator)));
                joined += if next.is_none() { event } else { "" };
                open = next;
            }
        }
    }
    joined.extend(open.map(|it| it.write(separator)));
    joined
}

/// For each place, all of the stream's pieces there, as a client puts them together.
pub(super) fn whole_texts(stream: &str) -> impl Iterator<Item = String> {
    let mut texts = PIECES.map(|_| String::new());
    for event in event_data(stream).filter_map(|it| serde_json::from_str::<Value>(it).ok()) {
        for (text, place) in texts.iter_mut().zip(PIECES) {
            text.extend(event.pointer(place).and_then(Value::as_str));
        }
    }
    texts.into_iter()
}

impl<'a> TextEvent<'a> {
    fn of(event: &'a str) -> Option<Self> {
        let (head, json) = event.split_at_checked(event.find("data:")? + "data:".len())?;
        let mut data: Value = serde_json::from_str(json).ok()?;
        let has_text = |place: &&str| {
            data.pointer(place).and_then(Value::as_str).is_some_and(|it| !it.is_empty())
        };
        let place = PIECES.into_iter().find(has_text)?;
        let text = data.pointer_mut(place)?.take().as_str()?.to_owned();
        Some(Self { head, data, place, text, original: Some(event) })
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        let essential = |it: &'_ Self| {
            let members = it.data.as_object().into_iter().flatten();
            members
                .filter(|(name, _)| !INCIDENTAL.contains(&name.as_str()))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect::<Vec<_>>()
        };
        // A client adds up all that an event brings, so an event with anything but its text is never dropped.
        (self.head, self.place) == (next.head, next.place)
            && next.has_only_its_text()
            && essential(self) == essential(next)
    }

    fn has_only_its_text(&self) -> bool {
        let is_empty =
            |it: &Value| it.is_null() || it == "" || it.as_array().is_some_and(Vec::is_empty);
        let holds_its_text = |place: &str| {
            self.place.strip_prefix(place).is_some_and(|it| it.is_empty() || it.starts_with('/'))
        };
        let others = PIECES.into_iter().filter(|it| !holds_its_text(it)).chain([
            "/logprobs",
            "/choices/0/logprobs",
            "/choices/1",
            "/choices/0/delta/reasoning_details",
            "/choices/0/delta/tool_calls/1",
            "/choices/0/delta/tool_calls/0/id",
            "/choices/0/delta/tool_calls/0/function/name",
        ]);
        others.filter_map(|place| self.data.pointer(place)).all(is_empty)
    }

    fn write(mut self, separator: &str) -> String {
        if let Some(original) = self.original {
            return original.to_owned();
        }
        self.data
            .pointer_mut(self.place)
            .into_iter()
            .for_each(|it| *it = self.text.as_str().into());
        format!("{} {}{separator}", self.head, self.data)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stream(events: impl IntoIterator<Item = (&'static str, Value)>) -> String {
        events.into_iter().map(|(head, data)| format!("{head}data: {data}\n\n")).collect()
    }

    #[test]
    fn each_api_keeps_its_text_and_its_other_events() {
        type Event = fn(usize, &str, usize) -> Value;
        let apis: [(&str, Event); 4] = [
            (
                "",
                |part, text, _| json!({"id": "a", "choices": [{"index": part, "delta": {"content": text}, "logprobs": null}]}),
            ),
            (
                "",
                |part, text, _| json!({"choices": [{"delta": {"tool_calls": [{"index": part, "function": {"arguments": text}}]}}]}),
            ),
            (
                "event: response.output_text.delta\n",
                |part, text, number| json!({"output_index": part, "delta": text, "sequence_number": number}),
            ),
            (
                "event: content_block_delta\n",
                |part, text, _| json!({"index": part, "delta": {"type": "text_delta", "text": text}}),
            ),
        ];
        for (head, event) in apis {
            let end = ": ping\n\ndata: {\"usage\":{\"total_tokens\":9}}\n\ndata: [DONE]\n\n";
            let pieces = stream((0..100).map(|number| (head, event(number / 50, "é\n", number))));
            let whole =
                stream([0, 1].map(|part| (head, event(part, &"é\n".repeat(50), part * 50))));
            assert_eq!(join_pieces(pieces + end), whole + end);
        }
    }

    #[test]
    fn events_that_bring_more_than_their_text_stay_apart() {
        for event in [
            json!({"choices": [{"delta": {"content": "a"}, "logprobs": {"content": [1]}}]}),
            json!({"choices": [{"delta": {"content": "a", "reasoning": "b"}}]}),
            json!({"choices": [{"delta": {"reasoning_content": "0", "reasoning": "0"}}]}),
            json!({"choices": [{"delta": {"content": "a"}}, {"delta": {"content": "b"}}]}),
            json!({"choices": [{"delta": {"tool_calls": [{"id": "c", "function": {"arguments": "{}"}}]}}]}),
        ] {
            let events = stream((0..50).map(|_| ("", event.clone())));
            assert_eq!(join_pieces(events.clone()), events);
        }
    }
}
