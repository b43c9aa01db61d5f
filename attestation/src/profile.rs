use serde::Deserialize;
use surety_protocol::settings::{Bounded, Format, SettingsError, Source};
use surety_protocol::{Digest, TenantId};

use crate::roots::{Root, der_from_pem};
use crate::snp::Tcb;

/// The reference values that a machine's evidence must meet. No check is optional.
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
    #[serde(default)]
    simulated: bool,
    pub(crate) tenants: Vec<TenantId>,
    pub(crate) configurations: Vec<Digest>,
    pub(crate) enrolment: Enrolment,
    pub(crate) snp: SnpReference,
}

/// Anyone can boot an honest image, so a machine must also be one of ours.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Enrolment {
    #[serde(default)]
    pub(crate) chips: Vec<Hex>,
    /// The SHA-256 of each secret that the operator gives to machines.
    #[serde(default)]
    pub(crate) secrets: Vec<Digest>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SnpReference {
    root: Option<Pem>,
    pub(crate) measurements: Vec<Hex>,
    /// The operator's word that the launch measurement covers the runtime binary.
    #[serde(default)]
    pub(crate) measures_runtime: bool,
    pub(crate) minimum_tcb: Tcb,
    #[serde(default = "Bounded::of::<0>")]
    pub(crate) vmpl: Bounded<0, 3>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Hex(pub(crate) Vec<u8>);

impl TryFrom<String> for Hex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits: String = text.split_whitespace().collect();
        hex::decode(digits).map(Self).map_err(|error| format!("{error}: write pairs of hex digits"))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pem(Vec<u8>);

impl TryFrom<String> for Pem {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mend = "this is not a certificate: paste it whole, from `-----BEGIN CERTIFICATE-----`";
        der_from_pem(text.trim().as_bytes()).map(Self).ok_or(mend)
    }
}

impl Profile {
    /// Reads a profile's TOML. `file` is only for error messages.
    pub fn parse(file: &str, text: &str) -> Result<Self, ProfileError> {
        Self::from_source(&Source::new(file, text)).map_err(ProfileError)
    }

    #[doc(hidden)]
    pub fn from_source(source: &Source) -> Result<Self, SettingsError> {
        let settings: Settings = source.parse()?;
        let Settings { simulated, enrolment, snp, .. } = &settings;
        let (path, why): (&[&str], &str) = if snp.root.is_some() && !simulated {
            (&["snp", "root"], "only a simulator has a root of its own: set `simulated = true`")
        } else if snp.root.is_none() && *simulated {
            (&["simulated"], "a simulated profile pins its simulator: set `snp.root`")
        } else if settings.tenants.is_empty() {
            (&["tenants"], "no tenant could use this profile: list one")
        } else if settings.configurations.is_empty() {
            (&["configurations"], "no runtime could match: list a configuration digest")
        } else if enrolment.chips.is_empty() && enrolment.secrets.is_empty() {
            (&["enrolment"], "no machine is enrolled: list `chips` or `secrets`")
        } else if enrolment.chips.iter().any(|chip| !matches!(chip.0.len(), 8 | 64)) {
            (&["enrolment", "chips"], "a chip id has 128 hex digits, or 16 on Turin")
        } else if snp.measurements.is_empty() || snp.measurements.iter().any(|m| m.0.len() != 48) {
            (&["snp", "measurements"], "list at least one measurement, each of 96 hex digits")
        } else {
            return Ok(Self(settings));
        };
        Err(source.error(path, why))
    }

    /// Whether this profile trusts a simulator instead of hardware.
    pub fn is_simulated(&self) -> bool {
        self.0.simulated
    }

    /// Whether runtimes of `tenant` may use this profile.
    pub fn serves(&self, tenant: &TenantId) -> bool {
        self.0.tenants.contains(tenant)
    }

    pub(crate) fn simulator_root(&self) -> Option<Root> {
        self.0.snp.root.as_ref().map(|pem| Root { der: pem.0.clone(), simulated: true })
    }
}
