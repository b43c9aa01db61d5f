//! Intel TDX: quotes from real machines, each check alone on a simulator's, and fetching collateral.

use serde_json::{Value, json};
use surety_attestation::{Attester, Evidence, Platform, TdxEvidence};
use surety_hw_sim::{FakeKds, Fault, Simulator};

use crate::harness::bench::{Bench, NONCE, only};
use crate::harness::vectors::cases;
use crate::harness::{Folder, Ran, Site, text};
use crate::platforms::under_sim;

const BODY: usize = 48;
const ATTRIBUTES: usize = BODY + 120;
const ENCLAVE_REPORT: usize = BODY + 584 + 4 + 128 + 6;

fn assert_claims(claims: &Value, expected: &Value) {
    let names = "version mrtd rtmrs report_data mrconfigid mrowner mrownerconfig mrseam td_attributes debug xfam \
                 tee_tcb_svn tee_tcb_svn2 fmspc pck_cpu_svn pck_pce_svn tcb_status advisory_ids tcb_evaluation_data_number";
    names.split(' ').for_each(|name| assert_eq!(claims[name], expected[name], "{name}"));
}

#[test]
fn real_quotes_give_intels_status_and_only_one_that_is_up_to_date_is_accepted() {
    let folder = Folder::new();
    for case in cases("tdx") {
        let expected = &case.expected;
        let data = text(&expected["report_data"]);
        let line = format!("tdx --at {} --report-data {data}", expected["verify_at_unix"]);
        let files = [("--quote", "quote.bin"), ("--collateral", "."), ("--event-log", "ccel.bin")];
        let verdict = case.verify(&folder, &line, &files);
        if expected["result"] == "reject" {
            assert_eq!(verdict.finds("rejected", &["tdx.tcb_level"]), "tcb_too_old");
            continue;
        }
        assert_claims(&verdict.json["claims"], expected);
        match (expected["tcb_status"].as_str(), expected["debug"] == true) {
            (None, _) => verdict.finds("unavailable", &[]),
            (_, true) => verdict.finds("rejected", &["tdx.debug", "tdx.tcb_status"]),
            (Some("UpToDate"), _) => verdict.finds("accepted", &[]),
            _ => verdict.finds("rejected", &["tdx.tcb_status"]),
        };
        if verdict.exit != 0 {
            continue;
        }
        assert_eq!(verdict.check("tdx.event_log") == "passed", expected["ccel"].is_object());
        case.verify(&folder, &line, &files[..1]).finds("unavailable", &[]);
        let late =
            format!("tdx --at {}", expected["verify_at_unix"].as_i64().unwrap() + 60 * 86_400);
        case.verify(&folder, &late, &files).finds("unavailable", &[]);

        case.meets_its_own_draft(&folder, &line, &files);
        folder.replace("draft.toml", "[tdx]", "[tdx]\nmeasures_runtime = true");
        let appraised =
            case.verify(&folder, &format!("{line} --profile draft.toml --strict"), &files);
        let has_a_service_td = verdict.json["unproven"].to_string().contains("service TD");
        assert_eq!(has_a_service_td, folder.read("draft.toml").contains("service_td"));
        assert_eq!(appraised.succeeds()["trust"]["host_trusted"], has_a_service_td);
    }
}

