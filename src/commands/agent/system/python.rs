//! This machine's Python, with the packages of a requirements file.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use surety_base::settings::file::{folder_of, read_json, read_text};
use surety_base::{Code, Digest};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_public, wrong};
use surety_cli::output::notice;
use surety_project::archive::local::AgentFolder;
use url::Url;
use walkdir::WalkDir;

use super::host::{Root, copy};
use crate::commands::agent::tool::{missing, run, succeeds};

const INSTALL_PYTHON: &str =
    "install Python 3.9 or later, as with `apt-get install python3 python3-pip`";
const DESCRIBE: &str = "import json, os, sys, sysconfig; print(json.dumps({'program': os.path.realpath(sys.executable), \
    'name': 'python%d.%d' % sys.version_info[:2], 'library': sysconfig.get_path('stdlib'), 'folder': sys.platlibdir}))";
/// Parts of the standard library that no agent can use.
const LEFT_OUT: [&str; 7] =
    ["site-packages", "dist-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip"];
const LOCK_START: &str =
    "# Made by `surety agent build`. Delete this file to resolve the requirements again.\n# From ";
/// A lock file must find its packages where the requirements did.
const INDEX_OPTIONS: [&str; 9] = [
    "-i",
    "-f",
    "--index-url",
    "--extra-index-url",
    "--no-index",
    "--find-links",
    "--trusted-host",
    "--no-binary",
    "--only-binary",
];

#[derive(Deserialize)]
struct Interpreter {
    program: PathBuf,
    name: String,
    library: PathBuf,
    /// `lib`, or `lib64`.
    folder: String,
}

/// What `pip install --report` writes.
#[derive(Deserialize)]
struct Report {
    install: Vec<Resolved>,
}

#[derive(Deserialize)]
struct Resolved {
    metadata: Package,
    is_direct: bool,
    download_info: Value,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
}

pub(super) fn install(agent: &AgentFolder, root: &mut Root) -> Result<()> {
    let described = run(Command::new("python3").args(["-c", DESCRIBE]), INSTALL_PYTHON)?;
    let python: Interpreter = serde_json::from_str(&described).map_err(Failure::unavailable)?;
    root.add_program(&python.program, &format!("usr/local/bin/{}", python.name))?;
    ["python", "python3"]
        .iter()
        .for_each(|it| root.add_link(&format!("usr/local/bin/{it}"), &python.name));
    let place = format!("usr/local/{}/{}", python.folder, python.name);
    let library = root.staged.join(&place);
    root.stage(&python.library, &library, |name, depth| {
        let is_for_building = name.starts_with("config-")
            || name.starts_with("_tkinter")
            || name.starts_with("_test");
        name == "__pycache__" || is_for_building || (depth == 1 && LEFT_OUT.contains(&name))
    })?;
    // Debian's Python looks for this name.
    root.add_link(&format!("{place}/dist-packages"), "site-packages");

    let (Some(requirements), Some(lock)) =
        (agent.inside(&agent.process.python), agent.python_lock())
    else {
        return Ok(());
    };
    let pip = Pip {
        folder: folder_of(&requirements).canonicalize().map_err(wrong(&requirements))?,
        target: library.join("site-packages"),
        scratch: root.scratch.clone(),
    };
    pip.update_lock(agent, &requirements, &lock)?;
    pip.install(&lock)?;
    make_portable(&pip.target, &root.staged.join("usr/local/bin"))?;

    notice("Compiling the Python files.");
    let mut compile = Command::new("python3");
    compile.args([
        "-S",
        "-m",
        "compileall",
        "-qq",
        "-f",
        "--invalidation-mode",
        "unchecked-hash",
        "-p",
        "/",
        "-s",
    ]);
    // Some packages hold files that are not valid Python, and are never imported.
    succeeds(
        compile
            .arg(&root.staged)
            .arg(&library)
            .env("PYTHONHASHSEED", "0")
            .env_remove("PYTHONPYCACHEPREFIX")
            .env_remove("PYTHONOPTIMIZE"),
    );
    Ok(())
}

