//! `surety policy`, and replacing the policies in force.

use serde_json::json;

use crate::harness::{Dev, Folder, POLICIES, SETTINGS, refund_of, text};

const CASES: &str = "project/tests/refunds.toml";

#[test]
fn a_policy_that_does_not_fit_the_schemas_leaves_the_old_in_force() {
    let dev = Dev::start();
    assert_eq!(dev.surety("policy check project").succeeds()["policies"], 7);
    let good = dev.read(POLICIES);
    for (old, new, says) in [
        ("totals.refunded <= 1000", "totals.refundd <= 1000", "refunded"),
        ("arguments.currency ==", "arguments.amount ==", "String"),
        ("payment.currency", "payment.curency", "currency"),
        ("@approval(\"finance_op", "@aproval(\"finance_op", "did you mean `approval`"),
        ("@reason(", "@approval(\"x\") @reason(", "lifts a `forbid`"),
    ] {
        dev.write(POLICIES, good.replacen(old, new, 1));
        let checked = dev.surety("policy check project");
        let message = checked.is_refused(2, "invalid_project");
        assert!(message.contains("refunds.cedar:") && message.contains(says), "{message}");
        let applied = dev.surety(
            "broker apply project --as admin --set services.payments.url=http://127.0.0.1:1",
        );
        assert_eq!(applied.is_refused(2, "invalid_project"), message);
    }
    dev.refund("pay_1", 1000, "").succeeds();
    dev.write(POLICIES, good.replace("1000 ", "100 "));
    dev.apply("");
    dev.refund("pay_2", 101, "").approval();
}

#[test]
fn the_last_of_many_policies_is_checked_and_obeyed() {
    let dev = Dev::start();
    let forbid = |amount: u32| {
        format!(
            "forbid (principal, action == Action::\"payments.refund\", resource) when {{ context.arguments.amount == {amount} }};\n"
        )
    };
    let many = dev.read(POLICIES) + &(1..=250).map(forbid).collect::<String>();
    dev.write(POLICIES, many.replace("amount == 250", "amuont == 250"));
    let checked = dev.surety("policy check project");
    let place = format!("refunds.cedar:{}", many.lines().count());
    assert!(checked.is_refused(2, "invalid_project").contains(&place));
    dev.write(POLICIES, many);
    dev.apply("");
    dev.refund("pay_1", 250, "").fails_its_call("policy_denied");
    dev.refund("pay_1", 251, "").succeeds();
}

#[test]
fn a_policy_too_deep_for_the_stack_is_refused() {
    let dev = Dev::start();
    let good = dev.read(POLICIES);
    let nested = |levels: usize| format!("{}false{}", "(".repeat(levels), ")".repeat(levels));
    let chained = |levels: usize| vec!["context.purpose == \"other\""; levels].join(" || ");
    let rule = |it: String| format!("forbid (principal, action, resource) when {{ {it} }};\n");
    dev.write(POLICIES, good.clone() + &rule(nested(125)) + &rule(chained(120)));
    dev.apply("");
    for condition in [nested(126), chained(130), nested(20_000), chained(5000)] {
        dev.write(POLICIES, good.clone() + &rule(condition));
        let checked = dev.surety("policy check project");
        let message = checked.is_refused(2, "invalid_project");
        assert!(message.contains("limit of 128") && message.contains(".contains"), "{message}");
    }
    dev.refund("pay_1", 5, "").succeeds();
}

#[test]
fn policy_test_compares_each_case_and_takes_no_mistake_for_a_denial() {
    let folder = Folder::new();
    folder.restore_policy_tests();
    assert_eq!(folder.surety("policy test project").succeeds()["passed"], 4);
    folder.replace(POLICIES, "@approval(\"finance_operator\")", "");
    let tested = folder.surety("policy test project");
    assert_eq!((tested.exit, &tested.json["failed"]), (1, &json!(1)));
    assert_eq!(tested.json["cases"][1]["unmet"], json!(["decision", "approvers"]));

    let good = folder.read(CASES);
    for (old, new, says) in [
        ("spent.refunded", "spent.refundd", "`refunded`"),
        ("given.facts.payment", "# ", "needs the fact `payment`"),
        ("\"payments.refund\"", "\"payments.refnd\"", "`payments.refund`"),
        ("rule =", "rules =", "`rule`"),
    ] {
        folder.write(CASES, good.replacen(old, new, 1));
        let tested = folder.surety("policy test project");
        let message = tested.is_refused(2, "invalid_project");
        assert!(message.contains("refunds.toml:") && message.contains(says), "{message}");
    }
    std::fs::remove_file(folder.path(CASES)).unwrap();
    folder.surety("policy test project").is_refused(2, "invalid_request");
}

