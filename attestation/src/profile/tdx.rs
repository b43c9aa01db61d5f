//! A profile's `[tdx]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use surety_base::Platform;

use super::values::{Hex, Pem, take_until};
use super::{Dated, Expect, Mistake, from_hex};
use crate::tdx::{Allowance, FIRMWARES_RTMRS, Register, TcbStatus};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TdxReference {
    #[serde(default)]
    pub(crate) root: Pem,
    pub(crate) measurements: Expect<Vec<Dated<Hex>>>,
    pub(crate) rtmrs: Expect<Vec<Dated<Rtmrs>>>,
    pub(crate) config_ids: Expect<Vec<Hex>>,
    pub(crate) tcb_status: Expect<Vec<TcbStatus>>,
    #[serde(default)]
    pub(crate) attributes_may_allow: Vec<Allowance>,
    /// The operator's word that the RTMRs cover the runtime binary.
    #[serde(default)]
    pub(crate) measures_runtime: bool,
}

/// Some of the four registers, by their numbers.
#[derive(Clone, Debug)]
pub(crate) struct Rtmrs(pub(crate) BTreeMap<usize, Register>);

impl TdxReference {
    pub(super) fn mistake(&self, platform: Platform) -> Option<Mistake> {
        let are_registers =
            |mut all: std::slice::Iter<&Hex>| all.len() > 0 && all.all(|it| it.0.len() == 48);
        let measurements = self
            .measurements
            .values()
            .map(|all| all.iter().map(|it| &it.value).collect::<Vec<_>>());
        let config_ids = self.config_ids.values().map(|all| all.iter().collect::<Vec<_>>());
        let sets = self.rtmrs.values();
        let pins_the_boot = measurements.is_some()
            && sets.is_some_and(|sets| {
                sets.iter()
                    .all(|set| (0..FIRMWARES_RTMRS).all(|index| set.value.0.contains_key(&index)))
            });
        if measurements.is_some_and(|all| !are_registers(all.iter())) {
            Some((&["tdx", "measurements"], "list at least one MRTD, each of 96 hex digits"))
        } else if config_ids.is_some_and(|all| !are_registers(all.iter())) {
            Some((&["tdx", "config_ids"], "list at least one MRCONFIGID, each of 96 hex digits"))
        } else if sets
            .is_some_and(|sets| sets.is_empty() || sets.iter().any(|it| it.value.0.is_empty()))
        {
            Some((
                &["tdx", "rtmrs"],
                "an empty set would match any machine: list RTMRs, or write \"any\"",
            ))
        } else if self
            .tcb_status
            .values()
            .is_some_and(|all| all.is_empty() || all.contains(&TcbStatus::Revoked))
        {
            Some((
                &["tdx", "tcb_status"],
                "list at least one status, such as \"UpToDate\", and not \"Revoked\"",
            ))
        } else if self.measures_runtime && platform == Platform::AzureTdx {
            Some((
                &["tdx", "measures_runtime"],
                "Azure's measurement covers only its paravisor: list PCRs, and set `tpm.measures_runtime`",
            ))
        } else if self.measures_runtime && !pins_the_boot {
            Some((
                &["tdx", "measures_runtime"],
                "the firmware, its ACPI tables and the kernel must all be pinned: list `measurements`, and RTMRs 0, 1 and 2 in each set",
            ))
        } else if self.root.0.iter().any(|root| !root.is_simulators()) {
            Some((
                &["tdx", "root"],
                "Intel's root is built in, and this is for a simulator's: remove it",
            ))
        } else {
            None
        }
    }
}

impl<'de> Deserialize<'de> for Dated<Rtmrs> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = toml::Table::deserialize(deserializer)?;
        let until = take_until(&mut table).map_err(de::Error::custom)?;
        let read = |(name, value): (&String, &toml::Value)| {
            let index = ["rtmr0", "rtmr1", "rtmr2", "rtmr3"].iter().position(|it| it == name)?;
            Some((index, from_hex(value.as_str()?).ok()?.try_into().ok()?))
        };
        let fix = "a set of RTMRs holds `until`, and `rtmr0` to `rtmr3`, each of 96 hex digits";
        let values = table.iter().map(read).collect::<Option<_>>();
        Ok(Self { value: Rtmrs(values.ok_or_else(|| de::Error::custom(fix))?), until })
    }
}
