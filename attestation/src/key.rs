//! Public keys of chips, TPMs and certificate authorities.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{self as lc, RsaPublicKeyComponents, UnparsedPublicKey};
use rsa::sha2::{Sha256, Sha384, Sha512};
use surety_base::{Digest, Refusal};
use x509_parser::asn1_rs::FromDer;
use x509_parser::public_key::RSAPublicKey;
use x509_parser::x509::SubjectPublicKeyInfo;

use crate::check::{malformed, unsupported};
use crate::tpm::Hash;

const RSA: &str = "1.2.840.113549.1.1.1";
/// What some EK certificates call an RSA key.
const RSA_OAEP: &str = "1.2.840.113549.1.1.7";
const EC: &str = "1.2.840.10045.2.1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PublicKey {
    /// With no leading zeros.
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    /// An uncompressed point.
    Ec { curve: Curve, point: Vec<u8> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Rsassa,
    RsaPss,
    /// With the signature in DER.
    Ecdsa,
}

impl Curve {
    pub(crate) fn coordinate_length(self) -> usize {
        match self {
            Self::P256 => 32,
            Self::P384 => 48,
            Self::P521 => 66,
        }
    }

    pub(crate) fn agreement(self) -> &'static aws_lc_rs::agreement::Algorithm {
        match self {
            Self::P256 => &aws_lc_rs::agreement::ECDH_P256,
            Self::P384 => &aws_lc_rs::agreement::ECDH_P384,
            Self::P521 => &aws_lc_rs::agreement::ECDH_P521,
        }
    }
}

impl PublicKey {
    pub(crate) fn rsa(modulus: &[u8], exponent: &[u8]) -> Self {
        Self::Rsa { modulus: trimmed(modulus).to_vec(), exponent: trimmed(exponent).to_vec() }
    }

    /// TPMs may drop a coordinate's leading zeros.
    pub(crate) fn ec(curve: Curve, x: &[u8], y: &[u8]) -> Self {
        let mut point = vec![4];
        for coordinate in [trimmed(x), trimmed(y)] {
            point.resize(
                point.len() + curve.coordinate_length().saturating_sub(coordinate.len()),
                0,
            );
            point.extend(coordinate);
        }
        Self::Ec { curve, point }
    }

    pub(crate) fn from_spki(info: &SubjectPublicKeyInfo) -> Result<Self, Refusal> {
        let key = &*info.subject_public_key.data;
        let curve = info.algorithm.parameters.as_ref().and_then(|curve| curve.as_oid().ok());
        let ec = |curve| Ok(Self::Ec { curve, point: key.to_vec() });
        match (
            info.algorithm.algorithm.to_id_string().as_str(),
            curve.map(|id| id.to_id_string()).as_deref(),
        ) {
            (RSA | RSA_OAEP, _) => Self::from_pkcs1(key),
            (EC, Some("1.2.840.10045.3.1.7")) => ec(Curve::P256),
            (EC, Some("1.3.132.0.34")) => ec(Curve::P384),
            (EC, Some("1.3.132.0.35")) => ec(Curve::P521),
            _ => Err(unsupported("the key is not RSA, P-256, P-384 or P-521")),
        }
    }

    pub(crate) fn from_pkcs1(der: &[u8]) -> Result<Self, Refusal> {
        let (_, key) =
            RSAPublicKey::from_der(der).map_err(|_| malformed("an RSA key cannot be read"))?;
        Ok(Self::rsa(key.modulus, key.exponent))
    }

    /// The SHA-256 of its DER SubjectPublicKeyInfo, by which profiles pin it.
    pub(crate) fn id(&self) -> Result<Digest, Refusal> {
        self.to_spki().map(Digest::of)
    }

    pub(crate) fn to_spki(&self) -> Result<Vec<u8>, Refusal> {
        let der = match self {
            Self::Rsa { modulus, exponent } => {
                RsaPublicKeyComponents { n: modulus, e: exponent }.as_der().ok()
            }
            Self::Ec { curve, point } => {
                let parsed = ecdsa(*curve, Hash::Sha512)
                    .and_then(|algorithm| lc::ParsedPublicKey::new(algorithm, point).ok());
                parsed.and_then(|key| key.as_der().ok())
            }
        };
        der.map(|der| der.as_ref().to_vec())
            .ok_or_else(|| malformed("a public key is not a valid key"))
    }