#[test]
fn policy_explain_agrees_with_what_the_broker_decided() {
    let dev = Dev::start();
    let imagine = |flags| {
        let call = format!("--capability payments.refund --arguments {}", refund_of("pay_1", 6800));
        dev.surety(&format!(r#"policy explain project {call} --fact payment={{"id":"pay_1","amount":20000,"currency":"USD"}} {flags}"#)).succeeds()
    };
    assert_eq!(imagine("--user auditor")["reason"]["layer"], "user");
    assert_eq!(imagine("--resource payment/pay_2")["reason"]["layer"], "delegation");
    assert_eq!(imagine("--spent refunded=4000")["rules"], json!(["large-refund"]));
    let imagined = imagine("");
    assert!(
        text(&imagined["policies"][0]).starts_with("policies/refunds.cedar:11"),
        "{imagined:#}"
    );

    dev.refund("pay_2", 5, "").succeeds();
    let run = dev.refund("pay_1", 6800, "");
    dev.decide("approve", &run, "--as operator").succeeds();
    dev.end_of(run.id()).succeeds();
    dev.write(POLICIES, "");
    dev.apply("");
    let explain = |user| dev.surety(&format!("policy explain --run {} --as {user}", run.id()));
    explain("requester").is_refused(1, "missing_role");
    let decisions = explain("auditor").succeeds()["decisions"].take();
    let made: Vec<_> =
        decisions.as_array().unwrap().iter().map(|it| text(&it["decision"])).collect();
    assert_eq!(made, ["allow", "wait", "allow", "allow"]);
    for part in ["decision", "risk", "rules", "obligations", "policies"] {
        assert_eq!(decisions[1][part], imagined[part]);
    }
}

#[test]
fn shadow_policies_are_recorded_and_never_obeyed() {
    let folder = Folder::new();
    let candidate = folder
        .read(POLICIES)
        .replace("1000 ", "100 ")
        .replace("@approval(\"finance_manager\")", "");
    folder.write("project/shadow/refunds.cedar", candidate);
    let dev = Dev::with(folder, "");
    dev.refund("pay_1", 100, "").succeeds();
    let stricter = dev.refund("pay_2", 500, "").succeeds();
    dev.refund("pay_3", 20_000, "").approval();

    let report = dev.surety("policy shadow --as auditor").succeeds();
    assert_eq!((&report["compared"], &report["differing"]), (&json!(6), &json!(2)));
    let differences = &report["differences"];
    assert_eq!(differences[0]["run"], stricter["run"]);
    let sides = [0, 1]
        .map(|at| ["in_force", "candidate"].map(|side| text(&differences[at][side]["decision"])));
    assert_eq!(sides, [["allow", "wait"], ["wait", "allow"]]);
}

#[test]
fn a_forbid_on_a_nullable_field_is_valid_and_fires() {
    let folder = Folder::new();
    let schema = r#"{"properties": {"to": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "cc": {"type": ["string", "null"]}, "sender": {}}}"#;
    folder.action(
        "payments.mail",
        &format!("http = {{ method = 'POST', path = '/' }}\narguments = '{schema}'"),
    );
    for field in ["to", "cc"] {
        folder.append(POLICIES, &format!("forbid (principal, action == Action::\"payments.mail\", resource) when {{ context.arguments has {field} && context.arguments.{field} == \"all\" }};"));
    }
    folder.append(POLICIES, "forbid (principal, action == Action::\"payments.mail\", resource) when { context.nulls.contains(\"sender.name\") };");
    assert_eq!(folder.surety("policy check project").succeeds()["warnings"], json!([]));
    let dev = Dev::with(folder, "");
    dev.start("payments.mail", "", &json!({"to": null, "cc": null})).succeeds();
    dev.start("payments.mail", "", &json!({"to": "all"})).fails_its_call("policy_denied");
    dev.start("payments.mail", "", &json!({"sender": {"name": null}}))
        .fails_its_call("policy_denied");
}

#[test]
fn policy_check_refuses_what_a_broker_would() {
    let refusal = |change: &dyn Fn(&Folder), code| {
        let folder = Folder::new();
        change(&folder);
        folder.surety("policy check project").is_refused(2, code).to_owned()
    };
    let as_text =
        |it: &Folder| it.replace(SETTINGS, "type = \"integer\", minimum = 1", "type = \"string\"");
    assert!(refusal(&as_text, "invalid_project").contains("decimals"));
    let padding = format!("# {}\n", "x".repeat(1 << 20)).repeat(17);
    assert!(refusal(&|it| it.append(SETTINGS, &padding), "too_large").contains("MiB"));

    let folder = Folder::new();
    folder.replace(SETTINGS, "sample = \"payments\"", "");
    assert!(
        folder.surety("policy check project").is_refused(2, "invalid_project").contains("no `url`")
    );
    folder
        .surety("policy check project --set services.payments.url=https://payments.example")
        .succeeds();
}

#[test]
fn a_call_is_explained_where_the_only_agent_is_a_gateway() {
    let folder = Folder::new();
    std::fs::remove_dir_all(folder.path("project/agents/refund")).unwrap();
    let explained = folder
        .surety(r#"policy explain project --capability payments.get --arguments {"id":"pay_1"}"#);
    assert_eq!(explained.succeeds()["decision"], "allow");
}
