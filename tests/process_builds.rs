//! Building, comparing, releasing and reloading process agents.

use serde_json::{Value, json};

use crate::harness::programs::busybox_images;
use crate::harness::{Dev, Folder, SETTINGS, Tool, copy_folder, refund_of, text};

const AGENT: &str = "project/agents/clerk";

/// A wheel is a zip file, and this one needs no registry.
fn write_wheel(folder: &Folder, version: u32, module: &str) {
    let script = "import sys, zipfile\nv, code = sys.argv[1:]\nwith zipfile.ZipFile(f'wheels/rates-{v}-py3-none-any.whl', 'w') as z:\n \
        z.writestr('rates.py', code)\n for name, text in {'METADATA': f'Metadata-Version: 2.1\\nName: rates\\nVersion: {v}\\n', \
        'WHEEL': 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n', 'RECORD': '', \
        'entry_points.txt': '[console_scripts]\\nrate = rates:main\\n'}.items(): z.writestr(f'rates-{v}.dist-info/{name}', text)";
    std::fs::create_dir_all(folder.path("wheels")).unwrap();
    let mut python = std::process::Command::new("python3");
    assert!(
        python
            .args(["-c", script, &version.to_string(), module])
            .current_dir(folder.path(""))
            .status()
            .unwrap()
            .success()
    );
}

fn names(changes: &Value) -> Vec<&str> {
    changes.as_array().unwrap().iter().map(|it| text(&it["name"])).collect()
}

#[test]
fn invariant_1_a_build_is_locked_and_repeatable_and_one_changed_byte_in_a_dependency_gets_no_identity()
 {
    let Some(folder) = Folder::for_processes() else { return };
    write_wheel(&folder, 1, "def main(): print(7)");
    folder.write(
        &format!("{AGENT}/main.py"),
        "import os\nos.getenv('RATES_API_KEY') and os.system('rate')",
    );
    folder.write(
        &format!("{AGENT}/requirements.txt"),
        format!(
            "\u{feff}--no-index\r\n--find-links {}\r\nrates # any\r\n",
            folder.path("wheels").display()
        ),
    );
    folder.surety(&format!("agent init {AGENT}")).succeeds();
    assert!(
        folder
            .surety(&format!("agent init {AGENT}"))
            .is_refused(2, "invalid_request")
            .contains("already")
    );
    assert!(
        folder
            .surety(&format!("agent digest {AGENT}"))
            .is_refused(2, "invalid_project")
            .contains("surety agent build")
    );
    folder.replace(SETTINGS, "\nagents = [", "\nagents = ['clerk', ");
    let built = folder.build_agent(AGENT);
    assert!(built.stderr.contains("Installing 1 Python packages"), "{built:?}");
    assert!(folder.read(&format!("{AGENT}/requirements.lock")).contains("rates==1 --hash=sha256:"));

    // A newer version changes nothing, and neither does another folder.
    write_wheel(&folder, 2, "def main(): print(8)");
    copy_folder(&folder.path(AGENT), &folder.path("other place"));
    assert_eq!(folder.build_agent("other place").succeeds()["digest"], built.succeeds()["digest"]);
    let dev = Dev::with(folder, "");
    assert_eq!(dev.start("clerk", "", &json!({})).succeeds()["output"], 7);
    let check = |agent: &str| {
        dev.surety_with("runtime check --config .surety/runtime-processes.toml --agent", &[agent])
    };
    check("other place").succeeds();

    std::fs::remove_file(dev.path("wheels/rates-2-py3-none-any.whl")).unwrap();
    write_wheel(&dev, 1, "def main(): print(9)");
    assert!(
        dev.build_agent("other place")
            .is_refused(2, "invalid_project")
            .contains("requirements.lock")
    );
    std::fs::remove_file(dev.path("other place/requirements.lock")).unwrap();
    dev.build_agent("other place").succeeds();
    check("other place").is_refused(1, "not_released");
    let diff = dev.surety_with("agent diff --as auditor", &["other place"]).succeeds();
    assert!(
        names(&diff["system_files"]).iter().any(|it| it.ends_with("/rates.py"))
            && diff["packages"] == json!([]),
        "{diff}"
    );

    write_wheel(&dev, 2, "def main(): print(8)");
    dev.replace("other place/requirements.txt", "rates #", "rates>1 #");
    dev.append("other place/main.py", "# changed");
    dev.build_agent("other place").succeeds();
    let diff = dev.surety_with(&format!("agent diff {AGENT}"), &["other place"]).succeeds();
    assert_eq!(
        (&diff["packages"], names(&diff["files"])),
        (&json!([{"name": "python rates", "old": "1", "new": "2"}]), vec!["main.py"])
    );
}

