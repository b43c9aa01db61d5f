//! Metrics, health, logs, traces and the OpenAPI document.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Dev, Folder, Guest, Site, block_on, eventually, free_port, provided, refund_of, text,
};

#[test]
fn metrics_count_each_kind_of_event_and_logs_can_be_json() {
    let mut folder = Folder::new();
    folder.variables.push(("SURETY_LOG_FORMAT", "JSON".to_owned()));
    let dev = Dev::with(folder, "");
    let waiting = dev.refund("pay_1", 5000, "");
    dev.decide("approve", &waiting, "--as operator").succeeds();
    dev.end_of(waiting.id()).succeeds();
    dev.run("--resource payment/pay_1", &refund_of("pay_2", 5));
    dev.surety("revoke agent refund --as admin").succeeds();
    let read = |route: &str| {
        String::from_utf8(dev.fetch(&format!("{}{route}", text(&dev.ready["url"])))).unwrap()
    };
    let metrics = eventually("the last event", || {
        Some(read("/metrics")).filter(|it| it.contains("revocations_total{"))
    });
    for line in [
        r#"requests_total{decision="allow"} 3"#,
        r#"requests_total{decision="wait"} 1"#,
        r#"denials_total{reason="outside_delegation"} 1"#,
        r#"grants_total{risk="R2"} 1"#,
        r#"approvals_total{status="approved"} 1"#,
        r#"credentials_total{provider="token"} 3"#,
        r#"revocations_total{scope="agent"} 1"#,
        r#"attestations_total{result="accepted"} "#,
        "delegation_depth_count 2",
        r#"http_request_duration_seconds_count{method="POST",route="/v1/runs",status="200"} 2"#,
    ] {
        assert!(metrics.contains(&format!("\nsurety_{line}")), "{line} in {metrics}");
    }
    assert!(read("/healthz").contains("alive") && read("/readyz").contains("ready"));
    let logged: Vec<Value> =
        dev.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert!(
        logged.iter().any(|it| it["level"] == "INFO"
            && it["message"] == "attested"
            && it["identity"].is_string()),
        "{logged:?}"
    );
}

#[test]
fn metrics_can_need_a_token_and_readiness_follows_the_database() {
    let Some(database) = crate::harness::postgres() else { return };
    let mut site = Site::empty(&format!("--database {database}"));
    site.write("metrics.token", "for-the-scraper\r\n");
    site.write(
        "broker.toml",
        format!("metrics_token = 'file:metrics.token'\n{}", site.read("broker.toml")),
    );
    site.restart_broker();
    let client =
        surety_net::outbound::client(&site.url.parse().unwrap(), Some(&site.read("ca.pem")))
            .unwrap();
    let status = |route: &str, token: &str| {
        block_on(async {
            client.get(format!("{}{route}", site.url)).bearer_auth(token).send().await
        })
        .unwrap()
        .status()
        .as_u16()
    };
    assert_eq!(
        [
            status("/metrics", "guess"),
            status("/metrics", "for-the-scraper"),
            status("/readyz", "none")
        ],
        [401, 200, 200]
    );
    block_on(async {
        let (admin, connection) = tokio_postgres::connect(
            &provided("SURETY_TEST_POSTGRES").unwrap(),
            tokio_postgres::NoTls,
        )
        .await
        .unwrap();
        tokio::spawn(connection);
        admin
            .batch_execute(&format!(
                "DROP DATABASE {} WITH (FORCE)",
                database.rsplit('=').next().unwrap()
            ))
            .await
            .unwrap();
    });
    assert_eq!([status("/healthz", "none"), status("/readyz", "none")], [200, 503]);
}

