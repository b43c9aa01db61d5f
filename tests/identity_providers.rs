//! Users come from an OIDC issuer.

use std::process::Stdio;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use surety_base::Timestamp;

use crate::harness::{
    Folder, Mcp, OidcProvider, Process, Site, Tool, block_on, browse, eventually, free_port,
    postgres, provided, refund_of, text,
};

fn provider(folder: &Folder, port: u16) -> OidcProvider {
    OidcProvider::start(folder, port, 3600)
}

fn login(folder: &Folder, flags: &str, user: &str, consents: bool) -> Process {
    let login = folder.spawn(folder.command(&format!("login --json {flags}"), &[]));
    browse(&login, user, consents);
    login
}

/// A staging broker for the provider on `port`, and the flags that reach it.
fn broker(folder: &Folder, port: u16, flags: &str) -> (Process, String) {
    let url = format!("https://localhost:{}", free_port());
    let issuer =
        format!("--issuer http://127.0.0.1:{port} --client-id surety-cli --admin first-admin");
    let own = "--config broker/broker.toml --master-key file:keys/master.key --environment staging";
    folder.surety(&format!("broker init --url {url} {issuer} {own} {flags}")).succeeds();
    (
        folder.serve("broker serve --config broker/broker.toml"),
        format!("--url {url} --ca broker/ca.pem"),
    )
}

/// Makes a runtime's settings, and applies the project with its profile.
fn install(folder: &Folder, reach: &str, tool: &Tool) {
    folder
        .surety(&format!("runtime init --config vm/runtime.toml --platform sim-snp {reach}"))
        .succeeds();
    folder.surety("runtime profile --config vm/runtime.toml --out vm.toml").succeeds();
    let apply =
        format!("broker apply project --profile vm.toml --set services.payments.url={}", tool.url);
    assert_eq!(folder.surety(&format!("{apply} --dry-run")).succeeds()["applied"], false);
    assert_eq!(folder.surety(&apply).succeeds()["applied"], true);
}

#[test]
fn from_an_empty_folder_to_a_refund_with_oidc_provider_and_postgres() {
    let Some((_, database)) = provided("SURETY_TEST_NODE").zip(postgres()) else { return };
    let (folder, tool, port) = (Folder::new(), Tool::start(), free_port());
    let _provider = provider(&folder, port);
    let (_broker, reach) = broker(&folder, port, &format!("--database {database}"));

    let account = login(&folder, &reach, "first-admin", true).first_line();
    assert_eq!(
        account,
        json!({"subject": "first-admin", "issuer": "main", "tenant": "default", "roles": ["admin", "support"], "machine": false})
    );
    install(&folder, &reach, &tool);
    let _runtime = folder.serve("runtime serve --config vm/runtime.toml");

    assert_eq!(login(&folder, "", "requester", true).first_line()["roles"], json!(["support"]));
    folder.surety("broker apply project").is_refused(1, "missing_role");
    folder.refund("pay_1", 500, "").succeeds();
    let [refund] = tool.refunds("pay_1").try_into().unwrap();
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(refund.token()).unwrap();
    assert_eq!((&claims["sub"], &claims["environment"]), (&json!("requester"), &json!("staging")));
}

#[test]
fn oidc_providers_access_tokens_are_mapped_and_its_keys_rotate() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let first = provider(&folder, port);
    let api = "https://surety.example.com";
    let flags = format!(
        "--audience {api} --roles-claim /realm_access/roles --set issuers.main.resource={api}"
    );
    let (broker, reach) = broker(&folder, port, &flags);
    drop(broker);
    let mapping =
        "tenant_claim = \"org\"\ntenant_map.bank-42 = \"bank\"\nrole_map.helpdesk = [\"support\"]";
    folder.replace("broker/broker.toml", "tenant = \"default\"", mapping);
    let _broker = folder.serve("broker serve --config broker/broker.toml");

    let account = login(&folder, &reach, "requester", true).first_line();
    assert_eq!(
        (&account["tenant"], &account["roles"]),
        (&json!("bank"), &json!(["support"])),
        "`admin` is not mapped"
    );
    let saved: Value = serde_json::from_str(&folder.read(".config/surety/login.json")).unwrap();
    let with_old_token =
        || folder.surety_with("runs list --token", &[saved["token"].as_str().unwrap()]);
    drop(first);
    with_old_token().succeeds();

    let _second = provider(&folder, port);
    let mut declined = login(&folder, "", "requester", false);
    login(&folder, "", "requester", true).first_line();
    folder.surety("runs list").succeeds();
    assert!(with_old_token().is_refused(1, "invalid_token").contains("no current key"));
    assert!(
        declined.exit_code() == Some(1) && declined.log().contains("access_denied"),
        "{}",
        declined.log()
    );
}

