//! The simulated vendors' private keys. Each signs a message the same way every time, so the same keys give the same certificates.

use p256::ecdsa::signature::Signer as _;
use rsa::pkcs8::{DecodePrivateKey, EncodePublicKey};
use rsa::sha2::{Digest, Sha384};
use rsa::{Pss, RsaPrivateKey};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Any, Encode, Tag, TagNumber};
use x509_cert::spki::AlgorithmIdentifierOwned;

use crate::error::Failure;
use crate::keys::{Keys, generator};

const RSASSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const MGF1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.8");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const ECDSA_SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.2");
const ECDSA_SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.3");

/// AMD signs with RSA-PSS, Intel with P-256, and AWS with P-384.
pub(crate) enum Signer {
    Rsa(Box<RsaPrivateKey>),
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
}

pub(crate) type MakeSigner = fn(&Keys, &str) -> Result<Signer, Failure>;

impl Signer {
    pub(crate) fn rsa(keys: &Keys, label: &str) -> Result<Self, Failure> {
        Ok(Self::Rsa(RsaPrivateKey::from_pkcs8_der(&keys.rsa(label)?)?.into()))
    }

    pub(crate) fn p256(keys: &Keys, label: &str) -> Result<Self, Failure> {
        Ok(Self::P256(p256::ecdsa::SigningKey::from_slice(&keys.bytes::<32>(label))?))
    }

    pub(crate) fn p384(keys: &Keys, label: &str) -> Result<Self, Failure> {
        Ok(Self::P384(p384::ecdsa::SigningKey::from_slice(&keys.bytes::<48>(label))?))
    }

    /// A DER SubjectPublicKeyInfo.
    pub(crate) fn public_key(&self) -> Result<Vec<u8>, Failure> {
        let der = match self {
            Self::Rsa(key) => key.to_public_key().to_public_key_der(),
            Self::P256(key) => p256::PublicKey::from(key.verifying_key()).to_public_key_der(),
            Self::P384(key) => p384::PublicKey::from(key.verifying_key()).to_public_key_der(),
        };
        Ok(der?.into_vec())
    }

    pub(crate) fn algorithm(&self) -> Result<AlgorithmIdentifierOwned, Failure> {
        match self {
            Self::Rsa(_) => pss_with_sha384(),
            Self::P256(_) => Ok(AlgorithmIdentifierOwned { oid: ECDSA_SHA256, parameters: None }),
            Self::P384(_) => Ok(AlgorithmIdentifierOwned { oid: ECDSA_SHA384, parameters: None }),
        }
    }

    /// With ECDSA's two numbers side by side.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        Ok(match self {
            Self::Rsa(key) => {
                let hash = Sha384::digest(message);
                key.sign_with_rng(&mut generator(&hash), Pss::new::<Sha384>(), &hash)?
            }
            Self::P256(key) => p256::ecdsa::Signature::to_vec(&key.try_sign(message)?),
            Self::P384(key) => p384::ecdsa::Signature::to_vec(&key.try_sign(message)?),
        })
    }

    /// With ECDSA's two numbers in DER.
    pub(crate) fn sign_for_x509(&self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        let signature = self.sign(message)?;
        Ok(match self {
            Self::Rsa(_) => signature,
            Self::P256(_) => {
                p256::ecdsa::Signature::from_slice(&signature)?.to_der().as_bytes().to_vec()
            }
            Self::P384(_) => {
                p384::ecdsa::Signature::from_slice(&signature)?.to_der().as_bytes().to_vec()
            }
        })
    }
}

/// With the trailer field written out, as AMD does although DER would omit it.
fn pss_with_sha384() -> Result<AlgorithmIdentifierOwned, Failure> {
    let hash = AlgorithmIdentifierOwned { oid: SHA384, parameters: Some(Any::null()) };
    let mask = AlgorithmIdentifierOwned { oid: MGF1, parameters: Some(Any::encode_from(&hash)?) };
    let fields = [hash.to_der()?, mask.to_der()?, 48u8.to_der()?, 1u8.to_der()?];
    let mut parameters = Vec::new();
    for (number, field) in (0..).zip(fields) {
        let tag = Tag::ContextSpecific { constructed: true, number: TagNumber::new(number) };
        Any::new(tag, field)?.encode_to_vec(&mut parameters)?;
    }
    let parameters = Some(Any::new(Tag::Sequence, parameters)?);
    Ok(AlgorithmIdentifierOwned { oid: RSASSA_PSS, parameters })
}
