//! P-256 keys, for workloads and for the broker's signatures.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    UnparsedPublicKey,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64URL, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{Bytes, Digest};

#[derive(Debug, thiserror::Error)]
#[error("a signing key could not be made, read or used")]
pub struct KeyError;

pub struct SigningKey(EcdsaKeyPair);

impl SigningKey {
    pub fn generate() -> Result<Self, KeyError> {
        EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map(Self).map_err(|_| KeyError)
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self, KeyError> {
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der);
        pair.map(Self).map_err(|_| KeyError)
    }

    pub fn to_pkcs8(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let document = self.0.to_pkcs8v1().map_err(|_| KeyError)?;
        Ok(Zeroizing::new(document.as_ref().to_vec()))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(Bytes(self.0.public_key().as_ref().to_vec()))
    }

    /// An ES256 signature: r and s, 32 bytes each.
    pub fn sign(&self, message: &[u8]) -> Result<Bytes, KeyError> {
        let signature = self.0.sign(&SystemRandom::new(), message).map_err(|_| KeyError)?;
        Ok(Bytes(signature.as_ref().to_vec()))
    }
}

/// An uncompressed point. Only that form is read, so that a key has one hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct PublicKey(Bytes);

impl PublicKey {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn coordinates(&self) -> (String, String) {
        let (x, y) =
            self.0.get(1..).and_then(|point| point.split_at_checked(32)).unwrap_or_default();
        (BASE64URL.encode(x), BASE64URL.encode(y))
    }

    /// The hash that names the key, and so the workload that holds it.
    pub fn id(&self) -> Digest {
        Digest::of(self.as_bytes())
    }

    /// RFC 7638's thumbprint, which fixes this spelling.
    pub fn thumbprint(&self) -> String {
        let (x, y) = self.coordinates();
        let members = format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#);
        BASE64URL.encode(Digest::of(members).as_bytes())
    }

    /// This key, under its thumbprint.
    pub fn jwk(&self) -> Value {
        let (x, y) = self.coordinates();
        json!({
            "kty": "EC", "crv": "P-256", "x": x, "y": y, "kid": self.thumbprint(), "alg": "ES256", "use": "sig",
        })
    }

    pub fn jwks(&self) -> Value {
        json!({"keys": [self.jwk()]})
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.as_bytes());
        key.verify(message, signature).is_ok()
    }
}

impl TryFrom<Bytes> for PublicKey {
    type Error = KeyError;

    fn try_from(point: Bytes) -> Result<Self, KeyError> {
        (point.len() == 65 && point.first() == Some(&4)).then_some(Self(point)).ok_or(KeyError)
    }
}
