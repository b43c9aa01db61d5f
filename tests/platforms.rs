//! The main job on each simulated platform, and `surety sim`.

use serde_json::Value;
use surety_attestation::tpm::Challenge;
use surety_attestation::{Attester, Platform, nonce_binding};
use surety_base::Bytes;
use surety_hw_sim::Simulator;

use crate::harness::{Applicant, Dev, Folder, Site, block_on, refusal, text};

pub(crate) const SURETY: &str = env!("CARGO_BIN_EXE_surety");

pub(crate) fn refunds_on(hardware: &str, platform: &str) {
    let dev = Dev::with(Folder::new(), &format!("--platform {hardware}"));
    dev.refund("pay_1", 500, "").succeeds();
    let claims: Value =
        jsonwebtoken::dangerous::insecure_decode_claims(dev.tool.refunds("pay_1")[0].token())
            .unwrap();
    let attestation = &claims["attestation"];
    assert!(
        attestation["platform"] == platform
            && attestation["simulated"] == true
            && attestation["memory_encrypted"] == false,
        "{attestation}"
    );
    assert!(
        dev.entries("attestation")
            .iter()
            .all(|entry| entry["activated"] == matches!(platform, "tpm" | "sev-snp-tpm"))
    );
}

#[test]
fn the_main_job_runs_on_every_platform_that_needs_no_system_package() {
    for (hardware, platform) in [
        ("sim-tpm", "tpm"),
        ("sim-azure", "azure"),
        ("sim-snp-tpm", "sev-snp-tpm"),
        ("sim-tdx", "tdx"),
        ("sim-azure-tdx", "azure-tdx"),
        ("sim-nitro-tpm", "nitro-tpm"),
    ] {
        refunds_on(hardware, platform);
    }
}

#[test]
fn invariant_1_the_broker_refuses_each_fault() {
    let folder = Folder::new();
    for (platform, fault, code) in [
        ("sim-snp", "debug", "debug_enabled"),
        ("sim-snp", "old-tcb", "tcb_too_old"),
        ("sim-snp", "revoked-chain", "revoked"),
        ("sim-snp", "expired-chain", "invalid_certificate"),
        ("sim-snp", "stale-nonce", "binding_mismatch"),
        ("sim-tpm", "wrong-pcr", "wrong_pcr"),
        ("sim-tpm", "unrestricted-ak", "unrestricted_key"),
        ("sim-tpm", "revoked-chain", "revoked"),
        ("sim-tpm", "expired-chain", "invalid_certificate"),
        ("sim-tpm", "stale-nonce", "binding_mismatch"),
        ("sim-azure", "wrong-pcr", "wrong_pcr"),
        ("sim-azure", "stale-nonce", "binding_mismatch"),
        ("sim-tdx", "debug", "debug_enabled"),
        ("sim-tdx", "old-tcb", "tcb_too_old"),
        ("sim-tdx", "revoked-chain", "revoked"),
        ("sim-tdx", "wrong-pcr", "wrong_pcr"),
        ("sim-tdx", "stale-nonce", "binding_mismatch"),
        ("sim-azure-tdx", "stale-nonce", "binding_mismatch"),
        ("sim-nitro-tpm", "wrong-pcr", "wrong_pcr"),
        ("sim-nitro-tpm", "expired-chain", "invalid_certificate"),
        ("sim-nitro-tpm", "stale-nonce", "binding_mismatch"),
    ] {
        folder
            .surety(&format!("dev project --platform {platform} --fault {fault}"))
            .is_refused(1, code);
    }
}

#[test]
fn invariant_1_a_quote_counts_only_with_an_activation_of_its_own_keys() {
    let site = Site::with_machine("sim-tpm", "");
    let (honest, mut forger) =
        (Applicant::on(&site, Platform::Tpm), Applicant::on(&site, Platform::Tpm));
    // The forger's TPM gives the right PCRs, and it copies the honest machine's EK and certificate.
    forger.machine = Simulator::builder(Platform::Tpm)
        .measurement(honest.machine.measurement())
        .start()
        .unwrap();
    let genuine = honest.machine.attest(b"").unwrap();
    let attempt = |applicant: &Applicant,
                   answer: &dyn Fn(Challenge, Challenge) -> Option<Vec<u8>>| {
        let (mut channel, binding) = applicant.connect();
        let mut submission = applicant.submission(binding);
        let mut evidence = surety_attestation::Evidence::from_cbor(&submission.evidence).unwrap();
        let (own, copied) = (evidence.tpm.as_mut().unwrap(), genuine.tpm.clone().unwrap());
        (own.endorsement_key, own.certificates) = (copied.endorsement_key, copied.certificates);
        evidence.revocation_lists.clear();
        submission.evidence = Bytes(evidence.to_cbor().unwrap());
        let [stated, latest] = [&evidence, &genuine]
            .map(|keys| block_on(channel.activation(keys.to_cbor().unwrap())).unwrap());
        submission.activation = answer(stated, latest).map(Bytes);
        block_on(channel.submit(&submission))
    };
    attempt(&honest, &|_, latest| honest.machine.activate(&latest).ok()).unwrap();
    assert_eq!(
        refusal(attempt(&honest, &|replaced, _| honest.machine.activate(&replaced).ok())),
        "unproven_key"
    );
    assert_eq!(refusal(attempt(&honest, &|_, _| None)), "unproven_key");
    assert_eq!(
        refusal(attempt(&forger, &|stated, _| honest
            .machine
            .activate(&stated)
            .ok()
            .or(Some(vec![0; 32])))),
        "unproven_key"
    );
    // Even with the honest TPM's help, the activation is of another key than the one that quoted.
    assert_eq!(
        refusal(attempt(&forger, &|_, latest| honest.machine.activate(&latest).ok())),
        "unproven_key"
    );
}

