//! A call as an HTTP request.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::header::{
    ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName, HeaderValue,
};
use reqwest::{Client, Request, RequestBuilder, Response};
use surety_base::sync::IgnorePoison;
use surety_base::{Carried, Code, Digest, Refusal, Secret};
use surety_net::outbound::Route;
use surety_net::tls::outside_tls;
use surety_protocol::agent::tool::Effect;
use surety_protocol::runtime::call::Outcome;
use surety_protocol::runtime::credential::{Credential, Placement};
use surety_protocol::runtime::http::HttpOperation;
use url::Url;

use super::body::Representation;
use super::{Failure, Piece, Sending, Tap, sigv4};

const KEPT_CLIENTS: usize = 256;

#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<ClientKind, Client>>);

#[derive(PartialEq, Eq, Hash)]
struct ClientKind {
    ca: Option<String>,
    proxy: Option<Url>,
    secure: bool,
    pooled: bool,
    /// The certificate that it shows.
    identity: Option<Digest>,
}

/// Why a reply did not come, or did not come whole.
#[derive(Debug, thiserror::Error)]
enum Break {
    #[error(transparent)]
    Failed(reqwest::Error),
    #[error("it timed out after {0} s of silence")]
    Idle(u64),
}

impl Sending<'_> {
    /// An error means that nothing was sent.
    pub(super) async fn request(
        &self,
        clients: &Clients,
        operation: &HttpOperation,
    ) -> Result<Outcome, Failure> {
        let client = self.client(clients)?;
        let request = self.prepare(&client, operation)?;
        self.check_in_time()?;
        let response = match self.unless_idle(client.execute(request)).await {
            Ok(response) => response,
            Err(Break::Failed(error)) if error.is_connect() => return Err(error.into()),
            Err(cause) => return Ok(self.unknown(&cause)),
        };
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let representation = Representation::of(&headers);
        let tap = self.tap.filter(|_| response.status().is_success());
        let pass_on = |piece| tap.map(|tap| tap.send(piece));
        pass_on(Piece::Headers(self.passed_on(&headers, usize::MAX)));
        // A compressed stream cannot be scrubbed piece by piece, so it is passed on whole.
        let body = self.read(response, tap.filter(|_| !representation.is_compressed())).await;
        Ok(match body {
            Ok(Some(body)) => match self.text_of(body, &representation) {
                Ok(Some(text)) => {
                    if representation.is_compressed() && tap.is_some() {
                        pass_on(Piece::Bytes(self.scrubber.clean(text.as_bytes()).into()));
                    }
                    self.replied(status, &headers, &text)
                }
                Ok(None) => Outcome::Oversized { status },
                // The body may have said that the action failed.
                Err(reason)
                    if (200..300).contains(&status)
                        && self.grant.request.effect != Effect::Read
                        && self.grant.request.error_when.is_some() =>
                {
                    Outcome::Unknown { reason: reason.message }
                }
                Err(reason) => Outcome::Withheld { status, reason },
            },
            Ok(None) => Outcome::Oversized { status },
            // A read can be sent again for its reply. For an action, the status has said what happened, unless the body could deny it.
            Err(cause)
                if self.grant.request.effect == Effect::Read
                    || self.grant.request.error_when.is_some() =>
            {
                self.unknown(&cause)
            }
            Err(cause) => {
                let message = format!("the reply broke off: {}", self.describe(&cause));
                Outcome::Withheld { status, reason: Refusal::new(Code::ReplyWithheld, message) }
            }
        })
    }

    fn unknown(&self, cause: &Break) -> Outcome {
        match cause {
            Break::Failed(error) if !error.is_timeout() => {
                Outcome::Unknown { reason: self.describe(cause) }
            }
            _ => Outcome::TimedOut { reason: self.describe(cause) },
        }
    }

    async fn unless_idle<T>(
        &self,
        waiting: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Break> {
        let longest =
            self.grant.request.idle_timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let ended = tokio::time::timeout(longest, waiting)
            .await
            .map_err(|_| Break::Idle(longest.as_secs()))?;
        ended.map_err(|error| Break::Failed(error.without_url()))
    }

    /// `None` if it is too large once it is decompressed.
    fn text_of(
        &self,
        body: Vec<u8>,
        representation: &Representation,
    ) -> Result<Option<String>, Refusal> {
        let plain = representation.decompress(body, self.grant.request.max_reply_bytes)?;
        plain.map(|it| representation.read(&it, &self.scrubber)).transpose()
    }

    /// The whole body, or `None` as soon as it passes its limit. The journal and the count of tokens need it even if `tap` has had it.
    async fn read(
        &self,
        mut response: Response,
        tap: Option<&Tap>,
    ) -> Result<Option<Vec<u8>>, Break> {
        let (mut whole, mut pending) = (Vec::new(), Vec::new());
        while let Some(chunk) = self.unless_idle(response.chunk()).await? {
            if whole.len() + chunk.len() > self.grant.request.max_reply_bytes {
                return Ok(None);
            }
            whole.extend(&chunk);
            if let Some(tap) = tap {
                pending.extend(&chunk);
                let _ = tap.send(Piece::Bytes(self.scrubber.clean_so_far(&mut pending)));
            }
        }
        if let Some(tap) = tap {
            let _ = tap.send(Piece::Bytes(self.scrubber.clean(&pending).into()));
        }
        Ok(Some(whole))
    }

    fn prepare(&self, client: &Client, operation: &HttpOperation) -> Result<Request, Failure> {
        let service = &self.grant.request;
        let rendered = operation.render(&service.arguments)?;
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
        if let Some(body) = &rendered.body {
            headers.insert(CONTENT_TYPE, body.content_type.as_str().try_into()?);
        }
        // Google's front ends and IIS answer 411 without it.
        if operation.method.usually_has_a_body()
            && rendered.body.iter().all(|it| it.bytes.is_empty())
        {
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        for (name, value) in &rendered.headers {
            headers.insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        let mut url = service.url.clone();
        url.set_path(&format!("{}{}", service.url.path().trim_end_matches('/'), rendered.path));
        let query: Vec<_> = service
            .url
            .query()
            .into_iter()
            .chain([rendered.query.as_str()])
            .filter(|it| !it.is_empty())
            .collect();
        url.set_query(Some(query.join("&")).filter(|it| !it.is_empty()).as_deref());
        let mut request = client
            .request(operation.method.as_str().parse()?, url)
            .headers(headers)
            .header("idempotency-key", &service.idempotency_key)
            .timeout(self.timeout());
        if let Some(body) = rendered.body {
            request = request.body(body.bytes);
        }
        self.authenticate(request)
    }

    pub(super) fn authenticate(&self, request: RequestBuilder) -> Result<Request, Failure> {
        let sensitive = |text: Secret| {
            HeaderValue::try_from(text.expose()).map(|mut value| {
                value.set_sensitive(true);
                value
            })
        };
        let request = request
            .header(surety_protocol::runtime::trace::TRACEPARENT, &self.grant.request.traceparent);
        let request = match &self.grant.credential {
            Credential::Placed(Placement { header: Some(name), prefix, .. }, Carried(key)) => {
                request.header(name, sensitive(Secret::new(format!("{prefix}{}", key.expose())))?)
            }
            Credential::Placed(Placement { query: Some(name), .. }, Carried(key)) => {
                request.query(&[(name, key.expose())])
            }
            Credential::Placed(Placement { basic_user: Some(user), .. }, Carried(key)) => {
                request.basic_auth(user, Some(key.expose()))
            }
            Credential::Placed(_, Carried(token)) | Credential::Bound(Carried(token)) => {
                request.bearer_auth(token.expose())
            }
            Credential::Cookies(cookies) => {
                let pairs: Vec<_> = cookies
                    .iter()
                    .map(|(name, value)| format!("{name}={}", value.0.expose()))
                    .collect();
                request.header(COOKIE, sensitive(Secret::new(pairs.join("; ")))?)
            }
            Credential::Aws(keys) => {
                return sigv4::signed(request.build()?, keys, self.grant.issued);
            }
            Credential::Database { .. } => {
                return Err("a database's credential cannot go in a request".into());
            }
        };
        Ok(request.build().map_err(reqwest::Error::without_url)?)
    }

    pub(super) fn client(&self, clients: &Clients) -> Result<Client, Failure> {
        let service = &self.grant.request;
        // On a pooled connection that the service has just closed, nobody can
        // tell whether a request arrived. On a new one, a failure to connect is certain.
        let pooled = service.effect != Effect::Once;
        let identity = matches!(self.grant.credential, Credential::Bound(_))
            .then(|| self.asked.by.certificate());
        let kind = ClientKind {
            ca: service.ca.clone(),
            proxy: service.proxy.clone(),
            secure: service.url.scheme() == "https",
            pooled,
            identity,
        };
        let mut clients = clients.0.locked();
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        // Only the project names a proxy: the environment is not measured, and must not redirect a credential.
        let route =
            service.proxy.as_ref().map_or(Ok(Route::Direct), |proxy| Route::through(proxy, &[]))?;
        let mut builder = route.builder(&service.url, service.ca.as_deref())?;
        if identity.is_some() {
            builder = builder
                .tls_backend_preconfigured(self.asked.by.tls_to_service(service.ca.as_deref())?);
        } else if kind.secure {
            // reqwest's own TLS would date certificates by this machine's clock alone.
            let mut tls = outside_tls(service.ca.as_deref())?.with_no_client_auth();
            tls.alpn_protocols = vec![b"http/1.1".to_vec()];
            builder = builder.tls_backend_preconfigured(tls);
        }
        let client = builder.pool_max_idle_per_host(if pooled { 64 } else { 0 }).build()?;
        if clients.len() >= KEPT_CLIENTS {
            clients.clear();
        }
        clients.insert(kind, client.clone());
        Ok(client)
    }
}
