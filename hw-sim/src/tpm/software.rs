//! A TPM inside this process. It quotes and activates, and does nothing else.

use aws_lc_rs::agreement::{self, ECDH_P384, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::cipher::{DecryptingKey, DecryptionContext};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeyPair;
use aws_lc_rs::signature::RSA_PKCS1_SHA256;
use rsa::RsaPrivateKey;
use rsa::pkcs8::DecodePrivateKey;
use rsa::traits::PublicKeyParts;
use surety_attestation::Digest;
use surety_attestation::tpm::{Challenge, CredentialKeys, Hash};

use super::boot::{Boot, SHA256};
use super::wire::{SELECTION, Template, sized, split_sized};
use crate::error::Failure;
use crate::keys::Keys;

pub(crate) struct SoftwareTpm {
    key: KeyPair,
    endorsement: PrivateKey,
    pub(super) key_area: Vec<u8>,
    pub(super) endorsement_area: Vec<u8>,
}

impl SoftwareTpm {
    pub(super) fn new(keys: &Keys, restricted: bool) -> Result<Self, Failure> {
        let pkcs8 = keys.rsa("AK")?;
        let key = KeyPair::from_pkcs8(&pkcs8)?;
        let modulus = RsaPrivateKey::from_pkcs8_der(&pkcs8)?.n().to_bytes_be();
        let endorsement = PrivateKey::from_private_key(&ECDH_P384, &keys.bytes::<48>("EK"))?;
        let point: Vec<u8> = coordinates(&endorsement)?.chunks(48).flat_map(sized).collect();
        Ok(Self {
            key_area: Template::RsaAttestation { restricted }.with(&sized(&modulus))?,
            endorsement_area: Template::EccEndorsement.with(&point)?,
            key,
            endorsement,
        })
    }

    pub(super) fn quote(&self, nonce: &[u8], boot: &Boot) -> Result<(Vec<u8>, Vec<u8>), Failure> {
        // The clock, its two counters and `safe`; then the firmware's version.
        let clock = [[0; 16].as_slice(), &[1], &[0; 8]].concat();
        let digest = sized(Digest::of(boot.pcrs().concat()).as_bytes());
        let quote = [
            b"\xffTCG\x80\x18".as_slice(),
            &sized(&self.name()),
            &sized(nonce),
            &clock,
            &SELECTION,
            &digest,
        ]
        .concat();
        let signature = self.sign(&quote)?;
        Ok((quote, signature))
    }

    /// A `TPMT_SIGNATURE` with RSASSA and SHA-256.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature)?;
        Ok([[0x00, 0x14].as_slice(), &SHA256.to_be_bytes(), &sized(&signature)].concat())
    }

    pub(super) fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>, Failure> {
        let (x, rest) = split_sized(&challenge.secret)?;
        let peer = UnparsedPublicKey::new(&ECDH_P384, [&[4], x, split_sized(rest)?.0].concat());
        let own = coordinates(&self.endorsement)?;
        let seed = agreement::agree(&self.endorsement, peer, Unspecified, |shared| {
            CredentialKeys::seed_from_agreement(
                Hash::Sha384,
                shared,
                x,
                own.get(..48).unwrap_or_default(),
            )
        })?;
        let keys = CredentialKeys::derive(Hash::Sha384, 32, &seed, &self.name())?;
        let (integrity, encrypted) = split_sized(&challenge.credential)?;
        hmac::verify(&keys.integrity, &[encrypted, &self.name()].concat(), integrity)
            .map_err(|_| "the credential is for other keys")?;
        let mut opened = encrypted.to_vec();
        DecryptingKey::cfb128(keys.cipher)?
            .decrypt(&mut opened, DecryptionContext::Iv128([0; 16].into()))?;
        Ok(split_sized(&opened)?.0.to_vec())
    }

    fn name(&self) -> Vec<u8> {
        [SHA256.to_be_bytes().as_slice(), Digest::of(&self.key_area).as_bytes()].concat()
    }
}

fn coordinates(key: &PrivateKey) -> Result<Vec<u8>, Unspecified> {
    Ok(key.compute_public_key()?.as_ref().iter().skip(1).copied().collect())
}
