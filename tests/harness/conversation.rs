//! A model that reads one payment after another, and the service that it reads them from.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::{DefaultBodyLimit, Path};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::json;
use surety_base::Digest;

use super::{Folder, serve};

pub(crate) struct Talker {
    pub(crate) url: String,
    /// The size of the last request to the model, which holds the whole conversation.
    size: Arc<AtomicUsize>,
}

/// Text that hardly compresses, and is the same for the same seed.
pub(crate) fn noise(seed: &str, bytes: usize) -> String {
    let word =
        |number| BASE64_STANDARD_NO_PAD.encode(Digest::of(format!("{seed} {number}")).as_bytes());
    (0..bytes.div_ceil(44)).map(word).collect::<Vec<_>>().join(" ")
}

impl Talker {
    /// Each of its turns adds about `turn_bytes`, a quarter of them the model's own.
    pub(crate) fn start(turns: usize, turn_bytes: usize) -> Self {
        let size = Arc::<AtomicUsize>::default();
        let noted = size.clone();
        let complete = move |request: String| async move {
            noted.store(request.len(), Ordering::Relaxed);
            let turn = request.matches("\"tool_call_id\"").count();
            let function = json!({"name": "payments_get", "arguments": json!({"id": format!("pay_{turn}")}).to_string()});
            let call =
                json!({"id": format!("call_{turn}"), "type": "function", "function": function});
            let message = match turn < turns {
                true => {
                    json!({"content": noise(&format!("turn {turn}"), turn_bytes / 4), "tool_calls": [call]})
                }
                false => json!({"content": format!("Read {turn}.")}),
            };
            Json(
                json!({"choices": [{"message": message}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}),
            )
        };
        let read = move |Path(id): Path<String>| async move {
            Json(json!({"id": id, "notes": noise(&id, turn_bytes / 4 * 3)}))
        };
        let router = Router::new().route("/payments/{id}", get(read)).fallback(post(complete));
        Self { url: serve(|_| router.layer(DefaultBodyLimit::disable())), size }
    }

    pub(crate) fn conversation_bytes(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }
}

impl Folder {
    /// Adds the model `chat` at `url`, and a prompt agent `talker` with no limits of its own.
    pub(crate) fn talker(&self, url: &str) {
        self.model("openai", Some(url), "");
        self.write("project/agents/talker/prompt.md", "Read every payment.");
        self.list_agent("talker", "prompt = 'prompt.md'\nmodel = 'chat'");
    }
}
