//! A tool owner's own policy, and asking beforehand.

use std::process::Command;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use surety_client::RunRequest;

use crate::harness::{
    Dev, Folder, Guest, SETTINGS, Site, Tool, block_on, eventually, free_port, probe, provided,
    refund_of, text,
};

fn owned(folder: &Folder, owner: &Tool, more: &str) {
    let policy =
        format!("policy = {{ api = 'authzen', url = '{}/access/v1/evaluation'{more} }}", owner.url);
    folder.replace(
        SETTINGS,
        "audience = \"payments\"",
        &format!("audience = \"payments\"\n{policy}"),
    );
}

fn answering(owner: &Tool, answer: Value) {
    owner.answer_refunds(move |_| Json(answer.clone()));
}

#[test]
fn an_owners_answer_can_only_narrow_and_no_answer_is_a_refusal() {
    let (folder, owner) = (Folder::new(), Tool::start());
    owned(&folder, &owner, "");
    folder.purpose("fields.'payments.get' = ['id', 'currency']");
    folder.agent("reader", Guest::default().call_with_input("payments.get"));
    let dev = Dev::with(folder, "");
    let read = || dev.start("reader", "", &json!({"id": "pay_1"}));

    answering(
        &owner,
        json!({"decision": true, "context": {"fields": ["id", "amount"], "limits": {"amount": 100, "calls": 9}}}),
    );
    assert_eq!(read().succeeds()["output"], json!({"id": "pay_1"}));
    let over = dev.refund("pay_1", 101, "");
    over.is_denied_by("limit_exceeded", "owner", "payments");
    assert!(!over.fails_its_call("limit_exceeded").contains("100"));
    dev.refund("pay_1", 100, "").succeeds();
    let asked = owner.requests().pop().unwrap();
    let question: Value = serde_json::from_str(&asked.body).unwrap();
    assert_eq!(
        (&question["subject"]["id"], &question["resource"]),
        (&json!("requester"), &json!({"type": "payment", "id": "pay_1"}))
    );
    assert_eq!(question["action"]["properties"]["arguments"], refund_of("pay_1", 100));
    assert_eq!(asked.claims()["aud"], format!("{}/access/v1/evaluation", owner.url));

    // A yes lifts neither an approval nor a refusal, and a call that is refused anyway is not asked about.
    answering(&owner, json!({"decision": true}));
    dev.refund("pay_2", 5000, "").approval();
    let before = owner.requests().len();
    dev.start("reader", "--resource payment/other", &json!({"id": "pay_1"}))
        .fails_its_call("outside_delegation");
    assert_eq!(owner.requests().len(), before);

    let granted = dev.entries("grant").len();
    answering(&owner, json!({"decision": false, "context": {"reason": "the account is frozen"}}));
    let refused = read();
    refused.is_denied_by("policy_denied", "owner", "payments");
    // The service's data is confidential, and the run is not yet.
    assert!(
        !refused.json.to_string().contains("frozen")
            && json!(dev.entries("denial")).to_string().contains("frozen")
    );
    assert!(dev.refund("pay_1", 1, "").fails_its_call("fact_unavailable").contains("refuses"));
    for unusable in [
        json!({}),
        json!({"decision": "true"}),
        json!({"decision": true, "context": {"fields": "id"}}),
        json!({"decision": true, "context": {"limits": {"amuont": 1}}}),
    ] {
        answering(&owner, unusable);
        read().is_denied_by("policy_unavailable", "owner", "payments");
    }
    owner.answer_refunds(|_| (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"decision": true}))));
    assert!(read().fails_its_call("policy_unavailable").contains("500"));
    assert_eq!(dev.entries("grant").len(), granted);
    dev.assert_receipts_hold();
}

