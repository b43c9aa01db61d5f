//! Credential activation: proof that an attestation key lives in the same TPM as an endorsement key.

use aws_lc_rs::cipher::{AES_128, AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::kdf::{self, KbkdfCtrHmacAlgorithmId as Kbkdf, SskdfDigestAlgorithmId as Sskdf};
use aws_lc_rs::rsa::{self, OaepPublicEncryptingKey, PublicKeyComponents};
use aws_lc_rs::{agreement, constant_time, hmac};
use serde::{Deserialize, Serialize};
use surety_base::{Code, Digest, Refusal, random};

use super::{Hash, Key, Quote, sized};
use crate::Evidence;
use crate::check::{malformed, unsupported};
use crate::key::PublicKey;

const LABEL: &[u8] = b"IDENTITY\0";

/// What `TPM2_ActivateCredential` takes, without the outer sizes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Challenge {
    /// The contents of `TPM2B_ID_OBJECT`.
    #[serde(with = "hex")]
    pub credential: Vec<u8>,
    /// The contents of `TPM2B_ENCRYPTED_SECRET`.
    #[serde(with = "hex")]
    pub secret: Vec<u8>,
}

/// A challenge that awaits its answer.
pub struct Activation {
    answer: [u8; 32],
    keys: Activated,
}

/// Proof that a TPM which holds this endorsement key also holds this attestation key.
#[derive(Clone, Debug)]
pub struct Activated {
    endorsement_key: Digest,
    key_name: Vec<u8>,
}

impl Activated {
    pub(crate) fn is_for(&self, quote: &Quote) -> bool {
        quote.endorsement_key == Some(self.endorsement_key)
            && quote.key_name.as_ref() == Some(&self.key_name)
    }
}

impl Activation {
    /// `TPM2_MakeCredential` for the evidence's two keys.
    pub fn begin(evidence: &Evidence) -> Result<(Self, Challenge), Refusal> {
        let keys = evidence
            .tpm
            .as_ref()
            .and_then(|tpm| tpm.key.as_ref().zip(tpm.endorsement_key.as_ref()));
        let (key, endorsement) =
            keys.ok_or_else(|| malformed("the evidence has no attestation and endorsement key"))?;
        let (key, endorsement) = (Key::parse(key)?, Key::parse(endorsement)?);
        let (Some(area), Some(protector)) = (key.area, &endorsement.area) else {
            return Err(malformed("activation needs both keys as TPMT_PUBLIC"));
        };
        let answer = random::bytes();
        let make = || {
            let (seed, secret) = share_seed(&endorsement.public, protector.name_hash)?;
            let keys = CredentialKeys::derive(
                protector.name_hash,
                protector.aes_key_bytes.ok_or(Unspecified)?,
                &seed,
                &area.name,
            )?;
            let mut encrypted = sized(&answer);
            EncryptingKey::cfb128(keys.cipher)?
                .less_safe_encrypt(&mut encrypted, EncryptionContext::Iv128([0; 16].into()))?;
            let integrity =
                hmac::sign(&keys.integrity, &[encrypted.as_slice(), &area.name].concat());
            Ok(Challenge { credential: [sized(integrity.as_ref()), encrypted].concat(), secret })
        };
        let challenge = make().map_err(|_: Unspecified| {
            unsupported("the endorsement key is not a usable RSA or ECC key with AES and SHA-2")
        })?;
        Ok((
            Self {
                answer,
                keys: Activated { endorsement_key: endorsement.public.id()?, key_name: area.name },
            },
            challenge,
        ))
    }

    /// Checks what the TPM recovered.
    pub fn finish(self, answer: &[u8]) -> Result<Activated, Refusal> {
        let wrong =
            |_| Refusal::new(Code::UnprovenKey, "the TPM did not recover the activation's secret");
        constant_time::verify_slices_are_equal(&self.answer, answer)
            .map(|()| self.keys)
            .map_err(wrong)
    }
}

/// The keys that protect a credential. The simulator derives the same ones to open it.
pub struct CredentialKeys {
    pub cipher: UnboundCipherKey,
    pub integrity: hmac::Key,
}

