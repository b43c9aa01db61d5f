//! Whether one machine could meet two profiles. What a runtime says of itself does not count: only the hardware's word does.

use super::{Enrolment, Profile};
use crate::tpm::Pcrs;

impl Profile {
    /// False only where their measurements, their enrolment or their simulators tell their machines apart.
    #[doc(hidden)]
    pub fn may_share_a_machine_with(&self, other: &Self) -> bool {
        let enrolments = self.0.enrolment.values().zip(other.0.enrolment.values());
        let is_another_simulator = (self.is_simulated() || other.is_simulated())
            && self.roots().all(|own| other.roots().all(|its| own != its));
        !(is_another_simulator
            || self.has_other_measurements_than(other)
            || self.has_other_pcrs_than(other)
            || enrolments.is_some_and(|(own, its)| own.is_apart_from(its)))
    }

    fn has_other_measurements_than(&self, other: &Self) -> bool {
        let [own, its] = [self, other].map(|it| it.0.snp.as_ref()?.measurements.values());
        own.zip(its).is_some_and(|(own, its)| {
            own.iter().all(|one| its.iter().all(|another| one.value.0 != another.value.0))
        })
    }

    fn has_other_pcrs_than(&self, other: &Self) -> bool {
        let conflict = |one: &Pcrs, another: &Pcrs| {
            one.0.iter().any(|(pcr, value)| another.0.get(pcr).is_some_and(|it| it != value))
        };
        let [own, its] = [self, other].map(|it| it.0.tpm.as_ref()?.pcrs.values());
        own.zip(its).is_some_and(|(own, its)| {
            own.iter().all(|one| its.iter().all(|another| conflict(&one.value, &another.value)))
        })
    }
}

impl Enrolment {
    /// A machine could be listed by its chip in one and know the other's secret, so both must enrol in one and the same way.
    fn is_apart_from(&self, other: &Self) -> bool {
        let mut used = self
            .lists()
            .into_iter()
            .zip(other.lists())
            .filter(|(own, its)| !own.is_empty() || !its.is_empty());
        let is_disjoint =
            used.next().is_some_and(|(own, its)| own.iter().all(|it| !its.contains(it)));
        is_disjoint && used.next().is_none()
    }

    fn lists(&self) -> [Vec<&[u8]>; 4] {
        let [endorsement_keys, attestation_keys, secrets] =
            [&self.endorsement_keys, &self.attestation_keys, &self.secrets]
                .map(|list| list.iter().map(|it| it.as_bytes().as_slice()).collect());
        [
            self.chips.iter().map(|it| it.0.as_slice()).collect(),
            endorsement_keys,
            attestation_keys,
            secrets,
        ]
    }
}
