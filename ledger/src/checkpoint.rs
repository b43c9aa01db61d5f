//! The log's key, and what it signs: C2SP checkpoints, and receipts.

use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{Note, Signature, StandardVerifier, Verifier, VerifierList};
use surety_protocol::key::KeyError;
use surety_protocol::{Code, Digest, Refusal, TenantId};

use crate::tree::{Frontier, Hash};

const ED25519: u8 = 1;

/// One key signs every tenant's log, under a name for each.
pub struct LogSigner(Ed25519KeyPair);

/// One tenant's log, as verifiers know it.
#[derive(Clone)]
pub struct LogKey(String, StandardVerifier);

/// A tree that the log's key has signed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    pub size: u64,
    pub root: Hash,
}

impl LogSigner {
    pub fn from_seed(seed: &[u8]) -> Result<Self, KeyError> {
        Ed25519KeyPair::from_seed_unchecked(seed).map(Self).map_err(|_| KeyError)
    }

    pub fn key(&self, tenant: &TenantId) -> String {
        let origin = self.origin(tenant);
        format!(
            "{origin}+{:08x}+{}",
            signed_note::key_id(&origin, &self.public()),
            BASE64_STANDARD.encode(self.public())
        )
    }

    pub fn checkpoint(&self, tenant: &TenantId, tree: &Frontier) -> Result<String, KeyError> {
        let checkpoint =
            tlog_tiles::Checkpoint::new(&self.origin(tenant), tree.size(), tree.root(), "");
        self.sign(tenant, &checkpoint.map_err(|_| KeyError)?.to_bytes())
    }

    pub(crate) fn sign(&self, tenant: &TenantId, text: &[u8]) -> Result<String, KeyError> {
        let origin = self.origin(tenant);
        let id = signed_note::key_id(&origin, &self.public());
        let note = Signature::new(origin, id, self.0.sign(text).as_ref().to_vec())
            .and_then(|signature| Note::new(text, &[signature]));
        String::from_utf8(note.map_err(|_| KeyError)?.to_bytes()).map_err(|_| KeyError)
    }

    /// From no setting, so that it never changes.
    fn origin(&self, tenant: &TenantId) -> String {
        format!("surety/{:.16}/{tenant}", Digest::of(self.public()).to_hex())
    }

    fn public(&self) -> Vec<u8> {
        [&[ED25519], self.0.public_key().as_ref()].concat()
    }
}

impl FromStr for LogKey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let wrong = |_| {
            Refusal::new(
                Code::InvalidRequest,
                "this is not a log's key: give what `surety audit key` prints, or a file that holds it",
            )
        };
        let verifier = StandardVerifier::new(text.trim()).map_err(wrong)?;
        Ok(Self(verifier.name().to_owned(), verifier))
    }
}

impl LogKey {
    pub fn origin(&self) -> &str {
        &self.0
    }

    pub fn checkpoint(&self, note: &str) -> Result<Checkpoint, Refusal> {
        let parsed =
            self.open(note).and_then(|text| tlog_tiles::Checkpoint::from_bytes(&text).ok());
        match parsed.filter(|it| it.origin() == self.origin()) {
            Some(it) => Ok(Checkpoint { size: it.size(), root: *it.hash() }),
            None => Err(Refusal::new(
                Code::BadSignature,
                "this key did not sign the checkpoint: it was changed, or is another log's",
            )),
        }
    }

    /// The text of a note that this key has signed.
    pub(crate) fn open(&self, note: &str) -> Option<Vec<u8>> {
        let note = Note::from_bytes(note.as_bytes()).ok()?;
        note.verify(&VerifierList::new(vec![Box::new(self.1.clone())])).ok()?;
        Some(note.text().to_vec())
    }
}
