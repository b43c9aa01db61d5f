//! Vault as a provider, against a real one. It finds the broker's keys by OIDC discovery.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Database, Dev, Folder, Tool, Vault, echo, eventually, text};

const SECRET: &str = Vault::SECRET;

impl Vault {
    fn count(&self, path: &str) -> usize {
        self.ask(Method::GET, &format!("{path}?list=true"), &json!({}))
            .map_or(0, |list| list["data"]["keys"].as_array().unwrap().len())
    }

    fn trust(&self, dev: &Dev) {
        self.write("sys/auth/jwt", json!({"type": "jwt"}));
        self.write("auth/jwt/config", json!({"oidc_discovery_url": dev.ready["url"], "oidc_discovery_ca_pem": dev.read(".surety/ca.pem")}));
        let policy = r#"path "secret/data/crm" { capabilities = ["read"] } path "old/crm" { capabilities = ["read"] } path "database/creds/*" { capabilities = ["read"] }"#;
        self.write("sys/policies/acl/agents", json!({"policy": policy}));
        self.role(json!({}));
    }

    fn role(&self, mut more: Value) {
        let usual = json!({
            "role_type": "jwt", "user_claim": "sub", "bound_audiences": ["vault"], "token_policies": ["agents"], "token_type": "service",
            "bound_claims": {"tenant": "dev", "purpose": "duplicate-charge"},
        });
        usual.as_object().unwrap().iter().for_each(|(name, value)| {
            _ = more.as_object_mut().unwrap().entry(name).or_insert(value.clone())
        });
        self.write("auth/jwt/role/agents", more);
    }

    fn credential(&self, more: &str) -> String {
        format!("{{ kind = 'vault', url = '{}', role = 'agents', {more} }}", self.url)
    }

    /// Has it make users at the database.
    fn manage(&self, database: &Database) {
        self.write("sys/mounts/database", json!({"type": "database"}));
        let url = format!(
            "postgresql://{{{{username}}}}:{{{{password}}}}@127.0.0.1:{}/postgres",
            database.port
        );
        database.query("CREATE ROLE vault LOGIN SUPERUSER PASSWORD 'vault'");
        let config = json!({"plugin_name": "postgresql-database-plugin", "connection_url": url, "allowed_roles": "*", "username": "vault", "password": "vault"});
        self.write("database/config/crm", config);
        let create = r#"CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' IN ROLE reader"#;
        self.write(
            "database/roles/reader",
            json!({"db_name": "crm", "creation_statements": create, "default_ttl": "1h"}),
        );
    }
}

