//! A verifier as a tower layer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Bytes};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use surety_base::{Code, ErrorBody, Fault, Refusal, Secret};
use surety_protocol::canonical::StrictJson;
use tower_layer::Layer;
use tower_service::Service;

use super::{PeerCertificate, Verifier};

/// The largest message that an agent can send.
const MAX_BODY_BYTES: usize = 8 << 20;

type ReadArguments = dyn Fn(&Parts, &[u8]) -> Option<Value> + Send + Sync;

/// Guards one route with one capability. [`Verifier::layer`] makes it.
#[derive(Clone)]
#[must_use]
pub struct GuardLayer {
    verifier: Verifier,
    capability: Arc<str>,
    path: Arc<str>,
    query: Arc<[String]>,
    custom: Option<Arc<ReadArguments>>,
}

/// A service behind a [`GuardLayer`].
#[derive(Clone)]
pub struct Guard<S> {
    layer: GuardLayer,
    inner: S,
}

impl Verifier {
    /// A layer that lets a request through only with a token for `capability` and for the request's own arguments:
    /// the members of its JSON body, and those that the layer is told are in its path or query.
    ///
    /// It answers 401 or 403 with the reason as JSON, or 503 when it cannot tell.
    pub fn layer(&self, capability: &str) -> GuardLayer {
        GuardLayer {
            verifier: self.clone(),
            capability: capability.into(),
            path: "".into(),
            query: [].into(),
            custom: None,
        }
    }
}

impl GuardLayer {
    /// Also takes string arguments from the end of the path, as in `/payments/{id}`.
    pub fn with_path(self, template: &str) -> Self {
        Self { path: template.into(), ..self }
    }

    /// Also takes these string arguments from the query, which must then be where the handler reads them. Any other parameter is refused.
    pub fn with_query(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { query: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Reads the arguments some other way. They must come out as the agent gave them, and cover all that the handler acts on.
    pub fn with_arguments(
        self,
        read: impl Fn(&Parts, &[u8]) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        Self { custom: Some(Arc::new(read)), ..self }
    }

    async fn check<B>(&self, request: Request<B>) -> Result<Request<B>, Refusal>
    where
        B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + From<Bytes>,
    {
        let (mut parts, body) = request.into_parts();
        // Taken out, so that no handler can log it or pass it on.
        let header = parts.headers.remove(AUTHORIZATION);
        let token = header
            .and_then(|value| Secret::from_bearer(value.to_str().ok()?))
            .ok_or_else(|| Refusal::new(Code::NotSignedIn, "the request has no bearer token"))?;
        let call =
            self.verifier.authenticate(&token, parts.extensions.get::<PeerCertificate>()).await?;
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map(|body| body.to_bytes());
        let body = body.map_err(|_| {
            Refusal::new(Code::TooLarge, "the request is over 8 MiB, or was cut short")
        })?;
        let arguments = self
            .custom
            .as_ref()
            .map_or_else(|| arguments(self, &parts, &body), |read| read(&parts, &body));
        let arguments = arguments.ok_or_else(|| {
            Refusal::new(
                Code::WrongAction,
                "the request's arguments cannot be read, or are not in their places",
            )
        })?;
        parts
            .extensions
            .insert(self.verifier.admit(call, &token, &self.capability, &arguments).await?);
        Ok(Request::from_parts(parts, body.into()))
    }
}

impl<S> Layer<S> for GuardLayer {
    type Service = Guard<S>;

    fn layer(&self, inner: S) -> Guard<S> {
        Guard { layer: self.clone(), inner }
    }
}

impl<S, B, R> Service<Request<B>> for Guard<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + From<Bytes>
        + Send
        + 'static,
    R: From<Bytes>,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // The one that was found ready takes the request, and its clone stays behind.
        let clone = self.clone();
        let Self { layer, mut inner } = std::mem::replace(self, clone);
        Box::pin(async move {
            match layer.check(request).await {
                Ok(request) => inner.call(request).await,
                Err(refusal) => Ok(answer(refusal)),
            }
        })
    }
}

/// Each has one place. Otherwise a token's holder could move one to where the handler does not look.
fn arguments(layer: &GuardLayer, parts: &Parts, body: &[u8]) -> Option<Value> {
    let mut members = match body {
        [] => Map::new(),
        _ if parts.method.is_safe() => return None,
        _ => StrictJson::canonical(str::from_utf8(body).ok()?).ok()?.value().as_object()?.clone(),
    };
    let mut texts: Vec<_> =
        url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).collect();
    let is_in_query = |name: &str| texts.iter().any(|(given, _)| given == name);
    if texts.iter().any(|(name, _)| layer.query.iter().all(|known| known != name))
        || layer.query.iter().any(|name| members.contains_key(name) && !is_in_query(name))
    {
        return None;
    }
    let mut segments = parts.uri.path().rsplit('/');
    for part in layer.path.rsplit('/').filter(|part| !part.is_empty()) {
        let segment = segments.next()?;
        match part.strip_prefix('{').and_then(|slot| slot.strip_suffix('}')) {
            Some(name) => {
                texts.push((name.into(), percent_decode_str(segment).decode_utf8().ok()?))
            }
            None if part == segment => {}
            None => return None,
        }
    }
    for (name, text) in texts {
        let spelling =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        // An argument may be both in the address and in the body, if the two agree.
        if spelling(members.entry(name).or_insert_with(|| text.as_ref().into())) != text {
            return None;
        }
    }
    Some(members.into())
}

fn answer<R: From<Bytes>>(error: Refusal) -> Response<R> {
    let (status, challenge) = match (&error.code, error.code.fault()) {
        (Code::NotSignedIn, _) => (StatusCode::UNAUTHORIZED, Some("Bearer")),
        (Code::TooLarge, _) => (StatusCode::PAYLOAD_TOO_LARGE, None),
        (Code::WrongAction, _) => {
            (StatusCode::FORBIDDEN, Some("Bearer error=\"insufficient_scope\""))
        }
        (_, Fault::Unavailable) => (StatusCode::SERVICE_UNAVAILABLE, None),
        _ => (StatusCode::UNAUTHORIZED, Some("Bearer error=\"invalid_token\"")),
    };
    let mut response = Response::new(
        Bytes::from(serde_json::to_vec(&ErrorBody { error }).unwrap_or_default()).into(),
    );
    *response.status_mut() = status;
    let headers = [(CONTENT_TYPE, Some("application/json")), (WWW_AUTHENTICATE, challenge)];
    response.headers_mut().extend(
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, HeaderValue::from_static(value?)))),
    );
    response
}
