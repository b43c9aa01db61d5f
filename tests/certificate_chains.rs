//! Our X.509 chain code gives the same answer as `openssl verify`.

use std::process::Command;

use coset::cbor::Value as Cbor;
use coset::{CborSerializable, CoseSign1};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use surety_attestation::{der_items, to_pem};

use crate::harness::Folder;
use crate::harness::vectors::{Case, cases};

/// 2030-01-01, and a century later.
const NOW: i64 = 1_893_456_000;
const TOO_LATE: i64 = NOW + 100 * 365 * 86_400;

/// The leaf first, and the root last.
type Chain = Vec<Vec<u8>>;

/// Ours, and OpenSSL's.
fn answers(folder: &Folder, chain: &Chain, at: i64) -> (bool, bool) {
    let pem = |all: &[Vec<u8>]| all.iter().map(|it| to_pem("CERTIFICATE", it)).collect::<String>();
    let (root, others) = chain.split_last().unwrap();
    folder.write("leaf.pem", pem(&others[..1]));
    folder.write("others.pem", pem(others));
    folder.write("root.pem", to_pem("CERTIFICATE", root));
    let ours = folder.surety(&format!(
        "verify certificate leaf.pem --cert others.pem --root root.pem --at {at}"
    ));
    assert!(ours.exit <= 1, "{ours:?}");
    let line = format!(
        "verify -no-CApath -no-CAstore -CAfile root.pem -untrusted others.pem -attime {at} leaf.pem"
    );
    let theirs =
        Command::new("openssl").args(line.split(' ')).current_dir(folder.path("")).output();
    (ours.exit == 0, theirs.unwrap().status.success())
}

fn chains_in(case: &Case) -> Vec<Chain> {
    let file = |name: &str| std::fs::read(case.folder.join(name)).ok();
    let names = "vcek.der vlek.der ek.der ak-cert.der ask.pem intermediate.pem intermediate1.pem intermediate2.pem ark.pem root.pem";
    let of_files: Chain =
        names.split(' ').filter_map(file).flat_map(|it| der_items(&it).unwrap()).collect();
    let in_quote = ["td-quote.bin", "quote.bin"].into_iter().filter_map(file).filter_map(|quote| {
        let start = quote.windows(10).position(|it| it == b"-----BEGIN")?;
        der_items(quote[start..].split(|it| *it == 0).next()?).ok()
    });
    let in_document = file("document.cbor").map(|document| {
        let payload = CoseSign1::from_slice(&document).unwrap().payload.unwrap();
        let members = coset::cbor::from_reader::<Cbor, _>(&*payload).unwrap().into_map().unwrap();
        let member =
            |name: &str| &members.iter().find(|it| it.0.as_text() == Some(name)).unwrap().1;
        let bundle = member("cabundle").as_array().unwrap().iter().rev();
        [member("certificate")]
            .into_iter()
            .chain(bundle)
            .map(|it| it.as_bytes().unwrap().clone())
            .collect()
    });
    let of_collateral = file("tcb-info-issuer-chain.pem").map(|it| der_items(&it).unwrap());
    let all = [of_files].into_iter().chain(in_quote).chain(in_document).chain(of_collateral);
    all.filter(|it| it.len() > 1).collect()
}

#[test]
fn on_every_captured_chain() {
    let folder = Folder::new();
    let kinds = "snp azure-snp-vtpm ek tpm-quote tdx azure-tdx-vtpm nitro-tpm nitro-enclave";
    for case in kinds.split(' ').flat_map(cases) {
        let chains = chains_in(&case);
        assert!(
            !chains.is_empty() || case.folder.parent().unwrap().ends_with("tpm-quote"),
            "{:?}",
            case.folder
        );
        for mut chain in chains {
            let starts = chain.iter().map(|der| {
                x509_parser::parse_x509_certificate(der)
                    .unwrap()
                    .1
                    .validity()
                    .not_before
                    .timestamp()
            });
            let at = starts.max().unwrap();
            assert_eq!(answers(&folder, &chain, at), (true, true), "{:?}", case.folder);
            for outside in [at - 1, TOO_LATE] {
                assert_eq!(answers(&folder, &chain, outside), (false, false), "{:?}", case.folder);
            }
            *chain[0].last_mut().unwrap() ^= 1;
            assert_eq!(answers(&folder, &chain, at), (false, false), "{:?}", case.folder);
        }
    }
}

/// Each certificate may have one defect. Some defects do no harm where they stand.
fn any_chain(random: &mut ChaCha8Rng) -> (Chain, Vec<u32>) {
    let (length, mut chain, mut defects) = (2 + random.next_u32() % 4, Chain::new(), Vec::new());
    let mut above: Option<(CertificateParams, KeyPair)> = None;
    for height in (0..length).rev() {
        let algorithm = [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384]
            [random.next_u32() as usize % 2];
        let (mut own, key) =
            (CertificateParams::default(), KeyPair::generate_for(algorithm).unwrap());
        own.distinguished_name = DistinguishedName::new();
        own.distinguished_name.push(DnType::CommonName, format!("Height {height}"));
        own.is_ca = if height > 0 { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        let defect = random.next_u32() % 32;
        match defect {
            0 => own.is_ca = IsCa::ExplicitNoCa,
            1 => own.is_ca = IsCa::NoCa,
            2..=4 => own.is_ca = IsCa::Ca(BasicConstraints::Constrained(defect as u8 - 2)),
            5 => own.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            6 => own.key_usages = vec![KeyUsagePurpose::KeyCertSign],
            7 => own.not_after = date_time_ymd(2029, 12, 31),
            8 => own.not_before = date_time_ymd(2030, 1, 2),
            // RFC 5280 takes only a root's name and key. OpenSSL reads its extensions too.
            9 | 10 if above.is_some() => {
                let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
                extension.set_criticality(defect == 9);
                own.custom_extensions.push(extension);
            }
            11 => above
                .iter_mut()
                .for_each(|(_, key)| *key = KeyPair::generate_for(key.algorithm()).unwrap()),
            12 => above
                .iter_mut()
                .for_each(|(it, _)| it.distinguished_name.push(DnType::CountryName, "NO")),
            // Names compare without case.
            13 => above.iter_mut().for_each(|(it, _)| {
                it.distinguished_name.push(DnType::CommonName, format!("HEIGHT {}", height + 1))
            }),
            _ => {}
        }
        let certificate = match &above {
            Some((issuer, its_key)) => own.signed_by(&key, &Issuer::from_params(issuer, its_key)),
            None => own.self_signed(&key),
        };
        if defect != 14 || height == 0 || above.is_none() {
            chain.insert(0, certificate.unwrap().der().to_vec());
        }
        defects.push(defect);
        above = Some((own, key));
    }
    let last = chain.len() - 1;
    chain[1..last].rotate_left(random.next_u32() as usize % last);
    (chain, defects)
}

#[test]
fn on_generated_chains() {
    let (folder, mut random, mut accepted) = (Folder::new(), ChaCha8Rng::seed_from_u64(509), 0);
    for _ in 0..200 {
        let (chain, defects) = any_chain(&mut random);
        let (ours, theirs) = answers(&folder, &chain, NOW);
        assert_eq!(ours, theirs, "with the defects {defects:?}, from the root down");
        accepted += u32::from(ours);
    }
    assert!((40..160).contains(&accepted), "{accepted}");
}
