//! The measured image, booted under QEMU with OVMF and swtpm in software emulation.

use std::process::Command;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, put};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::programs::busybox_images;
use crate::harness::{Process, Site, free_port, probe, provided, refund_of, serve, sibling, text};

/// Where QEMU's guest reaches this machine's loopback.
const HOST: &str = "10.0.2.2";

fn image(site: &Site, line: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/image"));
    command.args(line.split(' ')).current_dir(site.path("")).stdin(std::process::Stdio::null());
    command
}

#[track_caller]
fn run(site: &Site, line: &str) -> String {
    let output = image(site, line).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Boots it, and waits for these words on its console.
fn boot(site: &Site, folder: &str, settings: &str, words: &str) -> Process {
    site.write("settings.toml", settings);
    let mut machine = site.spawn(image(site, &format!("boot {folder} --settings settings.toml")));
    await_console(&mut machine, words, 1);
    machine
}

fn await_console(machine: &mut Process, words: &str, times: usize) {
    let has_said = |machine: &Process| machine.printed().matches(words).count() >= times;
    slowly(|| machine.has_ended() || has_said(machine));
    assert!(has_said(machine), "never printed {words:?}: {}", machine.printed());
}

/// Whether it comes to hold. Emulation is too slow for the usual patience.
fn slowly(mut holds: impl FnMut() -> bool) -> bool {
    (0..1800).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        holds()
    })
}

/// Installs the project with the image's profile, from a trusted boot. Returns what `scripts/image profile` said.
fn enrol(site: &Site, folder: &str) -> String {
    let mut trusted = boot(site, folder, "print_evidence = true", "evidence: ");
    trusted.exit_code();
    enrol_from(site, folder, &trusted.printed())
}

fn enrol_from(site: &Site, folder: &str, console: &str) -> String {
    site.write("console.txt", console);
    site.write("secret.txt", "\u{feff}an enrolment secret\r\n");
    let inputs = "--trusted-boot console.txt --root machine/vendor.pem --secret secret.txt";
    let said = run(
        site,
        &format!("profile {folder} {inputs} --verifier {}", sibling("surety-verify").display()),
    );
    let service = format!(
        "--set services.payments.url={} --set services.payments.allow_plaintext=true",
        site.tool.url.replace("127.0.0.1", HOST)
    );
    site.apply(&format!("--profile {folder}/tpm.toml {service}")).succeeds();
    said
}

fn settings(site: &Site) -> String {
    let broker = site.url.replace("127.0.0.1", HOST);
    format!(
        "broker = \"{broker}\"\ntenant = \"default\"\nenrolment_secret = \"an enrolment secret\""
    )
}

#[test]
fn invariant_1_the_image_attests_and_refunds_and_one_changed_byte_is_refused() {
    let Some(_) = provided("SURETY_TEST_QEMU") else { return };
    let site = Site::empty(&format!("--set other_names=[\"{HOST}\"]"));
    run(&site, &format!("build good --ca ca.pem --binary {}", sibling("surety-runtime").display()));
    let programs = Command::new("sh")
        .args(["-c", "zstd -dc good/initrd | cpio -t | grep bin/"])
        .current_dir(site.path(""))
        .output();
    assert_eq!(
        String::from_utf8(programs.unwrap().stdout).unwrap(),
        "usr/bin/surety-runtime\nusr/lib/klibc/bin/ipconfig\n"
    );

    let said = enrol(&site, "good");
    assert!(said.contains("AmdSev") && !site.path("good/snp.toml").exists());
    let profile = site.read("good/tpm.toml");
    assert!(
        profile.lines().any(|line| line.starts_with("sha256.4 ") && line.ends_with("# predicted")),
        "{profile}"
    );

    let settings = settings(&site);
    let machine = boot(&site, "good", &settings, "Attested on simulated tpm");
    let refund = site.refund("pay_1", 500, "--timeout 15m").succeeds();
    assert_eq!(site.tool.refunds("pay_1").len(), 1);
    assert!(!machine.printed().contains("enrolment secret"));
    drop(machine);
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    site.surety(&format!("audit receipt {} --out receipt.json", text(&refund["run"]))).succeeds();
    site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();

    // The same inputs give the same image, so that the byte is all that differs below.
    let predicted = |folder: &str| {
        serde_json::from_str::<Value>(&site.read(&format!("{folder}/image.json"))).unwrap()
    };
    run(&site, "build again --ca ca.pem --binary good/surety-runtime");
    assert_eq!(predicted("again"), predicted("good"));
    let mut binary = std::fs::read(site.path("good/surety-runtime")).unwrap();
    let help = binary.windows(20).position(|bytes| bytes == b"Attests this machine").unwrap();
    binary[help] = b'C';
    site.write("again/surety-runtime", binary);
    run(&site, "build changed --ca ca.pem --binary again/surety-runtime");
    let mut refused = boot(&site, "changed", &settings, "wrong_pcr");
    assert_eq!(refused.exit_code(), Some(0));
    assert!(refused.printed().contains(text(&predicted("changed")["pcrs"]["4"])));
    assert_eq!(site.ledger("").last().unwrap()["kind"], "attestation_refused");
}

