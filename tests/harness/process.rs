//! Running the binary in a folder of its own.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{copy_folder, eventually, text};

/// A working folder that holds a copy of the refund example, as `project`.
pub(crate) struct Folder {
    root: tempfile::TempDir,
    /// The environment of every command.
    pub(crate) variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) exit: i32,
    pub(crate) json: Value,
    pub(crate) stderr: String,
}

/// Killed with SIGKILL when it is dropped.
pub(crate) struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        copy_folder(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/refund"),
            &root.path().join("project"),
        );
        // Most tests change the policies that these are for.
        std::fs::rename(root.path().join("project/tests"), root.path().join("tests")).unwrap();
        Self { root, variables: Vec::new() }
    }

    pub(crate) fn restore_policy_tests(&self) {
        std::fs::rename(self.path("tests"), self.path("project/tests")).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub(crate) fn replace(&self, name: &str, old: &str, new: &str) {
        let before = self.read(name);
        assert!(before.contains(old), "{name} has no {old:?}");
        self.write(name, before.replacen(old, new, 1));
    }

    pub(crate) fn append(&self, name: &str, more: &str) {
        self.write(name, format!("{}\n{more}\n", self.read(name)));
    }

    /// `line` is split at spaces. Arguments that hold any go in `more`.
    pub(crate) fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_surety"));
        command
            .args(line.split_whitespace())
            .args(more)
            .current_dir(self.root.path())
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", self.root.path())
            .env("PATH", std::env::var_os("PATH").unwrap())
            // A closed loopback port, so that no test can reach AMD by default. Nor may one ask a cloud for credentials.
            .env("SURETY_KDS_URL", "http://127.0.0.1:1")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn surety(&self, line: &str) -> Ran {
        self.surety_with(line, &[])
    }

    pub(crate) fn surety_with(&self, line: &str, more: &[&str]) -> Ran {
        self.surety_reading(line, more, "")
    }

    pub(crate) fn surety_reading(&self, line: &str, more: &[&str], stdin: &str) -> Ran {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(stdin.as_bytes()).and_then(|()| input.rewind()).unwrap();
        Ran::of(self.command(line, more).arg("--json").stdin(input))
    }

    /// Runs the refund agent for one payment, which is all that it is delegated.
    pub(crate) fn refund(&self, payment: &str, amount: u64, flags: &str) -> Ran {
        let input = json!({"payment_id": payment, "amount": amount, "currency": "USD"});
        self.run(&format!("--resource payment/{payment} {flags}"), &input)
    }

    pub(crate) fn run(&self, flags: &str, input: &Value) -> Ran {
        self.surety_with(
            &format!("run refund --purpose duplicate-charge {flags} --input"),
            &[&input.to_string()],
        )
    }

    /// Starts a server, and returns once it has printed that it is ready.
    pub(crate) fn serve(&self, line: &str) -> Process {
        let mut process = self.spawn(self.command(line, &["--json"]));
        process.first_line();
        process
    }

    pub(crate) fn spawn(&self, mut command: Command) -> Process {
        let name = surety_base::RunId::generate();
        let [stdout, stderr] = ["out", "err"].map(|stream| self.path(&format!("{name}.{stream}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Starts one of the Python servers in `tests/`, and returns once it listens.
    pub(crate) fn serve_python(&self, programs: &str, script: &str, port: u16) -> Process {
        let mut command = Command::new(format!("{programs}/python"));
        let script = format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR"));
        command.args(["-B", &script, &port.to_string()]);
        let server = self.spawn(command);
        eventually(&script, || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        server
    }

    /// Each ledger entry's public part, with its private part as `private_part`.
    pub(crate) fn ledger(&self, flags: &str) -> Vec<Value> {
        self.surety(&format!("audit export --out ledger.jsonl --force {flags}")).succeeds();
        let merged = |line| {
            let mut row: Value = serde_json::from_str(line).unwrap();
            row["entry"]["private_part"] = row["private"].take();
            row["entry"].take()
        };
        self.read("ledger.jsonl").lines().map(merged).collect()
    }

    /// Whatever a test has made its runs do, their receipts verify.
    #[track_caller]
    pub(crate) fn assert_receipts_hold(&self) {
        self.write("log.key", text(&self.surety("audit key").succeeds()["key"]));
        for entry in
            self.ledger("--as auditor").iter().filter(|entry| entry["kind"] == "delegation")
        {
            self.surety(&format!(
                "audit receipt {} --out receipt.json --force --as auditor",
                text(&entry["run"])
            ))
            .succeeds();
            self.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();
        }
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let json = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{:?} printed no JSON: {stderr}", command.get_args()));
        Self { exit: output.status.code().unwrap(), json, stderr }
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Value {
        assert_eq!(self.exit, 0, "{self:#?}");
        self.json
    }

    /// Asserts that the command itself was refused, and returns the message.
    #[track_caller]
    pub(crate) fn is_refused(&self, exit: i32, code: &str) -> &str {
        assert_eq!(
            (self.exit, self.json["error"]["code"].as_str()),
            (exit, Some(code)),
            "{self:#?}"
        );
        text(&self.json["error"]["message"])
    }

    /// Asserts that the run ended as `status` for this reason, and returns the message.
    #[track_caller]
    pub(crate) fn ends(&self, status: &str, code: &str) -> &str {
        let exit = if status == "waiting" { 3 } else { 1 };
        let found = (self.exit, self.json["status"].as_str(), self.json["reason"]["code"].as_str());
        assert_eq!(found, (exit, Some(status), Some(code)), "{self:#?}");
        text(&self.json["reason"]["message"])
    }

    /// Asserts a verifier's status, and that only these checks failed. Returns the reason's code.
    #[track_caller]
    pub(crate) fn finds(&self, status: &str, failed: &[&str]) -> &str {
        let exit = match status {
            "accepted" => 0,
            "unavailable" => 4,
            _ => 1,
        };
        let checks = self.json["checks"].as_array().into_iter().flatten();
        let found: Vec<_> = checks
            .filter(|check| check["result"] == "failed")
            .map(|check| text(&check["name"]))
            .collect();
        assert_eq!(
            (self.exit, self.json["status"].as_str(), found.as_slice()),
            (exit, Some(status), failed),
            "{}",
            self.json.get("reason").unwrap_or(&self.json)
        );
        self.json["reason"]["code"].as_str().unwrap_or_default()
    }

    /// The result of one of a verifier's checks.
    #[track_caller]
    pub(crate) fn check(&self, name: &str) -> &str {
        text(
            &self.json["checks"]
                .as_array()
                .unwrap()
                .iter()
                .find(|check| check["name"] == name)
                .unwrap()["result"],
        )
    }

    /// Asserts that the agent failed because its last call did, and returns that call's message.
    #[track_caller]
    pub(crate) fn fails_its_call(&self, code: &str) -> &str {
        let message = self.ends("failed", "agent_failed");
        let reason = &self.json["calls"].as_array().unwrap().last().unwrap()["reason"];
        assert!(reason["code"] == code && message.starts_with(code), "{self:#?}");
        text(&reason["message"])
    }

    #[track_caller]
    pub(crate) fn id(&self) -> &str {
        text(&self.json["run"])
    }
}

impl Process {
    pub(crate) fn first_line(&mut self) -> Value {
        let line = eventually("a first line", || {
            let ended = self.child.try_wait().unwrap().is_some();
            let printed = std::fs::read_to_string(&self.stdout).unwrap();
            assert!(!ended || !printed.is_empty(), "it ended silently: {}", self.log());
            printed.split_once('\n').map(|(line, _)| serde_json::from_str::<Value>(line).unwrap())
        });
        assert!(line.get("error").is_none(), "{line}");
        line
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Its standard input must be a pipe.
    pub(crate) fn send_line(&mut self, line: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        // `kill` returns before every thread has stopped.
        let has_stopped = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("stat")).map_or(true, |it| it.contains(") T "))
        };
        let tasks = || {
            std::fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten()
        };
        eventually("a stop", || (name != "STOP" || tasks().all(has_stopped)).then_some(()));
    }

    pub(crate) fn printed(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually("an exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", std::fs::read_to_string(&self.stderr).unwrap_or_default());
        }
    }
}