    pub(crate) fn verifies(
        &self,
        scheme: Scheme,
        hash: Hash,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        match (self, scheme) {
            (Self::Ec { curve, point }, Scheme::Ecdsa) => {
                ecdsa(*curve, hash).is_some_and(|algorithm| {
                    UnparsedPublicKey::new(algorithm, point).verify(message, signature).is_ok()
                })
            }
            (Self::Rsa { modulus, exponent }, _) => {
                rsa_parameters(scheme, hash).is_some_and(|parameters| {
                    RsaPublicKeyComponents { n: modulus, e: exponent }
                        .verify(parameters, message, signature)
                        .is_ok()
                })
            }
            _ => false,
        }
    }

    /// For an ECDSA signature that is its two numbers side by side, each as long as a coordinate.
    pub(crate) fn verifies_fixed(&self, hash: Hash, message: &[u8], signature: &[u8]) -> bool {
        let Self::Ec { curve, .. } = self else { return false };
        signature.split_at_checked(curve.coordinate_length()).is_some_and(|(r, s)| {
            r.len() == s.len()
                && self.verifies(Scheme::Ecdsa, hash, message, &ecdsa_signature(r, s))
        })
    }

    /// Older TPMs salt RSA-PSS with as many bytes as fit, which AWS-LC does not accept.
    pub(crate) fn verifies_with_longest_salt(
        &self,
        hash: Hash,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let Self::Rsa { modulus, exponent } = self else { return false };
        let Some(salt) =
            modulus.len().checked_sub(hash.length() + 2).filter(|_| modulus.len() >= 256)
        else {
            return false;
        };
        let padding = match hash {
            Hash::Sha1 => return false,
            Hash::Sha256 => rsa::Pss::new_with_salt::<Sha256>(salt),
            Hash::Sha384 => rsa::Pss::new_with_salt::<Sha384>(salt),
            Hash::Sha512 => rsa::Pss::new_with_salt::<Sha512>(salt),
        };
        let [modulus, exponent] =
            [modulus, exponent].map(|number| rsa::BigUint::from_bytes_be(number));
        rsa::RsaPublicKey::new(modulus, exponent)
            .and_then(|key| key.verify(padding, &hash.of(message), signature))
            .is_ok()
    }
}

/// The DER form of an ECDSA signature's two big-endian numbers.
pub(crate) fn ecdsa_signature(r: &[u8], s: &[u8]) -> Vec<u8> {
    use rsa::pkcs1::der::{Encode, asn1::UintRef};
    let encoded = || [UintRef::new(r)?, UintRef::new(s)?].to_der();
    encoded().unwrap_or_default()
}

fn ecdsa(curve: Curve, hash: Hash) -> Option<&'static lc::EcdsaVerificationAlgorithm> {
    Some(match (curve, hash) {
        (Curve::P256, Hash::Sha1) => &lc::ECDSA_P256_SHA1_ASN1,
        (Curve::P256, Hash::Sha256) => &lc::ECDSA_P256_SHA256_ASN1,
        (Curve::P256, Hash::Sha384) => &lc::ECDSA_P256_SHA384_ASN1,
        (Curve::P256, Hash::Sha512) => &lc::ECDSA_P256_SHA512_ASN1,
        (Curve::P384, Hash::Sha256) => &lc::ECDSA_P384_SHA256_ASN1,
        (Curve::P384, Hash::Sha384) => &lc::ECDSA_P384_SHA384_ASN1,
        (Curve::P384, Hash::Sha512) => &lc::ECDSA_P384_SHA512_ASN1,
        (Curve::P521, Hash::Sha256) => &lc::ECDSA_P521_SHA256_ASN1,
        (Curve::P521, Hash::Sha384) => &lc::ECDSA_P521_SHA384_ASN1,
        (Curve::P521, Hash::Sha512) => &lc::ECDSA_P521_SHA512_ASN1,
        _ => return None,
    })
}

fn rsa_parameters(scheme: Scheme, hash: Hash) -> Option<&'static lc::RsaParameters> {
    Some(match (scheme, hash) {
        (Scheme::Rsassa, Hash::Sha1) => &lc::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
        (Scheme::Rsassa, Hash::Sha256) => &lc::RSA_PKCS1_2048_8192_SHA256,
        (Scheme::Rsassa, Hash::Sha384) => &lc::RSA_PKCS1_2048_8192_SHA384,
        (Scheme::Rsassa, Hash::Sha512) => &lc::RSA_PKCS1_2048_8192_SHA512,
        (Scheme::RsaPss, Hash::Sha256) => &lc::RSA_PSS_2048_8192_SHA256,
        (Scheme::RsaPss, Hash::Sha384) => &lc::RSA_PSS_2048_8192_SHA384,
        (Scheme::RsaPss, Hash::Sha512) => &lc::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

fn trimmed(number: &[u8]) -> &[u8] {
    number.get(number.iter().take_while(|byte| **byte == 0).count()..).unwrap_or_default()
}
