//! Reading agents' releases, and the artifacts that ledger entries name.

use std::sync::Arc;

use surety_base::{AgentName, Code, Digest, Refusal, TenantId};
use surety_store::{Release, Store};

use crate::failure::{Result, refuse};
use crate::state::bundles::{Bundles, CompiledBundle};

pub(crate) struct Releases {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
}

impl Releases {
    /// What is in force, and the agent's latest release.
    pub(crate) async fn released(
        &self,
        tenant: &TenantId,
        agent: &AgentName,
    ) -> Result<(Arc<CompiledBundle>, Release)> {
        let bundle = self.bundles.in_force(tenant).await?;
        bundle.zip(self.store.latest_release(tenant, agent).await?).ok_or_else(|| {
            let fix = "check its name, or release it with `surety broker apply`";
            Refusal::new(Code::NotReleased, format!("the agent `{agent}` has no release: {fix}"))
                .into()
        })
    }

    pub(crate) async fn latest_digest(
        &self,
        tenant: &TenantId,
        agent: &AgentName,
    ) -> Result<Digest> {
        match self.store.latest_release(tenant, agent).await? {
            Some(release) => Ok(release.agent.digest),
            None => refuse(Code::NotReleased, format!("the agent `{agent}` has no release")),
        }
    }

    /// Unlike [`Self::artifact`], this gives no bundle and no evidence.
    pub(crate) async fn definition(&self, tenant: &TenantId, digest: Digest) -> Result<Vec<u8>> {
        if self.store.release(tenant, digest).await?.is_none() {
            return refuse(Code::NotReleased, format!("{digest} has not been released"));
        }
        self.artifact(tenant, digest).await
    }

    pub(crate) async fn piece(&self, tenant: &TenantId, digest: Digest) -> Result<Vec<u8>> {
        match self.store.piece(tenant, digest).await? {
            Some(bytes) => Ok(bytes),
            None => refuse(Code::NotFound, format!("no archive has the piece {digest}")),
        }
    }

    pub(crate) async fn artifact(&self, tenant: &TenantId, digest: Digest) -> Result<Vec<u8>> {
        match self.store.artifact(tenant, digest).await? {
            Some(bytes) => Ok(bytes),
            None => refuse(Code::NotFound, format!("nothing is stored under {digest}")),
        }
    }
}
