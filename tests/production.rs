//! The production form: separate processes, set up from an empty folder.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Dev, Folder, Site, text};

#[test]
fn a_project_is_installed_whole_or_not_at_all() {
    let site = Site::empty("");
    let kinds = |changes: &serde_json::Value| -> Vec<String> {
        changes
            .as_array()
            .unwrap()
            .iter()
            .map(|change| text(&change["change"]).to_owned())
            .collect()
    };
    let rehearsal = site.apply("--dry-run").succeeds();
    assert_eq!(
        (kinds(&rehearsal["changes"]), &rehearsal["applied"]),
        (["added", "added", "released", "released"].map(String::from).into(), &json!(false))
    );
    site.refund("pay_1", 5, "").is_refused(1, "not_released");
    site.apply(&format!("--token {}", site.issuer.token(json!({"sub": "requester"}))))
        .is_refused(1, "missing_role");
    assert!(site.ledger("").is_empty());

    let installed = site.apply("").succeeds();
    assert_eq!(site.apply("").succeeds()["changes"], json!([]));
    let [entry] = site.ledger("").try_into().unwrap();
    assert_eq!(
        (&entry["changes"], &entry["bundle"]),
        (&rehearsal["changes"], &installed["policy_version"])
    );

    // A new release does not land beside a policy that is refused.
    site.append("project/agents/refund/prompt.md", "Be brief.");
    site.write(
        "project/policies/more.cedar",
        r#"forbid (principal, action == Action::"payments.refunds", resource);"#,
    );
    assert!(
        site.apply("").is_refused(2, "invalid_project").contains("did you mean `payments.refund`?")
    );
    assert_eq!(
        site.refund("pay_1", 5, "--detach").succeeds()["digest"],
        entry["changes"][2]["digest"]
    );

    std::fs::rename(
        site.path("project/policies/more.cedar"),
        site.path("project/policies/more.cedar.txt"),
    )
    .unwrap();
    assert!(site.apply("").is_refused(2, "invalid_request").contains("more.cedar.txt"));
    for file in ["more.cedar.txt", "refunds.cedar"] {
        std::fs::remove_file(site.path("project/policies").join(file)).unwrap();
    }
    let changed = site.apply("");
    assert_eq!(kinds(&changed.succeeds()["changes"]), ["removed", "released"]);
}

#[test]
fn a_run_keeps_the_digest_that_it_started_with() {
    let mut site = Site::installed("");
    let before = site.refund("pay_1", 5, "--detach");
    site.append("project/agents/refund/prompt.md", "Be brief.");
    site.surety("agent release project/agents/refund").succeeds();
    site.restart_runtime();
    assert_ne!(site.refund("pay_1", 5, "").succeeds()["digest"], before.json["digest"]);
    assert_eq!(
        site.surety(&format!("runs wait {}", before.id())).succeeds()["digest"],
        before.json["digest"]
    );
}

#[test]
fn a_broker_opens_only_its_own_database_with_its_own_key() {
    let mut site = Site::empty("");
    site.broker = None;
    for file in ["master.key", "broker.toml"] {
        assert_eq!(site.path(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    let again = "broker init --url https://localhost --issuer https://id.example.com --client-id c --admin a --master-key file:other.key";
    assert!(site.surety(again).is_refused(2, "invalid_request").contains("set up already"));
    site.surety("runs list").is_refused(4, "unavailable");

    let key = site.read("master.key");
    site.write("master.key", "ab".repeat(32));
    assert!(
        site.surety("broker serve")
            .is_refused(2, "invalid_request")
            .contains("master key does not open")
    );
    site.replace("broker.toml", "file:master.key", "env:KEY");
    site.folder.variables.push(("KEY", key.to_uppercase()));
    site.replace("broker.toml", "surety.db", "elsewhere.db");
    assert!(
        site.surety("broker serve").is_refused(2, "invalid_request").contains("surety broker init")
    );
    assert!(!site.path("elsewhere.db").exists());
    site.replace("broker.toml", "elsewhere.db", "surety.db");
    site.restart_broker();
    site.surety("runs list").succeeds();
}

#[test]
fn the_issuer_of_dev_is_refused_elsewhere() {
    let (dev, mut site) = (Dev::start(), Site::empty(""));
    let token = text(&dev.ready["tokens"]["admin"]);
    let claims =
        jsonwebtoken::dangerous::insecure_decode_claims::<serde_json::Value>(token).unwrap();
    let table = format!(
        "[issuers.dev]\nurl = {}\naudience = {}\ntenant = \"default\"",
        claims["iss"], claims["aud"]
    );
    site.append("broker.toml", &table);
    site.restart_broker();
    site.surety(&format!("runs list --token {token}")).is_refused(1, "development_issuer");
    site.replace("broker.toml", "staging", "production");
    assert!(
        site.surety("broker serve")
            .is_refused(2, "invalid_project")
            .contains("no plain loopback issuer")
    );
}

#[test]
fn a_stored_token_goes_only_to_its_own_broker() {
    let (site, folder) = (Site::empty(""), Folder::new());
    let _dev = folder.serve("dev project");
    let other = format!("runs list --url {} --ca {}", site.url, site.path("ca.pem").display());
    folder.surety(&other).is_refused(1, "not_signed_in");
    let impostor = format!(
        "runs list --url {} --ca .surety/ca.pem --token {}",
        site.url,
        site.issuer.token(json!({}))
    );
    assert!(folder.surety(&impostor).is_refused(4, "unavailable").contains("certificate"));
}
