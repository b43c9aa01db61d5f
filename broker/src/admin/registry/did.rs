//! `did:web` for the issuer, agents and tools. Anybody can read these documents, so they hold public keys and no addresses.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use surety_base::{AgentName, Code, Name, TenantId};

use crate::admin::registry::{Registry, targets_of};
use crate::failure::{Result, refuse};

pub(super) const AGENTS: &str = "agents";
pub(super) const TOOLS: &str = "tools";
const CONTEXT: [&str; 2] =
    ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"];
const OUTSIDE_A_DID: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

impl Registry {
    pub(super) fn issuer_did(&self) -> String {
        let issuer = self.settings.issuer();
        let parts = issuer.split('/').skip(2);
        parts.fold("did:web".to_owned(), |did, part| {
            format!("{did}:{}", utf8_percent_encode(part, OUTSIDE_A_DID))
        })
    }

    pub(super) fn did_of(&self, tenant: &TenantId, kind: &str, name: &str) -> String {
        format!("{}:tenants:{tenant}:{kind}:{name}", self.issuer_did())
    }

    pub(crate) fn issuer_document(&self) -> Value {
        let keys = self.signer.jwks();
        let keys = keys.get("keys").and_then(Value::as_array).into_iter().flatten();
        document(
            &self.issuer_did(),
            &self.issuer_did(),
            "assertionMethod",
            keys.filter(|key| key.get("alg") == Some(&json!("ES256"))).cloned(),
        )
    }

    /// With the key of each workload that is attested for its latest release.
    pub(crate) async fn agent_document(
        &self,
        tenant: &TenantId,
        name: &AgentName,
    ) -> Result<Value> {
        let (Some(bundle), Some(release)) =
            (self.bundles.in_force(tenant).await?, self.store.latest_release(tenant, name).await?)
        else {
            return unknown();
        };
        let agent = self.registered(tenant, &bundle, &release, None, self.store.now().await?);
        let is_revoked = self.revocations.covering(tenant, &targets_of(&agent)).await?.is_some();
        let identities = self.good_identities(tenant, &bundle, agent.digest).await?;
        let keys = identities.iter().filter(|_| !is_revoked).map(|identity| identity.key.jwk());
        Ok(document(&agent.did, &self.issuer_did(), "authentication", keys))
    }

    pub(crate) async fn tool_document(&self, tenant: &TenantId, service: &Name) -> Result<Value> {
        match self
            .bundles
            .in_force(tenant)
            .await?
            .is_some_and(|it| it.rules.project().services.contains_key(service))
        {
            true => Ok(
                json!({"@context": CONTEXT, "id": self.did_of(tenant, TOOLS, service.as_str()), "controller": self.issuer_did()}),
            ),
            false => unknown(),
        }
    }
}

fn document(
    did: &str,
    controller: &str,
    relationship: &str,
    keys: impl Iterator<Item = Value>,
) -> Value {
    let method = |key: Value| {
        let id = format!("{did}#{}", key.get("kid").and_then(Value::as_str).unwrap_or_default());
        (
            json!(id),
            json!({"id": id, "type": "JsonWebKey2020", "controller": did, "publicKeyJwk": key}),
        )
    };
    let (ids, methods): (Vec<_>, Vec<_>) = keys.map(method).unzip();
    json!({"@context": CONTEXT, "id": did, "controller": controller, "verificationMethod": methods, relationship: ids})
}

fn unknown() -> Result<Value> {
    refuse(Code::NotFound, "this broker has no such DID")
}
