//! Capabilities as MCP tools, for a gateway's callers and for process agents. It keeps no session in either revision.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use rmcp::ServerHandler;
use rmcp::model::{
    CacheScope, CallToolResult, ContentBlock, Implementation, ListToolsResult, ServerCapabilities,
    ServerConfig, ToolAnnotations,
};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use surety_base::{Code, Refusal};
use surety_protocol::agent::tool::{CONTENT_MEMBER, Effect, Tool, content_blocks};
use surety_protocol::canonical::{check_digits, parse_exact};

use crate::tool_schema;

/// The MCP library would round a long decimal before the broker could refuse it.
pub(crate) fn check_numbers(body: &[u8]) -> Result<(), Refusal> {
    check_digits(&String::from_utf8_lossy(body))
        .map_err(|why| Refusal::new(Code::InvalidArguments, why))
}

/// The caller has checked the request's host and origin, as far as they matter.
pub(crate) async fn answer(
    parts: Parts,
    body: Bytes,
    tools: impl ServerHandler + Clone,
) -> Response {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(body.len().max(1))
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(tools.clone()), sessions, config);
    service.handle(Request::from_parts(parts, Body::from(body))).await.into_response()
}

pub(crate) fn info() -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("surety", env!("CARGO_PKG_VERSION")))
}

pub(crate) fn describe(mut tool: Tool) -> rmcp::model::Tool {
    // Clients hand it to their model's provider as it is. MCP's conformance suite wants the other keywords kept.
    if ["oneOf", "anyOf"].iter().any(|it| tool.arguments.get(it).is_some()) {
        tool_schema::flatten(&mut tool);
    }
    let description = tool.description.unwrap_or_else(|| tool.capability.to_string());
    let schema = tool.arguments.as_object().cloned().unwrap_or_default();
    let annotations = ToolAnnotations::new().read_only(tool.effect == Effect::Read);
    rmcp::model::Tool::new(tool.name, description, schema).annotate(annotations)
}

pub(crate) fn list(tools: Vec<rmcp::model::Tool>) -> ListToolsResult {
    let mut list = ListToolsResult::with_all_items(tools);
    // It is one user's, and a revocation changes it.
    (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
    list
}

/// `is_mcp` says that the capability is itself a tool of an MCP server.
pub(crate) fn result(result: Result<String, Refusal>, is_mcp: bool) -> CallToolResult {
    let reply = match result {
        Ok(reply) => reply,
        Err(why) => {
            let mut answer = CallToolResult::error(vec![ContentBlock::text(why.to_string())]);
            answer.structured_content = Some(json!({"error": why}));
            return answer;
        }
    };
    let blocks =
        is_mcp.then(|| serde_json::from_value(content_blocks(&reply)?.into()).ok()).flatten();
    let mut answer =
        CallToolResult::success(blocks.unwrap_or_else(|| vec![ContentBlock::text(&reply)]));
    answer.structured_content = parse_exact(&reply).and_then(|mut structured| {
        structured.as_object_mut()?.retain(|name, _| !(is_mcp && name == CONTENT_MEMBER));
        Some(structured)
    });
    answer
}
