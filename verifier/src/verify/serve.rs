//! `surety verify serve`: a verifier over HTTP, with no database and no users.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use surety_attestation::ear::Ear;
use surety_attestation::{
    Code, Evidence, Expected, Refusal, TdxEvidence, Timestamp, TpmEvidence, Verdict, der_items,
    from_hex, nonce_binding,
};
use surety_base::key::SigningKey;
use surety_base::settings::file::read_bytes;
use surety_base::sync::IgnorePoison;
use surety_base::{Bytes, ErrorBody, Fault};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::{write_private, wrong};
use surety_cli::output::Output;
use surety_cli::serving::{listen, until_stopped};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::nonces::{LIFETIME, Nonces};
use super::trust::Checker;

const JWKS_ROUTE: &str = "/.well-known/jwks.json";
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_REQUESTS: usize = 64;
const RESULT_LIFETIME: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to listen, in plain HTTP [default: a free loopback port]
    #[arg(long, default_value = "127.0.0.1:0", hide_default_value = true, value_name = "ADDR")]
    listen: SocketAddr,
    /// The P-256 key that signs results, in PKCS #8. It is made if the file does not exist [default: a new key at each start]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

struct Service {
    checker: Checker,
    at: Option<Timestamp>,
    key: SigningKey,
    nonces: Mutex<Nonces>,
    requests: Semaphore,
}

/// The files of `verify snp`, `tpm`, `azure`, `tdx` and `nitro`, each in base64.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Files {
    report: Option<Bytes>,
    hcl_report: Option<Bytes>,
    certs: Vec<Bytes>,
    crls: Vec<Bytes>,
    quote: Option<Bytes>,
    signature: Bytes,
    ak: Option<Bytes>,
    ak_certs: Vec<Bytes>,
    pcrs: Option<Bytes>,
    event_log: Option<Bytes>,
    td_quote: Option<Bytes>,
    tcb_info: Option<Bytes>,
    qe_identity: Option<Bytes>,
    document: Option<Bytes>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    nonce: Option<String>,
}

type Answer = std::result::Result<Json<Value>, (StatusCode, Json<ErrorBody>)>;
type Reading = std::result::Result<(Evidence, Expected), Refusal>;

pub(super) async fn execute(
    args: Args,
    checker: Checker,
    at: Option<Timestamp>,
    output: Output,
) -> Result<Exit> {
    let key = args
        .key
        .as_deref()
        .map_or_else(|| SigningKey::generate().map_err(Failure::unavailable), load_key)?;
    let keys = key.public().jwks();
    let service = Service {
        checker,
        at,
        key,
        nonces: Mutex::default(),
        requests: Semaphore::new(CONCURRENT_REQUESTS),
    };
    let router = Router::new()
        .route(JWKS_ROUTE, get(Json(keys.clone())))
        .route("/v1/nonces", post(async |service: State<Arc<Service>>| answer(service.new_nonce())))
        .route(
            "/v1/verify/evidence",
            post(async |service: State<Arc<Service>>, request| {
                answer(service.verify(request, own_format).await)
            }),
        )
        .route(
            "/v1/verify/files",
            post(async |service: State<Arc<Service>>, request| {
                answer(service.verify(request, separate_files).await)
            }),
        )
        .with_state(Arc::new(service));
    let listener = listen(args.listen).await?;
    let url = format!("http://{}", listener.local_addr().map_err(Failure::unavailable)?);
    let jwks = format!("{url}{}", JWKS_ROUTE);
    output.result(&json!({"url": url, "jwks": jwks, "keys": keys}), || {
        format!("Verifying at {url}. Results are signed by this key:\n{keys}")
    });
    until_stopped(axum::serve(listener, router).into_future()).await
}

fn load_key(path: &Path) -> Result<SigningKey> {
    if !path.exists() {
        write_private(
            path,
            SigningKey::generate().and_then(|key| key.to_pkcs8()).map_err(wrong(path))?,
        )?;
    }
    let der = der_items(&read_bytes(path).map_err(wrong(path))?).unwrap_or_default().concat();
    SigningKey::from_pkcs8(&der).map_err(|_| wrong(path)("this is not a P-256 key in PKCS #8"))
}

