//! Waits for input, review, takeover and entitlements, and the webhook that announces them.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Guest, Ran, SETTINGS, Tool, eventually, refund_of, text};

fn asking() -> Folder {
    let folder = Folder::new();
    folder.capability("people.input", "ask = \"input\"");
    folder.capability("people.review", "ask = \"review\"\nanswered_by = [\"finance_operator\"]");
    folder.capability("people.takeover", "ask = \"takeover\"");
    folder.agent("asker", Guest::default().call_with_input("people.input"));
    folder.agent("drafter", Guest::default().call_with_input("people.review"));
    folder.agent(
        "browser",
        Guest::default().call("people.takeover", "{}").call_with_input("payments.refund"),
    );
    folder
}

fn answer(dev: &Dev, run: &Ran, flags: &str) -> Ran {
    dev.surety(&format!("runs answer {} {flags}", run.id()))
}

#[test]
fn input_and_review_are_answered_by_the_right_people() {
    let dev = Dev::with(asking(), "");
    let run = dev.start("asker", "", &json!({"question": "Which payment?"}));
    run.ends("waiting", "answer_required");
    assert_eq!((&run.json["approval"], text(&run.json["wait"]["kind"])), (&Value::Null, "input"));
    assert_eq!(dev.surety("approvals list").succeeds()["approvals"], json!([]));
    assert_eq!(dev.surety("runs waits").succeeds()["waits"][0]["run"], run.id());
    dev.surety(&format!("approvals approve {} --as operator", text(&run.json["wait"]["id"])))
        .is_refused(1, "not_found");
    answer(&dev, &run, "--text pay_9 --as admin").is_refused(1, "missing_role");
    answer(&dev, &run, "--text pay_9 --wait input_0").is_refused(1, "wrong_state");
    answer(&dev, &run, "").is_refused(2, "invalid_request");
    answer(&dev, &run, r#"--value {"id":"pay_1"}"#).succeeds();
    assert_eq!(dev.end_of(run.id()).succeeds()["output"], json!({"id": "pay_1"}));
    answer(&dev, &run, "--text again").is_refused(1, "wrong_state");

    let run = dev.start("asker", "", &json!({}));
    answer(&dev, &run, "--decline").succeeds();
    dev.end_of(run.id()).fails_its_call("declined");

    let run = dev.start("drafter", "--as operator", &json!({"draft": "Dear customer"}));
    answer(&dev, &run, "--accept --as operator").is_refused(1, "separation_of_duties");
    answer(&dev, &run, "--accept --as admin").is_refused(1, "missing_role");
    answer(&dev, &run, "--decline --text shorter --as manager").succeeds();
    let output =
        dev.surety(&format!("runs wait {} --as operator", run.id())).succeeds()["output"].take();
    assert_eq!(output, json!({"accepted": false, "comment": "shorter"}));

    dev.apply("--set purposes.duplicate-charge.wait_seconds=1");
    dev.end_of(dev.start("asker", "--detach", &json!({})).id()).fails_its_call("unanswered");
    dev.assert_receipts_hold();
}

#[test]
fn a_takeover_approves_nothing_and_carries_no_value() {
    let dev = Dev::with(asking(), "");
    let run = dev.start("browser", "", &refund_of("pay_1", 6800));
    answer(&dev, &run, "--text my-password").is_refused(2, "invalid_request");
    answer(&dev, &run, "").is_refused(2, "invalid_request");
    answer(&dev, &run, "--accept").succeeds();
    dev.after(&run).approval();
    assert!(dev.tool.refunds("pay_1").is_empty());
}

#[test]
fn a_resumed_run_waits_for_old_entitlements_to_be_renewed() {
    let folder = Folder::new();
    folder.replace(SETTINGS, "format = 1", "format = 1\nentitlement_seconds = 600");
    let dev = Dev::with(folder, "");
    let as_auditor = |run: &Ran| dev.surety(&format!("runs show {} --as auditor", run.id()));
    for (payment, renewal) in
        [("pay_1", "entitlements renew requester --as admin"), ("pay_2", "runs list")]
    {
        let run = dev.refund(payment, 6800, "");
        dev.apply("--set entitlement_seconds=3");
        std::thread::sleep(std::time::Duration::from_secs(3));
        dev.decide("approve", &run, "--as operator").succeeds();
        eventually("a wait for roles", || {
            (as_auditor(&run).json["reason"]["code"] == "entitlements_stale").then_some(())
        });
        assert!(dev.tool.refunds(payment).is_empty());
        dev.surety("entitlements renew requester --as operator").is_refused(1, "missing_role");
        eventually("the refund", || {
            dev.surety(renewal).succeeds();
            (as_auditor(&run).json["status"] == "completed").then_some(())
        });
        dev.apply("");
    }
    dev.assert_receipts_hold();
}

#[test]
fn a_signed_webhook_announces_each_wait_and_alert_until_it_is_taken() {
    let (receiver, was_down) = (Tool::start(), AtomicBool::new(false));
    receiver.script(move |_| {
        (!was_down.swap(true, Ordering::SeqCst)).then(|| StatusCode::BAD_GATEWAY.into_response())
    });
    let dev = Dev::with(asking(), &format!("--set broker.webhooks.desk.url={}/hook", receiver.url));
    let approval = dev.refund("pay_secret", 6800, "");
    eventually("a second try", || receiver.requests().get(1).cloned());
    let input = dev.start("asker", "", &json!({}));
    let stray = dev.run("--resource payment/pay_1", &refund_of("pay_secret", 5));
    eventually("every message", || receiver.requests().get(3).cloned());

    let keys: JwkSet = serde_json::from_slice(&dev.fetch(text(&dev.ready["jwks"]))).unwrap();
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_required_spec_claims(&["iss", "aud"]);
    validation.set_audience(&["desk"]);
    let verified = receiver.requests().into_iter().map(|seen| {
        let header = jsonwebtoken::decode_header(&seen.body).unwrap();
        assert_eq!(header.typ.as_deref(), Some("secevent+jwt"));
        let key = DecodingKey::from_jwk(keys.find(&header.kid.unwrap()).unwrap()).unwrap();
        jsonwebtoken::decode::<Value>(&seen.body, &key, &validation).unwrap().claims
    });
    let messages: Vec<_> = verified.collect();
    assert_eq!(messages[0]["jti"], messages[1]["jti"]);
    let about = |run: &Ran, kind: &str| {
        let mut events =
            messages.iter().map(|message| &message["events"][format!("urn:surety:event:{kind}")]);
        events.find(|event| event["run"] == run.id()).unwrap()
    };
    assert_eq!(about(&approval, "wait")["wait"], approval.approval());
    assert_eq!(about(&input, "wait")["kind"], "input");
    assert_eq!(about(&stray, "alert")["code"], "outside_delegation");
    assert!(!json!(messages).to_string().contains("pay_secret"));
}
