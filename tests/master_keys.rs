//! The master key in a real Vault, in SoftHSM and in moto's KMS.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Site, Vault, block_on, eventually, free_port, provided, serve, text};

/// The key opens the database at a start and in a rotation, and no file of the broker's holds a master key.
fn assert_serves_with(site: &mut Site, source: &str) {
    site.restart_runtime();
    site.refund("pay_1", 5, "").succeeds();
    site.change_master_key(source);
    std::fs::remove_file(site.path("master.key")).unwrap();
    site.keys("rotate-root").succeeds();
    site.refund("pay_1", 5, "").succeeds();
    site.restart_broker();
    site.refund("pay_1", 5, "").succeeds();
}

/// With `old` replaced by `new` in its settings.
fn refusal_at_start(site: &Site, (old, new): (&str, &str), exit: i32) -> String {
    site.write("other.toml", site.read("broker.toml"));
    site.replace("other.toml", old, new);
    let code = if exit == 4 { "unavailable" } else { "invalid_request" };
    site.surety("broker serve --config other.toml").is_refused(exit, code).to_owned()
}

#[test]
fn vault_keeps_the_master_key_and_its_outage_stops_only_starts_and_rotations() {
    let mut site = Site::installed("");
    let Some(vault) = Vault::start(&site) else { return };
    let source = vault.transit_key(&site, &["encrypt"]);
    let refused = site.keys(&format!("add-master {source}"));
    assert!(refused.is_refused(2, "invalid_request").contains("permission denied"));
    vault.transit_key(&site, &["encrypt", "decrypt"]);
    assert_serves_with(&mut site, &source);

    vault.write("sys/seal", json!({}));
    site.refund("pay_2", 5, "").succeeds();
    site.becomes("ready");
    for command in ["broker keys rotate-root", "broker serve"] {
        let why = site.surety(command).is_refused(4, "unavailable").to_owned();
        assert!(why.contains("master key's service") && why.contains("sealed"), "{why}");
    }
    vault.unseal();

    // Vault's own rotation, after which only its newest version decrypts.
    vault.write("transit/keys/surety/rotate", json!({}));
    site.keys("rotate-root").succeeds();
    vault.write("transit/keys/surety/config", json!({"min_decryption_version": 2}));
    site.restart_broker();
    site.refund("pay_2", 5, "").succeeds();

    site.write("root.token", "root");
    vault.write("transit/keys/other", json!({}));
    vault.write("transit/keys/other/rotate", json!({}));
    let other = ("surety?token=file:vault", "other?token=file:root");
    assert!(refusal_at_start(&site, other, 2).contains("does not open this database"));
}