#[test]
fn commands_take_turns_to_refresh_a_login_whose_refresh_token_rotates() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let provider = OidcProvider::start(&folder, port, 12);
    let (_broker, reach) = broker(&folder, port, "");
    login(&folder, &reach, "requester", true).first_line();
    let saved =
        || serde_json::from_str::<Value>(&folder.read(".config/surety/login.json")).unwrap();
    let await_expiry = || {
        let claims: Value =
            jsonwebtoken::dangerous::insecure_decode_claims(saved()["token"].as_str().unwrap())
                .unwrap();
        eventually("the expiry", || {
            (Timestamp::now().unix_seconds() > claims["exp"].as_i64().unwrap()).then_some(())
        });
    };
    let first = saved();
    await_expiry();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| folder.surety("runs list").succeeds())))
    });
    assert_ne!(saved()["token"], first["token"]);
    assert!(provider.events("refresh_token").len() >= 2);

    folder.write(".config/surety/login.json", first.to_string());
    assert!(folder.surety("runs list").is_refused(1, "not_signed_in").contains("invalid_grant"));
}

#[test]
fn a_wrong_token_is_refused_with_its_reason() {
    let site = Site::empty("--roles-claim groups");
    let list = |token: &str| site.surety_with("runs list --token", &[token]);
    let now = Timestamp::now().unix_seconds();
    list(&site.issuer.token(json!({"aud": ["other", "surety"], "groups": "one"}))).succeeds();
    for (changes, why) in [
        (json!({"exp": now - 100}), "expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"nbf": now + 3000}), "not valid yet"),
        (json!({"aud": "payments"}), "audience"),
        (json!({"aud": null}), "`aud`"),
        (json!({"sub": ""}), "`sub`"),
        (json!({"iss": format!("{}/", site.issuer.url)}), "not in the broker's settings"),
        (json!({"_claim_names": {"groups": "src1"}}), "instead of listing them"),
        (json!({"hasgroups": true}), "instead of listing them"),
    ] {
        let refused = list(&site.issuer.token(changes));
        assert!(refused.is_refused(1, "invalid_token").contains(why), "{why}: {refused:?}");
    }

    let (own, admins) =
        (site.issuer.token(json!({"sub": "requester"})), site.issuer.token(json!({})));
    let [[header, _, signature], [_, claims, _]]: [[&str; 3]; 2] =
        [&own, &admins].map(|token| token.split('.').collect::<Vec<_>>().try_into().unwrap());
    for (token, why) in [
        (format!("{header}.{claims}.{signature}"), "no current key"),
        // The headers of `none` and `HS256`.
        (format!("eyJhbGciOiJub25lIn0.{claims}."), "not a signed JWT"),
        (format!("eyJhbGciOiJIUzI1NiJ9.{claims}.{signature}"), "`algorithms`"),
        ("opaque".to_owned(), "not a signed JWT"),
    ] {
        assert!(list(&token).is_refused(1, "invalid_token").contains(why), "{why}");
    }

    site.issuer.rotate();
    let rotated = site.issuer.token(json!({}));
    eventually("the new key", || (list(&rotated).exit == 0).then_some(()));
}

#[test]
fn a_login_goes_through_the_browser_when_asked_although_the_issuer_has_a_device_flow() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let _provider = provider(&folder, port);
    let (_broker, reach) = broker(&folder, port, "");
    let mut login = login(&folder, &format!("{reach} --browser"), "requester", true);
    assert_eq!(login.first_line()["subject"], "requester");
    assert!(login.log().contains("code_challenge="), "{}", login.log());
    folder.surety("runs list").succeeds();
}

/// A broker and a runtime, and the address of their gateway.
fn with_gateway(folder: &Folder, port: u16, tool: &Tool) -> ([Process; 2], String) {
    let (broker, reach) = broker(folder, port, "");
    drop(broker);
    let gateway = format!("127.0.0.1:{}", free_port());
    folder.append("broker/broker.toml", &format!(
        "[issuers.gateway]\nurl = 'http://127.0.0.1:{port}'\ntenant = 'default'\nroles_claim = 'roles'\nclient_id = 'mcp-client'\naudience = 'mcp-client'\nfor_gateways = ['refund-gateway']"
    ));
    let broker = folder.serve("broker serve --config broker/broker.toml");
    login(folder, &reach, "first-admin", true).first_line();
    install(folder, &reach, tool);
    folder.append(
        "vm/runtime.toml",
        &format!("[gateways.refund-gateway]\nurl = 'http://{gateway}'\nlisten = '{gateway}'"),
    );
    ([broker, folder.serve("runtime serve --config vm/runtime.toml")], gateway)
}

