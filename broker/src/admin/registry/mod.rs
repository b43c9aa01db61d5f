//! A tenant's agents: finding them, and saying to outsiders who each is.

mod credential;
mod did;

use std::collections::BTreeSet;
use std::sync::Arc;

use surety_base::{AgentName, Assurance, CapabilityName, PurposeName, TenantId, Timestamp};
use surety_credentials::Signer;
use surety_project::Project;
use surety_project::oversight::trust_level;
use surety_project::purpose::Purpose;
use surety_protocol::api::registry::{RegisteredAgent, RegistryPage, RegistryQuery};
use surety_protocol::{Scope, Target};
use surety_store::{IdentityRecord, Release, Store};

use crate::failure::Result;
use crate::identity::users::SignedIn;
use crate::paging::end_page;
use crate::settings::Settings;
use crate::state::bundles::{Bundles, CompiledBundle};
use crate::state::releases::Releases;
use crate::state::revocations::Revocations;
use crate::state::wakeups::Wakeups;

const PAGE: u32 = 100;
const SCANNED: u32 = 2000;

pub(crate) struct Registry {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) signer: Arc<Signer>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) releases: Arc<Releases>,
    pub(super) revocations: Arc<Revocations>,
}

impl Registry {
    pub(crate) async fn registry(
        &self,
        user: &SignedIn,
        query: &RegistryQuery,
    ) -> Result<RegistryPage> {
        let tenant = &user.account.tenant;
        let (bundle, now) = (self.bundles.installed(tenant).await?, self.store.now().await?);
        let mut releases =
            self.store.latest_releases(tenant, query.after.as_ref(), SCANNED + 1).await?;
        let last_scanned = end_page(&mut releases, SCANNED).map(|last| last.agent.name.clone());
        let all =
            releases.iter().map(|release| self.registered(tenant, &bundle, release, None, now));
        let mut agents: Vec<_> =
            all.filter(|agent| meets(agent, query)).take(PAGE as usize + 1).collect();
        let next = end_page(&mut agents, PAGE).map(|last| last.name.clone()).or(last_scanned);
        let revoked = self
            .store
            .revocations_of(tenant, &agents.iter().flat_map(targets_of).collect::<Vec<_>>())
            .await?;
        for agent in &mut agents {
            agent.revoked =
                revoked.iter().any(|it| targets_of(agent).contains(&it.revocation.aim()));
        }
        Ok(RegistryPage { next, agents })
    }

    /// With `identity`, it has the assurance of that one's machine.
    fn registered(
        &self,
        tenant: &TenantId,
        bundle: &CompiledBundle,
        Release { agent, gateway, .. }: &Release,
        identity: Option<&IdentityRecord>,
        now: Timestamp,
    ) -> RegisteredAgent {
        let project = bundle.rules.project();
        let is_on_a_process_machine = identity
            .map_or(bundle.has_only_process_machines(tenant), |it| bundle.runs_processes(it));
        let record = project.agents.get(&agent.name);
        let audit = record.and_then(|it| it.audit(agent.digest, now));
        let assurance = match gateway {
            Some(_) => Assurance::Gateway,
            None if agent.is_process || is_on_a_process_machine => Assurance::Contained,
            None => Assurance::Sandboxed,
        };
        let listed: BTreeSet<&CapabilityName> =
            purposes_of(project, &agent.name).flat_map(|(_, it)| &it.capabilities).collect();
        RegisteredAgent {
            name: agent.name.clone(),
            did: self.did_of(tenant, did::AGENTS, agent.name.as_str()),
            digest: agent.digest,
            owner: record.and_then(|it| it.owner.clone()),
            region: record.and_then(|it| it.region.clone()),
            capabilities: agent
                .capabilities
                .iter()
                .filter(|name| listed.contains(name))
                .cloned()
                .collect(),
            assurance,
            trust_level: trust_level(assurance, audit),
            audit: audit.cloned(),
            revoked: false,
        }
    }
}

fn purposes_of<'a>(
    project: &'a Project,
    agent: &'a AgentName,
) -> impl Iterator<Item = (&'a PurposeName, &'a Purpose)> {
    project.purposes.iter().filter(move |(_, purpose)| purpose.agents.contains(agent))
}

fn targets_of(agent: &RegisteredAgent) -> [Target; 4] {
    [
        Target::new(Scope::Everything, ""),
        Target::new(Scope::Tenant, ""),
        Target::new(Scope::Agent, &agent.name),
        Target::new(Scope::Digest, agent.digest),
    ]
}

fn meets(
    agent: &RegisteredAgent,
    RegistryQuery { capability, owner, region, trust_level, .. }: &RegistryQuery,
) -> bool {
    let is_same = |wanted: Option<&str>, own: Option<&str>| {
        wanted.is_none_or(|wanted| {
            own.is_some_and(|own| own.trim().to_lowercase() == wanted.trim().to_lowercase())
        })
    };
    capability.as_ref().is_none_or(|name| agent.capabilities.contains(name))
        && is_same(owner.as_deref(), agent.owner.as_deref())
        && is_same(
            region.as_ref().map(|it| it.as_str()),
            agent.region.as_ref().map(|it| it.as_str()),
        )
        && trust_level.is_none_or(|lowest| agent.trust_level >= lowest)
}
