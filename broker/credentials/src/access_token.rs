//! The claims of an access token (RFC 9068). docs/services/tokens.md says what each means.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use surety_base::{
    AgentName, Assurance, CapabilityName, DataClass, Digest, EntryId, Environment, LeaseId, Name,
    PersonId, PurposeName, RunId, StandingId, TenantId, Trust, WaitId,
};
use surety_project::money::Currency;
use surety_protocol::authority::delegation::Fraction;
use surety_protocol::authority::resource::ResourceId;
use surety_protocol::runtime::credential::thumbprint;
use surety_protocol::runtime::reply::Fields;
use surety_protocol::{Hours, Risk};
use surety_store::StoredLease;

use crate::claims::FORMAT;
use crate::{CredentialRequest, TokenTerms};

#[derive(Serialize)]
pub(crate) struct AccessClaims<'a> {
    format: u32,
    iss: String,
    sub: &'a str,
    subject_type: &'a str,
    person: &'a PersonId,
    #[serde(skip_serializing_if = "Option::is_none")]
    idp: Option<&'a Name>,
    aud: &'a str,
    service: &'a Name,
    iat: i64,
    iat_ms: i64,
    exp: i64,
    jti: &'a LeaseId,
    #[serde(skip_serializing_if = "Option::is_none")]
    cnf: Option<Confirmation>,
    client_id: &'a str,
    act: Actor<'a>,
    delegation: Delegation<'a>,
    rests_on: BTreeSet<String>,
    assurance: Assurance,
    risk: Risk,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a WaitId>,
    tenant: &'a TenantId,
    environment: Environment,
    grant: &'a EntryId,
    purpose: &'a PurposeName,
    agent_digest: Digest,
    action_digest: Digest,
    policy_version: Digest,
    authorization_details: [Call<'a>; 1],
    attestation: Attestation<'a>,
}

#[derive(Serialize)]
struct Confirmation {
    #[serde(rename = "x5t#S256")]
    thumbprint: String,
}

/// RFC 8693: the current actor outermost, and each earlier one inside it.
#[derive(Serialize)]
struct Actor<'a> {
    sub: String,
    agent: &'a AgentName,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_digest: Option<Digest>,
    run: &'a RunId,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Box<Self>>,
}

#[derive(Serialize)]
struct Delegation<'a> {
    depth: usize,
    trust: Fraction,
    #[serde(skip_serializing_if = "Option::is_none")]
    standing: Option<&'a StandingId>,
    expires_at: i64,
    limits: &'a BTreeMap<Name, u64>,
    hours: &'a [Vec<Hours>],
    label: DataClass,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "surety_call")]
struct Call<'a> {
    actions: [&'a CapabilityName; 1],
    resources: &'a BTreeSet<ResourceId>,
    amounts: &'a BTreeMap<Name, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    currencies: &'a BTreeMap<Name, Currency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<&'a Fields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_result_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    formats: Option<&'a BTreeSet<Name>>,
}

#[derive(Serialize)]
struct Attestation<'a> {
    #[serde(flatten)]
    trust: &'a Trust,
    profile: &'a Name,
    attested_at: i64,
    entry: &'a EntryId,
}

impl CredentialRequest<'_> {
    pub(crate) fn access_claims<'a>(
        &'a self,
        terms: &TokenTerms,
        lease: &'a StoredLease,
        bound: bool,
    ) -> AccessClaims<'a> {
        let Self { workload, run, grant, delegation, .. } = self;
        let (identity, spec, action) = (workload.identity(), &run.spec, grant.action());
        let allowed = grant.terms();
        AccessClaims {
            format: FORMAT,
            iss: terms.issuer_of(&run.tenant, self.is_first_tenant),
            sub: &run.subject,
            subject_type: if spec.user.organisation { "organisation" } else { "user" },
            person: &spec.user.person,
            idp: (!spec.user.organisation).then_some(&spec.user.issuer),
            aud: self.service.audience(&grant.service),
            service: &grant.service,
            iat: run.now.unix_seconds(),
            iat_ms: run.now.unix_millis(),
            exp: lease.record.expires.unix_seconds(),
            jti: &lease.id,
            cnf: bound.then(|| Confirmation { thumbprint: thumbprint(workload.certificate) }),
            client_id: &identity.spiffe_id,
            act: self.actor(),
            delegation: Delegation {
                depth: delegation.depth(),
                trust: delegation.own.trust,
                standing: delegation.standing().map(|(id, _)| id),
                expires_at: delegation.expires().unix_seconds(),
                limits: &allowed.authority.limits,
                hours: &allowed.authority.hours,
                label: run.state.label,
            },
            rests_on: run.targets().iter().chain(&self.targets).map(String::from).collect(),
            assurance: run.assurance(),
            risk: allowed.risk,
            approval: grant.approval(),
            tenant: &run.tenant,
            environment: terms.environment,
            grant: &grant.entry,
            purpose: &spec.purpose,
            agent_digest: spec.agent.digest,
            action_digest: action.digest,
            policy_version: grant.policy_version(),
            authorization_details: [Call {
                actions: [&action.capability],
                resources: &action.resources,
                amounts: &action.amounts,
                currencies: &action.currencies,
                fields: allowed.reply.fields.as_ref(),
                max_result_bytes: allowed.reply.max_bytes,
                formats: allowed.authority.formats.as_ref(),
            }],
            attestation: Attestation {
                trust: &identity.trust,
                profile: &identity.profile,
                attested_at: identity.attested.unix_seconds(),
                entry: &identity.attestation,
            },
        }
    }

    fn actor(&self) -> Actor<'_> {
        let earlier = self.delegation.runs().take(self.delegation.depth());
        let act = earlier.fold(None, |act, (run, agent, digest)| {
            let (sub, agent_digest) = (format!("agent:{agent}"), Some(digest));
            Some(Box::new(Actor { sub, agent, agent_digest, run, workload: None, act }))
        });
        Actor {
            sub: self.workload.identity().spiffe_id.clone(),
            agent: &self.run.spec.agent.name,
            agent_digest: None,
            run: &self.run.id,
            workload: Some(self.workload.id()),
            act,
        }
    }
}
