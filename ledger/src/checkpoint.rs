//! The log's key, and what it signs: C2SP checkpoints, and receipts.
//!
//! A recovery may abandon entries that were signed. So it begins an epoch, which is part of
//! each log's origin, and the key never signs two histories under one name.

use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{Note, Signature, StandardVerifier, Verifier, VerifierList};
use surety_base::key::KeyError;
use surety_base::{Code, Digest, Refusal, TenantId, random};
use zeroize::Zeroizing;

use crate::succession::{PublicKey, Succession};
use crate::tree::{Frontier, Hash, TreeHead};

const ED25519: u8 = 1;

/// One key signs every tenant's log, under a name for each.
pub struct LogSigner {
    pair: Ed25519KeyPair,
    public: PublicKey,
    /// The logs are named after it, for good.
    first: PublicKey,
    /// The earliest that is not known to have leaked.
    to_pin: PublicKey,
    succession: Succession,
}

/// One tenant's log, as verifiers know it. It holds in every epoch, and for every later key.
#[derive(Clone)]
pub struct LogKey {
    /// In the first epoch.
    origin: String,
    public: PublicKey,
}

/// A tree that the log's key has signed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// 0 until the first recovery.
    pub epoch: u64,
    pub size: u64,
    pub root: Hash,
    /// `None` if its signature was not checked.
    signer: Option<PublicKey>,
}

impl Checkpoint {
    pub(crate) fn unverified(note: &str) -> Option<Self> {
        let (text, _) = note.split_once("\n\n")?;
        let parsed = tlog_tiles::Checkpoint::from_bytes(format!("{text}\n").as_bytes()).ok()?;
        let (_, epoch) = split_epoch(text.lines().next()?);
        Some(Self { epoch, size: parsed.size(), root: *parsed.hash(), signer: None })
    }

    pub fn tree(&self) -> TreeHead {
        TreeHead { size: self.size, root: self.root }
    }
}

impl LogSigner {
    /// `stored` is a seed of 32 bytes, or what [`Self::successor`] gave.
    pub fn from_stored(stored: &[u8]) -> Result<Self, KeyError> {
        let read = || {
            let (seed, history) = stored.split_first_chunk::<32>()?;
            let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
            let public = pair.public_key().as_ref().try_into().ok()?;
            let (first, rest) = history.split_first_chunk().unwrap_or((&public, history));
            let (to_pin, links) = rest.split_first_chunk().unwrap_or((&public, rest));
            Some(Self {
                first: *first,
                to_pin: *to_pin,
                succession: Succession::from_bytes(links)?,
                pair,
                public,
            })
        };
        read().ok_or(KeyError)
    }

    /// The next key, to store. If this one or an earlier one `has_leaked`, verifiers are told to pin the new one.
    pub fn successor(&self, has_leaked: bool) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let seed = Zeroizing::new(random::bytes::<32>());
        let next = Self::from_stored(seed.as_slice())?.public;
        let succession = self.succession.extended(&self.pair, &next).ok_or(KeyError)?;
        let to_pin = if has_leaked { next } else { self.to_pin };
        Ok([seed.as_slice(), &self.first, &to_pin, succession.as_bytes()].concat().into())
    }

    /// False for a checkpoint of a later key, which a restore has taken back.
    pub fn knows_the_key_of(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.signer.is_some_and(|key| key == self.first || self.succession.contains(&key))
    }

    /// What verifiers pin.
    pub fn key(&self, tenant: &TenantId, epoch: u64) -> String {
        verifier_key(&self.origin(tenant, epoch), &self.to_pin)
    }

    /// What signs now. A witness needs this one, since it follows no succession.
    pub fn current_key(&self, tenant: &TenantId, epoch: u64) -> String {
        verifier_key(&self.origin(tenant, epoch), &self.public)
    }

    /// It leads to every key that this log has had, or will have.
    pub(crate) fn first_key(&self, tenant: &TenantId) -> LogKey {
        LogKey { origin: self.origin(tenant, 0), public: self.first }
    }

    pub fn checkpoint(
        &self,
        tenant: &TenantId,
        epoch: u64,
        tree: &Frontier,
    ) -> Result<String, KeyError> {
        let origin = self.origin(tenant, epoch);
        let checkpoint = tlog_tiles::Checkpoint::new(&origin, tree.size(), tree.root(), "");
        let text = String::from_utf8(checkpoint.map_err(|_| KeyError)?.to_bytes())
            .map_err(|_| KeyError)?;
        // The signature is last, so that a reader of the witness file knows where the checkpoint ends.
        Ok(format!("{text}\n{}{}", self.succession.line(), self.signature_line(&origin, &text)))
    }

    pub(crate) fn signature_line(&self, name: &str, text: &str) -> String {
        let id = signed_note::key_id(name, &typed(&self.public)).to_be_bytes();
        let signature = [&id, self.pair.sign(text.as_bytes()).as_ref()].concat();
        format!("— {name} {}\n", BASE64_STANDARD.encode(signature))
    }

    /// From no setting, so that it never changes.
    pub(crate) fn prefix(&self) -> String {
        format!("surety/{:.16}/", Digest::of(typed(&self.first)).to_hex())
    }

    pub(crate) fn origin(&self, tenant: &TenantId, epoch: u64) -> String {
        let first = format!("{}{tenant}", self.prefix());
        if epoch == 0 { first } else { format!("{first}/{epoch}") }
    }
}

