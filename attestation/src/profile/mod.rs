//! Platform profiles.

mod draft;
mod overlap;
mod values;

use std::collections::BTreeSet;

use serde::Deserialize;
use surety_base::settings::{Bounded, Format, SettingsError, Source};
use surety_base::{CapabilityName, DataClass, Digest, Platform, Secret, TenantId};
use values::{Hex, Lists, Pem, Protection, Required};

use crate::roots::Root;
use crate::snp::Tcb;
use crate::tpm::{Hash, Pcrs};

pub use values::from_hex;
pub(crate) use values::{Dated, Expect, Permission};

/// The reference values that a machine's evidence must meet. A check is skipped only where it says `"any"`.
#[derive(Clone, Debug)]
pub struct Profile(pub(crate) Settings);

/// A mistake in a profile, with its file and line.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct ProfileError(SettingsError);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(default, rename = "format")]
    _format: Format,
    pub(crate) platform: Platform,
    #[serde(default)]
    simulated: bool,
    #[serde(default)]
    pub(crate) tenants: Vec<TenantId>,
    #[serde(default)]
    pub(crate) configurations: Vec<Digest>,
    #[serde(default)]
    processes: bool,
    capabilities: Option<BTreeSet<CapabilityName>>,
    #[serde(default = "DataClass::usual_clearance")]
    clearance: DataClass,
    pub(crate) enrolment: Expect<Enrolment>,
    pub(crate) snp: Option<SnpReference>,
    pub(crate) tpm: Option<TpmReference>,
}

