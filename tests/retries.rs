//! An action that is tried again, through a sub-agent or a gateway, happens at most once.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::Value;

use crate::harness::{Dev, Folder, GATEWAY, Guest, Tool, each_database, refund_of, text};

const REFUND: &str = "payments.refund";

/// `parent` starts `child` twice, and then refunds by itself. `child` refunds, and then calls `last`.
fn family(last: &str) -> Dev {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'child'");
    folder.agent("child", Guest::default().call_with_input(REFUND).call("payments.get", last));
    folder.agent(
        "parent",
        Guest::default()
            .call_with_input("helper")
            .call_with_input("helper")
            .call_with_input(REFUND),
    );
    Dev::with(folder, "")
}

/// For each refund that the service got, the number of the first with the same key.
fn keys(tool: &Tool) -> Vec<usize> {
    let sent = tool.refunds("pay_1");
    let keys: Vec<_> = sent.iter().map(|seen| seen.header("idempotency-key")).collect();
    keys.iter().map(|key| keys.iter().position(|it| it == key).unwrap()).collect()
}

fn fail_first(tool: &Tool, status: StatusCode) {
    let sends = AtomicUsize::new(0);
    tool.answer_refunds(move |_| match sends.fetch_add(1, Ordering::SeqCst) {
        0 => status.into_response(),
        _ => "made".into_response(),
    });
}

fn repeat(value: &str) -> Value {
    let mut refund = refund_of("pay_1", 100);
    refund["surety_repeat"] = value.into();
    refund
}

#[test]
fn what_a_sub_agent_did_before_it_failed_is_not_done_again() {
    let dev = family("{}");
    let run = dev.start("parent", "", &refund_of("pay_1", 100));
    assert_eq!(run.outcomes(), ["subagent_failed", "subagent_failed", "wrong_state"]);
    assert!(
        text(&run.json["calls"][0]["reason"]["message"])
            .contains("do not repeat them: `payments.refund`")
    );
    assert_eq!(keys(&dev.tool), [0]);
    let impact = dev.surety("audit impact --agent parent --resource payment/PAY_1 --as auditor");
    assert!(
        impact.succeeds()["calls"].as_array().unwrap().iter().any(|it| it["capability"] == REFUND)
    );
    dev.assert_receipts_hold();
}

#[test]
fn a_retry_keeps_its_key_in_any_run_of_the_tree() {
    let dev = family(r#"{"id":"pay_1"}"#);
    fail_first(&dev.tool, StatusCode::TOO_MANY_REQUESTS);
    dev.start("parent", "", &refund_of("pay_1", 100)).succeeds();
    assert_eq!(keys(&dev.tool), [0, 0, 2]);
}

#[test]
fn a_gateway_does_not_start_a_sub_agent_again_because_it_is_declared_a_read() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'child'\neffect = 'read'");
    folder.agent("child", Guest::default().call_with_input(REFUND));
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"helper\", ");
    let dev = Dev::with(folder, "");
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 100));
    for _ in 0..3 {
        assert_eq!(mcp.outcome("helper", &refund), "done");
    }
    assert_eq!(keys(&dev.tool), [0]);
}

#[test]
fn a_gateway_sends_nothing_again_until_an_unknown_outcome_is_settled() {
    let dev = Dev::start();
    fail_first(&dev.tool, StatusCode::INTERNAL_SERVER_ERROR);
    let (mcp, refund) = (dev.mcp("requester"), refund_of("pay_1", 100));
    let first = mcp.call("payments_refund", &refund);
    let run = text(&first["structuredContent"]["run"]);
    assert_eq!(mcp.outcome("payments_refund", &repeat("1")), "outcome_unknown");
    dev.surety(&format!("runs cancel {run}")).succeeds();
    assert_eq!(mcp.outcome("payments_refund", &refund), "outcome_unknown");
    assert_eq!(mcp.outcome("payments_refund", &refund_of("pay_1", 1)), "done");
    for again in [&refund, &repeat(run)] {
        assert_eq!(mcp.outcome("payments_refund", again), "outcome_unknown");
    }
    assert_eq!(keys(&dev.tool), [0, 1]);
}

#[test]
fn repeats_share_a_key_until_one_succeeds_and_stop_at_an_unknown_outcome() {
    for flags in each_database() {
        let dev = Dev::with(Folder::new(), &flags);
        let (mcp, sends) = (dev.mcp("requester"), AtomicUsize::new(0));
        dev.tool.answer_refunds(move |_| {
            let status = [307, 200, 422, 429, 200, 500][sends.fetch_add(1, Ordering::SeqCst)];
            (StatusCode::from_u16(status).unwrap(), "{}")
        });
        for (value, outcome) in [
            ("", "redirected"),
            ("1", "done"),
            ("2", "service_error"),
            ("2", "service_error"),
            ("3", "done"),
            ("4", "outcome_unknown"),
            ("5", "outcome_unknown"),
            ("", "outcome_unknown"),
        ] {
            assert_eq!(mcp.outcome("payments_refund", &repeat(value)), outcome, "{value}");
        }
        assert_eq!(keys(&dev.tool), [0, 0, 2, 2, 2, 5]);
    }
}

#[test]
fn an_id_that_is_tried_while_the_tenant_is_held_works_afterwards() {
    let dev = Dev::start();
    let hold = dev.surety("revoke tenant --as admin").succeeds();
    dev.refund("pay_1", 100, "--id job").is_refused(1, "revoked");
    dev.surety(&format!("revocations lift {} --as admin", text(&hold["id"]))).succeeds();
    dev.refund("pay_1", 100, "--id job").succeeds();
}
