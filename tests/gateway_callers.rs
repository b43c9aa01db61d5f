//! What a gateway remembers of a caller: their results, their label and their limits.

use serde_json::{Value, json};

use crate::harness::{Dev, Folder, GATEWAY, Mcp, Tool, block_on, eventually, refund_of, text};

fn offer(folder: &Folder, name: &str, settings: &str) {
    folder.action(name, settings);
    folder.replace(GATEWAY, "capabilities = [", &format!("capabilities = [\"{name}\", "));
}

fn cards() -> Dev {
    let folder = Folder::new();
    for act in ["freeze", "unfreeze"] {
        let settings = format!(
            "http = {{ method = 'POST', path = '/{act}' }}\nresources = ['payment/{{id}}']\n\
             data_class = 'confidential'\narguments.properties.id.type = 'string'"
        );
        offer(&folder, &format!("payments.{act}"), &settings);
    }
    Dev::with(folder, "")
}

fn with_a_public_service() -> (Folder, Tool) {
    let (folder, web) = (Folder::new(), Tool::start());
    folder.purpose("input_class = 'public'");
    folder.service("web", &web.url, "{ kind = 'token' }");
    offer(&folder, "web.post", "http = { method = 'POST', path = '/' }\ndata_class = 'public'");
    (folder, web)
}

fn is_repeat(result: &Value) -> bool {
    assert_ne!(result["isError"], true, "{result}");
    result["content"][1]["text"].as_str().is_some_and(|note| note.contains("Nothing was sent"))
}

#[test]
fn a_stored_result_stands_until_the_next_action_on_its_resource() {
    let dev = cards();
    let mcp = dev.mcp("requester");
    let repeats = |tool: &str, arguments: Value| {
        is_repeat(&mcp.call(&format!("payments_{tool}"), &arguments))
    };
    assert!(!repeats("freeze", json!({"id": "a"})));
    assert!(!repeats("unfreeze", json!({"id": "b"})));
    assert!(repeats("freeze", json!({"id": "a"})));
    assert!(!repeats("unfreeze", json!({"id": "A"})));
    assert!(!repeats("freeze", json!({"id": "a"})));

    let offered = mcp.result("tools/list", json!({}))["tools"].take();
    let takes_it = |name: &str| {
        let tool = offered.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
        tool["inputSchema"]["properties"]["surety_repeat"].is_object()
    };
    assert!(takes_it("payments_freeze") && !takes_it("payments_get"));
    let on_purpose = json!({"id": "a", "surety_repeat": "again"});
    assert_eq!(
        [repeats("freeze", on_purpose.clone()), repeats("freeze", on_purpose)],
        [false, true]
    );

    let sent = dev.tool.requests();
    let keys: std::collections::BTreeSet<_> =
        sent.iter().map(|seen| seen.header("idempotency-key")).collect();
    assert_eq!((sent.len(), keys.len(), sent[4].body.as_str()), (5, 5, r#"{"id":"a"}"#));
}

#[test]
fn a_result_that_the_caller_never_got_outlasts_their_next_action() {
    let dev = cards();
    let (mcp, card) = (dev.mcp("requester"), json!({"id": "a"}));
    dev.tool.hold_refunds(true);
    let request = mcp.request("tools/call", json!({"name": "payments_freeze", "arguments": card}));
    let waiting = block_on(async { Some(tokio::spawn(request.send())) }).unwrap();
    dev.tool.await_refund("a");
    waiting.abort();
    block_on(waiting).unwrap_err();
    // A later request through the same listener gives the gateway time to see the hang-up.
    mcp.tools();
    dev.tool.hold_refunds(false);
    eventually("the run's end", || dev.entries("handback").pop());

    assert!(!is_repeat(&mcp.call("payments_unfreeze", &card)));
    assert!(is_repeat(&mcp.call("payments_freeze", &card)));
}

#[test]
fn a_label_spans_gateways_and_idle_time_until_the_user_resets_it() {
    let (folder, web) = with_a_public_service();
    folder.append(GATEWAY, "window_seconds = 1");
    folder.write(
        "project/agents/second/agent.toml",
        folder.read(GATEWAY).replace("refund-gateway", "second"),
    );
    folder.replace("project/surety.toml", "\nagents = [", "\nagents = [\"second\", ");
    let dev = Dev::with(folder, "");
    let first = dev.mcp("requester");
    let second =
        Mcp { url: format!("{}/mcp", text(&dev.ready["gateways"]["second"])), ..first.clone() };

    assert_eq!(first.outcome("payments_get", &json!({"id": "pay_1"})), "done");
    std::thread::sleep(std::time::Duration::from_millis(2100));
    for gateway in [&second, &first] {
        let error = gateway.call("web_post", &json!({}))["structuredContent"]["error"].take();
        assert!(
            error["code"] == "above_clearance"
                && text(&error["message"]).contains("`surety label reset`")
        );
    }
    dev.surety("label reset --as operator").succeeds();
    assert_eq!(second.outcome("web_post", &json!({})), "above_clearance");
    dev.surety("label reset").succeeds();
    assert_eq!(
        (second.outcome("web_post", &json!({})).as_str(), web.requests().len()),
        ("done", 1)
    );
}

#[test]
fn an_approved_call_counts_in_the_window_that_it_is_made_in() {
    let folder = Folder::new();
    folder.append(GATEWAY, "delegation.limits.amount = 5000\nwindow_seconds = 5");
    let dev = Dev::with(folder, "");
    let mcp = dev.mcp("requester");
    let ask = |payment| {
        mcp.call("payments_refund", &refund_of(payment, 5000))["structuredContent"]["approval"]
            .take()
    };
    let first = ask("pay_1");
    // A limit covers two windows.
    std::thread::sleep(std::time::Duration::from_secs(10));
    for approval in [first, ask("pay_2")] {
        dev.surety(&format!("approvals approve {} --as operator", text(&approval))).succeeds();
    }
    let outcomes =
        ["pay_1", "pay_2"].map(|payment| mcp.outcome("payments_refund", &refund_of(payment, 5000)));
    assert_eq!(outcomes, ["done", "limit_exceeded"]);
}

#[test]
fn a_long_decimal_is_refused_and_not_rounded() {
    let folder = Folder::new();
    offer(&folder, "payments.rate", "http = { method = 'POST', path = '/rates' }");
    let dev = Dev::with(folder, "");
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"payments_rate","arguments":{"rate":0.12345678901234567891}}}"#;
    let request = dev.mcp("requester").request("tools/call", json!({})).body(call);
    let answer: Value = block_on(async { request.send().await?.json().await }).unwrap();
    assert!(
        text(&answer["result"]["structuredContent"]["error"]["message"]).contains("lose digits")
    );
    dev.assert_nothing_was_granted();
}

#[test]
fn a_result_that_is_given_after_a_reset_raises_the_label_again() {
    let (folder, _web) = with_a_public_service();
    let dev = Dev::with(folder, "");
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 6800));
    assert_eq!(mcp.outcome("payments_get", &json!({"id": "pay_1"})), "done");
    let approval = mcp.call("payments_refund", &refund)["structuredContent"]["approval"].take();
    dev.surety("label reset").succeeds();
    dev.surety(&format!("approvals approve {} --as operator", text(&approval))).succeeds();
    assert_eq!(mcp.outcome("payments_refund", &refund), "done");
    assert_eq!(mcp.outcome("web_post", &json!({})), "above_clearance");
}