#[test]
fn azures_real_td_quotes_vouch_for_its_vtpm() {
    let folder = Folder::new();
    for case in cases("azure-tdx-vtpm") {
        let (tdx, nonce) = (&case.expected["tdx"], text(&case.expected["quote"]["nonce"]));
        let line = format!("azure --at {} --nonce={nonce}", tdx["verify_at_unix"]);
        let files = [
            ("--td-quote", "td-quote.bin"),
            ("--collateral", "."),
            ("--hcl-report", "hcl-report.bin"),
            ("--quote", "quote.bin"),
            ("--signature", "signature.bin"),
            ("--pcrs", "pcrs.json"),
        ];
        let verdict = case.verify(&folder, &line, &files);
        let claims = &verdict.json["claims"];
        assert_claims(claims, tdx);
        assert_eq!(
            (&claims["platform"], &claims["pcrs"]),
            (&json!("azure-tdx"), &case.json("pcrs.json"))
        );
        assert_eq!(claims["vm_id"], case.expected["hcl"]["vm_configuration"]["vmUniqueId"]);
        match tdx["tcb_status"] == "UpToDate" {
            true => case.meets_its_own_draft(&folder, &line, &files),
            false => assert_eq!(verdict.finds("rejected", &["tdx.tcb_status"]), "tcb_too_old"),
        }
        let alone = case.verify(&folder, &line, &files[2..]);
        alone.finds("rejected", &["azure.format"]);
        assert!(alone.json["reason"].to_string().contains("--td-quote"));
    }
}

#[test]
fn real_collateral_is_fetched_by_intels_paths_and_may_be_reformatted() {
    for case in cases("tdx").iter().filter(|it| it.expected["tcb_status"] == "UpToDate") {
        let (folder, service) = (Folder::new(), FakeKds::start().unwrap());
        let tcb = format!("tcb?fmspc={}", text(&case.expected["fmspc"]).to_uppercase());
        for (path, header, name) in [
            (tcb.as_str(), "TCB-Info-Issuer-Chain", "tcb-info"),
            ("qe/identity", "SGX-Enclave-Identity-Issuer-Chain", "qe-identity"),
        ] {
            let [json, chain] =
                [".json", "-issuer-chain.pem"].map(|ending| format!("{name}{ending}"));
            let target = format!("/tdx/certification/v4/{path}");
            service.publish_with_chain(&target, header, &case.read(&chain), case.read(&json));
            folder.write(
                &format!("saved/{json}"),
                format!("\u{feff}{:#}\n", case.json(&json)).replace('\n', "\r\n"),
            );
            folder.write(&format!("saved/{chain}"), case.read(&chain));
        }
        service.publish(
            "/sgx/certification/v4/pckcrl?ca=platform&encoding=der",
            case.read("pck-crl.der"),
        );
        service.publish("/sgx/certification/v4/rootcacrl", case.read("root-crl.der"));
        for name in ["pck-crl.der", "root-crl.der", "quote.bin"] {
            folder.write(&format!("saved/{name}"), case.read(name));
        }
        let line =
            format!("verify tdx --quote saved/quote.bin --at {}", case.expected["verify_at_unix"]);
        folder.surety(&format!("{line} --offline --collateral saved")).finds("accepted", &[]);
        folder.surety(&format!("{line} --kds-url {}", service.url())).finds("accepted", &[]);
        folder.surety(&format!("{line} --offline")).finds("accepted", &[]);
        assert_eq!(service.requests().len(), 4);
    }
}

impl Bench {
    fn changed_tdx(&self, change: impl FnOnce(&mut TdxEvidence)) -> Ran {
        self.changed(|evidence| change(evidence.tdx.as_mut().unwrap()))
    }

    /// Its vendor really signs both documents, with `value` at this JSON pointer in one of them.
    fn with_collateral(&self, pointer: &str, value: Value) -> Evidence {
        let mut evidence = Self::evidence_of(&self.machine);
        let tdx = evidence.tdx.as_mut().unwrap();
        let file =
            if pointer.starts_with("/tcbInfo") { &mut tdx.tcb_info } else { &mut tdx.qe_identity };
        let mut document: Value = serde_json::from_slice(file.as_ref().unwrap()).unwrap();
        *document.pointer_mut(pointer).unwrap() = value;
        *file = Some(self.machine.sign_collateral(document.to_string().as_bytes()).unwrap());
        evidence
    }

    fn if_intel_says(&self, pointer: &str, value: Value) -> Ran {
        self.appraise(&self.with_collateral(pointer, value), &self.machine.profile())
    }
}

