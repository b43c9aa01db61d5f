//! What a guest can reach, and the limits that end its run and no other.

use serde_json::json;

use crate::harness::{Dev, Folder, Guest, Ran, eventually, text};

const COMPONENT: &str = "project/agents/refund/refund.wasm";
const MANIFEST: &str = "project/agents/refund/agent.toml";
const SPIN: &str = "(loop $again (br $again))";

/// Releases `component` as the refund agent with these limits, and runs it.
fn run(dev: &Dev, component: Vec<u8>, limits: &str, flags: &str) -> Ran {
    let manifest = dev.read(MANIFEST);
    dev.write(
        MANIFEST,
        format!("{}[limits]\n{limits}", manifest.split("[limits]").next().unwrap()),
    );
    dev.write(COMPONENT, component);
    dev.surety("agent release project/agents/refund --as admin").succeeds();
    dev.refund("pay_1", 5, flags)
}

fn doing(instructions: &str) -> Vec<u8> {
    Guest::default().then(instructions).build()
}

#[test]
fn each_limit_ends_its_run_for_its_own_reason() {
    let dev = Dev::start();
    let honest = std::fs::read(dev.path(COMPONENT)).unwrap();
    let read = |guest: Guest| guest.call("payments.get", r#"{"id":"pay_1"}"#);
    let big = "(i32.const 0x8000) (i32.const 2000)";
    let cases = [
        (doing("unreachable"), "", "trapped"),
        (doing("(drop (call $run (i32.const 0) (i32.const 0)))"), "", "trapped"),
        (
            doing(
                "(i32.store (i32.const 4) (i32.const -9)) (i32.store (i32.const 8) (i32.const 99))",
            ),
            "",
            "trapped",
        ),
        (
            doing("(loop $again (drop (memory.grow (i32.const 1))) (br $again))"),
            "memory_mib = 2",
            "memory_limit",
        ),
        (
            doing("(drop (table.grow (ref.null func) (i32.const 1000000)))"),
            "memory_mib = 2",
            "memory_limit",
        ),
        (doing(SPIN), "fuel = 1000000", "cpu_limit"),
        (doing(SPIN), "seconds = 1\nfuel = 1000000000000000", "time_limit"),
        (
            read(Guest::default().then("(loop $again")).then("(br $again))").build(),
            "steps = 3",
            "step_limit",
        ),
        (
            Guest::default().call_with("payments.get", big).build(),
            "message_kib = 1",
            "message_limit",
        ),
        (
            doing(
                "(i32.store (i32.const 4) (i32.const 0x8000)) (i32.store (i32.const 8) (i32.const 2000))",
            ),
            "message_kib = 1",
            "message_limit",
        ),
        (b"not a component".to_vec(), "", "invalid_component"),
        (wat::parse_str("(module)").unwrap(), "", "invalid_component"),
        (
            wat::parse_str(r#"(component (import "host:shell/run" (func)))"#).unwrap(),
            "",
            "invalid_component",
        ),
    ];
    for (component, limits, reason) in cases {
        run(&dev, component, limits, "").ends("failed", reason);
    }
    assert_eq!(dev.tool.requests().len(), 3);
    run(&dev, honest, "message_kib = 1", "").succeeds();
    dev.run("--resource payment/1", &json!("x".repeat(2000))).is_refused(2, "too_large");
}

#[test]
fn spinning_guests_starve_no_other_run_and_can_be_cancelled() {
    let dev = Dev::with(Folder::new(), "--set runtime.workers=5");
    let honest = std::fs::read(dev.path(COMPONENT)).unwrap();
    // Host calls cost almost no fuel.
    let mut spinners = vec![run(
        &dev,
        doing("(loop $again (drop (call $random)) (br $again))"),
        "fuel = 1000000000000000",
        "--detach",
    )];
    spinners.extend((0..3).map(|_| dev.refund("pay_1", 5, "--detach")));
    let is_running =
        |run: &Ran| dev.surety(&format!("runs show {}", run.id())).json["status"] == "running";
    eventually("four spinning guests", || spinners.iter().all(is_running).then_some(()));
    run(&dev, honest.clone(), "", "").succeeds();

    // With every worker taken, the next run gets one only if cancelling really stops a guest.
    spinners.push(run(&dev, doing(SPIN), "fuel = 1000000000000000", "--detach"));
    eventually("five spinning guests", || spinners.iter().all(is_running).then_some(()));
    let queued = run(&dev, honest, "", "--timeout 0.3");
    assert_eq!((queued.exit, text(&queued.json["status"])), (4, "queued"));
    dev.surety(&format!("runs cancel {}", spinners[0].id())).succeeds();
    dev.surety(&format!("runs wait {}", queued.id())).succeeds();
}

#[test]
fn a_guest_has_no_environment_files_or_sockets() {
    let mut folder = Folder::new();
    folder.variables.push(("API_KEY", "the host's".into()));
    let dev = Dev::with(folder, "");
    let mut guest = Guest::default();
    let report = "variables ? folders ? socket ?";
    let at = guest.text(report);
    let digit = |offset: usize, value: &str| {
        format!("(i32.store8 (i32.const {}) (i32.add (i32.const 48) {value}))", at + offset)
    };
    let guest = guest
        .then(&format!(
            "(call $variables (i32.const 32)) {}",
            digit(10, "(i32.load (i32.const 36))")
        ))
        .then(&format!("(call $folders (i32.const 32)) {}", digit(20, "(i32.load (i32.const 36))")))
        .then(&format!(
            "(call $socket (i32.const 0) (i32.const 32)) {}",
            digit(29, "(i32.eqz (i32.load8_u (i32.const 32)))")
        ))
        .then(&format!(
            "(i32.store (i32.const 4) (i32.const {at})) (i32.store (i32.const 8) (i32.const {}))",
            report.len()
        ));
    assert_eq!(
        run(&dev, guest.build(), "", "").succeeds()["output"],
        "variables 0 folders 0 socket 0"
    );
}

#[test]
fn a_guest_reads_its_own_prompt_and_files_and_no_others() {
    let dev = Dev::start();
    dev.write("project/agents/refund/prompt.md", "\u{feff}One.\r\nTwo.\r\n");
    dev.write("project/agents/refund/data/rates.csv", "EUR,1\r\n");
    dev.replace(MANIFEST, "[limits]", "files = [\"data/rates.csv\"]\n[limits]");
    // An `option` that is `some` becomes a `result` that is `ok`, and `none` an empty error.
    let as_result = "(i32.store8 (i32.const 0) (i32.eqz (i32.load8_u (i32.const 0))))";
    assert_eq!(
        run(&dev, doing(&format!("(call $prompt (i32.const 0)) {as_result}")), "", "").succeeds()["output"],
        "One.\nTwo.\n"
    );
    let reading = |path: &str| {
        let mut guest = Guest::default();
        let at = guest.text(path);
        let guest = guest.then(&format!(
            "(call $file (i32.const {at}) (i32.const {}) (i32.const 0)) {as_result}",
            path.len()
        ));
        run(&dev, guest.build(), "", "")
    };
    assert_eq!(reading("data/rates.csv").succeeds()["output"], "EUR,1\r\n");
    for path in ["Cargo.toml", "../../surety.toml"] {
        assert_eq!(reading(path).ends("failed", "agent_failed"), "");
    }
}
