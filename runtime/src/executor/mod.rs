//! Sends granted requests. This is the only code in the runtime that touches a credential.

mod scrub;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Request};
use surety_client::outside;
use surety_protocol::call::{Grant, Outcome, ServiceRequest};
use surety_protocol::capability::Effect;
use surety_protocol::causes;
use surety_protocol::http::Method;
use surety_protocol::reply::ReplyLimits;
use tokio::time::Instant;

use scrub::Scrubber;

const KEPT_CLIENTS: usize = 256;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub(crate) struct Executor {
    clients: Mutex<HashMap<ClientKind, Client>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ClientKind {
    ca: Option<String>,
    secure: bool,
    pooled: bool,
}

impl Executor {
    /// Sends the request once. `asked` is when the runtime asked for the grant.
    pub(crate) async fn send(&self, grant: &Grant, asked: Instant) -> Outcome {
        let (client, request) = match self.prepare(grant) {
            Ok(prepared) => prepared,
            Err(error) => return Outcome::Unsent { reason: causes(&*error) },
        };
        // After this the broker lets a person declare the call unsent.
        if asked.elapsed() >= Duration::from_millis(grant.lifetime_ms) {
            return Outcome::Unsent { reason: "its credential expired first".to_owned() };
        }
        let scrubber = Scrubber::new(&grant.credential);
        let exchange = async {
            let response = client.execute(request).await?;
            let status = response.status().as_u16();
            reqwest::Result::Ok((
                status,
                outside::read_body(response, grant.request.max_reply_bytes).await?,
            ))
        };
        match exchange.await {
            Ok((status, Some(body))) => {
                within_limits(status, scrubber.clean(&body), &grant.request.reply)
            }
            Ok((status, None)) => Outcome::Oversized { status },
            Err(error) => {
                let unsent = error.is_connect();
                let reason = scrubber.clean(causes(&error.without_url()).as_bytes());
                if unsent { Outcome::Unsent { reason } } else { Outcome::Unknown { reason } }
            }
        }
    }

    fn prepare(&self, grant: &Grant) -> Result<(Client, Request), Failure> {
        let service = &grant.request;
        let rendered = service.operation.render(&service.arguments)?;
        let method = match service.operation.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
        if rendered.body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for (name, value) in &rendered.headers {
            headers.insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        let client = self.client(service)?;
        let url = format!("{}{}", service.url.as_str().trim_end_matches('/'), rendered.target);
        let mut request = client
            .request(method, url)
            .headers(headers)
            .header("idempotency-key", &service.idempotency_key)
            .bearer_auth(grant.credential.expose())
            .timeout(Duration::from_millis(service.timeout_ms));
        if let Some(body) = rendered.body {
            request = request.body(body);
        }
        Ok((client, request.build()?))
    }

    fn client(&self, service: &ServiceRequest) -> Result<Client, Failure> {
        // On a pooled connection that the service has just closed, nobody can
        // tell whether a request arrived. On a new one, a failure to connect is certain.
        let pooled = service.effect != Effect::Once;
        let kind =
            ClientKind { ca: service.ca.clone(), secure: service.url.scheme() == "https", pooled };
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        // No proxy: the environment is not measured, and must not redirect a credential.
        let builder = outside::builder(&service.url, service.ca.as_deref())?.no_proxy();
        let client = builder.pool_max_idle_per_host(if pooled { 64 } else { 0 }).build()?;
        if clients.len() >= KEPT_CLIENTS {
            clients.clear();
        }
        clients.insert(kind, client.clone());
        Ok(client)
    }
}

/// What was not delegated never leaves the executor, for the agent or for the broker.
fn within_limits(status: u16, body: String, limits: &ReplyLimits) -> Outcome {
    match status {
        200..300 => limits.apply(body).map_or_else(
            |reason| Outcome::Withheld { status, reason },
            |body| Outcome::Replied { status, body },
        ),
        _ => Outcome::Replied {
            status,
            body: if limits.hide_errors() { String::new() } else { body },
        },
    }
}
