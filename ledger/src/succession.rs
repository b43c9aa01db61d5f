//! How each of the log's keys vouches for the next, so that a verifier who has pinned one can follow every later rotation.
//!
//! A checkpoint carries the whole succession as one more signature line, which other readers of signed notes pass over.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};

/// How the checkpoint's line that lists the log's keys begins.
pub(crate) const LINE_START: &str = "— surety-log-keys ";
/// Where a signature has its key's id.
const NO_KEY_ID: [u8; 4] = [0; 4];
/// A public key, and its predecessor's signature of it.
const LINK_BYTES: usize = 32 + 64;

pub(crate) type PublicKey = [u8; 32];

#[derive(Clone, Default)]
pub(crate) struct Succession(Vec<[u8; LINK_BYTES]>);

/// Two lines, so that no checkpoint can be taken for it.
fn statement(next: &[u8]) -> String {
    format!("surety log key v1\n{}\n", BASE64_STANDARD.encode(next))
}

/// For a witness, which has no use for the line and may limit the size of a request.
pub fn without_succession(checkpoint: &str) -> String {
    checkpoint.split_inclusive('\n').filter(|line| !line.starts_with(LINE_START)).collect()
}

impl Succession {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (links, []) = bytes.as_chunks() else { return None };
        Some(Self(links.to_vec()))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }

    /// Empty for a checkpoint of the first key.
    pub(crate) fn in_note(note: &str) -> Option<Self> {
        match note.lines().find_map(|line| line.strip_prefix(LINE_START)) {
            Some(line) => {
                Self::from_bytes(BASE64_STANDARD.decode(line).ok()?.strip_prefix(&NO_KEY_ID)?)
            }
            None => Some(Self::default()),
        }
    }

    pub(crate) fn line(&self) -> String {
        match self.as_bytes() {
            [] => String::new(),
            links => {
                format!("{LINE_START}{}\n", BASE64_STANDARD.encode([&NO_KEY_ID, links].concat()))
            }
        }
    }

    pub(crate) fn extended(&self, current: &Ed25519KeyPair, next: &PublicKey) -> Option<Self> {
        Self::from_bytes(
            &[self.as_bytes(), next, current.sign(statement(next).as_bytes()).as_ref()].concat(),
        )
    }

    pub(crate) fn contains(&self, key: &PublicKey) -> bool {
        self.0.iter().any(|link| link.starts_with(key))
    }

    /// The last key, if it is `pinned` or that leads to it.
    pub(crate) fn follow(&self, pinned: &PublicKey) -> Option<PublicKey> {
        let start = self.0.iter().rposition(|link| link.starts_with(pinned)).map_or(0, |at| at + 1);
        self.0.iter().skip(start).try_fold(*pinned, |key, link| {
            let (next, signature) = link.split_first_chunk()?;
            let verdict =
                UnparsedPublicKey::new(&ED25519, key).verify(statement(next).as_bytes(), signature);
            verdict.ok().map(|()| *next)
        })
    }
}
