//! The keys that sign tokens and attestation results. A new generation is published before it signs.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair as RsaKey, KeySize};
use aws_lc_rs::signature::{
    KeyPair, RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, UnparsedPublicKey,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64URL, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use surety_attestation::ear::Ear;
use surety_base::key::SigningKey;
use surety_base::{Bytes, Carried, Digest, Secret, Timestamp};
use surety_project::provider::Algorithm;
use surety_store::{Change, KeyRecord, Store};
use zeroize::Zeroizing;

use crate::CredentialError;
use crate::error::Result;

const KEY: &str = "signing keys";
const FORMAT: u32 = 1;
/// Far longer than anything that a key signs is good for.
const PUBLISHED_AFTER_RETIREMENT: Duration = Duration::from_secs(86_400);
const UNUSABLE: CredentialError = CredentialError::Encoding("a signing key");

#[derive(Serialize, Deserialize)]
struct StoredKeys {
    format: u32,
    /// Oldest first.
    generations: Vec<StoredGeneration>,
}

#[derive(Serialize, Deserialize)]
struct StoredGeneration {
    signs_from: Timestamp,
    /// PKCS #8, in base64.
    es256: Carried,
    rs256: Carried,
}

struct Generation {
    es256: SigningKey,
    rs256: RsaKey,
    /// In that order.
    jwks: [Value; 2],
}

struct Keys {
    /// Names what they were read from, and which of them signs.
    source: (Digest, usize, usize),
    published: Vec<Arc<Generation>>,
    signing: Arc<Generation>,
}

pub struct Signer(RwLock<Arc<Keys>>);

/// A new generation that is not stored yet.
pub struct Rotation {
    read: KeyRecord,
    keys: StoredKeys,
    pub key_ids: Vec<String>,
    pub signs_from: Timestamp,
}

impl Signer {
    /// Makes the broker's keys, unless the store has them.
    pub async fn create(store: &Store) -> Result<()> {
        if store.key(KEY).await.is_ok() {
            return Ok(());
        }
        let keys = StoredKeys {
            format: FORMAT,
            generations: vec![StoredGeneration::generate(store.now().await?)?],
        };
        Ok(store.put_key_once(KEY, &keys.encode()?).await?)
    }

    pub async fn load(store: &Store) -> Result<Self> {
        Keys::read(store, None).await.map(RwLock::new).map(Self)
    }

    /// Takes up a rotation, and moves on to keys whose time has come.
    pub async fn reload(&self, store: &Store) -> Result<()> {
        let keys = Keys::read(store, Some(self.keys())).await?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
        Ok(())
    }

    pub fn jwks(&self) -> Value {
        let keys = self.keys();
        json!({"keys": keys.published.iter().flat_map(|generation| &generation.jwks).collect::<Vec<_>>()})
    }

    pub fn sign_ear(&self, ear: &Ear) -> Result<Bytes> {
        let key = &self.keys().signing.es256;
        let signed = ear.sign(key, &key.public().thumbprint());
        signed.map(Bytes).map_err(|_| CredentialError::Encoding("an attestation result"))
    }

    /// A webhook's message. Its type keeps it from passing for an access token.
    pub fn sign_webhook(&self, claims: &Value) -> Result<String> {
        self.sign(Algorithm::Es256, "secevent+jwt", claims)
    }

    /// A W3C Verifiable Credential, as VC-JOSE-COSE secures one. Its key is named within the issuer's DID document.
    pub fn sign_credential(&self, issuer: &str, credential: &Value) -> Result<String> {
        let header = |id: &str| json!({"alg": Algorithm::Es256, "typ": "vc+jwt", "cty": "vc", "kid": format!("{issuer}#{id}")});
        self.sign_under(Algorithm::Es256, header, credential)
    }

    /// The claims of a token that a published key signed, whether or not it is still good.
    pub fn signed_claims(&self, token: &Secret) -> Option<Value> {
        let (signed, signature) = token.expose().rsplit_once('.')?;
        let signature = BASE64URL.decode(signature).ok()?;
        let verifies = |keys: &Arc<Generation>| {
            let rsa = UnparsedPublicKey::new(
                &RSA_PKCS1_2048_8192_SHA256,
                keys.rs256.public_key().as_ref(),
            );
            keys.es256.public().verifies(signed.as_bytes(), &signature)
                || rsa.verify(signed.as_bytes(), &signature).is_ok()
        };
        let (_, claims) =
            signed.split_once('.').filter(|_| self.keys().published.iter().any(verifies))?;
        serde_json::from_slice(&BASE64URL.decode(claims).ok()?).ok()
    }

    pub(crate) fn sign(
        &self,
        algorithm: Algorithm,
        kind: &str,
        claims: &impl Serialize,
    ) -> Result<String> {
        self.sign_under(algorithm, |id| json!({"alg": algorithm, "typ": kind, "kid": id}), claims)
    }

    fn sign_under(
        &self,
        algorithm: Algorithm,
        header: impl Fn(&str) -> Value,
        claims: &impl Serialize,
    ) -> Result<String> {
        let keys = &self.keys().signing;
        let [es256, rs256] = &keys.jwks;
        let jwk = if algorithm == Algorithm::Es256 { es256 } else { rs256 };
        let header = header(jwk.get("kid").and_then(Value::as_str).ok_or(UNUSABLE)?);
        let (mut json, mut signed) = (Vec::with_capacity(4096), String::with_capacity(4096));
        serde_json::to_writer(&mut json, claims)
            .map_err(|_| CredentialError::Encoding("a token"))?;
        BASE64URL.encode_string(header.to_string(), &mut signed);
        signed.push('.');
        BASE64URL.encode_string(json, &mut signed);
        let signature = match algorithm {
            Algorithm::Es256 => keys.es256.sign(signed.as_bytes())?.0,
            Algorithm::Rs256 => {
                let mut signature = vec![0; keys.rs256.public_modulus_len()];
                let made = keys.rs256.sign(
                    &RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    signed.as_bytes(),
                    &mut signature,
                );
                made.map(|()| signature).map_err(|_| UNUSABLE)?
            }
        };
        signed.push('.');
        BASE64URL.encode_string(signature, &mut signed);
        Ok(signed)
    }

    fn keys(&self) -> Arc<Keys> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Rotation {
    /// New keys that sign after `delay`. Without one they sign at once, and every earlier key is withdrawn.
    pub async fn prepare(store: &Store, delay: Option<Duration>) -> Result<Self> {
        let (read, mut new) =
            (store.key(KEY).await?, StoredGeneration::generate(Timestamp::now())?);
        let (mut keys, now) = (StoredKeys::decode(&read)?, store.now().await?);
        let (oldest, signing) = keys.positions(now);
        // A generation that has not begun to sign may be about to, so it stays.
        let last =
            keys.generations.get(signing..).and_then(<[_]>::last).map_or(now, |it| it.signs_from);
        keys.generations.drain(..if delay.is_some() { oldest } else { keys.generations.len() });
        new.signs_from = delay.map_or(now, |delay| last.max(now + delay));
        let key_ids = new
            .open()?
            .jwks
            .iter()
            .filter_map(|jwk| Some(jwk.get("kid")?.as_str()?.to_owned()))
            .collect();
        let signs_from = new.signs_from;
        keys.generations.push(new);
        Ok(Self { read, keys, key_ids, signs_from })
    }

    pub async fn commit(self, store: &Store, entries: Vec<Change>) -> Result<()> {
        Ok(store.replace_key(self.read, &self.keys.encode()?, entries).await?)
    }
}

impl Keys {
    async fn read(store: &Store, known: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let record = store.key(KEY).await?;
        let stored = StoredKeys::decode(&record)?;
        let (oldest, signing) = stored.positions(store.now().await?);
        let source = (Digest::of(&record.material), oldest, signing);
        if let Some(known) = known.filter(|known| known.source == source) {
            return Ok(known);
        }
        let published = stored
            .generations
            .iter()
            .skip(oldest)
            .map(|it| it.open().map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Self {
            source,
            signing: published.get(signing - oldest).ok_or(UNUSABLE)?.clone(),
            published,
        }))
    }
}

impl StoredKeys {
    fn encode(&self) -> Result<Zeroizing<Vec<u8>>> {
        serde_json::to_vec(self).map(Zeroizing::new).map_err(|_| UNUSABLE)
    }

    fn decode(record: &KeyRecord) -> Result<Self> {
        serde_json::from_slice(&record.material)
            .ok()
            .filter(|keys: &Self| keys.format == FORMAT)
            .ok_or(UNUSABLE)
    }

    /// Of the oldest generation that is still published, and of the one that signs.
    fn positions(&self, now: Timestamp) -> (usize, usize) {
        let latest =
            |age| self.generations.iter().rposition(|it| it.signs_from + age <= now).unwrap_or(0);
        (latest(PUBLISHED_AFTER_RETIREMENT), latest(Duration::ZERO))
    }
}

impl StoredGeneration {
    fn generate(signs_from: Timestamp) -> Result<Self> {
        let rsa = RsaKey::generate(KeySize::Rsa2048)
            .and_then(|key| key.as_der())
            .map_err(|_| UNUSABLE)?;
        let carried = |der: &[u8]| Carried(Secret::new(BASE64URL.encode(der)));
        Ok(Self {
            signs_from,
            es256: carried(&SigningKey::generate()?.to_pkcs8()?),
            rs256: carried(rsa.as_ref()),
        })
    }

    fn open(&self) -> Result<Generation> {
        let der = |key: &Carried| {
            BASE64URL.decode(key.0.expose()).map(Zeroizing::new).map_err(|_| UNUSABLE)
        };
        let es256 = SigningKey::from_pkcs8(&der(&self.es256)?)?;
        let rs256 = RsaKey::from_pkcs8(&der(&self.rs256)?).map_err(|_| UNUSABLE)?;
        let public = aws_lc_rs::rsa::PublicKeyComponents::<Vec<u8>>::from(rs256.public_key());
        let [n, e] = [public.n, public.e].map(|number| BASE64URL.encode(number));
        // RFC 7638 fixes this spelling.
        let id = BASE64URL
            .encode(Digest::of(format!(r#"{{"e":"{e}","kty":"RSA","n":"{n}"}}"#)).as_bytes());
        let rsa = json!({"kty": "RSA", "n": n, "e": e, "kid": id, "alg": "RS256", "use": "sig"});
        Ok(Generation { jwks: [es256.public().jwk(), rsa], es256, rs256 })
    }
}