#[test]
fn a_trace_reaches_the_tools_of_a_run_its_sub_agent_and_a_gateway() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let folder = Folder::new();
    folder.capability("helper", "agent = 'helper'");
    folder.agent("helper", Guest::default().call_with_input("payments.refund"));
    folder.agent("boss", Guest::default().call_with_input("helper"));
    let mut dev = Dev::with(folder, "");
    for (payment, parent) in [("pay_1", PARENT), ("pay_2", &PARENT.to_uppercase())] {
        dev.folder.variables = vec![("TRACEPARENT", parent.to_owned())];
        dev.start("boss", "", &refund_of(payment, 5)).succeeds();
    }
    let call = dev.mcp("requester").request(
        "tools/call",
        json!({"name": "payments_refund", "arguments": refund_of("pay_3", 5)}),
    );
    block_on(async { call.header("traceparent", PARENT).send().await }).unwrap();
    let [joined, fresh, relayed] = ["pay_1", "pay_2", "pay_3"]
        .map(|payment| dev.tool.refunds(payment)[0].header("traceparent").to_owned());
    let is_joined = |header: &str| header.starts_with(PARENT.split_at(36).0) && header != PARENT;
    assert!(
        is_joined(&joined)
            && is_joined(&relayed)
            && !is_joined(&fresh)
            && fresh.len() == PARENT.len(),
        "{joined} {fresh} {relayed}"
    );
}

#[test]
fn the_openapi_document_is_valid_and_fits_what_the_broker_answers() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let dev = Dev::start();
    let waiting = dev.refund("pay_1", 5000, "");
    let get = |route: &str| {
        serde_json::from_slice::<Value>(&dev.fetch(&format!("{}{route}", text(&dev.ready["url"]))))
            .unwrap()
    };
    let routes = [
        "/v1/runs",
        "/v1/runs/{id}",
        "/v1/approvals",
        "/v1/ledger",
        "/v1/ledger/checkpoint",
        "/v1/account",
        "/v1/leases",
        "/v1/secrets",
        "/v1/holds",
    ];
    let answers = routes.map(|route| (route, get(&route.replace("{id}", waiting.id()))));
    dev.write("given.json", json!([get("/openapi.json"), answers]).to_string());
    let check = "import json, jsonschema, openapi_spec_validator
document, answers = json.load(open('given.json'))
openapi_spec_validator.validate(document)
for route, answer in answers:
    schema = document['paths'][route]['get']['responses']['200']['content']['application/json']['schema']
    validator = jsonschema.Draft202012Validator({**schema, 'components': document['components']})
    validator.validate(answer)
    assert not validator.is_valid({})
assert 'requestBody' in document['paths']['/v1/runs']['post'] and '/v1/runtime/calls' not in document['paths']";
    let ran = Command::new(format!("{python}/python"))
        .args(["-c", check])
        .current_dir(dev.path(""))
        .output()
        .unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[test]
fn each_alert_rule_can_fire_and_reads_metrics_that_are_served() {
    let Some(promtool) = provided("SURETY_TEST_PROMTOOL") else { return };
    let root = env!("CARGO_MANIFEST_DIR");
    let tested = Command::new(promtool)
        .args(["test", "rules", "tests/fixtures/alerts.yml"])
        .current_dir(root)
        .output()
        .unwrap();
    assert!(tested.status.success(), "{tested:?}");

    let (mut site, health) = (Site::installed(""), format!("127.0.0.1:{}", free_port()));
    site.write(
        "runtime.toml",
        format!("health_listen = '{health}'\n{}", site.read("runtime.toml")),
    );
    let ca = crate::own_pki::serve_own_certificate(&mut site);
    site.restart_runtime();
    site.surety("revoke agent refund").succeeds();
    let client = surety_net::outbound::client(&site.url.parse().unwrap(), Some(&ca)).unwrap();
    let read = |origin: &str| {
        block_on(async { client.get(format!("{origin}/metrics")).send().await?.text().await })
            .unwrap()
    };
    let rules = std::fs::read_to_string(format!("{root}/deploy/alerts.yml")).unwrap();
    let words = rules.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    for name in words.filter(|it| it.starts_with("surety_")) {
        eventually(name, || {
            let served = read(&site.url) + &read(&format!("http://{health}"));
            served.lines().find(|it| it.split(['{', ' ']).next() == Some(name)).map(drop)
        });
    }
}
