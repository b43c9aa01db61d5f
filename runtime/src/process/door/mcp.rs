//! The door's MCP endpoints: one with all of the run's capabilities, and one at the address of each declared MCP server.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::response::Response;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use surety_base::sync::IgnorePoison;
use surety_base::{CapabilityName, Code, Refusal};
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::tool::Tool;
use surety_protocol::runtime::process::SpelledCall;
use tokio::sync::watch;
use url::Url;

use super::{Delivery, Door, MCP_URL};
use crate::mcp_server;

/// The latest call with each JSON-RPC id. A client that times out may cancel its call and leave the connection open.
#[derive(Default)]
pub(super) struct Calls(Mutex<HashMap<String, Arc<Delivery>>>);

#[derive(Clone)]
pub(super) struct Server {
    door: Arc<Door>,
    /// By their tools' names.
    capabilities: BTreeMap<String, CapabilityName>,
}

/// A server while it answers one request.
#[derive(Clone)]
struct Tools {
    server: Server,
    numbers: Result<(), Refusal>,
    delivery: Arc<Delivery>,
    /// Closes when the client hangs up, which the MCP library does not pass on.
    connection: watch::Receiver<()>,
}

impl Server {
    pub(super) fn at(door: &Arc<Door>, url: &Url) -> Option<Self> {
        let is_at = |address: &str| {
            url.as_str()
                .split('?')
                .next()
                .is_some_and(|it| it.trim_end_matches('/') == address.trim_end_matches('/'))
        };
        let capabilities = match is_at(MCP_URL) {
            true => door.capabilities.iter().map(|it| (it.tool_name(), it.clone())).collect(),
            false => door
                .addresses
                .mcp_servers
                .iter()
                .find(|(address, _)| is_at(address.as_str()))?
                .1
                .clone(),
        };
        Some(Self { door: door.clone(), capabilities })
    }

    pub(super) async fn answer(
        self,
        parts: Parts,
        body: Bytes,
        delivery: Arc<Delivery>,
    ) -> Response {
        self.door.mcp_calls.note(&serde_json::from_slice(&body).unwrap_or_default(), &delivery);
        let (_open, connection) = watch::channel(());
        let tools =
            Tools { server: self, numbers: mcp_server::check_numbers(&body), delivery, connection };
        mcp_server::answer(parts, body, tools).await
    }
}

impl Calls {
    fn note(&self, message: &Value, delivery: &Arc<Delivery>) {
        let mut calls = self.0.locked();
        // Nothing else holds the delivery of a call that no retry could join.
        calls.retain(|_, it| Arc::strong_count(it) > 1);
        let id = |pointer| {
            message
                .pointer(pointer)
                .map(|it| surety_base::excerpt(&it.to_string(), 100))
                .unwrap_or_default()
        };
        match message.get("method").and_then(Value::as_str) {
            Some("tools/call") => drop(calls.insert(id("/id"), delivery.clone())),
            Some("notifications/cancelled") => {
                calls.get(&id("/params/requestId")).into_iter().for_each(|it| it.lose())
            }
            _ => {}
        }
    }
}

impl Tools {
    async fn call(&self, capability: String, arguments: String) -> Result<String, Refusal> {
        self.numbers.clone()?;
        let calling = self.server.door.call(
            SpelledCall { capability, arguments },
            None,
            None,
            self.delivery.clone(),
        );
        let mut connection = self.connection.clone();
        tokio::select! {
            biased;
            _ = connection.changed() => {
                self.delivery.lose();
                Err(Refusal::new(Code::Cancelled, "the client has hung up"))
            }
            (result, _) = calling => result,
        }
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        mcp_server::info()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let failed = |why: &dyn std::fmt::Display| ErrorData::internal_error(why.to_string(), None);
        let listed = self
            .call(BuiltIn::ToolList.name().to_owned(), "{}".to_owned())
            .await
            .map_err(|why| failed(&why))?;
        let tools: Vec<Tool> = serde_json::from_str(&listed).map_err(|why| failed(&why))?;
        let names: BTreeMap<_, _> =
            self.server.capabilities.iter().map(|(name, capability)| (capability, name)).collect();
        let own = tools.into_iter().filter(|it| it.model.is_none()).filter_map(|tool| {
            let name = names.get(&tool.capability)?.to_string();
            Some(mcp_server::describe(Tool { name, ..tool }))
        });
        Ok(mcp_server::list(own.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Server { door, capabilities } = &self.server;
        let known = capabilities.get(&*request.name);
        let is_mcp = door
            .addresses
            .mcp_servers
            .values()
            .flat_map(BTreeMap::values)
            .any(|it| Some(it) == known);
        // A tool that was not offered goes to the broker too, which says why not, and records the attempt.
        let capability = known.map_or(request.name.to_string(), ToString::to_string);
        let arguments = Value::Object(request.arguments.unwrap_or_default()).to_string();
        Ok(mcp_server::result(self.call(capability, arguments).await, is_mcp).into())
    }
}
