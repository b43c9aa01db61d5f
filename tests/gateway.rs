//! Agents that stay outside, calling through a gateway.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::stream;
use serde_json::{Value, json};

use crate::harness::{
    Dev, Folder, GATEWAY, Guest, Mcp, POLICIES, SETTINGS, Site, Tool, block_on, eventually,
    free_port, loopback_certificate, postgres, refund_of, text,
};

const REFUND: &str = "payments_refund";

fn decide(dev: &Dev, act: &str, answer: &Value) {
    dev.surety(&format!(
        "approvals {act} {} --as operator",
        text(&answer["structuredContent"]["approval"])
    ))
    .succeeds();
}

#[test]
fn invariant_5_an_identical_retry_after_an_approval_executes_once() {
    let Some(database) = postgres() else { return };
    for flags in [String::new(), format!("--database {database}")] {
        let dev = Dev::with(Folder::new(), &flags);
        let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 5000));
        assert_eq!(mcp.tools(), ["payments_get", REFUND]);
        let waiting = mcp.call(REFUND, &refund);
        let link = text(&waiting["structuredContent"]["link"]);
        assert!(
            waiting["isError"] == true && text(&waiting["content"][0]["text"]).contains(link),
            "{waiting}"
        );
        let id = text(&waiting["structuredContent"]["approval"]);
        assert_eq!(link, format!("{}/approvals/{id}", text(&dev.ready["console"])));
        assert_eq!(dev.surety(&format!("approvals show {id}")).json["assurance"], "gateway");
        assert_eq!(mcp.call(REFUND, &refund)["structuredContent"], waiting["structuredContent"]);
        assert_eq!(
            mcp.outcome(REFUND, &refund_of("pay_2", 5)),
            "done",
            "a waiting call holds up no other"
        );

        decide(&dev, "approve", &waiting);
        let Dev { process, folder, tool, .. } = dev;
        drop(process);
        let dev = Dev::with_tool(folder, tool, &flags);
        let mcp = dev.mcp("requester");
        assert!(
            dev.tool.refunds("pay_1").is_empty(),
            "nothing is done until the caller asks again"
        );
        let answers: Vec<_> = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| mcp.call(REFUND, &refund)))
                .map(|it| it.join().unwrap())
                .into()
        });
        assert!(
            answers.iter().all(|answer| answer["structuredContent"] == json!({"refunded": refund})),
            "{answers:?}"
        );
        assert_eq!(mcp.call(REFUND, &refund)["_meta"]["surety/call"]["repeated"], true);
        let [sent] = dev.tool.refunds("pay_1").try_into().unwrap();
        assert_eq!(
            (text(&sent.claims()["assurance"]), text(&sent.claims()["sub"])),
            ("gateway", "requester")
        );
        assert!(
            ["grant", "delegation"]
                .iter()
                .flat_map(|kind| dev.entries(kind))
                .all(|entry| entry["assurance"] == "gateway")
        );
    }
}

#[test]
fn only_an_action_that_may_have_happened_is_not_made_again() {
    let dev = Dev::start();
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 5));
    dev.tool.answer_refunds(|_| axum::http::StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(mcp.outcome(REFUND, &refund), "service_error");
    dev.tool.script(|_| None);
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(mcp.outcome(REFUND, &refund), "done")))
    });
    assert_eq!(dev.tool.refunds("pay_1").len(), 2);
    for key in ["a", "a", "b"] {
        mcp.result(
            "tools/call",
            json!({"name": REFUND, "arguments": refund, "_meta": {"surety/idempotency-key": key}}),
        );
    }
    dev.mcp("operator").call(REFUND, &refund);
    assert_eq!(dev.tool.refunds("pay_1").len(), 5);
    (0..2).for_each(|_| _ = mcp.call("payments_get", &json!({"id": "read"})));
    assert_eq!(
        dev.tool.requests().iter().filter(|seen| seen.target == "/payments/read").count(),
        2
    );

    dev.tool.answer_refunds(|_| Tool::broken_reply());
    (0..2).for_each(|_| assert_eq!(mcp.outcome(REFUND, &refund_of("pay_2", 5)), "outcome_unknown"));
    assert_eq!(dev.tool.refunds("pay_2").len(), 1);
    dev.surety("revoke connection payments --as admin").succeeds();
    assert_eq!(mcp.outcome(REFUND, &refund), "revoked");
}

