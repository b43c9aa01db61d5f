//! What a tool server refuses. The Rust layer, and the SDKs under FastAPI and Express, meet the same tests.

use std::process::Command;

use axum::Router;
use axum::routing::{get, post};
use serde_json::{Value, json};
use surety_client::{BrokerAddress, Environment, Risk, Secret, Verifier};

use crate::harness::{
    Dev, Folder, Process, Relay, block_on, eventually, loopback_certificate, provided, refund_of,
    serve, text,
};
use crate::sdks;

#[derive(Clone, Copy)]
struct Settings {
    environment: Environment,
    simulated: bool,
    staleness: u64,
}

const USUAL: Settings =
    Settings { environment: Environment::Development, simulated: true, staleness: 600 };

struct Server {
    url: String,
    /// Its way to the broker.
    relay: Relay,
    _process: Option<Process>,
}

type Start = fn(&Dev, Settings) -> Server;

fn service_key(dev: &Dev) -> String {
    text(&dev.surety("secrets service-key payments --as admin").succeeds()["key"]).to_owned()
}

fn rust(dev: &Dev, settings: Settings) -> Server {
    let relay = Relay::to(text(&dev.ready["url"]));
    let broker = BrokerAddress::new(&relay.url, &dev.read(".surety/ca.pem")).unwrap();
    let builder = Verifier::builder(&broker, "payments", Secret::new(service_key(dev)))
        .environment(settings.environment);
    let builder = builder.max_staleness(std::time::Duration::from_secs(settings.staleness));
    let verifier =
        block_on(if settings.simulated { builder.allow_simulated() } else { builder }.start())
            .unwrap();
    let router = Router::new()
        .route(
            "/payments/{id}",
            get("{}").layer(verifier.layer("payments.get").with_path("/payments/{id}")),
        )
        .route(
            "/refunds",
            post(async |body: String| body).layer(verifier.layer("payments.refund")),
        );
    Server { url: serve(|_| router), relay, _process: None }
}

fn python(dev: &Dev, settings: Settings) -> Server {
    example(dev, settings, sdks::python("examples/tool-server/server.py"))
}

fn typescript(dev: &Dev, settings: Settings) -> Server {
    example(dev, settings, sdks::node(dev, "examples/tool-server/server.mjs"))
}

fn example(dev: &Dev, settings: Settings, mut command: Command) -> Server {
    let relay = Relay::to(text(&dev.ready["url"]));
    command.args([
        "--port",
        "0",
        "--environment",
        settings.environment.as_str(),
        "--max-staleness",
        &settings.staleness.to_string(),
    ]);
    command.args(settings.simulated.then_some("--allow-simulated"));
    command
        .env("SURETY_URL", &relay.url)
        .env("SURETY_CA", dev.path(".surety/ca.pem"))
        .env("SURETY_SERVICE_KEY", service_key(dev));
    let mut process = dev.spawn(command);
    Server { url: text(&process.first_line()["url"]).to_owned(), relay, _process: Some(process) }
}

impl Server {
    /// The status, and the code of any refusal.
    fn send(&self, path: &str, token: &str, body: Option<String>) -> String {
        let (client, url) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), format!("{}{path}", self.url));
        let request = body.map_or(client.get(&url), |body| client.post(&url).body(body));
        block_on(async {
            let response = request.bearer_auth(token).send().await.unwrap();
            let status = response.status().as_u16();
            format!(
                "{status} {}",
                response.json::<Value>().await.unwrap()["error"]["code"]
                    .as_str()
                    .unwrap_or("passed")
            )
        })
    }

    fn refund(&self, token: &str, payment: &str, amount: u64) -> String {
        self.send("/refunds", token, Some(refund_of(payment, amount).to_string()))
    }
}

/// Its tokens go to a service that checks nothing, from which the tests take them.
fn dev() -> Dev {
    Dev::with(Folder::new(), "--set broker.token_seconds=60")
}

/// The run's id, and the tokens of its lookup and its refund.
fn tokens(dev: &Dev, payment: &str) -> (String, String, String) {
    let run = dev.refund(payment, 5, "");
    let [.., lookup, refund] = &dev.tool.requests()[..] else { panic!("{run:?}") };
    (run.id().to_owned(), lookup.token().to_owned(), refund.token().to_owned())
}

