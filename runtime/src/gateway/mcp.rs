//! The gateway's tools, over MCP. It keeps no session in either revision, so any replica can take any request.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ContentBlock, ListToolsResult, PaginatedRequestParams,
    ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use surety_base::{Code, Refusal};
use surety_protocol::agent::tool::Effect;
use surety_protocol::runtime::gateway::{
    COMMAND_ARGUMENT, CallCommand, GatewayRequest, REPEAT_ARGUMENT,
};

use super::server::conversation;
use super::{Caller, Gateway, explain};
use crate::mcp_server;

/// In a call's `_meta`, for clients that cannot set the header `Idempotency-Key`.
const KEY: &str = "surety/idempotency-key";

const CONVERSATION: &str = "surety/conversation";

const COMMAND_DESCRIPTION: &str = "Leave this out to make the call. With the arguments of an earlier call, `status` says how that stands, and `withdraw` ends it while it waits for approval.";
const REPEAT_DESCRIPTION: &str = "Leave this out, unless you mean to do an identical action once more. Then give it a value that you have not used before.";

#[derive(Clone)]
struct Tools {
    gateway: Gateway,
    caller: Caller,
    /// Set if the request holds a number that parsing has changed.
    rounding: Option<Refusal>,
}

pub(super) async fn answer(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
    parts: Parts,
    body: Bytes,
) -> Response {
    let rounding = mcp_server::check_numbers(&body).err();
    mcp_server::answer(parts, body, Tools { gateway, caller, rounding }).await
}

impl Tools {
    async fn command(&self, command: Value, call: GatewayRequest) -> Result<String, Refusal> {
        let command = command.as_str().unwrap_or_default().parse();
        let command = command.map_err(|why| {
            Refusal::new(Code::InvalidArguments, format!("`{COMMAND_ARGUMENT}`: {why}"))
        })?;
        Ok(json!(self.gateway.command(command, call).await?).to_string())
    }

    fn offered(&self) -> impl Iterator<Item = Tool> {
        self.caller.tools.iter().filter(|tool| tool.model.is_none()).map(|tool| {
            let mut described = mcp_server::describe(tool.clone());
            if let Some(Value::Object(properties)) =
                Arc::make_mut(&mut described.input_schema).get_mut("properties")
                && tool.effect != Effect::Read
            {
                properties.insert(
                    REPEAT_ARGUMENT.to_owned(),
                    json!({"type": "string", "description": REPEAT_DESCRIPTION}));
                properties.insert(COMMAND_ARGUMENT.to_owned(), json!({"type": "string", "enum": CallCommand::ALL, "description": COMMAND_DESCRIPTION}));
            }
            described
        })
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        mcp_server::info().with_instructions("A call may need a person's approval. It then returns at once, and is made when it is approved. Make the very same call again later for its result: it acts once.")
    }

    /// With it, the transport checks that `Mcp-Param-*` headers say what the body does.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.offered().find(|tool| tool.name == name)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(mcp_server::list(self.offered().collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut caller = self.caller.clone();
        caller.idempotency_key = context
            .meta
            .get(KEY)
            .and_then(Value::as_str)
            .map(str::to_owned)
            .or(caller.idempotency_key);
        let mut arguments = request.arguments.unwrap_or_default();
        caller.repeat = arguments
            .remove(REPEAT_ARGUMENT)
            .filter(|it| !it.is_null() && it != "")
            .map(|it| it.to_string());
        let command = arguments.remove(COMMAND_ARGUMENT).filter(|it| !it.is_null() && it != "");
        // A tool that was not offered goes to the broker too, which says why not, and records the attempt.
        let (capability, arguments) =
            (request.name.into_owned(), Value::Object(arguments).to_string());
        let is_mcp = caller
            .tools
            .iter()
            .any(|it| it.mcp && (it.name == capability || it.capability.as_str() == capability));
        if let Some(command) = command {
            let status = self.command(command, caller.request(capability, arguments)).await;
            return Ok(mcp_server::result(status, false).into());
        }
        let told = async {
            self.rounding.clone().map_or(Ok(()), Err)?;
            let named = context
                .meta
                .get(CONVERSATION)
                .map(|it| conversation(it.as_str().unwrap_or_default()));
            caller.conversation = named.transpose()?.or(caller.conversation);
            self.gateway.relay(caller, capability, arguments, None).await
        };
        let told = told.await;
        let repeat_note = told.as_ref().ok().filter(|(told, _)| told.repeated).map(|(told, _)| {
            let how = format!("add the argument \"{REPEAT_ARGUMENT}\": \"{}\"", told.run);
            format!("Nothing was sent: this is the stored result of an identical earlier call. To act again on purpose, {how}.")
        });
        let (result, mut about) = match told {
            Ok((told, head)) => {
                let (wait, link) = told.wait.clone().unzip();
                let about = json!({"run": told.run, "repeated": told.repeated, "approval": wait, "link": link, "headers": head.headers});
                (explain(told), about)
            }
            Err(why) => (Err(why), json!({})),
        };
        let has_failed = result.is_err();
        let mut answer = mcp_server::result(result, is_mcp);
        answer.content.extend(repeat_note.map(ContentBlock::text));
        if let (true, Some(Value::Object(structured)), Value::Object(about)) =
            (has_failed, &mut answer.structured_content, &about)
        {
            structured.extend(about.clone());
        }
        answer.meta = serde_json::from_value(json!({"surety/call": about.take()})).ok();
        Ok(answer.into())
    }
}
