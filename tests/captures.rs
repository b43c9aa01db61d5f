//! The verifier on reports from real AMD processors, and canonical JSON on RFC 8785's examples.

use std::path::{Path, PathBuf};

use serde_json::Value;
use surety_attestation::{
    Applicant, Code, Digest, Evidence, Genuine, Profile, Refusal, Roots, Timestamp, verify,
};

use crate::harness::{provided, text};

struct Capture {
    name: String,
    report: Vec<u8>,
    /// The chip's certificate, AMD's signing key and AMD's root.
    certificates: Vec<Vec<u8>>,
    expected: Value,
}

fn cases(kind: &str) -> Vec<PathBuf> {
    let Some(vectors) = provided("SURETY_VECTORS") else { return Vec::new() };
    let cases: Vec<_> = Path::new(&vectors)
        .join(kind)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!cases.is_empty());
    cases
}

fn captures() -> Vec<Capture> {
    let load = |folder: PathBuf| {
        let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
        let expected =
            serde_json::from_slice::<Value>(&read("case.json")).unwrap()["expected"].take();
        let der = |name| x509_parser::pem::parse_x509_pem(&read(name)).unwrap().1.contents;
        let certificates = vec![
            read(&format!("{}.der", text(&expected["signing_key"]))),
            der("ask.pem"),
            der("ark.pem"),
        ];
        Capture {
            name: folder.display().to_string(),
            report: read("report.bin"),
            certificates,
            expected,
        }
    };
    cases("snp").into_iter().map(load).collect()
}

impl Capture {
    fn verify(
        &self,
        report: &[u8],
        certificates: &[Vec<u8>],
        seconds_later: i64,
    ) -> Result<Genuine, Refusal> {
        let at = Timestamp::from_unix_seconds(
            self.expected["verify_at_unix"].as_i64().unwrap() + seconds_later,
        );
        verify(&Evidence::snp(report.to_vec(), certificates.to_vec()), &Roots::amd(), at)
    }

    fn is_vcek(&self) -> bool {
        self.expected["signing_key"] == "vcek"
    }
}

#[test]
fn real_reports_verify_to_amds_roots_and_meet_a_matching_profile() {
    for capture in captures() {
        let Capture { name, expected, .. } = &capture;
        let verified = capture.verify(&capture.report, &capture.certificates, 0);
        if !capture.is_vcek() {
            assert_eq!(verified.unwrap_err().code, Code::UnsupportedEvidence, "{name}");
            continue;
        }
        let genuine = verified.unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
        let report = genuine.snp_report().unwrap();
        assert_eq!(report.product().to_string(), text(&expected["product"]), "{name}");
        assert_eq!(hex::encode(report.report_data()), text(&expected["report_data"]), "{name}");
        let tcb = report.reported_tcb();
        for (part, level) in [
            ("bootloader", tcb.bootloader),
            ("tee", tcb.tee),
            ("snp", tcb.snp),
            ("microcode", tcb.microcode),
        ] {
            assert_eq!(expected["reported_tcb"][part], level, "{name}");
        }

        let (tenant, configuration) = ("bank".parse().unwrap(), Digest::of("a configuration"));
        let chip: String = text(&expected["chip_id"])
            .chars()
            .take(2 * expected["cert_hwid_len"].as_u64().unwrap() as usize)
            .collect();
        let profile = format!(
            "tenants = ['bank']\nconfigurations = ['{configuration}']\nenrolment.chips = ['{chip}']\n[snp]\n\
             measurements = [{}]\nvmpl = {}\nminimum_tcb = {{ bootloader = 0, tee = 0, snp = 0, microcode = 0 }}",
            expected["measurement"], expected["vmpl"],
        );
        match Profile::parse(name, &profile)
            .unwrap()
            .appraise(&genuine, Applicant::new(&tenant, configuration))
        {
            Ok(appraised) => {
                let trust = appraised.trust();
                assert!(
                    expected["policy_debug"] == false && !trust.simulated && trust.host_trusted,
                    "{name}"
                );
            }
            Err(refusal) => assert!(
                expected["policy_debug"] == true && refusal.code == Code::DebugEnabled,
                "{name}: {refusal}"
            ),
        }
    }
}

#[test]
fn real_reports_fail_when_anything_is_spoiled() {
    let captures: Vec<_> = captures().into_iter().filter(Capture::is_vcek).collect();
    for (index, capture) in captures.iter().enumerate() {
        let Capture { name, report, certificates, .. } = capture;
        // Each capture takes a different share of the signed bytes and the signature.
        for offset in (index..0x2A0 + 2 * 72).step_by(captures.len()) {
            let mut changed = report.clone();
            changed[offset] ^= 1;
            assert!(capture.verify(&changed, certificates, 0).is_err(), "{name}: byte {offset:#x}");
        }
        let code = |certificates: &[Vec<u8>], later| {
            capture.verify(report, certificates, later).unwrap_err().code
        };
        assert_eq!(code(certificates, 30 * 365 * 86_400), Code::InvalidCertificate, "{name}");
        let other_chip = captures
            .iter()
            .find(|other| other.expected["chip_id"] != capture.expected["chip_id"])
            .unwrap();
        let at = other_chip.verify(report, &other_chip.certificates, 0);
        assert_eq!(at.unwrap_err().code, Code::BadSignature, "{name}");
        let mut forged = certificates.clone();
        *forged[1].last_mut().unwrap() ^= 1;
        assert_eq!(code(&forged, 0), Code::UntrustedRoot, "{name}");
    }
}

#[test]
fn canonical_json_matches_rfc_8785() {
    for case in cases("jcs") {
        let [input, output] = ["input.json", "output.json"]
            .map(|name| std::fs::read_to_string(case.join(name)).unwrap());
        let value: Value = serde_json::from_str(&input).unwrap();
        assert_eq!(surety_protocol::canonical::to_string(&value).unwrap(), output, "{case:?}");
    }
}
