//! Encryption at rest. The master key wraps the root keys. The first root key gives the wrapping key, which wraps the
//! broker's signing keys and one key for each run and each person.
//!
//! Each later root key begins a generation. In it, a value is sealed under the HMAC of its own key with that root key,
//! so whoever has taken a run's key from an old backup cannot read what the run stores afterwards.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surety_base::{Digest, random};
use zeroize::Zeroizing;

use crate::generations::{Generation, Generations};
use crate::{StoreError, record};

/// The first byte of a sealed value. A 2 is followed by the generation, as a big-endian u16.
const OF_THE_FIRST_GENERATION: u8 = 1;
const OF_A_LATER_GENERATION: u8 = 2;
const UNREADABLE: StoreError = StoreError::Corrupt("an encrypted value");

/// Where a sealed value belongs. It is authenticated, so a value moved to another row will not open.
pub(crate) type Place<'a> = &'a [&'a str];

pub(crate) type KeyBytes = Zeroizing<[u8; 32]>;

#[derive(Clone)]
pub(crate) struct SealingKey {
    bytes: KeyBytes,
    /// `None` for a key that stays in the first generation.
    generations: Option<Arc<Generations>>,
}

/// A sealed value's generation, and the rest of it.
pub(crate) fn split_generation(sealed: &[u8]) -> Result<(Generation, &[u8]), StoreError> {
    match sealed {
        [OF_THE_FIRST_GENERATION, rest @ ..] => Ok((0, rest)),
        [OF_A_LATER_GENERATION, high, low, rest @ ..] => {
            Ok((u16::from_be_bytes([*high, *low]), rest))
        }
        _ => Err(UNREADABLE),
    }
}

impl SealingKey {
    pub(crate) fn fixed(bytes: KeyBytes) -> Self {
        Self { bytes, generations: None }
    }

    /// A new key, for this one to wrap.
    pub(crate) fn generate(&self) -> Self {
        Self { bytes: random::bytes().into(), generations: self.generations.clone() }
    }

    pub(crate) fn seal(&self, place: Place, plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let generation = self.generations.as_ref().map_or(0, |it| it.active());
        let [high, low] = generation.to_be_bytes();
        let header: &[u8] = match generation {
            0 => &[OF_THE_FIRST_GENERATION],
            _ => &[OF_A_LATER_GENERATION, high, low],
        };
        let (nonce, start) = (random::bytes::<NONCE_LEN>(), header.len() + NONCE_LEN);
        let mut sealed = Vec::with_capacity(start + plain.len() + MAX_TAG_LEN);
        let cipher = self.cipher(generation)?;
        [header, &nonce, plain].into_iter().for_each(|it| sealed.extend_from_slice(it));
        let (nonce, body) = (Nonce::assume_unique_for_key(nonce), sealed.split_at_mut(start).1);
        let tag = cipher.seal_in_place_separate_tag(nonce, aad(place), body);
        sealed.extend_from_slice(tag.map_err(|_| UNREADABLE)?.as_ref());
        Ok(sealed)
    }

    pub(crate) fn open(
        &self,
        place: Place,
        sealed: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        let (generation, rest) = split_generation(sealed)?;
        let (nonce, body) = rest.split_first_chunk().ok_or(UNREADABLE)?;
        let mut plain = Zeroizing::new(body.to_vec());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self.cipher(generation)?.open_in_place(nonce, aad(place), &mut plain);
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
        self.seal(place, key.bytes.as_slice())
    }

    pub(crate) fn unwrap_key(&self, place: Place, sealed: &[u8]) -> Result<Self, StoreError> {
        let key = self.open(place, sealed)?.as_slice().try_into().map_err(|_| UNREADABLE)?;
        Ok(Self { bytes: Zeroizing::new(key), generations: self.generations.clone() })
    }

    /// A value that only the key's holder can compute, and that tells nothing of the key. It is the same in every generation.
    pub(crate) fn derive(&self, label: &str) -> Digest {
        Digest::of(keyed(&self.bytes, label.as_bytes()).as_slice())
    }

    fn cipher(&self, generation: Generation) -> Result<LessSafeKey, StoreError> {
        let key = match (generation, &self.generations) {
            (0, _) => self.bytes.clone(),
            (_, Some(all)) => keyed(&*all.root_key(generation)?, self.bytes.as_slice()),
            (_, None) => return Err(UNREADABLE),
        };
        UnboundKey::new(&AES_256_GCM, key.as_slice()).map(LessSafeKey::new).map_err(|_| UNREADABLE)
    }
}

fn keyed(key: &[u8; 32], message: &[u8]) -> KeyBytes {
    let mut bytes = Zeroizing::new([0; 32]);
    bytes.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref());
    bytes
}

/// The keys that the root keys give.
pub(crate) struct Keyring {
    pub(crate) wrapping: SealingKey,
    /// For the epoch and the logs' heads. They hold no secret, and a broker must read them before it has the newest root key.
    pub(crate) vouching: SealingKey,
    pub(crate) generations: Arc<Generations>,
    /// It never changes, since the values that it has hashed are not stored.
    index: hmac::Key,
}

impl Keyring {
    pub(crate) fn derive(first_root: &[u8; 32]) -> Self {
        let (bytes, generations) =
            (keyed(first_root, b"surety wrapping key v1"), Arc::<Generations>::default());
        Self {
            vouching: SealingKey::fixed(bytes.clone()),
            wrapping: SealingKey { bytes, generations: Some(generations.clone()) },
            generations,
            index: hmac::Key::new(
                hmac::HMAC_SHA256,
                keyed(first_root, b"surety index key v1").as_slice(),
            ),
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
