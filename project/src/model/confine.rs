//! Pinning a request's model and capping its output. All else stays as it was written, since the order of a schema's members is the order of the answer.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use surety_base::excerpt;
use surety_protocol::agent::model::{Endpoint, OPTIONS_MEMBER, RequestOptions, is_streamed};
use surety_protocol::api::bundle::BundleFormat;
use surety_protocol::canonical::members::Members;
use surety_protocol::canonical::{JsonError, StrictJson};

use super::reach::kind_of;
use super::usage::estimate;
use super::{Model, STORED_STATE};

const USUAL_MAX_OUTPUT_TOKENS: u64 = 4096;
/// Anthropic's least.
const MIN_THINKING_TOKENS: u64 = 1024;
const NAMES_OF_CAP: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

// Servers add members that reach elsewhere, pick another model or multiply the output, so only these pass.
const CHAT_MEMBERS: &str = "messages model system stream stream_options max_tokens max_completion_tokens n \
    tools tool_choice parallel_tool_calls functions function_call response_format output_config output_format \
    temperature top_p top_k seed stop stop_sequences frequency_penalty presence_penalty logit_bias logprobs top_logprobs \
    reasoning_effort verbosity thinking cache_control prompt_cache_key metadata user safety_identifier";
const RESPONSES_MEMBERS: &str = "input instructions model stream stream_options max_output_tokens store include \
    tools tool_choice parallel_tool_calls max_tool_calls text reasoning truncation temperature top_p top_logprobs \
    prompt_cache_key metadata user safety_identifier";
/// An item of the Responses API that has one of these is given in full.
const PAYLOADS: &str = "content call_id output encrypted_content tools";
const EMBEDDINGS_MEMBERS: &str = "input model dimensions encoding_format user";
/// The values of `anthropic-beta`, less their dates, that change only a request's format. Others widen its reach or raise its price.
const USUAL_BETAS: &str = "claude-code computer-use context-management effort fine-grained-tool-streaming \
    interleaved-thinking mid-conversation-system model-context-window-exceeded output-128k pdfs prompt-caching \
    redact-thinking structured-outputs thinking-token-count token-counting token-efficient-tools";

pub struct Confined {
    /// Confining these again changes nothing.
    pub arguments: StrictJson,
    /// What the call is charged until its reply says what it used.
    pub tokens: u64,
}

impl Model {
    pub fn confine(&self, written: &str, format: BundleFormat) -> Result<Confined, String> {
        let parsed = StrictJson::verbatim(written.to_owned()).map_err(text)?;
        let request = parsed.value().as_object().ok_or("they must be a JSON object")?;
        let options = self.options(request)?;
        let endpoint = options.endpoint.unwrap_or(self.api.usual_endpoint());
        self.check_members(request, endpoint, format)?;
        self.check_reach(request, format)?;

        let mut members = Members::parse(written).map_err(text)?;
        options.write_into(&mut members).map_err(text)?;
        members.set("model", &self.name).map_err(text)?;
        let name_of_cap = match endpoint {
            Endpoint::ChatCompletions if self.legacy_max_tokens != Some(true) => {
                Some("max_completion_tokens")
            }
            Endpoint::ChatCompletions | Endpoint::Messages => Some("max_tokens"),
            Endpoint::Responses => Some("max_output_tokens"),
            _ => None,
        };
        let max_output = name_of_cap
            .map(|name| self.cap_output(request, &mut members, name, format))
            .transpose()?;
        if endpoint == Endpoint::ChatCompletions && is_streamed(request.get("stream")) {
            members.set("stream_options", &json!({"include_usage": true})).map_err(text)?;
        }
        if endpoint == Endpoint::Responses {
            members.set("store", &false).map_err(text)?;
        }
        if matches!(endpoint, Endpoint::Responses | Endpoint::InputTokens) {
            detach_from_stored_items(request, &mut members)?;
        }
        let arguments = parsed.with_members(&members).map_err(text)?;
        let is_free = matches!(endpoint, Endpoint::CountTokens | Endpoint::InputTokens);
        let tokens = if is_free { 0 } else { estimate(arguments.text(), max_output.unwrap_or(0)) };
        Ok(Confined { arguments, tokens })
    }

    /// Without the betas that are not allowed. Clients ask for many that they can do without.
    fn options(&self, request: &Map<String, Value>) -> Result<RequestOptions, String> {
        let options = request.get(OPTIONS_MEMBER).map(RequestOptions::deserialize).transpose();
        let mut options =
            options.map_err(|why| format!("in `{OPTIONS_MEMBER}`, {why}"))?.unwrap_or_default();
        let is_in_date = |c: char| c.is_ascii_digit() || c == '-';
        options.betas.retain(|beta| {
            let is_dated = |name: &str| {
                beta.strip_prefix(name).is_some_and(|date| date.chars().all(is_in_date))
            };
            self.betas
                .iter()
                .map(String::as_str)
                .chain(USUAL_BETAS.split_whitespace())
                .any(is_dated)
        });
        match (options.endpoint, &options.version) {
            (Some(endpoint), _) if endpoint.api() != self.api => {
                Err(format!("a model of the API `{}` has no `{endpoint}`", self.api))
            }
            (_, Some(version))
                if version.len() != "2023-06-01".len() || !version.chars().all(is_in_date) =>
            {
                Err("`anthropic-version` must be a date such as 2023-06-01".to_owned())
            }
            _ => Ok(options),
        }
    }

