//! What a process agent can reach and use, and which machines run one.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::harness::programs::System;
use crate::harness::{Dev, Folder, Site, Tool, eventually, provided, text};

const MANIFEST: &str = "project/agents/script/agent.toml";

#[test]
fn invariant_4_a_program_finds_no_network_no_host_no_device_no_key_and_no_other_run() {
    let Some(mut folder) = Folder::for_processes() else { return };
    folder.variables.push(("RUNTIMES_OWN", "canary".to_owned()));
    folder.script_agent();
    folder.program("seeker", System::Plain, "surroundings.py");
    folder.write("project/agents/seeker/.env", "KEY=canary");
    // As a shell or a service manager may do, this leaves a file open for the runtime.
    let inherited = rustix::io::dup(std::fs::File::open(folder.path(MANIFEST)).unwrap()).unwrap();
    let (dev, undeclared) = (Dev::with(folder, ""), Tool::start());
    drop(inherited);
    dev.script(
        "--detach",
        "open('/tmp/mine', 'w'), open('/dev/shm/mine', 'w')\nlog('written')\nwait()",
    );
    dev.await_log("script> written");

    let port: u16 = undeclared.url.rsplit(':').next().unwrap().parse().unwrap();
    let own = [
        dev.path(".surety/master.key"),
        dev.path(".surety/simulator-processes"),
        env!("CARGO_BIN_EXE_surety").into(),
    ];
    assert!(own.iter().all(|it| it.exists()));
    let files = [&own[..], &["/agent/.env".into(), "/dev/trees".into()]].concat();
    let found =
        dev.start("seeker", "", &json!({"port": port, "files": files})).succeeds()["output"].take();
    let nothing = json!({
        "port": false, "interfaces": ["lo"], "vsock": false, "files": [], "devices": ["full", "null", "random", "tty", "urandom", "zero"],
        "sysfs": false, "processes": 2, "descriptors": [0, 1, 2], "canary": false, "scratch": [], "writable": ["/tmp"],
        "capabilities": 0, "confinement": ["1", "2"], "namespace": false,
    });
    assert_eq!((found, undeclared.requests().len()), (nothing, 0));
}

#[test]
fn a_program_that_passes_a_limit_stops_only_itself() {
    let Some(folder) = Folder::for_processes() else { return };
    folder.script_agent();
    folder.append(MANIFEST, "max_processes = 20\n[limits]\nmemory_mib = 100\nmessage_kib = 16");
    folder.program("spinner", System::Plain, "script.py");
    folder.append("project/agents/spinner/agent.toml", "[limits]\nseconds = 1");
    let dev = Dev::with(folder, "");
    dev.tool.hold_refunds(true);
    let neighbour = dev.script("--detach", "show(refund('pay_1', 5))");
    dev.tool.await_refund("pay_1");
    for (script, code) in [
        ("while True:\n try: os.fork()\n except OSError: time.sleep(0.01)", "process_limit"),
        ("held = []\nwhile True: held.append(b'x' * 2**20), time.sleep(0.001)", "memory_limit"),
        ("os.fork(), os.fork()\nheld = b'x' * 40 * 2**20\nwait()", "memory_limit"),
        (
            "for it in ['/tmp/a', '/dev/shm/a']: open(it, 'wb').writelines([b'x' * 2**20] * 60)\nwait()",
            "memory_limit",
        ),
        ("while True: print('more')", "message_limit"),
    ] {
        dev.script("", script).ends("failed", code);
    }
    dev.start("spinner", "", &json!("while True: pass")).ends("failed", "time_limit");
    assert!(
        dev.script("", "log('last words')\nsys.exit(3)")
            .ends("failed", "agent_failed")
            .ends_with("status 3, and its stderr ends: last words")
    );
    // Memory that forked processes share counts once.
    dev.script("", "held = b'x' * 50 * 2**20\nos.fork(), os.fork()\ntime.sleep(1)").succeeds();
    dev.tool.hold_refunds(false);
    assert_eq!(dev.end_of(neighbour.id()).succeeds()["output"], "done");
    eventually("no process to be left", || dev.sandboxes().is_empty().then_some(()));
}

#[test]
fn cancelling_or_revoking_kills_the_process_and_so_does_the_runtimes_death() {
    let Some(folder) = Folder::for_processes() else { return };
    folder.script_agent();
    // A renewal would notice too, but not within any test's patience.
    let dev = Dev::with(folder, "--set broker.claim_seconds=600");
    let started = |name: &str| {
        let run = dev.script("--detach", &format!("os.fork() and log('{name}')\nwait()"));
        dev.await_log(&format!("script> {name}"));
        assert_eq!(dev.sandboxes().len(), 4);
        run
    };
    for (name, command) in [("cancelled", "runs cancel"), ("revoked", "revoke run")] {
        let run = started(name);
        dev.surety(&format!("{command} {}", run.id()));
        eventually("its end", || dev.sandboxes().is_empty().then_some(()));
        dev.show(run.id()).ends("failed", name);
    }
    started("orphaned");
    let processes = dev.sandboxes();
    drop(dev);
    let is_gone = |it: &u32| {
        std::fs::read_to_string(format!("/proc/{it}/stat")).map_or(true, |it| it.contains(") Z "))
    };
    eventually("their end", || processes.iter().all(is_gone).then_some(()));
}