fn a_token_passes_once_and_only_for_its_own_audience_and_action(start: Start) {
    let dev = dev();
    let server = start(&dev, USUAL);
    let (staging, hardware) = (
        start(&dev, Settings { environment: Environment::Staging, ..USUAL }),
        start(&dev, Settings { simulated: false, ..USUAL }),
    );
    let (_, lookup, refund) = tokens(&dev, "pay_1");
    assert_eq!(staging.refund(&refund, "pay_1", 5), "401 wrong_audience");
    assert_eq!(hardware.refund(&refund, "pay_1", 5), "401 simulated_evidence");
    for (token, payment, amount) in
        [(&refund, "pay_1", 6), (&refund, "pay_2", 5), (&lookup, "pay_1", 5)]
    {
        assert_eq!(server.refund(token, payment, amount), "403 wrong_action");
    }
    for path in ["/payments/pay_2", "/payments/pay_1?expand=card"] {
        assert_eq!(server.send(path, &lookup, None), "403 wrong_action");
    }
    let (signed, _) = refund.rsplit_once('.').unwrap();
    let forged = format!("{signed}.{}", lookup.rsplit('.').next().unwrap());
    for token in [&forged, text(&dev.ready["tokens"]["admin"]), "nonsense"] {
        assert_eq!(server.refund(token, "pay_1", 5), "401 invalid_token");
    }
    let moved = r#"{"payment_id": "pay_1", "amount": 5}"#.to_owned();
    assert_eq!(server.send("/refunds?currency=USD", &refund, Some(moved)), "403 wrong_action");
    // Each of these is the allowed call to one parser, and something else to another.
    for amount in
        [r#"9, "amount": 5"#, "5.00000000000000000001", r#"5, "__proto__": {"x": 1}"#, "5}"]
    {
        let body = format!(r#"{{"payment_id": "pay_1", "currency": "USD", "amount": {amount}}}"#);
        assert_eq!(server.send("/refunds", &refund, Some(body)), "403 wrong_action", "{amount}");
    }
    assert_eq!(server.send("/refunds", &refund, Some("[".repeat(100_000))), "403 wrong_action");
    assert_eq!(server.send("/refunds", &refund, Some(" ".repeat((8 << 20) + 1))), "413 too_large");
    assert_eq!(server.send("/payments/pay%5F1", &lookup, None), "200 passed");
    let respelled = r#"{ "payment_id": "pay_1", "currency": "\u0055SD", "amount": 5 }"#;
    assert_eq!(server.send("/refunds", &refund, Some(respelled.to_owned())), "200 passed");
    assert_eq!(server.refund(&refund, "pay_1", 5), "401 token_replayed");
    // A new process has forgotten that, and so asks.
    assert_eq!(start(&dev, USUAL).refund(&refund, "pay_1", 5), "401 revoked");

    for (change, refusal) in [
        ("audience=payroll", "401 wrong_audience"),
        ("credential.kind=jwt_svid", "401 invalid_token"),
    ] {
        dev.apply(&format!("--set services.payments.{change}"));
        assert_eq!(server.refund(&tokens(&dev, "pay_3").2, "pay_3", 5), refusal);
    }
    dev.apply("--set services.payments.credential={kind='token',algorithm='RS256'}");
    assert_eq!(server.refund(&tokens(&dev, "pay_4").2, "pay_4", 5), "200 passed");
    let (tls, ca) = crate::harness::private_ca(|_| dev.tool.url.clone());
    dev.write("project/tls.pem", ca);
    dev.apply(&format!("--set services.payments.url={tls} --set services.payments.ca=tls.pem --set services.payments.credential={{kind='token',bound=true}}"));
    assert_eq!(server.refund(&tokens(&dev, "pay_5").2, "pay_5", 5), "401 wrong_certificate");
}

fn revocations_bite_and_a_stale_feed_fails_closed(start: Start) {
    let dev = dev();
    let (server, wary) = (start(&dev, USUAL), start(&dev, Settings { staleness: 2, ..USUAL }));
    for scope in ["run", "capability"] {
        let (run, _, token) = tokens(&dev, "pay_1");
        let made = dev
            .surety(&format!(
                "revoke {scope} {} --as admin",
                if scope == "run" { &run } else { "payments.refund" }
            ))
            .succeeds();
        eventually("the revocation to arrive", || {
            (server.refund(&token, "pay_1", 5) == "401 revoked").then_some(())
        });
        dev.surety(&format!("revocations lift {} --as admin", text(&made["id"])));
        assert_eq!(server.refund(&token, "pay_1", 5), "401 revoked");
    }

    let (_, lookup, _) = tokens(&dev, "pay_2");
    [&server, &wary].iter().for_each(|it| it.relay.set_down(true));
    assert_eq!(server.send("/payments/pay_2", &lookup, None), "200 passed");
    eventually("the feed to go stale", || {
        (wary.send("/payments/other", &lookup, None) == "503 unavailable").then_some(())
    });
    assert_eq!(wary.send("/payments/pay_2", &lookup, None), "503 unavailable");
    wary.relay.set_down(false);
    eventually("the feed to come back", || {
        (wary.send("/payments/pay_2", &lookup, None) == "200 passed").then_some(())
    });
}

fn high_risk_is_checked_online(start: Start) {
    let dev = dev();
    let server = start(&dev, USUAL);
    dev.tool.hold_refunds(true);
    let run = dev.refund("pay_1", 20_000, "");
    dev.decide("approve", &run, "--as manager").succeeds();
    dev.tool.await_refund("pay_1");
    let token = dev.tool.refunds("pay_1")[0].token().to_owned();
    assert_eq!(server.refund(&token, "pay_1", 20_000), "200 passed");
    server.relay.set_down(true);
    assert_eq!(server.refund(&token, "pay_1", 20_000), "503 unavailable");
    server.relay.set_down(false);
    dev.tool.hold_refunds(false);
    dev.end_of(run.id()).succeeds();
    assert_eq!(server.refund(&token, "pay_1", 20_000), "401 revoked");
}

fn signing_keys_rotate_with_no_refusal(start: Start) {
    let dev = dev();
    let server = start(&dev, USUAL);
    let mut payments = (0..).map(|number| format!("pay_{number}"));
    let mut signer = || {
        let payment = payments.next().unwrap();
        let (.., token) = tokens(&dev, &payment);
        assert_eq!(server.refund(&token, &payment, 5), "200 passed");
        jsonwebtoken::decode_header(&token).unwrap().kid
    };
    let first = signer();
    dev.surety("broker keys rotate-signing --after 5s --config .surety/broker.toml").succeeds();
    eventually("the next key to sign", || (signer() != first).then_some(()));
}

fn an_expired_token_is_refused(start: Start) {
    let dev = Dev::with(Folder::new(), "--set broker.token_seconds=3");
    let server = start(&dev, USUAL);
    let (.., token) = tokens(&dev, "pay_1");
    eventually("the token to expire", || {
        (server.refund(&token, "pay_1", 6) == "401 invalid_token").then_some(())
    });
}

macro_rules! in_each_language {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn in_rust() {
                super::$test(super::rust);
            }

            #[test]
            fn in_python() {
                super::provided("SURETY_TEST_SDK").into_iter().for_each(|_| super::$test(super::python));
            }

            #[test]
            fn in_typescript() {
                super::provided("SURETY_TEST_SDK").into_iter().for_each(|_| super::$test(super::typescript));
            }
        }
    )*};
}

