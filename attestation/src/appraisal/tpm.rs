use surety_base::Code;

use super::{SKIPPED, among};
use crate::Genuine;
use crate::check::Checks;
use crate::profile::{Dated, Enrolment, Expect, TpmReference};
use crate::roots::Root;
use crate::tpm::{Certified, Hash, Pcr, Pcrs, Quote, check_replay};

const EVENT_LOG: &str = "tpm.event_log";
const ORIGIN: &str = "tpm.key_origin";
const PROVEN_ORIGIN: &str = "proof that the key is a TPM's";

pub(super) fn check_defaults(
    quote: &Quote,
    genuine: &Genuine,
    trusts_key: bool,
    checks: &mut Checks,
) {
    check_hash(quote, false, checks);
    match origin(quote, genuine, |_| true, None) {
        Some(proof) => drop(checks.require(ORIGIN, true, Code::UnprovenKey, PROVEN_ORIGIN, proof)),
        None if trusts_key => checks.skip(ORIGIN, "nothing but your word ties the key to a TPM"),
        None => {
            let lack = "a key that comes only from the evidence itself: give your own copy with `--ak`, \
                        the root of its certificate with `--root`, or a profile that enrols it";
            checks.require(ORIGIN, false, Code::UnprovenKey, PROVEN_ORIGIN, lack);
        }
    }
    check_event_log(quote, |_| true, checks);
}

impl TpmReference {
    pub(super) fn check(
        &self,
        enrolment: Option<&Enrolment>,
        genuine: &Genuine,
        checks: &mut Checks,
    ) {
        let sets = self.pcrs.values();
        let Some(quote) = genuine.quote() else {
            if sets.is_some() {
                checks.require(
                    "tpm.pcrs",
                    false,
                    Code::WrongPcr,
                    "a listed set of PCRs",
                    "no quote",
                );
            }
            return;
        };
        // A machine could otherwise escape the check by leaving its certificate out.
        if !self.roots.0.is_empty()
            && matches!(self.revocation, Some(Expect::Only(_)))
            && !genuine.tpm_revocation_checked
        {
            checks.lack(
                "tpm.revocation",
                "the profile requires a certificate and current revocation lists, and they are not at hand",
            );
        }
        check_hash(quote, self.allow_sha1, checks);
        if matches!(self.key_origin, Some(Expect::Any)) {
            checks.skip(ORIGIN, SKIPPED);
        } else {
            let proof = origin(quote, genuine, |root| self.roots.0.contains(root), enrolment);
            let lack = "no AK certificate under the profile's roots, no activated EK, and no enrolled attestation key";
            checks.require(
                ORIGIN,
                proof.is_some(),
                Code::UnprovenKey,
                PROVEN_ORIGIN,
                proof.unwrap_or(lack),
            );
        }
        match sets {
            None => checks.skip("tpm.pcrs", SKIPPED),
            Some(sets) => check_pcrs("tpm.pcrs", sets, quote.pcrs(), genuine, checks),
        }
        match self.event_log {
            Some(Expect::Any) => return checks.skip(EVENT_LOG, SKIPPED),
            Some(Expect::Only(_)) if quote.logged.is_none() => {
                checks.require(EVENT_LOG, false, Code::EventLogMismatch, "an event log", "none");
                return;
            }
            _ => {}
        }
        check_event_log(
            quote,
            |pcr| sets.into_iter().flatten().any(|set| set.value.0.contains_key(pcr)),
            checks,
        );
    }
}

fn check_hash(quote: &Quote, allow_sha1: bool, checks: &mut Checks) {
    if allow_sha1 {
        return checks.skip("tpm.signature_hash", "the profile allows SHA-1");
    }
    let hash = quote.signature_hash();
    checks.require(
        "tpm.signature_hash",
        hash != Hash::Sha1,
        Code::WeakAlgorithm,
        "SHA-256 or stronger",
        hash,
    );
}

/// What shows that the attestation key lives in a TPM. Without that, anyone could have made the quote.
fn origin(
    quote: &Quote,
    genuine: &Genuine,
    trusted: impl Fn(&Root) -> bool,
    enrolment: Option<&Enrolment>,
) -> Option<&'static str> {
    let certified = quote.certified.as_ref().filter(|(_, root)| trusted(root)).map(|(key, _)| *key);
    let pinned_ek = enrolment
        .zip(quote.endorsement_key)
        .is_some_and(|(it, key)| it.endorsement_keys.contains(&key));
    if genuine.azure.is_some() {
        Some("the HCL report names it")
    } else if certified == Some(Certified::AttestationKey) {
        Some("its certificate")
    } else if genuine.activated && (certified.is_some() || pinned_ek) {
        Some("credential activation with a certified or enrolled EK")
    } else {
        enrolment
            .is_some_and(|it| it.attestation_keys.contains(&quote.key_id))
            .then_some("the profile enrols it")
    }
}

pub(super) fn check_pcrs(
    name: &'static str,
    sets: &[Dated<Pcrs>],
    signed: Option<&Pcrs>,
    genuine: &Genuine,
    checks: &mut Checks,
) {
    let quoted = |pcr: &Pcr| signed.and_then(|pcrs| pcrs.0.get(pcr));
    let differences =
        |set: &Pcrs| set.0.iter().filter(|(pcr, value)| quoted(pcr) != Some(value)).count();
    let (holds, ended) = among(sets, genuine, |set| differences(set) == 0);
    let closest = sets.iter().map(|set| &set.value).min_by_key(|set| differences(set));
    let (expected, actual) = match closest
        .and_then(|set| set.0.iter().find(|(pcr, value)| quoted(pcr) != Some(value)))
    {
        Some((pcr @ (bank, index), value)) => (
            format!("{bank} PCR {index} = {}", hex::encode(value)),
            quoted(pcr).map_or("no quoted value for it".to_owned(), hex::encode),
        ),
        None => ("a listed set of PCRs".to_owned(), format!("a listed set{ended}")),
    };
    checks.require(name, holds, Code::WrongPcr, expected, actual);
}

fn check_event_log(quote: &Quote, named: impl Fn(&Pcr) -> bool, checks: &mut Checks) {
    let Some((logged, quoted)) = quote.logged.as_ref().zip(quote.pcrs()) else {
        return checks.skip(EVENT_LOG, "no events came with the quote");
    };
    if !check_replay(EVENT_LOG, logged, quoted, named, checks) {
        checks.skip(EVENT_LOG, "the log accounts for none of the PCRs that are judged");
    }
}
