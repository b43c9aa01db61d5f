//! What an access token says.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use surety_base::{
    AgentName, Assurance, Digest, Environment, LeaseId, PurposeName, RunId, TenantId, Timestamp,
};
use surety_protocol::Risk;

const FORMAT: u32 = 1;

/// A call that a [`Verifier`](crate::Verifier) has passed. Its layer puts one in the request's extensions.
#[derive(Clone, Debug)]
pub struct Authorized(Arc<(Claims, Value, Digest)>);

#[derive(Debug, Deserialize)]
pub(super) struct Claims {
    format: u32,
    pub(super) iss: String,
    pub(super) aud: String,
    pub(super) jti: LeaseId,
    pub(super) tenant: TenantId,
    pub(super) environment: Environment,
    pub(super) action_digest: Digest,
    pub(super) risk: Risk,
    pub(super) attestation: Attestation,
    pub(super) cnf: Option<Confirmation>,
    iat_ms: i64,
    exp: i64,
    sub: String,
    purpose: PurposeName,
    assurance: Assurance,
    act: Actor,
    /// All whose revocation ends the token, as `scope:target`.
    pub(super) rests_on: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Attestation {
    pub(super) simulated: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct Confirmation {
    #[serde(rename = "x5t#S256")]
    pub(super) thumbprint: String,
}

#[derive(Debug, Deserialize)]
struct Actor {
    agent: AgentName,
    run: RunId,
}

impl Authorized {
    /// Whom the agent acts for: the user's subject at their identity provider.
    pub fn subject(&self) -> &str {
        &self.typed().sub
    }

    /// The agent that made the call.
    pub fn agent(&self) -> &AgentName {
        &self.typed().act.agent
    }

    /// The run that it belongs to.
    pub fn run(&self) -> &RunId {
        &self.typed().act.run
    }

    /// Why that run exists.
    pub fn purpose(&self) -> &PurposeName {
        &self.typed().purpose
    }

    /// Whether the agent itself was attested, as WebAssembly or as a process, or only a gateway that it called.
    pub fn assurance(&self) -> Assurance {
        self.typed().assurance
    }

    /// Every claim of the token.
    pub fn claims(&self) -> &Value {
        &self.0.1
    }

    /// The token's hash, by which the ledger names it. It is safe to log.
    pub fn fingerprint(&self) -> Digest {
        self.0.2
    }

    pub(super) fn read(claims: Value, fingerprint: Digest) -> Option<Self> {
        let typed = Claims::deserialize(&claims).ok().filter(|typed| typed.format == FORMAT)?;
        Some(Self(Arc::new((typed, claims, fingerprint))))
    }

    pub(super) fn typed(&self) -> &Claims {
        &self.0.0
    }
}

impl Claims {
    pub(super) fn issued(&self) -> Timestamp {
        Timestamp::from_unix_millis(self.iat_ms)
    }

    pub(super) fn expires(&self) -> Timestamp {
        Timestamp::from_unix_seconds(self.exp)
    }
}
