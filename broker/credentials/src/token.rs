//! The access token for one call (RFC 9068).

use std::time::Duration;

use serde_json::{Value, json};
use surety_ledger::CredentialRef;
use surety_protocol::{Digest, Environment, Secret, Timestamp, random};
use surety_store::{CallGrant, StoredRun};

use crate::{CredentialError, Signer, Unrecorded, VerifiedWorkload};

const FORMAT: u32 = 1;

/// What every token of a broker has in common.
pub struct TokenTerms {
    pub issuer: String,
    pub environment: Environment,
    pub lifetime: Duration,
}

impl Signer {
    /// A token for the granted call. It outlives neither the delegation nor the workload's identity.
    pub fn mint(
        &self,
        terms: &TokenTerms,
        workload: &VerifiedWorkload,
        run: &StoredRun,
        grant: &CallGrant,
    ) -> Result<(Unrecorded<Secret>, CredentialRef), CredentialError> {
        let (identity, charter, action) = (workload.identity(), &run.charter, grant.action());
        let delegation = (charter.delegation.as_ref())
            .filter(|_| workload.speaks_for(run))
            .ok_or(CredentialError::WrongWorkload)?;
        let until = (run.now + terms.lifetime).min(delegation.expires()).min(identity.expires);
        let expires = Timestamp::from_unix_seconds(until.unix_seconds());
        let id = Digest::of(random::bytes::<32>()).to_hex();
        let allowed = grant.terms();
        // RFC 8693: the current actor outermost, and each earlier one inside it.
        let earlier = delegation.runs().take(delegation.depth()).fold(Value::Null, |act, (run, agent, digest)| {
            without_nulls(json!({"sub": format!("agent:{agent}"), "agent": agent, "agent_digest": digest, "run": run, "act": act}))
        });
        let token = self.sign(
            "at+jwt",
            &without_nulls(json!({
            "format": FORMAT,
                "iss": terms.issuer,
                "sub": run.subject,
                "subject_type": if charter.user.organisation { "organisation" } else { "user" },
                "person": charter.user.person,
                "idp": (!charter.user.organisation).then_some(&charter.user.issuer),
                "aud": grant.audience,
                "iat": run.now.unix_seconds(),
                "exp": expires.unix_seconds(),
                "jti": id,
                "client_id": identity.spiffe_id,
                "act": without_nulls(json!({
                    "sub": identity.spiffe_id,
                    "agent": charter.agent.name,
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
                "risk": allowed.risk,
                "approval": grant.approval(),
                "tenant": run.tenant,
                "environment": terms.environment,
                "grant": grant.entry,
                "purpose": charter.purpose,
                "agent_digest": charter.agent.digest,
                "action_digest": action.digest,
                "policy_version": grant.policy_version(),
                "authorization_details": [without_nulls(json!({
                    "type": "surety_call",
                    "actions": [action.capability],
                    "resources": action.resources,
                    "amounts": action.amounts,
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
            })),
        )?;
        let token = Secret::new(token);
        let fingerprint = Digest::of(token.expose());
        Ok((Unrecorded::new(token, fingerprint), CredentialRef { id, fingerprint, expires }))
    }
}

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}
