//! The Python and TypeScript packages, installed as they are built. `tool_servers.rs` has their verifiers.

use std::process::Command;

use crate::harness::{Dev, Folder, Guest, free_port, provided, sibling, text};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) fn python(script: &str) -> Command {
    let mut command = Command::new(format!("{}/python", provided("SURETY_TEST_PYTHON").unwrap()));
    command.env_clear().arg("-B").arg(format!("{SOURCES}/{script}"));
    command
}

/// Node finds packages beside a script, so this copies the script into `folder`, and links the packages there.
pub(crate) fn node(folder: &Folder, script: &str) -> Command {
    let (packages, name) = (folder.path("node_modules"), script.rsplit('/').next().unwrap());
    if !packages.exists() {
        std::os::unix::fs::symlink(
            format!("{}/node_modules", provided("SURETY_TEST_SDK").unwrap()),
            packages,
        )
        .unwrap();
    }
    std::fs::copy(format!("{SOURCES}/{script}"), folder.path(name)).unwrap();
    let mut command = Command::new("node");
    command.arg(folder.path(name));
    command
}

/// The refund agent as a prompt, and one that asks its user.
fn project() -> Folder {
    let folder = Folder::new();
    folder.model("openai", None, "[[replies]]\nturn = 0\ncalls = [{ tool = 'payments_refund' }]\n[[replies]]\ntext = \"Done,\\u2028at last\"");
    folder.write("project/agents/refund/agent.toml", "name = 'refund'\nprompt = 'prompt.md'\nmodel = 'chat'\ncapabilities = ['payments.get', 'payments.refund']");
    folder.capability("question", "ask = 'input'");
    folder.agent("asker", Guest::default().call_with_input("question"));
    folder
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{out}{error}");
}

#[test]
fn a_python_backend_and_its_tests_use_the_package_and_its_fixtures() {
    let Some(programs) = provided("SURETY_TEST_SDK").and(provided("SURETY_TEST_PYTHON")) else {
        return;
    };
    let (folder, mut pytest) = (project(), Command::new(format!("{programs}/python")));
    pytest.args([
        "-B",
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        &format!("{SOURCES}/tests/programs/test_backend.py"),
    ]);
    assert_succeeds(pytest.env("SURETY_PROGRAM", sibling("surety")).current_dir(folder.path("")));
}

#[test]
fn a_typescript_backend_type_checks_and_uses_the_package() {
    let Some(tools) = provided("SURETY_TEST_SDK").and(provided("SURETY_TEST_NODE")) else { return };
    let port = free_port();
    let hook = format!(
        "--set broker.webhooks.desk.url=http://127.0.0.1:{port}/hook --set broker.webhooks.desk.events=['run_ended']"
    );
    let dev = Dev::with(project(), &hook);
    node(&dev, "tests/node/backend.mts");
    let mut compiler = Command::new(format!("{tools}/node_modules/.bin/tsc"));
    assert_succeeds(
        compiler
            .args("--strict --module nodenext --target es2023 --types node backend.mts".split(' '))
            .current_dir(dev.path("")),
    );
    let mut backend = Command::new("node");
    backend
        .args(["backend.mjs", &port.to_string(), &dev.ready["tokens"].to_string()])
        .current_dir(dev.path(""));
    assert_succeeds(
        backend
            .env("SURETY_URL", text(&dev.ready["url"]))
            .env("SURETY_CA", dev.path(".surety/ca.pem")),
    );
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
}