#[test]
fn an_image_for_processes_runs_one_as_contained() {
    let Some(_) = provided("SURETY_TEST_QEMU") else { return };
    let site = Site::empty(&format!("--set other_names=[\"{HOST}\"]"));
    let Some(archives) = busybox_images(&site) else { return };
    site.process_agent("shell", &format!("image = '{}'", archives[0]));
    std::fs::rename(
        site.path(archives[0]),
        site.path(&format!("project/agents/shell/{}", archives[0])),
    )
    .unwrap();
    site.surety("agent build project/agents/shell").succeeds();
    run(
        &site,
        &format!(
            "build image --processes --ca ca.pem --binary {}",
            sibling("surety-runtime").display()
        ),
    );
    enrol(&site, "image");
    let _machine = boot(&site, "image", &settings(&site), "Attested on simulated tpm");
    let ran = site.start("shell", "--timeout 15m", &refund_of("pay_1", 500)).succeeds();
    assert_eq!((&ran["assurance"], site.tool.refunds("pay_1").len()), (&json!("contained"), 1));
}

#[test]
fn an_image_for_a_cloud_is_fit_to_import_and_to_operate() {
    let Some(_) = provided("SURETY_TEST_QEMU") else { return };
    let (gateway, health) = (format!("https://127.0.0.2:{}", free_port()), free_port());
    let names =
        format!("--set other_names=[\"{HOST}\"] --set gateway_names.default.tpm=[\"127.0.0.2\"]");
    let site = Site::empty(&names);
    let given = site.path("given.toml");
    let metadata =
        serve(|_| axum::Router::new().fallback(async move || std::fs::read(&given).unwrap()));
    let (metadata, binary) = (metadata.replace("127.0.0.1", HOST), sibling("surety-runtime"));
    let flags = format!(
        "--host gcp --metadata-url {metadata} --gateway refund-gateway={gateway} --health-port {health} --dhcp-renewal 5"
    );
    run(&site, &format!("build image --ca ca.pem --binary {} {flags}", binary.display()));
    let listed =
        Command::new("tar").arg("-tvzf").arg(site.path("image/disk.tar.gz")).output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    assert!(listed.contains(" 1073741824 ") && listed.ends_with(" disk.raw\n"), "{listed}");

    site.write("given.toml", "print_evidence = true");
    let mut trusted = boot(&site, "image", "", "all the evidence");
    let renewals = trusted.printed().matches("IP-Config: eth0 complete").count();
    await_console(&mut trusted, "IP-Config: eth0 complete", renewals + 2);
    run(&site, "stop");
    assert_eq!(trusted.exit_code(), Some(0));
    // Two boots, of which a console has kept only the end.
    let (console, evidence) =
        (trusted.printed().repeat(2), trusted.printed().find("evidence: ").unwrap());
    assert!(trusted.printed().len() - evidence < 32_000);
    enrol_from(&site, "image", console.split_at(evidence + 500).1);

    site.write("given.toml", settings(&site));
    let port = gateway.rsplit(':').next().unwrap();
    let flags = format!("image --clock 2011-01-01T00:00:00 --forward {health} --forward {port}");
    let mut machine = boot(&site, &flags, "", "Attested on simulated tpm");
    assert!(machine.printed().contains("the clock was set to the broker's"));
    let await_readiness = |machine: &Process, status: u16| {
        let ask = || probe(&format!("http://127.0.0.1:{health}/readyz"), None);
        assert!(slowly(|| ask().0 == status), "{:?}: {}", ask(), machine.printed());
    };
    await_readiness(&machine, 200);
    let line = format!(
        "s_client -connect 127.0.0.1:{port} -CAfile ca.pem -verify_ip 127.0.0.2 -verify_return_error"
    );
    let mut handshake = Command::new("openssl");
    handshake.args(line.split(' ')).current_dir(site.path("")).stdin(std::process::Stdio::null());
    assert!(handshake.output().unwrap().status.success());

    site.tool.hold_refunds(true);
    let refund = site.refund("pay_1", 500, "--detach");
    assert!(slowly(|| !site.tool.refunds("pay_1").is_empty()), "{}", machine.printed());
    run(&site, "stop");
    await_console(&mut machine, "stopping once the calls under way have ended", 1);
    await_readiness(&machine, 503);
    site.tool.hold_refunds(false);
    assert_eq!(machine.exit_code(), Some(0));
    let calls = site.surety(&format!("runs show {}", refund.id())).json["calls"].take();
    assert_eq!(calls.as_array().unwrap().last().unwrap()["state"], "done", "{calls}");
}

