//! The risk score, core resources, and the report.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{
    Dev, Folder, Guest, POLICIES, Ran, SETTINGS, Tool, each_database, refund_of, text,
};

fn reviewed(settings: &str) -> Folder {
    let folder = Folder::new();
    folder.append(SETTINGS, &format!("[review]\nrole = 'finance_manager'\n{settings}"));
    folder
}

fn with_settled_rules(settings: &str) -> Folder {
    let folder = reviewed(settings);
    folder.append(POLICIES, "@obligation @settled permit (principal, action, resource);");
    folder
}

fn approve(dev: &Dev, run: &Ran) -> Ran {
    dev.decide("approve", run, "--as manager").succeeds();
    dev.end_of(run.id())
}

#[test]
fn low_risk_passes_the_middle_waits_and_the_top_is_refused_on_either_database() {
    for flags in each_database() {
        let dev = Dev::with(reviewed(""), &flags);
        let first = dev.refund("pay_1", 100, "");
        let factors = json!({"amount": 1.0, "depth": 0.0, "history": 0.0, "novelty": 1.0, "sensitivity": 0.666});
        assert_eq!(first.json["wait"]["score"], json!({"value": 0.566, "factors": factors}));
        dev.decide("approve", &first, "--as operator").is_refused(1, "missing_role");
        approve(&dev, &first).succeeds();
        dev.refund("pay_2", 100, "").succeeds();

        let (larger, largest) = (dev.refund("pay_3", 200, ""), dev.refund("pay_4", 1000, ""));
        let inbox = dev.surety("approvals list --as manager").succeeds();
        assert_eq!(
            [0, 1].map(|place| text(&inbox["approvals"][place]["id"])),
            [largest.approval(), larger.approval()]
        );
        let rest = dev
            .surety(&format!("approvals list --as manager --after {}", largest.approval()))
            .succeeds();
        assert_eq!(rest["approvals"][0]["id"], larger.approval());
        // Whoever a rule asks for is enough.
        assert_eq!(
            dev.refund("pay_5", 5000, "").json["wait"]["needs"][0]["role"],
            "finance_operator"
        );

        for _ in 0..5 {
            dev.refund("pay_6", 5, "--limit amount=1").fails_its_call("limit_exceeded");
        }
        dev.refund("pay_7", 100, "").approval();
        dev.append(SETTINGS, "refuse_from = 0.6");
        dev.apply("");
        let refused = dev.refund("pay_8", 1000, "");
        refused.is_denied_by("risk_too_high", "risk", "review.score");
        assert!(!refused.json.to_string().contains("history"));
        assert!(json!(dev.entries("denial").pop()).to_string().contains("history 0.67"));
        dev.assert_receipts_hold();
    }
}

#[test]
fn an_outside_scorer_can_only_raise_the_score_and_its_silence_asks_for_a_person() {
    let scorer = Tool::start();
    let folder = reviewed(&format!("queue_from = 0.6\nscorer.url = '{}'", scorer.url));
    let dev = Dev::with(folder, "");
    let scored = |answer: Value, amount| {
        scorer.answer_refunds(move |_| Json(answer.clone()));
        dev.refund("pay_1", amount, "")
    };
    assert_eq!(scored(json!({"score": 0}), 5000).json["wait"]["score"]["value"], 0.566);
    let raised = scored(json!({"score": 0.65, "factors": {"velocity": 0.9}}), 5);
    assert_eq!(raised.json["wait"]["score"]["factors"]["outside.velocity"], 0.9);
    scored(json!({"score": 0.7}), 5).fails_its_call("risk_too_high");
    assert_eq!(
        scored(json!({"score": -1}), 5).json["wait"]["score"]["factors"]["outside.silent"],
        1.0
    );
    scored(json!({"score": 0.1}), 5).succeeds();
    assert!(
        scorer
            .requests()
            .iter()
            .all(|seen| !seen.body.contains("payment_id") && !seen.body.contains("requester"))
    );
}

#[test]
fn a_core_resource_takes_a_person_until_ten_in_a_row_went_well() {
    let folder = with_settled_rules("core = ['payment/core']\ncore_spacing_seconds = 0");
    folder.purpose("rejection_seconds = 1");
    let dev = Dev::with(folder, "");
    let earn =
        |count| (0..count).for_each(|_| _ = approve(&dev, &dev.refund("core", 1, "")).succeeds());
    dev.refund("other", 1, "").succeeds();
    earn(10);
    dev.start("refund", "--resource payment/other", &refund_of("core", 1))
        .fails_its_call("outside_delegation");
    dev.refund("core", 1, "").succeeds();

    dev.tool.answer_refunds(|_| StatusCode::BAD_REQUEST);
    dev.refund("core", 1, "").fails_its_call("service_error");
    dev.tool.script(|_| None);
    dev.replace(
        SETTINGS,
        "core_spacing_seconds = 0",
        "core_spacing_seconds = 0\ncore_successes = 2",
    );
    dev.apply("");
    earn(1);
    dev.decide("reject", &dev.refund("core", 1, ""), "--as manager").succeeds();
    // The rejection's own time passes, so that only the lost count asks for a person.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    earn(2);
    dev.refund("core", 1, "").succeeds();

    dev.append("project/agents/refund/prompt.md", "Be brief.");
    dev.replace(SETTINGS, "core_spacing_seconds = 0\n", "");
    dev.apply("");
    // A new digest starts again, and a burst counts once.
    earn(3);
    assert_eq!(
        dev.refund("core", 1, "").json["wait"]["rules"].as_array().unwrap().last().unwrap(),
        "review.core"
    );
}

#[test]
fn the_report_suggests_rules_that_work_and_names_what_was_never_used() {
    let folder = reviewed("queue_from = 0.01");
    folder.agent("reader", Guest::default().call_with_input("payments.get"));
    let dev = Dev::with(folder, "");
    (1..=5).for_each(|amount| _ = approve(&dev, &dev.refund("pay_1", amount * 10, "")).succeeds());
    for _ in 0..3 {
        dev.decide("reject", &dev.start("reader", "", &json!({"id": "pay_1"})), "--as manager")
            .succeeds();
    }
    dev.surety("policy report").is_refused(1, "missing_role");
    let report = dev.surety("policy report --as auditor").succeeds();
    let unused = |capability| json!({"agent": "reader", "capability": capability, "runs": 3});
    assert_eq!(report["unused"], json!([unused("payments.get"), unused("payments.refund")]));
    assert_eq!(
        dev.surety("policy report --as auditor --since 2999-01-01T00:00:00Z").succeeds()["unused"],
        json!([])
    );
    dev.refund("pay_1", 50, "").approval();

    let suggestions = report["suggestions"].as_array().unwrap();
    assert_eq!(suggestions.len(), 2);
    suggestions.iter().for_each(|it| dev.append(POLICIES, text(&it["rule"])));
    dev.apply("");
    dev.refund("pay_1", 50, "").succeeds();
    dev.refund("pay_1", 51, "").approval();
    dev.start("reader", "", &json!({"id": "pay_1"})).fails_its_call("policy_denied");
}
