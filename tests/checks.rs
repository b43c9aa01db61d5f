//! Each check of `surety verify`, with evidence on which it alone fails.

use serde_json::json;
use surety_attestation::{Attester, Platform, to_pem};
use surety_hw_sim::Fault;

use crate::harness::Folder;
use crate::harness::bench::{Bench, NONCE, only};

#[test]
fn whether_an_snp_report_is_genuine() {
    let (bench, other) = (Bench::new(Platform::SevSnp), Bench::new(Platform::SevSnp));
    only(bench.changed(|it| it.snp_report = None), "format", "malformed_evidence");
    only(
        bench.changed(|it| it.snp_report.as_mut().unwrap().truncate(1183)),
        "snp.format",
        "malformed_evidence",
    );
    only(
        bench.changed(|it| it.certificates = b"\x30\x00".to_vec()),
        "snp.certificate",
        "malformed_evidence",
    );
    only(
        bench.appraise(&Bench::evidence_of(&other.machine), &bench.machine.profile()),
        "snp.chain",
        "untrusted_root",
    );
    only(
        bench.changed(|it| *it.certificates.last_mut().unwrap() ^= 1),
        "snp.chain",
        "bad_signature",
    );
    only(bench.faulty(Fault::ExpiredChain), "snp.validity", "invalid_certificate");
    only(bench.faulty(Fault::RevokedChain), "snp.revocation", "revoked");
    only(
        bench.changed(|it| it.snp_report.as_mut().unwrap()[0x29F] ^= 1),
        "snp.signature",
        "bad_signature",
    );
    only(bench.signed(0x48, &[4]), "snp.signer", "invalid_certificate");
    only(bench.signed(0x186, &[25]), "snp.certified_tcb", "invalid_certificate");
    only(bench.signed(0x1A0, &[1; 8]), "snp.chip_id", "invalid_certificate");
    only(bench.signed(0x189, &[0x11]), "snp.product", "invalid_certificate");

    // A masked chip id, another stepping, and a version 2 report with no CPUID are all sound.
    for (offset, bytes) in [(0x1A0, [0; 64].as_slice()), (0x18A, &[2]), (0, &[2])] {
        bench.signed(offset, bytes).finds("accepted", &[]);
    }
    let newer = bench.resigned(0, &[6]);
    let refused = bench.appraise(&newer, &bench.machine.profile());
    assert!(
        refused.finds("unsupported", &["snp.version"]) == "unsupported_evidence"
            && refused.json["reason"].to_string().contains("version 6")
    );
    bench
        .appraise(&newer, &bench.profile_with("vmpl = 0", "vmpl = 0\nextra_versions = [6]"))
        .finds("accepted", &[]);
    bench.verify(&newer, "", "--root roots.pem --accept-version 6").finds("accepted", &[]);
    bench
        .verify(&newer, &bench.machine.profile(), "--profile profile.toml --accept-version 6")
        .finds("unsupported", &["snp.extra_version"]);
}

