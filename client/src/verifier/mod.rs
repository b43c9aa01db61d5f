//! Checking Surety's tokens at a tool server.

mod claims;
mod feed;
mod layer;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use claims::Claims;
use feed::{Feed, Standing};
use jsonwebtoken::{Algorithm, Validation};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use surety_base::sync::IgnorePoison;
use surety_base::{Code, Digest, Environment, LeaseId, Refusal, Secret, TenantId, Timestamp};
use surety_net::broker::{Caller, Transport};
use surety_net::oauth::key_set::{KeySet, KeySource};
use surety_protocol::api::secrets::service_key_owner;
use surety_protocol::runtime::credential::thumbprint;
use surety_protocol::{Risk, action_digest, routes};

use crate::{BrokerAddress, ClientError};

pub use claims::Authorized;
pub use layer::{Guard, GuardLayer};

const ONLINE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// Checks that each request is one which the broker allowed, and lets it through once. Clones share their state.
///
/// It reads the broker's keys, revocations and clock in the background, and refuses every token while those are stale.
///
/// ```no_run
/// use axum::{Extension, Router, routing::post};
/// use surety_client::{Authorized, BrokerAddress, Secret, Verifier};
///
/// # async fn example(broker: BrokerAddress, key: Secret) -> Result<(), surety_client::ClientError> {
/// let verifier = Verifier::builder(&broker, "payments", key).start().await?;
/// let refund = async |Extension(call): Extension<Authorized>| format!("refunded for {}", call.subject());
/// let app: Router = Router::new().route("/refunds", post(refund).layer(verifier.layer("payments.refund")));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Verifier(Arc<Shared>);

/// A verifier's settings. The defaults are for production.
#[must_use]
pub struct VerifierBuilder {
    broker: BrokerAddress,
    service_key: Secret,
    expected: Expected,
    max_staleness: Duration,
}

/// The certificate that a TLS client presented. Put it in the request's extensions, so that bound tokens can pass.
#[derive(Clone, Debug)]
pub struct PeerCertificate(Digest);

struct Expected {
    audience: String,
    environment: Environment,
    simulated: bool,
    bound: bool,
    online_from: Risk,
}

struct Shared {
    expected: Expected,
    issuer: String,
    tenant: TenantId,
    transport: Transport,
    keys: KeySet,
    feed: Feed,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    /// Each token that has passed and is unexpired.
    tokens: BTreeSet<(Timestamp, LeaseId)>,
    /// The latest expiry that was forgotten. If the clock goes back, no token up to it passes again.
    forgotten: Option<Timestamp>,
}

impl PeerCertificate {
    /// From the first certificate of the client's chain. The TLS handshake must have proved its key.
    pub fn from_der(der: &[u8]) -> Self {
        Self(Digest::of(der))
    }
}

impl VerifierBuilder {
    /// Takes tokens of this environment, instead of production.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.expected.environment = environment;
        self
    }

    /// Also takes tokens that rest on simulated hardware.
    pub fn allow_simulated(mut self) -> Self {
        self.expected.simulated = true;
        self
    }

    /// Refuses tokens that are not bound to a certificate.
    pub fn require_binding(mut self) -> Self {
        self.expected.bound = true;
        self
    }

    /// Asks the broker about each token of at least this risk. The default is R3.
    pub fn online_from(mut self, risk: Risk) -> Self {
        self.expected.online_from = risk;
        self
    }

    /// How long it goes on without hearing from the broker. The default is 30 seconds, and the least is one.
    pub fn max_staleness(mut self, staleness: Duration) -> Self {
        self.max_staleness = staleness.max(Duration::from_secs(1));
        self
    }

    /// Reads the broker's keys and recent revocations, and follows them until the last clone is dropped.
    pub async fn start(self) -> Result<Verifier, ClientError> {
        #[derive(Deserialize)]
        struct Metadata {
            issuer: String,
        }
        let Self { broker, service_key, expected, max_staleness } = self;
        let service_key = Secret::new(service_key.expose().trim());
        let (tenant, _) = service_key_owner(&service_key).ok_or_else(|| {
            ClientError::Unusable(
                "this is not a service key: an admin makes one with `surety secrets service-key`"
                    .to_owned(),
            )
        })?;
        let transport =
            Transport::new(broker.url(), broker.anonymous_tls()?, Caller::User(Some(service_key)))?;
        let Metadata { issuer } = transport.get(routes::OAUTH_METADATA).await?;
        let keys = KeySet::new(
            transport.http().clone(),
            KeySource::Jwks(broker.url().join(routes::JWKS).map_err(ClientError::unusable)?),
        );
        keys.refresh().await?;
        let feed = Feed::follow(transport.clone(), max_staleness).await?;
        Ok(Verifier(Arc::new(Shared {
            expected,
            issuer,
            tenant,
            transport,
            keys,
            feed,
            used: Mutex::default(),
        })))
    }
}

impl Verifier {
    /// `service_key` comes from `surety secrets service-key`, and names the one tenant whose tokens pass.
    pub fn builder(
        broker: &BrokerAddress,
        audience: impl Into<String>,
        service_key: Secret,
    ) -> VerifierBuilder {
        let expected = Expected {
            audience: audience.into(),
            environment: Environment::Production,
            simulated: false,
            bound: false,
            online_from: Risk::R3,
        };
        VerifierBuilder {
            broker: broker.clone(),
            service_key,
            expected,
            max_staleness: Duration::from_secs(30),
        }
    }