fn gateway_login_file(folder: &Folder) -> String {
    let files = std::fs::read_dir(folder.path(".config/surety")).unwrap();
    let mut names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
    let name = names.find(|it| it.starts_with("gateway-login") && it.ends_with(".json"));
    format!(".config/surety/{}", name.unwrap())
}

#[test]
fn a_gateways_login_goes_only_to_the_address_that_it_was_made_for() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, tool, port) = (Folder::new(), Tool::start(), free_port());
    let _provider = provider(&folder, port);
    let ([broker, _runtime], gateway) = with_gateway(&folder, port, &tool);
    let bridge = |url: &str| {
        folder.surety_reading(
            &format!("mcp --gateway {url}"),
            &[],
            &format!("{}\n", Mcp::initialize()),
        )
    };
    let (own, other) = (format!("http://{gateway}/mcp"), Tool::start());
    other.script(|_| {
        Some((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response())
    });
    let others = format!("{}/mcp", other.url);

    let without_address = folder.surety("login --gateway refund-gateway");
    assert!(without_address.is_refused(2, "invalid_request").contains("--gateway-url"));
    assert!(
        folder.surety("login --gateway typo").is_refused(1, "not_signed_in").contains("`typo`")
    );
    login(&folder, &format!("--gateway refund-gateway --gateway-url {own}/"), "requester", true)
        .first_line();
    assert!(
        bridge(&others).is_refused(1, "not_signed_in").contains(&format!("--gateway-url {others}"))
    );
    assert!(other.requests().is_empty());

    login(&folder, &format!("--gateway refund-gateway --gateway-url {others}"), "operator", true)
        .first_line();
    assert!(bridge(&own).succeeds()["result"].is_object());
    assert!(text(&bridge(&others).json["error"]["message"]).contains("refuses your token"));
    assert_eq!(other.requests()[0].claims()["sub"], "operator");

    drop(broker);
    let audience = format!("{own}/by-audience");
    folder.replace(
        "broker/broker.toml",
        "audience = 'mcp-client'",
        &format!("audience = '{audience}'\ntoken = 'id'"),
    );
    let _broker = folder.serve("broker serve --config broker/broker.toml");
    assert_eq!(
        login(&folder, "--gateway refund-gateway", "requester", true).first_line()["gateway_url"],
        audience
    );
}

#[test]
fn commands_that_outlast_a_token_go_on_with_the_next() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, tool, port) = (Folder::new(), Tool::start(), free_port());
    let _provider = OidcProvider::start(&folder, port, 12);
    let (_servers, gateway) = with_gateway(&folder, port, &tool);

    let run = folder.refund("pay_1", 5000, "");
    run.ends("waiting", "approval_required");
    let mut waiter = folder.spawn(folder.command("runs wait --json --timeout 10m", &[run.id()]));
    let flags = format!("--gateway refund-gateway --gateway-url http://{gateway}/mcp");
    login(&folder, &flags, "requester", true).first_line();
    let mut bridge = folder.command(&format!("mcp --gateway http://{gateway}/mcp"), &[]);
    bridge.stdin(Stdio::piped());
    let mut bridge = folder.spawn(bridge);
    bridge.send_line(&Mcp::initialize());
    bridge.send_line(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    bridge.first_line();

    // The gateway's token is the younger one, so both have expired when the gateway refuses it.
    let saved: Value = serde_json::from_str(&folder.read(&gateway_login_file(&folder))).unwrap();
    let first = Mcp {
        url: format!("http://{gateway}/mcp"),
        token: text(&saved["token"]).to_owned(),
        ca: None,
    };
    let is_refused =
        || block_on(first.request("tools/list", json!({})).send()).unwrap().status() == 401;
    assert!(!is_refused());
    // A token is taken for a minute past its expiry, in case clocks differ.
    let pause = || std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(std::iter::repeat_with(pause).take(150).any(|()| is_refused()));

    let call = json!({"name": "payments_refund", "arguments": refund_of("pay_2", 5)});
    bridge.send_line(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}));
    eventually("the refund", || tool.refunds("pay_2").pop());
    assert!(!waiter.has_ended(), "{}", waiter.printed());
    folder.surety(&format!("revoke run {}", run.id())).succeeds();
    assert_eq!(waiter.first_line()["reason"]["code"], "revoked");
}
