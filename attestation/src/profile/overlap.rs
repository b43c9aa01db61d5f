//! Whether one machine could meet two profiles. What a runtime says of itself does not count: only the hardware's word does.

use std::collections::BTreeMap;

use super::{Dated, Enrolment, Profile};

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
            || self.has_other_rtmrs_than(other)
            || enrolments.is_some_and(|(own, its)| own.is_apart_from(its)))
    }

    fn has_other_measurements_than(&self, other: &Self) -> bool {
        let [own, its] = [self, other].map(|it| it.0.measurements());
        own.zip(its).is_some_and(|(own, its)| {
            own.iter().all(|one| its.iter().all(|another| one.value.0 != another.value.0))
        })
    }

    fn has_other_pcrs_than(&self, other: &Self) -> bool {
        // One instance can make both a quote and a Nitro document, and they hold the same PCRs.
        let sets = [self, other].map(|it| {
            let of_tpm = it.0.tpm.as_ref().map(|tpm| &tpm.pcrs);
            of_tpm.or(it.0.nitro.as_ref().map(|nitro| &nitro.pcrs))?.values()
        });
        always_conflict(sets, |set| &set.0)
    }

    fn has_other_rtmrs_than(&self, other: &Self) -> bool {
        always_conflict([self, other].map(|it| it.0.tdx.as_ref()?.rtmrs.values()), |set| &set.0)
    }
}

/// Whether each set of the one names a register with another value than each set of the other does.
fn always_conflict<T, K: Ord, V: PartialEq>(
    [own, its]: [Option<&Vec<Dated<T>>>; 2],
    registers: impl Fn(&T) -> &BTreeMap<K, V>,
) -> bool {
    let conflict = |one: &T, another: &T| {
        (registers(one).iter())
            .any(|(name, value)| registers(another).get(name).is_some_and(|it| it != value))
    };
    own.zip(its).is_some_and(|(own, its)| {
        own.iter().all(|one| its.iter().all(|another| conflict(&one.value, &another.value)))
    })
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

    fn lists(&self) -> [Vec<Vec<u8>>; 5] {
        let [endorsement_keys, attestation_keys, secrets] =
            [&self.endorsement_keys, &self.attestation_keys, &self.secrets]
                .map(|list| list.iter().map(|it| it.as_bytes().to_vec()).collect());
        [
            self.chips.iter().map(|it| it.0.clone()).collect(),
            self.vms.iter().map(|it| it.trim().to_ascii_lowercase().into_bytes()).collect(),
            endorsement_keys,
            attestation_keys,
            secrets,
        ]
    }
}
