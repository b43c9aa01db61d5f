//! The README and the guides, followed as a reader would. `production_guide.rs` follows the one that needs several machines.
//!
//! An `sh` block is typed into one shell. A command must succeed, unless its comment says "exits with N" or "keeps running".
//! Each line of a `text` block must be in what the block before it printed, where `…` stands for any start.
//! Any other block is a file, which the sentence before it names.

use std::fs::Permissions;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::harness::{Folder, copy_folder, eventually, free_port, provided, sibling};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// What `surety dev`, the same with `--json`, and Uvicorn print once they serve.
const READY: [&str; 3] = ["In another terminal", "\"tokens\"", "Uvicorn running"];
/// Stands in for Cargo with the programs that this test's build made. `scripts/check-install` really installs them.
const CARGO: &str = r#"#!/bin/sh -e
case "$*" in
"run -- "*) mkdir -p target/debug; ln -s "$BUILT/surety" target/debug; shift 2; exec target/debug/surety "$@" ;;
"install --locked --path verifier") ln -s "$BUILT/surety-verify" bin ;;
*) echo "this test has no stand-in for: cargo $*"; exit 1 ;;
esac
"#;

struct Terminal {
    shell: Child,
    statuses: BufReader<ChildStdout>,
    commands: usize,
    /// The id that was printed last.
    approval: String,
    folder: Folder,
}

impl Terminal {
    /// In a folder with the parts of a checkout that the pages use.
    fn open(has_surety: bool) -> Self {
        let folder = Folder::new();
        for part in ["examples", "scripts", "sdk"] {
            copy_folder(&Path::new(CHECKOUT).join(part), &folder.path(part));
        }
        folder.write("LICENSE", include_str!("../LICENSE"));
        // It is what runs this test.
        folder.write("scripts/test", "#!/bin/sh");
        folder.write("bin/cargo", CARGO);
        std::fs::set_permissions(folder.path("bin/cargo"), Permissions::from_mode(0o755)).unwrap();
        if has_surety {
            std::os::unix::fs::symlink(sibling("surety"), folder.path("bin/surety")).unwrap();
        }
        let path = format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap());
        // It keeps this machine's environment, where pip and npm find their registries.
        let mut shell = Command::new("bash");
        for name in ["SURETY_URL", "SURETY_CA", "SURETY_TOKEN", "SURETY_STATE"] {
            shell.env_remove(name);
        }
        shell.env("PATH", path).env("BUILT", sibling("surety").parent().unwrap());
        shell
            .env("SURETY_KDS_URL", "http://127.0.0.1:1")
            .env("SURETY_KDS_CACHE", folder.path("kds"));
        shell.args(["-o", "pipefail"]).current_dir(folder.path("")).process_group(0);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let statuses = BufReader::new(shell.stdout.take().unwrap());
        Self { shell, statuses, commands: 0, approval: String::new(), folder }
    }

    /// Returns what it printed.
    fn enter(&mut self, line: &str) -> String {
        let (command, comment) = line.split_once("  # ").unwrap_or((line, ""));
        let (command, keeps_running) =
            (command.replace("APPROVAL", &self.approval), comment == "keeps running");
        self.commands += 1;
        let (log, end) = (format!("{}.log", self.commands), if keeps_running { '&' } else { ';' });
        self.folder.write(&log, "");
        let input = self.shell.stdin.as_mut().unwrap();
        writeln!(input, "{{ {command}; }} </dev/null >{log} 2>&1 {end} echo $?").unwrap();
        let mut status = String::new();
        self.statuses.read_line(&mut status).unwrap();
        if keeps_running {
            eventually(&command, || {
                let printed = self.folder.read(&log);
                assert!(!printed.contains("error: "), "{command}\n{printed}");
                READY.iter().any(|it| printed.contains(it)).then_some(())
            });
        }
        let printed = self.folder.read(&log);
        assert_eq!(
            status.trim(),
            comment.strip_prefix("exits with ").unwrap_or("0"),
            "{command}\n{printed}"
        );
        if let Some((_, rest)) = printed.split_once("approvals show|approve|reject ") {
            rest.lines().next().unwrap().clone_into(&mut self.approval);
        }
        printed
    }

    fn follow(&mut self, page: &str) {
        let text = std::fs::read_to_string(format!("{CHECKOUT}/{page}")).unwrap();
        let text = text.replace("\\\n", "").replace("8000", &free_port().to_string());
        let (parts, mut printed): (Vec<_>, _) = (text.split("```").collect(), String::new());
        for [prose, block] in parts.as_chunks().0 {
            let (language, content) = block.split_once('\n').unwrap();
            let named = |words: &str| {
                prose.trim_end().strip_suffix("`:")?.rsplit_once(words).map(|it| it.1)
            };
            match (language, named("Save this as `"), named("Add this to `")) {
                ("sh", ..) => printed = content.lines().map(|line| self.enter(line)).collect(),
                ("text", ..) => {
                    for line in content.lines().map(|it| it.trim_start_matches('…')) {
                        assert!(printed.contains(line), "{page}: no {line:?} in:\n{printed}");
                    }
                }
                (_, Some(file), _) => self.folder.write(file, content),
                (_, _, Some(file)) => self.folder.append(file, content),
                _ => assert!(
                    content.contains('┌'),
                    "{page}: nothing says what to do with:\n{content}"
                ),
            }
        }
        assert!(self.commands > 0, "{page}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ =
            Command::new("sh").args(["-c", &format!("kill -KILL -{}", self.shell.id())]).status();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_readme() {
    if provided("SURETY_TEST_SWTPM").is_some() {
        Terminal::open(false).follow("README.md");
    }
}

#[test]
fn attest_your_existing_agent() {
    if provided("SURETY_TEST_SANDBOX").is_some() {
        Terminal::open(true).follow("docs/guides/existing-agent.md");
    }
}

#[test]
fn connect_an_api_and_write_a_money_policy() {
    if provided("SURETY_TEST_PYTHON").is_some() {
        Terminal::open(true).follow("docs/guides/money-policy.md");
    }
}

#[test]
fn call_surety_from_your_backend() {
    if provided("SURETY_TEST_SDK").is_some() {
        Terminal::open(true).follow("docs/guides/backend.md");
    }
}

#[test]
fn check_a_quote() {
    Terminal::open(false).follow("docs/guides/check-a-quote.md");
}

#[test]
fn test_against_a_simulator_in_ci() {
    if provided("SURETY_TEST_SWTPM").is_some() {
        Terminal::open(false).follow("docs/guides/simulator-in-ci.md");
    }
}

#[test]
fn answer_an_audit() {
    Terminal::open(true).follow("docs/guides/audit.md");
}

#[test]
fn every_guide_has_a_test() {
    let tests = concat!(include_str!("guides.rs"), include_str!("production_guide.rs"));
    for guide in std::fs::read_dir(format!("{CHECKOUT}/docs/guides")).unwrap() {
        let page = format!("docs/guides/{}\"", guide.unwrap().file_name().display());
        assert!(tests.contains(&page), "{page}");
    }
}
