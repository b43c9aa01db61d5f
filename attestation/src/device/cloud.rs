//! What a cloud serves for its vTPMs: Azure's VCEKs and TD quotes, and Google's intermediates. The verifier checks all of it.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde_json::json;
use surety_base::causes;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;

use super::Failure;
use crate::x509::{self, der_items};

pub(super) const METADATA_SERVICE: &str = "http://169.254.169.254";
const TD_REPORT_LENGTH: usize = 1024;
const MAX_REPLY_BYTES: usize = 64 << 10;
const MAX_ISSUERS: usize = 3;
/// A verifier can do without a certificate, and not without a quote.
const CERTIFICATE_TIMEOUT: Duration = Duration::from_secs(3);
const QUOTE_TIMEOUT: Duration = Duration::from_secs(20);

/// The VCEK and its chain, as concatenated DER.
pub(super) fn azure_certificates(service: &str) -> Result<Vec<u8>, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        vcek_cert: String,
        certificate_chain: String,
    }
    let url = format!("{service}/metadata/THIM/amd/certification");
    let reply = fetch(|it| it.get(url).header("Metadata", "true").timeout(CERTIFICATE_TIMEOUT))?;
    let Reply { vcek_cert, certificate_chain } = serde_json::from_slice(&reply)?;
    Ok(x509::certificates_in(format!("{vcek_cert}\n{certificate_chain}").as_bytes()))
}

/// Only the host's quoting enclave can turn a TD report into a quote.
pub(super) fn azure_td_quote(service: &str, padded_report: &[u8]) -> Result<Vec<u8>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        quote: String,
    }
    let report = padded_report.get(..TD_REPORT_LENGTH).ok_or("the TD report is truncated")?;
    let (url, body) = (
        format!("{service}/acc/tdquote"),
        json!({"report": BASE64_URL_SAFE_NO_PAD.encode(report)}),
    );
    let reply =
        fetch(|it| it.post(url).header("Metadata", "true").json(&body).timeout(QUOTE_TIMEOUT))?;
    let Reply { quote } = serde_json::from_slice(&reply)?;
    Ok(BASE64_URL_SAFE_NO_PAD.decode(quote.trim_end_matches('='))?)
}

/// The certificates above `leaf`, as far as each names the address of its issuer and that answers. A root is left out.
pub(super) fn intermediates(leaf: &[u8]) -> Vec<u8> {
    let issuer_of = |der: &Vec<u8>| {
        let url = issuers_url(der)?;
        let reply = fetch(|it| it.get(url).timeout(CERTIFICATE_TIMEOUT)).ok()?;
        let issuer = der_items(&reply).ok()?.into_iter().next()?;
        x509::parse(&issuer).is_ok_and(|it| it.subject() != it.issuer()).then_some(issuer)
    };
    let chain = std::iter::successors(issuer_of(&leaf.to_vec()), issuer_of);
    chain.take(MAX_ISSUERS).flatten().collect()
}

fn issuers_url(der: &[u8]) -> Option<String> {
    let certificate = x509::parse(der).ok()?;
    let access = certificate.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::AuthorityInfoAccess(access) => Some(access),
        _ => None,
    })?;
    access.iter().find_map(|it| match it.access_location {
        GeneralName::URI(url) if it.access_method == OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS => {
            url.starts_with("http://").then(|| url.to_owned())
        }
        _ => None,
    })
}

/// On a thread of its own, since an attester's caller may or may not be in an async runtime.
fn fetch(request: impl FnOnce(&Client) -> RequestBuilder) -> Result<Vec<u8>, Failure> {
    let client =
        Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let request = request(&client.build()?);
    let read = async {
        let failed = |error: reqwest::Error| causes(&error);
        let mut response =
            request.send().await.and_then(|it| it.error_for_status()).map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend(chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err("the reply is over 64 KiB".into());
            }
        }
        Ok(body)
    };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(read);
    std::thread::Builder::new().spawn(run)?.join().map_err(|_| "the request crashed")?
}
