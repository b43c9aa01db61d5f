//! The API and the console under a certificate from the operator's own PKI.

use std::process::Command;

use crate::harness::{Site, eventually, loopback_certificate, probe};

/// Writes a certificate from a new CA, which it returns.
fn issue(site: &Site) -> String {
    let (certificate, key, ca) = loopback_certificate();
    site.write("tls.key", key.serialize_pem());
    site.write("tls.pem", format!("\u{feff}{}", certificate.pem().replace('\n', "\r\n")));
    ca
}

pub(crate) fn serve_own_certificate(site: &mut Site) -> String {
    let ca = issue(site);
    site.append("broker.toml", "[tls]\ncertificate = 'tls.pem'\nkey = 'tls.key'");
    site.restart_broker();
    ca
}

#[test]
fn outside_clients_get_the_operators_certificate_and_runtimes_keep_the_brokers_ca() {
    let mut site = Site::installed("--set other_names=['localhost']");
    let first = serve_own_certificate(&mut site);
    site.restart_runtime();
    let answers = |url: &str, ca: &str| probe(&format!("{url}/readyz"), Some(ca)).0 == 200;
    assert!(answers(&site.url, &first) && !answers(&site.url, &site.read("ca.pem")));
    // For a name that the operator's certificate lacks, the broker's own is still good.
    assert!(answers(&site.url.replace("127.0.0.1", "localhost"), &site.read("ca.pem")));
    site.write("first.pem", &first);
    let mut openssl = Command::new("openssl");
    openssl.args([
        "s_client",
        "-verify_return_error",
        "-connect",
        &site.url.replace("https://", ""),
        "-CAfile",
    ]);
    assert!(openssl.arg(site.path("first.pem")).output().unwrap().status.success());
    site.write(
        "bundle.pem",
        (0..20).map(|_| loopback_certificate().2).collect::<String>() + &site.read("ca.pem"),
    );
    for ca in ["ca.pem", "first.pem", "bundle.pem"] {
        site.refund("pay_1", 5, &format!("--ca {ca}")).succeeds();
    }

    site.write("tls.key", loopback_certificate().1.serialize_pem());
    let log = || site.broker.as_ref().unwrap().log();
    eventually("a warning", || {
        log().contains("stays in use, since the files that `tls` names cannot be used: the key is not that of").then_some(())
    });
    assert!(answers(&site.url, &first));
    let (key, mut early) = (
        rcgen::KeyPair::generate().unwrap(),
        rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(),
    );
    early.not_before = rcgen::date_time_ymd(2100, 1, 1);
    site.write("tls.key", key.serialize_pem());
    site.write("tls.pem", early.self_signed(&key).unwrap().pem());
    eventually("another warning", || log().contains("valid only from 2100").then_some(()));
    assert!(answers(&site.url, &first));
    let second = issue(&site);
    eventually("the second certificate", || answers(&site.url, &second).then_some(()));
    assert!(!answers(&site.url, &first));
    site.refund("pay_2", 5, "").succeeds();
}

#[test]
fn a_broker_does_not_start_with_a_certificate_that_it_cannot_serve() {
    let site = Site::empty("");
    issue(&site);
    let other = rcgen::generate_simple_self_signed(["other.example.com".to_owned()]).unwrap();
    site.write("other.pem", other.cert.pem() + &other.signing_key.serialize_pem());
    site.write("joined.pem", site.read("tls.pem").trim_end().to_owned() + &other.cert.pem());
    for (certificate, key, why) in [
        ("joined.pem", "tls.key", "two share a line"),
        ("absent.pem", "tls.key", "absent.pem"),
        ("tls.key", "tls.key", "BEGIN CERTIFICATE"),
        ("tls.pem", "tls.pem", "private key in PEM"),
        ("tls.pem", "other.pem", "not that of the first certificate"),
        ("other.pem", "other.pem", "none of the broker's names, which are 127.0.0.1"),
    ] {
        site.write(
            "tls.toml",
            format!(
                "{}\n[tls]\ncertificate = '{certificate}'\nkey = '{key}'",
                site.read("broker.toml")
            ),
        );
        let refused = site.surety("broker serve --config tls.toml");
        assert!(refused.is_refused(2, "invalid_request").contains(why), "{refused:?}");
    }
}
