//! No setting, flag or argument is accepted and then does nothing, and no change of project drops a control.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Guest, POLICIES, Ran, SETTINGS, Tool, refund_of};

#[test]
fn a_project_with_a_setting_that_would_do_nothing_is_refused_at_its_line() {
    let policy =
        "policy = { api = 'opa', url = '/policy', narrows = false }\naudience = \"payments\"";
    for (old, new, line, fix) in [
        (
            "resources = [\"payment/{id}\"]",
            "",
            "[capabilities.\"payments.get\"]",
            "`resources = []`",
        ),
        (
            "path = \"/refunds\"",
            "path = \"/refunds\", body = [\"payment_id\", \"amount\"]",
            "/refunds",
            "`currency` is never sent",
        ),
        ("audience = \"payments\"", policy, "narrows", "remove `narrows`"),
    ] {
        let folder = Folder::new();
        folder.replace(SETTINGS, old, new);
        let number = 1 + folder.read(SETTINGS).lines().position(|it| it.contains(line)).unwrap();
        let checked = folder.surety("policy check project");
        let message = checked.is_refused(2, "invalid_project");
        assert!(
            message.contains(&format!("surety.toml:{number}:")) && message.contains(fix),
            "{message}"
        );
    }
    for name in ["forbids.cedar.txt", ".forbids.cedar"] {
        let folder = Folder::new();
        folder.write(&format!("project/policies/{name}"), "forbid (principal, action, resource);");
        assert!(
            folder
                .surety("policy check project")
                .is_refused(2, "invalid_request")
                .contains("would be left out")
        );
    }
}

#[test]
fn a_project_whose_control_could_be_skipped_is_refused() {
    let refusal = |folder: Folder| {
        folder.surety("policy check project").is_refused(2, "invalid_project").to_owned()
    };
    let with = |settings: &str| {
        let folder = Folder::new();
        folder.action(
            "payments.other",
            &format!("http = {{ method = 'POST', path = '/' }}\n{settings}"),
        );
        folder
    };
    let anchored =
        json!({"$ref": "#mail", "$defs": {"it": {"$anchor": "mail", "properties": {"to": {}}}}});
    assert!(refusal(with(&format!("arguments = '{anchored}'"))).contains("plain pointer"));
    let shared = "amounts.amount = 'amount'\narguments.properties.amount.type = 'integer'\n\
                  resources = ['payment/{amount}']\ntotals.refunded = { amount = 'amount', per = 'resource' }";
    assert!(refusal(with(shared)).contains("only one of their amounts has a `currency`"));

    let folder = Folder::new();
    folder.append(
        POLICIES,
        r#"forbid (principal, action == Action::"payments.refund", resource)
        when { context.facts.payment has blocked && context.facts.payment.blocked == true };"#,
    );
    assert!(refusal(folder).contains("can never match"));
}

#[test]
fn a_rejected_sub_agent_sends_its_operations_to_a_person_in_a_new_run() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'refund'");
    folder.agent("parent", Guest::default().call_with_input("helper"));
    folder.append(POLICIES, r#"@approval("finance_operator") permit (principal, action == Action::"helper", resource);"#);
    let dev = Dev::with(folder, "");
    dev.decide("reject", &dev.start("parent", "", &refund_of("pay_1", 5)), "--as operator")
        .succeeds();
    assert!(
        dev.refund("pay_1", 5, "").json["wait"]["rules"].to_string().contains("rejected-before")
    );
}

#[test]
fn the_service_gets_exactly_the_arguments_that_are_declared() {
    let folder = Folder::new();
    let schema = json!({
        "properties": {"to": {}, "extra": {"type": "object"}, "open": {"properties": {}, "additionalProperties": true},
                       "parts": {"items": {"$ref": "#/$defs/part"}}},
        "allOf": [{"properties": {"subject": {}}}],
        "$defs": {"part": {"properties": {"text": {}}}},
    });
    folder.action(
        "payments.mail",
        &format!("http = {{ method = 'POST', path = '/mail' }}\narguments = '{schema}'"),
    );
    folder.action("payments.purge", "http = { method = 'DELETE', path = '/all' }");
    folder.action("payments.find", "http = { method = 'GET', path = '/', query = { q = 'account:{account} status:{status}', page = '{page}' } }\n\
                   arguments.properties = { account = {}, status = {}, page = {} }");
    let dev = Dev::with(folder, "");
    let call =
        |name: &str, arguments: Value| dev.start(&format!("payments.{name}"), "", &arguments);
    for (name, arguments, named) in [
        ("mail", json!({"to": "a", "bcc": "b"}), "bcc"),
        ("mail", json!({"parts": [{"text": "a", "url": "b"}]}), "parts.0.url"),
        ("purge", json!({"dry_run": true}), "dry_run"),
        ("find", json!({"account": "a"}), "status"),
    ] {
        assert!(call(name, arguments).fails_its_call("invalid_arguments").contains(named));
    }
    dev.assert_nothing_was_granted();
    call("mail", json!({"to": "a", "subject": "b", "extra": {"any": 1}, "open": {"any": 1}, "parts": [{"text": "c"}]})).succeeds();
    call("find", json!({"account": "a", "status": "b"})).succeeds();
}