#[test]
fn whether_an_snp_report_is_acceptable() {
    let (bench, other) = (Bench::new(Platform::SevSnp), Bench::new(Platform::SevSnp));
    let good = Bench::evidence_of(&bench.machine);
    only(bench.faulty(Fault::Debug), "snp.debug", "debug_enabled");
    only(bench.faulty(Fault::StaleNonce), "snp.report_data", "wrong_nonce");
    only(bench.faulty(Fault::OldTcb), "snp.minimum_tcb", "tcb_too_old");
    for committed_or_launch in [0x1E6, 0x1F6] {
        // A newer microcode makes up for nothing.
        only(bench.signed(committed_or_launch, &[23, 255]), "snp.minimum_tcb", "tcb_too_old");
    }
    only(bench.signed(0x0A, &[0x07]), "snp.guest_policy", "guest_policy");
    let migratable = bench.resigned(0x0A, &[0x07]);
    only(bench.verify(&migratable, "", "--root roots.pem"), "snp.guest_policy", "guest_policy");
    only(bench.under("[\"smt\"]", "[]"), "snp.guest_policy", "guest_policy");
    only(
        bench.under("vmpl = 0", "vmpl = 0\npolicy_must_require = [\"single_socket\"]"),
        "snp.guest_policy",
        "guest_policy",
    );
    only(bench.signed(0x30, &[1]), "snp.vmpl", "guest_policy");
    only(bench.signed(0x90, &[1]), "snp.measurement", "wrong_measurement");
    only(bench.signed(0xC0, &[1]), "snp.host_data", "wrong_host_data");
    only(
        bench.verify(&good, "", &format!("--root roots.pem --measurement {}", "cd".repeat(48))),
        "measurement",
        "wrong_measurement",
    );
    only(
        bench.under("chips = [", &format!("chips = [\"{}\"] #", "ef".repeat(64))),
        "enrolment",
        "not_enrolled",
    );
    only(
        bench.verify(
            &good,
            &Bench::new(Platform::Azure).machine.profile(),
            "--profile profile.toml --root roots.pem",
        ),
        "platform",
        "wrong_platform",
    );
    let foreign_root = bench.profile_with(&bench.machine.roots(), &other.machine.roots());
    only(
        bench.verify(&good, &foreign_root, "--profile profile.toml --root roots.pem"),
        "root",
        "untrusted_root",
    );

    only(
        bench.verify(&good, "", &format!("--root roots.pem --strict --nonce {NONCE}")),
        "strict.profile",
        "not_appraised",
    );
    only(
        bench.verify(&good, &bench.machine.profile(), "--profile profile.toml --strict"),
        "strict.freshness",
        "wrong_nonce",
    );
    let strictly = format!("--profile profile.toml --strict --nonce {NONCE}");
    bench.verify(&good, &bench.machine.profile(), &strictly).finds("accepted", &[]);
    let mut unlisted = good.clone();
    unlisted.revocation_lists.clear();
    bench.appraise(&unlisted, &bench.machine.profile()).finds("unavailable", &[]);
    let lenient = bench.profile_with("\"required\"", "\"any\"");
    assert!(
        bench.appraise(&unlisted, &lenient).succeeds()["unproven"].to_string().contains("revoked")
    );
    bench.verify(&unlisted, &lenient, &strictly).finds("unavailable", &[]);
}

#[test]
fn whether_a_quote_is_genuine() {
    let (bench, other) = (Bench::new(Platform::Tpm), Bench::new(Platform::Tpm));
    let resigned = |offset: usize| {
        bench.changed_quote(|it| {
            it.quote[offset] ^= 1;
            it.signature = bench.machine.sign_quote(&it.quote).unwrap();
        })
    };
    // The magic value, and the type.
    only(resigned(0), "tpm.format", "malformed_evidence");
    only(resigned(5), "tpm.format", "malformed_evidence");
    only(bench.changed_quote(|it| it.quote[80] ^= 1), "tpm.signature", "bad_signature");
    only(bench.faulty(Fault::UnrestrictedAk), "tpm.key_attributes", "unrestricted_key");
    for (byte, attribute) in [(7, 0x02), (5, 0x04)] {
        only(
            bench.changed_quote(|it| it.key.as_mut().unwrap()[byte] ^= attribute),
            "tpm.key_attributes",
            "unrestricted_key",
        );
    }
    only(
        bench.changed_quote(|it| it.pcrs.as_mut().unwrap()[500] ^= 1),
        "tpm.pcr_digest",
        "pcr_mismatch",
    );
    only(
        bench.changed_quote(|it| it.pcrs = Some(b"{}".to_vec())),
        "tpm.pcr_digest",
        "pcr_mismatch",
    );
    let others = Bench::evidence_of(&other.machine).tpm.unwrap();
    only(
        bench.changed_quote(|it| it.certificates = others.certificates.clone()),
        "tpm.certificate",
        "invalid_certificate",
    );
    only(bench.changed_quote(|it| *it = others.clone()), "tpm.chain", "untrusted_root");
    only(bench.faulty(Fault::ExpiredChain), "tpm.validity", "invalid_certificate");
    only(bench.faulty(Fault::RevokedChain), "tpm.revocation", "revoked");
}

