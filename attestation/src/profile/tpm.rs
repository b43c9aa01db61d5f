//! A profile's `[tpm]`.

use serde::Deserialize;
use surety_base::Platform;

use super::values::{Lists, Pem, Required};
use super::{Dated, Expect, Mistake};
use crate::tpm::{Hash, Pcrs};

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

impl TpmReference {
    pub(super) fn mistake(&self, platform: Platform) -> Option<Mistake> {
        let sets = self.pcrs.values();
        let mut named = sets.into_iter().flatten().flat_map(|set| set.value.0.keys());
        if let Some(why) = sets.and_then(|sets| mistake_in_pcrs(sets, true)) {
            Some((&["tpm", "pcrs"], why))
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
        } else if self.measures_runtime && (!platform.is_azure() || sets.is_none()) {
            Some((
                &["tpm", "measures_runtime"],
                "only listed PCRs of Azure's vTPM are rooted in the processor: remove this",
            ))
        } else {
            None
        }
    }
}

pub(super) fn mistake_in_pcrs(sets: &[Dated<Pcrs>], is_a_tpm: bool) -> Option<&'static str> {
    let mut named = sets.iter().flat_map(|set| set.value.0.keys());
    if sets.is_empty() || sets.iter().any(|set| set.value.0.is_empty()) {
        Some("an empty set would match any machine: list PCRs, or write \"any\"")
    } else if is_a_tpm && named.any(|(_, index)| matches!(index, 16 | 23)) {
        Some("any program can reset PCRs 16 and 23, so they prove nothing: remove them")
    } else {
        None
    }
}