struct Pip {
    /// The requirements' own, since they may name files relative to it.
    folder: PathBuf,
    target: PathBuf,
    scratch: PathBuf,
}

impl Pip {
    /// A lock file that Surety did not make is the user's own, and is used as it is.
    fn update_lock(&self, agent: &AgentFolder, requirements: &Path, lock: &Path) -> Result<()> {
        let texts = agent
            .requirement_files()
            .iter()
            .map(|it| read_text(it))
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let head = format!("{LOCK_START}{}\n", Digest::of(texts.join("\n")));
        if lock.exists()
            && read_text(lock).map(|it| it.starts_with(&head) || !it.starts_with(LOCK_START))?
        {
            return Ok(());
        }
        let lines =
            || texts.iter().flat_map(|it| it.lines()).map(str::trim).filter(|it| is_content(it));
        let mut pins = Vec::new();
        if lines().any(|it| !is_index_option(it)) {
            notice(&format!("Resolving {} into {}.", requirements.display(), lock.display()));
            let (report, name) =
                (self.scratch.join("report.json"), requirements.file_name().unwrap_or_default());
            self.run(
                self.command()
                    .arg("--dry-run")
                    .arg("--report")
                    .arg(&report)
                    .arg("--requirement")
                    .arg(name),
                "resolve the requirements",
            )?;
            pins.extend(
                read_json::<Report>(&report)?
                    .into_iter()
                    .flat_map(|it| it.install)
                    .map(|it| it.pin(&self.folder)),
            );
        }
        pins.sort_by_key(|it| it.to_lowercase());
        let options = lines().filter(|it| is_index_option(it)).map(str::to_owned);
        write_public(lock, options.chain(pins).fold(head, |text, line| text + &line + "\n"))
    }

    /// pip checks hashes for all of a file or for none, and a folder or a repository has none. So those go separately.
    fn install(&self, lock: &Path) -> Result<()> {
        let text = read_text(lock)?.replace("\\\n", " ");
        let (options, pins): (Vec<_>, Vec<_>) = text
            .lines()
            .map(str::trim)
            .filter(|it| is_content(it))
            .partition(|it| is_index_option(it));
        let (hashed, others): (Vec<_>, Vec<_>) =
            pins.into_iter().partition(|it| it.contains("--hash"));
        for (index, pins) in
            [hashed, others].into_iter().enumerate().filter(|(_, pins)| !pins.is_empty())
        {
            notice(&format!("Installing {} Python packages.", pins.len()));
            let (file, target) =
                (self.scratch.join("pins.txt"), self.scratch.join(format!("packages-{index}")));
            write_public(&file, [options.as_slice(), &pins].concat().join("\n"))?;
            let what = format!(
                "install from {} (if that was made for another Python or machine, delete it)",
                lock.display()
            );
            self.run(
                self.command()
                    .arg("--target")
                    .arg(&target)
                    .args(["--no-deps", "--no-compile", "--requirement"])
                    .arg(&file),
                &what,
            )?;
            // pip would leave out a folder that is there already, such as `bin`.
            for entry in WalkDir::new(&target) {
                let entry = entry.map_err(Failure::unavailable)?;
                copy(
                    entry.path(),
                    &self.target.join(entry.path().strip_prefix(&target).map_err(wrong(&target))?),
                )?;
            }
        }
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new("python3");
        command
            .args([
                "-m",
                "pip",
                "install",
                "--quiet",
                "--ignore-installed",
                "--disable-pip-version-check",
                "--target",
            ])
            .arg(&self.target);
        command
            .current_dir(&self.folder)
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .env("PIP_USER", "0");
        command
    }