#[test]
fn each_cloud_gives_a_runtime_its_broker_and_secret_and_nothing_else() {
    let site = Site::installed("");
    let hash = surety_base::Digest::of("canary secret");
    let profile = site.read("project/profiles/machine.toml");
    let enrolment = profile.lines().find(|line| line.starts_with("enrolment")).unwrap();
    site.replace(
        "project/profiles/machine.toml",
        enrolment,
        &format!("enrolment.secrets = [\"{hash}\"]"),
    );
    site.apply("").succeeds();
    site.surety("runtime check").is_refused(1, "not_enrolled");

    let check = |host: &str, given: String| {
        let needing = |header: &'static str, value: &'static str, body: String| {
            async move |headers: HeaderMap| {
                headers
                    .get(header)
                    .filter(|it| *it == value)
                    .map(|_| body)
                    .ok_or(StatusCode::BAD_REQUEST)
            }
        };
        let service = serve(|_| {
            axum::Router::new()
                .route(
                    "/metadata/instance/compute/userData",
                    get(needing("metadata", "true", BASE64_STANDARD.encode(&given))),
                )
                .route(
                    "/computeMetadata/v1/instance/attributes/surety",
                    get(needing("metadata-flavor", "Google", given.clone())),
                )
                .route(
                    "/latest/api/token",
                    put(needing("x-aws-ec2-metadata-token-ttl-seconds", "60", "session".into())),
                )
                .route(
                    "/latest/user-data",
                    get(needing("x-aws-ec2-metadata-token", "session", given)),
                )
        });
        site.write("runtime.toml", format!("ca = \"ca.pem\"\nplatform = \"sim-snp\"\nhost = \"{host}\"\nmetadata_url = \"{service}\""));
        site.surety("runtime check")
    };
    let good = format!(
        "\u{feff}broker = \"{}\"\r\ntenant = \"default\"\r\nenrolment_secret = \"canary secret\"\r\n",
        site.url
    );
    for host in ["azure", "gcp", "aws"] {
        check(host, good.clone()).succeeds();
    }
    for wrong in
        [format!("{good}ca = \"other.pem\""), good.replace("\"canary secret\"", "canary secret")]
    {
        let refused = check("gcp", wrong);
        assert!(
            refused.is_refused(2, "invalid_request").contains("and nothing else")
                && !refused.stderr.contains("canary")
        );
    }
    assert!(site.surety("runtime boot").is_refused(2, "invalid_request").contains("runtime serve"));
}