#[test]
fn whether_a_td_quote_is_genuine() {
    let (bench, other) = (Bench::new(Platform::Tdx), Bench::new(Platform::Tdx));
    only(bench.changed_tdx(|it| it.quote.truncate(2000)), "tdx.format", "malformed_evidence");
    assert_eq!(bench.signed(0, &[6]).finds("unsupported", &["tdx.format"]), "unsupported_evidence");
    let others = Bench::evidence_of(&other.machine);
    only(bench.appraise(&others, &bench.machine.profile()), "tdx.chain", "untrusted_root");
    only(bench.verify(&others, "", ""), "tdx.chain", "untrusted_root");
    only(bench.faulty(Fault::ExpiredChain), "tdx.validity", "invalid_certificate");
    only(bench.faulty(Fault::RevokedChain), "tdx.revocation", "revoked");
    only(
        bench.changed_tdx(|it| it.quote[ENCLAVE_REPORT + 258] ^= 1),
        "tdx.enclave_report",
        "bad_signature",
    );
    only(bench.changed_tdx(|it| it.quote[BODY + 200] ^= 1), "tdx.signature", "bad_signature");
    // Anyone can sign a quote with a key of their own, and put a real platform's certificates behind it.
    let (forged, length) = (&others.tdx.as_ref().unwrap().quote, BODY + 584);
    only(
        // The length between the two parts is that of its own certificates.
        bench.changed_tdx(|it| {
            for part in [0..length, length + 4..ENCLAVE_REPORT - 6] {
                it.quote[part.clone()].copy_from_slice(&forged[part]);
            }
        }),
        "tdx.key",
        "bad_signature",
    );

    let others_info = others.tdx.as_ref().unwrap().tcb_info.clone();
    only(
        bench.changed_tdx(|it| it.tcb_info = others_info.clone()),
        "tdx.collateral",
        "bad_signature",
    );
    let with_its_signer = bench.changed(|it| {
        it.certificates.extend(&others.certificates);
        it.tdx.as_mut().unwrap().tcb_info = others_info;
    });
    only(with_its_signer, "tdx.collateral", "untrusted_root");
    for (pointer, value, code) in [
        ("/tcbInfo/tcbLevels/0/tcbStatus", json!("Revoked"), "revoked"),
        ("/enclaveIdentity/tcbLevels/0/tcbStatus", json!("Revoked"), "revoked"),
        ("/tcbInfo/tcbLevels", json!([]), "tcb_too_old"),
        ("/tcbInfo/tdxModuleIdentities/0/id", json!("TDX_03"), "unproven_key"),
        ("/tcbInfo/tdxModuleIdentities/0/mrsigner", json!("11".repeat(48)), "unproven_key"),
        ("/enclaveIdentity/mrsigner", json!("11".repeat(32)), "unproven_key"),
        ("/enclaveIdentity/isvprodid", json!(1), "unproven_key"),
        ("/enclaveIdentity/attributes", json!("13".to_owned() + &"0".repeat(30)), "unproven_key"),
    ] {
        only(bench.if_intel_says(pointer, value), "tdx.tcb_level", code);
    }
}

#[test]
fn a_status_counts_only_from_current_collateral_for_the_same_platform() {
    let bench = Bench::new(Platform::Tdx);
    for (pointer, value, cause) in [
        ("/tcbInfo/fmspc", "00906ED50000", "another platform"),
        ("/tcbInfo/id", "SGX", "needs `TDX`"),
        ("/enclaveIdentity/id", "QE", "needs `TD_QE`"),
        ("/tcbInfo/nextUpdate", "2021-01-01T00:00:00Z", "holds only"),
        ("/enclaveIdentity/issueDate", "2048-01-01T00:00:00Z", "holds only"),
    ] {
        let verdict = bench.if_intel_says(pointer, json!(value));
        verdict.finds("unavailable", &[]);
        assert!(verdict.json["reason"].to_string().contains(cause), "{verdict:?}");
    }
    bench.changed(|it| it.revocation_lists.clear()).finds("unavailable", &[]);

    let mut bare = Bench::evidence_of(&bench.machine);
    bare.tdx.as_mut().unwrap().tcb_info = None;
    let verdict =
        bench.appraise(&bare, &bench.profile_with("[\"UpToDate\"]", "\"any\"")).succeeds();
    assert!(verdict["unproven"].to_string().contains("up to date"));
}

