//! The built-in tool-calling loop. What it sends is part of the replay version: a waiting run makes the same calls again.

mod anthropic;
mod openai;
mod retry;
mod streamed;
mod tool_result;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use surety_base::{Code, Refusal, excerpt};
use surety_project::definition::Definition;
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::chat::Chat;
use surety_protocol::agent::model::Api;
use surety_protocol::agent::tool::Tool;
use surety_protocol::canonical;
use surety_protocol::runtime::claim::RunMode;

use self::retry::Retries;
use self::tool_result::ToolResult;
use crate::program::CallChannel;
use crate::tool_schema;

/// How one API spells a conversation.
trait Dialect: Send + Sync {
    fn request(&self, prompt: &str, tools: &[Tool], messages: Vec<Value>) -> Value;
    /// `None` if this is not a reply of the API.
    fn turn(&self, reply: &str) -> Option<Turn>;
    /// The reply that a stream adds up to. `None` if it has an error, or broke off.
    fn assemble(&self, stream: &str) -> Option<String>;
    fn results(&self, results: &[ToolResult]) -> Vec<Value>;
}

struct Turn {
    /// As it goes back into the conversation.
    message: Value,
    text: String,
    calls: Vec<ToolCall>,
    stop: Stop,
}

/// Why the model stopped.
enum Stop {
    /// It has finished its answer, or calls tools.
    Normal,
    /// The reply is partial or refused, for this reason.
    Failed(&'static str),
    /// A reason that this release does not know, or none. Whole tool calls are made, but text may be partial.
    Unknown(String),
}

const CUT_OFF: &str = "its reply was cut off: raise the model's `max_output_tokens`, or shorten a conversation that fills its context window";
const REFUSED: &str = "it refused to answer (`refusal`)";

struct ToolCall {
    id: String,
    name: String,
    arguments: String,
}

pub(crate) async fn run(
    definition: Arc<Definition>,
    input: String,
    mode: RunMode,
    mut channel: CallChannel,
) -> Result<String, Refusal> {
    let (manifest, prompt) = (definition.manifest(), definition.prompt().unwrap_or_default());
    let is_version_1 = channel.replay_version == 1;
    let listed = channel.call(BuiltIn::ToolList.name().to_owned(), "{}".to_owned()).await?.result?;
    let (models, mut tools): (Vec<Tool>, _) = serde_json::from_str::<Vec<Tool>>(&listed)
        .map_err(failed)?
        .into_iter()
        .partition(|tool| tool.model.is_some());
    if !is_version_1 {
        tools.iter_mut().for_each(tool_schema::flatten);
    }
    let model = manifest.model.as_ref().map_or("", |name| name.as_str());
    let dialect: &dyn Dialect = match models
        .iter()
        .find(|it| it.capability.as_str() == model)
        .and_then(|it| it.model.as_ref())
    {
        Some(found) if found.api == Api::Anthropic => {
            &anthropic::Messages { caches: found.prompt_caching && !is_version_1 }
        }
        Some(_) => &openai::ChatCompletions { keeps_reasoning: !is_version_1 },
        None => {
            let fix = "make it a `model` capability that the purpose lists and a policy permits";
            return Err(Refusal::new(
                Code::OutsideDelegation,
                format!("this run cannot use `{model}` as its model: {fix}"),
            ));
        }
    };
    let spelled = |messages: &[Value], results: &[ToolResult]| {
        let mut request =
            dialect.request(prompt, &tools, [messages, &dialect.results(results)].concat());
        if let Some(members) = request.as_object_mut().filter(|_| mode.streams) {
            members.insert("stream".to_owned(), true.into());
        }
        if is_version_1 {
            canonical::to_string(&request).map_err(failed)
        } else {
            Ok(request.to_string())
        }
    };
    let mut messages = opening_messages(input, mode)?;
    let (mut results, mut retries) = (Vec::<ToolResult>::new(), Retries::default());
    loop {
        let request = spelled(&messages, &results)?;
        // As parsed values, the messages take about twice their text.
        channel.guest_memory = 2 * request.len();
        let mut reply = retries.ask(&mut channel, model, request).await?;
        // Nothing says beforehand whether a model takes images.
        let is_refused = |why: &Refusal| {
            matches!(why.service_answer(), Some((400 | 404 | 413 | 415 | 422 | 500, _)))
        };
        if reply.as_ref().is_err_and(is_refused) && results.iter().any(|it| !it.images.is_empty()) {
            results.iter_mut().for_each(ToolResult::drop_images);
            reply = retries.ask(&mut channel, model, spelled(&messages, &results)?).await?;
        }
        messages.extend(dialect.results(&std::mem::take(&mut results)));
        let reply = match reply? {
            stream if mode.streams => dialect
                .assemble(&stream)
                .ok_or_else(|| failed("its stream broke off, or reported an error"))?,
            whole => whole,
        };
        let turn =
            dialect.turn(&reply).ok_or_else(|| failed("its reply is not one of its `api`"))?;
        match (turn.stop, turn.calls.is_empty()) {
            (Stop::Failed(why), _) => return Err(failed(why)),
            (Stop::Unknown(reason), true) => {
                return Err(failed(format!(
                    "it gave {:?} as its reason to stop, so its answer may be partial",
                    excerpt(&reason, 100)
                )));
            }
            (Stop::Normal, true) => {
                return channel.check_size("output", turn.text.len()).map(|()| turn.text);
            }
            (_, false) => {}
        }
        for call in turn.calls {
            // Whatever else the model names goes to the broker too, which refuses it and raises an alert.
            let declared = manifest.capabilities.iter().find(|name| name.tool_name() == call.name);
            let capability =
                declared.map_or_else(|| call.name.replace('.', "_"), ToString::to_string);
            let has_blocks = !is_version_1 && tools.iter().any(|it| it.mcp && it.name == call.name);
            results.push(ToolResult::of(
                call.id,
                channel.call(capability, call.arguments).await?.result,
                has_blocks,
            ));
        }
        messages.push(turn.message);
    }
}

fn opening_messages(input: String, mode: RunMode) -> Result<Vec<Value>, Refusal> {
    let message =
        |role: &str, content: String| serde_json::json!({"role": role, "content": content});
    let question =
        |json: String| message("user", serde_json::from_str::<String>(&json).unwrap_or(json));
    if !mode.continues {
        return Ok(vec![question(input)]);
    }
    let Chat { history, input } = serde_json::from_str(&input).map_err(failed)?;
    let earlier = history.into_iter().flat_map(|it| {
        // Anthropic refuses an empty message.
        let answer = Some(it.output)
            .filter(|text| !text.trim().is_empty())
            .map(|text| message("assistant", text));
        [question(it.input.to_string())].into_iter().chain(answer)
    });
    Ok(earlier.chain([question(input.to_string())]).collect())
}

fn failed(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::ModelFailed, format!("the model failed: {why}"))
}

/// `None` from a server that reports no reasons at all. A `null` is a reply that had not finished.
fn stop_reason<'a>(reply: &'a Value, pointer: &str) -> Option<&'a str> {
    reply.pointer(pointer).map(|reason| reason.as_str().unwrap_or("null"))
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}

/// A tool call's arguments. They keep the model's own digits where parsing would round them, so that the broker sees those.
fn arguments_at(reply: &str, path: &[&str]) -> Option<String> {
    let member = |json: &str, key: &str| match key.parse::<usize>() {
        Ok(index) => {
            Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(index)?.to_string())
        }
        Err(_) => Some(
            serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?.get(key)?.to_string(),
        ),
    };
    let written = path.iter().try_fold(reply.to_owned(), |json, key| member(&json, key))?;
    match canonical::check_digits(&written) {
        Ok(()) => serde_json::from_str::<Value>(&written).ok().map(|it| it.to_string()),
        Err(_) => Some(written),
    }
}