#[test]
fn whether_a_quote_is_acceptable() {
    let bench = Bench::new(Platform::Tpm);
    let good = Bench::evidence_of(&bench.machine);
    only(bench.faulty(Fault::StaleNonce), "tpm.nonce", "wrong_nonce");
    only(bench.faulty(Fault::WrongPcr), "tpm.pcrs", "wrong_pcr");
    only(bench.changed_quote(|it| (it.pcrs, it.event_log) = (None, None)), "tpm.pcrs", "wrong_pcr");
    bench.changed_quote(|it| it.pcrs = None).finds("accepted", &[]);

    // A value that the quote does not cover counts for nothing.
    let mut values = bench.changed(|_| {}).json["claims"]["pcrs"].take();
    values["sha256"]["17"] = json!("00".repeat(32));
    let mut padded = good.clone();
    padded.tpm.as_mut().unwrap().pcrs = Some(values.to_string().into_bytes());
    assert!(
        bench.appraise(&padded, &bench.machine.profile()).succeeds()["claims"]["pcrs"]["sha256"]
            .get("17")
            .is_none()
    );
    only(
        bench.appraise(
            &padded,
            &format!("{}sha256.17 = \"{}\"", bench.machine.profile(), "00".repeat(32)),
        ),
        "tpm.pcrs",
        "wrong_pcr",
    );

    // The first event's digest, which is of PCR 0.
    let mut mislogged = good.clone();
    mislogged.tpm.as_mut().unwrap().event_log.as_mut().unwrap()[80] ^= 1;
    only(
        bench.appraise(&mislogged, &bench.machine.profile()),
        "tpm.event_log",
        "event_log_mismatch",
    );
    bench.folder.write("ak", good.tpm.as_ref().unwrap().key.as_ref().unwrap());
    only(bench.verify(&mislogged, "", "--ak ak"), "tpm.event_log", "event_log_mismatch");
    bench.appraise(&mislogged, &bench.profile_with("sha256.0 =", "# ")).finds("accepted", &[]);
    assert_eq!(
        bench.changed_quote(|it| it.event_log = Some(Vec::new())).check("tpm.event_log"),
        "not_made"
    );

    // The running system extends PCR 11 without logging, so the log does not speak for it.
    let event = |pcr: u8| {
        [[pcr, 0, 0, 0, 13, 0, 0, 0, 1, 0, 0, 0, 0x0B, 0].as_slice(), &[7; 32], &[0; 4]].concat()
    };
    let logging = |pcr| {
        bench.verify(
            &{
                let mut it = good.clone();
                it.tpm.as_mut().unwrap().event_log.as_mut().unwrap().extend(event(pcr));
                it
            },
            "",
            "--ak ak",
        )
    };
    logging(11).finds("accepted", &[]);
    let waived = bench.profile_with("[tpm]", "[tpm]\nevent_log = \"any\"");
    assert_eq!(bench.appraise(&mislogged, &waived).check("tpm.event_log"), "not_made");
    let mut unlogged = good.clone();
    unlogged.tpm.as_mut().unwrap().event_log = None;
    only(
        bench.appraise(&unlogged, &waived.replace("log = \"any", "log = \"required")),
        "tpm.event_log",
        "event_log_mismatch",
    );
    let mut log_alone = mislogged.clone();
    log_alone.tpm.as_mut().unwrap().pcrs = None;
    bench.verify(&log_alone, "", "").finds("unavailable", &[]);
    bench.verify(&good, "", "--emit-profile").is_refused(1, "untrusted_root");
    logging(9).finds("accepted", &[]);
    only(logging(8), "tpm.event_log", "event_log_mismatch");

    // An EK and its certificate are public: without an activation they prove nothing of the quote.
    let unpinned = bench.profile_with("enrolment.attestation_keys", "# ");
    bench.appraise(&good, &unpinned).finds("rejected", &["tpm.key_origin", "enrolment"]);
    let anyone = unpinned.replace("enrolment.endorsement_keys", "enrolment = \"any\" #");
    only(bench.appraise(&good, &anyone), "tpm.key_origin", "unproven_key");
    assert!(bench.appraise(&good, &anyone.replace("[tpm]", "[tpm]\nkey_origin = \"any\"")).succeeds()["unproven"].to_string().contains("key's origin"));
}

#[test]
fn a_quote_is_refused_unless_the_user_gives_something_that_vouches_for_its_key() {
    for platform in [Platform::Tpm, Platform::SevSnpTpm] {
        let (bench, other) = (Bench::new(platform), Bench::new(platform));
        let evidence = Bench::evidence_of(&bench.machine);
        // The root vouches only for the EK, whose certificate anybody can copy.
        only(bench.verify(&evidence, "", "--root roots.pem"), "tpm.key_origin", "unproven_key");
        let with_key_of = |it: &Bench| {
            bench.folder.write("ak", Bench::evidence_of(&it.machine).tpm.unwrap().key.unwrap());
            bench.verify(&evidence, "", "--root roots.pem --ak ak")
        };
        with_key_of(&bench).finds("accepted", &[]);
        only(with_key_of(&other), "tpm.signature", "bad_signature");
    }
}

