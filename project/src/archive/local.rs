//! A process agent in its folder. The system comes from the last build, and the agent's own files are read afresh.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use surety_base::Digest;
use surety_base::settings::file::{FileError, folder_of, read_json, read_text};
use surety_base::settings::{Format, RelativePath};
use walkdir::{DirEntry, WalkDir};

use super::tree::{Cut, Node, Tree};
use super::{Archive, ArchiveError, Listing, System, piece};
use crate::manifest::{MANIFEST_FILE, Manifest, ProcessSettings};
use crate::publisher::SIGNATURE_FILE;

/// In the agent's folder. It holds [`BUILD_FILE`] and the system's pieces, each named by its digest in hex.
pub const BUILD_FOLDER: &str = ".archive";
pub const BUILD_FILE: &str = "system.json";
/// What tools generate from the agent's own files.
const GENERATED: [&str; 2] = ["__pycache__", "node_modules"];
const MAX_OWN_BYTES: u64 = 512 << 20;

#[derive(Serialize, Deserialize)]
pub struct Build {
    pub format: Format,
    /// See [`AgentFolder::inputs`].
    pub inputs: Digest,
    pub system: System,
}

pub struct AgentFolder<'a> {
    pub path: &'a Path,
    pub process: &'a ProcessSettings,
    manifest: &'a Manifest,
}

/// The pieces of the archives that were loaded from folders.
#[derive(Default)]
pub struct LocalPieces {
    build_folders: Vec<PathBuf>,
    /// Uncompressed.
    own: BTreeMap<Digest, Vec<u8>>,
}

impl<'a> AgentFolder<'a> {
    /// `None` for another kind of agent.
    pub fn of(path: &'a Path, manifest: &'a Manifest) -> Option<Self> {
        Some(Self { path, process: manifest.process.as_ref()?, manifest })
    }

    /// The requirements file, and those that it includes with `-r` or `-c`.
    pub fn requirement_files(&self) -> Vec<PathBuf> {
        const MOST: usize = 100;
        let (mut files, mut next) = (Vec::from_iter(self.inside(&self.process.python)), 0);
        while let Some(file) = files.get(next).filter(|_| next < MOST).cloned() {
            for line in read_text(&file).unwrap_or_default().lines() {
                let named = ["--requirement", "--constraint", "-r", "-c"]
                    .iter()
                    .find_map(|it| line.trim().strip_prefix(it));
                let named =
                    named.and_then(|it| it.trim_start_matches('=').split_whitespace().next());
                files.extend(named.map(|it| file.with_file_name(it)));
            }
            next += 1;
        }
        files
    }

    pub fn python_lock(&self) -> Option<PathBuf> {
        Some(self.inside(&self.process.python)?.with_extension("lock"))
    }

    pub fn node_lock(&self) -> Option<PathBuf> {
        Some(self.inside(&self.process.node)?.with_file_name("package-lock.json"))
    }

    pub fn inside(&self, file: &Option<RelativePath>) -> Option<PathBuf> {
        Some(self.path.join(file.as_ref()?.as_str()))
    }

