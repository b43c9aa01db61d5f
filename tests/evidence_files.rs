//! Honest evidence in the awkward forms that firmware, vendors and tools give it.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use surety_attestation::{Platform, der_items, to_pem};
use surety_base::Digest;

use crate::harness::bench::{Bench, only};
use crate::harness::{Folder, provided, text};

const EV_NO_ACTION: u32 = 3;
const EV_IPL: u32 = 13;
const EV_EFI_HCRTM_EVENT: u32 = 0x8000_0010;

/// A crypto-agile log of SHA-256 events: each one's PCR, type and data.
fn log_of(events: &[(u32, u32, &[u8])]) -> Vec<u8> {
    let sized = |data: &[u8]| [&(data.len() as u32).to_le_bytes(), data].concat();
    let header = sized(b"Spec ID Event03\0\0\0\0\0\0\x02\0\x02\x01\0\0\0\x0b\0\x20\0\0");
    let mut log = [[0, 0, 0, 0, 3, 0, 0, 0].as_slice(), &[0; 20], &header].concat();
    for (pcr, kind, data) in events {
        log.extend([pcr, kind, &1].into_iter().flat_map(|word| word.to_le_bytes()));
        log.extend([[0x0B, 0].as_slice(), Digest::of(data).as_bytes(), &sized(data)].concat());
    }
    log
}

fn extended(locality: u8, events: &[&[u8]]) -> String {
    let start = [[0; 31].as_slice(), &[locality]].concat();
    let extend = |value, data| {
        Digest::of([value, Digest::of(data).as_bytes().to_vec()].concat()).as_bytes().to_vec()
    };
    hex::encode(events.iter().fold(start, extend))
}

#[test]
fn pcr_0_starts_from_the_locality_that_the_firmware_was_measured_from() {
    let folder = Folder::new();
    let padded = [b"StartupLocality\0\x03".as_slice(), &[0; 15]].concat();
    for (first, expected) in [
        ((0, EV_EFI_HCRTM_EVENT, b"HCRTM".as_slice()), extended(4, &[b"HCRTM", b"firmware"])),
        ((0, EV_NO_ACTION, &padded), extended(3, &[b"firmware"])),
    ] {
        folder.write("log", log_of(&[first, (0, EV_IPL, b"firmware")]));
        assert_eq!(
            folder.surety("verify event-log log").succeeds()["claims"]["pcrs"]["sha256"]["0"],
            expected
        );
    }
}

#[test]
fn a_log_may_lack_what_was_extended_after_the_firmware() {
    let folder = Folder::new();
    folder.write(
        "log",
        log_of(&[(4, EV_IPL, b"kernel"), (5, EV_IPL, b"disk"), (9, EV_IPL, b"initrd")]),
    );
    let compare = |index: &str, events: &[&[u8]]| {
        folder.write(
            "pcrs",
            json!({"sha256": {"4": extended(0, &[b"kernel"]), index: extended(0, events)}})
                .to_string(),
        );
        folder.surety("verify event-log log --pcrs pcrs")
    };
    let by_systemd = compare("9", &[b"initrd", b"systemd"]).succeeds();
    assert!(by_systemd["checks"].to_string().contains("not sha256 PCR 9"));
    compare(
        "5",
        &[b"disk", b"Exit Boot Services Invocation", b"Exit Boot Services Returned with Success"],
    )
    .succeeds();
    only(compare("5", &[b"disk", b"anything else"]), "event_log.pcrs", "event_log_mismatch");
}

fn named(name: &str, is_ca: IsCa) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = is_ca;
    parameters
}

#[test]
fn a_vendors_whole_collection_serves_as_a_bundle_or_a_folder() {
    let (folder, key) = (Folder::new(), || KeyPair::generate().unwrap());
    let authority = |name: String| named(&name, IsCa::Ca(BasicConstraints::Unconstrained));
    let (mut roots, mut intermediates, mut leaf) = (String::new(), String::new(), Vec::new());
    for number in 0..150 {
        let root =
            CertifiedIssuer::self_signed(authority(format!("Root {number}")), key()).unwrap();
        let middle =
            CertifiedIssuer::signed_by(authority(format!("CA {number}")), key(), &root).unwrap();
        folder.write(&format!("roots/{number}.crt"), root.der());
        (roots, intermediates) = (roots + &root.pem(), intermediates + &middle.pem());
        leaf = named("EK", IsCa::NoCa).signed_by(&key(), &middle).unwrap().der().to_vec();
    }
    folder.write("roots.pem", roots);
    folder.write("intermediates.pem", intermediates);
    // In an OCTET STRING, and then filled out as NV memory is.
    folder.write(
        "ek",
        [[0x04, 0x82].as_slice(), &(leaf.len() as u16).to_be_bytes(), &leaf, &[0xFF; 99]].concat(),
    );
    let check = |flags: &str| {
        folder.surety(&format!("verify certificate ek --cert intermediates.pem {flags}"))
    };
    for flags in ["--root roots.pem", "--root roots"] {
        assert!(check(flags).succeeds()["checks"].to_string().contains("EK <- CA 149 <- Root 149"));
    }
    only(check("--root roots/7.crt --cert roots.pem"), "chain", "untrusted_root");
}

#[test]
fn a_certificate_that_is_signed_with_sha_1_is_weak_and_not_forged() {
    let Some(_) = provided("SURETY_TEST_SWTPM") else { return };
    let folder = Folder::new();
    for line in [
        "req -x509 -newkey rsa:2048 -nodes -keyout root.key -subj /CN=Vendor -out root.pem",
        "req -x509 -newkey rsa:2048 -nodes -keyout ek.key -subj /CN=EK -CA root.pem -CAkey root.key -sha1 -out ek.pem",
    ] {
        let ran = std::process::Command::new("openssl")
            .args(line.split(' '))
            .current_dir(folder.path(""))
            .output();
        assert!(ran.unwrap().status.success());
    }
    only(folder.surety("verify certificate ek.pem --root root.pem"), "chain", "weak_algorithm");
}

#[test]
fn a_hosts_certificate_table_is_read_and_a_report_as_text_is_named() {
    let bench = Bench::new(Platform::SevSnp);
    let (folder, evidence) = (&bench.folder, Bench::evidence_of(&bench.machine));
    let (report, mut entries) = (evidence.snp_report.unwrap(), Vec::new());
    let mut items = der_items(&evidence.certificates).unwrap();
    items[1] = to_pem("CERTIFICATE", &items[1]).into_bytes();
    let mut offset = 24 * (items.len() as u32 + 1);
    for item in &items {
        entries.extend(
            [[0xC0; 16].as_slice(), &offset.to_le_bytes(), &(item.len() as u32).to_le_bytes()]
                .concat(),
        );
        offset += item.len() as u32;
    }
    folder.write("auxblob", [entries, vec![0; 24], items.concat(), vec![0; 999]].concat());
    let check = |report: &[u8]| {
        folder.write("report", report);
        folder.surety("verify snp --report report --cert auxblob --root roots.pem --offline")
    };
    check(&report).finds("accepted", &[]);
    for (spelled, fix) in [
        (format!("\u{feff}0x{}\r\n", hex::encode_upper(&report)), "xxd -r -p"),
        (BASE64_STANDARD.encode(&report) + "\n", "base64 -di"),
    ] {
        let verdict = check(spelled.as_bytes());
        assert!(text(&verdict.json["reason"]["message"]).contains(fix), "{verdict:?}");
        only(verdict, "snp.format", "malformed_evidence");
    }
}