#[test]
fn a_runtime_that_cannot_make_the_sandbox_says_why_and_does_not_attest() {
    let Some(_) = provided("SURETY_TEST_SANDBOX") else { return };
    let mut site = Site::installed("");
    site.append("runtime.toml", "processes = true");
    let mut confined = site.command("", &[]);
    let variables: Vec<_> = confined
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
        .collect();
    confined = Command::new("bwrap");
    confined.args("--unshare-user --uid 1000 --disable-userns --dev-bind / /".split(' '));
    confined
        .args([env!("CARGO_BIN_EXE_surety"), "runtime", "check", "--json"])
        .envs(variables)
        .current_dir(site.path(""));
    assert!(
        crate::harness::Ran::of(&mut confined)
            .is_refused(1, "no_sandbox")
            .contains("user namespaces")
    );
    site.folder.variables.push(("PATH", "/nowhere".to_owned()));
    assert!(
        site.surety("runtime check")
            .is_refused(1, "no_sandbox")
            .contains("apt-get install bubblewrap")
    );
    assert!(site.ledger("").iter().all(|it| it["kind"] != "attestation"));
}

#[test]
fn only_a_machine_of_its_own_kind_runs_a_process_and_that_needs_no_root() {
    let Some(_) = provided("SURETY_TEST_SANDBOX") else { return };
    let mut site = Site::installed("");
    site.script_agent();
    site.apply("").is_refused(3, "second_person_required");
    let applied = site.apply(&site.as_user("second-admin", json!({}))).succeeds();
    assert!(applied["warnings"].to_string().contains("processes = true"));
    site.surety("runtime check --agent project/agents/script").is_refused(1, "outside_profile");

    // The same machine, which only says that it is of the other kind.
    site.write("both.toml", site.read("runtime.toml") + "processes = true");
    assert!(
        site.surety("runtime check --config both.toml")
            .is_refused(1, "wrong_configuration")
            .contains("`processes`")
    );
    site.surety("runtime profile --config both.toml --out same.toml").succeeds();
    assert!(
        site.apply("--profile same.toml")
            .is_refused(2, "invalid_project")
            .contains("could meet both")
    );

    site.write("vm/ca.pem", site.read("ca.pem"));
    site.surety(
        "runtime init --config vm/runtime.toml --ca vm/ca.pem --platform sim-snp --processes",
    )
    .succeeds();
    site.surety("runtime profile --config vm/runtime.toml --out project/profiles/processes.toml")
        .succeeds();
    site.apply("").succeeds();
    let (program, own) = (site.path("vm/surety"), env!("CARGO_BIN_EXE_surety"));
    std::fs::hard_link(own, &program).or_else(|_| std::fs::copy(own, &program).map(drop)).unwrap();
    let mut serve = Command::new(program);
    serve.args(["runtime", "serve", "--json"]).current_dir(site.path("vm"));
    if site.path("").metadata().unwrap().uid() == 0 {
        let give = "chmod 755 . && chown -R 65534 vm/simulator vm/*.toml vm/*.pem";
        assert!(
            Command::new("sh")
                .args(["-c", give])
                .current_dir(site.path(""))
                .status()
                .unwrap()
                .success()
        );
        serve.uid(65534).gid(65534);
    }
    let mut runtime = site.spawn(serve);
    runtime.first_line();

    // It leaves a component to the ordinary machine, for as long as the tenant has one.
    let queued = site.refund("pay_1", 5, "--detach");
    assert_eq!(site.script("", "show(get('pay_1'))").succeeds()["output"], "done");
    assert_eq!(site.show(queued.id()).json["status"], "queued");
    site.restart_runtime();
    assert_eq!(site.end_of(queued.id()).succeeds()["assurance"], "sandboxed");
    site.runtime = None;
    std::fs::remove_file(site.path("project/profiles/machine.toml")).unwrap();
    site.apply("--drop-profile machine").succeeds();
    assert_eq!(site.refund("pay_2", 5, "").succeeds()["assurance"], "contained");
    assert_eq!(text(&site.tool.refunds("pay_2")[0].claims()["assurance"]), "contained");
    assert!(!site.surety("agent list").succeeds().to_string().contains("sandboxed"));
}