in_each_language!(
    a_token_passes_once_and_only_for_its_own_audience_and_action,
    revocations_bite_and_a_stale_feed_fails_closed,
    high_risk_is_checked_online,
    an_expired_token_is_refused,
    signing_keys_rotate_with_no_refusal
);

#[test]
fn invariant_3_another_tenants_token_is_refused_though_its_audience_matches() {
    let mut site = crate::harness::Site::empty("");
    site.replace(
        "broker.toml",
        "tenant = \"default\"",
        "tenant_claim = 'org'\ntenant_map = { a = 'default', b = 'other' }",
    );
    site.restart_broker();
    let [first, second] = ["a", "b"].map(|org| site.as_user("first-admin", json!({"org": org})));
    site.surety("runtime init --platform sim-snp").succeeds();
    site.surety("runtime profile --out project/profiles/machine.toml").succeeds();
    [&first, &second].iter().for_each(|admin| _ = site.apply(admin).succeeds());
    site.restart_runtime();
    let key =
        site.surety(&format!("secrets service-key payments {second}")).succeeds()["key"].take();
    let broker = BrokerAddress::new(&site.url, &site.read("ca.pem")).unwrap();
    let verifier = Verifier::builder(&broker, "payments", Secret::new(text(&key)))
        .environment(Environment::Staging)
        .allow_simulated();
    let verifier = block_on(verifier.start()).unwrap();
    site.refund("pay_1", 5, &first).succeeds();
    let token = Secret::new(site.tool.refunds("pay_1")[0].token());
    let refused =
        block_on(verifier.verify(&token, "payments.refund", &refund_of("pay_1", 5), None))
            .unwrap_err();
    assert_eq!(refused.to_string(), "invalid_token: the token is refused: another issuer made it");
}

