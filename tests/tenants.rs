//! What a broker's settings keep apart by default: roles, tenants, and the broker's own network.

use serde_json::{Value, json};

use crate::harness::{SETTINGS, Site, probe, text};

#[test]
fn a_built_in_role_comes_only_from_admins_or_a_role_map() {
    let mut site = Site::empty("");
    let roles = |site: &Site| {
        let client = site.client(
            json!({"sub": "clerk", "roles": ["admin", "auditor", "revocation_reader", "support"]}),
        );
        json!(crate::harness::block_on(client.account()).unwrap().roles)
    };
    assert_eq!(roles(&site), json!(["support"]));
    site.append("broker.toml", "role_map = { auditor = ['auditor'] }");
    site.restart_broker();
    assert_eq!(roles(&site), json!(["auditor"]));
}

#[test]
fn each_further_tenant_has_its_own_issuer_and_webhooks() {
    let mut site = Site::installed("");
    let issuer = format!(
        "url = '{}'\nca = 'issuer.pem'\nroles_claim = 'roles'\nadmins = ['first-admin']",
        site.issuer.url
    );
    // Its name sorts before that of the first.
    site.append(
        "broker.toml",
        &format!("[issuers.other]\n{issuer}\naudience = 'other'\ntenant = 'another'"),
    );
    site.append("broker.toml", "[webhooks.desk]\nurl = 'http://127.0.0.1:1'");
    assert!(site.surety("broker serve").is_refused(2, "invalid_project").contains("set `tenant`"));
    site.append("broker.toml", "tenant = 'default'");
    site.restart_broker();
    site.restart_runtime();
    site.refund("pay_1", 5, "").succeeds();
    let issuer_of_last = |site: &Site| site.tool.requests().pop().unwrap().claims()["iss"].take();
    assert_eq!(issuer_of_last(&site), site.url.as_str());

    let other = site.as_user("first-admin", json!({"aud": "other"}));
    site.replace("runtime.toml", "\"default\"", "\"another\"");
    site.surety("runtime profile --out project/profiles/machine.toml").succeeds();
    site.apply(&other).succeeds();
    site.restart_runtime();
    site.refund("pay_1", 5, &other).succeeds();
    let own = issuer_of_last(&site);
    assert_eq!(own, format!("{}/tenants/another", site.url));
    let (_, discovered) = probe(
        &format!("{}/.well-known/openid-configuration", text(&own)),
        Some(&site.read("ca.pem")),
    );
    assert_eq!(discovered["issuer"], own);

    let key =
        site.surety(&format!("secrets service-key payments {other}")).succeeds()["key"].take();
    let url = format!("{}/.well-known/oauth-authorization-server", site.url);
    let client =
        surety_net::outbound::client(&url.parse().unwrap(), Some(&site.read("ca.pem"))).unwrap();
    let request = client.get(url).bearer_auth(text(&key));
    let metadata: Value =
        crate::harness::block_on(async { request.send().await?.json().await }).unwrap();
    assert_eq!(metadata["issuer"], own);

    // Repeating the lift of an earlier kill switch leaves a later one in force in every tenant.
    site.write("broker.toml", format!("operator_tenant = 'default'\n{}", site.read("broker.toml")));
    site.restart_broker();
    let lift =
        format!("revocations lift {}", text(&site.surety("revoke everything").succeeds()["id"]));
    site.surety(&lift).succeeds();
    site.surety("revoke everything").succeeds();
    site.surety(&lift).succeeds();
    site.refund("pay_2", 5, &other).ends("denied", "revoked");
}

#[test]
fn a_production_broker_needs_an_independent_witness_and_calls_no_local_address() {
    let mut site = Site::empty("");
    site.broker = None;
    let (settings, elsewhere) = (site.read("broker.toml"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(site.path("project"), elsewhere.path().join("link")).unwrap();
    let linked = format!("file = '{}/link/witness.txt'", elsewhere.path().display());
    for witness in ["file = 'witness.txt'", "file = 'project/witness.txt'", &linked, ""] {
        site.write(
            "broker.toml",
            settings.replace("staging", "production").replace("file = \"witness.txt\"", witness),
        );
        assert!(
            site.surety("broker serve").is_refused(2, "invalid_request").contains("`witness.url`")
        );
    }
    site.write("broker.toml", settings);
    site.become_production(elsewhere.path());

    // Each is only checked, in a dry run: nothing connects to it.
    let project = site.read(SETTINGS);
    let check = |site: &Site, host: &str| {
        let policy = format!("policy = {{ api = 'opa', url = 'https://{host}/' }}");
        site.write(SETTINGS, project.replace("audience = \"payments\"", &policy));
        site.apply("--dry-run")
    };
    for host in [
        "127.0.0.1",
        "localhost.",
        "[::ffff:127.0.0.1]",
        "2130706433",
        "0.0.0.0",
        "169.254.7.7",
        "[fe80::7]",
    ] {
        assert!(
            check(&site, host).is_refused(2, "invalid_project").contains("`provider_hosts`"),
            "{host}"
        );
    }
    check(&site, "policy.invalid").succeeds();
    site.replace("broker.toml", "format = 1", "format = 1\nprovider_hosts = ['127.0.0.1']");
    site.restart_broker();
    check(&site, "127.0.0.1").succeeds();
}