impl CredentialKeys {
    pub fn derive(
        hash: Hash,
        aes_key_bytes: usize,
        seed: &[u8],
        name: &[u8],
    ) -> Result<Self, Unspecified> {
        let (kdf, mac) = match hash {
            Hash::Sha256 => (Kbkdf::Sha256, hmac::HMAC_SHA256),
            Hash::Sha384 => (Kbkdf::Sha384, hmac::HMAC_SHA384),
            Hash::Sha512 => (Kbkdf::Sha512, hmac::HMAC_SHA512),
            Hash::Sha1 => return Err(Unspecified),
        };
        // The specification's KDFa.
        let derive = |label: &[u8], context: &[u8], length: usize| {
            let (info, mut key) =
                ([label, context, &(length as u32 * 8).to_be_bytes()].concat(), vec![0; length]);
            kdf::kbkdf_ctr_hmac(
                kdf::get_kbkdf_ctr_hmac_algorithm(kdf).ok_or(Unspecified)?,
                seed,
                &info,
                &mut key,
            )
            .map(|()| key)
        };
        let aes = if aes_key_bytes == 16 { &AES_128 } else { &AES_256 };
        Ok(Self {
            cipher: UnboundCipherKey::new(aes, &derive(b"STORAGE\0", name, aes_key_bytes)?)?,
            integrity: hmac::Key::new(mac, &derive(b"INTEGRITY\0", &[], hash.length())?),
        })
    }

    /// The specification's KDFe, from an ECDH secret and the x coordinates of both keys.
    pub fn seed_from_agreement(
        hash: Hash,
        shared: &[u8],
        ephemeral_x: &[u8],
        endorsement_x: &[u8],
    ) -> Result<Vec<u8>, Unspecified> {
        let id = match hash {
            Hash::Sha256 => Sskdf::Sha256,
            Hash::Sha384 => Sskdf::Sha384,
            _ => Sskdf::Sha512,
        };
        let (info, mut seed) =
            ([LABEL, ephemeral_x, endorsement_x].concat(), vec![0; hash.length()]);
        kdf::sskdf_digest(
            kdf::get_sskdf_digest_algorithm(id).ok_or(Unspecified)?,
            shared,
            &info,
            &mut seed,
        )
        .map(|()| seed)
    }
}

/// A new seed, and the form of it that only the key's TPM can open.
fn share_seed(key: &PublicKey, hash: Hash) -> Result<(Vec<u8>, Vec<u8>), Unspecified> {
    match key {
        PublicKey::Rsa { modulus, exponent } => {
            let padding = match hash {
                Hash::Sha256 => &rsa::OAEP_SHA256_MGF1SHA256,
                Hash::Sha384 => &rsa::OAEP_SHA384_MGF1SHA384,
                _ => &rsa::OAEP_SHA512_MGF1SHA512,
            };
            let key = OaepPublicEncryptingKey::new(
                PublicKeyComponents { n: modulus, e: exponent }.try_into()?,
            )?;
            let seed: Vec<u8> = random::bytes::<64>().into_iter().take(hash.length()).collect();
            let secret = key
                .encrypt(padding, &seed, &mut vec![0; key.ciphertext_size()], Some(LABEL))?
                .to_vec();
            Ok((seed, secret))
        }
        PublicKey::Ec { curve, point } => {
            let coordinates = |point: &[u8]| {
                let halves = point
                    .get(1..)
                    .and_then(|both| both.split_at_checked(curve.coordinate_length()));
                halves.map(|(x, y)| (x.to_vec(), y.to_vec())).ok_or(Unspecified)
            };
            let ephemeral = agreement::PrivateKey::generate(curve.agreement())?;
            let ((x, y), (endorsement_x, _)) =
                (coordinates(ephemeral.compute_public_key()?.as_ref())?, coordinates(point)?);
            let peer = agreement::UnparsedPublicKey::new(curve.agreement(), point);
            let seed = agreement::agree(&ephemeral, peer, Unspecified, |shared| {
                CredentialKeys::seed_from_agreement(hash, shared, &x, &endorsement_x)
            })?;
            Ok((seed, [sized(&x), sized(&y)].concat()))
        }
    }
}
