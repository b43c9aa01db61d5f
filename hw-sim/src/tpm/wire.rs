//! The few TPM structures that the simulators write and read.

pub(super) use surety_attestation::tpm::sized;

use crate::error::Failure;

/// `TPML_PCR_SELECTION`: PCRs 0 to 15 of the SHA-256 bank.
pub(super) const SELECTION: [u8; 10] = [0, 0, 0, 1, 0x00, 0x0B, 3, 0xFF, 0xFF, 0x00];

/// The TCG's policy digests for its RSA 2048 and its P-384 endorsement keys.
const POLICY_A: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";
const POLICY_B: &str = "b26e7d28d11a50bc53d882bcf5fd3a1a074148bb35d3b4e4cb1c0ad9bde419cacb47ba09699646150f9fc000f3f80e12";

/// A `TPMT_PUBLIC` that lacks only its last field, the key itself.
#[derive(Clone, Copy)]
pub(super) enum Template {
    RsaAttestation {
        restricted: bool,
    },
    /// The one that Surety's own attester uses, so that both get the same key.
    EccAttestation {
        restricted: bool,
    },
    RsaEndorsement,
    EccEndorsement,
}

impl Template {
    pub(super) fn with(self, unique: &[u8]) -> Result<Vec<u8>, Failure> {
        // fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, noDA and sign.
        let attributes = |restricted| if restricted { "00050472" } else { "00040472" };
        // The type, name hash, attributes, policy, symmetric cipher, scheme, and size or curve.
        let fields = match self {
            Self::RsaAttestation { restricted } => {
                format!("0001 000b {} 0000 0010 0014000b 0800 00000000", attributes(restricted))
            }
            Self::EccAttestation { restricted } => {
                format!("0023 000b {} 0000 0010 0018000b 0003 0010", attributes(restricted))
            }
            Self::RsaEndorsement => {
                format!("0001 000b 000300b2 0020{POLICY_A} 000600800043 0010 0800 00000000")
            }
            Self::EccEndorsement => {
                format!("0023 000c 000300f2 0030{POLICY_B} 000601000043 0010 0004 0010")
            }
        };
        Ok([hex::decode(fields.replace(' ', ""))?, unique.to_vec()].concat())
    }

    /// As `TPM2_CreatePrimary` takes it.
    pub(super) fn blank(self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::RsaAttestation { .. } => self.with(&[0; 2]),
            Self::RsaEndorsement => self.with(&sized(&[0; 256])),
            Self::EccAttestation { .. } | Self::EccEndorsement => self.with(&[0; 4]),
        }
    }
}

/// The first `TPM2B`'s contents, and what follows it.
pub(super) fn split_sized(bytes: &[u8]) -> Result<(&[u8], &[u8]), Failure> {
    let split = bytes
        .split_first_chunk()
        .and_then(|(size, rest)| rest.split_at_checked(u16::from_be_bytes(*size).into()));
    Ok(split.ok_or("a TPM structure is truncated")?)
}