#[test]
fn a_rejection_inside_a_sub_agent_binds_its_caller() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'helper'");
    let other = refund_of("pay_2", 5000).to_string();
    folder.agent(
        "helper",
        Guest::default().call_with_input("payments.refund").call("payments.refund", &other),
    );
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"helper\", ");
    let dev = Dev::with(folder, "");
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 5000));
    decide(&dev, "reject", &mcp.call("helper", &refund));
    assert_eq!(mcp.outcome("helper", &refund), "approval_required");
    assert_eq!(mcp.outcome(REFUND, &refund_of("pay_1", 900)), "approval_rejected");
    dev.assert_receipts_hold();
}

#[test]
fn invariant_2_a_callers_calls_share_their_limits_label_and_rejections() {
    let (folder, web) = (Folder::new(), Tool::start());
    folder.service("web", &web.url, "{ kind = 'token' }");
    folder.action(
        "web.search",
        "http = { method = 'GET', path = '/' }\neffect = 'read'\ndata_class = 'public'",
    );
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"web.search\", ");
    folder.purpose("input_class = 'public'");
    folder.append(GATEWAY, "delegation.limits.amount = 6000\nwindow_seconds = 86400");
    let dev = Dev::with(folder, "");
    let mcp = dev.mcp("requester");
    assert_eq!(mcp.outcome("web_search", &json!({})), "done");
    assert_eq!(mcp.outcome(REFUND, &refund_of("pay_1", 900)), "done");
    assert_eq!(mcp.outcome("web_search", &json!({})), "above_clearance");
    assert_eq!(dev.mcp("operator").outcome("web_search", &json!({})), "done");
    assert_eq!(mcp.outcome(REFUND, &refund_of("pay_2", 5500)), "limit_exceeded");

    decide(&dev, "reject", &mcp.call(REFUND, &refund_of("pay_3", 5000)));
    for amount in [5000, 5000, 5] {
        assert_eq!(mcp.outcome(REFUND, &refund_of("pay_3", amount)), "approval_rejected");
    }
    assert_eq!(
        (mcp.outcome(REFUND, &refund_of("pay_4", 5)), dev.tool.refunds("pay_3").len()),
        ("done".to_owned(), 0)
    );
    assert_eq!(mcp.outcome("payments_export", &json!({})), "unknown_capability");
    assert_eq!(dev.alerts().last().unwrap(), "unknown_capability");
}

#[test]
fn policy_sees_the_assurance_and_a_sub_agent_has_no_more() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'helper'");
    folder.agent("helper", Guest::default().call_with_input("payments.refund"));
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"helper\", ");
    folder.append(POLICIES, r#"forbid (principal, action == Action::"payments.refund", resource) when { context.assurance == "gateway" && context.arguments.amount > 10 };"#);
    let dev = Dev::with(folder, "");
    let mcp = dev.mcp("requester");
    assert_eq!(mcp.outcome(REFUND, &refund_of("pay_1", 11)), "policy_denied");
    assert_eq!(mcp.outcome("helper", &refund_of("pay_1", 11)), "subagent_failed");
    assert_eq!(mcp.outcome("helper", &refund_of("pay_1", 10)), "done");
    dev.refund("pay_1", 11, "").succeeds();
    let assurances: Vec<_> =
        dev.tool.refunds("pay_1").iter().map(|seen| seen.claims()["assurance"].clone()).collect();
    assert_eq!(assurances, ["gateway", "sandboxed"]);
    assert!(
        dev.start("refund-gateway", "", &json!({}))
            .is_refused(2, "invalid_request")
            .contains("is a gateway")
    );
}

