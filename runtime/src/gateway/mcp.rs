//! The gateway's tools, over MCP. It keeps no session in either revision, so any replica can take any request.

use std::sync::Arc;

use hyper::http::request::Parts;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use surety_protocol::canonical::parse_reply;
use surety_protocol::capability::Effect;

use super::server::MAX_BODY_BYTES;
use super::{Caller, Gateway, explain};

/// In a call's `_meta`, for clients that cannot set the header `Idempotency-Key`.
const KEY: &str = "surety/idempotency-key";

pub(super) struct Tools(Gateway);

pub(super) fn service(gateway: Gateway) -> StreamableHttpService<Tools, NeverSessionManager> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        // The gateway checks both for all of its routes.
        .disable_allowed_hosts()
        .disable_allowed_origins();
    StreamableHttpService::new(
        move || Ok(Tools(gateway.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    )
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("surety", env!("CARGO_PKG_VERSION")))
            .with_instructions("A call may need a person's approval. It then returns at once: make the very same call again later, and it acts once.")
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools =
            caller(&context)?.tools.iter().filter(|tool| tool.model.is_none()).map(|tool| {
                let description =
                    tool.description.clone().unwrap_or_else(|| tool.capability.to_string());
                let annotations = ToolAnnotations::new().read_only(tool.effect == Effect::Read);
                Tool::new(
                    tool.name.clone(),
                    description,
                    tool.arguments.as_object().cloned().unwrap_or_default(),
                )
                .annotate(annotations)
            });
        let mut list = ListToolsResult::with_all_items(tools.collect());
        // It is one user's, and a revocation changes it.
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut caller = caller(&context)?.clone();
        caller.idempotency_key = context
            .meta
            .get(KEY)
            .and_then(Value::as_str)
            .map(str::to_owned)
            .or(caller.idempotency_key);
        // A tool that was not offered goes to the broker too, which says why not, and records the attempt.
        let call = (
            request.name.into_owned(),
            Value::Object(request.arguments.unwrap_or_default()).to_string(),
        );
        let (result, mut about) = match self.0.relay(caller, call, None).await {
            Ok(told) => {
                let (wait, link) = told.wait.clone().unzip();
                let about = json!({"run": told.run, "repeated": told.repeated, "approval": wait, "link": link});
                (explain(told), about)
            }
            Err(why) => (Err(why), json!({})),
        };
        let mut answer = match &result {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply)]),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why.to_string())]),
        };
        answer.structured_content = match result {
            Ok(reply) => parse_reply(&reply).ok().filter(Value::is_object),
            Err(why) => about
                .as_object()
                .cloned()
                .map(|about| about.into_iter().chain([("error".to_owned(), json!(why))]).collect()),
        };
        answer.meta = serde_json::from_value(json!({"surety/call": about.take()})).ok();
        Ok(answer.into())
    }
}

fn caller(context: &RequestContext<RoleServer>) -> Result<&Caller, ErrorData> {
    let caller = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    caller.ok_or_else(|| ErrorData::internal_error("the request was not authenticated", None))
}
