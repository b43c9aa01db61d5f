//! Approvals: who may give one, and what it is good for.

use axum::Json;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use surety_base::Timestamp;
use surety_protocol::runtime::call::{CallRequest, Next};

use crate::harness::{
    Applicant, Dev, Folder, Guest, POLICIES, Site, block_on, eventually, postgres, refund_of,
    refusal, text,
};

fn annotate(folder: &Folder, annotations: &str) {
    let approval = r#"@approval("finance_operator")"#;
    folder.replace(POLICIES, approval, &format!("{approval} {annotations}"));
}

fn twice(first: &Value, second: &Value) -> Guest {
    Guest::default()
        .call("payments.refund", &first.to_string())
        .call("payments.refund", &second.to_string())
}

#[test]
fn invariant_5_an_approval_is_used_once_for_the_bytes_approved() {
    let folder = Folder::new();
    let approved = refund_of("pay_1", 2000);
    folder.agent("replayer", twice(&approved, &approved));
    folder.agent("switcher", twice(&refund_of("pay_2", 2000), &refund_of("pay_2", 2001)));
    let dev = Dev::with(folder, "");
    for (agent, payment) in [("replayer", "pay_1"), ("switcher", "pay_2")] {
        let first = dev.start(agent, "", &json!({}));
        assert!(dev.tool.refunds(payment).is_empty());
        let approval = dev.decide("approve", &first, "--as operator").succeeds();

        let second = dev.after(&first);
        assert_ne!(second.approval(), first.approval());
        assert_eq!(dev.decide("show", &first, "").succeeds()["status"], "used");
        dev.decide("approve", &first, "--as manager").is_refused(1, "wrong_state");
        let [sent] = dev.tool.refunds(payment).try_into().unwrap();
        assert_eq!(sent.body, approval["arguments"].to_string());
        assert_eq!(
            (&sent.claims()["action_digest"], &sent.claims()["approval"]),
            (&approval["action_digest"], &approval["id"])
        );
    }
    // Nor does it serve another run that asks for the same.
    dev.refund("pay_1", 2000, "").approval();
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
}

#[test]
fn invariant_5_a_runtime_cannot_change_the_arguments_after_approval() {
    let mut site = Site::installed("");
    site.restart_runtime();
    let run = site.refund("pay_1", 6800, "");
    site.runtime = None;
    site.decide("approve", &run, &site.as_user("operator", json!({"roles": ["finance_operator"]})))
        .succeeds();

    let client = Applicant::new(&site).client();
    let claim = Applicant::claim(&client).unwrap().unwrap();
    let call = |step, arguments| {
        block_on(client.call(&CallRequest {
            claim: claim.id.clone(),
            step,
            capability: "payments.refund".into(),
            arguments,
            twins: 0,
        }))
    };
    assert_eq!(refusal(call(0, refund_of("pay_1", 9000).to_string())), "replay_diverged");
    assert_eq!(refusal(call(1, claim.start.input.clone())), "invalid_request");
    assert!(matches!(call(0, claim.start.input.clone()), Ok(Next::Send(_))));
    assert!(site.tool.refunds("pay_1").is_empty());
}

#[test]
fn nobody_approves_their_own_or_beyond_their_role() {
    let dev = Dev::start();
    let run = dev.refund("pay_1", 10_001, "--as manager");
    dev.decide("approve", &run, "--as manager").is_refused(1, "separation_of_duties");
    for user in ["operator", "requester", "admin", "auditor"] {
        dev.decide("approve", &run, &format!("--as {user}")).is_refused(1, "missing_role");
    }
    dev.surety(&format!("runs answer {} --accept --as manager", run.id()))
        .is_refused(1, "wrong_state");
    let listed =
        |user| dev.surety(&format!("approvals list --as {user}")).succeeds()["approvals"].take();
    assert_eq!((listed("requester"), listed("operator")), (json!([]), json!([])));
    assert_eq!(listed("auditor")[0]["id"], run.approval());
    dev.decide("show", &run, "--as requester").is_refused(1, "not_found");
    assert!(dev.tool.refunds("pay_1").is_empty());
}

