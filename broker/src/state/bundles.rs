//! A tenant's bundle, compiled.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use surety_attestation::Profile;
use surety_base::settings::SettingsError;
use surety_base::sync::IgnorePoison;
use surety_base::{Code, DataClass, Digest, Layer, Name, Refusal, TenantId};
use surety_credentials::VerifiedWorkload;
use surety_policy::{Rules, Workload};
use surety_protocol::api::bundle::{Bundle, PROFILE_FOLDER};
use surety_store::{AgentKinds, IdentityRecord, Reader, Source, Store};
use tokio::sync::OnceCell;

use crate::failure::{Result, internal, refuse};
use crate::settings::Settings;

pub(crate) struct CompiledBundle {
    pub(crate) source: Bundle,
    pub(crate) rules: Rules,
    pub(crate) profiles: BTreeMap<Name, PlatformProfile>,
}

pub(crate) struct PlatformProfile {
    pub(crate) profile: Profile,
    /// The digest of its text, so that any edit makes workloads attest again.
    pub(crate) digest: Digest,
}

/// Requests that find it empty wait for one compilation, since each can take a great deal of memory.
pub(super) type Compiled = Arc<OnceCell<Arc<CompiledBundle>>>;

impl CompiledBundle {
    pub(crate) fn compile(bundle: Bundle) -> std::result::Result<Self, SettingsError> {
        let rules = Rules::compile(&bundle)?;
        let mut profiles = BTreeMap::new();
        for (name, source) in bundle.folder(PROFILE_FOLDER) {
            let name =
                name.parse().map_err(|why| source.error(&[], format!("rename the file: {why}")))?;
            let profile = Profile::for_broker(&source)?;
            profiles.insert(name, PlatformProfile { profile, digest: Digest::of(source.text()) });
        }
        Ok(Self { source: bundle, rules, profiles })
    }

    pub(crate) fn version(&self) -> Digest {
        self.rules.version()
    }

    /// The workload, with what its profile lets it do.
    pub(crate) fn workload(&self, workload: &VerifiedWorkload) -> Workload {
        let identity = workload.identity();
        let profile = self.profiles.get(&identity.profile).map(|known| &known.profile);
        Workload {
            id: workload.id(),
            profile: identity.profile.clone(),
            trust: identity.trust.clone(),
            capabilities: profile
                .map_or(Some([].into()), |profile| profile.capabilities().cloned()),
            clearance: profile.map_or(DataClass::Public, Profile::clearance),
        }
    }

    pub(crate) fn runs_processes(&self, identity: &IdentityRecord) -> bool {
        self.profiles.get(&identity.profile).is_some_and(|it| it.profile.runs_processes())
    }

    pub(crate) fn has_only_process_machines(&self, tenant: &TenantId) -> bool {
        let mut own = self.profiles.values().filter(|it| it.profile.serves(tenant)).peekable();
        own.peek().is_some() && own.all(|it| it.profile.runs_processes())
    }

    /// A machine that runs processes gets other agents only if the tenant has no other kind, since they would lose assurance there.
    pub(crate) fn agents_for(&self, workload: &VerifiedWorkload) -> AgentKinds {
        match self.runs_processes(workload.identity()) {
            false => AgentKinds::AllButProcesses,
            true if !self.has_only_process_machines(workload.tenant()) => AgentKinds::Processes,
            true => AgentKinds::All,
        }
    }

    /// No runtime could ever claim a run with a label above every profile's clearance.
    pub(crate) fn check_cleared(
        &self,
        tenant: &TenantId,
        label: DataClass,
    ) -> std::result::Result<DataClass, Refusal> {
        let profiles = self.profiles.values().filter(|it| it.profile.serves(tenant));
        if profiles.map(|it| it.profile.clearance()).max().is_none_or(|most| label <= most) {
            return Ok(label);
        }
        let message =
            format!("the purpose's input is {label} data, and no profile is cleared for that");
        Err(Refusal::new(Code::AboveClearance, message).by(Layer::Workload, "clearance"))
    }

