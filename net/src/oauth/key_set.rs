//! An issuer's signing keys, followed through rotations and outages.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use serde::Deserialize;
use serde_json::Value;
use surety_base::sync::IgnorePoison;
use tokio::time::Instant;
use url::Url;

use crate::oauth::discovery::Discovery;
use crate::{ClientError, outbound};

/// Keys are fetched again after this, so a withdrawn key stops working.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// If the issuer cannot be reached for this long, all its keys stop working.
const DISCARD_AFTER: Duration = Duration::from_secs(3600);
/// Tokens with made-up key ids cause no more than one fetch in this time.
const FETCH_INTERVAL: Duration = Duration::from_secs(2);

pub enum KeySource {
    /// The issuer, exactly as its tokens spell it.
    Discovery(String),
    Jwks(Url),
}

pub struct KeySet {
    http: reqwest::Client,
    source: KeySource,
    known: Mutex<Option<Keys>>,
    /// Held during a fetch, so that callers share it.
    attempt: tokio::sync::Mutex<Option<Attempt>>,
}

struct Keys {
    fetched: Instant,
    discovery: Option<Arc<Discovery>>,
    keys: Vec<(Option<String>, Arc<DecodingKey>)>,
}

struct Attempt {
    ended: Instant,
    result: Result<(), ClientError>,
}

impl KeySet {
    pub fn new(http: reqwest::Client, source: KeySource) -> Self {
        Self { http, source, known: Mutex::default(), attempt: Default::default() }
    }

    /// The keys that a token with this `kid` could be signed by. Empty if the issuer has none.
    pub async fn candidates(&self, id: Option<&str>) -> Result<Vec<Arc<DecodingKey>>, ClientError> {
        let fresh = self.find(id, REFRESH_AFTER);
        if !fresh.is_empty() {
            return Ok(fresh);
        }
        let stale = self.find(id, DISCARD_AFTER);
        // While one caller waits on a slow issuer, the others go on with the keys at hand.
        if !stale.is_empty() && self.attempt.try_lock().is_err() {
            return Ok(stale);
        }
        match self.refresh().await {
            Ok(()) => Ok(self.find(id, DISCARD_AFTER)),
            Err(error) if stale.is_empty() => Err(error),
            Err(_) => Ok(stale),
        }
    }

    /// The document that led to the keys, which are fetched if that has not been done.
    pub async fn discovery(&self) -> Option<Arc<Discovery>> {
        let known = || self.known.locked().as_ref()?.discovery.clone();
        if known().is_none() {
            self.refresh().await.ok()?;
        }
        known()
    }

    fn find(&self, id: Option<&str>, max_age: Duration) -> Vec<Arc<DecodingKey>> {
        let known = self.known.locked();
        let keys = known.iter().filter(|known| known.fetched.elapsed() < max_age);
        let named = keys
            .flat_map(|known| &known.keys)
            .filter(|(kid, _)| id.is_none() || kid.as_deref() == id);
        named.map(|(_, key)| key.clone()).collect()
    }

    /// Fetches the keys, unless that has just been tried.
    pub async fn refresh(&self) -> Result<(), ClientError> {
        let mut attempt = self.attempt.lock().await;
        if let Some(last) = attempt.as_ref().filter(|last| last.ended.elapsed() < FETCH_INTERVAL) {
            return last.result.clone();
        }
        // Noted first, so that a caller who hangs up mid-fetch still uses up the interval.
        let interrupted = ClientError::Unreachable("the keys are being fetched".to_owned());
        *attempt = Some(Attempt { ended: Instant::now(), result: Err(interrupted) });
        let result = self.fetch().await.map(|keys| {
            *self.known.locked() = Some(keys);
        });
        *attempt = Some(Attempt { ended: Instant::now(), result: result.clone() });
        result
    }