#[test]
fn each_part_of_the_platform_can_make_its_status_worse() {
    let bench = Bench::new(Platform::Tdx);
    for (pointer, value, status) in [
        ("/tcbInfo/tcbLevels/0/tcb/pcesvn", json!(12), "OutOfDate"),
        ("/tcbInfo/tcbLevels/0/tcb/sgxtcbcomponents/15/svn", json!(1), "OutOfDate"),
        ("/tcbInfo/tcbLevels/0/tcb/tdxtcbcomponents/2/svn", json!(8), "OutOfDate"),
        ("/tcbInfo/tdxModuleIdentities/0/tcbLevels/0/tcb/isvsvn", json!(5), "OutOfDate"),
        ("/enclaveIdentity/tcbLevels/0/tcb/isvsvn", json!(5), "OutOfDate"),
        ("/tcbInfo/tcbLevels/0/tcbStatus", json!("SWHardeningNeeded"), "SWHardeningNeeded"),
    ] {
        let evidence = bench.with_collateral(pointer, value);
        let verdict = bench.appraise(&evidence, &bench.machine.profile());
        assert_eq!(verdict.json["claims"]["tcb_status"], status, "{pointer}");
        only(verdict, "tdx.tcb_status", "tcb_too_old");
        bench.appraise(&evidence, &bench.profile_with("UpToDate", status)).finds("accepted", &[]);
    }
}

#[test]
fn whether_a_td_quote_is_acceptable() {
    let bench = Bench::new(Platform::Tdx);
    only(bench.faulty(Fault::Debug), "tdx.debug", "debug_enabled");
    // The host may profile it.
    only(bench.signed(ATTRIBUTES, &[0x10]), "tdx.debug", "debug_enabled");
    only(bench.faulty(Fault::OldTcb), "tdx.tcb_status", "tcb_too_old");
    only(bench.faulty(Fault::StaleNonce), "tdx.report_data", "wrong_nonce");
    only(bench.faulty(Fault::WrongPcr), "tdx.rtmrs", "wrong_pcr");
    only(bench.signed(BODY + 136, &[1]), "tdx.measurement", "wrong_measurement");
    only(bench.signed(BODY + 184, &[1]), "tdx.config_id", "wrong_host_data");
    only(
        bench.under("chips = [", &format!("chips = [\"{}\"] #", "ef".repeat(16))),
        "enrolment",
        "not_enrolled",
    );
    for (attributes, name, by_default) in [
        (0x3000_0000_u64, "migration", 1),
        (0x1002_0000, "service_td", 0),
        (0, "pending_ve", 0),
        (0x1000_0100, "reserved_bits", 1),
    ] {
        let evidence = bench.resigned(ATTRIBUTES, &attributes.to_le_bytes());
        only(bench.appraise(&evidence, &bench.machine.profile()), "tdx.attributes", "guest_policy");
        let allowing =
            bench.profile_with("[tdx]", &format!("[tdx]\nattributes_may_allow = [\"{name}\"]"));
        bench.appraise(&evidence, &allowing).finds("accepted", &[]);
        assert_eq!(bench.verify(&evidence, "", "--root roots.pem").exit, by_default, "{name}");
    }

    // The first event's digest. The running system extends the last RTMR without logging.
    only(
        bench.changed_tdx(|it| it.event_log.as_mut().unwrap()[80] ^= 1),
        "tdx.event_log",
        "event_log_mismatch",
    );
    let extended = bench.resigned(BODY + 472, &[1]);
    let verdict = bench.verify(&extended, "", &format!("--root roots.pem --nonce {NONCE}"));
    assert_eq!((verdict.exit, verdict.check("tdx.event_log")), (0, "passed"));
}

