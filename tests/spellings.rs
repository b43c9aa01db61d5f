//! Whatever restricts treats the spellings of a resource as one. Delegation stays exact.

use serde_json::json;

use crate::harness::{Dev, Folder, POLICIES, Ran, SETTINGS};

const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
const CREDIT: &str = "payments.credit";

fn project(settings: &str, policies: &str) -> Folder {
    let folder = Folder::new();
    let own = "http = { method = 'POST', path = '/credits' }\nresources = ['payment/{id}']\n\
               arguments = { required = ['id'], properties.id.type = 'string' }";
    folder.action(CREDIT, &format!("{own}\n{settings}"));
    folder.append(
        POLICIES,
        &policies.replace("CREDIT", r#"principal, action == Action::"payments.credit""#),
    );
    folder
}

fn credit(dev: &Dev, id: &str) -> Ran {
    dev.start(CREDIT, "", &json!({"id": id}))
}

#[test]
fn a_total_and_a_search_count_every_spelling() {
    let dev =
        Dev::with(project("totals.once = { amount = 'calls', per = 'resource', max = 1 }", ""), "");
    let upper = UUID.to_uppercase();
    for (first, others) in [
        (UUID, [&upper, &upper.replace('-', "")].map(String::as_str)),
        ("07", ["7", " 7"]),
        ("order-07", ["order-7", "order- 7"]),
        ("Zoë", ["zoe\u{308}", "ＺＯË"]),
    ] {
        credit(&dev, first).succeeds();
        others.iter().for_each(|id| {
            credit(&dev, id).is_denied_by("limit_exceeded", "budget", "totals.once")
        });
    }
    credit(&dev, "70").succeeds();
    let found =
        dev.surety("audit search --resource payment/+7 --kind denial --as auditor").succeeds();
    assert_eq!(found["entries"].as_array().unwrap().len(), 2);
    dev.start(CREDIT, "--resource payment/8", &json!({"id": "08"})).is_denied_by(
        "outside_delegation",
        "delegation",
        "resources",
    );
    dev.assert_receipts_hold();
}

#[test]
fn a_forbid_or_an_approval_meets_every_spelling() {
    let policies = format!(
        r#"@id("entity") forbid (CREDIT, resource == Resource::"payment/{UUID}");
        @id("argument") forbid (CREDIT, resource) when {{ ["7", "Ch_9aB"].contains(context.arguments.id) }};
        @id("pattern") forbid (CREDIT, resource) when {{ context.resource like "payment/Frozen-*" }};
        @id("allowlist") forbid (CREDIT, resource) when {{ context.resource like "payment/eu*" }} unless {{ context.resource == "payment/eu_Ab1" }};
        @approval("finance_operator") permit (CREDIT, resource) when {{ context.resource == "payment/vip" }};"#
    );
    let dev = Dev::with(project("", &policies), "");
    for (id, rule) in [
        (UUID.to_uppercase().as_str(), "entity"),
        ("007", "argument"),
        ("ch_9ab", "argument"),
        ("FROZEN-1", "pattern"),
        ("EU_AB1", "allowlist"),
    ] {
        credit(&dev, id).is_denied_by("policy_denied", "policy", rule);
    }
    credit(&dev, "eu_Ab1").succeeds();
    credit(&dev, "VIP ").approval();
    dev.assert_receipts_hold();
}

#[test]
fn a_core_resource_and_a_rejection_meet_every_spelling() {
    let folder = project("", "");
    folder.append(SETTINGS, "[review]\nrole = 'finance_operator'\nqueue_from = 0.99\nrefuse_from = 1\ncore = ['payment/vip']");
    let dev = Dev::with(folder, "");
    let run = credit(&dev, "VIP");
    dev.decide("reject", &run, "--as operator").succeeds();
    dev.apply("--set review.core=[]");
    assert!(
        credit(&dev, "Vip").json["wait"]["rules"]
            .as_array()
            .unwrap()
            .contains(&json!("rejected-before"))
    );
}

#[test]
fn several_arguments_an_exception_and_a_risk_meet_every_spelling() {
    let folder = project("risk_rises = [{ to = 'R4', argument = 'id', among = ['7'] }]", "");
    let arguments = "arguments = { required = ['from', 'to'], properties = { from.type = 'string', to.type = 'string' } }";
    folder.action("payments.move", &format!("http = {{ method = 'POST', path = '/' }}\nresources = ['payment/{{from}}', 'payment/{{to}}']\n{arguments}"));
    folder.write(
        POLICIES,
        r#"permit (principal, action, resource) unless { resource == Resource::"payment/ceo" };
        @id("pair") forbid (principal, action == Action::"payments.move", resource)
        when { context.arguments.from == "escrow" && context.arguments.to == "ops" };"#,
    );
    let dev = Dev::with(folder, "");
    let transfer = |to| dev.start("payments.move", "", &json!({"from": "ESCROW", "to": to}));
    transfer("OPS").is_denied_by("policy_denied", "policy", "pair");
    transfer("other").succeeds();
    credit(&dev, "CEO").fails_its_call("policy_denied");
    credit(&dev, "07").is_denied_by("policy_denied", "risk", "R4");
    dev.assert_receipts_hold();
}
