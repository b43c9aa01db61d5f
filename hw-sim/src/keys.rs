//! A simulated machine's secrets. They come from a seed, and may be kept in a state folder.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA512, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;
use rsa::RsaPrivateKey;
use rsa::pkcs8::EncodePrivateKey;
use surety_attestation::Digest;

use crate::SimulatorError;
use crate::error::Failure;

pub(crate) struct Keys {
    seed: Vec<u8>,
    /// Whether the caller chose the seed, so that even RSA keys must follow from it.
    reproducible: bool,
    folder: Option<PathBuf>,
}

impl Keys {
    pub(crate) fn new(seed: Option<u64>, state: Option<&Path>) -> Result<Self, Failure> {
        let folder = state.map(|state| {
            state.join(seed.map_or("keys-v1".to_owned(), |seed| format!("keys-v1-{seed}")))
        });
        let mut keys = Self { seed: Vec::new(), reproducible: seed.is_some(), folder };
        keys.seed = keys.kept("seed", || {
            let mut random = vec![0; 32];
            aws_lc_rs::rand::fill(&mut random)?;
            Ok(seed.map_or(random, |seed| seed.to_be_bytes().to_vec()))
        })?;
        Ok(keys)
    }

    pub(crate) fn bytes<const N: usize>(&self, label: &str) -> [u8; N] {
        const { assert!(N <= 64) };
        let mut bytes = [0; N];
        let hash = digest(&SHA512, &[label.as_bytes(), b"\0", &self.seed].concat());
        bytes.iter_mut().zip(hash.as_ref()).for_each(|(byte, hashed)| *byte = *hashed);
        bytes
    }

    /// In PKCS #8. AMD's keys have 4,096 bits, which would take seconds to make.
    pub(crate) fn rsa(&self, label: &str) -> Result<Vec<u8>, Failure> {
        self.kept(label, || match self.reproducible {
            true => Ok(RsaPrivateKey::new(&mut generator(&self.bytes::<32>(label)), 2048)?
                .to_pkcs8_der()?
                .as_bytes()
                .to_vec()),
            // Much faster in a debug build, but it takes no seed.
            false => Ok(KeyPair::generate(KeySize::Rsa2048)?.as_der()?.as_ref().to_vec()),
        })
    }

    /// Of two processes that start together, one's file wins whole.
    fn kept(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<Vec<u8>, Failure>,
    ) -> Result<Vec<u8>, Failure> {
        let Some(folder) = &self.folder else { return make() };
        let path = folder.join(name);
        if !path.exists() {
            let contents = make()?;
            let save = || {
                std::fs::create_dir_all(folder)?;
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(&contents)?;
                match file.persist_noclobber(&path) {
                    Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => {
                        Err(refused.error)
                    }
                    _ => Ok(()),
                }
            };
            save().map_err(SimulatorError::file(&path))?;
        }
        Ok(std::fs::read(&path).map_err(SimulatorError::file(&path))?)
    }
}

pub(crate) fn generator(seed: &[u8]) -> ChaCha20Rng {
    ChaCha20Rng::from_seed(*Digest::of(seed).as_bytes())
}
