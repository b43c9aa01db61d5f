//! The library on evidence from real machines, and on standard vectors.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../../tests/harness/provided.rs"]
mod provided;
#[path = "../../tests/harness/vectors.rs"]
mod vectors;

use coset::cbor::Value as Cbor;
use coset::{CoseSign1, TaggedCborSerializable};
use serde_json::Value;
use surety_attestation::ear::Ear;
use surety_attestation::{
    Digest, Evidence, Expected, Profile, Roots, TdxEvidence, Timestamp, TpmEvidence, Verifier,
    der_items, to_pem, verify,
};
use surety_base::key::SigningKey;
use vectors::{Case, cases};

/// Flips a bit in every `stride`th byte of one part, from `first` on.
fn assert_flips_are_refused(
    good: &Evidence,
    at: &Value,
    (first, stride): (usize, usize),
    part: fn(&mut Evidence) -> &mut [u8],
) {
    let (roots, at) =
        (Roots::built_in(), Timestamp::from_unix_seconds(at.as_i64().unwrap_or_default()));
    verify(good, &roots, at).unwrap();
    for offset in (first % stride..part(&mut good.clone()).len()).step_by(stride) {
        let mut changed = good.clone();
        part(&mut changed)[offset] ^= 1 << (offset % 8);
        assert!(verify(&changed, &roots, at).is_err(), "byte {offset:#x}");
    }
}

#[test]
fn flipping_any_signed_byte_is_refused() {
    let quote_of = |case: &Case| {
        let mut tpm = TpmEvidence::default();
        (tpm.quote, tpm.signature, tpm.key) =
            (case.read("quote.bin"), case.read("signature.bin"), Some(case.read("ak.pub")));
        tpm
    };
    let certificates_of = |case: &Case| {
        ["vcek.der", "vlek.der", "ask.pem"]
            .into_iter()
            .filter(|name| case.folder.join(name).exists())
            .flat_map(|name| der_items(&case.read(name)).unwrap().concat())
            .collect()
    };
    // The reports share the offsets between them.
    let reports = cases("snp");
    for (index, case) in reports.iter().enumerate() {
        let (mut evidence, at) = (Evidence::default(), &case.expected["verify_at_unix"]);
        (evidence.snp_report, evidence.certificates) =
            (Some(case.read("report.bin")), certificates_of(case));
        assert_flips_are_refused(&evidence, at, (index, reports.len()), |it| {
            it.snp_report.as_mut().unwrap()
        });
        assert_flips_are_refused(&evidence, at, (index, reports.len()), |it| &mut it.certificates);
    }
    for case in cases("tpm-quote") {
        let mut evidence = Evidence::default();
        evidence.tpm = Some(quote_of(&case));
        assert_flips_are_refused(&evidence, &Value::Null, (0, 1), |it| {
            &mut it.tpm.as_mut().unwrap().quote
        });
        assert_flips_are_refused(&evidence, &Value::Null, (0, 1), |it| {
            &mut it.tpm.as_mut().unwrap().signature
        });
    }
    let azure = cases("azure-snp-vtpm");
    for (index, case) in azure.iter().enumerate() {
        let mut evidence = Evidence::default();
        let unpadded = 32 + 1184 + 20 + case.read("runtime-data.json").len();
        (evidence.hcl_report, evidence.certificates) =
            (Some(case.read("hcl-report.bin")[..unpadded].to_vec()), certificates_of(case));
        let at = &case.expected["snp"]["verify_at_unix"];
        assert_flips_are_refused(&evidence, at, (index, azure.len()), |it| {
            &mut it.hcl_report.as_mut().unwrap()[32 + 1184 + 20..]
        });
    }
}

#[test]
fn flipping_any_signed_byte_of_a_td_quote_or_its_collateral_is_refused() {
    let mut all = cases("tdx");
    all.retain(|it| it.expected["result"] == "accept" && it.expected["tcb_status"].is_string());
    for (index, case) in all.iter().enumerate() {
        let (mut evidence, at) = (Evidence::default(), &case.expected["verify_at_unix"]);
        let tdx = evidence.tdx.insert(TdxEvidence::default());
        tdx.quote = case.read("quote.bin");
        (tdx.tcb_info, tdx.qe_identity) =
            (Some(case.read("tcb-info.json")), Some(case.read("qe-identity.json")));
        evidence.certificates = case.read("tcb-info-issuer-chain.pem");
        // The quotes share the offsets between them.
        let offsets = (index, all.len());
        assert_flips_are_refused(&evidence, at, offsets, |it| {
            let quote = &mut it.tdx.as_mut().unwrap().quote;
            let certificates = quote.windows(10).position(|it| it == b"-----BEGIN").unwrap();
            &mut quote[..certificates]
        });
        assert_flips_in_the_chain_are_refused(&evidence, at, offsets);
        assert_flips_are_refused(&evidence, at, offsets, |it| {
            signed_part(&mut it.tdx.as_mut().unwrap().tcb_info)
        });
        assert_flips_are_refused(&evidence, at, offsets, |it| {
            signed_part(&mut it.tdx.as_mut().unwrap().qe_identity)
        });
    }
}

