//! Anthropic's messages.

use serde_json::{Value, json};
use surety_protocol::Refusal;
use surety_protocol::tool::Tool;

use super::{Dialect, ToolCall, Turn, text_at};

pub(super) struct Messages;

impl Dialect for Messages {
    fn request(&self, prompt: &str, tools: &[Tool], messages: &[Value]) -> Value {
        let tool = |tool: &Tool| json!({"name": tool.name, "description": tool.description.as_deref().unwrap_or_default(), "input_schema": tool.arguments});
        json!({"system": prompt, "messages": messages, "tools": tools.iter().map(tool).collect::<Value>()})
    }

    fn turn(&self, reply: &Value) -> Option<Turn> {
        let blocks = reply.get("content")?.as_array()?;
        let of_kind =
            |kind| blocks.iter().filter(move |block| text_at(block, "/type") == Some(kind));
        let read = |block: &Value| {
            Some(ToolCall {
                id: text_at(block, "/id")?.to_owned(),
                name: text_at(block, "/name")?.to_owned(),
                arguments: block.get("input")?.to_string(),
            })
        };
        Some(Turn {
            // Whole, since its thinking must come back unchanged.
            message: json!({"role": "assistant", "content": blocks}),
            text: of_kind("text").filter_map(|block| text_at(block, "/text")).collect(),
            calls: of_kind("tool_use").map(read).collect::<Option<_>>()?,
            is_cut_off: text_at(reply, "/stop_reason") == Some("max_tokens"),
        })
    }

    fn results(&self, results: Vec<(ToolCall, Result<String, Refusal>)>) -> Vec<Value> {
        let block = |(call, result): (ToolCall, Result<String, Refusal>)| json!({"type": "tool_result", "tool_use_id": call.id, "is_error": result.is_err(), "content": result.unwrap_or_else(|why| format!("{}: {}", why.code, why.message))});
        vec![json!({"role": "user", "content": results.into_iter().map(block).collect::<Value>()})]
    }
}
