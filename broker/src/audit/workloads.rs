//! The workloads that have attested, each with its evidence.

use std::collections::BTreeMap;

use surety_base::{Assurance, Code, Digest, TenantId};
use surety_console::Workload;
use surety_ledger::Event;
use surety_store::IdentityRecord;

use crate::audit::search::Search;
use crate::failure::{Result, refuse};
use crate::identity::users::{INCIDENT_READERS, SignedIn};

impl Search {
    /// Those with a valid identity.
    pub(crate) async fn workloads(&self, user: &SignedIn) -> Result<Vec<Workload>> {
        user.require_role(&INCIDENT_READERS, "seeing workloads")?;
        let (tenant, mut workloads) = (&user.account.tenant, BTreeMap::new());
        // Oldest first, so that each key keeps its latest.
        for identity in self.store.latest_identities(tenant).await?.into_iter().rev() {
            workloads.insert((identity.spiffe_id.clone(), identity.key.id()), identity);
        }
        self.describe_workloads(tenant, workloads.into_values().collect()).await
    }

    pub(crate) async fn workload(&self, user: &SignedIn, id: Digest) -> Result<Workload> {
        user.require_role(&INCIDENT_READERS, "seeing workloads")?;
        let tenant = &user.account.tenant;
        let identity = self.store.workload(tenant, id).await?.map(|(identity, _)| identity);
        match self.describe_workloads(tenant, identity.into_iter().collect()).await?.pop() {
            Some(workload) => Ok(workload),
            None => refuse(
                Code::NotFound,
                format!("the workload {id} has not attested here lately: search the ledger for it"),
            ),
        }
    }

    async fn describe_workloads(
        &self,
        tenant: &TenantId,
        identities: Vec<IdentityRecord>,
    ) -> Result<Vec<Workload>> {
        self.sequencer.sequence(tenant).await?;
        let ids: Vec<_> = identities.iter().map(|it| &it.attestation).collect();
        let entries = self.store.entries(tenant, &ids).await?;
        let events: BTreeMap<_, _> = entries.into_iter().map(|it| (it.id, it.event)).collect();
        let (now, mut shown) = (self.store.now().await?, Vec::new());
        for identity in identities {
            let (evidence, runs_processes) = match events.get(&identity.attestation) {
                Some(Event::Attestation { evidence, binding, .. }) => {
                    (Some(*evidence), binding.processes)
                }
                _ => (None, false),
            };
            let keys = identity.targets();
            let IdentityRecord {
                spiffe_id,
                key,
                digest,
                runtime,
                profile,
                trust,
                machine,
                attested,
                expires,
                ..
            } = identity;
            let release = match digest {
                Some(digest) => self.store.release(tenant, digest).await?,
                None => None,
            };
            shown.push(Workload {
                id: key.id(),
                assurance: match &release {
                    Some(release) if release.gateway.is_some() => Assurance::Gateway,
                    _ if runs_processes => Assurance::Contained,
                    _ => Assurance::Sandboxed,
                },
                agent: release.map(|it| (it.agent.name, it.agent.digest)),
                last_contact: self
                    .store
                    .workload(tenant, key.id())
                    .await?
                    .map_or(attested, |(_, seen)| seen),
                revocation: self.revocations.covering(tenant, &keys).await?.map(|it| it.id),
                has_expired: expires <= now,
                spiffe_id,
                runtime,
                profile,
                trust,
                machine,
                attested,
                expires,
                evidence,
            });
        }
        Ok(shown)
    }
}
