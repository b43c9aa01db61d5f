//! `surety agent build`. The files in the agent's folder say which language it is in.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use surety_base::settings::file::{folder_of, read_source};
use surety_cli::failure::Result;
use surety_cli::files::wrong;
use surety_cli::output::Output;
use surety_project::archive::local::{AgentFolder, BUILD_FOLDER};
use surety_project::folder::{load_definition, manifest_path};
use surety_project::manifest::Manifest;

use super::system;
use super::tool::{missing, run};

const WASI_TARGET: &str = "wasm32-wasip2";
/// It has no clock and no stdout, but some toolchains have no other.
const BARE_TARGET: &str = "wasm32-unknown-unknown";

struct Build {
    folder: PathBuf,
    /// Here the tools write, so that a `surety dev` which is watching never reads half a component.
    scratch: tempfile::TempDir,
}

pub(super) fn execute(dir: &Path, output: Output) -> Result<()> {
    let path = manifest_path(dir)?;
    let source = read_source(&path)?;
    let manifest: Manifest = source.parse()?;
    manifest.check(&source)?;
    AgentFolder::of(folder_of(&path), &manifest).iter().try_for_each(system::build)?;
    if let Some(component) = &manifest.component {
        let folder = folder_of(&path).canonicalize().map_err(wrong(dir))?;
        let scratch =
            tempfile::Builder::new().prefix(".build").tempdir_in(&folder).map_err(wrong(dir))?;
        let (target, build) = (folder.join(component.as_str()), Build { folder, scratch });
        build.component()?;
        std::fs::create_dir_all(folder_of(&target))
            .and_then(|()| std::fs::rename(build.draft(), &target))
            .map_err(wrong(&target))?;
    }
    let digest = load_definition(dir)?.digest();
    output.result(
        &json!({"agent": manifest.name, "digest": digest, "component": manifest.component}),
        || match &manifest.component {
            Some(component) => {
                format!("Built {component}. The digest of `{}` is {digest}.", manifest.name)
            }
            None if manifest.process.is_some() => {
                format!("Built {BUILD_FOLDER}. The digest of `{}` is {digest}.", manifest.name)
            }
            None => format!("`{}` has no code to build. Its digest is {digest}.", manifest.name),
        },
    );
    Ok(())
}

impl Build {
    fn component(&self) -> Result<()> {
        let has = |file: &str| self.folder.join(file).is_file();
        match ["agent.ts", "agent.js"].into_iter().find(|entry| has(entry)) {
            Some(entry) => self.javascript(entry),
            None if has("agent.py") => self.python(),
            None if has("Cargo.toml") => self.rust(),
            None => Err(wrong(&self.folder)(
                "there is no `agent.ts`, `agent.js`, `agent.py` or `Cargo.toml` here: build the component with your own tools",
            )),
        }
    }

    fn javascript(&self, entry: &str) -> Result<()> {
        self.run(Command::new("node").arg("--version"), "install Node.js 22 or later")?;
        let install = format!("run `npm install` in {}", self.folder.display());
        let tool = |name: &str| {
            let mut installed =
                self.folder.ancestors().map(|folder| folder.join("node_modules/.bin").join(name));
            installed
                .find(|path| path.exists())
                .map(Command::new)
                .ok_or_else(|| missing(name, &install))
        };
        if self.folder.join("tsconfig.json").is_file() {
            self.run(tool("tsc")?.arg("--noEmit"), &install)?;
        }
        let bundle = self.scratch.path().join("bundle.js");
        let flags = [
            "--bundle",
            "--format=esm",
            "--platform=browser",
            "--external:surety:*",
            "--log-level=warning",
        ];
        self.run(
            tool("esbuild")?.arg(entry).args(flags).arg(format!("--outfile={}", bundle.display())),
            &install,
        )?;
        let flags = ["--wit", "wit", "--world-name", "agent", "--disable", "fetch-event", "--out"];
        self.run(
            tool("jco")?.arg("componentize").arg(bundle).args(flags).arg(self.draft()),
            &install,
        )
        .map(drop)
    }

    fn python(&self) -> Result<()> {
        let mut command = Command::new("componentize-py");
        command
            .args(["--wit-path", "wit", "--world", "agent", "componentize", "agent", "--output"])
            .arg(self.draft());
        self.run(&mut command, "run `pip install componentize-py`").map(drop)
    }

    fn rust(&self) -> Result<()> {
        let install = "install Rust, from https://rustup.rs";
        let sysroot = PathBuf::from(
            self.run(Command::new("rustc").args(["--print", "sysroot"]), install)?.trim(),
        );
        let target = [WASI_TARGET, BARE_TARGET]
            .into_iter()
            .find(|target| sysroot.join("lib/rustlib").join(target).is_dir());
        let target = target.ok_or_else(|| {
            missing(WASI_TARGET, &format!("run `rustup target add {WASI_TARGET}`"))
        })?;
        let mut command = Command::new("cargo");
        command.args([
            "build",
            "--release",
            "--message-format=json-render-diagnostics",
            "--target",
            target,
        ]);
        // This linker, which comes with Rust, makes a component instead of a core module.
        command.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "wasm-component-ld");
        let printed = self.run(&mut command, install)?;
        let messages = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut built = messages
            .filter_map(|message| Some(message.pointer("/filenames/0")?.as_str()?.to_owned()));
        let built = built.rfind(|file| file.ends_with(".wasm")).ok_or_else(|| {
            wrong(&self.folder)("cargo built no `.wasm`: set `crate-type = [\"cdylib\"]`")
        })?;
        std::fs::copy(&built, self.draft()).map(drop).map_err(wrong(Path::new(&built)))
    }

    fn draft(&self) -> PathBuf {
        self.scratch.path().join("component.wasm")
    }

    fn run(&self, command: &mut Command, fix: &str) -> Result<String> {
        run(command.current_dir(&self.folder), fix)
    }
}
