//! Against the real swtpm, tpm2-tools and TSS.

use surety_attestation::device::Device;
use surety_attestation::tpm::Hash;
use surety_attestation::{Attester, Digest, Evidence, Platform, Roots, Timestamp, verify};
use surety_hw_sim::Simulator;

use crate::harness::{Folder, Site, eventually, provided, text};
use crate::platforms::{VERIFY_SAMPLE, refunds_on, under_sim};

fn has_tools() -> bool {
    provided("SURETY_TEST_SWTPM").is_some()
}

/// `scripts/test` builds with the feature whenever it sets the variable.
pub(crate) fn has_tss() -> bool {
    let has_tools = has_tools();
    assert!(!has_tools || cfg!(feature = "tpm"), "run with `--features tpm`");
    has_tools
}

pub(crate) fn swtpm() -> (Simulator, String) {
    let machine = Simulator::builder(Platform::Tpm).measurement([1; 48]).swtpm().start().unwrap();
    let tcti = machine.tcti().unwrap();
    (machine, tcti)
}

pub(crate) fn tool(tcti: &str, line: &str) -> String {
    let output = std::process::Command::new("sh")
        .args(["-euc", line])
        .env("TPM2TOOLS_TCTI", tcti)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn loaded_handles(tcti: &str) -> String {
    tool(
        tcti,
        "for kind in transient loaded-session saved-session; do tpm2_getcap handles-$kind; done",
    )
}

#[test]
fn the_main_job_runs_on_swtpm() {
    if has_tools() {
        refunds_on("swtpm", "tpm");
        for (fault, code) in [("wrong-pcr", "wrong_pcr"), ("unrestricted-ak", "unrestricted_key")] {
            Folder::new()
                .surety(&format!("dev project --platform swtpm --fault {fault}"))
                .is_refused(1, code);
        }
    }
}

#[test]
fn swtpm_ends_with_its_owner_even_after_a_kill() {
    if has_tools() {
        let folder = Folder::new();
        let mut sim = folder.serve("sim tpm");
        let tcti = sim.first_line()["environment"]["TPM2TOOLS_TCTI"].take();
        let address = format!("127.0.0.1:{}", text(&tcti).rsplit('=').next().unwrap());
        assert_eq!(loaded_handles(text(&tcti)), "");
        drop(sim);
        eventually("swtpm to end", || std::net::TcpStream::connect(&address).err());
    }
}

#[test]
fn tpm2_checkquote_accepts_both_simulators_quotes() {
    let check = r#"cd "$SURETY_SIM_DIR"; tpm2_checkquote -u ak.pem -m quote.bin -s signature.bin -g sha256 -q"#;
    for kind in ["tpm", "tpm --in-process", "azure"].into_iter().filter(|_| has_tools()) {
        let script = format!(
            r#"{VERIFY_SAMPLE}; {check} "$SURETY_SIM_QUOTE_NONCE"; tpm2_eventlog event-log.bin >/dev/null; if {check} 00; then exit 1; fi"#
        );
        assert_eq!(under_sim(&Folder::new(), kind, &script).0, 0, "{kind}");
    }
}

#[test]
fn we_accept_tpm2_quotes_files() {
    let script = r#"
        quote() { # KEY SCHEME HASH SELECTION
            tpm2_createak -C 0x81010001 -c ak.ctx -G "$1" -s "$2" -g "$3" -u ak.tss >/dev/null
            tpm2_flushcontext -t
            for form in pem der; do tpm2_readpublic -c ak.ctx -f $form -o ak.$form >/dev/null; tpm2_flushcontext -t; done
            tpm2_quote -c ak.ctx --scheme "$2" -g "$3" -l "$4" -q C0FFEE -m quote -s signature -o pcrs >/dev/null
            tpm2_flushcontext -t
            for key in ak.tss ak.pem ak.der; do
                $S verify tpm --quote quote --signature signature --ak $key --pcrs pcrs --nonce c0ffee --json
            done
            tpm2_quote -c ak.ctx --scheme "$2" -g "$3" -l "$4" -q C0FFEE -m quote -s signature -f plain -o pcrs -F values >/dev/null
            tpm2_flushcontext -t
            for key in ak.tss ak.pem; do
                $S verify tpm --quote quote --signature signature --ak $key --pcrs pcrs --nonce C0FFEE --json
            done
        }
        quote rsa rsassa sha256 sha1:0,4+sha256:all
        quote rsa rsapss sha384 sha256:4,7+sha384:0,1,2
        quote ecc256 ecdsa sha256 sha512:4+sha256:4
        quote ecc384 ecdsa sha384 sha256:4
        quote ecc256 ecdsa sha384 sha256:4"#;
    if has_tools() {
        let (status, printed) = under_sim(&Folder::new(), "tpm", script);
        assert_eq!((status, printed.lines().count()), (0, 25), "{printed}");
        for verdict in
            printed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        {
            assert!(
                verdict["fresh"] == true && verdict["claims"]["pcrs"]["sha256"]["4"].is_string()
            );
        }
    }
}

#[test]
fn an_older_tpms_longest_salt_is_accepted() {
    let script = r#"cd "$SURETY_SIM_DIR"
        openssl genrsa -out key.pem 2048; openssl rsa -in key.pem -pubout -out public.pem
        openssl dgst -sha256 -sign key.pem -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max -out bare quote.bin
        { printf '\000\026\000\013\001\000'; cat bare; } > signature
        $S verify tpm --quote quote.bin --signature signature --ak public.pem --nonce "$SURETY_SIM_QUOTE_NONCE""#;
    assert!(!has_tools() || under_sim(&Folder::new(), "tpm --in-process", script).0 == 0);
}

#[test]
fn attest_detects_a_tpm_and_azures_layout_through_the_tss() {
    let script = r#"$S doctor --json; $S attest --nonce 0102 --json; $S verify evidence evidence.cbor --nonce 0102 --profile "$SURETY_SIM_PROFILE""#;
    for kind in ["tpm", "azure"].into_iter().filter(|_| has_tss()) {
        let (status, printed) = under_sim(&Folder::new(), kind, script);
        assert!(
            status == 0 && printed.matches(&format!("\"platform\":\"{kind}\"")).count() == 2,
            "{printed}"
        );
    }
}

#[test]
fn the_main_job_runs_through_the_tss_with_an_rsa_or_a_p384_ek_or_no_certificate() {
    if !has_tss() {
        return;
    }
    let ((machine, tcti), mut site) = (swtpm(), Site::empty(""));
    site.surety("runtime init --platform tpm").succeeds();
    site.append("runtime.toml", &format!("tcti = \"{tcti}\""));
    site.write("roots.pem", machine.roots());
    site.surety("runtime profile --root roots.pem --out project/profiles/machine.toml").succeeds();
    site.apply("").succeeds();
    site.restart_runtime();
    site.refund("pay_1", 500, "").succeeds();
    site.runtime = None;

    // From here on only an activation can tie the key to an enrolled EK.
    let broker = surety_client::BrokerAddress::new(&site.url, &site.read("ca.pem")).unwrap();
    site.write(
        "project/profiles/machine.toml",
        machine.broker_profile(
            &"default".parse().unwrap(),
            surety_runtime::configuration_digest(&broker),
        ),
    );
    site.apply("").succeeds();
    site.surety("runtime check").succeeds();
    for certificate in ["0x01c00002", "0x01c00016"] {
        tool(&tcti, &format!("tpm2_nvundefine -C o {certificate}"));
        site.surety("runtime check").succeeds();
    }
    assert_eq!(loaded_handles(&tcti), "");
}

#[test]
fn a_certified_key_is_made_from_its_template_as_on_gcp() {
    if !has_tss() {
        return;
    }
    let ((_machine, tcti), folder) = (swtpm(), Folder::new());
    // An ECC P-256 signing template, whose key a CA of this test then certifies.
    folder.write(
        "template",
        hex::decode("0023000b00050072000000100018000b0003001000000000").unwrap(),
    );
    let script = r#"
        tpm2_createprimary -C e -G ecc256:ecdsa-sha256:null -a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign' -f pem -o ak.pem -c ak.ctx
        tpm2_flushcontext -t
        openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=Cloud -out ca.pem
        openssl x509 -new -force_pubkey ak.pem -subj /CN=AK -CA ca.pem -CAkey ca.key -outform der -out ak.der
        store() { tpm2_nvdefine -C o -s "$(wc -c <"$2")" -a 'ownerwrite|ownerread' "$1"; tpm2_nvwrite -C o -i "$2" "$1"; }
        store 0x01c10002 ak.der; store 0x01c10003 template"#;
    tool(&tcti, &format!("cd {}; {script}", folder.path("").display()));
    folder.surety(&format!("attest --nonce 01 --tcti {tcti}")).succeeds();
    assert_eq!(
        folder
            .surety("verify evidence evidence.cbor --nonce 01 --root ca.pem")
            .check("tpm.key_origin"),
        "passed"
    );

    folder.write(
        "ak.key",
        Evidence::from_cbor(&std::fs::read(folder.path("evidence.cbor")).unwrap())
            .map(|it| {
                let tpm = it.tpm.unwrap();
                folder.write("quote", tpm.quote);
                folder.write("signature", tpm.signature);
                tpm.key.unwrap()
            })
            .unwrap(),
    );
    let nonce = Digest::of(surety_attestation::nonce_binding(&[1])).to_hex();
    for (extension, failed) in [
        ("extendedKeyUsage=2.23.133.8.3", [].as_slice()),
        ("extendedKeyUsage=serverAuth", &["tpm.certificate"]),
        ("1.2.3.4=critical,DER:0500", &["tpm.chain"]),
        (&format!("1.2.3.4=DER:{}", "05".repeat(40_000)), &["tpm.certificate"]),
    ] {
        folder.write("extensions", extension);
        let issue = "openssl x509 -new -force_pubkey ak.pem -subj /CN=AK -CA ca.pem -CAkey ca.key -extfile extensions -out other.pem";
        tool(&tcti, &format!("cd {}; {issue}", folder.path("").display()));
        folder
            .surety(&format!("verify tpm --quote quote --signature signature --ak ak.key --nonce {nonce} --ak-cert other.pem --root ca.pem"))
            .finds(if failed.is_empty() { "accepted" } else { "rejected" }, failed);
    }
}

#[test]
fn five_thousand_quotes_and_failures_among_them_leak_no_handle() {
    if !has_tss() {
        return;
    }
    let (machine, tcti) = swtpm();
    let device = Device::open(Some(Platform::Tpm), Some(&tcti)).unwrap();
    let (_, for_another_tpm) =
        surety_attestation::tpm::Activation::begin(&machine.attest(b"").unwrap()).unwrap();
    for count in 0..5000u32 {
        let evidence = device.attest(&count.to_be_bytes()).unwrap();
        if count % 500 == 0 {
            assert!(
                verify(&evidence, &Roots::amd(), Timestamp::now())
                    .unwrap()
                    .covers(&count.to_be_bytes())
            );
            device.activate(&for_another_tpm).unwrap_err();
        }
    }
    assert_eq!(loaded_handles(&tcti), "");
}

#[test]
fn quotes_hold_while_a_pcr_moves_and_carry_intels_intermediates() {
    if !has_tss() {
        return;
    }
    let ((machine, tcti), folder) = (swtpm(), Folder::new());
    folder.write(
        "chain",
        surety_attestation::der_items(machine.roots().as_bytes()).unwrap().concat(),
    );
    let store = "tpm2_nvdefine -C o -s 1500 -a 'ownerwrite|ownerread' 0x01c00100; tpm2_nvwrite -C o 0x01c00100 -i";
    tool(&tcti, &format!("{store} {}", folder.path("chain").display()));

    let mut digests = std::collections::BTreeSet::new();
    std::thread::scope(|scope| {
        let extending = scope.spawn(|| {
            tool(
                &tcti,
                &format!(
                    "for _ in $(seq 60); do tpm2_pcrextend 10:sha256={}; done",
                    "11".repeat(32)
                ),
            )
        });
        while !extending.is_finished() {
            // In a process of its own: the TSS's sockets are inherited, and the shell would hold one open.
            folder.surety(&format!("attest --nonce 01 --tcti {tcti}")).succeeds();
            let evidence =
                Evidence::from_cbor(&std::fs::read(folder.path("evidence.cbor")).unwrap()).unwrap();
            let genuine = verify(&evidence, &Roots::amd(), Timestamp::now()).unwrap();
            digests.insert(
                genuine.quote().unwrap().pcrs().unwrap().get(Hash::Sha256, 10).unwrap().to_vec(),
            );
            assert_eq!(
                surety_attestation::der_items(&evidence.tpm.unwrap().certificates).unwrap().len(),
                2
            );
        }
    });
    assert!(digests.len() > 1);
}

#[test]
fn a_simulators_command_gets_time_to_stop() {
    let folder = Folder::new();
    let script = "trap 'exit 7' TERM; echo {}; while :; do sleep 0.1; done";
    let mut sim = folder.spawn(folder.command("sim snp -- sh -c", &[script]));
    sim.first_line();
    sim.signal("TERM");
    assert_eq!(sim.exit_code(), Some(7));
}
