//! An outside agent, as plain JSON-RPC over HTTP.

use serde_json::{Value, json};

use super::{Dev, block_on, text};

#[derive(Clone)]
pub(crate) struct Mcp {
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) ca: Option<String>,
}

impl Dev {
    pub(crate) fn mcp(&self, user: &str) -> Mcp {
        Mcp {
            url: text(&self.ready["mcp"]).to_owned(),
            token: text(&self.ready["tokens"][user]).to_owned(),
            ca: None,
        }
    }
}

impl Mcp {
    /// The first message of a client.
    pub(crate) fn initialize() -> Value {
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    }

    /// A request to `path` of the same gateway.
    pub(crate) fn post(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        let url = self.url.parse::<url::Url>().unwrap().join(path).unwrap();
        let request = surety_net::outbound::client(&url, self.ca.as_deref()).unwrap().post(url);
        request
            .bearer_auth(&self.token)
            .header("accept", "application/json, text/event-stream")
            .json(body)
    }

    pub(crate) fn request(&self, method: &str, params: Value) -> reqwest::RequestBuilder {
        self.post("/mcp", &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .header("mcp-protocol-version", "2025-11-25")
    }

    pub(crate) fn result(&self, method: &str, params: Value) -> Value {
        let mut answer: Value =
            block_on(async { self.request(method, params).send().await?.json().await }).unwrap();
        assert!(answer["result"].is_object(), "{answer}");
        answer["result"].take()
    }

    pub(crate) fn tools(&self) -> Vec<String> {
        self.result("tools/list", json!({}))["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| text(&tool["name"]).to_owned())
            .collect()
    }

    pub(crate) fn call(&self, tool: &str, arguments: &Value) -> Value {
        self.result("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// `done`, or the code of the refusal.
    pub(crate) fn outcome(&self, tool: &str, arguments: &Value) -> String {
        self.call(tool, arguments)["structuredContent"]["error"]["code"]
            .as_str()
            .unwrap_or("done")
            .to_owned()
    }
}
