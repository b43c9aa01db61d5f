//! Platform profiles.

mod draft;
mod enrolment;
mod nitro;
mod overlap;
mod snp;
mod tdx;
mod tpm;
mod values;

use std::collections::BTreeSet;

use nitro::NitroReference;
use serde::Deserialize;
use surety_base::settings::{Format, SettingsError, Source};
use surety_base::{CapabilityName, DataClass, Digest, Platform, TenantId};

use crate::roots::Root;
use crate::tdx::Allowance;

pub(crate) use enrolment::Enrolment;
pub(crate) use snp::{MinimumTcb, Permission, Protection, SnpReference};
pub(crate) use tdx::{Rtmrs, TdxReference};
pub(crate) use tpm::TpmReference;
pub use values::from_hex;
pub(crate) use values::{Dated, Expect, Hex};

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
    pub(crate) tdx: Option<TdxReference>,
    pub(crate) nitro: Option<NitroReference>,
    pub(crate) tpm: Option<TpmReference>,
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
            if settings.platform == Platform::NitroEnclave {
                Some((
                    &["platform"],
                    "no runtime runs in a Nitro enclave: this profile is for `verify` alone",
                ))
            } else if settings.tenants.is_empty() {
                Some((&["tenants"], "no tenant could use this profile: set `tenants`"))
            } else if settings.configurations.is_empty() {
                Some((&["configurations"], "no runtime could match: set `configurations`"))
            } else if settings.enrolment.values().is_none() {
                Some((
                    &["enrolment"],
                    "anyone can boot an honest image: enrol machines by chip, VM, key or secret",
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
        let Settings { snp, tdx, nitro, tpm, platform, enrolment, .. } = &profile.0;
        let mistake = (profile.mistake())
            .or_else(|| enrolment.values()?.mistake(&profile.0))
            .or_else(|| snp.as_ref()?.mistake(*platform))
            .or_else(|| tdx.as_ref()?.mistake(*platform))
            .or_else(|| nitro.as_ref()?.mistake(*platform))
            .or_else(|| tpm.as_ref()?.mistake(*platform))
            .or_else(|| more(&profile.0));
        mistake.map_or(Ok(profile), |(path, why)| Err(source.error(path, why)))
    }

    fn mistake(&self) -> Option<Mistake> {
        let Settings { platform, simulated, snp, tdx, nitro, tpm, .. } = &self.0;
        let (tables, takes) = match platform {
            Platform::SevSnp => ([true, false, false, false], "this platform takes `[snp]` alone"),
            Platform::Tdx => ([false, true, false, false], "this platform takes `[tdx]` alone"),
            Platform::AzureTdx => {
                ([false, true, false, true], "this platform takes `[tdx]` and `[tpm]`")
            }
            Platform::NitroTpm | Platform::NitroEnclave => {
                ([false, false, true, false], "this platform takes `[nitro]` alone")
            }
            Platform::Tpm => ([false, false, false, true], "this platform takes `[tpm]` alone"),
            _ => ([true, false, false, true], "this platform takes `[snp]` and `[tpm]`"),
        };
        if tables != [snp.is_some(), tdx.is_some(), nitro.is_some(), tpm.is_some()] {
            Some((&["platform"], takes))
        } else if !simulated && self.roots().any(Root::is_simulators) {
            Some((
                &["platform"],
                "a root here is a simulator's, and only a simulator has a root of its own: set `simulated = true`",
            ))
        } else if *simulated && !self.roots().any(Root::is_simulators) {
            Some((
                &["simulated"],
                "a simulated profile pins its simulator: set `root` in `[snp]`, `[tdx]` or `[nitro]`, or `tpm.roots`",
            ))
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

    /// Whether meeting it shows what a machine runs: it allows no debugging, and pins values that the machine cannot forge.
    #[doc(hidden)]
    pub fn is_conclusive(&self) -> bool {
        let Settings { snp, tdx, nitro, tpm, platform, .. } = &self.0;
        let allows_debug = snp.iter().any(|it| it.policy_may_allow.contains(&Permission::Debug))
            || tdx.iter().any(|it| it.attributes_may_allow.contains(&Allowance::Debug))
            || nitro.iter().any(|it| it.allow_debug);
        // On Azure, only the paravisor's measurement shows that the PCRs are a vTPM's.
        let pins_pcrs = |it: &TpmReference| {
            it.pcrs.values().is_some()
                && !matches!(it.key_origin, Some(Expect::Any))
                && !platform.is_azure()
        };
        !allows_debug
            && (self.0.pins_the_firmware()
                || tpm.iter().any(pins_pcrs)
                || nitro.iter().any(|it| it.pcrs.values().is_some()))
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

    /// Whether one `minimum_tcb` stands for every product, though its numbers can suit only one.
    #[doc(hidden)]
    pub fn has_one_minimum_for_all_products(&self) -> bool {
        let minimum = self.0.snp.as_ref().and_then(|it| it.minimum_tcb.values());
        matches!(minimum, Some(MinimumTcb::ForAll(_))) && !self.is_simulated()
    }

    /// Whether it accepts no SEV-SNP report without a current revocation list from AMD.
    pub fn requires_amd_revocation_list(&self) -> bool {
        self.0.snp.as_ref().is_some_and(|snp| snp.revocation.values().is_some())
    }

    pub(crate) fn roots(&self) -> impl Iterator<Item = &Root> {
        self.0.simulators_roots().iter().chain(self.0.tpm.iter().flat_map(|tpm| &tpm.roots.0))
    }
}

impl Settings {
    /// What stands in for AMD's, Intel's or AWS's root.
    pub(crate) fn simulators_roots(&self) -> &[Root] {
        let pem = (self.snp.as_ref().map(|it| &it.root))
            .or(self.tdx.as_ref().map(|it| &it.root))
            .or(self.nitro.as_ref().map(|it| &it.root));
        pem.map(|it| it.0.as_slice()).unwrap_or_default()
    }

    /// Whether it names what the processor must have launched, by its measurement or by its signer.
    pub(crate) fn pins_the_firmware(&self) -> bool {
        self.measurements().is_some() || self.snp.iter().any(|it| !it.id_keys.is_empty())
    }

    /// The launch measurements, if it lists any.
    fn measurements(&self) -> Option<&Vec<Dated<Hex>>> {
        let of_snp = self.snp.as_ref().map(|it| &it.measurements);
        of_snp.or(self.tdx.as_ref().map(|it| &it.measurements))?.values()
    }
}