impl Service {
    fn nonces(&self) -> MutexGuard<'_, Nonces> {
        self.nonces.locked()
    }

    fn new_nonce(&self) -> std::result::Result<Value, Refusal> {
        Ok(json!({"nonce": hex::encode(self.nonces().issue()?), "expires_in": LIFETIME.as_secs()}))
    }

    async fn verify(
        &self,
        request: Request,
        read: fn(&[u8], Option<&[u8]>) -> Reading,
    ) -> std::result::Result<Value, Refusal> {
        let invalid = |why: String| Refusal::new(Code::InvalidRequest, why);
        let Query(Parameters { nonce }) =
            Query::try_from_uri(request.uri()).map_err(|error| invalid(error.to_string()))?;
        let nonce = nonce.as_deref().map(from_hex).transpose().map_err(invalid)?;
        let _turn = self.requests.acquire().await;
        let body = timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES))
            .await
            .ok()
            .and_then(|read| read.ok());
        let body = body.ok_or_else(|| {
            Refusal::new(Code::TooLarge, "the request is over 8 MiB, or took over ten seconds")
        })?;
        nonce.iter().try_for_each(|nonce| self.nonces().redeem(nonce))?;

        let now = Timestamp::now();
        let verdict = match read(&body, nonce.as_deref()) {
            Ok((evidence, expected)) => {
                self.checker.judge(evidence, &expected, self.at.unwrap_or(now)).await
            }
            Err(why) => Verdict::unreadable(why),
        };
        // Only for accepted evidence that covers one of our nonces. A result would not show that it was judged at another time.
        let is_current = verdict.fresh && self.at.is_none();
        let signed = verdict.trust.as_ref().zip(nonce.as_deref()).filter(|_| is_current).map(
            |(trust, nonce)| {
                let ear = Ear {
                    trust,
                    identity: None,
                    profile: self.checker.profile,
                    is_conclusive: self.checker.is_conclusive,
                    nonce,
                    issued: now,
                    expires: now + RESULT_LIFETIME,
                };
                ear.sign(&self.key, &self.key.public().thumbprint())
                    .map(Bytes)
                    .map_err(|error| Refusal::new(Code::Unavailable, error))
            },
        );
        let (mut document, ear) = (json!(verdict), json!(signed.transpose()?));
        document.as_object_mut().map(|members| members.insert("ear".to_owned(), ear));
        Ok(document)
    }
}

fn own_format(body: &[u8], nonce: Option<&[u8]>) -> Reading {
    Ok((
        Evidence::from_cbor(body)?,
        nonce.map(|nonce| Expected::binding(&nonce_binding(nonce))).unwrap_or_default(),
    ))
}

/// Here the nonce itself is the report's data and the quote's qualifying data.
fn separate_files(body: &[u8], nonce: Option<&[u8]>) -> Reading {
    let files: Files = serde_json::from_slice(body)
        .map_err(|error| Refusal::new(Code::MalformedEvidence, error))?;
    let joined = |bundles: &[Bytes]| {
        bundles
            .iter()
            .map(|bundle| Ok(der_items(bundle)?.concat()))
            .collect::<std::result::Result<Vec<_>, Refusal>>()
    };
    let [report, hcl_report, key, pcrs, mut event_log, tcb_info, qe_identity, document] = [
        files.report,
        files.hcl_report,
        files.ak,
        files.pcrs,
        files.event_log,
        files.tcb_info,
        files.qe_identity,
        files.document,
    ]
    .map(|file| file.map(|bytes| bytes.0));
    let (mut evidence, mut expected) = (Evidence::default(), Expected::default());
    (evidence.snp_report, evidence.hcl_report, evidence.certificates) =
        (report, hcl_report, joined(&files.certs)?.concat());
    evidence.revocation_lists = joined(&files.crls)?.concat();
    if let Some(quote) = files.quote {
        let tpm = evidence.tpm.insert(TpmEvidence::default());
        (tpm.quote, tpm.signature, tpm.certificates) =
            (quote.0, files.signature.0, joined(&files.ak_certs)?.concat());
        (tpm.key, tpm.pcrs, tpm.event_log) = (key, pcrs, event_log.take());
    }
    if let Some(quote) = files.td_quote {
        let tdx = evidence.tdx.insert(TdxEvidence::default());
        (tdx.quote, tdx.event_log) = (quote.0, event_log);
        (tdx.tcb_info, tdx.qe_identity) = (tcb_info, qe_identity);
    }
    evidence.nitro_document = document;
    expected.trusts_attestation_key = true;
    expected.nonce = nonce.map(<[u8]>::to_vec);
    expected.report_data = expected.nonce.clone();
    Ok((evidence, expected))
}

fn answer(result: std::result::Result<Value, Refusal>) -> Answer {
    result.map(Json).map_err(|error| {
        let status = match (&error.code, error.code.fault()) {
            (Code::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Code::RateLimited, _) => StatusCode::TOO_MANY_REQUESTS,
            (_, Fault::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
            (_, Fault::Invalid) => StatusCode::BAD_REQUEST,
            _ => StatusCode::FORBIDDEN,
        };
        (status, Json(ErrorBody { error }))
    })
}