    /// Whether the profile that it met is unchanged.
    pub(crate) fn still_accepts(&self, identity: &IdentityRecord) -> bool {
        self.profiles
            .get(&identity.profile)
            .is_some_and(|profile| profile.digest == identity.profile_digest)
    }

    pub(crate) fn trusts_a_simulator(&self) -> bool {
        self.profiles.values().any(|known| known.profile.is_simulated())
    }
}

/// Each tenant's bundle in force.
pub(crate) struct Bundles {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    /// Saves compiling. The store says which bundle is in force: for a call when it commits, and otherwise when it is read.
    pub(super) cache: Mutex<HashMap<TenantId, (Digest, Compiled)>>,
}

impl Bundles {
    /// What is in force now. `None` before the tenant's first installation.
    pub(crate) async fn in_force(&self, tenant: &TenantId) -> Result<Option<Arc<CompiledBundle>>> {
        let Some(head) = self.store.tenant(tenant).await? else { return Ok(None) };
        let compile = || async {
            let bundle = self.store.bundle(tenant, head.bundle).await?;
            let compiled = tokio::task::spawn_blocking(|| CompiledBundle::compile(bundle)).await?;
            compiled.map(Arc::new).map_err(internal)
        };
        let place = self.place_of(tenant, head.bundle);
        Ok(Some(place.get_or_try_init(compile).await?.clone()))
    }

    pub(crate) async fn installed(&self, tenant: &TenantId) -> Result<Arc<CompiledBundle>> {
        match self.in_force(tenant).await? {
            Some(compiled) => Ok(compiled),
            None => {
                refuse(Code::WrongState, "no project is installed yet: run `surety broker apply`")
            }
        }
    }

    /// What is in force for `workload`, provided that it would still accept the workload's evidence.
    pub(crate) async fn for_workload(
        &self,
        workload: &VerifiedWorkload,
    ) -> Result<Arc<CompiledBundle>> {
        self.read_for_workload(workload, &self.store.reader(workload.tenant(), Source::Database))
            .await
    }

    pub(crate) async fn read_for_workload(
        &self,
        workload: &VerifiedWorkload,
        reader: &Reader<'_>,
    ) -> Result<Arc<CompiledBundle>> {
        let identity = workload.identity();
        if identity.trust.simulated && self.settings.is_production() {
            let message = "this identity rests on a simulator, and this is a production broker";
            return refuse(Code::SimulatedEvidence, message);
        }
        let in_force = match self
            .last_compiled(workload.tenant())
            .filter(|_| reader.source() == Source::Cache)
        {
            Some(known) => Some(known).inspect(|it| reader.assume_bundle(it.version())),
            None => self.in_force(workload.tenant()).await?,
        };
        match in_force.filter(|it| it.still_accepts(identity)) {
            Some(compiled) => Ok(compiled),
            None => {
                let message =
                    format!("the profile `{}` has changed: attest again", identity.profile);
                refuse(Code::IdentityStale, message)
            }
        }
    }

    pub(crate) fn keep(&self, tenant: &TenantId, compiled: Arc<CompiledBundle>) {
        // Another request may have compiled it first.
        let _ = self.place_of(tenant, compiled.version()).set(compiled);
    }

    fn last_compiled(&self, tenant: &TenantId) -> Option<Arc<CompiledBundle>> {
        self.cache.locked().get(tenant)?.1.get().cloned()
    }

    fn place_of(&self, tenant: &TenantId, bundle: Digest) -> Compiled {
        let mut all = self.cache.locked();
        if let Some((_, place)) = all.get(tenant).filter(|(known, _)| *known == bundle) {
            return place.clone();
        }
        let place = Compiled::default();
        all.insert(tenant.clone(), (bundle, place.clone()));
        place
    }
}