    async fn fetch(&self) -> Result<Keys, ClientError> {
        #[derive(Deserialize)]
        struct Listing {
            keys: Vec<Value>,
        }
        let (url, discovery) = match &self.source {
            KeySource::Discovery(issuer) => {
                let found = Discovery::fetch(&self.http, issuer).await?;
                (found.jwks_uri.clone(), Some(Arc::new(found)))
            }
            KeySource::Jwks(url) => (url.clone(), None),
        };
        let (_, listing): (_, Listing) = outbound::document(self.http.get(url)).await?;
        Ok(Keys {
            fetched: Instant::now(),
            discovery,
            keys: listing.keys.into_iter().filter_map(usable).collect(),
        })
    }
}

/// Issuers list encryption keys and unknown kinds beside their signing keys.
fn usable(key: Value) -> Option<(Option<String>, Arc<DecodingKey>)> {
    let mut key: Jwk = serde_json::from_value(key).ok()?;
    if let AlgorithmParameters::RSA(rsa) = &mut key.algorithm {
        (rsa.n, rsa.e) = (as_specified(&rsa.n)?, as_specified(&rsa.e)?);
    }
    let signs = matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature));
    let public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
    let decoding = DecodingKey::from_jwk(&key).ok().filter(|_| signs && public)?;
    Some((key.common.key_id, Arc::new(decoding)))
}

/// An integer as RFC 7518 writes it. Some issuers add a zero byte for its sign, padding, or base64's other alphabet.
fn as_specified(integer: &str) -> Option<String> {
    let text = integer.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    Some(
        BASE64_URL_SAFE_NO_PAD
            .encode(bytes.into_iter().skip_while(|it| *it == 0).collect::<Vec<_>>()),
    )
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[derive(Default)]
    struct Server {
        fetches: AtomicUsize,
        down: AtomicBool,
    }

    async fn key_set() -> (KeySet, Arc<Server>) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let server = Arc::new(Server::default());
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
                shared.fetches.fetch_add(1, SeqCst);
                let keys = r#"{"keys": [{"kty": "RSA", "kid": "a", "n": "AQAB", "e": "AQAB"},
                                        {"kty": "oct", "kid": "shared", "k": "AQABAQABAQAB"}]}"#;
                let body = if shared.down.load(SeqCst) { "down" } else { keys };
                socket
                    .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes())
                    .await
                    .unwrap();
            }
        });
        (KeySet::new(outbound::client(&url, None).unwrap(), KeySource::Jwks(url)), server)
    }

    impl KeySet {
        async fn age(&self, by: Duration) {
            self.attempt.lock().await.as_mut().unwrap().ended -= by;
            self.known.lock().unwrap().as_mut().unwrap().fetched -= by;
        }

        async fn has(&self, id: &str) -> bool {
            !self.candidates(Some(id)).await.unwrap().is_empty()
        }
    }

    #[tokio::test]
    async fn unknown_ids_share_one_fetch_an_interval() {
        let (keys, server) = key_set().await;
        assert!(keys.has("a").await);
        keys.attempt.lock().await.as_mut().unwrap().ended += DISCARD_AFTER;
        assert!(!keys.has("b").await && !keys.has("shared").await);
        assert_eq!(server.fetches.load(SeqCst), 1);
        keys.attempt.lock().await.as_mut().unwrap().ended -= DISCARD_AFTER + FETCH_INTERVAL;
        assert!(!keys.has("b").await);
        assert_eq!(server.fetches.load(SeqCst), 2);
    }

    #[tokio::test]
    async fn known_keys_are_refreshed_and_outlast_a_short_outage_only() {
        let (keys, server) = key_set().await;
        assert!(keys.has("a").await);
        server.down.store(true, SeqCst);
        keys.age(REFRESH_AFTER).await;
        assert!(keys.has("a").await);
        assert_eq!(server.fetches.load(SeqCst), 2);
        keys.age(DISCARD_AFTER).await;
        assert!(keys.candidates(Some("a")).await.is_err_and(|error| error.is_temporary()));
    }
}