#[test]
fn a_required_revocation_check_cannot_be_left_out() {
    let bench = Bench::new(Platform::Tpm);
    let required = bench.profile_with("revocation = \"any\"", "revocation = \"required\"");
    let mut evidence = Bench::evidence_of(&bench.machine);
    let list = to_pem("X509 CRL", &std::mem::take(&mut evidence.revocation_lists));
    bench.appraise(&evidence, &required).finds("unavailable", &[]);
    let listing = required.replace("[tpm]", &format!("[tpm]\ncrls = '''\n{list}'''"));
    assert_eq!(bench.appraise(&evidence, &listing).check("tpm.revocation"), "passed");
    evidence.tpm.as_mut().unwrap().certificates.clear();
    bench.appraise(&evidence, &listing).finds("unavailable", &[]);
}

#[test]
fn whether_azures_layers_hold_together() {
    let (bench, other) = (Bench::new(Platform::Azure), Bench::new(Platform::Azure));
    let changed =
        |offset: usize, byte| bench.changed(|it| it.hcl_report.as_mut().unwrap()[offset] = byte);
    only(changed(0, b'X'), "azure.format", "malformed_evidence");
    only(changed(1400, b' '), "azure.runtime_data", "binding_mismatch");
    only(bench.signed(0x30, &[2]), "azure.vmpl", "guest_policy");
    let keyless = bench.changed(|it| {
        let mut report_data = surety_base::Digest::of(r#"{"keys":[]}"#).as_bytes().to_vec();
        report_data.resize(64, 0);
        let hcl = bench.resigned(0x50, &report_data).hcl_report.unwrap();
        it.hcl_report = Some([&hcl[..1232], &11u32.to_le_bytes(), br#"{"keys":[]}"#].concat());
    });
    only(keyless, "azure.key", "malformed_evidence");
    // The quote's own key is not asked: only the one that the report names.
    only(
        bench.changed(|it| it.tpm = Bench::evidence_of(&other.machine).tpm),
        "tpm.signature",
        "bad_signature",
    );
    bench.changed(|it| it.tpm = None).finds("rejected", &["azure.user_data", "tpm.pcrs"]);
    let mut alone = Bench::evidence_of(&bench.machine);
    alone.tpm = None;
    only(
        bench.verify(&alone, "", &format!("--root roots.pem --nonce {NONCE}")),
        "azure.user_data",
        "wrong_nonce",
    );
    let zeros = bench.verify(&alone, "", "--root roots.pem").succeeds();
    assert!(zeros["unproven"].to_string().contains("booted"));
    bench.folder.write("hcl", alone.hcl_report.unwrap());
    bench.folder.write("certs", alone.certificates);
    let command = "verify azure --hcl-report hcl --cert certs --root roots.pem --offline";
    assert_eq!(bench.folder.surety(&format!("{command} --nonce 0000")).succeeds()["fresh"], false);
    bench.folder.surety(&format!("{command} --pcrs hcl")).is_refused(2, "invalid_request");
    let overclaimed = bench.under("[snp]", "[snp]\nmeasures_runtime = true");
    assert!(overclaimed.is_refused(2, "invalid_project").contains("paravisor"));
    assert!(changed(1224, 4).json["reason"].to_string().contains("Intel TDX"));
}

#[test]
fn a_report_and_a_quote_must_cover_the_same_binding() {
    let bench = Bench::new(Platform::SevSnpTpm);
    let stale = bench.machine.attest(b"another").unwrap();
    only(bench.changed(|it| it.tpm = stale.tpm.clone()), "tpm.nonce", "wrong_nonce");
    only(
        bench.changed(|it| it.snp_report = stale.snp_report.clone()),
        "snp.report_data",
        "wrong_nonce",
    );
    only(bench.changed(|it| it.tpm = None), "platform", "wrong_platform");
}

#[test]
fn reference_values_overlap_until_their_end() {
    let bench = Bench::new(Platform::SevSnpTpm);
    let (good, own) = (Bench::evidence_of(&bench.machine), format!("\"{}\"", "ab".repeat(48)));
    let ending = bench.profile_with(
        &own,
        &format!("\"{}\", {{ value = {own}, until = 2030-01-01T00:00:00Z }}", "CD".repeat(48)),
    );
    let at = |profile: &str, time| {
        bench.verify(&good, profile, &format!("--profile profile.toml --at {time}"))
    };
    at(&ending, "2029-12-31T23:59:59Z").finds("accepted", &[]);
    only(at(&ending, "2030-01-01T00:00:00Z"), "snp.measurement", "wrong_measurement");

    let next = format!(
        "[[tpm.pcrs]]\nsha256.4 = \"{}\"\n[[tpm.pcrs]]\nuntil = \"2030-01-01T00:00:00Z\"",
        "cd".repeat(32)
    );
    let ending = bench.profile_with("[[tpm.pcrs]]", &next);
    at(&ending, "2029-12-31T23:59:59Z").finds("accepted", &[]);
    let late = at(&ending, "2030-01-01T00:00:00Z");
    assert!(late.json["reason"].to_string().contains("only until 2030"));
    only(late, "tpm.pcrs", "wrong_pcr");
}

#[test]
fn a_profile_skips_nothing_by_omission() {
    let bench = Bench::new(Platform::SevSnpTpm);
    for (old, new, fix) in [
        ("measurements =", "# ", "`measurements` is missing"),
        ("minimum_tcb.milan =", "# ", "`minimum_tcb` is missing"),
        ("host_data =", "# ", "`host_data` is missing"),
        ("vmpl =", "# ", "`vmpl` is missing"),
        ("revocation = \"required\"", "", "`revocation` is missing"),
        ("revocation = \"any\"", "", "set `revocation`"),
        ("measurements = [", "measurements = [] #", "at least one"),
        ("[[tpm.pcrs]]", "[[tpm.pcrs]]\n[[tpm.pcrs]]", "empty set"),
        ("sha256.7", "sha256.16", "can reset"),
        ("sha256.7", "sha384.7", "96 hex digits"),
        ("simulated = true", "", "simulated = true"),
        ("[tpm]", "[tpm]\nmeasures_runtime = true", "Azure"),
        ("\"sev-snp-tpm\"", "\"tpm\"", "takes `[tpm]`"),
    ] {
        let refused = bench.under(old, new);
        let message = refused.is_refused(2, "invalid_project");
        assert!(message.starts_with("profile.toml:") && message.contains(fix), "{message}");
    }
    let skipped = bench.under("measurements = [", "measurements = \"any\" #");
    assert_eq!(
        (skipped.finds("accepted", &[]), skipped.check("snp.measurement")),
        ("", "not_made")
    );
}

#[test]
fn other_vendors_evidence_and_oversized_files_are_named() {
    let folder = Folder::new();
    let padded = |start: &[u8], length| [start, &vec![0; length - start.len()]].concat();
    for (bytes, status, name) in [
        (padded(&[4, 0, 2, 0, 0x81], 5006), "unsupported", "Intel TDX"),
        (padded(&[0x81], 1024), "unsupported", "Intel TDX"),
        (padded(&[3, 0, 2, 0], 4600), "unsupported", "Intel SGX"),
        (
            padded(b"\x84\x44\xa1\x01\x38\x22\xa0\x59\x11\x00\xa9\x69module_id", 4400),
            "unsupported",
            "Nitro Enclaves",
        ),
        (vec![1; 6 << 20], "rejected", ""),
        (Vec::new(), "rejected", ""),
    ] {
        folder.write("file", bytes);
        for command in [
            "snp --report file",
            "evidence file",
            "azure --hcl-report file",
            "tpm --quote file --signature file --ak file --nonce 00",
        ] {
            let verdict = folder.surety(&format!("verify {command} --offline"));
            assert!(
                verdict.exit == 1
                    && verdict.json["status"] == status
                    && verdict.json["reason"]["message"].to_string().contains(name),
                "{verdict:?}"
            );
        }
    }
    folder.write("file", vec![1; 6 << 20]);
    assert_eq!(
        folder.surety("verify event-log file").finds("rejected", &["event_log.format"]),
        "too_large"
    );
    let tpm = Bench::evidence_of(&Bench::new(Platform::Tpm).machine).tpm.unwrap();
    folder.write("log", tpm.event_log.unwrap());
    folder.write(
        "pcrs.json",
        format!("\u{feff}{{\"SHA256\": {{\"4\": \"0x{}\"}}}}\r\n", "AB".repeat(32)),
    );
    folder.surety("verify event-log log --pcrs pcrs.json").finds("rejected", &["event_log.pcrs"]);
}
