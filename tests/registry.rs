//! Agents' identity manifests, their DIDs, and searching for them.

use std::process::Command;

use serde_json::{Value, json};
use surety_base::{Digest, Timestamp};

use crate::harness::{Dev, Folder, POLICIES, SETTINGS, Site, probe, provided, text};

fn audit(folder: &Folder, date: &str) -> String {
    let digest = folder.surety("agent digest project/agents/refund").succeeds()["digest"].take();
    format!(
        "audits = [{{ digest = {digest}, report = '{}', date = {date} }}]",
        Digest::of("the report")
    )
}

fn described() -> Folder {
    let folder = Folder::new();
    let today = format!("{:.10}", Timestamp::now().to_string());
    folder.append(
        SETTINGS,
        &format!(
            "[agents.refund]\nowner = 'Payments team'\nregion = 'eu'\n{}",
            audit(&folder, &today)
        ),
    );
    folder
}

#[test]
fn a_credential_verifies_in_python_with_no_surety_code() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let dev = Dev::with(described(), "");
    let check = |credential: &str| {
        let mut command = Command::new(format!("{python}/python"));
        command
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/check_identity.py"), credential])
            .arg(dev.path(".surety/ca.pem"))
            .output()
            .unwrap()
    };
    // No run has needed it yet.
    let identity = dev.surety("agent identity refund").succeeds();
    let checked = check(text(&identity["credential"]));
    let claims: Value =
        serde_json::from_slice(&checked.stdout).unwrap_or_else(|_| panic!("{checked:?}"));
    let (subject, digest) = (
        &claims["credentialSubject"],
        &dev.surety("agent digest project/agents/refund").succeeds()["digest"],
    );
    assert_eq!(
        json!([subject["digest"], subject["owner"], subject["environment"]]),
        json!([digest, "Payments team", "development"])
    );
    assert_eq!(
        json!([subject["capabilities"][1]["name"], subject["purposes"][0]["name"]]),
        json!(["payments.refund", "duplicate-charge"])
    );
    let trust = &subject["trust"];
    assert_eq!(
        json!([trust["level"], trust["audit"]["report"], trust["attestation"]["simulated"]]),
        json!([3, Digest::of("the report"), true])
    );
    assert!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() <= 600);

    let gateway = dev.surety("agent identity refund-gateway").succeeds();
    let (signed, _) = text(&gateway["credential"]).rsplit_once('.').unwrap();
    let forged =
        check(&format!("{signed}.{}", text(&identity["credential"]).rsplit('.').next().unwrap()));
    assert!(String::from_utf8_lossy(&forged.stderr).contains("InvalidSignatureError"));

    dev.surety("revoke capability payments.refund --as admin").succeeds();
    let narrower = check(text(&dev.surety("agent identity refund").succeeds()["credential"]));
    assert_eq!(serde_json::from_slice::<Value>(&narrower.stdout).unwrap()["credentialSubject"]["capabilities"].as_array().unwrap().len(), 1);
    dev.surety("revoke agent refund --as admin").succeeds();
    dev.surety("agent identity refund").is_refused(1, "revoked");
    let document = |name: &str| {
        probe(
            &format!("{}/tenants/dev/{name}/did.json", text(&dev.ready["url"])),
            Some(&dev.read(".surety/ca.pem")),
        )
    };
    assert_eq!(document("agents/refund").1["verificationMethod"], json!([]));
    assert_eq!([document("agents/nobody").0, document("tools/nothing").0], [404, 404]);
}

#[test]
fn invariant_1_an_agent_that_no_runtime_attests_gets_no_manifest() {
    let site = Site::installed("");
    site.surety("agent identity refund").is_refused(1, "not_attested");
    site.surety("agent identity nobody").is_refused(1, "not_released");
}

#[test]
fn policy_and_the_registry_see_a_trust_level_that_holds_for_one_digest_and_one_year() {
    let folder = described();
    let rule = format!(
        "context.agent.trust_level >= 3 && context.agent has audit && context.agent.audit.report == \"{}\"",
        Digest::of("the report")
    );
    folder.append(POLICIES, &format!("@id(\"audited\") forbid (principal, action == Action::\"payments.refund\", resource) unless {{ {rule} }};"));
    let dev = Dev::with(folder, "");
    let found = |flags: &[&str]| -> Vec<String> {
        let agents = dev.surety_with("agent list", flags).succeeds()["agents"].take();
        agents
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", text(&it["name"]), it["trust_level"]))
            .collect()
    };
    dev.refund("pay_1", 5, "").succeeds();
    assert_eq!(found(&["--capability", "payments.refund"]), ["refund 3", "refund-gateway 1"]);
    for flags in [["--owner", " payments TEAM"], ["--region", "EU"], ["--trust-level", "2"]] {
        assert_eq!(found(&flags), ["refund 3"]);
    }
    assert!(
        found(&["--capability", "payments.other"]).is_empty()
            && found(&["--region", "us"]).is_empty()
    );

    dev.append("project/agents/refund/prompt.md", "Be brief.");
    let current = dev.read(SETTINGS).lines().last().unwrap().to_owned();
    for audits in [current.clone(), audit(&dev, "'2020-01-31'"), audit(&dev, "2999-01-31")] {
        dev.replace(SETTINGS, dev.read(SETTINGS).lines().last().unwrap(), &audits);
        dev.apply("");
        dev.refund("pay_1", 5, "").is_denied_by("policy_denied", "policy", "audited");
        assert_eq!(found(&["--region", "eu"]), ["refund 2"]);
    }
    dev.append(SETTINGS, "[agents.refnud]");
    assert!(
        dev.surety("policy check project")
            .is_refused(2, "invalid_project")
            .contains("did you mean `refund`")
    );
}

#[test]
fn a_revoked_runtimes_keys_leave_its_agents_documents() {
    let dev = Dev::with(Folder::new(), "");
    dev.refund("pay_1", 5, "").succeeds();
    let keys = || {
        let url = format!("{}/tenants/dev/agents/refund/did.json", text(&dev.ready["url"]));
        probe(&url, Some(&dev.read(".surety/ca.pem"))).1["verificationMethod"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(keys(), 1);
    let ledger = dev.ledger("--as auditor");
    let attestations = ledger.iter().filter(|entry| entry["kind"] == "attestation");
    let mut subjects = attestations.flat_map(|it| it["binding"]["subjects"].as_array().unwrap());
    let own = subjects.find(|it| it["digest"].is_null()).unwrap();
    let key: surety_base::key::PublicKey = serde_json::from_value(own["key"].clone()).unwrap();
    dev.surety(&format!("revoke workload {} --as admin", key.id())).succeeds();
    assert_eq!(keys(), 0);
}