/// The log that an origin names, and its epoch.
pub(crate) fn split_epoch(origin: &str) -> (&str, u64) {
    let later = origin.rsplit_once('/').filter(|(log, _)| log.matches('/').count() == 2);
    later.and_then(|(log, epoch)| Some((log, epoch.parse().ok()?))).unwrap_or((origin, 0))
}

fn typed(public: &PublicKey) -> Vec<u8> {
    [&[ED25519], public.as_slice()].concat()
}

fn verifier_key(origin: &str, public: &PublicKey) -> String {
    let public = typed(public);
    format!(
        "{origin}+{:08x}+{}",
        signed_note::key_id(origin, &public),
        BASE64_STANDARD.encode(public)
    )
}

impl FromStr for LogKey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let read = || {
            let verifier = StandardVerifier::new(text.trim()).ok()?;
            let public = BASE64_STANDARD.decode(text.trim().splitn(3, '+').last()?).ok()?;
            Some(Self {
                origin: split_epoch(verifier.name()).0.to_owned(),
                public: *public.last_chunk()?,
            })
        };
        read().ok_or_else(|| {
            Refusal::new(
                Code::InvalidRequest,
                "this is not a log's key: give what `surety audit key` prints, or a file that holds it",
            )
        })
    }
}

impl LogKey {
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn checkpoint(&self, note: &str) -> Result<Checkpoint, Refusal> {
        let read = || {
            let origin = note.lines().next()?;
            let signer = self.that_signs(note).filter(|_| split_epoch(origin).0 == self.origin)?;
            let text = String::from_utf8(signer.open_as(origin, note)?).ok()?;
            Some(Checkpoint {
                signer: Some(signer.public),
                ..Checkpoint::unverified(&(text + "\n"))?
            })
        };
        read().ok_or_else(|| {
            Refusal::new(
                Code::BadSignature,
                "this key did not sign the checkpoint: it was changed, is another log's, or is from before this key",
            )
        })
    }

    /// This key, or the later one that the checkpoint's succession leads to.
    pub(crate) fn that_signs(&self, checkpoint: &str) -> Option<Self> {
        let public = Succession::in_note(checkpoint)?.follow(&self.public)?;
        Some(Self { origin: self.origin.clone(), public })
    }

    /// Whether the checkpoint's signature line, which is its last, names this key or a later one.
    pub(crate) fn is_named_in(&self, checkpoint: &str) -> bool {
        let named = || {
            let signature = Signature::from_bytes(checkpoint.lines().last()?.as_bytes()).ok()?;
            let id =
                signed_note::key_id(signature.name(), &typed(&self.that_signs(checkpoint)?.public));
            Some(signature.id() == id)
        };
        named() == Some(true)
    }

    /// The text of a note that this key has signed under `name`.
    pub(crate) fn open_as(&self, name: &str, note: &str) -> Option<Vec<u8>> {
        let verifier = StandardVerifier::new(&verifier_key(name, &self.public)).ok()?;
        let note = Note::from_bytes(note.as_bytes()).ok()?;
        note.verify(&VerifierList::new(vec![Box::new(verifier)])).ok()?;
        Some(note.text().to_vec())
    }
}
