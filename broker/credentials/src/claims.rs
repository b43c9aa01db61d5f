//! What the tokens that Surety signs say.

use std::time::Duration;

use serde_json::{Value, json};
use surety_base::{Environment, TenantId, Timestamp};
use surety_store::StoredLease;

use crate::CredentialRequest;

pub(crate) const FORMAT: u32 = 1;

/// What every token of a broker has in common.
pub struct TokenTerms {
    pub issuer: String,
    pub environment: Environment,
    pub lifetime: Duration,
}

impl TokenTerms {
    /// Each further tenant has its own, so that a stock JWT check refuses another tenant's tokens.
    pub fn issuer_of(&self, tenant: &TenantId, is_first: bool) -> String {
        if is_first { self.issuer.clone() } else { format!("{}/tenants/{tenant}", self.issuer) }
    }
}

impl CredentialRequest<'_> {
    /// A JWT-SVID's: the workload is the subject. They are flat, so that a federation can match them.
    pub(crate) fn workload_claims(
        &self,
        terms: &TokenTerms,
        lease: &StoredLease,
        audience: &str,
    ) -> Value {
        let (identity, spec, action) =
            (self.workload.identity(), &self.run.spec, self.grant.action());
        json!({
            "format": FORMAT,
            "iss": terms.issuer_of(&self.run.tenant, self.is_first_tenant),
            "sub": identity.spiffe_id,
            "aud": audience,
            "iat": self.run.now.unix_seconds(),
            "exp": lease.record.expires.unix_seconds(),
            "jti": lease.id,
            "tenant": self.run.tenant,
            "environment": terms.environment,
            "service": self.grant.service,
            "agent": spec.agent.name,
            "agent_digest": spec.agent.digest,
            "run": self.run.id,
            "purpose": spec.purpose,
            "user": self.run.subject,
            "person": spec.user.person,
            "capability": action.capability,
            "action_digest": action.digest,
            "assurance": self.run.assurance(),
            "simulated": identity.trust.simulated,
            "host_trusted": identity.trust.host_trusted,
            "memory_encrypted": identity.trust.memory_encrypted,
        })
    }

    /// The earliest end in its chain, in the whole seconds that tokens count.
    pub(crate) fn expiry(&self, lifetime: Duration) -> Timestamp {
        let until = (self.run.now + lifetime)
            .min(self.delegation.expires())
            .min(self.workload.identity().expires);
        Timestamp::from_unix_seconds(until.unix_seconds())
    }
}
