//! Building a process agent's system: all of its file system but its own folder.

mod host;
mod image;
mod node;
mod packages;
mod python;

use std::collections::BTreeSet;
use std::path::Path;

use surety_base::Code;
use surety_base::settings::Format;
use surety_base::settings::file::read_source;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_json, write_public, wrong};
use surety_cli::output::notice;
use surety_project::archive::local::{AgentFolder, BUILD_FILE, BUILD_FOLDER, Build};
use surety_project::archive::tree::{Cut, Node, Tree};
use surety_project::archive::{ArchiveError, CA_FILE, Defaults, MOUNT_POINTS, System, piece};
use surety_project::folder::{agent_folders, manifest_path};
use surety_project::manifest::Manifest;

const SETTINGS: [(&str, &str); 5] = [
    ("etc/hosts", "127.0.0.1 localhost surety\n"),
    ("etc/resolv.conf", "nameserver 127.0.0.1\n"),
    ("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ("etc/passwd", "agent:x:1000:1000::/tmp:/bin/sh\n"),
    ("etc/group", "agent:x:1000:\n"),
];
/// Where the usual systems keep their roots. A program's children often get none of its variables, and look there.
const ROOT_LISTS: [&str; 4] = [
    "etc/ssl/certs/ca-certificates.crt",
    "etc/ssl/cert.pem",
    "usr/lib/ssl/cert.pem",
    "etc/pki/tls/certs/ca-bundle.crt",
];
const PACKAGED_ROOT_LISTS: [&str; 2] = ["/certifi/cacert.pem", "/botocore/cacert.pem"];

/// Builds each process agent of the project whose build is missing or out of date.
pub(crate) fn build_outdated(project: &Path) -> Result<()> {
    for folder in agent_folders(project)? {
        let source = read_source(&manifest_path(&folder)?)?;
        let manifest: Manifest = source.parse()?;
        manifest.check(&source)?;
        if let Some(agent) = AgentFolder::of(&folder, &manifest).filter(|it| it.built().is_none()) {
            notice(&format!("Building `{}`.", manifest.name));
            build(&agent)?;
        }
    }
    Ok(())
}

pub(super) fn build(agent: &AgentFolder) -> Result<()> {
    let folder = agent.path.join(BUILD_FOLDER);
    write_public(&folder.join(".gitignore"), "*\n")?;
    // Not in the agent's folder, where npm would take a project above it for its own.
    let scratch =
        tempfile::Builder::new().prefix("surety-build").tempdir().map_err(Failure::unavailable)?;
    let (mut tree, defaults) = match agent.inside(&agent.process.image) {
        Some(image) => image::read(&image, scratch.path())?,
        None => from_this_machine(agent, scratch.path())?,
    };
    if agent.process.command.is_empty() && defaults.command.is_empty() {
        return Err(Failure::new(
            Code::InvalidProject,
            "the image has no command of its own: set `command` in `[process]`",
        ));
    }
    if tree.0.keys().any(|it| it.starts_with("agent/")) {
        let why = "the image has files in /agent, where the sandbox puts the agent's own folder: move them, as to /app";
        return Err(Failure::new(Code::InvalidProject, why));
    }
    fit_for_the_sandbox(&mut tree);

    notice(&format!(
        "Packing {} files and folders, {} MB.",
        tree.0.len(),
        tree.bytes() / 1_000_000
    ));
    let mut kept = BTreeSet::from([".gitignore".to_owned(), BUILD_FILE.to_owned()]);
    let listing = tree.pack(Cut::Seldom, |digest, plain| {
        kept.insert(digest.to_hex());
        write_public(&folder.join(digest.to_hex()), piece::compress(&plain)?)
            .map_err(|why| ArchiveError(why.to_string()))
    })?;
    let system = System { listing, packages: packages::installed_in(&tree), defaults };
    write_json(
        &folder.join(BUILD_FILE),
        &Build { format: Format, inputs: agent.inputs()?, system },
    )?;
    let entries = std::fs::read_dir(&folder).map_err(wrong(&folder))?.flatten();
    let mut outdated = entries.filter(|it| !kept.contains(&*it.file_name().to_string_lossy()));
    outdated.try_for_each(|it| std::fs::remove_file(it.path())).map_err(wrong(&folder))
}

/// With this machine's interpreters, and the libraries that they and the packages link.
fn from_this_machine(agent: &AgentFolder, scratch: &Path) -> Result<(Tree, Defaults)> {
    if !cfg!(target_os = "linux") {
        return Err(Failure::usage(
            "`python` and `node` take this machine's interpreter, which must be Linux's: build there, or use `image`",
        ));
    }
    let mut root = host::Root::new(scratch)?;
    if agent.process.python.is_some() {
        python::install(agent, &mut root)?;
    }
    if agent.process.node.is_some() {
        node::install(agent, &mut root)?;
    }
    let env =
        [("PATH".to_owned(), "/usr/local/bin:/usr/bin:/bin:/node_modules/.bin".to_owned())].into();
    Ok((root.into_tree()?, Defaults { env, ..Defaults::default() }))
}

fn fit_for_the_sandbox(tree: &mut Tree) {
    for folder in MOUNT_POINTS {
        tree.empty(folder);
        tree.insert(folder, Node::Folder);
    }
    for (path, text) in SETTINGS {
        tree.insert(path, Node::text(text));
    }
    let packaged: Vec<_> = tree
        .0
        .keys()
        .filter(|path| PACKAGED_ROOT_LISTS.iter().any(|end| path.ends_with(end)))
        .cloned()
        .collect();
    for path in packaged.iter().map(String::as_str).chain(ROOT_LISTS) {
        tree.insert(path, Node::Link(CA_FILE.to_owned()));
    }
}