/// Starts `each` runs of each agent together, and returns why each one's call was refused.
fn refusals_of_a_crowd(dev: &Dev, agents: &[&str], each: usize) -> Vec<String> {
    let client = dev.client("requester");
    let request = |agent: &&str| {
        let purpose = "duplicate-charge".parse().unwrap();
        let mut request = RunRequest::new(agent.parse().unwrap(), purpose, json!({"id": "pay_1"}));
        request.delegation.resources.push("payment/*".to_owned());
        request
    };
    let requests: Vec<_> = agents.iter().cycle().take(agents.len() * each).map(request).collect();
    block_on(try_join_all(requests.iter().map(|it| client.start_run(it)))).unwrap();
    let reason = |it: &RunRequest| {
        dev.end_of(it.id.as_str()).fails_its_call("policy_unavailable").to_owned()
    };
    requests.iter().map(reason).collect()
}

#[test]
fn a_stalled_policy_blocks_only_its_own_tool() {
    let (folder, owner, other) = (Folder::new(), Tool::start(), Tool::start());
    owned(&folder, &owner, ", timeout_seconds = 10");
    folder.service("other", &other.url, "{ kind = 'token' }");
    folder.action("other.ping", "http = { method = 'GET', path = '/ping' }");
    folder.agent("reader", Guest::default().call_with_input("payments.get"));
    let dev = Dev::with(folder, "--set runtime.workers=12");
    let ping = || dev.start("other.ping", "", &json!({})).succeeds();
    ping();
    answering(&owner, json!({"decision": true}));

    owner.hold_refunds(true);
    let held = dev.start("reader", "--detach", &json!({"id": "pay_1"}));
    eventually("the question", || owner.requests().pop());
    ping();
    assert_eq!(dev.show(held.id()).json["status"], "running");
    assert!(dev.tool.requests().is_empty());
    owner.hold_refunds(false);
    dev.end_of(held.id()).succeeds();

    owner.hold_refunds(true);
    // More than the runtime has workers. Those beyond the lane give theirs back early.
    let reasons = refusals_of_a_crowd(&dev, &["reader"], 16);
    assert!(
        reasons.iter().any(|why| why.contains("has not answered the 8 requests"))
            && reasons.iter().any(|why| why.contains("silent")),
        "{reasons:?}"
    );
    assert_eq!(dev.tool.requests().len(), 1);
    owner.hold_refunds(false);
    dev.start("reader", "", &json!({"id": "pay_1"})).succeeds();
}

#[test]
fn the_stalled_policies_of_one_server_share_a_lane() {
    let (folder, owner) = (Folder::new(), Tool::start());
    let agents = ["a.ping", "b.ping", "c.ping"];
    for agent in agents {
        let (service, url) = (agent.trim_end_matches(".ping"), &owner.url);
        folder.service(service, "http://127.0.0.1:1", "{ kind = 'token' }");
        folder.append(
            SETTINGS,
            &format!(
                "policy = {{ api = 'authzen', url = '{url}/{service}', timeout_seconds = 10 }}"
            ),
        );
        folder.action(agent, "http = { method = 'POST', path = '/ping' }");
    }
    let dev = Dev::with(folder, "--set runtime.workers=24");
    answering(&owner, json!({"decision": false}));
    for agent in agents {
        dev.start(agent, "", &json!({})).fails_its_call("policy_denied");
    }
    owner.hold_refunds(true);
    let reasons = refusals_of_a_crowd(&dev, &agents, 8);
    assert!(reasons.iter().any(|why| why.contains("the 16 requests")), "{reasons:?}");
}

