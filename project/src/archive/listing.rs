//! The files of one tree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surety_base::{Digest, excerpt};

use super::{ArchiveError, piece};

const MAX_ENTRIES: usize = 300_000;
/// A runtime holds a tree in memory.
const MAX_BYTES: u64 = 8 << 30;
const MAX_PATH_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// By path, with no leading `/`. In this order a folder comes before all that is in it.
    pub entries: BTreeMap<String, Entry>,
    /// Together they hold the content of each file, in the order of `entries`.
    pub pieces: Vec<Digest>,
}

/// There are no owners, times, devices or special permissions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Entry {
    Folder,
    Link(String),
    File { size: u64, executable: bool, digest: Digest },
}

impl Listing {
    /// Reads and checks the piece that holds one.
    pub fn open(digest: Digest, compressed: &[u8]) -> Result<Self, ArchiveError> {
        let listing: Self = serde_json::from_slice(&piece::open(digest, compressed)?)
            .map_err(|why| ArchiveError(format!("the archive's listing cannot be read: {why}")))?;
        listing.check().map(|()| listing)
    }

    /// The size of its files together.
    pub fn bytes(&self) -> u64 {
        let sizes = self
            .entries
            .values()
            .map(|it| if let Entry::File { size, .. } = it { *size } else { 0 });
        sizes.fold(0, u64::saturating_add)
    }

    /// Each entry's parent must be a folder of the listing, so that unpacking never follows a link.
    pub(super) fn check(&self) -> Result<(), ArchiveError> {
        check_size(self.entries.len(), self.bytes())?;
        let is_sound = |path: &String| {
            let (parent, name) = path
                .rsplit_once('/')
                .map_or((None, path.as_str()), |(parent, name)| (Some(parent), name));
            !matches!(name, "" | "." | "..")
                && !name.contains('\0')
                && path.len() <= MAX_PATH_BYTES
                && parent.is_none_or(|it| self.entries.get(it) == Some(&Entry::Folder))
        };
        match self.entries.keys().find(|path| !is_sound(path)) {
            Some(path) => Err(ArchiveError(format!(
                "the archive cannot hold the path {:?}",
                excerpt(path, 200)
            ))),
            None => Ok(()),
        }
    }
}

pub(super) fn check_size(entries: usize, bytes: u64) -> Result<(), ArchiveError> {
    match entries <= MAX_ENTRIES && bytes <= MAX_BYTES {
        true => Ok(()),
        false => Err(ArchiveError(format!(
            "it has over {MAX_ENTRIES} files or {} GiB: leave some out",
            MAX_BYTES >> 30
        ))),
    }
}
