//! A root file system that is put together from this machine's programs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;
use surety_project::archive::tree::{Node, Tree};
use walkdir::WalkDir;

use crate::commands::agent::tool::missing;

/// Scripts start with these.
const PROGRAMS: [&str; 2] = ["/bin/sh", "/usr/bin/env"];
/// Taken if this machine has them.
const DATA: [&str; 2] = ["/usr/share/zoneinfo", "/usr/lib/locale/C.utf8"];
/// The C library loads these by name.
const LOADED_LIBRARIES: [&str; 3] = ["libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2"];
const FILES_PER_LDD: usize = 200;

pub(super) struct Root {
    /// Tools install into this folder, as if it were `/`.
    pub(super) staged: PathBuf,
    /// For their other files.
    pub(super) scratch: PathBuf,
    tree: Tree,
    /// The programs and libraries whose own libraries it needs, where they are on this machine.
    linked: Vec<PathBuf>,
}

impl Root {
    pub(super) fn new(scratch: &Path) -> Result<Self> {
        let scratch = scratch.canonicalize().map_err(wrong(scratch))?;
        let staged = scratch.join("root");
        std::fs::create_dir(&staged).map_err(wrong(&staged))?;
        Ok(Self { staged, scratch, tree: Tree::default(), linked: Vec::new() })
    }

    pub(super) fn add_program(&mut self, program: &Path, place: &str) -> Result<()> {
        self.linked.push(program.to_owned());
        self.add_file(program, place)
    }

    pub(super) fn add_link(&mut self, place: &str, target: &str) {
        self.tree.insert(place, Node::Link(target.to_owned()));
    }

    /// At the same place as on this machine. A folder that is not there adds nothing.
    pub(super) fn add_folder(&mut self, folder: &str) -> Result<()> {
        let entries = WalkDir::new(folder).follow_links(true).into_iter().flatten();
        // `localtime` is this machine's own zone.
        let mut files =
            entries.filter(|it| it.file_type().is_file() && it.file_name() != "localtime");
        files.try_for_each(|it| self.add_file(it.path(), &it.path().to_string_lossy()))
    }

    /// Copies `folder` to `place` among the staged files, without the names that are left out.
    pub(super) fn stage(
        &mut self,
        folder: &Path,
        place: &Path,
        is_left_out: impl Fn(&str, usize) -> bool,
    ) -> Result<()> {
        let entries = WalkDir::new(folder).follow_links(true).into_iter();
        // A link that leads nowhere is an error here, and is left out too.
        for entry in entries
            .filter_entry(|it| !is_left_out(&it.file_name().to_string_lossy(), it.depth()))
            .flatten()
        {
            copy(
                entry.path(),
                &place.join(entry.path().strip_prefix(folder).map_err(wrong(folder))?),
            )?;
            self.linked.extend(is_library(entry.file_name()).then(|| entry.into_path()));
        }
        Ok(())
    }

    pub(super) fn into_tree(mut self) -> Result<Tree> {
        for entry in WalkDir::new(self.staged.clone()).min_depth(1).sort_by_file_name() {
            let entry = entry.map_err(Failure::unavailable)?;
            let path = entry.path();
            let place = path
                .strip_prefix(&self.staged)
                .ok()
                .and_then(Path::to_str)
                .ok_or_else(|| wrong(path)("its name is not UTF-8"))?;
            if entry.path_is_symlink() {
                self.add_link(place, &path.read_link().map_err(wrong(path))?.to_string_lossy());
            } else if entry.file_type().is_dir() {
                self.tree.insert(place, Node::Folder);
            } else {
                self.add_file(path, place)?;
                self.linked.extend(is_library(entry.file_name()).then(|| path.to_owned()));
            }
        }
        PROGRAMS.into_iter().try_for_each(|it| self.add_program(Path::new(it), it))?;
        DATA.into_iter().try_for_each(|it| self.add_folder(it))?;
        self.add_libraries()?;
        Ok(self.tree)
    }

    /// They all go beside the C library, where its loader looks without being told.
    fn add_libraries(&mut self) -> Result<()> {
        let (mut libraries, mut loaders) = (BTreeMap::<String, PathBuf>::new(), Vec::new());
        for files in self.linked.chunks(FILES_PER_LDD) {
            // It fails if any file is not linked, and still lists the others' libraries.
            let listed = Command::new("ldd").args(files).output();
            let listed = listed.map_err(|_| {
                missing(
                    "ldd",
                    "install your C library's programs, as with `apt-get install libc-bin`",
                )
            })?;
            for line in String::from_utf8_lossy(&listed.stdout).lines() {
                let Some((line, _)) = line.trim().rsplit_once(" (0x") else { continue };
                match line.split_once(" => ").unwrap_or((line, line)) {
                    (name, _) if name.starts_with('/') => loaders.push(name.to_owned()),
                    (name, path)
                        if path.starts_with('/') && !Path::new(path).starts_with(&self.staged) =>
                    {
                        libraries.entry(name.to_owned()).or_insert(path.into());
                    }
                    _ => {}
                }
            }
        }
        let folder = libraries
            .get("libc.so.6")
            .and_then(|it| it.parent())
            .unwrap_or(Path::new("/usr/lib"))
            .to_owned();
        let loaded = LOADED_LIBRARIES
            .map(|it| (it.to_owned(), folder.join(it)))
            .into_iter()
            .filter(|(_, path)| path.exists());
        for (name, path) in loaded.chain(libraries) {
            self.add_file(&path, &folder.join(name).to_string_lossy())?;
        }
        loaders.iter().try_for_each(|it| self.add_file(Path::new(it), it))
    }

    fn add_file(&mut self, file: &Path, place: &str) -> Result<()> {
        self.tree.insert(place, Node::file(file, &file.metadata().map_err(wrong(file))?));
        Ok(())
    }
}

/// A folder is copied without what is in it.
pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied =
        if from.is_dir() { std::fs::create_dir_all(to) } else { std::fs::copy(from, to).map(drop) };
    copied.map_err(wrong(from))
}

fn is_library(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.ends_with(".so") || name.contains(".so.") || name.ends_with(".node")
}