#[test]
fn a_waiting_call_finishes_under_the_release_that_it_began_with() {
    let dev = Dev::start();
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 5000));
    decide(&dev, "approve", &mcp.call(REFUND, &refund));
    let old = dev.surety("agent digest project/agents/refund-gateway").succeeds()["digest"].take();
    dev.append(GATEWAY, "window_seconds = 600");
    dev.apply("");
    assert_eq!(
        [mcp.outcome(REFUND, &refund), mcp.outcome(REFUND, &refund_of("pay_2", 5))],
        ["done", "done"]
    );
    let [first, second] = ["pay_1", "pay_2"]
        .map(|payment| dev.tool.refunds(payment)[0].claims()["agent_digest"].take());
    assert!(first == old && second != old);
}

#[test]
fn invariant_7_a_models_reply_streams_and_no_chunk_shows_its_key() {
    let (folder, model) = (Folder::talkative(), Tool::start());
    folder.model("openai", Some(&model.url), "");
    let dev = Dev::with(folder, "");
    let (key, mcp) = ("canary-model-key-0123456789", dev.mcp("requester"));
    dev.set_secret("model --as admin", key).succeeds();
    let feeds = Arc::new(Mutex::new(Vec::new()));
    let shared = feeds.clone();
    model.answer_refunds(move |_| {
        let (feed, mut chunks) = tokio::sync::mpsc::unbounded_channel::<Result<&str, &str>>();
        feed.send(Ok("data: first canary-model")).unwrap();
        shared.lock().unwrap().push(feed);
        Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context))).into_response()
    });
    let ask = || {
        let mut response = block_on(async {
            mcp.post("/v1/chat/completions", &json!({"messages": [], "stream": true})).send().await
        })
        .unwrap();
        // The model has not finished, and what may be the key's start is held back.
        assert_eq!(block_on(response.chunk()).unwrap().unwrap(), "data: first ");
        (response, feeds.lock().unwrap().pop().unwrap())
    };
    let (response, feed) = ask();
    feed.send(Ok("-key-0123456789\n\ndata: [DONE]\n\n")).unwrap();
    drop(feed);
    assert_eq!(block_on(response.text()).unwrap(), "[credential removed]\n\ndata: [DONE]\n\n");
    assert!(
        model.requests()[0].body.contains("include_usage") && model.requests()[0].token() == key
    );
    let (mut response, feed) = ask();
    feed.send(Err("cut")).unwrap();
    let mut told = Vec::new();
    while let Some(chunk) = block_on(response.chunk()).map_or(None, |chunk| Some(chunk.unwrap())) {
        told.extend(chunk);
    }
    assert!(
        String::from_utf8(told).unwrap().contains("event: error") && model.requests().len() == 2
    );
    dev.assert_never_shown(&[key, &mcp.token], &[]);

    // A guardrail must see all of it first.
    dev.append(SETTINGS, "[guardrails.words]\non = 'output'\ndeny = ['forbidden']");
    dev.apply("");
    model.answer_refunds(|_| r#"{"text": "forbidden"}"#);
    for (stream, code) in [(true, "invalid_arguments"), (false, "guardrail")] {
        let request = mcp.post("/v1/chat/completions", &json!({"messages": [], "stream": stream}));
        let answer: Value = block_on(async { request.send().await?.json().await }).unwrap();
        assert!(
            answer["error"]["code"] == code
                && text(&answer["error"]["message"]).contains("`words`"),
            "{answer}"
        );
    }
}

