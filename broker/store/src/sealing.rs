//! Encryption at rest. The master key wraps a root key, which wraps the
//! broker's signing keys and one key for each run and each person.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surety_base::{Digest, Secret, random};
use zeroize::Zeroizing;

use crate::{StoreError, record};

const FORMAT: u8 = 1;
const UNREADABLE: StoreError = StoreError::Corrupt("an encrypted value");

/// The key that the operator keeps outside the database.
pub struct MasterKey(pub(crate) SealingKey);

impl MasterKey {
    /// A new key, as the 64 hex digits to store.
    pub fn generate() -> Secret {
        Secret::new(hex::encode(Zeroizing::new(random::bytes::<32>()).as_slice()))
    }

    /// `None` unless `text` is 64 hex digits.
    pub fn parse(text: &Secret) -> Option<Self> {
        let mut key = Zeroizing::new([0; 32]);
        let digits = text.expose().trim_start_matches('\u{feff}').trim();
        hex::decode_to_slice(digits, key.as_mut_slice()).ok()?;
        Some(Self(SealingKey(key)))
    }
}

/// Where a sealed value belongs. It is authenticated, so a value moved to another row will not open.
pub(crate) type Place<'a> = &'a [&'a str];

#[derive(Clone)]
pub(crate) struct SealingKey(Zeroizing<[u8; 32]>);

impl SealingKey {
    pub(crate) fn generate() -> Self {
        Self(Zeroizing::new(random::bytes()))
    }

    pub(crate) fn seal(&self, place: Place, plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let nonce = random::bytes::<NONCE_LEN>();
        let mut sealed = Vec::with_capacity(1 + NONCE_LEN + plain.len() + MAX_TAG_LEN);
        [&[FORMAT], nonce.as_slice(), plain]
            .into_iter()
            .for_each(|it| sealed.extend_from_slice(it));
        let (nonce, body) =
            (Nonce::assume_unique_for_key(nonce), sealed.split_at_mut(1 + NONCE_LEN).1);
        let tag = self.cipher()?.seal_in_place_separate_tag(nonce, aad(place), body);
        sealed.extend_from_slice(tag.map_err(|_| UNREADABLE)?.as_ref());
        Ok(sealed)
    }

    pub(crate) fn open(
        &self,
        place: Place,
        sealed: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        let [FORMAT, rest @ ..] = sealed else { return Err(UNREADABLE) };
        let (nonce, body) = rest.split_first_chunk().ok_or(UNREADABLE)?;
        let mut plain = Zeroizing::new(body.to_vec());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self.cipher()?.open_in_place(nonce, aad(place), &mut plain);
        let length = opened.map_err(|_| UNREADABLE)?.len();
        plain.truncate(length);
        Ok(plain)
    }

    pub(crate) fn seal_record(
        &self,
        place: Place,
        value: &impl Serialize,
    ) -> Result<Vec<u8>, StoreError> {
        self.seal(place, &record::encode(value)?)
    }

    pub(crate) fn open_record<T: DeserializeOwned>(
        &self,
        place: Place,
        sealed: &[u8],
    ) -> Result<T, StoreError> {
        record::decode(&self.open(place, sealed)?)
    }

    pub(crate) fn wrap(&self, place: Place, key: &Self) -> Result<Vec<u8>, StoreError> {
        self.seal(place, key.0.as_slice())
    }

    pub(crate) fn unwrap_key(&self, place: Place, sealed: &[u8]) -> Result<Self, StoreError> {
        let key = self.open(place, sealed)?.as_slice().try_into().map_err(|_| UNREADABLE)?;
        Ok(Self(Zeroizing::new(key)))
    }

    /// A value that only the key's holder can compute, and that tells nothing of the key.
    pub(crate) fn derive(&self, label: &str) -> Digest {
        Digest::of(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, self.0.as_slice()),
            label.as_bytes(),
        ))
    }

    fn cipher(&self) -> Result<LessSafeKey, StoreError> {
        UnboundKey::new(&AES_256_GCM, self.0.as_slice())
            .map(LessSafeKey::new)
            .map_err(|_| UNREADABLE)
    }
}

/// The two keys derived from the root key.
pub(crate) struct Keyring {
    pub(crate) wrapping: SealingKey,
    index: hmac::Key,
}

impl Keyring {
    pub(crate) fn derive(root: &SealingKey) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, root.0.as_slice());
        let mut wrapping = Zeroizing::new([0; 32]);
        wrapping.copy_from_slice(hmac::sign(&root, b"surety wrapping key v1").as_ref());
        let index = hmac::sign(&root, b"surety index key v1");
        Self {
            wrapping: SealingKey(wrapping),
            index: hmac::Key::new(hmac::HMAC_SHA256, index.as_ref()),
        }
    }

    /// Lets a row be found by a value that the database never holds.
    pub(crate) fn keyed_hash(&self, fields: &[&str]) -> String {
        hex::encode(self.keyed_bytes(fields))
    }

    pub(crate) fn keyed_bytes(&self, fields: &[&str]) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(hmac::sign(&self.index, joined(fields).as_bytes()).as_ref());
        bytes
    }
}

fn aad(place: Place) -> Aad<[u8; 32]> {
    Aad::from(*joined(place).as_bytes())
}

fn joined(fields: &[&str]) -> Digest {
    Digest::of_fields(&fields.iter().map(|field| field.as_bytes()).collect::<Vec<_>>())
}