#[test]
fn a_td_quote_must_vouch_for_azures_runtime_data() {
    let bench = Bench::new(Platform::AzureTdx);
    only(
        bench.changed(|it| it.hcl_report.as_mut().unwrap()[1400] ^= 1),
        "azure.runtime_data",
        "binding_mismatch",
    );
    only(bench.faulty(Fault::StaleNonce), "tpm.nonce", "wrong_nonce");
    only(bench.faulty(Fault::WrongPcr), "tpm.pcrs", "wrong_pcr");
}

#[test]
fn a_tdx_profile_skips_nothing_by_omission() {
    let bench = Bench::new(Platform::Tdx);
    for (old, new, fix) in [
        ("tcb_status =", "# ", "`tcb_status` is missing"),
        ("config_ids =", "# ", "`config_ids` is missing"),
        ("UpToDate", "Revoked", "not \"Revoked\""),
        ("measurements = [", "measurements = [] #", "at least one"),
        ("[[tdx.rtmrs]]", "[[tdx.rtmrs]]\n[[tdx.rtmrs]]", "empty set"),
        ("rtmr2", "rtmr4", "`rtmr0` to `rtmr3`"),
        (
            "measurements = [",
            "measures_runtime = true\nmeasurements = \"any\" #",
            "must all be pinned",
        ),
        ("enrolment.chips", "enrolment.vms", "vouch for a VM's id"),
        ("simulated = true", "", "simulated = true"),
        ("\"tdx\"", "\"azure-tdx\"", "takes `[tdx]` and `[tpm]`"),
    ] {
        let refused = bench.under(old, new);
        let message = refused.is_refused(2, "invalid_project");
        assert!(message.starts_with("profile.toml:") && message.contains(fix), "{message}");
    }
}

#[test]
fn collateral_is_preloaded_and_a_machines_own_hides_no_later_evaluation() {
    let (bench, service) = (Bench::new(Platform::Tdx), FakeKds::start().unwrap());
    service.enrol(&bench.machine);
    let (folder, own) = (&bench.folder, Bench::evidence_of(&bench.machine));
    folder.write("quote", &own.tdx.as_ref().unwrap().quote);
    let preload = |cache: &str| {
        let url = service.url();
        folder.surety(&format!(
            "verify preload quote --root roots.pem --kds-url {url} --kds-cache {cache}"
        ))
    };
    service.fail_next(500, None);
    assert!(preload("carried").is_refused(4, "unavailable").contains("500"));
    preload("carried").succeeds();
    let offline = "verify tdx --quote quote --root roots.pem --offline";
    folder.surety(offline).finds("unavailable", &[]);
    folder.surety(&format!("{offline} --kds-cache carried")).finds("accepted", &[]);

    let mut later = bench.with_collateral("/tcbInfo/tcbLevels/0/tcb/pcesvn", json!(12));
    let mut info: Value =
        serde_json::from_slice(&later.tdx.take().unwrap().tcb_info.unwrap()).unwrap();
    info["tcbInfo"]["tcbEvaluationDataNumber"] = json!(18);
    service.publish_with_chain(
        &format!("/tdx/certification/v4/tcb?fmspc={}", text(&info["tcbInfo"]["fmspc"])),
        "TCB-Info-Issuer-Chain",
        surety_attestation::to_pem("CERTIFICATE", &later.certificates).as_bytes(),
        bench.machine.sign_collateral(info.to_string().as_bytes()).unwrap(),
    );
    preload("renewed").succeeds();
    only(
        bench.verify(&own, "", "--root roots.pem --kds-cache renewed"),
        "tdx.tcb_status",
        "tcb_too_old",
    );

    // A quote that no trusted root vouches for causes no request.
    let stranger = Simulator::builder(Platform::Tdx).measurement([1; 48]).start().unwrap();
    folder.write("quote", stranger.attest(b"").unwrap().tdx.unwrap().quote);
    let before = service.requests().len();
    preload("empty").is_refused(1, "untrusted_root");
    assert_eq!(service.requests().len(), before);
}

