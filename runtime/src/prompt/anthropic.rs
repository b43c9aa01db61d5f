//! Anthropic's messages.

use serde_json::{Value, json};
use surety_protocol::agent::tool::Tool;

use super::{
    CUT_OFF, Dialect, REFUSED, Stop, ToolCall, ToolResult, Turn, arguments_at, stop_reason, text_at,
};

pub(super) struct Messages {
    pub(super) caches: bool,
}

impl Dialect for Messages {
    fn request(&self, prompt: &str, tools: &[Tool], mut messages: Vec<Value>) -> Value {
        let tool = |tool: &Tool| json!({"name": tool.name, "description": tool.description.as_deref().unwrap_or_default(), "input_schema": tool.arguments});
        let mut system = json!(prompt);
        // Each mark caches all before it: the first for other runs, and the second for this run's next turn.
        if self.caches && !prompt.trim().is_empty() {
            system =
                json!([{"type": "text", "text": prompt, "cache_control": {"type": "ephemeral"}}]);
        }
        let last_block = messages
            .last_mut()
            .and_then(|it| it.get_mut("content")?.as_array_mut()?.last_mut()?.as_object_mut());
        if let Some(block) = last_block.filter(|_| self.caches) {
            block.insert("cache_control".to_owned(), json!({"type": "ephemeral"}));
        }
        let tools = tools.iter().map(tool).collect();
        // `json!` would copy the messages.
        Value::from_iter([("system", system), ("messages", messages.into()), ("tools", tools)])
    }

    fn turn(&self, json: &str) -> Option<Turn> {
        let reply = &serde_json::from_str::<Value>(json).ok()?;
        let blocks = reply.get("content")?.as_array()?;
        let of_kind = |kind| {
            blocks
                .iter()
                .enumerate()
                .filter(move |(_, block)| text_at(block, "/type") == Some(kind))
        };
        let read = |(index, block): (usize, &Value)| {
            Some(ToolCall {
                id: text_at(block, "/id")?.to_owned(),
                name: text_at(block, "/name")?.to_owned(),
                arguments: arguments_at(json, &["content", &index.to_string(), "input"])?,
            })
        };
        Some(Turn {
            // Whole, since its thinking must come back unchanged.
            message: json!({"role": "assistant", "content": blocks}),
            text: of_kind("text").filter_map(|(_, block)| text_at(block, "/text")).collect(),
            calls: of_kind("tool_use").map(read).collect::<Option<_>>()?,
            stop: match stop_reason(reply, "/stop_reason").unwrap_or("end_turn") {
                "end_turn" | "stop_sequence" => Stop::Normal,
                "max_tokens" => Stop::Failed(CUT_OFF),
                "model_context_window_exceeded" => {
                    Stop::Failed("the conversation has filled its context window")
                }
                "refusal" => Stop::Failed(REFUSED),
                other => Stop::Unknown(other.to_owned()),
            },
        })
    }

    fn assemble(&self, stream: &str) -> Option<String> {
        super::streamed::message(stream)
    }

    fn results(&self, results: &[ToolResult]) -> Vec<Value> {
        let block = |ToolResult { call_id, text, images }: &ToolResult| {
            let (Ok(said) | Err(said)) = text;
            let shown = images.iter().map(|it| json!({"type": "image", "source": {"type": "base64", "media_type": it.media_type, "data": it.base64}}));
            let content = if images.is_empty() {
                json!(said)
            } else {
                [json!({"type": "text", "text": said})].into_iter().chain(shown).collect()
            };
            json!({"type": "tool_result", "tool_use_id": call_id, "is_error": text.is_err(), "content": content})
        };
        let message =
            json!({"role": "user", "content": results.iter().map(block).collect::<Value>()});
        Vec::from_iter((!results.is_empty()).then_some(message))
    }
}