    /// The files that the system is built from.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let others = [
            self.python_lock(),
            self.inside(&self.process.node),
            self.node_lock(),
            self.inside(&self.process.image),
        ];
        let mut files = self.requirement_files();
        files.extend(others.into_iter().flatten().chain(self.local_packages()));
        files
    }

    /// The files of the Python packages that are installed from a path, as with `-e .`.
    fn local_packages(&self) -> Vec<PathBuf> {
        let Some(lock) = self.python_lock() else { return Vec::new() };
        let text = read_text(&lock).unwrap_or_default();
        let files = text.lines().filter(|it| it.starts_with("./")).flat_map(|it| {
            let package = WalkDir::new(folder_of(&lock).join(it)).sort_by_file_name();
            package.into_iter().filter_entry(|it| it.depth() == 0 || is_source(it)).flatten()
        });
        let is_surety_own =
            |it: &DirEntry| it.file_name() == MANIFEST_FILE || it.file_name() == SIGNATURE_FILE;
        files
            .filter(|it| it.file_type().is_file() && !is_surety_own(it))
            .map(DirEntry::into_path)
            .collect()
    }

    /// A digest of their content, which tells when a build is out of date.
    pub fn inputs(&self) -> Result<Digest, FileError> {
        let mut digest = Digest::of("");
        for path in self.input_files() {
            let mut file = File::open(&path).map_err(FileError::at(&path))?;
            loop {
                let mut block = Vec::new();
                (&mut file).take(1 << 20).read_to_end(&mut block).map_err(FileError::at(&path))?;
                digest = Digest::of_fields(&[digest.as_bytes(), Digest::of(&block).as_bytes()]);
                if block.is_empty() {
                    break;
                }
            }
        }
        Ok(digest)
    }

    /// `None` if it has not been built, or its inputs have changed since.
    pub fn built(&self) -> Option<System> {
        let build: Build = read_json(&self.path.join(BUILD_FOLDER).join(BUILD_FILE)).ok()??;
        (self.inputs().ok()? == build.inputs).then_some(build.system)
    }

    /// What the sandbox gets of the folder. Links are followed. Hidden files, where keys are often kept, must be named in `files`.
    pub fn own_files(&self) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
        let inside = |file: &RelativePath| self.path.join(file.as_str());
        let named: Vec<_> = self.manifest.files.iter().map(inside).collect();
        let mut left_out = self.requirement_files();
        left_out.extend(
            [self.python_lock(), self.node_lock(), self.inside(&self.process.image)]
                .into_iter()
                .flatten(),
        );
        left_out.extend([MANIFEST_FILE, SIGNATURE_FILE, BUILD_FOLDER].map(|it| self.path.join(it)));
        let (root, excluded) = (self.path.to_owned(), self.process.excluded().ok());
        let is_wanted = move |entry: &DirEntry| {
            let (path, is_folder) = (entry.path(), entry.file_type().is_dir());
            let inner = path.strip_prefix(&root).unwrap_or(path);
            let is_excluded = excluded
                .as_ref()
                .is_none_or(|it| it.matched_path_or_any_parents(inner, is_folder).is_ignore());
            named.iter().any(|it| it.starts_with(path))
                || (is_source(entry) && !is_excluded && !left_out.iter().any(|it| it == path))
        };
        WalkDir::new(self.path).min_depth(1).follow_links(true).into_iter().filter_entry(is_wanted)
    }

    pub fn own_tree(&self) -> Result<Tree, ArchiveError> {
        let mut tree = Tree::default();
        for entry in self.own_files() {
            let entry =
                entry.map_err(|why| ArchiveError(format!("{why}: fix it, or remove it")))?;
            let wrong = |why: &dyn std::fmt::Display| {
                ArchiveError(format!("{}: {why}", entry.path().display()))
            };
            let path = entry.path().strip_prefix(self.path).ok().and_then(Path::to_str);
            let path = path.ok_or_else(|| wrong(&"its name is not UTF-8: rename it"))?;
            let metadata = entry.metadata().map_err(|why| wrong(&why))?;
            if metadata.is_dir() {
                tree.insert(path, Node::Folder);
            } else if metadata.is_file() && holds_a_private_key(entry.path()) {
                return Err(wrong(
                    &"this holds a private key, and an agent has none: list it in `exclude`",
                ));
            } else if metadata.is_file() {
                tree.insert(path, Node::file(entry.path(), &metadata));
            }
        }
        // Programs name their packages' files by this path too.
        if let Some(folder) =
            self.process.node.as_ref().and_then(|it| Path::new(it.as_str()).parent())
        {
            tree.insert(
                &format!("{}/node_modules", folder.display()),
                Node::Link("/node_modules".to_owned()),
            );
        }
        if let Some(missing) =
            self.manifest.files.iter().find(|it| !tree.0.contains_key(it.as_str()))
        {
            return Err(ArchiveError(format!("`files` names `{missing}`, which is not there")));
        }
        match tree.bytes() <= MAX_OWN_BYTES {
            true => Ok(tree),
            false => Err(ArchiveError(
                "the agent's folder is over 512 MiB: list what it does not need in `exclude`"
                    .to_owned(),
            )),
        }
    }

    /// Adds the archive's pieces to `pieces`.
    pub(crate) fn archive(&self, pieces: &mut LocalPieces) -> Result<Archive, ArchiveError> {
        let stale =
            "it is not built, or what it was built from has changed: run `surety agent build`";
        let system = self.built().ok_or_else(|| ArchiveError(stale.to_owned()))?;
        pieces.build_folders.push(self.path.join(BUILD_FOLDER));
        let agent = self.own_tree()?.pack(Cut::AfterEachFile, |digest, plain| {
            pieces.own.insert(digest, plain);
            Ok(())
        })?;
        Ok(Archive { format: Format, system, agent })
    }
}

impl LocalPieces {
    /// Compressed, and not yet checked.
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>, ArchiveError> {
        if let Some(plain) = self.own.get(&digest) {
            return piece::compress(plain);
        }
        let stored =
            self.build_folders.iter().find_map(|it| std::fs::read(it.join(digest.to_hex())).ok());
        stored.ok_or_else(|| {
            ArchiveError(format!(
                "the piece {digest} is missing from `{BUILD_FOLDER}`: run `surety agent build`"
            ))
        })
    }

    pub fn listing(&self, digest: Digest) -> Result<Listing, ArchiveError> {
        Listing::open(digest, &self.read(digest)?)
    }
}

/// Not hidden, and not what a tool has made.
fn is_source(entry: &DirEntry) -> bool {
    let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
    let is_of_setuptools = || {
        let mut inside = path.read_dir().into_iter().flatten().flatten();
        inside.any(|it| it.file_name().to_string_lossy().starts_with("bdist."))
    };
    !(name.starts_with('.')
        || GENERATED.contains(&&*name)
        || name.ends_with(".egg-info")
        || (name == "build" && is_of_setuptools())
        || path.join("pyvenv.cfg").exists())
}

/// In PEM, also inside a string, as a Google service account's file has it.
fn holds_a_private_key(path: &Path) -> bool {
    const KEY: &str =
        r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\[rn])+([A-Za-z0-9+/]{40}|Proc-Type)";
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(KEY).ok());
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|it| it.take(1 << 20).read_to_end(&mut start));
    PATTERN.as_ref().is_none_or(|it| it.is_match(&start))
}