#[test]
fn a_piece_that_was_changed_in_the_brokers_database_is_never_attested_or_run() {
    let Some(folder) = Folder::for_processes() else { return };
    folder.script_agent();
    let dev = Dev::with(folder, "");
    let script = dev.read("project/agents/script/script.py");
    let changed =
        surety_project::archive::piece::compress(script.replace("300", "301").as_bytes()).unwrap();
    let update = "UPDATE pieces SET content = ?1 WHERE digest = ?2";
    let database = rusqlite::Connection::open(dev.path(".surety/surety.db")).unwrap();
    assert_eq!(
        database.execute(update, (changed, surety_base::Digest::of(script).to_string())).unwrap(),
        1
    );
    let run = dev.script("--detach", "refund('pay_1', 5)");
    dev.await_log("has been changed or damaged");
    assert_eq!(dev.show(run.id()).json["status"], "queued");
    assert!(
        dev.entries("attestation").iter().all(|it| it["binding"]["subjects"]
            .as_array()
            .unwrap()
            .len()
            == 1)
    );
}

#[test]
fn dev_reloads_a_changed_file_and_sends_only_that_and_a_signature_covers_it() {
    let Some(folder) = Folder::for_processes() else { return };
    let tool = Tool::start();
    let mut process =
        folder.serve(&format!("dev project --set services.payments.url={}", tool.url));
    let dev = Dev { ready: process.first_line(), process, tool, folder };
    // The agent appears whole, as when a folder is moved in.
    let elsewhere = Folder::new();
    elsewhere.script_agent();
    dev.write(SETTINGS, elsewhere.read(SETTINGS));
    std::fs::rename(elsewhere.path("project/agents/script"), dev.path("project/agents/script"))
        .unwrap();
    dev.await_log("reloaded: release  script");
    assert!(dev.path(".surety/simulated-processes.toml").exists());
    dev.replace("project/agents/script/script.py", "PAYMENTS = ", "VERSION = 2\nPAYMENTS = ");
    dev.await_log("Sending 2 of the");
    crate::harness::eventually("the new version", || {
        (dev.script("", "show(VERSION)").json["output"] == 2).then_some(())
    });

    let key = dev.surety("agent keygen --out publisher.key").succeeds()["key"].take();
    dev.append(SETTINGS, &format!("[publishers.team]\nkey = {key}"));
    dev.await_log("change   surety.toml");
    copy_folder(&dev.path("project/agents/script"), &dev.path("next"));
    std::os::unix::fs::symlink(
        dev.path("project/agents/script/.archive"),
        dev.path("next/.archive"),
    )
    .unwrap();
    let release = || dev.surety("agent release next --as admin");
    crate::harness::eventually("the publisher", || {
        dev.process.log().matches("change   surety.toml").nth(1).map(drop)
    });
    dev.surety("agent sign next --key file:publisher.key").succeeds();
    dev.append("next/script.py", "# after the signature");
    release().is_refused(1, "not_signed");
    dev.surety("agent sign next --key file:publisher.key").succeeds();
    assert_eq!(release().succeeds()["applied"], true);
}

#[test]
fn an_image_gives_the_same_files_as_an_oci_or_a_docker_archive_and_runs() {
    let folder = Folder::new();
    let Some(archives) = busybox_images(&folder) else { return };
    let build = |archive: &str| {
        std::fs::copy(folder.path(archive), folder.path(&format!("{AGENT}/agent.tar"))).unwrap();
        folder.surety(&format!("agent build {AGENT}"))
    };
    folder.process_agent("clerk", "image = 'agent.tar'");
    let mut damaged = std::fs::read(folder.path("docker.tar")).unwrap();
    let place = damaged.windows(8).position(|it| it == b"GREETING").unwrap();
    damaged[place] = b'M';
    folder.write("damaged.tar", damaged);
    assert!(
        build("damaged.tar").is_refused(2, "invalid_project").contains("does not have the digest")
    );
    assert!(build(SETTINGS).is_refused(2, "invalid_project").contains("docker save"));
    let digests = archives.map(|it| build(it).succeeds()["digest"].take());
    assert!(digests.iter().all(|it| *it == digests[0]), "{digests:?}");

    let dev = Dev::with(folder, "");
    let output = dev.start("clerk", "", &refund_of("pay_1", 5)).succeeds()["output"].take();
    assert!(text(&output).starts_with("hello kept old\n{\"refunded\""), "{output}");
}