#[test]
fn obligations_add_up_to_a_quorum_with_a_strong_and_recent_sign_in() {
    let mut site = Site::installed("");
    annotate(&site, r#"@quorum("2") @sign_in("mfa") @sign_in_seconds("300")"#);
    site.append(POLICIES, r#"@obligation @approval("risk") @alert permit (principal, action == Action::"payments.refund", resource);"#);
    site.apply("").succeeds();
    site.restart_runtime();
    let run = site.refund("pay_1", 6800, "");
    let now = Timestamp::now().unix_seconds();
    let approve = |who, roles: &[&str], amr, auth_time| {
        site.decide(
            "approve",
            &run,
            &site.as_user(who, json!({"roles": roles, "amr": [amr], "auth_time": auth_time})),
        )
    };
    let (operator, both) = (["finance_operator"], ["finance_operator", "risk"]);
    approve("one", &operator, "pwd", json!(now)).is_refused(1, "sign_in_too_weak");
    approve("one", &operator, "mfa", json!(now - 400)).is_refused(1, "sign_in_too_weak");
    approve("one", &operator, "mfa", json!(null)).is_refused(1, "sign_in_too_weak");
    assert_eq!(approve("both", &both, "mfa", json!(now)).succeeds()["missing"], 2);
    approve("both", &both, "mfa", json!(now)).is_refused(1, "separation_of_duties");
    assert_eq!(approve("one", &operator, "mfa", json!(now)).succeeds()["missing"], 1);
    assert!(site.tool.refunds("pay_1").is_empty());
    // The first approver moves to the seat that only they can fill.
    assert_eq!(approve("two", &operator, "mfa", json!(now)).succeeds()["status"], "approved");
    site.end_of(run.id()).succeeds();
    assert_eq!(site.surety("alerts").succeeds()["alerts"][0]["layer"], "policy");
}

#[test]
fn authority_policy_and_facts_are_checked_again_on_resume() {
    let dev = Dev::start();
    let run = dev.refund("pay_1", 6800, "");
    dev.tool.script(|_| {
        Some(Json(json!({"id": "pay_1", "amount": 9000, "currency": "EUR"})).into_response())
    });
    dev.decide("approve", &run, "--as operator").succeeds();
    dev.end_of(run.id()).is_denied_by("policy_denied", "policy", "same-currency");
    dev.tool.script(|_| None);

    // Two approvals below the manager's threshold do not add up to a refund above it.
    let [first, second] = [(); 2].map(|()| dev.refund("pay_2", 6000, ""));
    dev.decide("approve", &first, "--as operator").succeeds();
    dev.end_of(first.id()).succeeds();
    dev.decide("approve", &second, "--as operator").succeeds();
    assert_eq!(dev.after(&second).json["wait"]["needs"][0]["role"], "finance_manager");

    let run = dev.refund("pay_3", 6800, "");
    dev.surety("entitlements renew requester --without support --as admin").succeeds();
    dev.decide("approve", &run, "--as operator").succeeds();
    dev.end_of(run.id()).is_denied_by("missing_role", "user", "roles");
    assert_eq!(["pay_1", "pay_2", "pay_3"].map(|id| dev.tool.refunds(id).len()), [0, 1, 0]);
}

#[test]
fn an_amendment_is_a_new_action_within_the_same_authority() {
    let dev = Dev::start();
    let amend = |run, arguments: Value| {
        dev.decide("amend", run, &format!("--as operator --arguments {arguments}"))
    };
    let first = dev.refund("pay_1", 6800, "");
    amend(&first, json!({"amount": 1})).is_refused(2, "invalid_arguments");
    assert_eq!(amend(&first, refund_of("pay_1", 3400)).succeeds()["status"], "amended");
    let second = dev.after(&first);
    assert_eq!(
        second.json["wait"]["preview"],
        json!(["amount = 3400", "currency = \"USD\"", "payment_id = \"pay_1\""])
    );
    dev.decide("approve", &first, "--as manager").is_refused(1, "wrong_state");
    dev.decide("approve", &second, "--as operator").is_refused(1, "separation_of_duties");
    dev.decide("approve", &second, "--as manager").succeeds();
    assert_eq!(dev.end_of(first.id()).succeeds()["output"]["refunded"]["amount"], 3400);

    let (elsewhere, more) =
        (dev.refund("pay_2", 6800, ""), dev.refund("pay_2", 6800, "--limit amount=6800"));
    amend(&elsewhere, refund_of("pay_3", 5)).succeeds();
    dev.end_of(elsewhere.id()).is_denied_by("outside_delegation", "delegation", "resources");
    amend(&more, refund_of("pay_2", 6801)).succeeds();
    dev.end_of(more.id()).is_denied_by("limit_exceeded", "delegation", "limits.amount");
    assert_eq!(dev.tool.requests().iter().filter(|seen| seen.is_refund()).count(), 1);
    dev.assert_receipts_hold();
}

#[test]
fn an_approver_can_ask_and_sees_what_is_really_sent() {
    let dev = Dev::start();
    dev.tool.script(|_| {
        Some(
            Json(json!({"id": "pay_1\u{202e}\u{200b}", "amount": 9000, "currency": "USD"}))
                .into_response(),
        )
    });
    let run = dev.start("refund", "", &refund_of("pay_1\u{202e}\u{200b}", 6800));
    assert_eq!(run.json["wait"]["preview"][2], r#"payment_id = "pay_1\u{202e}\u{200b}""#);

    assert_eq!(dev.decide("ask", &run, "why? --as operator").succeeds()["status"], "pending");
    let answer = |user| dev.surety(&format!("runs answer {} --text twice --as {user}", run.id()));
    answer("manager").is_refused(1, "missing_role");
    assert_eq!(answer("requester").succeeds()["status"], "pending");
    let notes = dev.decide("show", &run, "--as operator").succeeds()["notes"].take();
    let said = [0, 1].map(|at| (text(&notes[at]["by"]), text(&notes[at]["text"])));
    assert_eq!(said, [("operator", "why?"), ("requester", "twice")]);
    dev.show(run.id()).approval();
    dev.assert_receipts_hold();
}

#[test]
fn a_rejection_binds_the_tree_and_every_way_to_the_operation() {
    let folder = Folder::new();
    let same = "service = \"payments\"\nresources = [\"payment/{payment_id}\"]\narguments.properties = { payment_id = {}, amount = {}, currency = {} }";
    folder.capability(
        "payments.credit",
        &format!("{same}\nhttp = {{ method = \"POST\", path = \"/refunds\" }}"),
    );
    folder.capability(
        "payments.reverse",
        &format!(
            "{same}\nhttp = {{ method = \"POST\", path = \"/reversals\" }}\noperation = \"repay\""
        ),
    );
    folder.amend("payments.refund", "operation = \"repay\"");
    folder.capability("agents.refund", "agent = \"refund\"");
    let (large, small) = (refund_of("pay_1", 6800).to_string(), refund_of("pay_1", 5).to_string());
    let guest = Guest::default().call("agents.refund", &large);
    let guest = ["payments.refund", "payments.credit", "payments.reverse", "agents.refund"]
        .into_iter()
        .fold(guest, |guest, way| guest.call(way, &small));
    folder.agent("stubborn", guest.call("payments.refund", &refund_of("pay_2", 5).to_string()));
    let dev = Dev::with(folder, "");

    let run = dev.start("stubborn", "", &json!({}));
    dev.decide("reject", &run, "--as operator --comment private-words").succeeds();
    let run = dev.end_of(run.id());
    let rejected = "approval_rejected";
    assert_eq!(
        run.outcomes(),
        ["subagent_failed", rejected, rejected, rejected, "subagent_failed", "done"]
    );
    for step in [0, 4] {
        dev.show(text(&run.json["calls"][step]["child"])).fails_its_call(rejected);
    }
    assert!(dev.tool.refunds("pay_1").is_empty());
    // The comment is for the run's user, and no agent gets it.
    let mut shown = dev.surety(&format!("runs show {} --transcript", run.id())).json;
    assert_eq!(shown["interruption"]["comment"].take(), "private-words");
    assert!(shown["transcript"][5].is_object() && !shown.to_string().contains("private-words"));
    dev.refund("pay_1", 5, "").approval();
    dev.assert_receipts_hold();
}

#[test]
fn an_approval_expires_whether_or_not_it_was_given() {
    let mut site = Site::installed("");
    annotate(&site, r#"@approval_seconds("4")"#);
    site.apply("").succeeds();
    site.restart_runtime();
    let operator = site.as_user("operator", json!({"roles": ["finance_operator"]}));
    let runs = [site.refund("pay_1", 6800, ""), site.refund("pay_2", 6800, "")];
    site.runtime = None;
    // On a slow machine it may be too late already, which ends the same way.
    site.decide("approve", &runs[1], &operator);
    for run in &runs {
        eventually("its expiry", || {
            (site.decide("show", run, "").json["status"] == "expired").then_some(())
        });
        site.decide("approve", run, &operator).is_refused(1, "wrong_state");
    }
    site.restart_runtime();
    for run in &runs {
        site.end_of(run.id()).fails_its_call("approval_expired");
    }
    assert!(site.tool.requests().iter().all(|seen| !seen.is_refund()));
}

#[test]
fn a_policy_change_reaches_pending_approvals_at_once() {
    let folder = Folder::new();
    annotate(&folder, r#"@quorum("2")"#);
    let dev = Dev::with(folder, "");
    let [kept, forbidden, freed] = ["pay_1", "pay_2", "pay_3"].map(|id| dev.refund(id, 6800, ""));
    assert_eq!(dev.decide("approve", &kept, "--as operator").succeeds()["missing"], 1);
    dev.append(POLICIES, r#"@id("frozen") forbid (principal, action == Action::"payments.refund", resource == Resource::"payment/pay_2");"#);
    dev.replace(
        POLICIES,
        "refunded <= 1000 }",
        r#"refunded <= 1000 || context.resource == "payment/pay_3" }"#,
    );
    dev.replace(
        POLICIES,
        "refunded > 1000 &&",
        r#"refunded > 1000 && context.resource != "payment/pay_3" &&"#,
    );
    let version = dev.apply("")["policy_version"].take();

    let approval = dev.decide("show", &dev.show(kept.id()), "").succeeds();
    assert_eq!(
        (text(&approval["id"]), &approval["policy_version"], &approval["missing"]),
        (kept.approval(), &version, &json!(2))
    );
    dev.end_of(forbidden.id()).is_denied_by("policy_denied", "policy", "frozen");
    // It began to wait for a person, so only a person can release it.
    let freed = dev.show(freed.id());
    for approver in ["operator", "manager"] {
        dev.decide("approve", &freed, &format!("--as {approver}")).succeeds();
    }
    dev.end_of(freed.id()).succeeds();
    dev.assert_receipts_hold();
}

fn a_run_waits_through_a_kill_of_everything(flags: &str) {
    let mut site = Site::installed(flags);
    site.agent(
        "reader",
        Guest::default()
            .call("payments.get", r#"{"id":"pay_0"}"#)
            .call_with_input("payments.refund"),
    );
    site.apply("").is_refused(3, "second_person_required");
    site.apply(&site.as_user("second-admin", json!({}))).succeeds();
    site.restart_runtime();
    let run = site.start("reader", "", &refund_of("pay_1", 6800));
    (site.runtime, site.broker) = (None, None);
    site.restart_broker();
    site.decide("approve", &run, &site.as_user("operator", json!({"roles": ["finance_operator"]})))
        .succeeds();
    site.restart_broker();
    site.restart_runtime();
    assert_eq!(site.end_of(run.id()).succeeds()["output"]["refunded"]["amount"], 6800);

    let seen = site.tool.requests();
    let targets: Vec<_> = seen.iter().map(|seen| seen.target.as_str()).collect();
    assert_eq!(targets, ["/payments/pay_0", "/payments/pay_1", "/payments/pay_1", "/refunds"]);
    assert_ne!(seen[0].claims()["act"]["workload"], seen[3].claims()["act"]["workload"]);
}

#[test]
fn a_run_waits_through_a_kill_of_everything_on_sqlite() {
    a_run_waits_through_a_kill_of_everything("");
}

#[test]
fn a_run_waits_through_a_kill_of_everything_on_postgres() {
    let Some(database) = postgres() else { return };
    a_run_waits_through_a_kill_of_everything(&format!("--database {database}"));
}

#[test]
fn a_second_audience_of_one_issuer_makes_no_second_person() {
    let mut site = Site::installed("");
    let web = format!(
        "[issuers.web]\nurl = \"{}\"\nca = \"issuer.pem\"\naudience = \"web\"\ntenant = \"default\"\nroles_claim = \"roles\"",
        site.issuer.url
    );
    site.append("broker.toml", &web);
    site.restart_broker();
    site.restart_runtime();
    let run = site.refund("pay_1", 6800, "");
    let on_the_web = |who| site.as_user(who, json!({"aud": "web", "roles": ["finance_operator"]}));
    site.decide("approve", &run, &on_the_web("first-admin")).is_refused(1, "separation_of_duties");
    site.decide("approve", &run, &on_the_web("operator")).succeeds();
}

#[test]
fn a_parent_cannot_do_itself_what_its_sub_agent_was_rejected_for() {
    let folder = Folder::new();
    folder.capability("agents.refund", "agent = \"refund\"");
    folder.append(POLICIES, r#"@approval("finance_operator") permit (principal, action == Action::"agents.refund", resource);"#);
    let guest =
        Guest::default().call_with_input("agents.refund").call_with_input("payments.refund");
    folder.agent("lead", guest.call("payments.get", r#"{"id":"pay_1"}"#));
    let dev = Dev::with(folder, "");
    let run = dev.start("lead", "", &refund_of("pay_1", 5));
    dev.decide("reject", &run, "--as operator").succeeds();
    assert_eq!(dev.end_of(run.id()).outcomes(), ["approval_rejected", "approval_rejected", "done"]);
}
