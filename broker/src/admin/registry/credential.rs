//! An agent's identity manifest. It describes the agent to a third party, and opens nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use surety_base::{AgentName, Code, Digest, TenantId, Timestamp, random};
use surety_policy::Agent;
use surety_project::Project;
use surety_protocol::api::registry::{AgentIdentity, RegisteredAgent};
use surety_protocol::{Scope, Target};
use surety_store::IdentityRecord;

use super::{did, targets_of};
use crate::admin::registry::{Registry, purposes_of};
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;
use crate::state::bundles::CompiledBundle;

const CONTEXT: [&str; 2] = [
    "https://www.w3.org/ns/credentials/v2",
    "https://www.w3.org/ns/credentials/undefined-terms/v2",
];
const LONGEST_LIFE: Duration = Duration::from_secs(600);
/// How long to wait for a runtime to fetch and attest a definition that no run has needed yet.
const TIMEOUT: Duration = Duration::from_secs(10);

impl Registry {
    pub(crate) async fn identity_of(
        &self,
        user: &SignedIn,
        name: &AgentName,
    ) -> Result<AgentIdentity> {
        let tenant = &user.account.tenant;
        let (bundle, release) = self.releases.released(tenant, name).await?;
        let project = bundle.rules.project();
        let identity = self.request_attestation(tenant, &bundle, &release.agent).await?;
        let now = self.store.now().await?;
        let agent = self.registered(tenant, &bundle, &release, identity.as_ref(), now);
        self.revocations.refuse_if_covered(tenant, &targets_of(&agent)).await?;
        let Some(identity) = identity else {
            return refuse(
                Code::NotAttested,
                format!("no runtime has attested `{name}`: start one with `surety runtime serve`"),
            );
        };

        let expires = agent
            .audit
            .iter()
            .map(|it| it.ends())
            .fold(identity.expires.min(now + LONGEST_LIFE), Ord::min);
        let [from, until] =
            [now, expires].map(|time| Timestamp::from_unix_seconds(time.unix_seconds()));
        let (issuer, id) = (
            self.issuer_did(),
            format!("urn:surety:credential:{}", hex::encode(random::bytes::<16>())),
        );
        let subject = json!({
            "id": agent.did, "agent": agent.name, "tenant": tenant, "digest": agent.digest, "release": release.entry,
            "owner": agent.owner, "region": agent.region, "environment": self.settings.environment,
            "capabilities": self.capabilities_of(tenant, project, &agent).await?,
            "purposes": describe_purposes(project, &agent),
            "policyVersion": bundle.version(),
            "trust": {
                "level": agent.trust_level, "assurance": agent.assurance, "audit": agent.audit,
                "attestation": identity.trust, "attested": identity.attested, "entry": identity.attestation,
            },
        });
        let credential = json!({
            "@context": CONTEXT, "id": id, "type": ["VerifiableCredential", "AgentIdentityCredential"], "format": 1,
            "issuer": issuer, "validFrom": from, "validUntil": until, "credentialSubject": subject,
            "iss": issuer, "sub": agent.did, "jti": id, "iat": from.unix_seconds(), "exp": until.unix_seconds(),
        });
        Ok(AgentIdentity {
            credential: self.signer.sign_credential(&issuer, &credential)?,
            did: agent.did,
            issuer,
            expires: until,
        })
    }

    /// The agent's longest-lasting identity. If it has none, runtimes are asked to attest it.
    async fn request_attestation(
        &self,
        tenant: &TenantId,
        bundle: &CompiledBundle,
        agent: &Agent,
    ) -> Result<Option<IdentityRecord>> {
        let read = || async {
            Ok(self.good_identities(tenant, bundle, agent.digest).await?.into_iter().next())
        };
        if let Some(identity) = read().await? {
            return Ok(Some(identity));
        }
        self.store.request_attestation(tenant, agent, TIMEOUT).await?;
        self.wakeups.work_arrived.wake(tenant);
        let found = self.wakeups.work_arrived.wait(tenant, TIMEOUT, read, Option::is_some).await;
        self.store.request_attestation(tenant, agent, Duration::ZERO).await?;
        found
    }

    /// Those that the broker would accept now, one for each key, newest first.
    pub(super) async fn good_identities(
        &self,
        tenant: &TenantId,
        bundle: &CompiledBundle,
        digest: Digest,
    ) -> Result<Vec<IdentityRecord>> {
        let mut identities = self.store.identities_of(tenant, digest).await?;
        let targets: Vec<_> = identities.iter().flat_map(IdentityRecord::targets).collect();
        let revoked = self.store.revocations_of(tenant, &targets).await?;
        let revoked: BTreeSet<_> = revoked.iter().map(|it| it.revocation.aim()).collect();
        let mut keys = BTreeSet::new();
        identities.retain(|it| {
            bundle.still_accepts(it)
                && !(it.trust.simulated && self.settings.is_production())
                && !it.targets().iter().any(|target| revoked.contains(target))
                && keys.insert(it.key.id())
        });
        Ok(identities)
    }

    async fn capabilities_of(
        &self,
        tenant: &TenantId,
        project: &Project,
        agent: &RegisteredAgent,
    ) -> Result<Vec<Value>> {
        let known = || {
            agent.capabilities.iter().filter_map(|name| project.capabilities.get_key_value(name))
        };
        let targets = |(name, capability): (_, &surety_project::capability::Capability)| {
            let service = capability
                .service()
                .into_iter()
                .map(|service| Target::new(Scope::Connection, service));
            service.chain([Target::new(Scope::Capability, name)]).collect::<Vec<_>>()
        };
        let revoked = self
            .store
            .revocations_of(tenant, &known().flat_map(targets).collect::<Vec<_>>())
            .await?;
        let open = known()
            .filter(|each| revoked.iter().all(|it| !targets(*each).contains(&it.revocation.aim())));
        let described = open.map(|(name, it)| {
            let tool = it.service().map(|service| self.did_of(tenant, did::TOOLS, service.as_str()));
            json!({"name": name, "description": it.description, "risk": it.risk, "dataClass": it.data_class, "tool": tool})
        });
        Ok(described.collect())
    }
}

fn describe_purposes(project: &Project, agent: &RegisteredAgent) -> Vec<Value> {
    let described = purposes_of(project, &agent.name).map(|(name, it)| {
        json!({
            "name": name, "description": it.description, "capabilities": &it.capabilities & &agent.capabilities,
            "resources": it.resources, "limits": it.limits, "delegationSeconds": it.delegation_seconds,
        })
    });
    described.collect()
}