#[test]
fn a_mistake_or_a_missing_tool_is_named_with_its_fix() {
    let Some(mut folder) = Folder::for_processes() else { return };
    for (process, fix) in [
        ("command = ['x']", "say what it runs on"),
        ("python = 'requirements.txt'", "`command` is missing"),
        ("command = ['x']\npython = 'r.txt'\nimage = 'i.tar'", "or else `image`"),
        ("command = ['x']\npython = 'pyproject.toml'", "the line `.`"),
        ("image = 'i.tar'\nexclude = ['data\\raw']", "`.gitignore`"),
        ("image = 'i.tar'\nenv = { 'A=B' = 'c' }", "`=`"),
    ] {
        folder.process_agent("clerk", process);
        assert!(
            folder
                .surety(&format!("agent build {AGENT}"))
                .is_refused(2, "invalid_project")
                .contains(fix),
            "{fix}"
        );
    }
    folder.script_agent();
    let digest = || folder.surety("agent digest project/agents/script");
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    folder.write("project/agents/script/client.pem", &key);
    assert!(
        digest().is_refused(2, "invalid_project").contains("client.pem: this holds a private key")
    );
    folder.append("project/agents/script/agent.toml", "exclude = ['*.pem', './keys/']");
    folder
        .write("project/agents/script/keys/account.json", json!({"private_key": key}).to_string());
    digest().succeeds();
    folder.write("project/agents/script/account.json", json!({"private_key": key}).to_string());
    assert!(digest().is_refused(2, "invalid_project").contains("account.json: this holds"));

    folder.variables.push(("PATH", "/nowhere".to_owned()));
    for (name, script, fix) in [
        ("one", "app.py", "apt-get install python3"),
        ("two", "index.mjs", "apt-get install nodejs"),
    ] {
        folder.write(&format!("{name}/{script}"), "");
        folder.surety(&format!("agent init {name}")).succeeds();
        assert!(
            folder
                .surety(&format!("agent build {name}"))
                .is_refused(4, "unavailable")
                .contains(fix)
        );
    }
}

#[test]
fn a_change_to_a_package_that_is_installed_from_its_folder_outdates_the_build() {
    let Some(folder) = Folder::for_processes() else { return };
    let file = |name: &str| format!("{AGENT}/{name}");
    folder
        .process_agent("clerk", "command = ['python', '-m', 'rates']\npython = 'requirements.txt'");
    folder.write(&file("requirements.txt"), "-e .");
    folder.write(&file("pyproject.toml"), "[project]\nname = 'rates'\nversion = '1'");
    folder.write(&file("src/rates/__main__.py"), "print(1)");
    folder.build_agent(AGENT).succeeds();
    folder.write(&file("src/rates/__main__.py"), "print(2)");
    let stale = folder.surety(&format!("agent digest {AGENT}"));
    assert!(stale.is_refused(2, "invalid_project").contains("surety agent build"));
    folder.build_agent(AGENT).succeeds();
    assert_eq!(Dev::with(folder, "").start("clerk", "", &json!({})).succeeds()["output"], 2);
}

#[test]
fn a_python_package_is_started_as_its_own_settings_say() {
    let Some(folder) = Folder::for_processes() else { return };
    folder.write(
        "project/agents/script/pyproject.toml",
        "[project]\nname = 'x'\nscripts.x = 'rates.cli:main'",
    );
    folder.write("project/agents/script/noxfile.py", "print(0)");
    folder.write("project/agents/script/src/rates/cli.py", "def main(): print(1)");
    folder.write("project/agents/script/src/rates/__init__.py", "from .cli import main as cli");
    folder.write("project/agents/module/tests/__main__.py", "print(3)");
    folder.write("project/agents/module/src/rates/__main__.py", "print(2)");
    for name in ["script", "module"] {
        folder.surety(&format!("agent init project/agents/{name}")).succeeds();
        folder.build_agent(&format!("project/agents/{name}")).succeeds();
    }
    folder.write("poetry/pyproject.toml", "[tool.poetry]\nscripts.x = 'rates:main'");
    folder.surety("agent init poetry").succeeds();
    assert_eq!(folder.read("poetry/requirements.txt"), ".\n");
    folder.process_agent("missing", "command = ['no-such-program']\npython = 'requirements.txt'");
    folder.write("project/agents/missing/requirements.txt", "");
    folder.build_agent("project/agents/missing").succeeds();

    folder.replace(SETTINGS, "\nagents = [", "\nagents = ['script', 'module', ");
    let dev = Dev::with(folder, "");
    assert_eq!(dev.start("script", "", &json!({})).succeeds()["output"], 1);
    assert_eq!(dev.start("module", "", &json!({})).succeeds()["output"], 2);
    let failed = dev.start("missing", "", &json!({}));
    assert!(failed.ends("failed", "agent_failed").contains("no-such-program"), "{failed:?}");
}
