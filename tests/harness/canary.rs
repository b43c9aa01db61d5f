//! Looking for a secret in every place that Surety writes to.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Dev, Folder, Guest, Ran, Seen, text};

/// The whole request, three ways. A body that mentions `fail` gets it as an error.
pub(crate) fn echo(seen: &Seen) -> Option<Response> {
    let headers =
        seen.headers.iter().map(|(name, value)| format!(" {name}: {}", value.to_str().unwrap()));
    let plain: String = [seen.target.clone()].into_iter().chain(headers).collect();
    let escaped: String = plain.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let status = if seen.body.contains("fail") { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Some((status, Json(json!([plain, BASE64_STANDARD.encode(&plain), escaped]))).into_response())
}

impl Folder {
    /// With every log line on.
    pub(crate) fn talkative() -> Self {
        let mut folder = Self::new();
        folder.variables.push(("SURETY_LOG", "trace".into()));
        folder
    }

    /// An agent `spy` that makes the call, and then outputs all of its memory that the host has written to.
    pub(crate) fn spy_on(&self, capability: &str) {
        let dump = "(i32.store (i32.const 0) (i32.const 0)) (i32.store (i32.const 4) (i32.const 0x40000)) (i32.store (i32.const 8) (i32.const 0x8000))";
        self.agent("spy", Guest::default().call_with_input(capability).then(dump));
    }
}

impl Dev {
    /// Runs `spy` against a service that echoes, to success and to failure.
    pub(crate) fn spy(&self, mut input: Value) -> [Ran; 2] {
        let made = self.start("spy", "", &input);
        input["note"] = "fail".into();
        let runs = [made, self.start("spy", "", &input)];
        for run in &runs {
            assert!(text(&run.json["output"]).contains("[credential removed]"), "{run:?}");
        }
        assert_eq!((runs[0].outcomes(), runs[1].outcomes()), (vec!["done"], vec!["service_error"]));
        runs
    }

    /// The ledger's private parts hold all that the journal does.
    #[track_caller]
    pub(crate) fn assert_never_shown(&self, secrets: &[impl AsRef<str>], runs: &[Ran]) {
        let metrics = self.fetch(&format!("{}/metrics", super::text(&self.ready["url"])));
        let metrics = String::from_utf8(metrics).unwrap();
        assert!(secrets.iter().all(|secret| !metrics.contains(secret.as_ref())), "{metrics}");
        let file = |name| {
            String::from_utf8_lossy(&std::fs::read(self.path(".surety").join(name)).unwrap())
                .into_owned()
        };
        let listed = ["secrets list", "leases list"]
            .map(|command| self.surety(&format!("{command} --as admin")).succeeds());
        let places = [
            ("the runs", format!("{runs:?}")),
            ("the listings", json!(listed).to_string()),
            ("the ledger", json!(self.ledger("--as auditor")).to_string()),
            ("the log", self.process.log()),
            ("the database", file("surety.db") + &file("surety.db-wal")),
        ];
        assert!(!secrets.is_empty());
        for secret in secrets {
            let secret = secret.as_ref().rsplit('.').next().unwrap();
            assert!(secret.len() >= 12, "{secret}");
            let escaped: String = secret.bytes().map(|byte| format!("%{byte:02x}")).collect();
            let encoded =
                (0..3).map(|skip| BASE64_STANDARD.encode(&secret.as_bytes()[skip..][..9]));
            for spelling in [secret.to_owned(), escaped].into_iter().chain(encoded) {
                for (name, place) in &places {
                    assert!(!place.contains(&spelling), "{name} shows {secret} as {spelling}");
                }
            }
        }
    }
}
