//! Fetching what evidence lacks from AMD and Intel, through one cache.

mod amd;
mod intel;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use surety_base::address::is_loopback;
use surety_base::sync::IgnorePoison;
use surety_base::{Code, Digest, Refusal, Timestamp, causes};
use tokio::time::{Instant, sleep_until};

use crate::x509::der_items;
use crate::{Evidence, Roots};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// What a 429 without `Retry-After` means.
const DEFAULT_PAUSE: Duration = Duration::from_secs(10);
/// How long a failed request is not repeated.
const FAILURE_MEMORY: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_IN_MEMORY: usize = 10_000;

/// Completes evidence with AMD's certificates, Intel's collateral and their revocation lists: first what came
/// with it, then a cache, then one shared fetch. Nothing is used or kept unless it
/// chains to a trusted root, so neither a mirror nor the cache needs to be trusted.
pub struct Kds {
    url: Option<reqwest::Url>,
    proxy: Option<reqwest::Proxy>,
    cache: Option<PathBuf>,
    offline: bool,
    replaces_stale: bool,
    timeout: Duration,
    in_memory: Mutex<HashMap<String, Vec<u8>>>,
    /// For AMD and for Intel. Each is held during a fetch, so that there is one at a time.
    gates: [tokio::sync::Mutex<Gate>; 2],
}

#[derive(Clone, Copy)]
enum Service {
    Amd,
    Intel,
}

/// Something that a vendor serves.
struct Resource {
    service: Service,
    /// Where a mirror has it. This also names it in the cache.
    path: String,
    /// Where the vendor has it.
    url: String,
    /// Makes what is kept from a reply's headers and body.
    read: fn(&HeaderMap, &[u8]) -> Vec<u8>,
    extension: &'static str,
}

/// The requests for one piece of evidence.
struct Lookup<'a> {
    kds: &'a Kds,
    online: bool,
    deadline: Instant,
}

#[derive(Default)]
struct Gate {
    not_before: Option<Instant>,
    failures: HashMap<String, (Instant, String)>,
}

impl Default for Kds {
    /// The vendors' own services, with a cache in memory only.
    fn default() -> Self {
        let (url, proxy, cache, offline, replaces_stale, in_memory, gates) = Default::default();
        Self {
            url,
            proxy,
            cache,
            offline,
            replaces_stale,
            timeout: DEFAULT_TIMEOUT,
            in_memory,
            gates,
        }
    }
}

impl Kds {
    /// Asks a mirror instead of AMD and Intel.
    pub fn with_mirror(self, url: &str) -> Result<Self, Refusal> {
        let parsed =
            reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let wrong = || {
            Refusal::new(
                Code::InvalidRequest,
                format!("{url:?} is not an address like `{}`", amd::KDS_URL),
            )
        };
        Ok(Self { url: Some(parsed.ok_or_else(wrong)?), ..self })
    }

    /// Also keeps what it fetches in `folder`, which can be copied to a site with no network.
    #[must_use]
    pub fn with_cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Asks through `proxy`, whatever the environment says.
    #[doc(hidden)]
    #[must_use]
    pub fn through(self, proxy: reqwest::Proxy) -> Self {
        Self { proxy: Some(proxy), ..self }
    }

    /// Uses only the cache.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Replaces a VCEK that has expired or is for another patch level, as a host keeps after a firmware update.
    #[doc(hidden)]
    #[must_use]
    pub fn replacing_stale(self) -> Self {
        Self { replaces_stale: true, ..self }
    }

    /// How long it may wait for its turn, or because the service asks it to. 30 seconds by default.
    #[must_use]
    pub fn with_patience(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds what the evidence lacks. AMD's revocation list is fetched only if `needs_list`, and else taken from the cache.
    ///
    /// The only error is `Unavailable`. Evidence that is wrong is left for verification to refuse.
    pub async fn complete(
        &self,
        evidence: &mut Evidence,
        roots: &Roots,
        at: Timestamp,
        needs_list: bool,
    ) -> Result<(), Refusal> {
        // The vendors know nothing of simulators.
        let online = !self.offline && (self.url.is_some() || !evidence.names_simulator());
        let lookup = Lookup { kds: self, online, deadline: Instant::now() + self.timeout };
        match evidence.tdx {
            Some(_) => intel::complete(&lookup, evidence, roots, at).await,
            None => amd::complete(&lookup, evidence, roots, at, needs_list).await,
        }
    }

    fn cached(&self, resource: &Resource) -> [Option<Vec<u8>>; 2] {
        let in_memory = self.in_memory.locked().get(&resource.path).cloned();
        [in_memory, self.file(resource).and_then(|file| std::fs::read(file).ok())]
    }

    fn keep(&self, resource: &Resource, bytes: &[u8]) {
        let mut in_memory = self.in_memory.locked();
        if in_memory.len() >= MAX_IN_MEMORY {
            in_memory.clear();
        }
        in_memory.insert(resource.path.clone(), bytes.to_vec());
        // A cache that cannot be written, or is written only in part, costs no more than another fetch.
        if let Some((folder, file)) = self.cache.as_ref().zip(self.file(resource)) {
            let _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(file, bytes));
        }
    }

