//! A tree of an archive, unpacked into memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use surety_base::Digest;
use surety_project::archive::Entry;

use crate::launcher::TREES;

/// Dropping it removes its files.
pub(super) struct Tree(PathBuf);

impl Tree {
    /// The runtime has checked the listing and each piece.
    pub(super) fn unpack(
        entries: BTreeMap<String, Entry>,
        content: &mut impl Read,
    ) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let tree = Self(Path::new(TREES).join(COUNT.fetch_add(1, Ordering::Relaxed).to_string()));
        fs::create_dir(&tree.0)?;
        for (path, entry) in entries {
            let path = tree.0.join(path);
            match entry {
                Entry::Folder => fs::create_dir(path)?,
                Entry::Link(target) => symlink(target, path)?,
                Entry::File { size, executable, digest } => {
                    let mut bytes = Vec::new();
                    content.take(size).read_to_end(&mut bytes)?;
                    // Reviewers read these digests in `agent diff`, so they must be true as well.
                    if Digest::of(&bytes) != digest {
                        return Err(io::Error::new(
                            ErrorKind::InvalidData,
                            "a file is not the one that its listing names",
                        ));
                    }
                    let mode = if executable { 0o555 } else { 0o444 };
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(mode)
                        .open(path)?
                        .write_all(&bytes)?;
                }
            }
        }
        Ok(tree)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
