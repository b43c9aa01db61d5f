//! Other people's MCP and model software: as clients of the gateway, and as a service.

use std::process::Command;

use axum::extract::Request;
use serde_json::{Value, json};

use crate::harness::{
    Dev, Folder, GATEWAY, Guest, SETTINGS, eventually, free_port, provided, refund_of, serve, text,
};

#[test]
fn the_official_python_sdks_work_against_the_gateway() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let folder = Folder::new();
    folder.model("openai", None, "[[replies]]\ntext = 'You said {last}'");
    folder.capability(
        "other",
        "service = 'model'\nmodel = { api = 'anthropic', name = 'other-model' }",
    );
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"other\", ");
    let dev = Dev::with(folder, "");
    let (mcp, base) = (dev.mcp("requester"), text(&dev.ready["gateways"]["refund-gateway"]));
    let mut command = Command::new(format!("{python}/python"));
    command.args([
        "-B",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers.py"),
        env!("CARGO_BIN_EXE_surety"),
        &mcp.url,
    ]);
    command
        .current_dir(dev.path(""))
        .env_clear()
        .env("OPENAI_BASE_URL", format!("{base}/v1"))
        .env("ANTHROPIC_BASE_URL", base);
    let got = dev
        .spawn({
            command.env("OPENAI_API_KEY", &mcp.token).env("ANTHROPIC_API_KEY", &mcp.token);
            command
        })
        .first_line();

    let session = |revision| json!({"revision": revision, "tools": ["payments_get", "payments_refund"], "errors": [true, false], "refunded": true});
    assert_eq!(
        got["mcp"],
        json!(["2026-07-28", "2026-07-28", "2025-11-25", "2025-11-25"].map(session))
    );
    let (whole, words) = ("You said hello", ["You ", "said ", "hello"]);
    let models = json!({
        "listed": ["other-model", "the-model"], "openai": whole, "openai_stream": words, "anthropic": whole, "anthropic_stream": words, "refusal": "invalid_arguments",
    });
    assert_eq!(got["models"], models);
}

#[test]
fn server_everything_is_imported_and_called() {
    let Some(node) = provided("SURETY_TEST_NODE") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let mut command = Command::new("node");
    command.args(["--import", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/on-loopback.mjs")]);
    command
        .args([&format!("{node}/node_modules/.bin/mcp-server-everything"), "streamableHttp"])
        .env("PORT", port.to_string());
    let _server = folder.spawn(command);
    let import =
        format!("tools import http://127.0.0.1:{port}/mcp --service everything --dir project");
    let added = eventually("the server", || Some(folder.surety(&import)).filter(|it| it.exit == 0))
        .json["added"]
        .take();
    assert!(
        added.as_array().unwrap().len() > 10
            && folder.surety(&import).succeeds()["written"] == false
    );
    for tool in ["echo", "get-sum", "get-structured-content", "get-tiny-image"]
        .map(|tool| format!("everything.{tool}"))
    {
        folder.enable(&tool);
    }
    let dev = Dev::with(folder, "");
    let call =
        |tool: &str, arguments: Value| dev.start(&format!("everything.{tool}"), "", &arguments);
    assert_eq!(call("echo", json!({"message": "hi"})).succeeds()["output"], "Echo: hi");
    assert!(text(&call("get-sum", json!({"a": 2, "b": 3})).succeeds()["output"]).contains('5'));
    assert!(call("get-structured-content", json!({"location": "Chicago"})).succeeds()["output"]["temperature"].is_number());
    assert_eq!(call("get-tiny-image", json!({})).succeeds()["output"][1]["type"], "image");
    call("get-sum", json!({"a": "two", "b": 3})).fails_its_call("invalid_arguments");
}

#[test]
fn a_python_servers_session_lasts_for_a_run_behind_its_redirect() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let _server = folder.serve_python(&python, "mcp_service.py", port);
    folder
        .surety(&format!("tools import http://127.0.0.1:{port}/mcp --service shop --dir project"))
        .succeeds();
    ["shop.add", "shop.picture"].iter().for_each(|name| folder.enable(name));
    let refund = refund_of("pay_1", 5000).to_string();
    folder.agent(
        "shopper",
        Guest::default()
            .call("shop.add", "{}")
            .call("payments.refund", &refund)
            .call("shop.add", "{}"),
    );
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"shop.picture\", ");
    let dev = Dev::with(folder, "--set services.shop.clearance=confidential");

    let waiting = dev.start("shopper", "", &json!({}));
    dev.decide("approve", &waiting, "--as operator").succeeds();
    let counts = [dev.end_of(waiting.id()), dev.start("shop.add", "", &json!({}))];
    assert_eq!(
        counts.map(|run| run.succeeds()["output"]["result"].take()),
        ["2 in the basket", "1 in the basket"]
    );
    let picture = dev.mcp("requester").call("shop_picture", &json!({}));
    assert_eq!(
        picture["content"],
        json!([{"type": "image", "data": "cGl4ZWxz", "mimeType": "image/png"}])
    );
}

