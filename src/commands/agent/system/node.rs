//! This machine's Node.js, with the packages of a `package.json`.

use std::path::Path;
use std::process::Command;

use surety_base::Code;
use surety_base::settings::file::folder_of;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;
use surety_cli::output::notice;
use surety_project::archive::local::AgentFolder;

use super::host::{Root, copy};
use crate::commands::agent::tool::{run, succeeds};

const INSTALL_NODE: &str =
    "install Node.js 20 or later with npm, as with `apt-get install nodejs npm`";
/// Debian's Node.js reads these parts of itself from files.
const DEBIANS_PARTS: [&str; 5] = ["acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici"];
/// A lock file that names no registry works wherever it is installed from.
const NPM_FLAGS: [&str; 6] = [
    "--install-links",
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--omit-lockfile-registry-resolved",
    "--loglevel=error",
];

pub(super) fn install(agent: &AgentFolder, root: &mut Root) -> Result<()> {
    let program = run(Command::new("node").args(["--print", "process.execPath"]), INSTALL_NODE)?;
    root.add_program(Path::new(program.trim()), "usr/local/bin/node")?;
    if program.starts_with("/usr/bin/") {
        DEBIANS_PARTS
            .iter()
            .try_for_each(|it| root.add_folder(&format!("/usr/share/nodejs/{it}")))?;
    }
    let (Some(named), Some(lock)) = (&agent.process.node, agent.node_lock()) else { return Ok(()) };
    let package = agent.path.join(named.as_str());
    if package.file_name().is_none_or(|it| it != "package.json") || !package.is_file() {
        return Err(wrong(&package)("`node` must name a `package.json` that is there"));
    }

    // In a copy, so that the user's own `node_modules` stays as it is.
    let copied = root.scratch.join("node");
    copy(agent.path, &copied)?;
    let beside =
        [lock.clone(), package.with_file_name(".npmrc")].into_iter().filter(|it| it.exists());
    for path in agent.own_files().flatten().map(|it| it.into_path()).chain(beside) {
        copy(&path, &copied.join(path.strip_prefix(agent.path).map_err(wrong(&path))?))?;
    }
    let folder = folder_of(&copied.join(named.as_str())).to_owned();
    let npm = |words: &[&str]| {
        let mut command = Command::new("npm");
        command.args(words).args(NPM_FLAGS).current_dir(&folder);
        command
    };
    let failed = |why: Failure| match why.reason.code {
        Code::InvalidComponent => Failure::new(
            Code::InvalidProject,
            format!("npm could not install from {}: see its message above", package.display()),
        ),
        _ => why,
    };
    if !succeeds(&mut npm(&["ci", "--dry-run", "--ignore-scripts"])) {
        notice(&format!("Resolving {} into {}.", package.display(), lock.display()));
        run(&mut npm(&["install", "--package-lock-only", "--ignore-scripts"]), INSTALL_NODE)
            .map_err(failed)?;
        copy(&folder.join("package-lock.json"), &lock)?;
    }
    notice("Installing the Node.js packages.");
    run(&mut npm(&["ci", "--omit=dev"]), INSTALL_NODE).map_err(failed)?;
    let installed = folder.join("node_modules");
    // npm's own notes on where it got each package.
    let _ = std::fs::remove_file(installed.join(".package-lock.json"));
    std::fs::create_dir_all(&installed)
        .and_then(|()| std::fs::rename(&installed, root.staged.join("node_modules")))
        .map_err(wrong(&installed))
}
