use serde::{Deserialize, Serialize};
use surety_protocol::{Bytes, Code, Refusal};

use crate::roots::is_simulators;

const FORMAT: u32 = 1;
const MAX_EVIDENCE_BYTES: usize = 256 << 10;
const MAX_CERTIFICATES: usize = 8;

/// What a machine says about itself, as received. Nothing in it is checked yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    format: u32,
    pub(crate) snp_report: Bytes,
    pub(crate) certificates: Vec<Bytes>,
}

impl Evidence {
    /// An SEV-SNP report with its DER certificates, in any order.
    pub fn snp(report: Vec<u8>, certificates: Vec<Vec<u8>>) -> Self {
        let certificates = certificates.into_iter().map(Bytes).collect();
        Self { format: FORMAT, snp_report: Bytes(report), certificates }
    }

    /// The form in which evidence travels and is stored.
    pub fn to_cbor(&self) -> Result<Vec<u8>, Refusal> {
        serde_cbor::to_vec(self).map_err(malformed)
    }

    /// Reads what [`Self::to_cbor`] wrote, up to 256 KiB.
    pub fn from_cbor(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        if bytes.len() > MAX_EVIDENCE_BYTES {
            return Err(Refusal::new(Code::TooLarge, "the evidence is over 256 KiB"));
        }
        let Header { format } = serde_cbor::from_slice(bytes).map_err(malformed)?;
        if format != FORMAT {
            let message = format!("this build reads evidence format {FORMAT}, not {format}");
            return Err(Refusal::new(Code::UnsupportedEvidence, message));
        }
        let evidence: Self = serde_cbor::from_slice(bytes).map_err(malformed)?;
        if evidence.certificates.len() > MAX_CERTIFICATES {
            let message = format!("the evidence has more than {MAX_CERTIFICATES} certificates");
            return Err(Refusal::new(Code::TooLarge, message));
        }
        Ok(evidence)
    }

    /// Whether a certificate carries the name of Surety's simulator. This only
    /// picks a clearer refusal: trust never rests on it.
    #[doc(hidden)]
    pub fn names_simulator(&self) -> bool {
        self.certificates.iter().any(|der| is_simulators(der))
    }
}

fn malformed(error: serde_cbor::Error) -> Refusal {
    Refusal::new(Code::MalformedEvidence, format!("the evidence is not Surety's CBOR: {error}"))
}

/// A source of evidence: a device, or a simulator.
pub trait Attester: Send + Sync {
    /// Fresh evidence that covers the hash of `binding`. It may block.
    fn attest(&self, binding: &[u8]) -> Result<Evidence, AttesterError>;
}

/// The device could not make evidence.
#[derive(Debug, thiserror::Error)]
#[error("no evidence could be made: {0}")]
pub struct AttesterError(#[source] Box<dyn std::error::Error + Send + Sync>);

impl AttesterError {
    /// Wraps the device's own error.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}