#[test]
fn a_real_opa_decides_and_narrows_with_the_examples_rego() {
    let Some(opa) = provided("SURETY_TEST_OPA") else { return };
    let (folder, address) = (Folder::sales(), format!("127.0.0.1:{}", free_port()));
    let mut command = Command::new(opa);
    // Without that flag it would ask its makers for the latest version.
    command
        .args(["run", "--server", "--skip-version-check", "--addr", &address])
        .arg(folder.path("project/owners/crm.rego"));
    let _opa = folder.spawn(command);
    eventually("OPA", || (probe(&format!("http://{address}/health"), None).0 == 200).then_some(()));
    let account = |path: &str, more: &str| {
        let policy =
            format!("services.crm.policy={{api='opa',url='http://{address}/v1/data/{path}'}}");
        let _dev = folder.serve(&format!("dev project --set {policy} {more}"));
        folder.notes("note acme", "").succeeds()["output"].to_string()
    };
    let narrowed = account("crm", "");
    assert!(narrowed.contains("Acme") && !narrowed.contains("stage"), "{narrowed}");
    assert!(account("crm/allow", "").contains("bank_account"));
    assert!(account("crm/alow", "").contains("undefined"));
    let outsider = "--set dev.users.seller=['temp'] --set purposes.account-notes.roles=['temp']";
    assert!(account("crm", outsider).contains("the policy of `crm` refuses"));
}

#[test]
fn the_operator_bounds_where_policies_and_scorers_are_asked() {
    let site = Site::installed("--set provider_hosts=['allowed.example']");
    for flags in [
        "services.payments.policy={api='opa',url='/v1/data/x'}",
        "review={role='r',scorer.url='https://127.0.0.1:1'}",
    ] {
        assert!(
            site.apply(&format!("--set {flags}"))
                .is_refused(2, "invalid_project")
                .contains("provider_hosts")
        );
    }
    let plain =
        site.apply("--set services.payments.policy={api='opa',url='http://allowed.example/'}");
    assert!(plain.is_refused(2, "invalid_project").contains("unencrypted"));
}

#[test]
fn a_run_can_ask_what_it_would_get_and_nothing_is_done() {
    let (folder, owner) = (Folder::new(), Tool::start());
    owned(&folder, &owner, "");
    folder.agent("ask", Guest::default().call_with_input("surety.preflight"));
    owner.script(|_| {
        Some(Json(json!({"decision": true, "context": {"max_result_bytes": 900, "limits": {"amount": 8000}}})).into_response())
    });
    let dev = Dev::with(folder, "");
    let ask = |capability: &str, arguments: Value| {
        dev.start(
            "ask",
            "--limit amount=9000",
            &json!({"capability": capability, "arguments": arguments}),
        )
        .succeeds()["output"]
            .take()
    };

    let small = ask("payments.refund", refund_of("pay_1", 1000));
    assert_eq!(
        json!([
            small["decision"],
            small["conditions"]["max_result_bytes"],
            small["conditions"]["limits"],
            small["conditions"]["owner_limits"]
        ]),
        json!(["approved", 900, {"amount": 9000}, {"amount": 8000}])
    );
    let large = ask("payments.refund", refund_of("pay_1", 5000));
    assert_eq!(
        (text(&large["decision"]), text(&large["conditions"]["needs"][0]["role"])),
        ("needs_review", "finance_operator")
    );
    for (capability, arguments, code) in [
        (
            "payments.refund",
            json!({"payment_id": "pay_1", "amount": 5, "currency": "EUR"}),
            "policy_denied",
        ),
        ("payments.refund", refund_of("pay_1", 9001), "limit_exceeded"),
        ("payments.refund", json!({}), "invalid_arguments"),
        ("surety.preflight", json!({}), "unknown_capability"),
    ] {
        let answer = ask(capability, arguments);
        assert_eq!((text(&answer["decision"]), text(&answer["reason"]["code"])), ("denied", code));
    }
    assert!(
        dev.tool.refunds("pay_1").is_empty()
            && dev.entries("wait").is_empty()
            && dev.alerts().is_empty()
    );
    assert_eq!(dev.entries("preflight").len(), 6);
    dev.assert_receipts_hold();
    let asking = json!({"capability": "payments.refund", "arguments": refund_of("pay_1", 1)});
    assert_eq!(dev.start("ask", "", &asking).json["label"], "confidential");
    dev.refund("pay_1", 1000, "").succeeds();
}