#[test]
fn a_gateway_in_production_form_has_tls_metadata_and_tokens_of_its_own() {
    let mut site = Site::installed("");
    let (url, (certificate, key, ca)) =
        (format!("https://127.0.0.1:{}", free_port()), loopback_certificate());
    site.write("gateway.pem", certificate.pem());
    site.write("gateway.key", key.serialize_pem());
    site.append(
        "runtime.toml",
        &format!("[gateways.refund-gateway]\nurl = '{url}'\nlisten = '0.0.0.0:1'"),
    );
    assert!(site.surety("runtime serve").is_refused(2, "invalid_project").contains("unencrypted"));
    site.replace(
        "runtime.toml",
        "'0.0.0.0:1'",
        &format!(
            "'{}'\ncertificate = 'gateway.pem'\nkey = 'file:gateway.key'",
            url.replace("https://", "")
        ),
    );
    let issuer = format!(
        "url = '{}'\nca = 'issuer.pem'\ntenant = 'default'\nroles_claim = 'roles'",
        site.issuer.url
    );
    site.append(
        "broker.toml",
        &format!("[issuers.gateway]\n{issuer}\naudience = '{url}/mcp'\nscopes = ['mcp', 'offline_access']\nfor_gateways = ['refund-gateway']\n[issuers.other]\n{issuer}\naudience = 'other'\nfor_gateways = ['other']"),
    );
    site.append(
        "broker.toml",
        "[issuers.unrelated]\nurl = 'https://127.0.0.1:1'\naudience = 'api'\ntenant = 'default'",
    );
    site.restart_broker();
    site.restart_runtime();
    let as_user = |claims: Value| Mcp {
        url: format!("{url}/mcp"),
        token: site.issuer.token(claims),
        ca: Some(ca.clone()),
    };
    let send = |request: reqwest::RequestBuilder| block_on(async { request.send().await }).unwrap();

    let own = as_user(json!({"aud": format!("{url}/mcp"), "roles": ["support"]}));
    assert_eq!(own.outcome(REFUND, &refund_of("pay_1", 5)), "done");
    assert!(site.tool.requests().iter().all(|seen| seen.token() != own.token));
    site.surety(&format!("runs list --token {}", own.token)).is_refused(1, "invalid_token");
    assert_eq!(
        send(
            as_user(json!({"aud": format!("{url}/mcp"), "sub": "visitor", "roles": []}))
                .request("tools/list", json!({}))
        )
        .status(),
        403
    );
    for (name, value) in
        [("origin", "https://elsewhere.example"), ("origin", "null"), ("host", "elsewhere.example")]
    {
        assert_eq!(send(own.request("tools/list", json!({})).header(name, value)).status(), 403);
    }

    let elsewhere = as_user(json!({"aud": "other", "roles": ["support"]}));
    assert_eq!(send(elsewhere.request("tools/list", json!({}))).status(), 401);
    let refused = send(as_user(json!({"roles": ["support"]})).request("tools/list", json!({})));
    let challenge = refused.headers()["www-authenticate"].to_str().unwrap();
    assert_eq!(refused.status(), 401);
    let address = challenge.split('"').nth(1).unwrap();
    let client = surety_net::outbound::client(&address.parse().unwrap(), Some(&ca)).unwrap();
    let metadata: Value = block_on(send(client.get(address)).json()).unwrap();
    assert_eq!(
        (&metadata["resource"], &metadata["authorization_servers"], &metadata["scopes_supported"]),
        (&json!(own.url), &json!([site.issuer.url]), &json!(["mcp"]))
    );

    site.surety("revoke agent refund-gateway").succeeds();
    eventually("the revocation", || {
        (own.outcome(REFUND, &refund_of("pay_2", 5)) == "revoked").then_some(())
    });
}

#[test]
fn the_stdio_bridge_answers_a_line_that_it_cannot_read() {
    let bridge = "mcp --gateway http://127.0.0.1:1/mcp --token any";
    let answer = Folder::new().surety_reading(bridge, &[], "{\"id\": 1e999}\n").succeeds();
    assert_eq!(answer["error"]["code"], -32700);
}

