//! The built-in tool-calling loop. What it sends is part of the replay version: a waiting run makes the same calls again.

mod anthropic;
mod openai;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use surety_protocol::definition::Definition;
use surety_protocol::fetch::Response;
use surety_protocol::model::Api;
use surety_protocol::tool::{TOOLS_CALL, Tool};
use surety_protocol::{Code, Refusal, canonical};

use crate::program::Door;

/// Before each further try at a model that is busy or down.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

/// How one API spells a conversation.
trait Dialect: Send + Sync {
    fn request(&self, prompt: &str, tools: &[Tool], messages: &[Value]) -> Value;
    /// `None` if this is not a reply of the API.
    fn turn(&self, reply: &Value) -> Option<Turn>;
    fn results(&self, results: Vec<(ToolCall, Result<String, Refusal>)>) -> Vec<Value>;
}

struct Turn {
    /// As it goes back into the conversation.
    message: Value,
    text: String,
    calls: Vec<ToolCall>,
    is_cut_off: bool,
}

struct ToolCall {
    id: String,
    name: String,
    arguments: String,
}

pub(crate) async fn run(
    definition: Arc<Definition>,
    input: String,
    mut door: Door,
) -> Result<String, Refusal> {
    let (manifest, prompt) = (definition.manifest(), definition.prompt().unwrap_or_default());
    let listed = door.call(TOOLS_CALL.to_owned(), "{}".to_owned()).await?.0?;
    let (models, tools): (Vec<Tool>, _) = serde_json::from_str::<Vec<Tool>>(&listed)
        .map_err(failed)?
        .into_iter()
        .partition(|tool| tool.model.is_some());
    let model = manifest.model.as_ref().map_or("", |name| name.as_str());
    let dialect: &dyn Dialect = match models
        .iter()
        .find(|it| it.capability.as_str() == model)
        .and_then(|it| it.model.as_ref())
    {
        Some(found) if found.api == Api::Anthropic => &anthropic::Messages,
        Some(_) => &openai::ChatCompletions,
        None => {
            let mend = "make it a `model` capability that the purpose lists and a policy permits";
            return Err(Refusal::new(
                Code::OutsideDelegation,
                format!("this run cannot use `{model}` as its model: {mend}"),
            ));
        }
    };
    let question = serde_json::from_str::<String>(&input).unwrap_or(input);
    let mut messages = vec![serde_json::json!({"role": "user", "content": question})];
    loop {
        let request =
            canonical::to_string(&dialect.request(prompt, &tools, &messages)).map_err(failed)?;
        let reply =
            serde_json::from_str(&ask(&mut door, model, request).await?).unwrap_or_default();
        let turn =
            dialect.turn(&reply).ok_or_else(|| failed("its reply is not one of its `api`"))?;
        if turn.is_cut_off {
            return Err(failed("its reply was cut off: raise the model's `max_output_tokens`"));
        } else if turn.calls.is_empty() {
            return door.check_size("output", turn.text.len()).map(|()| turn.text);
        }
        let mut results = Vec::new();
        for call in turn.calls {
            // Whatever else the model names goes to the broker too, which refuses it and raises an alert.
            let declared = manifest.capabilities.iter().find(|name| name.tool_name() == call.name);
            let capability =
                declared.map_or_else(|| call.name.replace('.', "_"), ToString::to_string);
            let (result, _) = door.call(capability, call.arguments.clone()).await?;
            results.push((call, result));
        }
        messages.push(turn.message);
        messages.extend(dialect.results(results));
    }
}

async fn ask(door: &mut Door, model: &str, request: String) -> Result<String, Refusal> {
    let is_passing =
        |why: &Refusal| matches!(Response::of(Err(why.clone())).status, 408 | 429 | 500..);
    let mut pauses = PAUSES.into_iter();
    loop {
        match (door.call(model.to_owned(), request.clone()).await?.0, pauses.next()) {
            (Err(why), Some(pause)) if is_passing(&why) => door.sleep(pause).await,
            (result, _) => return result,
        }
    }
}

fn failed(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::ModelFailed, format!("the model failed: {why}"))
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}