    /// Passes `token` once, if it is for exactly this capability and these arguments.
    pub async fn verify(
        &self,
        token: &Secret,
        capability: &str,
        arguments: &Value,
        certificate: Option<&PeerCertificate>,
    ) -> Result<Authorized, Refusal> {
        self.admit(self.authenticate(token, certificate).await?, token, capability, arguments).await
    }

    /// All that can be checked before the request's body is read.
    async fn authenticate(
        &self,
        token: &Secret,
        certificate: Option<&PeerCertificate>,
    ) -> Result<Authorized, Refusal> {
        let Shared { expected, issuer, tenant, feed, .. } = &*self.0;
        let call = Authorized::read(self.signed_claims(token).await?, Digest::of(token.expose()))
            .ok_or_else(|| invalid("it is of a format that this release does not know"))?;
        let claims = call.typed();
        let elsewhere = |what| {
            Err(Refusal::new(Code::WrongAudience, format!("the token is for another {what}")))
        };
        let presented = certificate.map(|certificate| thumbprint(certificate.0));
        if claims.iss != *issuer {
            Err(invalid("another issuer made it"))
        } else if claims.aud != expected.audience {
            elsewhere("audience")
        } else if claims.tenant != *tenant {
            elsewhere("tenant")
        } else if claims.environment != expected.environment {
            elsewhere("environment")
        } else if claims.attestation.simulated && !expected.simulated {
            Err(Refusal::new(Code::SimulatedEvidence, "the token rests on simulated hardware"))
        } else if claims
            .cnf
            .as_ref()
            .map_or(expected.bound, |cnf| Some(&cnf.thumbprint) != presented.as_ref())
        {
            Err(Refusal::new(
                Code::WrongCertificate,
                "the token is not bound to this connection's client certificate",
            ))
        } else {
            unexpired(claims, feed.now()?).map(|()| call)
        }
    }

    async fn admit(
        &self,
        call: Authorized,
        token: &Secret,
        capability: &str,
        arguments: &Value,
    ) -> Result<Authorized, Refusal> {
        let claims = call.typed();
        // Parsed again, strictly: an integer that the canonical form would round must not pass for its neighbour.
        let exact = surety_protocol::canonical::StrictJson::canonical(&arguments.to_string());
        if exact.and_then(|exact| action_digest(capability, exact.value())).ok()
            != Some(claims.action_digest)
        {
            return Err(Refusal::new(
                Code::WrongAction,
                "the token is for another capability, or other arguments",
            ));
        }
        let revoked =
            || Refusal::new(Code::Revoked, "the token has been revoked, or its call has ended");
        match self.0.feed.standing(&claims.rests_on, claims.issued()) {
            Standing::Revoked => return Err(revoked()),
            Standing::Clear if claims.risk < self.0.expected.online_from => {}
            _ if self.is_active(token).await? => {}
            _ => return Err(revoked()),
        }
        // Last, and under one lock with the clock, so that no token is forgotten while it could still pass.
        let mut used = self.0.used.locked();
        let now = self.0.feed.now()?;
        while used.tokens.first().is_some_and(|(expires, _)| *expires <= now) {
            used.forgotten = used.tokens.pop_first().map(|(expires, _)| expires);
        }
        unexpired(claims, used.forgotten.into_iter().fold(now, Ord::max))?;
        match used.tokens.insert((claims.expires(), claims.jti.clone())) {
            true => Ok(call),
            false => Err(Refusal::new(Code::TokenReplayed, "the token has been used already")),
        }
    }

    async fn signed_claims(&self, token: &Secret) -> Result<Value, Refusal> {
        let token =
            Some(token.expose()).filter(|token| token.len() <= MAX_TOKEN_BYTES).unwrap_or_default();
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid("it is not a signed JWT"))?;
        if header.typ.as_deref() != Some("at+jwt")
            || !matches!(header.alg, Algorithm::ES256 | Algorithm::RS256)
        {
            return Err(invalid("it is not one of Surety's access tokens"));
        }
        // The claims are judged later, and by the broker's clock.
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let keys = self.0.keys.candidates(header.kid.as_deref()).await.map_err(unavailable)?;
        let verified =
            keys.iter().find_map(|key| jsonwebtoken::decode(token, key, &validation).ok());
        verified
            .map(|token| token.claims)
            .ok_or_else(|| invalid("no current key of the broker signed it"))
    }

    async fn is_active(&self, token: &Secret) -> Result<bool, Refusal> {
        #[derive(Deserialize)]
        struct Answer {
            active: bool,
        }
        let request = self
            .0
            .transport
            .request(Method::POST, routes::INTROSPECTION)
            .form(&[("token", token.expose())]);
        Ok(self
            .0
            .transport
            .json::<Answer>(request.timeout(ONLINE_TIMEOUT))
            .await
            .map_err(unavailable)?
            .active)
    }
}

fn unexpired(claims: &Claims, now: Timestamp) -> Result<(), Refusal> {
    if now < claims.expires() { Ok(()) } else { Err(invalid("it has expired")) }
}

fn invalid(why: &str) -> Refusal {
    Refusal::new(Code::InvalidToken, format!("the token is refused: {why}"))
}

fn unavailable(why: ClientError) -> Refusal {
    Refusal::new(Code::Unavailable, format!("the token cannot be checked now: {why}"))
}
