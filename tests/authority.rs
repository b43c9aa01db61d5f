//! What a call may do: the intersection of user, agent, purpose, delegation and policy.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::harness::{Dev, Folder, Guest, POLICIES, postgres, text};

#[test]
fn invariant_2_no_call_goes_beyond_its_delegation() {
    let dev = Dev::start();
    let input = |payment: &str| json!({"payment_id": payment, "amount": 500, "currency": "USD"});
    for payment in ["pay_2", "pay_10", "PAY_1"] {
        let run = dev.run("--resource payment/pay_1", &input(payment));
        assert!(run.fails_its_call("outside_delegation").contains(payment));
    }
    for payment in ["pay_1/../pay_2", "..", "", "pay_*"] {
        dev.run("--resource payment/pay_*", &input(payment)).fails_its_call("invalid_arguments");
    }
    dev.refund("pay_1", 500, "--limit amount=499").fails_its_call("limit_exceeded");
    dev.refund("pay_1", 500, "--limit amount=499 --limit amount=900")
        .fails_its_call("limit_exceeded");
    dev.refund("pay_1", 500, "--limit calls=0").fails_its_call("limit_exceeded");
    assert!(
        dev.refund("pay_1", 500, "--limit amout=1")
            .is_refused(2, "invalid_request")
            .contains("`amount`")
    );

    assert!(
        dev.run("", &input("pay_1")).ends("denied", "outside_delegation").contains("--resource")
    );
    dev.run("--resource account/1", &input("pay_1")).ends("denied", "outside_purpose");
    dev.refund("pay_1", 500, "--as auditor").ends("denied", "missing_role");
    dev.surety("run refund --purpose marketing --input {}").ends("denied", "outside_purpose");
    dev.surety("run payout --purpose duplicate-charge --input {}").is_refused(1, "not_released");
    dev.assert_nothing_was_granted();
    assert_eq!(dev.entries("denial").len(), 10);
}