#[test]
fn the_stdio_bridge_needs_a_token_for_the_gateway_and_a_safe_address() {
    let folder = Folder::new();
    let unsigned = folder.surety("mcp --gateway http://127.0.0.1:1/mcp");
    assert!(unsigned.is_refused(1, "not_signed_in").contains("login --gateway"));
    let plain = folder.surety("mcp --gateway http://gateway.invalid/mcp");
    assert!(plain.is_refused(2, "invalid_request").contains("https://"));
    let with_password = folder.surety("mcp --gateway http://me:canary@127.0.0.1:1/mcp");
    assert!(!with_password.is_refused(2, "invalid_request").contains("canary"));
    let stopped = folder.surety("mcp --gateway http://127.0.0.1:1/mcp --state .surety");
    assert!(stopped.is_refused(4, "unavailable").contains("`surety dev` is not running"));
}

#[test]
fn the_stdio_bridge_gives_a_token_of_dev_to_no_other_gateway() {
    let (dev, other) = (Dev::start(), Tool::start());
    let bridge = format!("mcp --gateway {}/mcp", other.url);
    assert!(dev.surety(&bridge).is_refused(1, "not_signed_in").contains("no login"));
    assert!(
        dev.surety(&format!("{bridge} --as admin"))
            .is_refused(2, "invalid_request")
            .contains("`--as`")
    );
    assert!(other.requests().is_empty());
}

#[test]
fn the_stdio_bridge_rounds_no_number_and_answers_after_its_input_has_ended() {
    let dev = Dev::start();
    let call = |id: u32, amount: &str| {
        let arguments =
            format!(r#"{{"payment_id":"pay_{id}","amount":{amount},"currency":"USD"}}"#);
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{REFUND}","arguments":{arguments}}}}}"#
        )
    };
    let lines = [
        Mcp::initialize().to_string(),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
        call(1, "5.0000000000000000001"),
        call(2, "5"),
    ];
    dev.write("input.jsonl", lines.join("\n"));
    let input = std::fs::File::open(dev.path("input.jsonl")).unwrap();
    let printed =
        String::from_utf8(dev.command("mcp", &[]).stdin(input).output().unwrap().stdout).unwrap();
    assert!(printed.lines().count() == 3 && printed.contains("would lose digits"), "{printed}");
    assert_eq!(["pay_1", "pay_2"].map(|it| dev.tool.refunds(it).len()), [0, 1]);
}

#[test]
fn a_gateway_serves_tls_with_its_attested_key_under_a_name_that_the_broker_gives_its_profile() {
    let (mut site, port) = (Site::installed("--set identity_seconds=5"), free_port());
    let gateway = format!(
        "url = 'https://127.0.0.2:{port}'\nlisten = '127.0.0.2:{port}'\nattested_tls = true"
    );
    site.append("runtime.toml", &format!("[gateways.refund-gateway]\n{gateway}"));
    let settings = site.read("broker.toml");
    let give = |site: &Site, names: &str| {
        site.write("broker.toml", format!("{settings}\n[gateway_names]\n{names}"))
    };
    site.broker = None;
    for (names, cause) in [
        ("default.machine = ['127.0.0.1']", "pose as the broker"),
        ("default.machine = ['a.example.com']\nother.machine = ['A.example.com.']", "one owner"),
        ("default.machine = ['*.example.com']", "or `*`"),
    ] {
        give(&site, names);
        assert!(site.surety("broker serve").is_refused(2, "invalid_project").contains(cause));
    }
    give(&site, "other.machine = ['127.0.0.3']\ndefault.another = ['127.0.0.2']");
    site.restart_broker();
    assert!(
        site.surety("runtime check").is_refused(2, "invalid_request").contains("`gateway_names.")
    );

    give(&site, "default.machine = ['127.0.0.2']");
    site.restart_broker();
    site.restart_runtime();
    let url = format!("https://127.0.0.2:{port}/mcp");
    // Longer than its first certificate lasts.
    for _ in 0..3 {
        assert_eq!(crate::harness::probe(&url, Some(&site.read("ca.pem"))).0, 401);
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    site.refund("pay_1", 5, "").succeeds();

    site.write(
        "misled.toml",
        site.read("runtime.toml").replace(&site.url, url.trim_end_matches("/mcp")),
    );
    let refused = site.surety("runtime check --config misled.toml");
    assert!(refused.json.to_string().contains("Workload"), "{}", refused.json);
}