#[test]
fn invariant_7_a_kv_secret_is_read_by_jwt_login_and_its_token_revoked() {
    let (folder, crm) = (Folder::talkative(), Tool::start());
    let Some(vault) = Vault::start(&folder) else { return };
    folder.service(
        "crm",
        &crm.url,
        &vault.credential("path = 'secret/data/crm', field = 'key', send.header = 'X-Key'"),
    );
    folder.action("crm.note", r#"http = { method = "POST", path = "/notes" }"#);
    folder.spy_on("crm.note");
    let dev = Dev::with(folder, "");
    vault.trust(&dev);
    crm.script(echo);
    let runs = dev.spy(json!({}));
    assert_eq!(crm.requests()[0].header("x-key"), SECRET);
    dev.assert_never_shown(&[SECRET], &runs);

    vault.write("sys/mounts/old", json!({"type": "kv"}));
    vault.write("old/crm", json!({"key": "from-version-one", "data": "not this"}));
    dev.apply("--set services.crm.credential.path=old/crm");
    dev.start("crm.note", "", &json!({})).succeeds();
    assert_eq!(crm.requests().pop().unwrap().header("x-key"), "from-version-one");

    let refused = |said: &str| {
        let run = dev.start("crm.note", "", &json!({}));
        assert!(run.fails_its_call("provider_refused").contains(said), "{run:?}");
    };
    dev.apply("--set services.crm.credential.field=other");
    refused("no text in a field `other`");
    dev.apply("--set services.crm.credential.path=secret/data/payroll");
    refused("permission denied");
    vault.role(json!({"token_type": "batch"}));
    refused("batch tokens");
    vault.role(json!({"bound_claims": {"simulated": false}}));
    refused("simulated");
    dev.await_no_leases();
    assert_eq!(
        (vault.count("auth/token/accessors"), dev.entries("lease_end").len(), crm.requests().len()),
        (1, 5, 3)
    );
    dev.assert_receipts_hold();
}

#[test]
fn invariant_4_a_revocation_ends_a_dynamic_secrets_lease() {
    let (folder, crm) = (Folder::talkative(), Tool::start());
    let Some((vault, database)) = Vault::start(&folder).zip(Database::start(&folder)) else {
        return;
    };
    vault.manage(&database);
    // Sent to a service that the test can watch, so that it can try the password itself.
    folder.service(
        "crm",
        &crm.url,
        &vault.credential("path = 'database/creds/reader', field = 'password'"),
    );
    folder.action("crm.note", r#"http = { method = "POST", path = "/notes" }"#);
    folder.service("db", &database.url(), &vault.credential("path = 'database/creds/reader'"));
    folder.action(
        "db.count",
        "sql = { statement = 'SELECT count(*), current_user AS role FROM contacts', one = true }",
    );
    let dev = Dev::with(folder, "");
    vault.trust(&dev);
    let counted = dev.start("db.count", "", &json!({})).succeeds()["output"].take();
    assert!(counted["count"] == 2 && text(&counted["role"]).starts_with("v-"), "{counted}");
    eventually("its user to be dropped", || database.roles().is_empty().then_some(()));

    crm.hold_refunds(true);
    let run = dev.start("crm.note", "--detach", &json!({}));
    let password = eventually("the request", || crm.requests().pop()).token().to_owned();
    let [user] = database.roles().try_into().unwrap();
    assert!(database.sign_in(&user, &password).is_some());
    assert_eq!(vault.count("sys/leases/lookup/database/creds/reader"), 1);
    dev.surety(&format!("revoke run {}", run.id())).succeeds();
    eventually("Vault's lease to end", || {
        (vault.count("sys/leases/lookup/database/creds/reader") == 0).then_some(())
    });
    assert!(database.sign_in(&user, &password).is_none());
    dev.assert_never_shown(&[password], &[dev.show(run.id())]);
}

#[test]
fn a_token_that_vault_will_not_revoke_stays_visible_until_it_is_gone() {
    let (folder, crm) = (Folder::new(), Tool::start());
    let Some(vault) = Vault::start(&folder) else { return };
    folder.service("crm", &crm.url, &vault.credential("path = 'secret/data/crm', field = 'key'"));
    folder.action("crm.note", r#"http = { method = "POST", path = "/notes" }"#);
    let dev = Dev::with(folder, "");
    vault.trust(&dev);
    vault.role(json!({"token_no_default_policy": true}));
    dev.start("crm.note", "", &json!({})).succeeds();
    let lease = eventually("a failed try", || {
        dev.leases("").pop().filter(|lease| !lease["error"].is_null())
    });
    assert!(text(&lease["error"]).contains("permission denied"));
    vault.write("sys/leases/revoke-prefix/auth/jwt", json!({"sync": true}));
    dev.await_no_leases();
}

/// OpenBao does not install here. These are its replies, as its request handling builds them.
#[test]
fn openbaos_reply_for_a_dead_token_ends_the_lease_and_a_policys_denial_does_not() {
    use axum::response::IntoResponse;
    let (folder, crm, bao) = (Folder::new(), Tool::start(), Tool::start());
    let answer_revocations = |error: &'static str| {
        bao.script(move |seen| {
            Some(match seen.target.rsplit('/').next() {
                Some("login") => axum::Json(
                    json!({"auth": {"client_token": "s.0123456789", "lease_duration": 3600}}),
                )
                .into_response(),
                Some("crm") => axum::Json(json!({"data": {"key": SECRET}})).into_response(),
                Some("dynamic") => axum::Json(json!({"lease_id": "kv/dynamic/1", "lease_duration": 15, "data": {"key": SECRET}})).into_response(),
                _ => (axum::http::StatusCode::FORBIDDEN, axum::Json(json!({"errors": [error]})))
                    .into_response(),
            })
        });
    };
    answer_revocations("1 error occurred:\n\t* permission denied\n\n");
    for name in ["crm", "dynamic"] {
        let place = format!("url = '{}', role = 'r', path = 'kv/{name}'", bao.url);
        folder.service(name, &crm.url, &format!("{{ kind = 'vault', {place}, field = 'key' }}"));
        folder.action(&format!("{name}.note"), "http = { method = 'POST', path = '/' }");
    }
    let dev = Dev::with(folder, "");
    dev.start("crm.note", "", &json!({})).succeeds();
    eventually("a failed revocation", || {
        dev.leases("").pop().filter(|it| it["error"].to_string().contains("permission denied"))
    });
    answer_revocations("permission denied");
    dev.await_no_leases();

    // The same reply is given for a live token, whose dynamic secret would still work.
    dev.start("dynamic.note", "", &json!({})).succeeds();
    let lease =
        eventually("a second try", || dev.leases("").pop().filter(|it| it["attempts"] == 2));
    assert!(lease["state"] == "ending" && text(&lease["error"]).contains("suspended"), "{lease}");
    dev.await_no_leases();
}
