use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64URL, Engine};
use serde_json::{Value, json};
use surety_attestation::ear::Ear;
use surety_protocol::Bytes;
use surety_protocol::key::SigningKey;
use surety_store::Store;

use crate::CredentialError;

const KEY: &str = "signing key";

/// An ES256 key that signs tokens and attestation results.
pub struct Signer {
    key: SigningKey,
    id: String,
}

impl Signer {
    /// Makes the broker's key, unless the store has one.
    pub async fn create(store: &Store) -> Result<(), CredentialError> {
        Ok(store.put_key_once(KEY, &SigningKey::generate()?.to_pkcs8()?).await?)
    }

    pub async fn load(store: &Store) -> Result<Self, CredentialError> {
        let key = SigningKey::from_pkcs8(&store.key(KEY).await?)?;
        Ok(Self { id: key.public().thumbprint(), key })
    }

    pub fn jwks(&self) -> Value {
        self.key.public().jwks()
    }

    pub fn sign_ear(&self, ear: &Ear) -> Result<Bytes, CredentialError> {
        let signed = ear.sign(&self.key, &self.id);
        signed.map(Bytes).map_err(|_| CredentialError::Encoding("an attestation result"))
    }

    /// A webhook's message. Its type keeps it from passing for an access token.
    pub fn sign_notice(&self, claims: &Value) -> Result<String, CredentialError> {
        self.sign("secevent+jwt", claims)
    }

    pub(crate) fn sign(&self, kind: &str, claims: &Value) -> Result<String, CredentialError> {
        let header = json!({"alg": "ES256", "typ": kind, "kid": self.id});
        let [header, claims] = [&header, claims].map(|part| BASE64URL.encode(part.to_string()));
        let signed = format!("{header}.{claims}");
        let signature = BASE64URL.encode(self.key.sign(signed.as_bytes())?.0);
        Ok(format!("{signed}.{signature}"))
    }
}
