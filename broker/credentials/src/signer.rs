use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64URL, Engine};
use serde_json::{Value, json};
use surety_attestation::ear::Ear;
use surety_protocol::key::SigningKey;
use surety_protocol::{Bytes, Digest, Secret};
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
        Ok(Self::new(SigningKey::from_pkcs8(&store.key(KEY).await?)?))
    }

    fn new(key: SigningKey) -> Self {
        let (x, y) = coordinates(&key);
        // RFC 7638's thumbprint, which fixes this spelling.
        let members = format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#);
        Self { key, id: BASE64URL.encode(Digest::of(members).as_bytes()) }
    }

    pub fn jwks(&self) -> Value {
        let (x, y) = coordinates(&self.key);
        let key = json!({
            "kty": "EC", "crv": "P-256", "x": x, "y": y, "kid": self.id, "alg": "ES256", "use": "sig",
        });
        json!({"keys": [key]})
    }

    pub fn sign_ear(&self, ear: &Ear) -> Result<Bytes, CredentialError> {
        let signed = ear.sign(&self.key, &self.id);
        signed.map(Bytes).map_err(|_| CredentialError::Encoding("an attestation result"))
    }

    pub(crate) fn sign_access_token(&self, claims: &Value) -> Result<Secret, CredentialError> {
        let header = json!({"alg": "ES256", "typ": "at+jwt", "kid": self.id});
        let [header, claims] = [&header, claims].map(|part| BASE64URL.encode(part.to_string()));
        let signed = format!("{header}.{claims}");
        let signature = BASE64URL.encode(self.key.sign(signed.as_bytes())?.0);
        Ok(Secret::new(format!("{signed}.{signature}")))
    }
}

fn coordinates(key: &SigningKey) -> (String, String) {
    let public = key.public();
    let (x, y) = public.coordinates();
    (BASE64URL.encode(x), BASE64URL.encode(y))
}
