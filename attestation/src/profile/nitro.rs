//! A profile's `[nitro]`.

use serde::Deserialize;
use surety_base::Platform;

use super::tpm::mistake_in_pcrs;
use super::values::Pem;
use super::{Dated, Expect, Mistake};
use crate::tpm::{Hash, Pcrs};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NitroReference {
    #[serde(default)]
    pub(crate) root: Pem,
    pub(crate) pcrs: Expect<Vec<Dated<Pcrs>>>,
    #[serde(default)]
    pub(crate) allow_debug: bool,
}

impl NitroReference {
    pub(super) fn mistake(&self, platform: Platform) -> Option<Mistake> {
        let sets = self.pcrs.values();
        let mut named = sets.into_iter().flatten().flat_map(|set| set.value.0.keys());
        let is_a_tpm = platform == Platform::NitroTpm;
        if let Some(why) = sets.and_then(|sets| mistake_in_pcrs(sets, is_a_tpm)) {
            Some((&["nitro", "pcrs"], why))
        } else if named.any(|(bank, _)| *bank != Hash::Sha384) {
            Some((&["nitro", "pcrs"], "a Nitro document has only the bank `sha384`: use that"))
        } else if self.root.0.iter().any(|root| !root.is_simulators()) {
            Some((
                &["nitro", "root"],
                "AWS's root is built in, and this is for a simulator's: remove it",
            ))
        } else {
            None
        }
    }
}
