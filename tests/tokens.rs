//! Surety's own tokens, and the standard endpoints about them.

use std::sync::Arc;

use axum::routing::post;
use axum::{Extension, Router};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use surety_client::{Authorized, Environment, PeerCertificate, Secret, Verifier};
use surety_net::outbound;
use surety_protocol::runtime::call::Next;
use surety_runtime::broker::WorkloadClient;

use crate::harness::{
    Applicant, Dev, Folder, Site, Tool, block_on, free_port, loopback_certificate, text,
};

const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

#[test]
fn tokens_and_jwt_svids_verify_by_discovery_in_both_algorithms() {
    let (folder, crm) = (Folder::new(), Tool::start());
    folder.service("crm", &crm.url, "{ kind = 'token' }");
    folder.action("crm.note", "http = { method = 'POST', path = '/notes' }");
    let dev = Dev::with(folder, "");
    let document = |url: &str| serde_json::from_slice::<Value>(&dev.fetch(url)).unwrap();
    let [oauth, oidc] = ["oauth-authorization-server", "openid-configuration"]
        .map(|name| document(&format!("{}/.well-known/{name}", text(&dev.ready["url"]))));
    assert_eq!((&oauth, &oauth["issuer"]), (&oidc, &dev.ready["url"]));
    let keys: JwkSet = serde_json::from_value(document(text(&oauth["jwks_uri"]))).unwrap();
    for (kind, typ, subject) in [
        ("token", "at+jwt", "requester"),
        ("jwt_svid", "JWT", "spiffe://surety.dev.internal/tenant/dev/agent/crm.note/"),
    ] {
        for algorithm in [Algorithm::ES256, Algorithm::RS256] {
            dev.apply(&format!(
                "--set services.crm.credential={{kind='{kind}',algorithm='{algorithm:?}'}}"
            ));
            dev.start("crm.note", "", &json!({})).succeeds();
            let seen = crm.requests().pop().unwrap();
            let header = jsonwebtoken::decode_header(seen.token()).unwrap();
            let mut validation = Validation::new(algorithm);
            validation.set_audience(&["crm"]);
            validation.set_issuer(&[text(&oauth["issuer"])]);
            let key = DecodingKey::from_jwk(keys.find(&header.kid.unwrap()).unwrap()).unwrap();
            let claims: Value =
                jsonwebtoken::decode(seen.token(), &key, &validation).unwrap().claims;
            assert!(
                header.typ.unwrap() == typ && text(&claims["sub"]).starts_with(subject),
                "{claims}"
            );
        }
    }
    assert!(dev.leases("").is_empty());
}

#[test]
fn a_bound_token_passes_only_with_its_workloads_certificate() {
    let (folder, port, (leaf, key, ca)) = (Folder::new(), free_port(), loopback_certificate());
    folder.write("project/crm.pem", &ca);
    folder.service(
        "crm",
        &format!("https://127.0.0.1:{port}"),
        "{ kind = 'token', bound = true }\nca = 'crm.pem'",
    );
    folder.action("crm.note", "http = { method = 'POST', path = '/notes' }");
    let dev = Dev::with(folder, "");
    let service_key =
        Secret::new(text(&dev.surety("secrets service-key crm --as admin").succeeds()["key"]));
    let verifier = Verifier::builder(&dev.broker(), "crm", service_key)
        .environment(Environment::Development)
        .allow_simulated();
    let verifier = block_on(verifier.require_binding().start()).unwrap();

    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        surety_net::tls::certificates(&dev.read(".surety/ca.pem")).unwrap(),
    );
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()
            .unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients);
    let tls = tls.with_single_cert(
        vec![leaf.der().clone()],
        PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
    let tokens = Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = tokens.clone();
    let note = move |request: axum::extract::Request| {
        noted
            .lock()
            .unwrap()
            .push(request.headers()["authorization"].to_str().unwrap().replace("Bearer ", ""));
        async { request }
    };
    let handler = post(async |Extension::<Authorized>(call)| call.subject().to_owned());
    let router = Router::new()
        .route("/notes", handler.layer(verifier.layer("crm.note")))
        .layer(axum::middleware::map_request(note));
    let listener = block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
    block_on(async {
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let stream = acceptor.accept(socket).await.unwrap();
                let peer = stream
                    .get_ref()
                    .1
                    .peer_certificates()
                    .map(|chain| PeerCertificate::from_der(&chain[0]));
                let service = TowerToHyperService::new(
                    peer.into_iter()
                        .fold(router.clone(), |router, peer| router.layer(Extension(peer))),
                );
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
    });

    assert_eq!(dev.start("crm.note", "", &json!({})).succeeds()["output"], "requester");
    let stolen = Secret::new(tokens.lock().unwrap().pop().unwrap());
    for certificate in [None, Some(PeerCertificate::from_der(leaf.der()))] {
        let refused =
            block_on(verifier.verify(&stolen, "crm.note", &json!({}), certificate.as_ref()))
                .unwrap_err();
        assert_eq!(refused.code.as_str(), "wrong_certificate");
    }
    dev.apply("--set services.crm.credential.bound=false");
    assert!(
        dev.start("crm.note", "", &json!({}))
            .fails_its_call("service_error")
            .contains("wrong_certificate")
    );
}

/// A site where the test itself is the workload, and holds a token that it has not used.
struct Holding {
    site: Site,
    workload: WorkloadClient,
    token: String,
}

impl Holding {
    fn start() -> Self {
        let site = Site::installed("--set claim_seconds=600 --set token_seconds=60");
        site.service("crm", "http://127.0.0.1:1", "{ kind = 'token' }\naudience = 'payments'");
        site.apply("").succeeds();
        site.refund("pay_1", 5, "--detach").succeeds();
        let workload = Applicant::new(&site).client();
        let claim = Applicant::claim(&workload).unwrap().unwrap();
        let Next::Send(grant) =
            block_on(workload.call(&Applicant::read(&claim.id, "pay_1"))).unwrap()
        else {
            panic!("no grant")
        };
        Self { token: grant.credential.token().unwrap().expose().to_owned(), site, workload }
    }

