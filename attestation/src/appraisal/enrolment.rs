//! Is the machine one of ours?

use surety_base::Code;

use super::{Applicant, SKIPPED};
use crate::check::Checks;
use crate::{Genuine, Profile};

impl Profile {
    pub(super) fn check_enrolment(
        &self,
        genuine: &Genuine,
        applicant: Option<Applicant>,
        checks: &mut Checks,
    ) {
        let Some(enrolment) = self.0.enrolment.values() else {
            return checks.skip("enrolment", SKIPPED);
        };
        let (chip, vm) = (genuine.chip_id(), genuine.vm_id());
        let key = genuine.quote().map(|quote| quote.key_id);
        let endorsement_key =
            genuine.quote().and_then(|quote| quote.endorsement_key).filter(|_| genuine.activated);
        let listed = chip.is_some_and(|chip| enrolment.chips.iter().any(|known| known.0 == chip))
            || vm.is_some_and(|vm| enrolment.lists_vm(vm))
            || key.is_some_and(|key| enrolment.attestation_keys.contains(&key))
            || endorsement_key.is_some_and(|key| enrolment.endorsement_keys.contains(&key))
            || applicant.is_some_and(|it| {
                enrolment.knows(it.enrolment_secret)
                    || (it.is_vouched_for && self.enrols_by_secret())
            });
        if applicant.is_none() && !enrolment.names_machines() {
            return checks.skip("enrolment", "only a broker checks an enrolment secret");
        }
        let names = [
            chip.map(|chip| format!("the chip {}", hex::encode(chip))),
            vm.map(|vm| format!("the VM {vm}")),
            key.map(|key| format!("the attestation key {key}")),
            endorsement_key.map(|key| format!("the endorsement key {key}")),
        ];
        let names: Vec<_> = names.into_iter().flatten().collect();
        let actual = if names.is_empty() { "no chip or key".to_owned() } else { names.join(", ") };
        checks.require(
            "enrolment",
            listed,
            Code::NotEnrolled,
            "a listed chip, VM, key or enrolment secret",
            actual,
        );
    }
}
