//! Each simulator meets its own profile, and each fault is refused for its own reason.

use surety_attestation::{
    Attester, Expected, Platform, Profile, Roots, Status, Timestamp, Verdict, Verifier,
};
use surety_hw_sim::{Fault, Simulator, SimulatorError};

#[expect(clippy::unwrap_used, reason = "a test fails by panicking")]
fn judge(machine: &Simulator) -> Verdict {
    let profile = Profile::parse("profile", &machine.profile()).unwrap();
    let evidence = machine.attest(b"nonce").unwrap();
    Verifier::new(Roots::built_in()).with_profile(profile).judge(
        &evidence,
        &Expected::binding(b"nonce"),
        Timestamp::now(),
    )
}

#[test]
fn a_sound_machine_is_accepted_as_simulated() {
    for platform in [
        Platform::SevSnp,
        Platform::Tpm,
        Platform::Azure,
        Platform::SevSnpTpm,
        Platform::Tdx,
        Platform::AzureTdx,
        Platform::NitroTpm,
        Platform::NitroEnclave,
    ] {
        let verdict = judge(&Simulator::builder(platform).measurement([1; 48]).start().unwrap());
        assert_eq!(verdict.status, Status::Accepted, "{platform}: {:?}", verdict.reason);
        assert!(verdict.trust.unwrap().simulated);
    }
}

#[test]
fn each_fault_is_refused_for_its_own_reason() {
    let start =
        |platform, fault| Simulator::builder(platform).measurement([1; 48]).fault(fault).start();
    for (fault, code) in [
        (Fault::Debug, "debug_enabled"),
        (Fault::OldTcb, "tcb_too_old"),
        (Fault::RevokedChain, "revoked"),
        (Fault::ExpiredChain, "invalid_certificate"),
        (Fault::WrongPcr, "wrong_pcr"),
        (Fault::UnrestrictedAk, "unrestricted_key"),
        (Fault::StaleNonce, "wrong_nonce"),
    ] {
        let verdict = judge(&start(Platform::SevSnpTpm, fault).unwrap());
        assert_eq!(verdict.reason.unwrap().code.to_string(), code, "{fault}");
    }
    assert!(matches!(
        start(Platform::Tpm, Fault::Debug),
        Err(SimulatorError::InapplicableFault(..))
    ));
}