#[test]
fn invariant_1_evidence_for_a_verifier_never_obtains_an_identity() {
    let site = Site::installed("");
    let applicant = Applicant::new(&site);
    let (mut channel, binding) = applicant.connect();
    // As if `surety attest` on the enrolled machine had been given the whole binding as its nonce.
    let evidence = applicant.machine.attest(&nonce_binding(&binding.encode())).unwrap();
    let mut submission = applicant.submission(binding);
    submission.evidence = Bytes(evidence.to_cbor().unwrap());
    assert_eq!(refusal(block_on(channel.submit(&submission))), "binding_mismatch");

    site.replace("project/profiles/machine.toml", "enrolment.chips", "enrolment = \"any\" #");
    assert!(site.apply("").is_refused(2, "invalid_project").contains("anyone can boot"));
}

/// Runs `script` under `surety sim`, with `$S` as the binary.
pub(crate) fn under_sim(folder: &Folder, flags: &str, script: &str) -> (i32, String) {
    let output = folder
        .command(&format!("sim {flags} -- sh -euc"), &[script])
        .env("S", SURETY)
        .output()
        .unwrap();
    println!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

pub(crate) const VERIFY_SAMPLE: &str = r#"$S verify evidence "$SURETY_SIM_EVIDENCE" --nonce "$SURETY_SIM_NONCE" --profile "$SURETY_SIM_PROFILE" --json"#;

#[test]
fn sim_gives_a_command_matching_samples_and_returns_its_status() {
    let folder = Folder::new();
    for kind in ["snp", "tpm", "azure", "snp-tpm"] {
        assert_eq!(
            under_sim(
                &folder,
                &format!("{kind} --in-process"),
                &format!("{VERIFY_SAMPLE} --strict")
            )
            .0,
            0,
            "{kind}"
        );
    }
    let (status, printed) = under_sim(&folder, "snp --fault debug", VERIFY_SAMPLE);
    assert!(status == 1 && printed.contains("debug_enabled"));
    let (status, sample_folder) = under_sim(&folder, "snp", r#"echo "$SURETY_SIM_DIR"; exit 7"#);
    assert!(status == 7 && !std::path::Path::new(sample_folder.trim()).exists());
    assert_eq!(under_sim(&folder, "snp", "kill -9 $$").0, 137);
    let separate = r#"cd "$SURETY_SIM_DIR"; $S verify snp --report report.bin --report-data "$SURETY_SIM_REPORT_DATA" --profile profile.toml"#;
    assert_eq!(under_sim(&folder, "snp", separate).0, 0);
}

#[test]
fn a_seed_fixes_the_roots_and_the_measurement() {
    let folder = Folder::new();
    let machine =
        |flags| under_sim(&folder, flags, r#"cat "$SURETY_SIM_ROOTS" "$SURETY_SIM_PROFILE""#).1;
    let first = machine("snp --seed 7");
    assert!(first.contains("measurements") && first == machine("snp --seed 7"));
    let differing = first
        .lines()
        .zip(machine("snp --seed 8").lines())
        .filter(|(one, other)| one != other)
        .count();
    assert!(differing > 10);

    under_sim(&folder, "snp --seed 7", r#"cp "$SURETY_SIM_PROFILE" profile.toml"#);
    folder.surety("attest --platform sim-snp --seed 7 --nonce 0102 --out own").succeeds();
    assert_eq!(
        folder.surety("verify evidence own --nonce 0102 --profile profile.toml").succeeds()["fresh"],
        true
    );
    folder.surety("verify evidence own --nonce 0102").finds("rejected", &["snp.chain"]);
}

#[test]
fn detection_never_falls_back_to_a_simulator() {
    let mut folder = Folder::new();
    // A TPM that is not there, so that this asks no real device even on a machine that has one.
    folder.variables.push(("SURETY_TCTI", format!("device:{}", folder.path("absent").display())));
    let refused = folder.surety("attest --nonce 01");
    match cfg!(feature = "tpm") {
        true => assert!(refused.is_refused(4, "unavailable").contains("No such file")),
        false => assert!(refused.is_refused(1, "unsupported_evidence").contains("--features tpm")),
    }
    assert!(!folder.path("evidence.cbor").exists());
    let survey = folder.surety("doctor").succeeds();
    assert!(
        survey["platform"].is_null()
            && survey["findings"][1]["present"] == false
            && !text(&survey["findings"][1]["detail"]).is_empty()
    );
}
