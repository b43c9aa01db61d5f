use std::fmt;
use std::str::FromStr;

use surety_attestation::{InvalidValueError, Platform};

/// Something to get wrong on purpose, to see a verifier refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The guest was launched with debugging allowed.
    Debug,
    /// The firmware is older than the profile allows.
    OldTcb,
    /// AMD has revoked its signing key, Intel the platform's certificate, or a TPM's vendor the EK's.
    RevokedChain,
    /// The certificate of the chip, the EK or the Nitro module has expired.
    ExpiredChain,
    /// Something else was booted, so a PCR or an RTMR differs.
    WrongPcr,
    /// The attestation key would sign anything.
    UnrestrictedAk,
    /// The evidence is for another request than this one.
    StaleNonce,
}

const NAMES: [(Fault, &str); 7] = [
    (Fault::Debug, "debug"),
    (Fault::OldTcb, "old-tcb"),
    (Fault::RevokedChain, "revoked-chain"),
    (Fault::ExpiredChain, "expired-chain"),
    (Fault::WrongPcr, "wrong-pcr"),
    (Fault::UnrestrictedAk, "unrestricted-ak"),
    (Fault::StaleNonce, "stale-nonce"),
];

impl Fault {
    pub(crate) fn applies_to(self, platform: Platform) -> bool {
        match self {
            Self::Debug => platform.is_confidential() || platform == Platform::NitroEnclave,
            Self::OldTcb => platform.is_confidential(),
            Self::WrongPcr => platform != Platform::SevSnp,
            // An HCL report gives no key's attributes: the paravisor is trusted for them.
            Self::UnrestrictedAk => matches!(platform, Platform::Tpm | Platform::SevSnpTpm),
            // No list comes with a Nitro document, whose certificate lasts three hours.
            Self::RevokedChain => platform.is_confidential() || platform == Platform::Tpm,
            Self::ExpiredChain | Self::StaleNonce => true,
        }
    }
}

impl FromStr for Fault {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wanted = text.trim().to_ascii_lowercase().replace('_', "-");
        let found = NAMES.into_iter().find(|(_, name)| *name == wanted);
        let fix = "use one of `debug`, `old-tcb`, `revoked-chain`, `expired-chain`, `wrong-pcr`, `unrestricted-ak`, `stale-nonce`";
        found.map(|(fault, _)| fault).ok_or_else(|| InvalidValueError::new(text, "a fault", fix))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NAMES.iter().filter(|(fault, _)| fault == self).try_for_each(|(_, name)| f.write_str(name))
    }
}
