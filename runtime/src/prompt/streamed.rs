//! Putting a model's reply together from its stream, so that the loop reads it as it would a whole one.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use surety_protocol::agent::model_text::event_data;

use super::text_at;

type Object = Map<String, Value>;

/// Servers repeat these in each piece, where other text goes on from the last.
const NAMES: [&str; 5] = ["id", "name", "role", "type", "format"];

/// Of Chat Completions.
pub(super) fn completion(stream: &str) -> Option<String> {
    let (mut message, mut calls, mut finish_reason) = (Object::new(), Vec::<Object>::new(), None);
    for mut event in events(stream)? {
        finish_reason = text_at(&event, "/choices/0/finish_reason")
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
            .or(finish_reason);
        let Some(Value::Object(mut delta)) = event.pointer_mut("/choices/0/delta").map(Value::take)
        else {
            continue;
        };
        let pieces = delta
            .remove("tool_calls")
            .and_then(|it| serde_json::from_value::<Vec<Object>>(it).ok());
        for piece in pieces.into_iter().flatten() {
            // Some servers give every call the same index or none, so a new id starts a new call too.
            let id = piece.get("id").filter(|id| id.as_str().is_some_and(|id| !id.is_empty()));
            let is_continued = |call: &&mut Object| {
                call.get("index") == piece.get("index") && (id.is_none() || call.get("id") == id)
            };
            match calls.iter_mut().rfind(is_continued) {
                Some(call) => append(call, piece),
                None => calls.push(piece),
            }
        }
        append(&mut message, delta);
    }
    message.insert("tool_calls".to_owned(), json!(calls));
    Some(json!({"choices": [{"message": message, "finish_reason": finish_reason?}]}).to_string())
}

/// Of Messages.
pub(super) fn message(stream: &str) -> Option<String> {
    let (mut blocks, mut stop_reason) = (BTreeMap::<u64, Object>::new(), None);
    for mut event in events(stream)? {
        let index = event.get("index").and_then(Value::as_u64);
        let mut take =
            |member| event.get_mut(member).and_then(|it| it.as_object_mut()).map(std::mem::take);
        match (index, take("content_block"), take("delta")) {
            (Some(index), Some(block), _) => drop(blocks.insert(index, block)),
            (Some(index), _, Some(mut delta)) => {
                delta.remove("citation");
                append(blocks.get_mut(&index)?, delta);
            }
            (None, _, Some(mut delta)) => stop_reason = delta.remove("stop_reason").or(stop_reason),
            _ => {}
        }
    }
    // The cap on output can cut a tool call's input short, and the reason to stop then says so.
    let was_cut_off = stop_reason.as_ref().is_some_and(|it| it == "max_tokens");
    let blocks = blocks.into_values().map(with_input).filter(|it| it.is_some() || !was_cut_off);
    let content = blocks.collect::<Option<Vec<_>>>()?;
    Some(format!(
        r#"{{"content":{},"stop_reason":{}}}"#,
        serde_json::to_string(&content).ok()?,
        stop_reason?
    ))
}

/// A tool call's input keeps the model's own digits. `None` if it was cut off.
fn with_input(mut block: Object) -> Option<BTreeMap<String, Box<RawValue>>> {
    let input = block
        .remove("partial_json")
        .and_then(|it| Some(it.as_str().filter(|it| !it.trim().is_empty())?.to_owned()));
    let each = block
        .iter()
        .map(|(name, value)| Some((name.clone(), serde_json::value::to_raw_value(value).ok()?)));
    let mut members: BTreeMap<_, _> = each.collect::<Option<_>>()?;
    if let Some(json) = input {
        members.insert("input".to_owned(), RawValue::from_string(json).ok()?);
    }
    Some(members)
}

/// `None` if any is an error.
fn events(stream: &str) -> Option<Vec<Value>> {
    let data = event_data(stream).filter(|it| !matches!(it.trim(), "" | "[DONE]"));
    data.map(|json| {
        serde_json::from_str::<Value>(json)
            .ok()
            .filter(|it| it.get("error").is_none_or(Value::is_null))
    })
    .collect()
}

fn append(whole: &mut Object, piece: Object) {
    for (name, more) in piece {
        match (whole.get_mut(&name), more) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), _)
                if NAMES.contains(&name.as_str()) && !text.is_empty() => {}
            (Some(Value::String(text)), Value::String(more)) => *text += &more,
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            (Some(Value::Object(members)), Value::Object(more)) => append(members, more),
            (_, more) => drop(whole.insert(name, more)),
        }
    }
}
