//! JSON requests to a broker.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use surety_base::address::is_loopback;
use surety_base::sync::IgnorePoison;
use surety_base::{ErrorBody, Secret, causes};
use url::Url;

use crate::{CONNECT_TIMEOUT, ClientError};

/// Longer than the broker ever holds a request that waits.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(45);
/// Shorter than the broker keeps an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Transport {
    http: reqwest::Client,
    url: Url,
    token: Arc<Mutex<Option<Secret>>>,
}

/// Who is calling the broker.
pub enum Caller {
    User(Option<Secret>),
    /// The TLS configuration holds its certificate.
    Workload,
}

impl Transport {
    pub fn new(url: &Url, tls: rustls::ClientConfig, caller: Caller) -> Result<Self, ClientError> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(REPLY_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        // A runtime ignores proxy variables, since its environment is not measured.
        if is_loopback(url) || matches!(caller, Caller::Workload) {
            builder = builder.no_proxy();
        }
        let token = match caller {
            Caller::User(token) => token,
            Caller::Workload => None,
        };
        Ok(Self {
            http: builder.build().map_err(ClientError::unusable)?,
            url: url.clone(),
            token: Arc::new(Mutex::new(token)),
        })
    }

    /// For its clones too.
    pub fn set_token(&self, token: Secret) {
        *self.token.locked() = Some(token);
    }

    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(route);
        let request = self.http.request(method, url);
        match &*self.token.locked() {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, ClientError> {
        self.json(self.request(Method::GET, route)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<T, ClientError> {
        self.json(self.request(Method::POST, route).json(body)).await
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, ClientError> {
        decode(&self.bytes(request).await?)
    }

    pub async fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>, ClientError> {
        Ok(self.open(request).await?.bytes().await.map_err(|error| self.failed(error))?.into())
    }

    /// A successful reply, whose body has not been read yet.
    pub async fn open(&self, request: RequestBuilder) -> Result<reqwest::Response, ClientError> {
        let mut response = request.send().await.map_err(|error| self.failed(error))?;
        let mut refusal = Vec::new();
        while !response.status().is_success()
            && let Some(chunk) = response.chunk().await.map_err(|error| self.failed(error))?
        {
            refusal.extend_from_slice(&chunk);
        }
        check(response.status(), &refusal).map(|()| response)
    }

    fn failed(&self, error: reqwest::Error) -> ClientError {
        if error.is_builder() {
            ClientError::Unusable(format!("the token cannot be sent: {}", causes(&error)))
        } else if is_expiry_alert(&error) {
            ClientError::CertificateOutOfDate
        } else {
            unreachable(&self.url, &error.without_url())
        }
    }
}

/// A broker's TLS sends this alert for a certificate that has expired, and for one that is not valid yet.
fn is_expiry_alert(error: &reqwest::Error) -> bool {
    // An I/O error leaves what it wraps out of its chain of sources.
    fn inner<'a>(error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        match (*error).downcast_ref::<std::io::Error>() {
            Some(io) => io.get_ref().map(|it| -> &dyn Error { it }),
            None => Error::source(*error),
        }
    }
    let expired = rustls::Error::AlertReceived(rustls::AlertDescription::CertificateExpired);
    std::iter::successors(Some::<&dyn Error>(error), inner)
        .any(|it| it.downcast_ref() == Some(&expired))
}

pub fn unreachable(url: &Url, error: &dyn std::error::Error) -> ClientError {
    let origin = url.origin().ascii_serialization();
    ClientError::Unreachable(format!("no answer from the broker at {origin}: {}", causes(error)))
}

pub fn check(status: StatusCode, body: &[u8]) -> Result<(), ClientError> {
    if status.is_success() {
        return Ok(());
    }
    Err(match serde_json::from_slice(body) {
        Ok(ErrorBody { error }) => ClientError::Refused(error),
        Err(_) => ClientError::Unreachable(format!("the broker answered {status}")),
    })
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ClientError> {
    serde_json::from_slice(body).map_err(|error| {
        let fix = "use the same release of Surety on both sides";
        ClientError::Unusable(format!("the broker's answer cannot be read ({error}): {fix}"))
    })
}
