//! What the tokens that Surety signs say.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use surety_base::{Environment, TenantId, Timestamp};
use surety_protocol::runtime::credential::thumbprint;
use surety_store::StoredLease;

use crate::CredentialRequest;

const FORMAT: u32 = 1;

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
    /// An access token's (RFC 9068).
    pub(crate) fn access_claims(
        &self,
        terms: &TokenTerms,
        lease: &StoredLease,
        bound: bool,
    ) -> Value {
        let Self { workload, run, grant, delegation, .. } = self;
        let (identity, spec, action) = (workload.identity(), &run.spec, grant.action());
        let allowed = grant.terms();
        // RFC 8693: the current actor outermost, and each earlier one inside it.
        let earlier = delegation.runs().take(delegation.depth()).fold(Value::Null, |act, (run, agent, digest)| {
            without_nulls(json!({"sub": format!("agent:{agent}"), "agent": agent, "agent_digest": digest, "run": run, "act": act}))
        });
        without_nulls(json!({
        "format": FORMAT,
            "iss": terms.issuer_of(&self.run.tenant, self.is_first_tenant),
            "sub": run.subject,
            "subject_type": if spec.user.organisation { "organisation" } else { "user" },
            "person": spec.user.person,
            "idp": (!spec.user.organisation).then_some(&spec.user.issuer),
            "aud": self.service.audience(&grant.service),
            "service": grant.service,
            "iat": run.now.unix_seconds(),
            "iat_ms": run.now.unix_millis(),
            "exp": lease.record.expires.unix_seconds(),
            "jti": lease.id,
            "cnf": bound.then(|| json!({"x5t#S256": thumbprint(workload.certificate)})),
            "client_id": identity.spiffe_id,
            "act": without_nulls(json!({
                "sub": identity.spiffe_id,
                "agent": spec.agent.name,
                "run": run.id,
                "workload": workload.id(),
                "act": earlier,
            })),
            "delegation": without_nulls(json!({
                "depth": delegation.depth(),
                "trust": delegation.own.trust,
                "standing": delegation.standing().map(|(id, _)| id),
                "expires_at": delegation.expires().unix_seconds(),
                "limits": allowed.authority.limits,
                "hours": allowed.authority.hours,
                "label": run.state.label,
            })),
            "rests_on": run.targets().iter().chain(&self.targets).map(ToString::to_string).collect::<BTreeSet<_>>(),
            "assurance": run.assurance(),
                "risk": allowed.risk,
            "approval": grant.approval(),
            "tenant": run.tenant,
            "environment": terms.environment,
            "grant": grant.entry,
            "purpose": spec.purpose,
            "agent_digest": spec.agent.digest,
            "action_digest": action.digest,
            "policy_version": grant.policy_version(),
            "authorization_details": [without_nulls(json!({
                "type": "surety_call",
                "actions": [action.capability],
                "resources": action.resources,
                "amounts": action.amounts,
                "currencies": Some(&action.currencies).filter(|it| !it.is_empty()),
                "fields": allowed.reply.fields,
                "max_result_bytes": allowed.reply.max_bytes,
                "formats": allowed.authority.formats,
            }))],
            "attestation": {
                "platform": identity.trust.platform,
                "measurement": identity.trust.measurement,
                "simulated": identity.trust.simulated,
                "host_trusted": identity.trust.host_trusted,
                "memory_encrypted": identity.trust.memory_encrypted,
                "profile": identity.profile,
                "attested_at": identity.attested.unix_seconds(),
                "entry": identity.attestation,
            },
        }))
    }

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

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}
