//! The key that the operator keeps outside the database.

use futures_util::future::BoxFuture;
use surety_base::{Secret, random};
use zeroize::Zeroizing;

use crate::StoreError;
use crate::sealing::{KeyBytes, SealingKey};

const PLACE: [&str; 2] = ["key", "root"];

pub struct MasterKey(Kept);

enum Kept {
    Here(SealingKey),
    /// It encrypts a data key, which seals the root keys. Those may outgrow what a service takes.
    By(Box<dyn KeyService>),
}

pub type KeyReply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A token or a server that uses a key and never gives it out.
pub trait KeyService: Send + Sync {
    /// Starts all that it has wrapped, so that it is not asked to open another's. It starts with a letter.
    fn label(&self) -> &'static str;
    fn encrypt<'a>(&'a self, plain: &'a [u8]) -> KeyReply<'a, Vec<u8>>;
    /// Fails with [`StoreError::WrongMasterKey`] if another key made `ciphertext`.
    fn decrypt<'a>(&'a self, ciphertext: &'a [u8]) -> KeyReply<'a, Zeroizing<Vec<u8>>>;
}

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
        Some(Self(Kept::Here(SealingKey::fixed(key))))
    }

    pub fn kept_by(service: impl KeyService + 'static) -> Self {
        Self(Kept::By(Box::new(service)))
    }

    pub(crate) async fn wrap(&self, root_keys: &[KeyBytes]) -> Result<Vec<u8>, StoreError> {
        let plain =
            Zeroizing::new(root_keys.iter().map(|it| it.as_slice()).collect::<Vec<_>>().concat());
        let service = match &self.0 {
            Kept::Here(key) => return key.seal(&PLACE, &plain),
            Kept::By(service) => service,
        };
        let data_key = Zeroizing::new(random::bytes());
        let ciphertext = service.encrypt(data_key.as_slice()).await?;
        let length =
            u16::try_from(ciphertext.len()).map_err(|_| StoreError::Corrupt("a wrapped key"))?;
        let sealed = SealingKey::fixed(data_key).seal(&PLACE, &plain)?;
        let wrapped =
            [service.label().as_bytes(), &length.to_be_bytes(), &ciphertext, &sealed].concat();
        // A policy that lets the broker encrypt and not decrypt would otherwise lock the database for good.
        self.unwrap(&wrapped).await.map(|_| wrapped)
    }

    pub(crate) async fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<KeyBytes>, StoreError> {
        const WRONG: StoreError = StoreError::WrongMasterKey;
        let plain = match &self.0 {
            Kept::Here(key) => key.open(&PLACE, wrapped),
            Kept::By(service) => {
                let parts = wrapped.strip_prefix(service.label().as_bytes()).and_then(|rest| {
                    let (length, rest) = rest.split_first_chunk()?;
                    rest.split_at_checked(u16::from_be_bytes(*length).into())
                });
                let (ciphertext, sealed) = parts.ok_or(WRONG)?;
                let data_key = service.decrypt(ciphertext).await?.as_slice().try_into();
                SealingKey::fixed(Zeroizing::new(data_key.map_err(|_| WRONG)?)).open(&PLACE, sealed)
            }
        };
        Ok(plain.map_err(|_| WRONG)?.as_chunks().0.iter().copied().map(Zeroizing::new).collect())
    }
}