/// The quote holds its chain as PEM, whose line breaks no one signs. So each bit is flipped in the DER of the PCK
/// certificate or its issuer, which is then written back.
fn assert_flips_in_the_chain_are_refused(
    good: &Evidence,
    at: &Value,
    (first, stride): (usize, usize),
) {
    let (roots, at) = (Roots::built_in(), Timestamp::from_unix_seconds(at.as_i64().unwrap()));
    let quote = &good.tdx.as_ref().unwrap().quote;
    let mut start = quote.windows(10).position(|it| it == b"-----BEGIN").unwrap();
    let pem: Vec<_> = quote[start..].iter().copied().take_while(|it| *it != 0).collect();
    for der in &der_items(&pem).unwrap()[..2] {
        let text = to_pem("CERTIFICATE", der);
        assert!(quote[start..].starts_with(text.as_bytes()));
        for offset in (first..der.len()).step_by(stride) {
            let (mut der, mut changed) = (der.clone(), good.clone());
            der[offset] ^= 1 << (offset % 8);
            let place = &mut changed.tdx.as_mut().unwrap().quote[start..start + text.len()];
            place.copy_from_slice(to_pem("CERTIFICATE", &der).as_bytes());
            assert!(verify(&changed, &roots, at).is_err(), "byte {offset:#x}");
        }
        start += text.len();
    }
}

fn signed_part(document: &mut Option<Vec<u8>>) -> &mut [u8] {
    let document = document.as_mut().unwrap();
    let end = document.windows(12).position(|it| it == b",\"signature\"").unwrap();
    &mut document[..end]
}

#[test]
fn flipping_any_byte_of_a_nitro_document_is_refused() {
    let all: Vec<_> = ["nitro-tpm", "nitro-enclave"].into_iter().flat_map(cases).collect();
    for (index, case) in all.iter().enumerate() {
        let (mut evidence, at) = (Evidence::default(), &case.expected["verify_at_unix"]);
        evidence.nitro_document = Some(case.read("document.cbor"));
        assert_flips_are_refused(&evidence, at, (index, all.len()), |it| {
            it.nitro_document.as_mut().unwrap()
        });
    }
}

#[test]
fn a_result_is_affirming_only_under_a_profile_that_pins_the_machine_and_allows_no_debugging() {
    for case in cases("snp").iter().filter(|it| it.folder.ends_with("genoa-v5-oak")) {
        let at = Timestamp::from_unix_seconds(case.expected["verify_at_unix"].as_i64().unwrap());
        let mut evidence = Evidence::default();
        (evidence.snp_report, evidence.certificates) =
            (Some(case.read("report.bin")), case.read("vcek.der"));
        let draft = Profile::draft(&verify(&evidence, &Roots::built_in(), at).unwrap()).unwrap();
        for (old, new, status) in [
            ("", "", 2),
            ("policy_may_allow = [", "policy_may_allow = [\"debug\", ", 32),
            ("measurements =", "measurements = \"any\" #", 32),
        ] {
            let profile = Profile::parse("profile", &draft.replacen(old, new, 1)).unwrap();
            let verifier = Verifier::new(Roots::built_in()).with_profile(profile.clone());
            let result = Ear {
                trust: &verifier.judge(&evidence, &Expected::default(), at).trust.unwrap(),
                identity: None,
                profile: Some(Digest::of(&draft)),
                is_conclusive: profile.is_conclusive(),
                nonce: b"a nonce",
                issued: at,
                expires: at,
            };
            let signed = result.sign(&SigningKey::generate().unwrap(), "key").unwrap();
            let payload = CoseSign1::from_tagged_slice(&signed).unwrap().payload.unwrap();
            let member = |map: &Cbor, label: Cbor| {
                map.as_map().unwrap().iter().find(|it| it.0 == label).unwrap().1.clone()
            };
            let submodules = member(&coset::cbor::from_reader(&*payload).unwrap(), 266.into());
            assert_eq!(
                member(&member(&submodules, "sev-snp".into()), 1000.into()),
                status.into(),
                "{new}"
            );
        }
    }
}

#[test]
fn cose_signatures() {
    for case in cases("cose") {
        let key = hex::decode(format!(
            "04{}{}",
            case.json("key.json")["x"].as_str().unwrap(),
            case.json("key.json")["y"].as_str().unwrap()
        ))
        .unwrap();
        let external = hex::decode(case.expected["external_aad"].as_str().unwrap()).unwrap();
        let payload =
            surety_attestation::ear::verify_signature(&case.read("message.cbor"), &key, &external)
                .ok()
                .map(hex::encode);
        assert_eq!(
            payload.as_deref(),
            case.expected["payload"].as_str().filter(|_| case.expected["result"] == "accept"),
            "{:?}",
            case.folder
        );
    }
}

#[test]
fn a_broker_may_have_ruled_out_a_host_before_an_attack_was_known_but_never_without_measurements() {
    for case in cases("snp").iter().filter(|it| it.folder.ends_with("milan-v4-gcp")) {
        let at = Timestamp::from_unix_seconds(case.expected["verify_at_unix"].as_i64().unwrap());
        let mut evidence = Evidence::default();
        (evidence.snp_report, evidence.certificates) =
            (Some(case.read("report.bin")), case.read("vcek.der"));
        let genuine = verify(&evidence, &Roots::built_in(), at).unwrap();
        let (tenant, configuration) = ("default".parse().unwrap(), Digest::of(""));
        for is_measured in [true, false] {
            let draft = Profile::draft(&genuine).unwrap();
            let text = format!(
                "tenants = ['default']\nconfigurations = ['{configuration}']\n{draft}measures_runtime = {is_measured}"
            );
            let profile = Profile::parse("", &text).unwrap();
            let appraised =
                profile.reappraise(genuine.clone(), &tenant, configuration, false).unwrap();
            let mut stated = appraised.trust().clone();
            assert!(stated.host_trusted && appraised.is_consistent_with(&stated));
            stated.host_trusted = false;
            assert_eq!(appraised.is_consistent_with(&stated), is_measured);
            stated.measurement.clear();
            assert!(!appraised.is_consistent_with(&stated));
        }
    }
}