#[test]
fn a_layer_can_read_the_query_and_ask_about_every_token() {
    let dev = dev();
    let relay = Relay::to(text(&dev.ready["url"]));
    let broker = BrokerAddress::new(&relay.url, &dev.read(".surety/ca.pem")).unwrap();
    let builder = Verifier::builder(&broker, "payments", Secret::new(service_key(&dev)))
        .environment(Environment::Development)
        .allow_simulated();
    let verifier = block_on(builder.online_from(Risk::R2).start()).unwrap();
    let router = Router::new()
        .route("/payment", get("{}").layer(verifier.layer("payments.get").with_query(["id"])))
        .route("/refunds", post("{}").layer(verifier.layer("payments.refund")));
    let server = Server { url: serve(|_| router), relay, _process: None };

    let (_, lookup, refund) = tokens(&dev, "pay_1");
    for query in ["", "?id=pay_2", "?id=pay_1&id=pay_2", "?id=pay_1&expand=card"] {
        assert_eq!(server.send(&format!("/payment{query}"), &lookup, None), "403 wrong_action");
    }
    assert_eq!(server.send("/payment?id=pay%5F1", &lookup, None), "200 passed");
    // Both calls have ended, which only the broker knows, and it is asked about the refund alone.
    assert_eq!(server.refund(&refund, "pay_1", 5), "401 revoked");
}

#[test]
fn the_packages_read_part_of_a_segment_and_an_integer_from_the_address() {
    let Some(_) = provided("SURETY_TEST_SDK") else { return };
    let folder = Folder::new();
    let arguments = "arguments = { type = 'object', required = ['month', 'limit'], properties = { month.type = 'string', limit.type = 'integer' } }";
    let http =
        "http = { method = 'GET', path = '/statements/{month}.json', query.limit = '{limit}' }";
    folder.action("payments.statement", &format!("effect = 'read'\n{http}\n{arguments}"));
    let dev = Dev::with(folder, "--set broker.token_seconds=60");
    for server in [python(&dev, USUAL), typescript(&dev, USUAL)] {
        dev.start("payments.statement", "", &json!({"month": "März", "limit": 5})).succeeds();
        let sent = dev.tool.requests().pop().unwrap();
        for limit in ["6", "05", "5.0", "5&limit=6", "5&expand=card"] {
            assert_eq!(
                server.send(&sent.target.replace("=5", &format!("={limit}")), sent.token(), None),
                "403 wrong_action",
                "{limit}"
            );
        }
        assert_eq!(server.send(&sent.target, sent.token(), None), "200 passed");
    }
}

#[test]
fn the_packages_pass_a_bound_token_only_with_its_workloads_certificate() {
    let Some(_) = provided("SURETY_TEST_SDK") else { return };
    let (folder, (leaf, key, ca)) = (Folder::new(), loopback_certificate());
    folder.write("tls.pem", leaf.pem());
    folder.write("tls.key", key.serialize_pem());
    folder.write("project/tls.pem", ca);
    for name in ["own", "other"] {
        folder.action(
            &format!("payments.{name}"),
            &format!("http = {{ method = 'POST', path = '/{name}' }}"),
        );
    }
    let dev = Dev::with(folder, "");
    for mut command in [
        sdks::python("tests/programs/bound_server.py"),
        sdks::node(&dev, "tests/node/bound-server.mjs"),
    ] {
        command.current_dir(dev.path(""));
        let server = example(&dev, USUAL, command);
        let call = |capability: &str, bound: bool| {
            dev.apply(&format!("--set services.payments.url={} --set services.payments.ca=tls.pem --set services.payments.credential={{kind='token',bound={bound}}}", server.url));
            dev.start(capability, "", &json!({}))
        };
        assert_eq!(call("payments.own", true).succeeds()["output"], "requester");
        for (capability, bound) in [("payments.other", true), ("payments.own", false)] {
            assert!(
                call(capability, bound)
                    .fails_its_call("service_error")
                    .contains("wrong_certificate")
            );
        }
    }
}