#[test]
fn a_broker_that_cannot_read_a_new_root_key_holds_up_the_rotation_and_serves_on() {
    let mut site = Site::installed("");
    site.restart_runtime();
    site.keys("add-master file:next.key").succeeds();
    assert!(site.keys("rotate-root").is_refused(1, "wrong_state").contains("retire-masters"));
    site.write("next.toml", site.read("broker.toml").replace("master.key", "next.key"));
    site.keys("retire-masters --config next.toml").succeeds();
    let held_up = site.keys("rotate-root --config next.toml");
    assert!(held_up.is_refused(1, "wrong_state").contains("has been retired"), "{held_up:?}");
    site.refund("pay_1", 5, "").succeeds();

    // One that was stopped could not object, so it refuses calls until it has the key.
    let broker = site.broker.as_ref().unwrap();
    let database = rusqlite::Connection::open(site.path("surety.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE; DELETE FROM laggards").unwrap();
    broker.signal("STOP");
    database.execute_batch("COMMIT").unwrap();
    site.keys("rotate-root --config next.toml").succeeds();
    broker.signal("CONT");
    site.becomes("unavailable");
    site.refund("pay_2", 5, "").is_refused(4, "unavailable");
    site.write("broker.toml", site.read("next.toml"));
    site.becomes("ready");
    site.refund("pay_2", 5, "").succeeds();

    // The failure came twice a second, and is logged once and then counted.
    let mut broker = site.broker.take().unwrap();
    broker.signal("TERM");
    broker.exit_code();
    let log = broker.log();
    let lines: Vec<_> =
        log.lines().filter(|it| it.contains("ERROR this broker has not been able")).collect();
    assert!(!lines[0].contains("repeated=") && lines.len() > 1, "{log}");
    assert!(lines[1..].iter().all(|it| it.contains(" repeated=")), "{log}");
}

#[test]
fn a_pkcs11_token_keeps_the_master_key() {
    let Some(module) = provided("SURETY_TEST_SOFTHSM") else { return };
    let mut site = Site::installed("");
    let settings = site.path("softhsm.conf").display().to_string();
    site.write("softhsm.conf", format!("directories.tokendir = {}", site.path("tokens").display()));
    let script = format!(
        "mkdir tokens; softhsm2-util --init-token --free --label 'Bank HSM' --pin 135790 --so-pin 246800
         for label in surety other; do
             pkcs11-tool --module {module} --login --pin 135790 --keygen --key-type AES:32 --sensitive --label $label
         done"
    );
    let made = Command::new("sh")
        .args(["-ec", &script])
        .env("SOFTHSM2_CONF", &settings)
        .current_dir(site.path(""))
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    site.folder.variables.push(("SOFTHSM2_CONF", settings));
    site.restart_broker();
    site.write("pin", "135790\r\n");
    assert_serves_with(
        &mut site,
        &format!("pkcs11:token=Bank%20HSM;object=surety?module-path={module}&pin-source=file:pin"),
    );

    site.write("wrong-pin", "000000");
    for (change, why) in [
        (("file:pin", "file:wrong-pin"), "PIN of the token `Bank HSM` is wrong"),
        (("object=surety", "object=absent"), "0 secret keys labelled `absent`"),
        (("object=surety", "object=other"), "may not be this database's master key"),
        (("libsofthsm2", "libnothing"), "libnothing"),
    ] {
        let said = refusal_at_start(&site, change, 2);
        assert!(said.contains(why), "{said}");
    }
    std::fs::rename(site.path("tokens"), site.path("removed")).unwrap();
    std::fs::create_dir(site.path("tokens")).unwrap();
    site.refund("pay_2", 5, "").succeeds();
    assert!(
        site.surety("broker serve").is_refused(4, "unavailable").contains("no token `Bank HSM`")
    );
    std::fs::rename(site.path("removed"), site.path("tokens")).unwrap();
    site.restart_broker();
    site.refund("pay_2", 5, "").succeeds();
}

#[test]
fn aws_kms_keeps_the_master_key() {
    let Some(python) = provided("SURETY_TEST_PYTHON") else { return };
    let (mut site, port) = (Site::installed(""), free_port());
    let mut command = Command::new(format!("{python}/moto_server"));
    command
        .args(["-H", "127.0.0.1", "-p", &port.to_string()])
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let (_moto, url) = (site.spawn(command), format!("http://127.0.0.1:{port}"));
    eventually("moto to start", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    let script = r#"import boto3, json, sys
aws = boto3.Session("x", "x", region_name="eu-west-1")
kms, iam = (aws.client(name, endpoint_url=sys.argv[1]) for name in ["kms", "iam"])
iam.create_user(UserName="broker")
policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": ["kms:Encrypt", "kms:Decrypt"], "Resource": "*"}]}
iam.put_user_policy(UserName="broker", PolicyName="master", PolicyDocument=json.dumps(policy))
print(json.dumps({"arn": kms.create_key()["KeyMetadata"]["Arn"], **iam.create_access_key(UserName="broker")["AccessKey"]}, default=str))"#;
    let made = Command::new(format!("{python}/python"))
        .args(["-c", script, &url])
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .output()
        .unwrap();
    let made: Value = serde_json::from_slice(&made.stdout).unwrap_or_else(|_| panic!("{made:?}"));
    let source = format!("aws-kms:{}?endpoint={url}", text(&made["arn"]));
    let add = format!("add-master {source}");
    assert!(site.keys(&add).is_refused(2, "invalid_request").contains("no AWS credentials"));

    // As a pod gets its role.
    let own = site.folder.variables.len();
    site.write("identity.jwt", "a.b.c");
    site.folder.variables.extend([
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "identity.jwt".to_owned()),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/broker".to_owned()),
        ("AWS_ENDPOINT_URL", url.clone()),
    ]);
    site.keys(&add).succeeds();

    // From here on moto checks each signature, and the user's policy.
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let check = http
        .request(Method::POST, format!("{url}/moto-api/reset-auth"))
        .header("content-type", "text/plain")
        .body("0");
    block_on(async { check.send().await?.error_for_status() }).unwrap();
    site.folder.variables.truncate(own);
    site.folder.variables.extend([
        ("AWS_ACCESS_KEY_ID", text(&made["AccessKeyId"]).to_owned()),
        ("AWS_SECRET_ACCESS_KEY", text(&made["SecretAccessKey"]).to_owned()),
    ]);
    site.restart_broker();
    assert_serves_with(&mut site, &source);
    assert!(
        refusal_at_start(&site, (&url, "http://127.0.0.1:1"), 4).contains("master key's service")
    );
    site.folder.variables.push(("AWS_SECRET_ACCESS_KEY", "another".to_owned()));
    assert!(site.surety("broker serve").is_refused(2, "invalid_request").contains("403"));
}

#[test]
fn invariant_7_a_key_service_that_echoes_its_request_shows_no_token_and_no_key() {
    let (mut site, bodies) = (Site::empty(""), Arc::<Mutex<Vec<Value>>>::default());
    let seen = bodies.clone();
    let echo = async move |headers: HeaderMap, body: String| {
        seen.lock().unwrap().push(body.parse().unwrap());
        let token = headers.get("x-amz-security-token").unwrap_or(&headers["authorization"]);
        let said = format!("echo {body} {}", token.to_str().unwrap());
        (StatusCode::FORBIDDEN, json!({"errors": [said], "message": said}).to_string())
    };
    let url = serve(|_| axum::Router::new().fallback(echo));
    let names = ["VAULT_TOKEN", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    site.folder.variables.extend(names.map(|name| (name, format!("canary-{name}"))));
    let kms = format!("aws-kms:arn:aws:kms:r:1:key/a?endpoint={url}");
    for (source, member) in
        [(format!("vault:{url}/v1/transit/keys/a"), "plaintext"), (kms, "Plaintext")]
    {
        let (refused, body) =
            (site.keys(&format!("add-master {source}")), bodies.lock().unwrap().pop().unwrap());
        let said = refused.is_refused(2, "invalid_request");
        assert!(
            said.contains("echo")
                && !said.contains("canary")
                && !said.contains(text(&body[member])),
            "{said}"
        );
    }
}

#[test]
fn a_master_key_that_is_misspelt_is_refused_with_the_cause_and_without_its_secret() {
    let site = Site::empty("");
    for (source, why) in [
        ("hunter2", "`pkcs11:`, `vault:` or `aws-kms:`"),
        ("vault:https://127.0.0.1:1/transit/surety", "/v1/transit/keys/surety"),
        ("vault:http://vault.invalid/v1/transit/keys/a", "https://"),
        ("vault:https://127.0.0.1:1/v1/transit/keys/a?token=hunter2", "`env:NAME`"),
        ("vault:https://127.0.0.1:1/v1/transit/keys/a?tokn=hunter2", "`tokn` is not an option"),
        ("vault:https://127.0.0.1:1/v1/transit/keys/a", "`env:VAULT_TOKEN` is empty"),
        ("pkcs11:token=a;object=b?module-path=c&pin-value=hunter2", "pin-source"),
        ("pkcs11:token=a?module-path=c&pin-source=env:PIN", "no `object`"),
        (
            "pkcs11:token=a;object=b?pin-source=env:PIN&module-path=c;pin-value=hunter2",
            "pin-source",
        ),
        ("vault:https://hunter2@127.0.0.1:1/v1/transit/keys/a", "no user or password"),
        ("file:~/next.key", "`~`"),
        ("aws-kms:alias/surety", "ARN"),
    ] {
        let refused = site.keys(&format!("add-master {source}"));
        let said = refused.is_refused(2, "invalid_request");
        assert!(said.contains(why) && !said.contains("hunter2"), "{said}");
    }
}
