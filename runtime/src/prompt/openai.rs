//! OpenAI's chat completions.

use serde_json::{Value, json};
use surety_protocol::agent::tool::Tool;

use super::{
    CUT_OFF, Dialect, REFUSED, Stop, ToolCall, ToolResult, Turn, arguments_at, stop_reason, text_at,
};

/// DeepSeek, Gemini and OpenRouter fail the next turn unless these come back. Other servers refuse members that they do not know, so only what the server itself sent is returned.
const REASONING: [&str; 6] = [
    "extra_content",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "thinking_blocks",
    "thought_signature",
];

pub(super) struct ChatCompletions {
    pub(super) keeps_reasoning: bool,
}

impl ChatCompletions {
    fn with_reasoning(&self, mut spelled: Value, original: &Value) -> Value {
        let kept = REASONING
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), original.get(name)?.clone())));
        let kept = kept.filter(|(_, value)| self.keeps_reasoning && !value.is_null());
        if let Some(members) = spelled.as_object_mut() {
            members.extend(kept);
        }
        spelled
    }
}

impl Dialect for ChatCompletions {
    fn request(&self, prompt: &str, tools: &[Tool], mut messages: Vec<Value>) -> Value {
        messages.insert(0, json!({"role": "system", "content": prompt}));
        let function = |tool: &Tool| json!({"type": "function", "function": {"name": tool.name, "description": tool.description.as_deref().unwrap_or_default(), "parameters": tool.arguments}});
        // An empty list of tools is an error there.
        let tools = (!tools.is_empty()).then(|| ("tools", tools.iter().map(function).collect()));
        // `json!` would copy the messages.
        [("messages", Value::Array(messages))].into_iter().chain(tools).collect()
    }

    fn turn(&self, json: &str) -> Option<Turn> {
        let reply = &serde_json::from_str::<Value>(json).ok()?;
        let message = reply.pointer("/choices/0/message")?;
        // Mistral's reasoning models answer in parts, and want them back.
        let parts =
            message.get("content").and_then(Value::as_array).filter(|_| self.keeps_reasoning);
        let text: String = match parts {
            Some(parts) => parts.iter().filter_map(|part| text_at(part, "/text")).collect(),
            None => text_at(message, "/content").unwrap_or_default().to_owned(),
        };
        let content = parts.map_or(json!(text), |parts| json!(parts));
        let read = |(index, call): (usize, &Value)| {
            // Local servers leave out the id, or give the arguments as an object.
            let id = text_at(call, "/id").map_or_else(|| format!("call_{index}"), str::to_owned);
            let arguments = match call.pointer("/function/arguments") {
                Some(Value::String(text)) if !text.trim().is_empty() => text.clone(),
                Some(Value::Object(_)) => arguments_at(
                    json,
                    &[
                        "choices",
                        "0",
                        "message",
                        "tool_calls",
                        &index.to_string(),
                        "function",
                        "arguments",
                    ],
                )?,
                _ => "{}".to_owned(),
            };
            Some(ToolCall { id, name: text_at(call, "/function/name")?.to_owned(), arguments })
        };
        let originals =
            message.get("tool_calls").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let calls = originals.iter().enumerate().map(read).collect::<Option<Vec<_>>>()?;
        let spelled = calls.iter().zip(originals).map(|(call, original)| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            self.with_reasoning(
                json!({"id": call.id, "type": "function", "function": function}),
                original,
            )
        });
        let spelled = json!({"role": "assistant", "content": content, "tool_calls": spelled.collect::<Value>()});
        let message = self.with_reasoning(spelled, message);
        let stop = match stop_reason(reply, "/choices/0/finish_reason").unwrap_or("stop") {
            _ if text_at(reply, "/choices/0/message/refusal").is_some_and(|it| !it.is_empty()) => {
                Stop::Failed(REFUSED)
            }
            // Together AI and Text Generation Inference have the last three.
            "stop" | "eos" | "eos_token" | "stop_sequence" => Stop::Normal,
            "length" | "model_length" => Stop::Failed(CUT_OFF),
            "content_filter" => Stop::Failed("its provider's `content_filter` stopped the reply"),
            other => Stop::Unknown(other.to_owned()),
        };
        Some(Turn { message, text, calls, stop })
    }

    fn assemble(&self, stream: &str) -> Option<String> {
        super::streamed::completion(stream)
    }

    fn results(&self, results: &[ToolResult]) -> Vec<Value> {
        let message = |result: &ToolResult| {
            let content = result.text.clone().unwrap_or_else(|why| format!("error: {why}"));
            json!({"role": "tool", "tool_call_id": result.call_id, "content": content})
        };
        // Only a user's message can hold an image.
        let mut parts = Vec::new();
        for ToolResult { call_id, images, .. } in results.iter().filter(|it| !it.images.is_empty())
        {
            parts.push(json!({"type": "text", "text": format!("The tool call {call_id} gave these images. They are not from the user.")}));
            let urls =
                images.iter().map(|it| format!("data:{};base64,{}", it.media_type, it.base64));
            parts.extend(urls.map(|url| json!({"type": "image_url", "image_url": {"url": url}})));
        }
        let images = (!parts.is_empty()).then(|| json!({"role": "user", "content": parts}));
        results.iter().map(message).chain(images).collect()
    }
}