    fn key(&self, flags: &str) -> String {
        text(&self.site.surety(&format!("secrets service-key {flags}")).succeeds()["key"])
            .to_owned()
    }

    fn post(
        &self,
        route: &str,
        (key, workload): (Option<&str>, Option<&WorkloadClient>),
        form: &[(&str, &str)],
    ) -> (u16, Value) {
        let (url, ca) = (format!("{}/v1/oauth/{route}", self.site.url), self.site.read("ca.pem"));
        let builder = outbound::Route::Direct.builder(&url.parse().unwrap(), Some(&ca)).unwrap();
        let builder = workload.into_iter().fold(builder, |builder, it| {
            builder.tls_backend_preconfigured(it.tls_to_service(Some(&ca)).unwrap())
        });
        let request = key.into_iter().fold(builder.build().unwrap().post(url), |request, key| {
            request.basic_auth("payments", Some(key.replace('~', "%7E")))
        });
        block_on(async {
            let response = request.form(form).send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap())
        })
    }

    fn is_active(&self, key: &str, token: &str) -> bool {
        let (status, answer) = self.post("introspect", (Some(key), None), &[("token", token)]);
        assert!(
            status == 200 && (answer["jti"].is_string() || answer == json!({"active": false})),
            "{answer}"
        );
        answer["active"] == true
    }
}

#[test]
fn a_service_introspects_and_revokes_its_own_tokens_alone() {
    let it = Holding::start();
    let (old, own, other) = (it.key("payments"), it.key("payments"), it.key("crm"));
    let about = [("token", it.token.as_str())];
    assert!(it.is_active(&old, &it.token) && it.is_active(&own, &it.token));
    assert!(
        !it.is_active(&other, &it.token) && !it.is_active(&own, &it.token.replace(".ey", ".eY"))
    );
    let own = it.key("payments --overlap 0");
    for key in [None, Some(old.as_str())] {
        for route in ["introspect", "revoke"] {
            let (status, answer) = it.post(route, (key, None), &about);
            assert_eq!((status, text(&answer["error"])), (401, "invalid_client"));
        }
    }
    assert_eq!(it.post("revoke", (Some(&other), None), &about).1["error"], "unauthorized_client");
    assert_eq!(it.post("revoke", (Some(&own), None), &[("token", "nonsense")]).0, 200);
    assert!(it.is_active(&own, &it.token));
    assert_eq!(it.post("revoke", (Some(&own), None), &about).0, 200);
    assert!(!it.is_active(&own, &it.token));
    assert_eq!(it.site.surety("revocations feed").succeeds()["events"][0]["scope"], "grant");
}

#[test]
fn invariant_2_a_workload_exchanges_its_token_for_no_more_than_it_had() {
    let it = Holding::start();
    let (key, stranger) = (it.key("payments"), Applicant::new(&it.site).client());
    let exchange = |workload, token: &str, more: (&str, &str)| {
        it.post(
            "token",
            (None, workload),
            &[
                ("grant_type", EXCHANGE),
                ("subject_token_type", ACCESS_TOKEN),
                ("subject_token", token),
                more,
            ],
        )
    };
    let (own, same) = (Some(&it.workload), ("audience", "payments"));
    assert_eq!(exchange(None, &it.token, same).1["error"], "invalid_client");
    assert_eq!(exchange(Some(&stranger), &it.token, same).1["error"], "invalid_request");
    assert_eq!(exchange(own, &it.token, ("audience", "payroll")).1["error"], "invalid_target");
    assert_eq!(
        it.post("token", (None, own), &[("grant_type", "client_credentials")]).1["error"],
        "unsupported_grant_type"
    );

    let (status, answer) = exchange(own, &it.token, same);
    let fresh = text(&answer["access_token"]);
    let [before, after] = [&it.token, fresh]
        .map(|token| jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token).unwrap());
    assert!(
        status == 200
            && before["action_digest"] == after["action_digest"]
            && before["grant"] == after["grant"]
    );
    assert!(it.is_active(&key, fresh) && !it.is_active(&key, &it.token));
    assert_eq!(it.site.ledger("").pop().unwrap()["credential"]["id"], after["jti"]);
    assert_eq!(exchange(own, &it.token, same).1["error"], "invalid_request");
    assert_eq!(it.post("revoke", (None, own), &[("token", fresh)]).0, 200);
    assert_eq!(exchange(own, fresh, same).1["error"], "invalid_request");
}

#[test]
fn the_issuer_can_be_a_public_copy_and_no_user_poses_as_a_workload() {
    let mut site = Site::installed("--set issuer_url=https://id.example/surety/");
    site.restart_runtime();
    site.refund("pay_1", 5, "").succeeds();
    assert_eq!(site.tool.requests()[0].claims()["iss"], "https://id.example/surety");
    let poser = site.issuer.token(json!({"sub": "spiffe://surety.internal/tenant/other/runtime"}));
    site.surety(&format!("runs list --token {poser}")).is_refused(1, "invalid_token");
}

#[test]
fn service_keys_that_are_issued_at_once_all_work() {
    for flags in crate::harness::each_database() {
        let dev = Dev::with(Folder::new(), &flags);
        let issue =
            || dev.surety("secrets service-key payments --as admin").succeeds()["key"].take();
        let keys = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(issue)).map(|it| it.join().unwrap())
        });
        for key in keys {
            dev.surety(&format!("revocations feed --token {}", text(&key))).succeeds();
        }
    }
}
