//! `surety verify serve`.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use coset::cbor::Value as Cbor;
use serde_json::{Value, json};
use surety_attestation::{Attester, Platform, ear, nonce_binding};
use surety_hw_sim::Simulator;

use crate::harness::{Folder, block_on, text};

#[test]
fn a_nonce_works_once_and_earns_a_signed_result() {
    let (folder, machine) =
        (Folder::new(), Simulator::builder(Platform::SevSnp).measurement([1; 48]).start().unwrap());
    folder.write("profile.toml", machine.profile());
    let serve = || folder.serve("verify serve --profile profile.toml --key result.key --offline");
    let mut server = serve();
    let ready = server.first_line();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let post = |route: &str, body: Vec<u8>| -> Value {
        block_on(async {
            client
                .post(format!("{}{route}", text(&ready["url"])))
                .body(body)
                .send()
                .await?
                .json()
                .await
        })
        .unwrap()
    };
    let new_nonce = || hex::decode(text(&post("/v1/nonces", Vec::new())["nonce"])).unwrap();
    let evidence = |nonce: &[u8]| machine.attest(&nonce_binding(nonce)).unwrap();
    let submit = |nonce: &[u8], made_for: &[u8]| {
        post(
            &format!("/v1/verify/evidence?nonce={}", hex::encode(nonce)),
            evidence(made_for).to_cbor().unwrap(),
        )
    };

    let nonce = new_nonce();
    let verdict = submit(&nonce, &nonce);
    assert!(
        verdict["status"] == "accepted" && verdict["appraised"] == true && verdict["fresh"] == true,
        "{verdict}"
    );
    let [x, y] = ["x", "y"]
        .map(|name| BASE64_URL_SAFE_NO_PAD.decode(text(&ready["keys"]["keys"][0][name])).unwrap());
    let payload = ear::verify_signature(
        &BASE64_STANDARD.decode(text(&verdict["ear"])).unwrap(),
        &[vec![4], x, y].concat(),
        &[],
    )
    .unwrap();
    let claims: Cbor = coset::cbor::from_reader(payload.as_slice()).unwrap();
    assert!(claims.as_map().unwrap().contains(&(10.into(), nonce.clone().into())));

    assert_eq!(submit(&nonce, &nonce)["error"]["code"], "nonce_reused");
    assert_eq!(submit(&[1; 32], &[1; 32])["error"]["code"], "unknown_nonce");
    let second = new_nonce();
    let stale = submit(&second, &nonce);
    assert!(stale["reason"]["code"] == "wrong_nonce" && stale["ear"].is_null());
    assert_eq!(submit(&second, &second)["error"]["code"], "nonce_reused");
    let undated = post("/v1/verify/evidence", evidence(&nonce).to_cbor().unwrap());
    assert!(
        undated["status"] == "accepted" && undated["fresh"] == false && undated["ear"].is_null()
    );
    assert_eq!(
        post("/v1/verify/evidence", b"junk".to_vec())["reason"]["code"],
        "malformed_evidence"
    );

    // With separate files, the nonce itself is the report's data.
    let (third, parts) = (new_nonce(), evidence(b""));
    let mut report = parts.snp_report.unwrap();
    report[0x50..0x90].copy_from_slice(&[third.as_slice(), &[0; 32]].concat());
    let [report, certificates, lists] =
        [machine.sign_report(&report).unwrap(), parts.certificates, parts.revocation_lists]
            .map(|file| BASE64_STANDARD.encode(file));
    let files = json!({"report": report, "certs": [certificates], "crls": [lists]});
    assert!(
        post(
            &format!("/v1/verify/files?nonce={}", hex::encode(third)),
            files.to_string().into_bytes()
        )["ear"]
            .is_string()
    );

    drop(server);
    assert_eq!(serve().first_line()["keys"], ready["keys"]);
}

#[test]
fn a_td_quote_and_a_nitro_document_are_taken_as_separate_files() {
    for platform in [Platform::Tdx, Platform::NitroTpm] {
        let (folder, machine) =
            (Folder::new(), Simulator::builder(platform).seed(1).start().unwrap());
        folder.write("profile.toml", machine.profile());
        let mut server = folder.serve("verify serve --profile profile.toml --offline");
        let url = format!("{}/v1/verify/files", text(&server.first_line()["url"]));
        let (evidence, encode) = (machine.attest(b"").unwrap(), |it| BASE64_STANDARD.encode(it));
        let mut files = match evidence.tdx {
            None => json!({"document": evidence.nitro_document.map(encode)}),
            Some(tdx) => json!({
                "td_quote": encode(tdx.quote),
                "tcb_info": tdx.tcb_info.map(encode),
                "qe_identity": tdx.qe_identity.map(encode),
                "event_log": tdx.event_log.map(encode),
                "certs": [encode(evidence.certificates)],
                "crls": [encode(evidence.revocation_lists)],
            }),
        };
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let post = |files: &Value| -> Value {
            block_on(async { client.post(&url).json(files).send().await?.json().await }).unwrap()
        };
        let verdict = post(&files);
        assert!(
            verdict["appraised"] == true && verdict["claims"]["platform"] == json!(platform),
            "{verdict}"
        );
        files["report"] = encode(vec![0; 1184]).into();
        assert_eq!(post(&files)["reason"]["code"], "malformed_evidence");
    }
}

#[test]
fn a_verdict_as_of_another_time_earns_no_signed_result() {
    let (folder, machine) = (Folder::new(), Simulator::builder(Platform::SevSnp).start().unwrap());
    folder.write("profile.toml", machine.profile());
    let mut server =
        folder.serve("verify serve --profile profile.toml --offline --at 2026-01-01T00:00:00Z");
    let url = server.first_line()["url"].take();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let post = |route: &str, body: Vec<u8>| -> Value {
        let request = client.post(format!("{}{route}", text(&url))).body(body);
        block_on(async { request.send().await?.json().await }).unwrap()
    };
    let nonce = post("/v1/nonces", Vec::new())["nonce"].take();
    let evidence = machine.attest(&nonce_binding(&hex::decode(text(&nonce)).unwrap())).unwrap();
    let verdict =
        post(&format!("/v1/verify/evidence?nonce={}", text(&nonce)), evidence.to_cbor().unwrap());
    assert!(
        verdict["fresh"] == true && verdict["status"] == "accepted" && verdict["ear"].is_null(),
        "{verdict}"
    );
}
