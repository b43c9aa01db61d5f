//! The workloads that have attested, each with its evidence.

use std::collections::BTreeMap;

use surety_base::Assurance;
use surety_console::Workload;
use surety_ledger::Event;
use surety_protocol::{Scope, Target};

use crate::audit::search::Search;
use crate::failure::Result;
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, RESPONDER_ROLE, SignedIn};

impl Search {
    pub(crate) async fn workloads(&self, user: &SignedIn) -> Result<Vec<Workload>> {
        user.require_role(&[RESPONDER_ROLE, AUDITOR_ROLE, ADMIN_ROLE], "seeing workloads")?;
        let (tenant, mut workloads) = (&user.account.tenant, BTreeMap::new());
        // Oldest first, so that each key keeps its latest.
        for identity in self.store.latest_identities(tenant).await?.into_iter().rev() {
            workloads.insert((identity.spiffe_id.clone(), identity.key.id()), identity);
        }
        self.sequencer.sequence(tenant).await?;
        let ids: Vec<_> = workloads.values().map(|it| &it.attestation).collect();
        let entries = self.store.entries(tenant, &ids).await?;
        let events: BTreeMap<_, _> = entries.into_iter().map(|it| (it.id, it.event)).collect();
        let mut shown = Vec::new();
        for ((spiffe_id, id), identity) in workloads {
            let (evidence, runs_processes) = match events.get(&identity.attestation) {
                Some(Event::Attestation { evidence, binding, .. }) => {
                    (Some(*evidence), binding.processes)
                }
                _ => (None, false),
            };
            let revoked = self
                .revocations
                .covering(tenant, &[Target::new(Scope::Workload, id)])
                .await?
                .is_some();
            let surety_store::IdentityRecord { digest, profile, trust, attested, .. } = identity;
            shown.push(Workload {
                id,
                spiffe_id,
                digest,
                profile,
                trust,
                assurance: if runs_processes { Assurance::Contained } else { Assurance::Sandboxed },
                attested,
                evidence,
                revoked,
            });
        }
        Ok(shown)
    }
}
