//! AWS Nitro: documents from real machines, and each check alone on a simulator's.

use surety_attestation::Platform;
use surety_hw_sim::Fault;

use crate::harness::bench::{Bench, only};
use crate::harness::vectors::cases;
use crate::harness::{Folder, text};

#[test]
fn real_documents_are_accepted_for_three_hours_unless_they_are_in_debug_mode() {
    let (folder, files) = (Folder::new(), [("--document", "document.cbor")]);
    for (kind, case) in ["nitro-tpm", "nitro-enclave"]
        .into_iter()
        .flat_map(|kind| cases(kind).into_iter().map(move |it| (kind, it)))
    {
        let (expected, at) = (&case.expected, case.expected["verify_at_unix"].as_i64().unwrap());
        let nonce = expected["nonce"].as_str().map(|nonce| format!("--nonce {nonce}"));
        let line = format!("nitro --at {at} {}", nonce.as_deref().unwrap_or_default());
        let verdict = case.verify(&folder, &line, &files);
        for name in ["module_id", "pcrs", "nonce", "user_data", "public_key", "debug"] {
            assert_eq!(verdict.json["claims"][name], expected[name], "{name}");
        }
        assert!(text(&expected["module_id"]).starts_with(text(&verdict.json["claims"]["vm_id"])));
        if expected["debug"] == true {
            assert_eq!(verdict.finds("rejected", &["nitro.debug"]), "debug_enabled");
            continue;
        }
        let verdict = verdict.succeeds();
        assert_eq!(
            (text(&verdict["claims"]["platform"]), verdict["fresh"] == true),
            (kind, nonce.is_some())
        );
        assert_eq!(verdict["trust"]["memory_encrypted"], false);
        case.meets_its_own_draft(&folder, &line, &files);
        only(
            case.verify(&folder, &format!("nitro --at {at} --nonce 00"), &files),
            "nitro.nonce",
            "wrong_nonce",
        );
        let late = case.verify(&folder, &format!("nitro --at {}", at + 4 * 3600), &files);
        only(late, "nitro.validity", "invalid_certificate");
    }
}

#[test]
fn whether_a_document_is_genuine_and_acceptable() {
    let (bench, other) = (Bench::new(Platform::NitroTpm), Bench::new(Platform::NitroTpm));
    let changed =
        |change: fn(&mut Vec<u8>)| bench.changed(|it| change(it.nitro_document.as_mut().unwrap()));
    only(changed(|it| it.truncate(900)), "format", "malformed_evidence");
    only(changed(|it| it[200] ^= 1), "nitro.signature", "bad_signature");
    // Its own bundle starts with its root, which adds no trust.
    let others = Bench::evidence_of(&other.machine);
    only(bench.appraise(&others, &bench.machine.profile()), "nitro.chain", "untrusted_root");
    only(bench.faulty(Fault::ExpiredChain), "nitro.validity", "invalid_certificate");
    only(bench.faulty(Fault::StaleNonce), "nitro.nonce", "wrong_nonce");
    only(bench.faulty(Fault::WrongPcr), "nitro.pcrs", "wrong_pcr");
    only(bench.under("vms = [\"i-0", "vms = [\"i-1"), "enrolment", "not_enrolled");
    only(bench.under("\"nitro-tpm\"", "\"nitro-enclave\""), "platform", "wrong_platform");
    changed(|it| it.insert(0, 0xD2)).finds("accepted", &[]);
    for (old, new, fix) in [
        ("sha384.7", "sha384.23", "can reset"),
        ("[[nitro.pcrs]]", "[[nitro.pcrs]]\n[[nitro.pcrs]]", "empty set"),
    ] {
        assert!(bench.under(old, new).is_refused(2, "invalid_project").contains(fix));
    }

    let enclave = Bench::new(Platform::NitroEnclave);
    assert_eq!(
        enclave.faulty(Fault::Debug).finds("rejected", &["nitro.debug", "nitro.pcrs"]),
        "debug_enabled"
    );
}
