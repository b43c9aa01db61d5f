//! `surety verify` on evidence from real machines, and standard vectors.

use serde_json::{Value, json};

use crate::harness::vectors::{Case, cases};
use crate::harness::{Folder, Ran, text};

impl Case {
    /// `verify --offline`, with each flag of `files` whose file this case has. An empty flag is positional.
    pub(crate) fn verify(&self, folder: &Folder, line: &str, files: &[(&str, &str)]) -> Ran {
        println!("{}: {line}", self.folder.display());
        let present = files
            .iter()
            .map(|(flag, name)| (flag, self.folder.join(name)))
            .filter(|(_, path)| path.exists());
        let arguments: Vec<String> = present
            .flat_map(|(flag, path)| [flag.to_string(), path.display().to_string()])
            .filter(|it| !it.is_empty())
            .collect();
        folder.surety_with(
            &format!("verify {line} --offline"),
            &arguments.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    /// Verifies with a profile drafted from the same evidence.
    pub(crate) fn meets_its_own_draft(&self, folder: &Folder, line: &str, files: &[(&str, &str)]) {
        let drafted = self.verify(folder, &format!("{line} --emit-profile"), files).succeeds();
        folder.write("draft.toml", text(&drafted["profile"]));
        let appraised =
            self.verify(folder, &format!("{line} --profile draft.toml"), files).succeeds();
        assert_eq!((&drafted["appraised"], &appraised["appraised"]), (&json!(false), &json!(true)));
        assert_eq!(
            (&appraised["trust"]["simulated"], &appraised["trust"]["host_trusted"]),
            (&json!(false), &json!(true))
        );
    }
}

pub(crate) const CHAIN: [(&str, &str); 4] =
    [("--cert", "ark.pem"), ("--cert", "vcek.der"), ("--cert", "vlek.der"), ("--cert", "ask.pem")];
pub(crate) const QUOTE: [(&str, &str); 4] = [
    ("--quote", "quote.bin"),
    ("--signature", "signature.bin"),
    ("--pcrs", "pcrs.json"),
    ("--event-log", "eventlog.bin"),
];

fn assert_snp_claims(claims: &Value, expected: &Value) {
    for name in [
        "product",
        "version",
        "measurement",
        "report_data",
        "host_data",
        "policy",
        "vmpl",
        "signing_key",
        "reported_tcb",
        "committed_tcb",
        "launch_tcb",
        "platform_info",
        "launch_mit_vector",
        "current_mit_vector",
    ] {
        assert_eq!(claims[name], expected[name], "{name}");
    }
}

#[test]
fn snp_reports() {
    let folder = Folder::new();
    for case in cases("snp") {
        let expected = &case.expected;
        let (at, data) =
            (text(&expected["verify_at"]), text(&expected["report_data"]).to_uppercase());
        let line = format!(
            "snp --at {at} --report-data {data} --measurement {}",
            text(&expected["measurement"])
        );
        let files = [&[("--report", "report.bin")], CHAIN.as_slice()].concat();
        let verdict = case.verify(&folder, &line, &files);
        assert_snp_claims(&verdict.json["claims"], expected);
        if expected["policy_debug"] == true {
            assert_eq!(verdict.finds("rejected", &["snp.debug"]), "debug_enabled");
            continue;
        }
        assert_eq!(verdict.succeeds()["fresh"], true);
        case.meets_its_own_draft(&folder, &line, &files);
        case.verify(&folder, "snp --at 2070-01-01T00:00:00Z", &files)
            .finds("rejected", &["snp.validity"]);
        case.verify(&folder, &line, &[("--report", "report.bin"), ("--cert", ".")]).succeeds();
        case.verify(&folder, &line, &[("--report", "report.bin")]).finds("unavailable", &[]);

        // AMD's signing keys for VCEKs are built in, and those for VLEKs are not.
        let leaf_alone = case.verify(
            &folder,
            &line,
            &[("--report", "report.bin"), ("--cert", "vcek.der"), ("--cert", "vlek.der")],
        );
        leaf_alone
            .finds(if expected["signing_key"] == "vcek" { "accepted" } else { "unavailable" }, &[]);
        if let Some(provider) = expected["csp_id"].as_str() {
            folder.replace("draft.toml", provider, "CN=another.example");
            case.verify(&folder, &format!("{line} --profile draft.toml"), &files)
                .finds("rejected", &["snp.cloud_provider"]);
        }
    }
}

#[test]
fn azure_reports_and_quotes() {
    let folder = Folder::new();
    for case in cases("azure-snp-vtpm") {
        let nonce = case.expected["quote"]["nonce"].as_str();
        let line = format!(
            "azure --at {} {}",
            case.expected["snp"]["verify_at_unix"],
            nonce.map(|nonce| format!("--nonce {nonce}")).unwrap_or_default()
        );
        let files = [&[("--hcl-report", "hcl-report.bin")], CHAIN.as_slice(), &QUOTE].concat();
        let verdict = case.verify(&folder, &line, &files).succeeds();
        assert_snp_claims(&verdict["claims"], &case.expected["snp"]);
        assert_eq!(verdict["claims"]["vm_configuration"], case.expected["hcl"]["vm_configuration"]);
        assert_eq!(verdict["fresh"], nonce.is_some());
        assert!(nonce.is_none() || verdict["claims"]["pcrs"] == case.json("pcrs.json"));
        case.meets_its_own_draft(&folder, &line, &files);
        if nonce.is_some() {
            // Every captured host is below AMD's fixes.
            folder.replace("draft.toml", "[tpm]", "[tpm]\nmeasures_runtime = true");
            let verdict =
                case.verify(&folder, &format!("{line} --profile draft.toml"), &files).succeeds();
            let unproven = verdict["unproven"].to_string();
            assert!(
                verdict["trust"]["host_trusted"] == true && unproven.contains("below AMD's fixes")
            );
            let is_old = case.expected["snp"]["guest_svn"].as_u64().unwrap() < 10;
            assert!(unproven.contains("CVE-2025-49707") == is_old && !unproven.contains("BadAML"));
        }
    }
}

#[test]
fn tpm_quotes() {
    let folder = Folder::new();
    for case in cases("tpm-quote") {
        let (expected, certified) = (&case.expected, case.expected["ak_chain"].is_object());
        let at = expected["ak_chain"]["verify_at"].as_str().unwrap_or("2026-01-01T00:00:00Z");
        let line = format!("tpm --at {at} --nonce={}", text(&expected["nonce"]));
        for key in ["ak.pub", "ak.tpmt"].into_iter().filter(|key| case.folder.join(key).exists()) {
            let certificates =
                [("--ak", key), ("--cert", "intermediate.pem"), ("--ak-cert", "ak-cert.der")];
            let files = [QUOTE.as_slice(), &certificates, &[("--root", "root.pem")]].concat();
            let verdict = case.verify(&folder, &line, &files);
            assert_eq!(verdict.json["claims"]["pcr_digest"], expected["pcr_digest"]);
            if expected["signature_hash"] == "sha1" {
                assert_eq!(verdict.finds("rejected", &["tpm.signature_hash"]), "weak_algorithm");
                continue;
            }
            verdict.finds("accepted", &[]);
            assert_eq!(verdict.check("tpm.key_origin") == "passed", certified);
            assert_eq!(verdict.json["unproven"].to_string().contains("key's origin"), !certified);
            assert_eq!(
                verdict.check("tpm.event_log") == "passed",
                expected["eventlog"].is_object()
            );
            let (bank, indices) = (
                text(&expected["selection"][0][0]),
                expected["selection"][0][1].as_array().unwrap(),
            );
            assert_eq!(
                verdict.json["claims"]["pcrs"][bank].as_object().unwrap().len(),
                indices.len()
            );
            case.meets_its_own_draft(&folder, &line, &files);
            if certified {
                let untrusted =
                    [QUOTE.as_slice(), &certificates, &[("--cert", "root.pem")]].concat();
                assert_eq!(
                    case.verify(&folder, &line, &untrusted).json["reason"]["code"],
                    "untrusted_root"
                );
            }
        }
    }
}

#[test]
fn event_logs() {
    let folder = Folder::new();
    for case in cases("eventlog") {
        let replayed = case
            .verify(&folder, "event-log", &[("", "eventlog.bin"), ("--pcrs", "pcrs.json")])
            .succeeds()["claims"]["pcrs"]
            .take();
        for (bank, indices) in case.expected["matched"].as_object().unwrap() {
            for index in indices.as_array().unwrap().iter().map(Value::to_string) {
                assert_eq!(text(&replayed[bank][&index]), case.json("pcrs.json")[bank][&index]);
            }
        }
        for filler in [0, 0xFF] {
            folder.write("padded", [case.read("eventlog.bin"), vec![filler; 1000]].concat());
            assert_eq!(
                folder.surety("verify event-log padded").succeeds()["claims"]["pcrs"],
                replayed
            );
        }
    }
}

#[test]
fn endorsement_certificates() {
    let folder = Folder::new();
    for case in cases("ek") {
        let line = format!("certificate --at {}", case.expected["verify_at_unix"]);
        let files = |root_flag| {
            [
                ("", "ek.der"),
                ("--cert", "intermediate2.pem"),
                ("--cert", "intermediate1.pem"),
                (root_flag, "root.pem"),
            ]
        };
        let verdict = case.verify(&folder, &line, &files("--root")).succeeds();
        // The vector hashes the key as the certificate spells it, which for some is as RSAES-OAEP.
        let is_same =
            text(&verdict["claims"]["key"]).ends_with(text(&case.expected["spki_sha256"]));
        assert!(
            is_same
                || case
                    .read("ek.der")
                    .windows(9)
                    .any(|oid| oid == b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x07")
        );
        case.verify(&folder, &line, &files("--cert")).finds("rejected", &["chain"]);

        let der = case.read("ek.der");
        folder.write(
            "wrapped",
            [
                [0x10, 0x01, 0x00].as_slice(),
                &(der.len() as u16 + 2).to_be_bytes(),
                &[0x10, 0x02],
                &der,
            ]
            .concat(),
        );
        assert_eq!(
            case.verify(&folder, &format!("{line} wrapped"), &files("--root")[1..]).succeeds()["claims"],
            verdict["claims"]
        );
    }
}

#[test]
fn amds_revocation_lists() {
    let folder = Folder::new();
    for case in cases("amd-crl") {
        let line = format!("certificate --at {}", case.expected["verify_at_unix"]);
        assert_eq!(
            case.verify(&folder, &line, &[("", "ask.pem"), ("--crl", "crl.der")])
                .check("revocation"),
            "passed"
        );
        case.verify(
            &folder,
            "certificate --at 2040-01-01T00:00:00Z --strict",
            &[("", "ask.pem"), ("--crl", "crl.der")],
        )
        .finds("unavailable", &[]);
        if case.expected["ask_revoked"].is_object() {
            for list in ["crl.der", "no list"] {
                let verdict =
                    case.verify(&folder, &line, &[("", "ask-revoked.pem"), ("--crl", list)]);
                assert_eq!(verdict.finds("rejected", &["revocation"]), "revoked");
            }
        }
        let mut forged = case.read("crl.der");
        *forged.last_mut().unwrap() ^= 1;
        folder.write("forged.crl", forged);
        case.verify(&folder, &format!("{line} --crl forged.crl"), &[("", "ask.pem")])
            .finds("rejected", &["revocation"]);
    }
}

#[test]
fn real_certificates_come_from_the_key_service_by_amds_urls() {
    let (folder, kds) = (Folder::new(), surety_hw_sim::FakeKds::start().unwrap());
    for case in cases("snp").iter().filter(|case| case.expected["signing_key"] == "vcek") {
        let Case { expected, .. } = case;
        let level = |name: &str, part: &str| {
            expected["reported_tcb"][part].as_u64().map(|level| format!("{name}SPL={level:02}"))
        };
        let levels = [
            level("fmc", "fmc"),
            level("bl", "bootloader"),
            level("tee", "tee"),
            level("snp", "snp"),
            level("ucode", "microcode"),
        ];
        let chip: String = text(&expected["chip_id"])
            .chars()
            .take(2 * expected["cert_hwid_len"].as_u64().unwrap() as usize)
            .collect();
        let query = levels.into_iter().flatten().collect::<Vec<_>>().join("&");
        kds.publish(
            &format!("/vcek/v1/{}/{chip}?{query}", text(&expected["product"])),
            case.read("vcek.der"),
        );
        let line = format!(
            "verify snp --at {} --kds-url {} --report",
            expected["verify_at_unix"],
            kds.url()
        );
        assert_eq!(
            folder
                .surety_with(&line, &[case.folder.join("report.bin").to_str().unwrap()])
                .check("snp.chain"),
            "passed"
        );
    }
}
