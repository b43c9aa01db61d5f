//! A child is a run of its own, with a subset of its parent's authority.

use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Guest, Ran, refund_of, text};

fn with_lead() -> Folder {
    let folder = Folder::new();
    folder.capability("agents.refund", "agent = \"refund\"");
    folder.agent("lead", Guest::default().call_with_input("agents.refund"));
    folder
}

fn child(dev: &Dev, parent: &Ran) -> Ran {
    dev.show(text(&parent.json["calls"][0]["child"]))
}

fn narrowed(payment: &str, delegation: Value) -> Value {
    let mut input = refund_of(payment, 500);
    input["delegation"] = delegation;
    input
}

#[test]
fn a_child_acts_under_its_own_digest_and_its_token_names_the_chain() {
    let dev = Dev::with(with_lead(), "");
    let parent = dev.start("lead", "", &narrowed("pay_1", json!({"limits": {"amount": 500}})));
    assert_eq!(parent.json["output"]["refunded"], refund_of("pay_1", 500));
    let child = child(&dev, &parent).succeeds();
    let digest = dev.surety("agent digest project/agents/refund").succeeds()["digest"].take();
    assert_eq!((&child["digest"], &child["parent"]), (&digest, &parent.json["run"]));

    let claims = dev.tool.refunds("pay_1")[0].claims();
    assert_eq!((text(&claims["sub"]), &claims["agent_digest"]), ("requester", &digest));
    assert_eq!(
        (&claims["act"]["run"], &claims["act"]["act"]["run"]),
        (&child["run"], &parent.json["run"])
    );
    let delegation = &claims["delegation"];
    assert_eq!(
        json!([delegation["depth"], delegation["trust"], delegation["limits"]]),
        json!([1, 0.8, {"amount": 500}])
    );
    let edges = dev.entries("delegation");
    assert_eq!(edges[1]["parent"], edges[0]["id"]);

    let waiting = dev.start("lead", "", &refund_of("pay_2", 6800));
    assert_eq!(waiting.json["wait"]["agents"], json!(["lead", "refund"]));
    dev.decide("approve", &waiting, "--as operator").succeeds();
    assert_eq!(dev.end_of(waiting.id()).succeeds()["output"]["refunded"]["amount"], 6800);
}

#[test]
fn invariant_2_a_child_cannot_be_wider_than_its_parent() {
    let dev = Dev::with(with_lead(), "");
    let flags = "--resource payment/pay_1 --limit calls=500 --fields payments.get=id --max-result-bytes 500 --format json --capability agents.refund --capability payments.get";
    for (setting, wider) in [
        ("resources", json!(["payment/*"])),
        ("capabilities", json!(["payments.refund"])),
        ("limits", json!({"calls": 501})),
        ("fields", json!({"payments.get": ["id", "amount"]})),
        ("max_result_bytes", json!(501)),
        ("formats", json!(["csv"])),
    ] {
        dev.start("lead", flags, &narrowed("pay_1", json!({setting: wider}))).is_denied_by(
            "outside_delegation",
            "delegation",
            setting,
        );
    }
    dev.start("lead", flags, &narrowed("pay_1", json!({"trust": 1})))
        .fails_its_call("invalid_arguments");
    let narrow = dev.start("lead", "", &narrowed("pay_1", json!({"limits": {"amount": 499}})));
    child(&dev, &narrow).is_denied_by("limit_exceeded", "delegation", "limits.amount");
    dev.assert_nothing_was_granted();
}

#[test]
fn a_confused_deputy_lends_none_of_its_own_capabilities() {
    let folder = with_lead();
    folder.agent("clerk", Guest::default().call_with_input("agents.refund"));
    folder.replace("project/agents/clerk/agent.toml", r#", "payments.refund""#, "");
    let dev = Dev::with(folder, "");
    // The refund agent declares the capability and its purpose covers it, but whoever asks it lacks it.
    let clerk = dev.start("clerk", "", &refund_of("pay_1", 5));
    clerk.fails_its_call("subagent_failed");
    child(&dev, &clerk).is_denied_by("outside_delegation", "delegation", "capabilities");
    let lead = dev.start("lead", "--resource payment/pay_1", &refund_of("pay_2", 5));
    child(&dev, &lead).is_denied_by("outside_delegation", "delegation", "resources");

    dev.apply(r#"--set capabilities."payments.refund".delegable=false"#);
    child(&dev, &dev.start("lead", "", &refund_of("pay_1", 5)))
        .fails_its_call("outside_delegation");
    dev.assert_nothing_was_granted();
    dev.refund("pay_1", 5, "").succeeds();
}

#[test]
fn trust_decays_with_each_hop_and_depth_is_bounded() {
    let folder = with_lead();
    folder.capability("agents.again", "agent = \"recursive\"");
    folder.agent("recursive", Guest::default().call("agents.again", "{}"));
    let dev = Dev::with(folder, "");
    let ends_at = |settings: &str, depth: usize, rule: &str| {
        dev.apply(settings);
        let deepest =
            (0..depth).fold(dev.start("recursive", "", &json!({})), |run, _| child(&dev, &run));
        deepest.is_denied_by("too_deep", "delegation", rule);
    };
    ends_at("--set purposes.duplicate-charge.max_depth=1", 1, "max_depth");
    ends_at("--set purposes.duplicate-charge.max_depth=16", 3, "trust_floor");
    ends_at(r#"--set capabilities."agents.again".trust_decay=0.5"#, 1, "trust_floor");
    dev.apply(r#"--set capabilities."payments.refund".trust_floor=0.9"#);
    child(&dev, &dev.start("lead", "", &refund_of("pay_1", 5))).is_denied_by(
        "too_deep",
        "delegation",
        "trust_floor",
    );
}

#[test]
fn a_revoked_parent_takes_its_children_and_their_approvals_with_it() {
    let dev = Dev::with(with_lead(), "");
    for (how, code) in [
        ("revoke run RUN", "revoked"),
        ("runs cancel RUN", "cancelled"),
        ("revoke agent lead --as admin", "revoked"),
    ] {
        let parent = dev.start("lead", "", &refund_of("pay_1", 6800));
        dev.surety(&how.replace("RUN", parent.id())).succeeds();
        dev.show(parent.id()).ends("failed", code);
        child(&dev, &parent).ends("failed", code);
        assert_eq!(dev.decide("show", &parent, "").succeeds()["status"], "withdrawn");
        dev.decide("approve", &parent, "--as operator").is_refused(1, "wrong_state");
    }
    assert!(dev.tool.refunds("pay_1").is_empty());
}

#[test]
fn a_revoked_child_fails_only_its_parents_call() {
    let dev = Dev::with(with_lead(), "");
    let parent = dev.start("lead", "", &refund_of("pay_1", 6800));
    dev.surety("revoke agent refund --as admin").succeeds();
    dev.end_of(parent.id()).ends("failed", "agent_failed");
    child(&dev, &parent).ends("failed", "revoked");
    dev.start("lead", "", &refund_of("pay_1", 5)).fails_its_call("revoked");
}