#[test]
fn a_limit_must_be_one_that_the_run_counts_and_refused_calls_count() {
    let folder = Folder::new();
    folder.action("payments.credit", "http = { method = 'POST', path = '/credits' }\namounts.value = 'value'\narguments.properties.value = {}\n\
                   totals.tries = { amount = 'calls', per = 'user', max = 2 }\ntotals.credited = { amount = 'value', per = 'user', max = 5 }");
    let dev = Dev::with(folder, "");
    let credit = |flags: &str| dev.start("payments.credit", flags, &json!({"value": 5}));
    let narrow = "--capability payments.credit --limit amount=500";
    assert!(credit(narrow).is_refused(2, "invalid_request").contains("`value`"));
    dev.tool.answer_refunds(|_| StatusCode::UNPROCESSABLE_ENTITY);
    (0..2).for_each(|_| _ = credit("").fails_its_call("service_error"));
    credit("").is_denied_by("limit_exceeded", "budget", "totals.tries");
}

#[test]
fn a_fact_of_the_wrong_type_skips_no_forbid() {
    let folder = Folder::new();
    folder.replace(
        SETTINGS,
        "properties.amount = { type = \"integer\" }",
        "properties.amount = { type = \"integer\" }\nproperties.frozen.type = 'boolean'",
    );
    folder.append(
        POLICIES,
        r#"forbid (principal, action == Action::"payments.refund", resource)
        when { context.facts.payment has frozen && context.facts.payment.frozen == true };"#,
    );
    let dev = Dev::with(folder, "");
    let refund_when = |frozen: Value| {
        let payment = json!({"id": "pay_1", "amount": 500, "currency": "USD", "frozen": frozen, "unlisted": 1});
        dev.tool.script(move |_| Some(axum::Json(payment.clone()).into_response()));
        dev.refund("pay_1", 5, "")
    };
    assert!(
        refund_when(json!("true"))
            .fails_its_call("fact_unavailable")
            .contains("`payment.frozen` is not a boolean")
    );
    refund_when(json!(true)).fails_its_call("policy_denied");
    refund_when(Value::Null).succeeds();
}

#[test]
fn input_is_internal_unless_the_purpose_says_otherwise() {
    let (folder, web) = (Folder::new(), Tool::start());
    folder.service("web", &web.url, "{ kind = 'token' }");
    folder.action("web.post", "http = { method = 'POST', path = '/' }\ndata_class = 'public'");
    let dev = Dev::with(folder, "");
    assert!(
        dev.start("web.post", "", &json!({}))
            .fails_its_call("above_clearance")
            .contains("`input_class`")
    );
    dev.apply("--set purposes.duplicate-charge.input_class=public");
    dev.start("web.post", "", &json!({})).succeeds();
}

#[test]
fn no_change_of_project_resets_a_total_unasked_or_releases_a_waiting_call() {
    let dev = Dev::start();
    dev.refund("pay_1", 900, "").succeeds();
    let waiting = dev.refund("pay_1", 900, "");
    let apply = |flags: &str| {
        dev.surety(&format!(
            "broker apply project --as admin --set services.payments.url={} {flags}",
            dev.tool.url
        ))
    };
    assert!(apply("").is_refused(2, "invalid_project").contains("--drop-profile simulated-dev"));
    apply("--drop-profile simulated-dev --dry-run").succeeds();

    let profile = "--profile .surety/simulated-dev.toml";
    dev.replace(SETTINGS, "per = \"resource\"", "per = [\"resource\", \"day\"]");
    assert!(apply(profile).is_refused(2, "invalid_project").contains("another `per`"));
    for file in [SETTINGS, POLICIES] {
        dev.write(file, dev.read(file).replace("refunded", "returned"));
    }
    assert!(apply(profile).is_refused(2, "invalid_project").contains("--reset-total refunded"));
    dev.apply("--reset-total refunded");

    let again = dev.after(&waiting);
    assert!(again.json["wait"]["rules"].as_array().unwrap().contains(&json!("already-waiting")));
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
    dev.decide("approve", &again, "--as operator").succeeds();
    dev.end_of(waiting.id()).succeeds();
    dev.assert_receipts_hold();
}

#[test]
fn a_rejection_sends_other_runs_to_a_person_for_its_time() {
    let dev = Dev::start();
    let reject = |run: Ran| dev.decide("reject", &run, "--as operator").succeeds();
    reject(dev.refund("pay_1", 6800, ""));
    let smaller = dev.refund("pay_1", 500, "--as manager");
    assert_eq!(smaller.json["wait"]["needs"][0]["role"], "finance_operator");
    dev.refund("pay_2", 500, "").succeeds();
    dev.decide("approve", &smaller, "--as operator").succeeds();
    dev.surety(&format!("runs wait {} --as manager", smaller.id())).succeeds();

    dev.apply("--set purposes.duplicate-charge.rejection_seconds=1");
    reject(dev.start("refund", "", &refund_of("pay_3", 6800)));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    dev.refund("pay_3", 500, "").succeeds();
    dev.assert_receipts_hold();
}