#[test]
fn a_guest_that_was_launched_before_its_module_was_updated_is_told_to_relaunch() {
    let bench = Bench::new(Platform::Tdx);
    for (platforms, status) in [
        ("UpToDate", "TDRelaunchAdvised"),
        ("ConfigurationNeeded", "TDRelaunchAdvisedConfigurationNeeded"),
    ] {
        let mut evidence =
            bench.with_collateral("/tcbInfo/tcbLevels/0/tcbStatus", json!(platforms));
        let quote = &mut evidence.tdx.as_mut().unwrap().quote;
        // Version 5 with a body of type 3, which ends with the current levels and the service TD.
        let (current, kind_and_size) = (&quote[BODY..BODY + 16], [3, 0, 0x88, 2, 0, 0]);
        let rest = &quote[BODY + 1..BODY + 584];
        let fields =
            [&[5], &quote[1..BODY], &kind_and_size, &[2], rest, current, &[0; 48]].concat();
        *quote = bench.machine.sign_report(&fields).unwrap();
        let verdict = bench.appraise(&evidence, &bench.machine.profile());
        assert_eq!(verdict.json["claims"]["tcb_status"], status);
        only(verdict, "tdx.tcb_status", "tcb_too_old");
    }
}

#[test]
fn a_broker_fetches_collateral_only_for_enrolled_machines_and_a_receipt_needs_none() {
    let service = FakeKds::start().unwrap();
    let mut site = Site::with_machine("sim-tdx", &format!("--set kds.url={}", service.url()));
    let settings = site.read("runtime.toml") + "simulator.without_certificates = true\n";
    site.write("runtime.toml", format!("{settings}simulator.state = 'stranger'"));
    site.surety("runtime check").is_refused(1, "untrusted_root");
    assert!(service.requests().is_empty());

    service
        .enrol(&Simulator::builder(Platform::Tdx).state(site.path("simulator")).start().unwrap());
    site.write("runtime.toml", settings);
    site.restart_runtime();
    let refund = site.refund("pay_1", 5, "").succeeds();
    assert_eq!(service.requests().len(), 4);
    drop(service);
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    site.surety(&format!("audit receipt {} --out receipt.json", text(&refund["run"]))).succeeds();
    site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();
}

#[test]
fn sim_gives_files_and_collateral_for_each_new_platform() {
    let common = r#"--profile "$SURETY_SIM_PROFILE" --json"#;
    let quote = r#"--quote quote.bin --signature signature.bin --pcrs pcrs.bin --nonce "$SURETY_SIM_QUOTE_NONCE""#;
    for (kind, files) in [
        ("tdx", r#"tdx --quote td-quote.bin --event-log ccel.bin --report-data "$SURETY_SIM_REPORT_DATA""#.to_owned()),
        ("azure-tdx --in-process", format!("azure --hcl-report hcl-report.bin --td-quote td-quote.bin {quote}")),
        ("nitro-tpm", r#"nitro --document document.cbor --nonce "$SURETY_SIM_QUOTE_NONCE""#.to_owned()),
    ] {
        let script = format!(r#"cd "$SURETY_SIM_DIR"; $S verify {files} {common}"#);
        let (status, printed) = under_sim(&Folder::new(), kind, &script);
        assert!(status == 0 && printed.contains(r#""fresh":true"#), "{printed}");
    }
}