#[test]
fn invariant_2_no_call_goes_beyond_the_manifest_or_the_purpose() {
    let dev = Dev::start();
    dev.replace("project/agents/refund/agent.toml", r#", "payments.refund"]"#, "]");
    dev.apply("");
    dev.refund("pay_1", 500, "").fails_its_call("not_declared");

    dev.replace(
        "project/agents/refund/agent.toml",
        r#""payments.get"]"#,
        r#""payments.get", "payments.refund"]"#,
    );
    dev.apply(r#"--set purposes.duplicate-charge.capabilities=["payments.get"]"#);
    dev.refund("pay_1", 500, "").fails_its_call("outside_purpose");
    dev.apply("--set purposes.duplicate-charge.limits.amount=100");
    dev.refund("pay_1", 500, "").fails_its_call("limit_exceeded");
    dev.refund("pay_1", 500, "--limit amount=500").ends("denied", "outside_purpose");
    dev.apply(r#"--set capabilities."payments.refund".risk=R4"#);
    assert!(dev.refund("pay_1", 500, "").fails_its_call("policy_denied").contains("R4"));
    dev.assert_nothing_was_granted();
}

#[test]
fn arguments_with_two_readings_are_refused() {
    let dev = Dev::start();
    for amount in [json!(-5), json!(0), json!(1.5), json!("500"), json!(null)] {
        let input = json!({"payment_id": "pay_1", "amount": amount, "currency": "USD"});
        dev.run("--resource payment/pay_1", &input).fails_its_call("invalid_arguments");
    }
    let forged_fact = json!({"payment_id": "pay_1", "amount": 5, "currency": "EUR", "facts": {"payment": {"currency": "EUR"}}});
    dev.run("--resource payment/pay_1", &forged_fact).fails_its_call("invalid_arguments");

    let guest = Guest::default()
        .call(
            "payments.refund",
            r#"{"payment_id":"pay_1","amount":5,"amount":5000,"currency":"USD"}"#,
        )
        .call(
            "payments.refund",
            r#"{"payment_id":"pay_1","amount":9007199254740993,"currency":"USD"}"#,
        )
        .call("payments.refund", &"[".repeat(10_000))
        .call("payments.delete", "{}");
    dev.write("project/agents/refund/refund.wasm", guest.build());
    dev.apply("");
    let calls = dev.refund("pay_1", 5, "").json["calls"].take();
    for (step, why) in
        ["appears twice", "lose digits", "levels deep", "no capability"].into_iter().enumerate()
    {
        assert!(text(&calls[step]["reason"]["message"]).contains(why), "{calls:#}");
    }
    dev.assert_nothing_was_granted();
}

#[test]
fn a_payments_refunds_are_summed_over_runs_and_users() {
    let dev = Dev::start();
    dev.refund("pay_1", 600, "").succeeds();
    assert!(
        dev.refund("pay_1", 401, "--as manager")
            .ends("waiting", "approval_required")
            .contains("finance_operator")
    );
    dev.refund("pay_1", 400, "--as operator").succeeds();
    dev.refund("pay_1", 1, "").ends("waiting", "approval_required");
    assert!(
        dev.refund("pay_2", 10_001, "")
            .ends("waiting", "approval_required")
            .contains("finance_manager")
    );
    dev.refund("pay_2", 1000, "").succeeds();
    assert_eq!((dev.tool.refunds("pay_1").len(), dev.tool.refunds("pay_2").len()), (2, 1));
}

fn racing_runs_stay_within_the_total(dev: &Dev) {
    let runs: Vec<_> = std::thread::scope(|scope| {
        let racers: Vec<_> =
            (0..12).map(|_| scope.spawn(|| dev.refund("pay_1", 300, ""))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    let (refunded, refused): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.exit == 0);
    assert_eq!((refunded.len(), dev.tool.refunds("pay_1").len()), (3, 3));
    for run in refused {
        run.ends("waiting", "approval_required");
    }
}

#[test]
fn racing_runs_stay_within_the_total_on_sqlite() {
    racing_runs_stay_within_the_total(&Dev::start());
}

#[test]
fn racing_runs_stay_within_the_total_on_postgres() {
    let Some(database) = postgres() else { return };
    racing_runs_stay_within_the_total(&Dev::with(Folder::new(), &format!("--database {database}")));
}

#[test]
fn facts_come_from_the_service() {
    let dev = Dev::start();
    let payment = |reply: serde_json::Value| {
        dev.tool.script(move |_| Some(Json(reply.clone()).into_response()))
    };
    payment(json!({"id": "pay_1", "amount": 900, "currency": "EUR"}));
    assert!(dev.refund("pay_1", 500, "").fails_its_call("policy_denied").contains("same-currency"));
    payment(json!({"id": "pay_1", "amount": 900, "currency": "USD"}));
    assert!(
        dev.refund("PAY_1", 500, "").fails_its_call("policy_denied").contains("exact-payment-id")
    );
    // Cedar would skip the `forbid` that cannot be evaluated.
    payment(json!({"id": "pay_1", "amount": 900}));
    assert!(
        dev.refund("pay_1", 500, "").fails_its_call("fact_unavailable").contains("`reply` schema")
    );
    let deep = format!(
        r#"{{"id":"pay_1","amount":900,"currency":"USD","x":{}{}}}"#,
        "[".repeat(120),
        "]".repeat(120)
    );
    dev.tool.script(move |_| Some(deep.clone().into_response()));
    assert!(
        dev.refund("pay_1", 500, "").fails_its_call("fact_unavailable").contains("levels deep")
    );
    dev.tool.script(|_| Some("<html>".into_response()));
    dev.refund("pay_1", 500, "").fails_its_call("fact_unavailable");
    dev.tool.script(|_| Some((StatusCode::NOT_FOUND, "for the policy only").into_response()));
    let missing = dev.refund("pay_1", 500, "");
    assert!(missing.fails_its_call("fact_unavailable").ends_with("the service answered 404"));
    assert!(dev.tool.requests().iter().all(|request| !request.is_refund()));

    let marked = "\u{feff}{\"id\":\"pay_1\",\"amount\":900,\"currency\":\"USD\",\"serial\":9007199254740993}";
    dev.tool.script(move |_| Some(marked.into_response()));
    assert_eq!(
        dev.refund("pay_1", 500, "").succeeds()["output"]["serial"],
        9_007_199_254_740_993_u64
    );
}

#[test]
fn policy_denies_by_default_and_sees_the_attestation() {
    let dev = Dev::start();
    let original = dev.read(POLICIES);
    dev.write(POLICIES, "");
    dev.apply("");
    assert!(
        dev.refund("pay_1", 5, "").fails_its_call("fact_unavailable").contains("no policy permits")
    );
    dev.write(POLICIES, &original);
    dev.append(POLICIES, r#"@id("hardware") forbid (principal, action, resource) when { context.attestation.simulated };"#);
    dev.apply("");
    assert!(dev.refund("pay_1", 5, "").fails_its_call("fact_unavailable").contains("`hardware`"));
    dev.assert_nothing_was_granted();

    dev.write(POLICIES, &original);
    dev.append(
        POLICIES,
        r#"forbid (principal in Role::"support", action == Action::"payments.refund", resource);"#,
    );
    dev.apply("");
    dev.refund("pay_1", 5, "").fails_its_call("policy_denied");
    dev.refund("pay_1", 5, "--as operator").succeeds();
}

#[test]
fn one_user_cannot_start_runs_without_bound() {
    let dev = Dev::with(Folder::new(), "--set broker.runs_per_minute=1");
    dev.refund("pay_1", 5, "--detach").succeeds();
    // Twice, in case a new minute has just begun.
    let later = [
        dev.refund("pay_1", 5, "--detach --timeout 0"),
        dev.refund("pay_1", 5, "--detach --timeout 0"),
    ];
    later.iter().find(|run| run.exit != 0).unwrap().is_refused(4, "rate_limited");
    dev.refund("pay_1", 5, "--as operator").succeeds();
}