/// The tools that the suite's scenarios call, and that a gateway can offer.
const SUITES_TOOLS: &str = "[routes]\n'/text' = 'This is a simple text response for testing.'";

#[test]
fn the_conformance_suites_server_scenarios_pass_but_for_those_listed() {
    let Some(node) = provided("SURETY_TEST_NODE") else { return };
    let folder = Folder::new();
    folder.write("project/suite.toml", SUITES_TOOLS);
    folder.append(
        SETTINGS,
        "[services.suite]\nsample = 'scripted'\nscript = 'suite.toml'\nclearance = 'confidential'",
    );
    let header = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let word = json!({"type": "string"});
    let keywords = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "additionalProperties": false,
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": word, "city": word}}},
        "properties": {"name": word, "phone": word, "email": word, "address": {"$ref": "#/$defs/address"}, "contactMethod": {"type": "string", "enum": ["phone", "email"]}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]}, "else": {"required": ["email"]},
    });
    for (tool, path, schema) in [
        ("test_simple_text", "/text", json!({})),
        ("test_error_handling", "/error", json!({})),
        ("test_custom_header", "/text", header),
        ("json_schema_2020_12_tool", "/text", keywords),
    ] {
        folder.capability(
            tool,
            &format!(
                "service = 'suite'\neffect = 'read'\nhttp = {{ method = 'POST', path = '{path}' }}\narguments = '{schema}'"
            ),
        );
        folder.replace(GATEWAY, "capabilities = [", &format!("capabilities = [\"{tool}\", "));
    }
    let dev = Dev::with(folder, "");
    // The suite cannot sign in, so this adds the token and changes nothing else.
    let mcp = dev.mcp("requester");
    let forward = async move |request: Request| {
        let (parts, body) = request.into_parts();
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(parts.method, &mcp.url)
            .headers(parts.headers);
        let answer = request
            .bearer_auth(&mcp.token)
            .body(axum::body::to_bytes(body, usize::MAX).await.unwrap())
            .send()
            .await
            .unwrap();
        axum::http::Response::from(answer).map(axum::body::Body::new)
    };
    let url = format!("{}/mcp", serve(|_| axum::Router::new().fallback(forward)));
    for revision in ["2025-11-25", "2026-07-28"] {
        let listed =
            format!("{}/tests/node/not-offered-{revision}.yml", env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new(format!("{node}/node_modules/.bin/conformance"));
        command.args([
            "server",
            "--url",
            &url,
            "--suite",
            "all",
            "--spec-version",
            revision,
            "--expected-failures",
            &listed,
        ]);
        let ran = command.current_dir(dev.path("")).output().unwrap();
        assert!(
            ran.status.success(),
            "{}{}",
            String::from_utf8_lossy(&ran.stdout),
            String::from_utf8_lossy(&ran.stderr)
        );
    }
}
