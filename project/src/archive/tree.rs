//! A tree while it is put together, and cutting it into pieces.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use surety_base::Digest;

use super::listing::check_size;
use super::{ArchiveError, Entry, Listing};

const PIECE_BYTES: usize = 4 << 20;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Clone, Default)]
pub struct Tree(pub BTreeMap<String, Node>);

#[derive(Clone)]
pub enum Node {
    Folder,
    Link(String),
    File { content: Content, executable: bool },
}

#[derive(Clone)]
pub enum Content {
    Text(String),
    /// Part of a file on this machine.
    Stored {
        file: Arc<PathBuf>,
        offset: u64,
        size: u64,
    },
}

/// Where a piece ends.
#[derive(Clone, Copy)]
pub enum Cut {
    AfterEachFile,
    /// After one file in 256, chosen by its path, so that a changed package leaves the other pieces as they are.
    Seldom,
}

impl Node {
    pub fn file(path: &Path, metadata: &Metadata) -> Self {
        let content =
            Content::Stored { file: path.to_owned().into(), offset: 0, size: metadata.len() };
        Self::File { content, executable: metadata.permissions().mode() & 0o100 != 0 }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::File { content: Content::Text(text.into()), executable: false }
    }
}

impl Content {
    fn size(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Stored { size, .. } => *size,
        }
    }

    pub fn read(&self) -> Result<Vec<u8>, ArchiveError> {
        let (path, offset, size) = match self {
            Self::Text(text) => return Ok(text.clone().into_bytes()),
            Self::Stored { file, offset, size } => (file, *offset, *size),
        };
        let read = || {
            let (mut file, mut bytes) = (File::open(&**path)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(size).read_to_end(&mut bytes).map(|_| bytes)
        };
        read().map_err(|why| ArchiveError(format!("{}: {why}", path.display())))
    }
}

impl Tree {
    /// As unpacking would: it follows links among the path's folders, makes those that are missing, and replaces what is
    /// there, unless both are folders.
    pub fn insert(&mut self, path: &str, node: Node) {
        let path = self.resolve(path);
        for (end, _) in path.match_indices('/') {
            let parent = path.get(..end).unwrap_or_default();
            if !matches!(self.0.get(parent), Some(Node::Folder)) {
                self.0.insert(parent.to_owned(), Node::Folder);
            }
        }
        if !path.is_empty() {
            if !matches!(node, Node::Folder) {
                self.empty(&path);
            }
            self.0.insert(path, node);
        }
    }

    /// With all that is in it.
    pub fn remove(&mut self, path: &str) {
        let path = self.resolve(path);
        if self.0.remove(&path).is_some() {
            self.empty(&path);
        }
    }

    /// Removes all that is in a folder. The root is the empty path.
    pub fn empty(&mut self, folder: &str) {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let inside = self
            .0
            .range(prefix.clone()..)
            .map(|(path, _)| path)
            .take_while(|it| it.starts_with(&prefix));
        for path in inside.cloned().collect::<Vec<_>>() {
            self.0.remove(&path);
        }
    }

    /// The path with no `.`, `..` or link before its last name. It never leads out of the tree.
    pub fn resolve(&self, path: &str) -> String {
        let names = |path: &'_ str| {
            path.split('/')
                .rev()
                .filter(|it| !matches!(*it, "" | "."))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let (mut left, mut done, mut links) = (names(path), Vec::new(), 0);
        while let Some(name) = left.pop() {
            if name == ".." {
                done.pop();
                continue;
            }
            done.push(name);
            if let Some(Node::Link(target)) =
                self.0.get(&done.join("/")).filter(|_| !left.is_empty() && links < MAX_LINKS)
            {
                links += 1;
                done.truncate(if target.starts_with('/') { 0 } else { done.len() - 1 });
                left.extend(names(target));
            }
        }
        done.join("/")
    }

    /// Gives each piece to `keep`, uncompressed, and returns the digest of the listing.
    pub fn pack(
        &self,
        cut: Cut,
        mut keep: impl FnMut(Digest, Vec<u8>) -> Result<(), ArchiveError>,
    ) -> Result<Digest, ArchiveError> {
        check_size(self.0.len(), self.bytes())?;
        let mut kept = |plain: Vec<u8>| {
            let digest = Digest::of(&plain);
            keep(digest, plain).map(|()| digest)
        };
        let (mut listing, mut pending) = (Listing::default(), Vec::new());
        for (path, node) in &self.0 {
            let entry = match node {
                Node::Folder => Entry::Folder,
                Node::Link(target) => Entry::Link(target.clone()),
                Node::File { content, executable } => {
                    let bytes = content.read()?;
                    for part in bytes.chunks(PIECE_BYTES) {
                        if pending.len() + part.len() > PIECE_BYTES {
                            listing.pieces.push(kept(std::mem::take(&mut pending))?);
                        }
                        pending.extend_from_slice(part);
                    }
                    Entry::File {
                        size: bytes.len() as u64,
                        executable: *executable,
                        digest: Digest::of(&bytes),
                    }
                }
            };
            let ends_a_piece =
                matches!(cut, Cut::AfterEachFile) || Digest::of(path).as_bytes().starts_with(&[0]);
            if ends_a_piece && !pending.is_empty() {
                listing.pieces.push(kept(std::mem::take(&mut pending))?);
            }
            listing.entries.insert(path.clone(), entry);
        }
        if !pending.is_empty() {
            listing.pieces.push(kept(pending)?);
        }
        listing.check()?;
        kept(serde_json::to_vec(&listing).map_err(|why| ArchiveError(why.to_string()))?)
    }

    pub fn bytes(&self) -> u64 {
        let sizes = self
            .0
            .values()
            .map(|it| if let Node::File { content, .. } = it { content.size() } else { 0 });
        sizes.fold(0, u64::saturating_add)
    }
}