    fn file(&self, Resource { path, extension, .. }: &Resource) -> Option<PathBuf> {
        let kind: String = path.split('/').take(3).flat_map(|part| [part, "-"]).collect();
        Some(
            self.cache
                .as_ref()?
                .join(format!("{kind}{:.32}.{extension}", Digest::of(path).to_hex())),
        )
    }
}

impl Lookup<'_> {
    async fn get(
        &self,
        resource: &Resource,
        may_fetch: bool,
        is_usable: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>, Refusal> {
        let (path, [amds, intels]) = (&resource.path, &self.kds.gates);
        let gate = match resource.service {
            Service::Amd => amds,
            Service::Intel => intels,
        };
        let cached = || self.kds.cached(resource).into_iter().flatten().find(|it| is_usable(it));
        let lacking = |why: &str| unavailable(&format!("`{path}` is not at hand: {why}"));
        if let Some(found) = cached() {
            return Ok(found);
        }
        if !(self.online && may_fetch) {
            return Err(lacking("it is not in the cache, and nothing may be fetched"));
        }
        let mut gate = tokio::time::timeout_at(self.deadline, gate.lock())
            .await
            .map_err(|_| lacking("the key service is busy"))?;
        if let Some(found) = cached() {
            return Ok(found);
        }
        gate.failures.retain(|_, (at, _)| at.elapsed() < FAILURE_MEMORY);
        if let Some((_, why)) = gate.failures.get(path) {
            return Err(lacking(why));
        }
        let fetched = self.fetch(resource, &mut gate).await.and_then(|bytes| {
            let why = "the key service gave something that is out of date, or that no trusted root vouches for";
            is_usable(&bytes).then_some(bytes).ok_or_else(|| why.to_owned())
        });
        fetched.inspect(|bytes| self.kds.keep(resource, bytes)).map_err(|why| {
            gate.failures.insert(path.to_owned(), (Instant::now(), why.clone()));
            lacking(&why)
        })
    }

    async fn fetch(&self, resource: &Resource, gate: &mut Gate) -> Result<Vec<u8>, String> {
        let failed = |error: reqwest::Error| causes(&error.without_url());
        let mut client = reqwest::Client::builder().timeout(REQUEST_TIMEOUT);
        if let Some(proxy) = &self.kds.proxy {
            client = client.proxy(proxy.clone());
        } else if self.kds.url.as_ref().is_some_and(is_loopback) {
            client = client.no_proxy().tls_certs_only([]);
        }
        let client = client.build().map_err(failed)?;
        let url = self.kds.url.as_ref().map_or(resource.url.clone(), |mirror| {
            format!("{}/{}", mirror.as_str().trim_end_matches('/'), resource.path)
        });
        loop {
            if let Some(not_before) = gate.not_before.filter(|time| *time > Instant::now()) {
                if not_before > self.deadline {
                    return Err(format!(
                        "the key service asks for a pause of {} s more",
                        (not_before - Instant::now()).as_secs() + 1
                    ));
                }
                sleep_until(not_before).await;
            }
            let mut response = client.get(&url).send().await.map_err(failed)?;
            match (response.status(), retry_after(&response)) {
                (StatusCode::OK, _) => {}
                (StatusCode::TOO_MANY_REQUESTS, pause)
                | (StatusCode::SERVICE_UNAVAILABLE, pause @ Some(_)) => {
                    gate.not_before = Some(Instant::now() + pause.unwrap_or(DEFAULT_PAUSE));
                    continue;
                }
                (status, _) => return Err(format!("the key service answered {status}")),
            }
            let mut body = Vec::new();
            while let Some(chunk) =
                response.chunk().await.map_err(failed)?.filter(|_| body.len() <= MAX_REPLY_BYTES)
            {
                body.extend(chunk);
            }
            return Ok((resource.read)(response.headers(), &body));
        }
    }
}

/// Concatenated DER, which is empty if the body is neither that nor PEM.
fn read_der(_: &HeaderMap, body: &[u8]) -> Vec<u8> {
    der_items(body).unwrap_or_default().concat()
}

/// In seconds or as a date, and from a second to an hour.
fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    let text = response.headers().get(reqwest::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(std::time::SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let pause = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(pause.clamp(Duration::from_secs(1), Duration::from_secs(3600)))
}

fn unavailable(why: &str) -> Refusal {
    Refusal::new(Code::Unavailable, why)
}
