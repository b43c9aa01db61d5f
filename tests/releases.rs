//! Publishers' signatures, diffs, and the second person that more risk needs.

use serde_json::json;

use crate::harness::{Dev, Guest, SETTINGS, Site, copy_folder, text};

const AGENT: &str = "project/agents/refund";
const MANIFEST: &str = "project/agents/refund/agent.toml";
const PROMPT: &str = "project/agents/refund/prompt.md";

#[test]
fn a_release_needs_the_signature_of_a_publisher_that_may_release_it() {
    let site = Site::installed("");
    let [own, other, stranger] = ["own", "other", "stranger"].map(|name| {
        site.surety(&format!("agent keygen --out {name}.key")).succeeds()["key"].take()
    });
    site.surety("agent keygen --out own.key").is_refused(2, "invalid_request");
    site.append(
        SETTINGS,
        &format!(
            "[publishers.own]\nkey = {own}\n[publishers.other]\nkey = {other}\nagents = ['sales']"
        ),
    );
    site.apply("").succeeds();
    let sign =
        |key: &str| site.surety(&format!("agent sign {AGENT} --key file:{key}.key")).succeeds();
    let release = || site.surety(&format!("agent release {AGENT}"));

    sign("own");
    site.append(PROMPT, "Changed after it was signed.");
    release().is_refused(1, "not_signed");
    for key in ["other", "stranger"] {
        sign(key);
        release().is_refused(1, "not_signed");
    }
    site.replace(&format!("{AGENT}/agent.sig"), text(&stranger), text(&own));
    release().is_refused(1, "not_signed");
    // Nor can a publisher be listed by the very change that it signs.
    sign("stranger");
    site.append(SETTINGS, &format!("[publishers.stranger]\nkey = {stranger}"));
    site.apply("").is_refused(1, "not_signed");

    let signature = sign("own");
    release().succeeds();
    assert_eq!(site.ledger("").pop().unwrap()["signatures"], json!([signature]));
    assert!(site.apply("").is_refused(3, "second_person_required").contains("publishers"));
}

#[test]
fn gaining_a_high_risk_capability_takes_a_second_admin_each_time() {
    let site = Site::installed("");
    let second = site.as_user("second-admin", json!({}));
    let release = |flags: &str| site.surety(&format!("agent release {AGENT} {flags}"));
    let full = site.read(MANIFEST);
    for _ in 0..2 {
        site.replace(MANIFEST, r#", "payments.refund""#, "");
        release("").succeeds();
        site.write(MANIFEST, &full);
        assert_eq!(
            site.surety(&format!("agent diff {AGENT}")).succeeds()["gained"],
            json!(["payments.refund"])
        );
        assert!(
            site.apply("--dry-run").succeeds()["widens"]
                .to_string()
                .contains("gains the high-risk")
        );
        for _ in 0..2 {
            assert!(
                release("").is_refused(3, "second_person_required").contains("`payments.refund`")
            );
        }
        site.apply(r#"--set capabilities."payments.refund".risk_rises=[]"#)
            .is_refused(3, "second_person_required");
        release(&site.as_user("visitor", json!({"roles": ["support"]})))
            .is_refused(1, "missing_role");
        assert_eq!(release(&second).succeeds()["applied"], true);
    }
    let ledger = site.ledger("");
    let (request, installation) =
        (ledger.iter().find(|it| it["kind"] == "release_request").unwrap(), ledger.last().unwrap());
    assert!(
        installation["asked_by"][text(&request["digests"][0])] == request["by"]
            && installation["by"] != request["by"]
    );

    let lowered = site.apply(r#"--set capabilities."payments.refund".risk_rises=[]"#);
    assert!(lowered.is_refused(3, "second_person_required").contains("no longer high-risk"));
    site.replace(MANIFEST, "capabilities = [", r#"capabilities = ["not-yet-defined", "#);
    release("").is_refused(3, "second_person_required");
    site.write(MANIFEST, &full);

    site.agent("newcomer", Guest::default());
    assert!(site.surety("agent diff project/agents/newcomer").succeeds()["old"].is_null());
    site.apply("").is_refused(3, "second_person_required");
}

#[test]
fn a_diff_names_each_kind_of_change_and_a_waiting_run_keeps_its_digest() {
    let dev = Dev::start();
    let waiting = dev.refund("pay_1", 5000, "");
    copy_folder(&dev.path(AGENT), &dev.path("old"));
    dev.append(PROMPT, "Round up.");
    dev.write(
        &format!("{AGENT}/refund.wasm"),
        Guest::default().call("payments.get", r#"{"id":"pay_2"}"#).build(),
    );
    dev.replace(MANIFEST, r#", "payments.refund""#, "");
    dev.replace(MANIFEST, "steps = 10", "steps = 11");
    let diff = dev.surety(&format!("agent diff old {AGENT}")).succeeds();
    assert_eq!(diff, dev.surety(&format!("agent diff {AGENT} --as auditor")).succeeds());
    assert!(
        text(&diff["prompt"]).contains("\n+Round up.")
            && diff["code"]["old"] != diff["code"]["new"]
            && diff["model"].is_null()
    );
    assert_eq!(
        (&diff["lost"], &diff["settings"][0]["new"]["steps"]),
        (&json!(["payments.refund"]), &json!(11))
    );
    dev.write("prompted/agent.toml", "name = 'refund'\nprompt = 'prompt.md'\nmodel = 'chat'");
    dev.write("prompted/prompt.md", "");
    assert_eq!(dev.surety("agent diff old prompted").succeeds()["model"]["new"], "chat");

    dev.apply("");
    assert_eq!(dev.refund("pay_2", 5, "").succeeds()["digest"], diff["new"]);
    dev.decide("approve", &waiting, "--as operator").succeeds();
    assert_eq!(
        (&dev.end_of(waiting.id()).succeeds()["digest"], dev.tool.refunds("pay_1").len()),
        (&diff["old"], 1)
    );
}