    fn check_members(
        &self,
        request: &Map<String, Value>,
        endpoint: Endpoint,
        format: BundleFormat,
    ) -> Result<(), String> {
        let (known, needed) = match endpoint {
            Endpoint::Responses | Endpoint::InputTokens => (RESPONSES_MEMBERS, "input"),
            Endpoint::Embeddings => (EMBEDDINGS_MEMBERS, "input"),
            _ => (CHAT_MEMBERS, "messages"),
        };
        for (key, value) in request {
            let is_unset = matches!(value, Value::Null | Value::Bool(false));
            if is_unset
                || key == OPTIONS_MEMBER
                || self.allow.contains(key)
                || known.split_whitespace().any(|it| it == key)
            {
                continue;
            } else if STORED_STATE.contains(&key.as_str()) {
                return Err(format!(
                    "`{key}` is not allowed, as the provider stores nothing for you: send the whole conversation in `{needed}`"
                ));
            } else if !(key == "context_management" && only_trims(value)) {
                return Err(format!(
                    "{:?} is not allowed: an admin can list it in `model.allow`",
                    excerpt(key, 100)
                ));
            }
        }
        match request.contains_key(needed) || format == BundleFormat::V1 {
            true => Ok(()),
            false => Err(format!("a request for `{endpoint}` needs `{needed}`")),
        }
    }

    /// Writes the cap under its one `name`, and returns it.
    fn cap_output(
        &self,
        request: &Map<String, Value>,
        members: &mut Members,
        name: &str,
        format: BundleFormat,
    ) -> Result<u64, String> {
        // Under format 1 this is a member like any other, which `allow` may list.
        let names = NAMES_OF_CAP
            .into_iter()
            .filter(|it| format != BundleFormat::V1 || *it != "max_output_tokens");
        let mut asked = u64::MAX;
        for (key, value) in names.filter_map(|key| request.get_key_value(key)) {
            let number =
                value.as_u64().filter(|it| *it > 0).or(value.is_null().then_some(u64::MAX));
            asked = asked
                .min(number.ok_or_else(|| format!("`{key}` must be a whole number above zero"))?);
            if key != name {
                members.remove(key);
            }
        }
        let budget = request.get("thinking").and_then(|it| it.get("budget_tokens")?.as_u64());
        let budget = budget.filter(|_| format != BundleFormat::V1);
        // Thinking counts towards the cap. Unless the project has set one, it must leave the answer its usual room.
        let usual = USUAL_MAX_OUTPUT_TOKENS.saturating_add(budget.unwrap_or(0));
        let cap = asked.min(self.max_output_tokens.map_or(usual, |it| it.get()));
        if cap < asked && budget.is_some_and(|budget| budget >= cap) {
            if cap <= MIN_THINKING_TOKENS {
                return Err(format!(
                    "thinking takes at least {MIN_THINKING_TOKENS} tokens, and this model's `max_output_tokens` is {cap}: ask without it"
                ));
            }
            let mut thinking =
                Members::parse(members.get("thinking").unwrap_or_default()).map_err(text)?;
            thinking.set("budget_tokens", &(cap / 4 * 3).max(MIN_THINKING_TOKENS)).map_err(text)?;
            members.set("thinking", &thinking).map_err(text)?;
        }
        members.set(name, &cap).map_err(text)?;
        Ok(cap)
    }
}

/// Anthropic's other edits run the model again, and `usage` leaves that out.
fn only_trims(context_management: &Value) -> bool {
    let edits = context_management.get("edits").and_then(Value::as_array);
    edits.is_some_and(|all| {
        all.iter().all(|edit| kind_of(edit).is_some_and(|it| it.starts_with("clear_")))
    })
}

/// SDKs send each output item back with its id, and the provider looks up one that has nothing else. Such an item is refused,
/// but for reasoning, which is dropped. The other items then lose their ids, or the provider would miss their reasoning.
fn detach_from_stored_items(
    request: &Map<String, Value>,
    members: &mut Members,
) -> Result<(), String> {
    let items = match request.get("input") {
        Some(Value::Array(items)) => items,
        Some(Value::Object(_)) => return Err("`input` must be text, or a list of items".to_owned()),
        _ => return Ok(()),
    };
    let has = |item: &Value, key: &str| {
        item.get(key).is_some_and(|it| ![json!(null), json!(""), json!([])].contains(it))
    };
    let is_open_reasoning =
        |item: &Value| kind_of(item) == Some("reasoning") && !has(item, "encrypted_content");
    let is_reference = |item: &Value| {
        let is_only_an_id =
            has(item, "id") && !PAYLOADS.split_whitespace().any(|key| has(item, key));
        !item.is_object()
            || kind_of(item) == Some("item_reference")
            || (is_only_an_id && !is_open_reasoning(item))
    };
    if items.iter().any(is_reference) {
        return Err("`input` refers to a stored item, and the provider stores nothing for you: send the item itself".to_owned());
    } else if !items.iter().any(is_open_reasoning) {
        return Ok(());
    }
    let is_dropped = |item: &Value| is_open_reasoning(item) && !has(item, "content");
    let drops_any = items.iter().any(is_dropped);
    let written: Vec<Members> = serde_json::from_str(members.get("input").unwrap_or_default())
        .map_err(|why| why.to_string())?;
    let mut kept = Vec::new();
    for (item, mut written) in items.iter().zip(written).filter(|(item, _)| !is_dropped(item)) {
        if is_open_reasoning(item) {
            // vLLM needs an id beside the text, and OpenAI would look it up.
            written.set("id", &format!("rs_{}", kept.len())).map_err(text)?;
        } else if drops_any
            && !kind_of(item).is_some_and(|kind| kind.starts_with("local_shell_call"))
        {
            // A shell call is matched to its output by its id.
            written.remove("id");
        }
        kept.push(written);
    }
    members.set("input", &kept).map_err(text)
}

fn text(error: JsonError) -> String {
    error.to_string()
}
