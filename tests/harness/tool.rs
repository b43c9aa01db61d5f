//! A payments service that records every request, and answers as the test says.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{THREADS, block_on, eventually, serve};

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

type Script = Arc<dyn Fn(&Seen) -> Option<Response> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Tool {
    pub(crate) url: String,
    state: Arc<State>,
}

struct State {
    seen: Mutex<Vec<Seen>>,
    script: Mutex<Script>,
    holding: watch::Sender<bool>,
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(crate) fn token(&self) -> &str {
        self.header("authorization").strip_prefix("Bearer ").unwrap()
    }

    /// Unverified: `refund.rs` checks a token's signature.
    pub(crate) fn claims(&self) -> Value {
        jsonwebtoken::dangerous::insecure_decode(self.token()).unwrap().claims
    }

    pub(crate) fn is_refund(&self) -> bool {
        self.method == "POST"
    }
}

impl Tool {
    pub(crate) fn start() -> Self {
        let script: Script = Arc::new(|_| None);
        let state = Arc::new(State {
            seen: Mutex::default(),
            script: script.into(),
            holding: watch::Sender::new(false),
        });
        let shared = state.clone();
        Self {
            url: serve(|_| Router::new().fallback(move |request| answer(shared, request))),
            state,
        }
    }

    /// Where `script` gives nothing, the service answers as usual.
    pub(crate) fn script(
        &self,
        script: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static,
    ) {
        *self.state.script.lock().unwrap() = Arc::new(script);
    }

    pub(crate) fn answer_refunds<R: IntoResponse>(
        &self,
        answer: impl Fn(&Seen) -> R + Send + Sync + 'static,
    ) {
        self.script(move |seen| seen.is_refund().then(|| answer(seen).into_response()));
    }

    /// While this is on, refunds are made and their replies held back.
    pub(crate) fn hold_refunds(&self, holding: bool) {
        self.state.holding.send_replace(holding);
    }

    pub(crate) fn requests(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub(crate) fn refunds(&self, payment: &str) -> Vec<Seen> {
        let id = format!("\"{payment}\"");
        self.requests()
            .into_iter()
            .filter(|seen| seen.is_refund() && seen.body.contains(&id))
            .collect()
    }

    pub(crate) fn await_refund(&self, payment: &str) {
        eventually("a refund at the service", || self.refunds(payment).pop());
    }

    /// A reply that breaks off.
    pub(crate) fn broken_reply() -> Response {
        Body::from_stream(stream::iter([Ok("{"), Err("cut")])).into_response()
    }

    pub(crate) fn endless_reply() -> Response {
        Body::from_stream(stream::repeat(Ok::<_, &str>("more"))).into_response()
    }
}

async fn answer(state: Arc<State>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body =
        String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let seen = Seen {
        method: parts.method.to_string(),
        target: parts.uri.to_string(),
        headers: parts.headers,
        body,
    };
    state.seen.lock().unwrap().push(seen.clone());
    if seen.is_refund() {
        state.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
    }
    let script = state.script.lock().unwrap().clone();
    script(&seen).unwrap_or_else(|| match seen.target.strip_prefix("/payments/") {
        Some(id) => Json(json!({"id": id, "amount": 50_000, "currency": "USD"})).into_response(),
        None => Json(json!({"refunded": serde_json::from_str::<Value>(&seen.body).ok()}))
            .into_response(),
    })
}

/// A certificate for 127.0.0.1, its key, and its new CA.
pub(crate) fn loopback_certificate() -> (rcgen::Certificate, rcgen::KeyPair, String) {
    certificate_until(None)
}

fn certificate_until(end: Option<SystemTime>) -> (rcgen::Certificate, rcgen::KeyPair, String) {
    let mut root = rcgen::CertificateParams::default();
    root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    root.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
    let root =
        rcgen::CertifiedIssuer::self_signed(root, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let mut leaf = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    leaf.not_after = end.map_or(leaf.not_after, Into::into);
    (leaf.signed_by(&key, &root).unwrap(), key, root.pem())
}

/// Puts TLS from a new private CA in front of `plain_url`. Returns the new address, and the CA.
pub(crate) fn private_ca(plain_url: impl FnOnce(&str) -> String) -> (String, String) {
    private_ca_until(None, plain_url)
}

/// The same, with a server's certificate that expires at `end`.
pub(crate) fn private_ca_until(
    end: Option<SystemTime>,
    plain_url: impl FnOnce(&str) -> String,
) -> (String, String) {
    let (leaf, key, ca) = certificate_until(end);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![leaf.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let upstream = plain_url(&url).replace("http://", "");
    THREADS.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (accepting, upstream) = (acceptor.accept(socket), upstream.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut accepting.await?,
                    &mut TcpStream::connect(upstream).await?,
                )
                .await
            });
        }
    });
    (url, ca)
}