/// Anyone can boot an honest image, so a machine must also be one of ours.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Enrolment {
    pub(crate) chips: Vec<Hex>,
    pub(crate) endorsement_keys: Vec<Digest>,
    pub(crate) attestation_keys: Vec<Digest>,
    /// The SHA-256 of each secret that the operator gives to machines.
    pub(crate) secrets: Vec<Digest>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SnpReference {
    #[serde(default)]
    pub(crate) root: Pem,
    pub(crate) measurements: Expect<Vec<Dated<Hex>>>,
    pub(crate) minimum_tcb: Expect<Tcb>,
    pub(crate) vmpl: Expect<Bounded<0, 3>>,
    pub(crate) host_data: Expect<Vec<Hex>>,
    pub(crate) revocation: Expect<Required>,
    #[serde(default)]
    pub(crate) policy_may_allow: Vec<Permission>,
    #[serde(default)]
    pub(crate) policy_must_require: Vec<Protection>,
    #[serde(default)]
    pub(crate) cloud_providers: Vec<String>,
    #[serde(default)]
    pub(crate) extra_versions: Vec<u32>,
    /// The operator's word that the launch measurement covers the runtime binary.
    #[serde(default)]
    pub(crate) measures_runtime: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TpmReference {
    #[serde(default)]
    pub(crate) roots: Pem,
    pub(crate) pcrs: Expect<Vec<Dated<Pcrs>>>,
    /// Absent means required.
    pub(crate) key_origin: Option<Expect<Required>>,
    /// Needed where there are `roots`.
    pub(crate) revocation: Option<Expect<Required>>,
    #[serde(default)]
    pub(crate) crls: Lists,
    /// Absent means that a log, if one comes, must agree.
    pub(crate) event_log: Option<Expect<Required>>,
    #[serde(default)]
    pub(crate) allow_sha1: bool,
    /// The operator's word that these PCRs cover the runtime binary.
    #[serde(default)]
    pub(crate) measures_runtime: bool,
}

/// The wrong key, and why.
type Mistake = (&'static [&'static str], &'static str);

impl Profile {
    /// Reads a profile's TOML. `file` is only for error messages.
    pub fn parse(file: &str, text: &str) -> Result<Self, ProfileError> {
        Self::checked(&Source::new(file, text), |_| None).map_err(ProfileError)
    }

    /// A profile that can give identities, and so must say to whom.
    #[doc(hidden)]
    pub fn for_broker(source: &Source) -> Result<Self, SettingsError> {
        Self::checked(source, |settings| {
            if settings.tenants.is_empty() {
                Some((&["tenants"], "no tenant could use this profile: set `tenants`"))
            } else if settings.configurations.is_empty() {
                Some((&["configurations"], "no runtime could match: set `configurations`"))
            } else if settings.enrolment.values().is_none() {
                Some((
                    &["enrolment"],
                    "anyone can boot an honest image: enrol machines by chip, key or secret",
                ))
            } else {
                None
            }
        })
    }

    fn checked(
        source: &Source,
        more: impl Fn(&Settings) -> Option<Mistake>,
    ) -> Result<Self, SettingsError> {
        let profile = Self(source.parse()?);
        let Settings { snp, tpm, platform, .. } = &profile.0;
        let mistake = (profile.mistake())
            .or_else(|| snp.as_ref()?.mistake(*platform))
            .or_else(|| tpm.as_ref()?.mistake(*platform))
            .or_else(|| more(&profile.0));
        mistake.map_or(Ok(profile), |(path, why)| Err(source.error(path, why)))
    }

    fn mistake(&self) -> Option<Mistake> {
        let Settings { platform, simulated, enrolment, snp, tpm, .. } = &self.0;
        let enrolment = enrolment.values();
        let is_empty = |it: &Enrolment| {
            it.chips.is_empty()
                && [&it.endorsement_keys, &it.attestation_keys, &it.secrets]
                    .iter()
                    .all(|list| list.is_empty())
        };
        if snp.is_some() != (*platform != Platform::Tpm)
            || tpm.is_some() != (*platform != Platform::SevSnp)
        {
            Some((
                &["platform"],
                "`sev-snp` takes the table `[snp]`, `tpm` takes `[tpm]`, and the others take both",
            ))
        } else if !simulated && self.roots().any(Root::is_simulators) {
            Some((
                &["platform"],
                "a root here is a simulator's, and only a simulator has a root of its own: set `simulated = true`",
            ))
        } else if *simulated && !self.roots().any(Root::is_simulators) {
            Some((
                &["simulated"],
                "a simulated profile pins its simulator: set `snp.root` or `tpm.roots`",
            ))
        } else if enrolment.is_some_and(is_empty) {
            Some((
                &["enrolment"],
                "no machine is enrolled: list `chips`, `endorsement_keys`, `attestation_keys` or `secrets`",
            ))
        } else if enrolment
            .is_some_and(|it| it.chips.iter().any(|chip| !matches!(chip.0.len(), 8 | 64)))
        {
            Some((&["enrolment", "chips"], "a chip id has 128 hex digits, or 16 on Turin"))
        } else {
            None
        }
    }

    /// The kind of machine that it is for.
    pub fn platform(&self) -> Platform {
        self.0.platform
    }

    /// Whether this profile trusts a simulator instead of hardware.
    pub fn is_simulated(&self) -> bool {
        self.0.simulated
    }

    /// The highest class of data that its runtimes may handle.
    #[doc(hidden)]
    pub fn clearance(&self) -> DataClass {
        self.0.clearance
    }

    /// Whether it is for runtimes that start process agents.
    #[doc(hidden)]
    pub fn runs_processes(&self) -> bool {
        self.0.processes
    }

    /// The only capabilities that its runtimes may call, if it lists any.
    #[doc(hidden)]
    pub fn capabilities(&self) -> Option<&BTreeSet<CapabilityName>> {
        self.0.capabilities.as_ref()
    }

    /// Whether runtimes of `tenant` may use this profile.
    #[doc(hidden)]
    pub fn serves(&self, tenant: &TenantId) -> bool {
        self.0.tenants.contains(tenant)
    }

    /// Whether it accepts no SEV-SNP report without a current revocation list from AMD.
    pub fn requires_amd_revocation_list(&self) -> bool {
        self.0.snp.as_ref().is_some_and(|snp| snp.revocation.values().is_some())
    }

    /// Whether unverified evidence claims to be from an enrolled machine, and so is worth a fetch from AMD.
    #[doc(hidden)]
    pub fn may_enrol(&self, evidence: &crate::Evidence, secret: Option<&Secret>) -> bool {
        let Some(enrolment) = self.0.enrolment.values() else { return true };
        let chip =
            evidence.raw_report().and_then(|report| report.chip_id(crate::snp::Product::Milan));
        let is_listed = |key: &Option<Vec<u8>>, listed: &[Digest]| {
            key.as_ref()
                .and_then(|key| crate::tpm::public_key_der(key).ok())
                .is_some_and(|key| listed.contains(&Digest::of(key)))
        };
        enrolment.knows(secret)
            || chip
                .is_some_and(|chip| enrolment.chips.iter().any(|known| chip.starts_with(&known.0)))
            || evidence.tpm.as_ref().is_some_and(|tpm| {
                is_listed(&tpm.key, &enrolment.attestation_keys)
                    || is_listed(&tpm.endorsement_key, &enrolment.endorsement_keys)
            })
    }

    pub(crate) fn roots(&self) -> impl Iterator<Item = &Root> {
        let Settings { snp, tpm, .. } = &self.0;
        snp.iter().flat_map(|snp| &snp.root.0).chain(tpm.iter().flat_map(|tpm| &tpm.roots.0))
    }
}

impl Enrolment {
    pub(crate) fn knows(&self, secret: Option<&Secret>) -> bool {
        secret.is_some_and(|secret| self.secrets.contains(&Digest::of(secret.expose())))
    }
}

impl SnpReference {
    fn mistake(&self, platform: Platform) -> Option<Mistake> {
        if self
            .measurements
            .values()
            .is_some_and(|all| all.is_empty() || all.iter().any(|each| each.value.0.len() != 48))
        {
            Some((&["snp", "measurements"], "list at least one measurement, each of 96 hex digits"))
        } else if self
            .host_data
            .values()
            .is_some_and(|all| all.is_empty() || all.iter().any(|each| each.0.len() != 32))
        {
            Some((&["snp", "host_data"], "list at least one value, each of 64 hex digits"))
        } else if self.measures_runtime && self.measurements.values().is_none() {
            Some((
                &["snp", "measures_runtime"],
                "with any measurement allowed, none covers the runtime: list some",
            ))
        } else if self.measures_runtime && platform == Platform::Azure {
            Some((
                &["snp", "measures_runtime"],
                "Azure's measurement covers only its paravisor: list PCRs, and set `tpm.measures_runtime`",
            ))
        } else if self.root.0.iter().any(|root| !root.is_simulators()) {
            Some((
                &["snp", "root"],
                "AMD's roots are built in, and this is for a simulator's: remove it",
            ))
        } else {
            None
        }
    }
}

impl TpmReference {
    fn mistake(&self, platform: Platform) -> Option<Mistake> {
        let sets = self.pcrs.values();
        let mut named = sets.into_iter().flatten().flat_map(|set| set.value.0.keys());
        if sets.is_some_and(|sets| sets.is_empty() || sets.iter().any(|set| set.value.0.is_empty()))
        {
            Some((
                &["tpm", "pcrs"],
                "an empty set would match any machine: list PCRs, or write \"any\"",
            ))
        } else if named.clone().any(|(_, index)| matches!(index, 16 | 23)) {
            Some((
                &["tpm", "pcrs"],
                "any program can reset PCRs 16 and 23, so they prove nothing: remove them",
            ))
        } else if !self.allow_sha1 && named.any(|(bank, _)| *bank == Hash::Sha1) {
            Some((
                &["tpm", "pcrs"],
                "SHA-1 has collisions: use another bank, or set `allow_sha1 = true`",
            ))
        } else if !self.roots.0.is_empty() && self.revocation.is_none() {
            Some((
                &["tpm", "roots"],
                "say whether their revocation lists are needed: set `revocation` to \"required\" or \"any\"",
            ))
        } else if self.measures_runtime && (platform != Platform::Azure || sets.is_none()) {
            Some((
                &["tpm", "measures_runtime"],
                "only listed PCRs of Azure's vTPM are rooted in AMD: remove this",
            ))
        } else {
            None
        }
    }
}