    fn run(&self, command: &mut Command, what: &str) -> Result<()> {
        run(command, INSTALL_PYTHON).map(drop).map_err(|_| {
            match succeeds(Command::new("python3").args(["-m", "pip", "--version"])) {
                true => Failure::new(
                    Code::InvalidProject,
                    format!("pip could not {what}: see its message above"),
                ),
                false => missing(
                    "pip",
                    "install it, as with `apt-get install python3-pip` or `python3 -m ensurepip`",
                ),
            }
        })
    }
}

impl Resolved {
    fn pin(&self, folder: &Path) -> String {
        let (Package { name, version }, text) =
            (&self.metadata, |pointer| self.download_info.pointer(pointer).and_then(Value::as_str));
        let hash = text("/archive_info/hashes/sha256")
            .or(text("/archive_info/hash").and_then(|it| it.strip_prefix("sha256=")));
        let hash = hash.map(|it| format!(" --hash=sha256:{it}")).unwrap_or_default();
        let url = text("/url").unwrap_or_default();
        let local = Url::parse(url).ok().and_then(|it| it.to_file_path().ok());
        let below =
            text("/subdirectory").map(|it| format!("#subdirectory={it}")).unwrap_or_default();
        match (local, text("/vcs_info/vcs").zip(text("/vcs_info/commit_id"))) {
            _ if !self.is_direct => format!("{name}=={version}{hash}"),
            (_, Some((vcs, commit))) => format!("{name} @ {vcs}+{url}@{commit}{below}"),
            // It is the user's own, and may change. The agent's digest shows that.
            (Some(path), _) => relative(&path, folder).display().to_string(),
            (None, None) => format!("{name} @ {url}{below}{hash}"),
        }
    }
}

/// Both paths are absolute.
fn relative(path: &Path, folder: &Path) -> PathBuf {
    let found = folder
        .ancestors()
        .enumerate()
        .find_map(|(ups, it)| Some((ups, path.strip_prefix(it).ok()?)));
    found.map_or(path.to_owned(), |(ups, rest)| {
        Path::new(&format!("./{}", "../".repeat(ups))).join(rest)
    })
}

/// Removes this machine's paths from what pip has written, and moves the packages' programs to `programs`.
fn make_portable(packages: &Path, programs: &Path) -> Result<()> {
    for entry in WalkDir::new(packages)
        .min_depth(2)
        .max_depth(2)
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
    {
        let (path, folder) = (entry.path(), folder_of(entry.path()));
        let is_metadata = |name: &str| {
            entry.file_name() == name && folder.extension().is_some_and(|it| it == "dist-info")
        };
        if is_metadata("RECORD") {
            let text = read_text(path)?;
            let kept = text
                .lines()
                .filter(|it| !it.starts_with("../") && !it.contains("/direct_url.json,"));
            write_public(path, kept.map(|it| format!("{it}\n")).collect::<String>())?;
        } else if is_metadata("direct_url.json") {
            std::fs::remove_file(path).map_err(wrong(path))?;
        } else if folder == packages.join("bin") {
            let moved = programs.join(entry.file_name());
            std::fs::create_dir_all(programs)
                .and_then(|()| std::fs::rename(path, &moved))
                .map_err(wrong(path))?;
            if let Some(script) =
                std::fs::read_to_string(&moved).ok().as_deref().and_then(without_interpreter)
            {
                write_public(&moved, format!("#!/usr/local/bin/python3\n{script}"))?;
            }
        }
    }
    Ok(())
}

/// pip starts a script with its Python's path, or with three lines for the shell if that path is long or has a space.
fn without_interpreter(script: &str) -> Option<&str> {
    match script.strip_prefix("#!/bin/sh\n'''exec'") {
        Some(rest) => Some(rest.split_once("' '''\n")?.1),
        None => script
            .split_once('\n')
            .filter(|(first, _)| first.starts_with("#!") && first.contains("python"))
            .map(|(_, rest)| rest),
    }
}

fn is_content(line: &str) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

fn is_index_option(line: &str) -> bool {
    INDEX_OPTIONS.iter().any(|it| line.starts_with(it))
}
